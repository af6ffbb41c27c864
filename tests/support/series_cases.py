"""Made-up series with known right alerts. The tests run them, and so does the tuning script."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
from scipy import signal

from tests.support.series import DAY, HOUR, MINUTE, PER_DAY, clock, readings

CASES = {}


@dataclass
class Case:
    """Rows count from zero, and spans include both ends."""

    seconds: np.ndarray
    values: np.ndarray  # with several fields, a column for each
    faults: list = field(default_factory=list)  # an alert must fire within each of these spans
    quiet_from: int = 0  # any other from this row on is false,
    excused: list = field(default_factory=list)  # unless it is within one of these
    false_allowed: int = 1
    open_at_end: bool = False
    utc_offsets: np.ndarray | None = None  # in minutes

    @property
    def table(self):
        return self.values.reshape(len(self.seconds), -1).astype(float)

    def rows(self):
        fields = {f"x{at}": column for at, column in enumerate(self.table.T)}
        if self.utc_offsets is None:
            return readings(self.seconds, **fields)
        zones = [timezone(timedelta(minutes=it)) for it in self.utc_offsets.tolist()]
        stamps = map(datetime.fromtimestamp, self.seconds.tolist(), zones)
        return readings([it.isoformat() for it in stamps], **fields)

    def problems(self, fired, resolved):
        """Takes the rows at which incidents opened, and how many resolved."""
        found = [
            f"missed {span}" for span in self.faults if not any(span[0] <= at <= span[1] for at in fired)
        ]
        spans = [*self.faults, *self.excused, (0, self.quiet_from - 1)]
        false = [int(at) for at in fired if not any(first <= at <= last for first, last in spans)]
        found += [f"false alerts at {false}"] * (len(false) > self.false_allowed)
        return found + ["nothing is open at the end"] * (self.open_at_end and len(fired) == resolved)


def case(make):
    CASES[make.__name__] = lambda seed: make(np.random.default_rng(seed))
    return make


def correlated(random, count, memory):
    """AR(1) noise with a variance of one."""
    return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=count))


def by_hour(seconds, levels):
    return np.interp(seconds % DAY / HOUR, list(levels), list(levels.values()))


def visitors(seconds):
    """A share of the peak."""
    return by_hour(seconds, {0: 0.08, 4.5: 0.05, 7: 0.3, 9: 0.9, 13: 1, 18: 0.9, 21: 0.35, 24: 0.08})


def weekday(seconds):
    return (seconds // DAY + 3) % 7  # Monday is 0


def traffic(random, mean, swing=0.04):
    return random.poisson(mean * np.exp(swing * correlated(random, len(mean), 0.9)))


@case
def repeated_outage(random):
    """Traffic stops for three minutes, on each of twelve days, at any hour."""
    seconds = clock(20 * 1440, MINUTE)
    values = traffic(random, 600 + 2000 * visitors(seconds), 0.03)
    starts = 1440 * np.arange(7, 19) + random.integers(1300, size=12)
    values[(starts[:, None] + np.arange(3)).ravel()] = 0
    return Case(seconds, values, [(at, at + 2) for at in starts], 3 * 1440, false_allowed=2)


@case
def tiny_change(random):
    """A steady gauge moves by 1%, which is 18 deviations, and later by 60%."""
    rows = np.arange(3000)
    values = random.normal(41, 0.022, 3000) + 0.4 * (rows >= 1400) + 25 * (rows >= 2900)
    return Case(clock(3000, MINUTE), values.round(3), [(2900, 2902)], false_allowed=0)


@case
def disk_fill(random):
    """A disk fills in three days, and stays full for one."""
    days, at = np.arange(14 * PER_DAY) / PER_DAY, 10 * PER_DAY
    values = np.minimum(np.interp(days, [10, 14], [40, 120]) + correlated(random, len(days), 0.9) / 3, 100)
    return Case(
        clock(len(days)), values.round(2), [(at, at + 450)], excused=[(at, len(days))], open_at_end=True
    )


@case
def dead_workday(random):
    """An office's traffic is tiny at night, at weekends and on Friday afternoons, and on one Wednesday."""
    seconds, at = clock(33 * 1440, MINUTE), 30 * 1440
    level = by_hour(seconds, {4: 0, 5.5: 8, 7: 30, 9.8: 32, 10.3: 15, 11: 30, 13.5: 26, 15: 3, 17: 0})
    level *= (weekday(seconds) < 5) * np.where((weekday(seconds) == 4) & (seconds % DAY > 10 * HOUR), 0.3, 1)
    level *= np.exp(0.15 * correlated(random, len(level), 0.97)) * random.normal(1, 0.075, 33).repeat(1440)
    level[at : at + 1440] = 0
    values = random.poisson(4 * level + np.exp(1.5 * correlated(random, len(level), 0.98)) / 10) / 4
    return Case(seconds, values, [(at + 240, at + 600)], 14 * 1440, [(at, at + 1440)], 2)


@case
def count_to_zero(random):
    """About 37 events a reading become none for half an hour."""
    seconds, at = clock(5 * PER_DAY), 4 * PER_DAY + 190
    values = random.poisson(40 * visitors(seconds))
    values[at : at + 6] = 0
    return Case(seconds, values, [(at, at + 2)], 2 * PER_DAY, [(at, at + 8)])


@case
def slow_leak(random):
    """A heap swings by 150 MB between collections, and begins to leak 100 MB a day."""
    count, at = 21 * PER_DAY, 14 * PER_DAY
    garbage = np.cumsum(random.uniform(8, 16, count)) % 155
    leaked = np.maximum(np.arange(count) - at, 0) * 100 / PER_DAY
    values = 720 + garbage + leaked + 8 * correlated(random, count, 0.98) + random.normal(0, 3, count)
    return Case(
        clock(count), values.round(1), [(at, at + 4 * PER_DAY)], 3 * PER_DAY, [(at, count)], open_at_end=True
    )


@case
def growing_table(random):
    """A count of rows has only ever grown, and then loses 40%."""
    values = 2_000_000 + np.cumsum(random.poisson(400, 2000))
    values[1800:] -= values[1800] * 2 // 5
    return Case(clock(2000, HOUR), values, [(1800, 1802)], excused=[(1800, 1814)])


@case
def nightly_job(random):
    """A job of 40 minutes starts between 03:00 and 03:30. One day it does not, and one day it runs twice."""
    values, extra = random.normal(12, 1.5, 30 * PER_DAY), 28 * PER_DAY + 180
    starts = PER_DAY * np.arange(30) + 36 + random.integers(7, size=30)
    for at in (*np.delete(starts, 25), extra):
        values[at : at + 8] = random.normal(85, 4, 8)
    faults = [(25 * PER_DAY + 36, 25 * PER_DAY + 72), (extra, extra + 8)]
    return Case(clock(len(values)), values.round(1), faults, 7 * PER_DAY)


@case
def month_end(random):
    """A daily load is four times its size on each month's last day, and once in the middle of a month."""
    days = np.arange("2024-01-01", "2026-01-01", dtype="datetime64[D]")
    large, at = (days + 1).astype("datetime64[M]") != days.astype("datetime64[M]"), len(days) - 20
    large[at] = True
    values = random.normal(60_000, 2400, len(days)) * np.where(large, 4, 1)
    return Case(days.astype(np.int64) * DAY, values.round(), [(at, at)], len(days) // 2)


@case
def clock_change(random):
    """Traffic follows clocks that go forward, as the stamps' offsets show."""
    change, at = int(datetime(2026, 3, 29, 1, tzinfo=UTC).timestamp()), 28 * PER_DAY
    seconds = change + 300 * (np.arange(42 * PER_DAY) - at)
    offsets = np.where(seconds < change, 60, 120)
    values = traffic(random, 2000 * visitors(seconds + MINUTE * offsets), 0.03)
    return Case(seconds, values, quiet_from=at, false_allowed=0, utc_offsets=offsets)


@case
def short_sales(random):
    """A short daily series has a spike on its 52nd day."""
    values = random.uniform(4000, 6000, 250)
    values[51] = 12_000
    return Case(clock(250, DAY), values.round(2), [(51, 51)], false_allowed=0)


@case
def after_holidays(random):
    """Two holidays are like a weekend. A week later, traffic halves for two hours on the same weekday."""
    seconds, at = clock(42 * PER_DAY), 31 * PER_DAY + 130
    holidays = (24 * PER_DAY, 26 * PER_DAY)
    level = 2000 * visitors(seconds) * np.where(weekday(seconds) < 5, 1, 0.35)
    level[slice(*holidays)] *= 0.35
    level[at : at + 24] /= 2
    return Case(seconds, traffic(random, level), [(at, at + 12)], 15 * PER_DAY, [holidays, (at, at + 30)])


@case
def success_rate(random):
    """At night one failure in ten requests makes it 90%. One noon it is that for two hours."""
    seconds, at = clock(21 * PER_DAY), 19 * PER_DAY + 144
    requests = 1 + random.poisson(by_hour(seconds, {5: 10, 9: 2000, 17: 2000, 22: 10}))
    failing = np.where(abs(np.arange(len(seconds)) - at - 11.5) < 12, 0.1, 0.005)
    values = 100 * (1 - random.binomial(requests, failing) / requests)
    return Case(seconds, values.round(2), [(at, at + 6)], 7 * PER_DAY, [(at, at + 30)], 2)


@case
def small_shift(random):
    """The level rises by one and a half deviations, and stays there."""
    values = random.normal(20, 2, 3100) + 3 * (np.arange(3100) >= 3000)
    return Case(clock(3100), values, [(3000, 3060)])


@case
def stuck_sensor(random):
    """It repeats an ordinary value."""
    values = random.normal(20, 2, 3040)
    values[3000:] = 20.1
    return Case(clock(3040), values, [(3000, 3039)])


@case
def broken_relation(random):
    """CPU stops following the load, though each stays in its range."""
    load = random.normal(50, 5, 3030)
    cpu = np.r_[2 * load[:3000], random.normal(100, 10, 30)] + random.normal(0, 1, 3030)
    return Case(clock(3030), np.c_[load, cpu], [(3000, 3015)])


@case
def night_outage(random):
    """Traffic is twenty times as high at noon, and far noisier. It stops for an hour one night."""
    seconds, at = clock(10 * PER_DAY), 9 * PER_DAY + 30
    values = random.poisson(2000 * visitors(seconds) * random.lognormal(0, 0.05, len(seconds)))
    values[at : at + 12] = 0
    return Case(seconds, values, [(at, at + 3)], 2 * PER_DAY, [(at, at + 12)])
