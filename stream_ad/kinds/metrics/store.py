"""The series of all of a partition's keys."""

from collections.abc import Callable

import numpy as np

from stream_ad import limits
from stream_ad.kernels import Ints, kernel
from stream_ad.kinds.metrics.migration import from_version_1
from stream_ad.kinds.metrics.state import SERIES
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats.windows import take_positions


class SeriesStore(Stateful):
    """A key has a series for each field that it has sent."""

    version = 2
    series = stored("series", Blocks(SERIES, dimensions=1))
    sent = stored("sent", Rows(np.int64))
    events = stored("events", 0)
    role_votes = stored("verdicts", np.zeros((limits.FIELDS_PER_PIPELINE, 3), np.int64))  # see `role_after`

    def migrate(self, version: int, saved: SavedState) -> None:
        series, seasons = saved.per_key["series"], saved.per_key.pop("seasons")
        saved.per_key["series"] = from_version_1(series, seasons, saved.fingerprint["time_zone"])

    def admit(
        self, slots: Ints, starts: Ints, columns: Ints, family: Callable[[int, int], int]
    ) -> tuple[Ints, Ints]:
        """Makes room for the events. Returns each number's row, and each event's place among its key's.

        `family` gives that of a new series, from its event and its column.
        """
        rows = _rows_of(self.series, slots, starts, columns)
        if len(new := np.flatnonzero(rows < 0)):
            events = np.searchsorted(starts, new, side="right") - 1
            added: dict[int, dict[int, int]] = {}
            for event, slot, column in np.c_[events, slots[events], columns[new]].tolist():
                if column not in added.setdefault(slot, {}):
                    added[slot][column] = family(event, column)
            for slot, families in added.items():
                self._add_series(slot, families)
            rows = _rows_of(self.series, slots, starts, columns)
        self.events += len(slots)
        return rows, take_positions(self.sent.data, slots)

    def _add_series(self, slot: int, columns: dict[int, int]) -> None:
        block = np.zeros(len(columns) + (len(self.series[slot]) if slot in self.series else 0), SERIES)
        if slot in self.series:
            block[: -len(columns)] = self.series[slot]
        block[["column", "family"]][-len(columns) :] = list(columns.items())
        self.series[slot] = block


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
