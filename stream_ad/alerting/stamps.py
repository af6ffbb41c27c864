"""The ids and times that scores and alerts carry."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Ints, kernel
from stream_ad.settings.pipeline import PipelineSettings

_YEAR_9999 = 253_370_764_800_000
_MILLISECONDS = np.array([f".{count:03}Z" for count in range(1000)], object)


class Stamper:
    def __init__(self, pipeline: str, settings: PipelineSettings) -> None:
        self.pipeline = pipeline
        self._hide_time = settings.hides_time
        self._zone = ZoneInfo(settings.time_zone)

    def in_words(self, millis: int) -> str | None:
        """Such as `2 Mar 14:05 CET`."""
        if self._hide_time or not 0 < millis < _YEAR_9999:
            return None
        moment = datetime.fromtimestamp(millis / 1000, self._zone)
        return f"{moment.day} {moment:%b %H:%M %Z}"

    def ids(self, partitions: Sequence[int], offsets: Sequence[int], indexes: list[int | None]) -> list[str]:
        prefixes = {partition: f"{self.pipeline}/{partition}/" for partition in set(partitions)}
        if len(prefixes) == 1 and indexes.count(None) == len(indexes):  # twice as quick
            prefix, numbers = prefixes[partitions[0]], msgspec.json.encode(list(offsets))[1:-1].decode()
            return (prefix + numbers.replace(",", f"\n{prefix}")).split("\n")
        return [
            f"{prefixes[partition]}{offset}" if index is None else f"{prefixes[partition]}{offset}/{index}"
            for partition, offset, index in zip(partitions, offsets, indexes, strict=True)
        ]

    def time(self, millis: int) -> str | None:
        return self.times(np.array([millis]))[0]

    def times(self, times: Ints) -> list[str | None]:
        if self._hide_time:
            return [None] * len(times)
        # Formatting a date is slow, and neighbours in a busy stream share their second, if not their time.
        times, same_time = _without_repeats(times)
        seconds, same_second = _without_repeats(times // 1000)
        written = np.datetime_as_string(seconds.astype("datetime64[s]")).astype(object)[same_second]
        written += _MILLISECONDS[times % 1000]
        written[times == NO_TIME] = None
        return list(written[same_time].tolist())


@kernel
def _without_repeats(values: Ints) -> tuple[Ints, Ints]:
    """The values that differ from the one before, and where each value is among them."""
    distinct, places, count = np.empty_like(values), np.empty_like(values), 0
    for at in range(len(values)):
        if at == 0 or values[at] != values[at - 1]:
            distinct[count] = values[at]
            count += 1
        places[at] = count - 1
    return distinct[:count], places
