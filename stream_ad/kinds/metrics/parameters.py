"""The tuned numbers of the `series` method. `python -m benchmarks.tuning` searches for them."""

from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Records
from stream_ad.stats.calibrator import TailPrior


class Parameters(NamedTuple):
    """A scale is a mean absolute error, and a memory is in readings."""

    # The forecast.
    profile_rate: float = 0.3  # the share of a profile's bin that each visit replaces
    clip: float = 4  # scales: the largest error that a level or a scale learns from
    scale_memory: float = 256  # of the forecast's scale
    choice_memory: float = 64  # of the errors by which the best forecast is chosen
    least_scale: float = 0.6  # of the forecast, in the series' usual changes, however calm the hour
    hourly_share: float = 0.9  # of what the hour of day says of the scale, that is believed
    hourly_rate: float = 0.1  # the share of that which each day replaces
    band_share: float = 0.75  # of what the expected level says of the residual's scale, that is believed
    drift_floor: float = 0.1  # the least scale of the drift, in scales of the residual

    # What matters.
    range_share: float = 1  # a change counts beyond so many of the series' mean distances from its mean,
    most_tolerance: float = 0.1  # and always beyond this share of its level

    # Faults and schedules.
    still_odd: float = 5.0  # a fault goes on while the surprise is above this
    jump: float = 8.0  # a change of so many usual ones is remembered as an episode
    margin: float = 0.1  # of an episode's height, by which its next run may go further
    common: float = 4  # so many odd runs in about 500 readings are noise
    frequent: float = 12  # episodes in three days make the like of them normal
    frequent_margin: float = 0.5  # and this is their margin

    # Each statistic's weight in the p-value.
    spike: float = 1
    run: float = 1
    level: float = 1
    shift: float = 1
    drift: float = 1
    stuck: float = 0.05
    relation: float = 0.25

    # The tails: see `TailPrior`.
    upper_share: float = 0.005
    tail_index: float = 0.05
    prior_weight: float = 1000
    doubt: float = 0.5
    scale_doubt: float = 1.25
    heaviest: float = 0.5

    @property
    def tail_prior(self) -> TailPrior:
        return TailPrior(*(float(getattr(self, name)) for name in TailPrior._fields))

    def as_records(self) -> Records:
        """As kernels take them."""
        return np.array([self], [(name, "f8") for name in self._fields])
