"""An error that comes back after a quiet spell is news, unless its recurrence has made it normal."""

from stream_ad.kernels import Record, kernel
from stream_ad.kinds.logs.lines import Level
from stream_ad.stats import recurrence
from stream_ad.stats.calendar import DAY, HOUR, MINUTE
from stream_ad.stats.recurrence import RECURRENCE

# What `profiles.py` keeps for this, in each template's row.
ROW_FIELDS = [
    ("returns", RECURRENCE),
    ("last_time", "f8"),
    ("since_return", "f8"),  # its lines in the first minutes of its life, or of a return that is unexpected
    ("quiet_spell", "f8"),  # before that return
]

_LONE_ERROR_QUIET, _RETURN_LASTS = 3 * HOUR, 10 * MINUTE


@kernel(allocates=False)
def count_line(row: Record, time: float, level: int) -> bool:
    """Counts a line of an error. Returns whether it is a return that is news by itself."""
    latest, is_news = row.returns.latest, False
    quiet = max(time - row.last_time, 0.0) if row.last_time else 0.0
    if row.lines == 0 or quiet >= HOUR:
        row.since_return, row.quiet_spell = not recurrence.is_expected(row.returns, time), quiet
        # One line of a mere error is everyday sooner.
        is_news = level == Level.FATAL or (quiet >= _LONE_ERROR_QUIET and abs(time - latest[1]) > DAY)
        recurrence.note(row.returns, time, HOUR)
    elif row.since_return:
        row.since_return = (row.since_return + 1) * (abs(time - latest[0]) < _RETURN_LASTS)
    row.last_time = time
    return bool(is_news and row.since_return and quiet)
