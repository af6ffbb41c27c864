"""A time as people type it, for `--since`, `--until` and the console."""

import time
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from stream_ad.errors import UserError
from stream_ad.inputs.times import to_millis
from stream_ad.settings.durations import parse_seconds


def parse_time_option(option: str, text: str | None, zone: tzinfo = UTC) -> int | None:
    """Milliseconds since 1970, from a time, `now`, or a length of time before now."""
    if text is None:
        return None
    if text.isdecimal() and len(text) < 8:  # as seconds since 1970 it would mean all of history
        raise UserError(f"{option} takes a length with its unit, such as {text}m, or a whole date")
    with suppress(ValueError, OverflowError):
        if text[4:5] == "-" and (moment := datetime.fromisoformat(text)).tzinfo is None:
            return to_millis(moment.replace(tzinfo=zone).isoformat())
    try:
        ago = 0 if text == "now" else parse_seconds(text.removesuffix("ago"))
    except ValueError:
        try:
            return to_millis(text)
        except ValueError as error:
            raise UserError(f"{option} takes a length such as 15m or 7d, or a time ({error})") from None
    return round((time.time() - ago) * 1000)
