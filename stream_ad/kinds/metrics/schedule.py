"""When recurrence makes a thing normal: it keeps a schedule, or it comes several times a day.

A series remembers its largest recent episodes. Anything else alerts each time, however often it has happened.
"""

import math

from stream_ad.kernels import Record, kernel
from stream_ad.kinds.metrics.state import EPISODES
from stream_ad.stats.calendar import DAY, MINUTE, WEEK, month_of
from stream_ad.stats.recurrence import SCHEDULE_SLACK as _SLACK

NONE, FREQUENT, MONTHLY, CYCLIC = range(4)  # CYCLIC is daily or weekly, which a profile can learn
FREQUENT_DAYS = 3

_FREQUENT_WITHIN, _FEWEST_FREQUENT = FREQUENT_DAYS * DAY, 4
_ONSET_MEMORY, _COMMON_READINGS = 512, 3  # readings
_QUIET = 8  # ordinary readings end an episode
_LATEST = 2.0**31 - 1  # minutes


@kernel(allocates=False)
def note_reading(series: Record, level: float, residual: float, time: float, unusual: bool) -> None:
    if not unusual:
        series.episode_quiet = min(series.episode_quiet + 1, _QUIET)
        series.episode *= series.episode_quiet < _QUIET
        return
    minute = min(max(time / MINUTE, -_LATEST), _LATEST)
    if not series.episode:
        series.episode = 1 + _least_important(series, minute)
        episode = series.episodes[series.episode - 1]
        episode.start, episode.low, episode.high = minute, series.last, series.last
        episode.jump, episode.residual, episode.longest_run, episode.was_fault = 0, 0, 0, False
    episode, series.episode_quiet = series.episodes[series.episode - 1], 0
    episode.length = min(max(minute - episode.start, 0.0), 60_000.0) + 1
    episode.low, episode.high = min(episode.low, level), max(episode.high, level)
    episode.longest_run = max(episode.longest_run, min(series.odd_readings + 1, 255))
    episode.jump = max(episode.jump, abs(level - series.last))
    episode.residual = residual if abs(residual) > abs(episode.residual) else episode.residual


@kernel(allocates=False)
def _least_important(series: Record, minute: float) -> int:
    least, lowest = 0, math.inf
    for at in range(EPISODES):
        episode = series.episodes[at]
        importance = max(episode.high - episode.low, abs(episode.residual)) / (
            abs(minute - episode.start) * MINUTE + WEEK
        )
        if importance < lowest:
            least, lowest = at, importance
    return least


@kernel(allocates=False)
def schedule_of(series: Record, level: float, residual: float, time: float, tuned: Record) -> int:
    """Which schedule, if any, has had such a reading at this time."""
    # Time in which nothing was learned, as with a frozen model, breaks no schedule.
    idle = max(time - series.learned_at, 0.0)
    month, month_start, month_end = month_of(time)
    days = weeks = month_days = month_ends = frequent = 0  # a bit for each period ago, and a count
    for at in range(EPISODES):
        episode = series.episodes[at]
        start, length = float(episode.start) * MINUTE, float(episode.length) * MINUTE
        # A job that is early or late leaves a residual of either sign, as large as its jump.
        strayed = max(episode.jump, episode.residual if residual > 0 else -episode.residual)
        if at + 1 == series.episode or not episode.length or 2 * strayed < abs(residual):
            continue
        if 0 < time - idle - start < _FREQUENT_WITHIN and series.odd_readings <= 2 * episode.longest_run:
            frequent += _reached(series, episode, level, tuned.frequent_margin)
        if not _reached(series, episode, level, tuned.margin):
            continue
        days |= _periods_ago(time - start - idle // DAY * DAY, length, float(DAY))
        weeks |= _periods_ago(time - start - idle // WEEK * WEEK, length, float(WEEK))
        then, its_start, its_end = month_of(start + _SLACK)
        ago = month - then - int(idle / (31 * DAY))
        if 0 < ago < 8:
            month_days |= _is_within(time - month_start - (start - its_start), length) << ago
            month_ends |= _is_within(time - month_end - (start - its_end), length) << ago
    known_days = max(int((series.learned_at - series.first_at + _SLACK) / DAY), 1)
    watched = min((series.learned_at - series.first_at) / _FREQUENT_WITHIN, 1.0)
    if frequent >= max(tuned.frequent * watched, _FEWEST_FREQUENT) and not is_outage(series, level):
        return FREQUENT
    if _among_last(days, 5) >= min(3, known_days) or _among_last(weeks, 3) >= 2:
        return CYCLIC
    return MONTHLY if max(_among_last(month_days, 3), _among_last(month_ends, 3)) >= 2 else NONE


@kernel(allocates=False)
def is_common(series: Record, level: float, odd: bool, scheduled: bool, tuned: Record) -> bool:
    """Counts a reading. Returns whether it begins one of so many odd runs that they are part of the noise."""
    series.odd_readings = min(series.odd_readings + 1, 2**30) if odd else 0
    series.onsets += (series.odd_readings == 1 and not scheduled) - series.onsets / _ONSET_MEMORY
    twice_a_day = 2 * min(series.count, _ONSET_MEMORY) * series.cadence / DAY
    begins = 0 < series.odd_readings <= _COMMON_READINGS and not scheduled and not is_outage(series, level)
    return bool(begins and series.onsets > max(tuned.common, twice_a_day))


@kernel(allocates=False)
def is_outage(series: Record, level: float) -> bool:
    """A fall to about nothing is a fault however often it comes, unless it keeps a schedule."""
    return bool(series.lowest > 0 and series.origin + level < series.lowest / 10)


@kernel(allocates=False)
def missed_jump(series: Record, time: float, gap: float, least: float) -> float:
    """The size of a jump that comes daily and has just become overdue, or zero."""
    if gap > _SLACK or time // (_SLACK // 4) == (time - gap) // (_SLACK // 4):
        return 0.0
    now = time - max(time - series.learned_at, 0.0) // DAY * DAY
    for at in range(EPISODES):
        latest = series.episodes[at]
        start = float(latest.start) * MINUTE
        overdue = now - start - DAY - 2 * _SLACK
        if latest.jump > least and 0 <= overdue < gap + _SLACK // 4 and time - series.jumped_at > 4 * _SLACK:
            days = 0
            for other in range(EPISODES):
                episode = series.episodes[other]
                if (
                    episode.was_fault
                    and abs(time - float(episode.start + episode.length) * MINUTE) < 6 * _SLACK
                ):
                    return 0.0  # that has been told
                if episode.jump > latest.jump / 2:
                    since = start + DAY - float(episode.start) * MINUTE
                    days |= _periods_ago(since, float(episode.length) * MINUTE, float(DAY))
            if _among_last(days, 7) >= 5 and days >> 7 & 1:  # a week ago too, for a job that rests on Sundays
                return float(latest.jump)
    return 0.0


@kernel(allocates=False)
def _reached(series: Record, episode: Record, level: float, share: float) -> bool:
    margin = share * (episode.high - episode.low) + 3 * series.recent.usual_change
    return bool(episode.low - margin < level < episode.high + margin)


@kernel(allocates=False)
def _periods_ago(since: float, length: float, period: float) -> int:
    """The bit of how many periods ago an episode was under way, or zero."""
    periods = math.floor((since + _SLACK) / period)
    return _is_within(since - periods * period, length) << periods if 0 < periods < 8 else 0


@kernel(allocates=False)
def _is_within(since: float, length: float) -> int:
    return int(-_SLACK <= since <= length + _SLACK)


@kernel(allocates=False)
def _among_last(bits: int, periods: int) -> int:
    count = 0
    for ago in range(1, periods + 1):
        count += bits >> ago & 1
    return count
