"""The log of a program that keeps running."""

import logging
import time
import traceback

from stream_ad.wording import safe


class LogFormat(logging.Formatter):
    """One line an entry. A fault shows its type and place but not its text, which may quote a message."""

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        lines = [f"{when} {record.levelname.lower()}: {record.getMessage()}"]
        if record.exc_info and (fault := record.exc_info[1]):
            fault = fault.__cause__ or fault
            frames = traceback.extract_tb(fault.__traceback__)
            lines += [f"    in {frame.name}, {frame.filename}:{frame.lineno}" for frame in frames]
            lines.append(f"    {type(fault).__name__}")
        return "\n".join(map(safe, lines))


def log_to_terminal() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormat())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("stream_ad").setLevel(logging.INFO)
    # They log every retry, and Faust does so also under the name of the module that subclasses it.
    # The worker says once what it cannot do, and why.
    for library in ("aiokafka", "faust", "mode", "asyncio", "stream_ad.service.transport.kafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
