"""A partition's sections, saved as one shared part and one part for each group of key slots."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.kernels import Ints
from stream_ad.state.migrations import upgrade
from stream_ad.state.packing import format_of, pack, unpack
from stream_ad.state.stateful import SavedState, Stateful, as_stored, fits
from stream_ad.state.stores import Store

GROUP = 128


@contextmanager
def _reading(what: str = "state") -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CorruptState(f"the saved {what} is incomplete: {error!r}") from error


class Snapshot:
    """Saved parts, read whole and brought to the present format. Raises CorruptState or NewerFormat."""

    def __init__(self, parts: Mapping[str, bytes]) -> None:
        if "shared" not in parts:
            raise CorruptState("the saved state is incomplete: it has no shared part")
        with _reading():
            shared = unpack(parts["shared"])
            groups = [unpack(parts[f"keys-{group}"]) for group in range(shared["groups"])]
            self.slots = len(groups) * GROUP
            self.sections: dict[str, SavedState] = {}
            for name, section in shared["sections"].items():
                pieces = [group[name] for group in groups] if name in groups[0] else [section["stores"]]
                per_key = {store: _joined([piece[store] for piece in pieces]) for store in pieces[0]}
                self.sections[name] = SavedState(
                    section["version"], section["fingerprint"], section["shared"], per_key
                )
            upgrade(self.sections, format_of(parts["shared"]))

    def fitting(self, name: str, section: Stateful) -> SavedState | None:
        """What is saved under that name, in the section's version, unless its settings differ."""
        if (saved := self.sections.get(name)) is None:
            return None
        if saved.version > section.version:
            raise NewerFormat(f"the saved {name} state is from a later release: upgrade stream-ad")
        with _reading(f"{name} state of version {saved.version}"):
            while saved.version < section.version:
                section.migrate(saved.version, saved)
                saved.version += 1
        return saved if fits(section.fingerprint, saved.fingerprint) else None

    def differences(self, name: str, section: Stateful) -> set[str]:
        """The entries of a section's fingerprint that were different when it was saved."""
        saved = self.sections[name].fingerprint if name in self.sections else {}
        return {it for it, value in section.fingerprint.items() if not fits(value, saved.get(it))}


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces, dtype=pieces[0].dtype)
    return list(chain.from_iterable(pieces))


class State:
    """Sections by their stored names. It knows which groups of slots have changed."""

    def __init__(self, sections: Mapping[str, Stateful]) -> None:
        self.by_name = sections
        self._keyed = _keyed_stores(sections)
        self._pooled = [store for it in sections.values() if not it.keyed for store in it.stores().values()]
        self._counted = _keyed_stores({name: it for name, it in sections.items() if it.counted})
        self._changed = np.zeros(0, np.bool_)
        self.reserve(1)

    def reserve(self, slots: int) -> None:
        missing = -(-slots // GROUP) - len(self._changed)
        if missing > 0:
            self._changed = np.append(self._changed, np.ones(missing, np.bool_))
            for store in self._keyed:
                store.reserve(len(self._changed) * GROUP)

    def touch(self, slots: Ints) -> None:
        self._changed[slots // GROUP] = True

    def touch_all(self) -> None:
        self._changed[:] = True

    def clear(self, slots: Ints, among: Mapping[str, Stateful] | None = None) -> None:
        self.touch(slots)
        for store in self._keyed if among is None else _keyed_stores(among):
            store.clear(slots)

    def bytes_for(self, keys: int) -> int:
        """The memory that keys hold. The rest does not grow with the stream."""
        return sum(store.bytes_for(keys) for store in self._counted)

    def all_bytes(self, keys: int) -> int:
        shared = sum([it.shared_bytes() for it in self.by_name.values()])
        keyed = sum([it.bytes_for(keys + 1) for it in self._keyed])
        return shared + keyed + sum([it.bytes_for(1) for it in self._pooled])

    def dump(self, everything: bool) -> Iterator[tuple[str, bytes]]:
        sections = {
            name: {
                "version": section.version,
                "fingerprint": as_stored(section.fingerprint),
                "shared": section.dump_shared(),
                "stores": {} if section.keyed else _dump_stores(section, 0, 1),
            }
            for name, section in self.by_name.items()
        }
        yield "shared", pack({"groups": len(self._changed), "sections": sections})
        for group in np.flatnonzero(self._changed | everything).tolist():
            span = group * GROUP, (group + 1) * GROUP
            keyed = {name: _dump_stores(one, *span) for name, one in self.by_name.items() if one.keyed}
            yield f"keys-{group}", pack(keyed)
        self._changed[:] = False

    def load(self, snapshot: Snapshot, names: Iterable[str]) -> set[str]:
        """Loads those of the named sections that still fit, and returns the names of those it resets."""
        self.reserve(snapshot.slots)
        reset = set()
        for name in names:
            section = self.by_name[name]
            if saved := snapshot.fitting(name, section):
                with _reading(f"{name} state of version {saved.version}"):
                    section.load_shared(saved.shared)
                    for store_name, store in section.stores().items():
                        store.load(saved.per_key[store_name])
            elif name in snapshot.sections or not section.optional:
                reset.add(name)
        return reset


def _keyed_stores(sections: Mapping[str, Stateful]) -> list[Store]:
    return [store for one in sections.values() if one.keyed for store in one.stores().values()]


def _dump_stores(section: Stateful, first: int, last: int) -> dict[str, Any]:
    return {name: store.dump(first, last) for name, store in section.stores().items()}
