"""The events that are scored together."""

from dataclasses import dataclass

from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kernels import Flags, Ints

Details = dict[str, str]  # the fields that labels and annotations quote, as text


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive events of one partition, or the windows that they have closed."""

    batch: MessageBatch
    events: Events
    watermarks: Ints  # for each event, how far time has come in the source partition that lags most
    past: Flags  # history, about which nobody is paged
    details: list[Details] | None = None  # of windows, whose documents hold only numbers
    window_ends: Flags | None = None  # of windows: whether this is the last key of its window
    first: int = 0  # how many of the partition's events came before
    withholds: bool = False  # no value may be quoted, since a path in `redact` has matched nothing so far

    def __len__(self) -> int:
        return len(self.events)

    def part(self, span: slice, first: int, withholds: bool = False) -> "Chunk":
        details = None if self.details is None else self.details[span]
        ends = None if self.window_ends is None else self.window_ends[span]
        return Chunk(
            self.batch,
            self.events[span],
            self.watermarks[span],
            self.past[span],
            details,
            ends,
            first,
            withholds,
        )

    def origin(self, event: int) -> tuple[int, int]:
        """The partition and the offset of an event's message."""
        source = self.events.sources[event]
        return self.batch.partitions[source], self.batch.offsets[source]

    def time(self, event: int) -> int:
        return int(self.events.times[event])
