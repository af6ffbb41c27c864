"""The state of the `series` method: the records of one field of one key, and the store of all keys' records.

Snapshots hold these records, with the names of their fields, so any change to one needs a migration.
Spreads are mean absolute deviations, and times are in milliseconds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ad import limits
from stream_ad.kernels import Ints, kernel
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats.windows import take_positions

FIRST_READINGS = 16  # kept whole, so that no one of them can spoil the scale
STATISTICS = 16  # see `statistics.py`
PEAKS = 6  # kept for each statistic
GROUP = 16  # a field is correlated with this many of its key's fields
SEARCH_CELLS = 256

DAILY, WEEKLY, OTHER = range(3)  # the seasons
MOST_BINS = np.array([288, 336, 64])
FIRST_BIN = np.cumsum(MOST_BINS) - MOST_BINS


def _record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# What is normal for a series: all that an accepted change replaces.
_NORMAL = _record(
    origin="f8",  # all other levels are measured from it, so that 1e12 can vary by 1
    centre="f8",  # the mean of all readings
    scale="f8",  # and their spread
    level="f8",  # the mean of the latest readings
    local_spread="f8",
    bias="f8",  # the forecast where no daily or weekly season is in use
    spread="f8",  # of the residuals
    mean_change="f8",  # the mean absolute difference of successive readings
    residual_change="f8",  # and of successive residuals
    moving_share="f8",  # of readings that differ from the last
    step="f8",  # and by how much
    usual_shift="f8",  # the mean size of the statistic SHIFT_UP, which is large in a random walk
    smoothness="f8",  # the mean of the series' own
    accepted_shift="f8",  # by how much accepted changes have moved it
    gain="f8",  # and scaled it
)

SERIES = _record(
    column="i4",
    role="i4",
    # To tell a counter from a gauge.
    total="f8",
    total_time="i8",
    highest_total="f8",
    usual_rise="f8",
    has_total="i4",
    fractional_totals="i4",
    repeated="i4",  # whether the latest total was a repeat
    rises="i4",
    falls="i4",
    resets="i4",
    # The rest starts afresh when it becomes a counter, or stops being one.
    count="i8",  # of readings learned
    since_accepted="i8",  # readings since the last accepted change
    since_new_seasons="i8",  # and since the seasons in use last changed
    time="i8",
    cadence="f8",
    last="f8",
    last_residual="f8",
    smoothness="f8",  # -log2 of the latest change over the mean one
    residual_ewma="f8",  # in spreads
    abs_residual_ewma="f8",
    age="f8",  # in lifetimes of a peak
    normal=_NORMAL,
    lowest="f8",
    highest="f8",
    recent_residual="f8",  # a slower EWMA, in the series' own units
    z_score="f8",  # the latest reading, in scales from the centre
    z_score_event="i8",
    resolution="f8",  # the smallest change that it has made
    # To regress the size of its changes on its level.
    level_variance="f8",
    level_covariance="f8",
    fractional="i4",
    # A fault, and its acceptance as the new normal.
    grace="i4",  # readings to come that cannot begin one
    fault_length="i4",  # in readings; zero if there is none
    calm_readings="i4",  # in a row
    fault_duration="f8",
    fault_peak="f8",  # its largest residual, in spreads
    recovered_readings="i8",  # in a row, with residuals far below that
    fault_mean="f8",  # of its residuals
    fault_spread="f8",
    fault_mean_change="f8",
    accepted="i8",  # whether an accepted change is in force
    accepted_at="f8",
    # The statistics, and what each is measured against.
    statistics=("f4", STATISTICS),
    thresholds=("f4", STATISTICS),  # the fourth highest of its peaks
    record_highs=("f4", STATISTICS),  # the highest that was no gross fault
    cluster_peak=("f4", STATISTICS),  # of the present cluster of exceedances
    cluster_gap=("i2", STATISTICS),  # readings since the last of them
    cluster_length=("i2", STATISTICS),
    partner="i4",  # one more than the row of the field that it correlates with most, or zero
    pairs="i4",
    products=("f4", GROUP),  # the mean product of its z-score with each field's
    former_normal=_NORMAL,
    peaks=("f4", (STATISTICS, PEAKS)),  # the highest first
    peak_ages=("f4", (STATISTICS, PEAKS)),  # the series' age at each
    first=("f8", FIRST_READINGS),
    first_gaps=("f4", FIRST_READINGS),
)
LEARNED_FROM = SERIES.fields["count"][1]  # type: ignore[index]

# A field with three values has one for each season. A visit is one pass through a bin.
SEASONS = _record(
    calendar="i4",  # DAILY or WEEKLY if in use, else -1
    uses_other="i4",
    mean="f8",  # the forecast that the daily profile must beat
    period=("f8", 3),
    anchor=("f8", 3),  # a time at which the period begins
    bins=("i4", 3),
    bin=("i4", 3),  # of the present visit
    visit_count=("i4", 3),  # its readings
    visits=("i4", 3),
    visit_sum=("f8", 3),
    visit_error=("f8", 3),
    typical_error=("f8", 3),
    offset=("f8", 3),  # of the present level from the profile's
    former_offset=("f8", 3),
    loss=("f8", 3),  # the mean squared error
    rival_loss=("f8", 3),  # and that of the best forecast without this season
    compared=("f8", 3),  # readings
    compared_for=("f8", 3),  # time
    # The search for the other period.
    period_margin="f8",  # of error
    search_start="f8",
    search_width="f8",
    search_sum="f8",
    search_count="i4",
    search_at="i4",
    search=("f4", SEARCH_CELLS),
    # The bins of all three profiles.
    means=("f4", MOST_BINS.sum()),
    errors=("f4", MOST_BINS.sum()),
    seen=("u1", MOST_BINS.sum()),
)


class SeriesStore(Stateful):
    """A key has a series for each field that it has sent, and seasons once it has sent enough."""

    version = 2
    series = stored("series", Blocks(SERIES, dimensions=1))  # a record for each field
    seasons = stored("seasons", Blocks(SEASONS, dimensions=1))
    sent = stored("sent", Rows(np.int64))
    events = stored("events", 0)
    role_votes = stored("verdicts", np.zeros((limits.FIELDS_PER_PIPELINE, 3), np.int64))  # see `role_after`

    def migrate(self, version: int, saved: SavedState) -> None:
        """Version 1 held the records' bytes, without their layout, which was that of SERIES and SEASONS."""
        for name, dtype in (("series", SERIES), ("seasons", SEASONS)):
            saved.per_key[name] = [None if it is None else it.view(dtype)[:, 0] for it in saved.per_key[name]]

    def admit(self, slots: Ints, starts: Ints, columns: Ints) -> tuple[Ints, Ints]:
        """Makes room for the events. Returns each number's row, and each event's place among its key's."""
        rows = _rows_of(self.series, slots, starts, columns)
        if len(new := np.flatnonzero(rows < 0)):
            owners = slots[np.searchsorted(starts, new, side="right") - 1]
            added: dict[int, dict[int, None]] = {}
            for slot, column in zip(owners.tolist(), columns[new].tolist(), strict=True):
                added.setdefault(slot, {})[column] = None
            for slot, fields in added.items():
                block = _lengthen(self.series, slot, len(fields))
                block["column"][-len(fields) :] = list(fields)
            rows = _rows_of(self.series, slots, starts, columns)
        places = take_positions(self.sent.data, slots)
        lacking = (self.sent.data[slots] >= FIRST_READINGS) * (
            self.series.sizes(slots, axis=0) - self.seasons.sizes(slots, axis=0)
        )
        counts = dict(zip(slots[lacking > 0].tolist(), lacking[lacking > 0].tolist(), strict=True))
        for slot, count in counts.items():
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
