"""Made-up raw log lines of one small service."""

import random
from datetime import datetime, timedelta

from stream_ad.kinds.logs.lines import LineReader
from stream_ad.kinds.logs.settings import LogPipelineSettings

START = datetime(2026, 3, 2)
CHECKOUT = ["Cart opened", "Stock reserved", "Payment taken", "Receipt sent"]
_READER = LineReader(LogPipelineSettings(topic="logs", kind="logs"))


def line(second, message, level="INFO"):
    stamp = (START + timedelta(seconds=second)).isoformat(" ", "milliseconds")
    return f"{stamp} {level} [main] shop.Api: {message}".encode()


def read(entry, **settings):
    reader = LineReader(LogPipelineSettings(topic="logs", kind="logs", **settings)) if settings else _READER
    return reader.read({"message": entry} if isinstance(entry, str) else entry)


def ordinary(count, start=0, seed=0, heartbeat=True):
    """A line a second, of which one a minute is a heartbeat."""
    chance, lines = random.Random(seed + start), []
    for second in range(start, start + count):
        luck, number = chance.random(), chance.randrange(10**6)
        if heartbeat and second % 60 == 0:
            lines.append(line(second, f"Heartbeat sent to peer {number}"))
        elif luck < 0.01:
            lines.append(line(second, f"Upload {number} aborted by the client", "ERROR"))
        elif luck < 0.06:
            lines.append(
                line(second, f"Slow query took {chance.randint(200, 400)} ms in mode shared", "WARN")
            )
        elif luck < 0.08:
            lines.append(line(second, f"Cache miss for item {number}"))
        elif luck < 0.5:
            lines.append(line(second, f"Served request {number} status={chance.choice((200, 200, 404))}"))
        else:
            lines.append(
                line(second, f"User {chance.choice(('ann', 'bob', 'eve'))} opened the page {number}")
            )
    return lines


def checkouts(count, start=0, odd=None):
    """A session begins every 10 seconds, and overlaps the next few. `odd` gives some of them other steps."""
    timed = [
        (10 * number + 13 * at, f"{step} for order-{number}")
        for number in range(start, start + count)
        for at, step in enumerate((odd or {}).get(number, CHECKOUT))
    ]
    return [line(*one) for one in sorted(timed)]
