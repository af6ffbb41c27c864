"""What a series learns from the same field of other keys, besides the tails of its noise.

Brief spikes that all keys have many times a day are noise, also for a key that has had none yet. Where the
field is just a `value`, other keys measure other things, and only the key's family counts. And a new key
is judged by the others of its family, such as the pods that it replaces, until it has its own history.
"""

import math

import numpy as np

from stream_ad.fields.families import family_of
from stream_ad.kernels import Record, kernel, record_dtype
from stream_ad.state.stateful import Stateful, stored
from stream_ad.stats.calendar import DAY
from stream_ad.stats.calibrator import surprise_of_t

HISTORY = 128  # readings, after which a key is no longer new

_MOST_FAMILIES = 16_384
_FEWEST_SPIKES = 32  # at different times, since an outage of all keys is not many
_LONGEST_SPIKE = 32  # readings
_USUAL = 4  # standard deviations of their lengths, and of their sizes
_LASTING = 3  # readings in a row, for a new key to differ
_MEMORY = 2.0**14  # readings of a family

# The odd runs of one field. Sizes are the logarithms of their first residuals, in scales.
SPIKES = record_dtype(
    days="f8",  # watched, over all keys
    count="f8",
    occasions="f8",
    latest="f8",
    readings="f8",
    squares="f8",  # of their lengths
    size="f8",
    size_variance="f8",
)
# The ordinary readings of one field of one family.
FAMILY = record_dtype(members="f8", readings="f8", mean="f8", variance="f8", lowest="f8", highest="f8")


class Peers(Stateful):
    optional = True
    spikes = stored("spikes", np.zeros(0, SPIKES))  # for each column
    # Each has its gauges, and apart from them its counters' rates. The first is for keys that have none.
    families = stored("families", np.zeros((1, 2), FAMILY))
    family_spikes = stored("family_spikes", np.zeros(1, SPIKES))
    keys = stored("keys", 0)  # at the last maintenance
    places: dict[str, int] = stored("places", {})  # among those, by column and family

    def reserve(self, columns: int) -> None:
        self.spikes = np.append(self.spikes, np.zeros(max(columns - len(self.spikes), 0), SPIKES))

    def clear(self, columns: list[int]) -> None:
        names = set(map(str, columns))
        places = [place for name, place in self.places.items() if name.partition(" ")[0] in names]
        self.spikes[columns], self.families[places], self.family_spikes[places] = 0, 0, 0

    def place_of(self, key: str | None, column: int) -> int:
        if not (family := key and family_of(key)):
            return 0
        name = f"{column} {family}"
        if name not in self.places and len(self.places) < _MOST_FAMILIES:
            self.places[name] = len(self.places) + 1
            if len(self.places) == len(self.families):
                self.families = np.concatenate([self.families, np.zeros_like(self.families)])
                self.family_spikes = np.append(self.family_spikes, np.zeros_like(self.family_spikes))
        return self.places.get(name, 0)


@kernel(allocates=False)
def is_usual_spike(spikes: Record, run: int, size: float, a_day: float) -> bool:
    """Whether an odd run that is so long by now goes no further, and lasts no longer, than the usual ones."""
    if spikes.occasions < _FEWEST_SPIKES or spikes.count < a_day * spikes.days:
        return False
    length = spikes.readings / spikes.count
    is_brief = run <= length + 1 + _USUAL * math.sqrt(max(spikes.squares / spikes.count - length**2, 0.0))
    return bool(is_brief and math.log1p(size) <= spikes.size + _USUAL * math.sqrt(spikes.size_variance))


@kernel(allocates=False)
def learn_spikes(spikes: Record, run: int, size: float, time: float, gap: float, keys: int) -> None:
    """Takes any reading. It has the memory of about a day."""
    spikes.days += gap / DAY
    if 0 < run <= _LONGEST_SPIKE:
        spikes.readings, spikes.squares = spikes.readings + 1, spikes.squares + 2 * run - 1
    if run == 1:
        spikes.count += 1
        spikes.occasions += abs(time - spikes.latest) > gap / 2
        spikes.latest, change = time, math.log1p(size) - spikes.size
        spikes.size += change / spikes.count
        spikes.size_variance += (
            change * (math.log1p(size) - spikes.size) - spikes.size_variance
        ) / spikes.count
    if spikes.days > 2 * keys:
        spikes.days, spikes.count = spikes.days / 2, spikes.count / 2
        spikes.occasions, spikes.readings = spikes.occasions / 2, spikes.readings / 2
        spikes.squares /= 2


@kernel(allocates=False)
def learn_family(family: Record, value: float, is_first: bool) -> None:
    family.members += is_first
    if not family.readings:
        family.lowest = family.highest = value
    family.readings = min(family.readings + 1, _MEMORY)
    change = value - family.mean
    family.mean += change / family.readings
    family.variance += (change * (value - family.mean) - family.variance) / family.readings
    family.lowest = min(value, family.lowest + (family.mean - family.lowest) / (4 * _MEMORY))
    family.highest = max(value, family.highest + (family.mean - family.highest) / (4 * _MEMORY))


@kernel(allocates=False)
def unlike_family(series: Record, family: Record, value: float, tolerance: float) -> float:
    """The surprise of a new key's reading, under a t with a degree of freedom for each member.

    Keys differ, so it must lie beyond all that the family has had, by half of its level.
    """
    beyond = max(value - family.highest, family.lowest - value)
    is_unlike = beyond > (abs(family.mean) / 2 if tolerance else 0.0) and family.variance > 0
    series.unlike_readings = series.unlike_readings + 1 if is_unlike else 0
    if series.unlike_readings < _LASTING:
        return 0.0
    return surprise_of_t(abs(value - family.mean) / math.sqrt(family.variance), family.members + 2)
