"""How a class declares the state that goes into snapshots and model folders."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np
from pydantic import BaseModel

from stream_ad.state.stores import Store, as_declared

Value = TypeVar("Value")

# The settings that give a state its meaning, by name: plain values, lists, dicts and whole `Settings`.
Fingerprint = Mapping[str, Any]


class _Declared(NamedTuple):
    name: str
    initial: Any


def stored(name: str, initial: Value) -> Value:
    """Declares an attribute that is saved under `name`. Each instance starts with a copy of `initial`.

    A `Store` holds a value for each key. Anything else is shared by all keys: an array, which must keep its
    dtype, or numbers, text, lists and dicts.
    """
    return cast(Value, _Declared(name, initial))


@dataclass
class SavedState:
    """One section's part of a snapshot, by stored names."""

    version: int
    fingerprint: dict[str, Any]
    shared: dict[str, Any]
    per_key: dict[str, Any]  # for each store, an array or a list that is indexed by slot


class Stateful:
    """A section of the state. Saved state is loaded only if its fingerprint fits, and else starts afresh.

    >>> from stream_ad.state.stores import Rows
    >>> class Totals(Stateful):
    ...     events = stored("events", 0)
    ...     sums = stored("sums", Rows(np.float64))
    >>> Totals({"field": "amount"}).dump_shared()
    {'events': 0}

    Python names are free to change. To add or change a stored name, a dtype or a meaning, raise `version`
    and convert the older state in `migrate`.
    """

    version: ClassVar[int] = 1
    optional: ClassVar[bool] = False  # earlier releases lack it: then it starts empty, which is no reset
    counted: ClassVar[bool] = True  # as memory. Not the alert policy's state, since evictions change scores
    _declared: ClassVar[dict[str, _Declared]] = {}  # by attribute
    _of_stores: ClassVar[dict[str, str]] = {}  # their stored names
    _arrays: ClassVar[list[str]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = {attribute: value for attribute, value in vars(cls).items() if isinstance(value, _Declared)}
        cls._declared = cls._declared | own
        cls._of_stores = {at: it.name for at, it in cls._declared.items() if isinstance(it.initial, Store)}
        cls._arrays = [at for at, it in cls._declared.items() if isinstance(it.initial, np.ndarray)]
        for attribute in own:
            delattr(cls, attribute)

    def __init__(self, fingerprint: Fingerprint | None = None, keyed: bool = True) -> None:
        """Unless it is `keyed`, its stores have the one slot 0, which pools all keys."""
        self.fingerprint, self.keyed = fingerprint or {}, keyed
        for attribute, declared in self._declared.items():
            setattr(self, attribute, deepcopy(declared.initial))

    def migrate(self, version: int, saved: SavedState) -> None:
        """Converts `saved`, in place, from `version` to the next."""
        raise NotImplementedError(f"{type(self).__name__} cannot migrate from version {version}")

    def stores(self) -> dict[str, Store]:
        return {name: getattr(self, attribute) for attribute, name in self._of_stores.items()}

    def dump_shared(self) -> dict[str, Any]:
        """Override it, and `load_shared`, for what is held in another form than it is stored in."""
        return {it.name: _checked(it, getattr(self, attribute)) for attribute, it in self._shared().items()}

    def load_shared(self, saved: dict[str, Any]) -> None:
        for attribute, declared in self._shared().items():
            value, initial = _checked(declared, saved[declared.name]), declared.initial
            setattr(
                self,
                attribute,
                as_declared(value, initial.dtype) if isinstance(initial, np.ndarray) else value,
            )

    def shared_bytes(self) -> int:
        return sum([getattr(self, attribute).nbytes for attribute in self._arrays])

    def _shared(self) -> dict[str, _Declared]:
        return {at: it for at, it in self._declared.items() if at not in self._of_stores}


def _checked(declared: _Declared, value: Any) -> Any:
    if isinstance(declared.initial, np.ndarray) and value.dtype != declared.initial.dtype:
        raise TypeError(f"{declared.name} holds {value.dtype}, and is declared as {declared.initial.dtype}")
    return value


def as_stored(fingerprint: Any) -> Any:
    """The values in effect, so it is the same whether a setting is written out or left at its default."""
    if isinstance(fingerprint, BaseModel):
        return as_stored(_settings_in(fingerprint))
    if isinstance(fingerprint, Mapping):
        return {str(name): as_stored(value) for name, value in fingerprint.items()}
    if isinstance(fingerprint, set | frozenset):
        return sorted(map(as_stored, fingerprint), key=repr)
    if isinstance(fingerprint, list | tuple):
        return list(map(as_stored, fingerprint))
    return (
        fingerprint
        if fingerprint is None or type(fingerprint) in (bool, int, float, str)
        else repr(fingerprint)
    )


def fits(fingerprint: Any, saved: Any) -> bool:
    """A setting that came in a later release fits while it has its default. One that is gone is ignored."""
    if isinstance(fingerprint, BaseModel) and isinstance(saved, dict):
        chosen = fingerprint.model_dump(exclude_defaults=True)
        values = _settings_in(fingerprint).items()
        return all(
            fits(value, saved[name]) if name in saved else name not in chosen for name, value in values
        )
    if isinstance(fingerprint, Mapping) and isinstance(saved, dict):
        named = {str(name): value for name, value in fingerprint.items()}
        return named.keys() == saved.keys() and all(fits(named[name], saved[name]) for name in named)
    if isinstance(fingerprint, list | tuple) and isinstance(saved, list):
        return len(fingerprint) == len(saved) and all(map(fits, fingerprint, saved))
    return bool(as_stored(fingerprint) == saved)


def _settings_in(settings: BaseModel) -> dict[str, Any]:
    nested = {name: value for name, value in settings if isinstance(value, BaseModel)}
    values = settings.model_dump() | nested
    return {name: value for name, value in values.items() if getattr(value, "affects_state", True)}
