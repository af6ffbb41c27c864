"""The state of the `series` method: the record of one field of one key.

Snapshots hold these records, with the names of their fields, so any change to one needs a migration.
Scales are mean absolute errors. Times are in milliseconds, on local clocks.
"""

import numpy as np

from stream_ad.fields.presence import PRESENCE
from stream_ad.kernels import record_dtype
from stream_ad.stats.calibrator import NOISE

FREE = -1
FIRST_READINGS = 16
GROUP = 16  # a field is correlated with this many of its key's fields
SEARCH_CELLS = 128
EPISODES = 20
BANDS = 9  # of the height of a profile, each with its own scale

STATISTICS = "spike", "run", "level", "shift", "drift", "stuck", "relation"
SPIKE, RUN, LEVEL, SHIFT, DRIFT, STUCK, RELATION = range(len(STATISTICS))

FLAT, DAILY, WEEKLY, OTHER = range(4)  # the profiles
MOST_BINS = np.array([1, 288, 168, 64])
FIRST_BIN = np.cumsum(MOST_BINS) - MOST_BINS
RATES = np.array([0.7, 0.3, 0.1, 0.02])  # of the exponential averages
SHIFT_RATE, DRIFT_RATE = 2, 3  # which of them those statistics are

# What accepted changes have made of each profile but OTHER: it shrinks by a share, and gains an offset.
_ADJUSTMENT = record_dtype(shrinks=("f4", OTHER), offsets=("f4", OTHER))

# What follows the latest readings, even in a fault. It is put back when they return.
_RECENT = record_dtype(
    adjustment=_ADJUSTMENT,
    levels=("f4", (len(MOST_BINS), len(RATES))),  # averages of the residuals from each profile
    errors=("f4", (len(MOST_BINS), len(RATES))),  # the mean absolute error of each, as a forecast
    scale="f4",  # and that of the forecast in use
    usual_change="f4",  # the mean absolute difference of successive readings
)

_FAULT = record_dtype(
    readings="i4",  # zero if there is none
    calm_readings="i4",  # in a row
    onset="f8",  # when the readings began to stray
    latest="f8",  # of its readings
    moved_at="f8",  # when they last strayed further
    base="f4",  # the residual from which a sudden one began
    farthest="f4",  # that the mean residual has been
    peak="f4",  # the largest distance from the forecast that held before it. Zero once they return
    total="f8",  # of the readings, and of what the profile expected
    expected_total="f8",
    by_share="f4",  # by how much a share of that has fitted better than a fixed amount
    mean="f4",  # of the latest residuals
    change="f4",  # and of their absolute differences
)

_SEASONS = record_dtype(
    calendar="i2",  # of FLAT, DAILY and WEEKLY, the profile that has fitted best
    uses_other="?",  # whether it fits better still with OTHER added
    # For each profile.
    loss=("f4", 4),  # its mean absolute residual
    period=("f8", 4),
    anchor=("f8", 4),  # a time at which the period begins
    bins=("i2", 4),
    bin=("i2", 4),  # of the present visit, which is one pass through a bin
    visit_count=("i4", 4),
    visit_sum=("f4", 4),
    visits=("i4", 4),  # so far, to all its bins
    visit_has_fault=("u1", 4),
    # A bit for each bin that holds what was taken for a fault.
    tentative=("u1", int(MOST_BINS.sum()) // 8 + 1),
    means=("f4", MOST_BINS.sum()),  # NaN for a bin that was never visited
)

_PERIOD_SEARCH = record_dtype(
    start="f8",
    width="f8",
    margin="f4",  # of error, of the period that it found
    sum="f4",
    count="i4",
    at="i4",
    cells=("f4", SEARCH_CELLS),  # until it starts, the first readings and their gaps, as doubles
)

# A stretch of unusual readings or sudden jumps. `start` and `length` are in minutes.
# `low` and `high` bound its levels, and `jump` and `residual` are its largest.
_EPISODE = record_dtype(
    start="i4", length="u2", was_fault="?", longest_run="u1", low="f4", high="f4", jump="f4", residual="f4"
)

SERIES = record_dtype(
    column="i4",  # or FREE
    role="i4",
    family="i2",  # its place among the `Peers`, or zero
    is_newcomer="?",  # it came after others of its family had a history, and has none yet
    unlike_readings="u1",  # in a row
    presence=PRESENCE,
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
    time="i8",  # of the latest reading, in UTC
    first_at="f8",
    learned_at="f8",
    cadence="f8",
    origin="f8",  # levels are measured from it, so that 1e12 can vary by 1
    last="f8",  # level
    lowest="f8",  # of the ordinary readings
    highest="f8",
    resolution="f4",  # the smallest change that they have made
    spread="f4",  # the scale of the residuals from the calendar, in the last two days or so
    smoothness="f4",  # the share of the time in which it moved far more than its noise
    first_utc_offset="i2",  # in minutes
    has_utc_offset="?",
    fractional="?",
    was_fault="?",  # the latest reading
    repeats="i4",
    odd_readings="i4",  # in a row
    onsets="f4",  # of such runs, lately
    last_errors=("f4", 2),
    recent=_RECENT,
    former=_RECENT,  # as it was before the latest fault
    hourly_excess=("f4", 24),  # of the forecast's scale at each hour of the day, as a share of the usual one
    band_excess=("f4", BANDS),  # and of the residuals' scale in each band
    band_counts=("u2", BANDS),
    ordinary_at="f8",  # when the drift last was
    fault=_FAULT,
    accepted_at="f8",  # of the change that is in force, or zero
    unaccepted=_ADJUSTMENT,  # as it was before that change
    z_score_event="i8",
    z_score="f4",  # the latest reading, in scales from the mean
    mismatch="f4",  # the statistic RELATION
    partner="i4",  # one more than the row of the field that it correlates with most, or zero
    products=("f4", GROUP),  # the mean product of its z-score with each field's
    jumped_at="f8",
    episode="i2",  # one more than the open one's place, or zero
    episode_quiet="i2",  # ordinary readings since its last unusual one
    episodes=(_EPISODE, EPISODES),
    noise=(NOISE, len(STATISTICS)),
    seasons=_SEASONS,
    search=_PERIOD_SEARCH,
)
LEARNED_FROM = SERIES.fields["count"][1]  # type: ignore[index]
