"""What `demo --kind text` streams."""

import msgspec

from stream_ad.neural import require_neural
from stream_ad.neural.settings import DEFAULT_ENCODER
from stream_ad.service.tools.demo.made_tickets import tickets
from stream_ad.service.tools.demo.stories import Chapter

_TICKETS, _SPAM = 1_000, range(900, 906)


def text_story() -> list[Chapter]:
    require_neural("demo --kind text")
    return [
        Chapter(
            "tickets",
            {"kind": "text", "time": "created_at"},
            [
                f"{_TICKETS:,} made-up support tickets of an online shop, on default settings. "
                f"From ticket {_SPAM.start} on, {len(_SPAM)} are spam.",
                f"A first run downloads the encoder {DEFAULT_ENCODER}, about 90 MB.",
            ],
            [msgspec.json.encode(ticket) for ticket in tickets(_TICKETS, _SPAM)],
        )
    ]
