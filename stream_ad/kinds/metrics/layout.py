"""What is remembered of one field of one key. Snapshots hold these records, so a change needs a migration."""

from typing import Any, TypeAlias

import numpy as np

from stream_ad.kinds.metrics import views

# One record of the types below, as kernels see it.
Series: TypeAlias = Any
Seasons: TypeAlias = Any

FIRST_READINGS = 16  # kept whole, so that no one of them can spoil the scale
PEAKS = 6
GROUP = 16  # a field is compared with this many of its key's fields
RECENT = 256

DAY, WEEK, OTHER = range(3)
MOST_BINS = np.array([288, 336, 64])
FIRST_BIN = np.cumsum(MOST_BINS) - MOST_BINS

# A series' `normal`: all that an accepted change replaces. Levels are from the origin, so 1e12 can vary by 1.
ORIGIN = 0
CENTRE, SCALE = 1, 2  # of all its readings
LEVEL, LOCAL_SPREAD = 3, 4  # of the latest
BIAS, SPREAD = 5, 6  # what is expected where no calendar is in use, and the size of the residuals
ROUGHNESS, RESTLESSNESS = 7, 8  # how much the readings, and the residuals, change from one to the next
MOVING, STEP = 9, 10  # the share of readings that differ from the last, and by how much
WANDER = 11  # how far the residuals' recent mean strays
SMOOTHNESS = 12  # the usual level of that view
SHIFTED, GAIN = 13, 14  # by how much accepted changes have moved it, and scaled it


def _record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


SERIES = _record(
    column="i4",
    role="i4",
    # To tell a counter from a gauge.
    total="f8",
    total_time="i8",
    highest_total="f8",
    usual_rise="f8",
    totals="i4",
    fractional_totals="i4",
    still="i4",  # whether the latest total was a repeat
    rises="i4",
    falls="i4",
    resets="i4",
    # The rest starts afresh when that verdict changes.
    count="i8",
    settled="i8",  # readings since the last accepted change
    modelled="i8",  # and since the seasons in use last changed
    time="i8",
    cadence="f8",
    last="f8",
    last_residual="f8",
    smoothness="f8",  # of the latest change
    lean="f8",  # the mean of the last few residuals, in spreads
    sway="f8",  # and of their sizes
    age="f8",
    normal=("f8", 15),
    lowest="f8",
    highest="f8",
    recent="f8",  # the mean of the latest readings, less the expectation
    standard="f8",  # the latest reading, in spreads from the centre
    standard_event="i8",
    grain="f8",  # the smallest change that it has made
    # To regress the size of its changes on its level.
    level_variance="f8",
    level_covariance="f8",
    fractional="i4",
    grace="i4",
    held="i4",
    calm="i4",
    held_for="f8",
    held_worst="f8",  # its largest residual, in spreads
    back="i8",  # readings in a row that are nothing like that
    held_mean="f8",
    held_spread="f8",
    held_roughness="f8",
    accepted="i8",
    accepted_at="f8",
    views=("f4", views.COUNT),
    habits=("f4", views.COUNT),
    records=("f4", views.COUNT),
    rising=("f4", views.COUNT),  # the peak of the present occasion
    quiet_for=("i2", views.COUNT),
    lasted=("i2", views.COUNT),
    partner="i4",
    paired="i4",
    products=("f4", GROUP),
    former=("f8", 15),
    peaks=("f4", (views.COUNT, PEAKS)),
    born=("f4", (views.COUNT, PEAKS)),
    first=("f8", FIRST_READINGS),
    first_gaps=("f4", FIRST_READINGS),
)
LEARNED_FROM = SERIES.fields["count"][1]  # type: ignore[index]

SEASONS = _record(
    calendar="i4",  # DAY or WEEK if in use, else -1
    cycling="i4",  # whether OTHER is in use
    mean="f8",
    period=("f8", 3),
    anchor=("f8", 3),
    bins=("i4", 3),
    bin=("i4", 3),
    visit_count=("i4", 3),
    visits=("i4", 3),
    visit_sum=("f8", 3),
    visit_miss=("f8", 3),
    typical_miss=("f8", 3),
    offset=("f8", 3),
    former_offset=("f8", 3),
    loss=("f8", 3),
    rival_loss=("f8", 3),
    judged=("f8", 3),  # readings
    judged_for=("f8", 3),  # milliseconds
    period_doubt="f8",
    search_start="f8",
    search_width="f8",
    search_sum="f8",
    search_count="i4",
    search_at="i4",
    search=("f4", RECENT),
    means=("f4", MOST_BINS.sum()),
    misses=("f4", MOST_BINS.sum()),
    seen=("u1", MOST_BINS.sum()),
)
