"""Each key's series. A key has one for each field that it has sent, and seasons once it has sent enough."""

import numpy as np
from numpy.typing import NDArray

from stream_ad import limits
from stream_ad.kernels import Ints, kernel
from stream_ad.kinds.metrics.columns import Numbers
from stream_ad.kinds.metrics.layout import FIRST_READINGS, SEASONS, SERIES
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats.windows import take_positions


class Roster(Stateful):
    version = 2
    series = stored("series", Blocks(SERIES, dimensions=1))  # a record for each field
    seasons = stored("seasons", Blocks(SEASONS, dimensions=1))
    sent = stored("sent", Rows(np.int64))
    events = stored("events", 0)
    verdicts = stored("verdicts", np.zeros((limits.FIELDS_PER_PIPELINE, 3), np.int64))  # see `role_after`

    def migrate(self, version: int, saved: SavedState) -> None:
        """Version 1 held the records' bytes, without their layout."""
        for name, dtype in (("series", SERIES), ("seasons", SEASONS)):
            saved.per_key[name] = [None if it is None else it.view(dtype)[:, 0] for it in saved.per_key[name]]

    def admit(self, slots: Ints, numbers: Numbers) -> tuple[Ints, Ints]:
        """Makes room for the events. Returns each number's row, and each event's place among its key's."""
        rows = _rows_of(self.series, slots, numbers.starts, numbers.columns)
        if len(new := np.flatnonzero(rows < 0)):
            owners = slots[np.searchsorted(numbers.starts, new, side="right") - 1]
            added: dict[int, dict[int, None]] = {}
            for slot, column in zip(owners.tolist(), numbers.columns[new].tolist(), strict=True):
                added.setdefault(slot, {})[column] = None
            for slot, columns in added.items():
                block = _lengthen(self.series, slot, len(columns))
                block["column"][-len(columns) :] = list(columns)
            rows = _rows_of(self.series, slots, numbers.starts, numbers.columns)
        places = take_positions(self.sent.data, slots)
        lacking = (self.sent.data[slots] >= FIRST_READINGS) * (
            self.series.sizes(slots, axis=0) - self.seasons.sizes(slots, axis=0)
        )
        for slot, count in dict(
            zip(slots[lacking > 0].tolist(), lacking[lacking > 0].tolist(), strict=True)
        ).items():
            _lengthen(self.seasons, slot, count)
        self.events += len(slots)
        return rows, places


def _lengthen(blocks: Blocks, slot: int, rows: int) -> NDArray[np.void]:
    earlier = blocks[slot] if slot in blocks else np.zeros(0, blocks.dtype)
    blocks[slot] = longer = np.zeros(len(earlier) + rows, blocks.dtype)
    longer[: len(earlier)] = earlier
    return longer


@kernel
def _rows_of(series: Blocks, slots: Ints, starts: Ints, columns: Ints) -> Ints:
    rows = np.full(len(columns), -1)
    for event in range(len(slots)):
        fields, row = series[slots[event]], -1
        for at in range(starts[event], starts[event + 1]):
            for _ in range(len(fields)):  # fields mostly come in the order that they first did
                row = row + 1 if row + 1 < len(fields) else 0
                if fields[row].column == columns[at]:
                    rows[at] = row
                    break
    return rows
