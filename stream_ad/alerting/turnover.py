"""Tells an entity that was replaced, or has finished its job, from one that has failed."""

from typing import TypeVar

import msgspec

from stream_ad.fields.families import family_of
from stream_ad.stats.calendar import MINUTE

Value = TypeVar("Value")

_HANDOVER = 15 * MINUTE  # a replacement starts within this of when its predecessor stops
_MOST_FAMILIES, _MOST_ENTITIES, _MOST_RECENT = 4_096, 65_536, 1_024
_EARLIER_JOBS, _LIFETIMES_KEPT = 2, 16


class Family(msgspec.Struct):
    """Times are in milliseconds. Each table has its oldest entry first."""

    newcomers: dict[str, int] = {}  # that have replaced nobody yet, and when each came
    ended: dict[str, int] = {}  # in good order, and when
    lifetimes: dict[str, tuple[int, int]] = {}  # of those that stopped and have not returned: start, length


class Turnover(msgspec.Struct):
    families: dict[str, Family] = {}
    started: dict[str, int | None] = {}  # of each entity that has a family. None if that was not seen

    def note(self, entity: str, time: int | None) -> bool:
        """`time` is that of a key's first event, or None for a later one. Returns whether it is new."""
        if entity in self.started or not (family := self._family(entity)):
            return False
        _add(self.started, entity, time, _MOST_ENTITIES)
        if time is not None:
            _add(family.newcomers, entity, time, _MOST_RECENT)
        return time is not None

    def has_ended(self, entity: str, last: int) -> bool:
        """Whether it was to be expected that an entity, last heard at that time, has stopped."""
        if not (family := self._family(entity)):
            return False
        if abs(family.ended.get(entity, 0) - last) <= _HANDOVER:  # another of its keys
            return True
        start = self.started.get(entity)
        # Those that started with it do not replace it.
        since = last - _HANDOVER if start is None else max(last - _HANDOVER, (start + last) // 2)
        successors = (it for it, time in family.newcomers.items() if since < time < last + _HANDOVER)
        successor = next((it for it in successors if it != entity), None)
        ended = self.replaces(successor, entity, last) if successor else False
        if start is not None:
            ended = ended or _ran_as_long(family, start, last - start)
            _add(family.lifetimes, entity, (start, last - start), _LIFETIMES_KEPT)
        if ended:
            _add(family.ended, entity, last, _MOST_RECENT)
        return ended

    def replaces(self, newcomer: str, entity: str, last: int) -> bool:
        """Each newcomer takes the place of one entity of its family."""
        if not (family := self._family(entity)):
            return False
        if newcomer in family.newcomers and entity not in family.ended:
            del family.newcomers[newcomer]
            _add(family.ended, entity, last, _MOST_RECENT)
        return entity in family.ended

    def returned(self, entity: str) -> None:
        if family := self._family(entity):
            family.lifetimes.pop(entity, None)
            family.ended.pop(entity, None)

    def _family(self, entity: str) -> Family | None:
        if (name := family_of(entity)) is None:
            return None
        if name not in self.families:
            _add(self.families, name, Family(), _MOST_FAMILIES)
        return self.families[name]


def _ran_as_long(family: Family, start: int, length: int) -> bool:
    """As jobs that had finished before it started. Hosts that die one by one have started together."""
    earlier = [
        began
        for began, lasted in family.lifetimes.values()
        if began + lasted / 2 < start and lasted / 2 < length < 2 * lasted
    ]
    return len(earlier) >= _EARLIER_JOBS


def _add(table: dict[str, Value], name: str, value: Value, most: int) -> None:
    table[name] = value
    if len(table) > most:
        del table[next(iter(table))]
