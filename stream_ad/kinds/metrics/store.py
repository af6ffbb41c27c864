"""The series of all of a partition's keys."""

from collections.abc import Callable

import numpy as np

from stream_ad import limits
from stream_ad.fields.presence import Change, note_gap, note_value
from stream_ad.kernels import Ints, kernel
from stream_ad.kinds.metrics.migration import from_version_1
from stream_ad.kinds.metrics.state import FREE, GROUP, SERIES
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
        old = self.series[slot] if slot in self.series else np.zeros(0, SERIES)
        free = (old["column"] == FREE).nonzero()[0].tolist()
        rows = [*free, *range(len(old), len(old) + len(columns))][: len(columns)]
        block = np.zeros(max(len(old), rows[-1] + 1), SERIES)
        block.view(np.uint8)[: old.nbytes] = old.view(np.uint8)  # as records, it would go field by field
        block["column"][rows], block["family"][rows] = list(columns), list(columns.values())
        self.series[slot] = block

    def remove(self, columns: Ints) -> None:
        """Forgets these fields in all keys. The others keep their rows, by which partners are known."""
        self.role_votes[columns] = 0
        for slot in self.series.slots():
            block = self.series[slot]
            if not len(rows := np.flatnonzero(np.isin(block["column"], columns))):
                continue
            block[rows] = 0
            block["column"][rows] = FREE
            block["partner"][np.isin(block["partner"], rows + 1)] = 0
            for row in rows.tolist():
                block["products"][row - row % GROUP :][:GROUP, row % GROUP] = 0
            self.series[slot] = block[: np.flatnonzero(block["column"] != FREE).max(initial=0) + 1].copy()

    def lost_fields(self, slots: Ints, starts: Ints, rows: Ints, places: Ints, times: Ints) -> list[Change]:
        """The columns that a key has stopped sending, or sends again."""
        return _lost_fields(self.series, slots, starts, rows, places, times)

    def with_fewer(self, readings: int, column: int, slots: Ints) -> int:
        """How many of these keys have had fewer readings of a field."""
        blocks = (self.series[slot] for slot in slots.tolist() if slot in self.series)
        return len(slots) - sum(
            bool((it["count"][it["column"] == column] >= readings).any()) for it in blocks
        )


@kernel
def _lost_fields(
    series: Blocks, slots: Ints, starts: Ints, rows: Ints, places: Ints, times: Ints
) -> list[Change]:
    changes, given_at = [(0, 0, False)][:0], np.full(limits.FIELDS_PER_PIPELINE, -1)
    for event in range(len(slots)):
        fields = series[slots[event]]
        for row in rows[starts[event] : starts[event + 1]]:
            given_at[row] = event
            if note_value(fields[row].presence, places[event]):
                changes.append((event, fields[row].column + 0, False))
        for row in range(len(fields) if len(fields) > starts[event + 1] - starts[event] else 0):
            if given_at[row] != event and note_gap(fields[row].presence, times[event]):
                changes.append((event, fields[row].column + 0, True))
    return changes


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
