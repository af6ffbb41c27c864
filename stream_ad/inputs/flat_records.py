"""Records with no nesting and the same few names, which are read by column in half the time of dicts."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, overload

import msgspec

_SCALAR: Any = int | float | str | bool | None
decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class FlatRecords(Sequence[dict[str, Any]]):
    """An item is decoded anew each time, so a change to it is lost."""

    def __init__(self, messages: Sequence[bytes], structs: list[Any], attributes: dict[str, str]) -> None:
        self._messages, self._structs, self._attributes = messages, structs, attributes

    @classmethod
    def of(cls, messages: Sequence[bytes]) -> "FlatRecords | None":
        """None if any is nested, or has a name that the first lacks. Raises ValueError for bad JSON."""
        first = decode_object(messages[0])
        if not first or not {dict, list}.isdisjoint(map(type, first.values())):
            return None
        try:
            decoder, attributes = _decoder_for(*first)
            return cls(messages, list(map(decoder.decode, messages)), attributes)
        except ValueError:  # also for a name that JSON escapes, which a struct cannot have
            return None

    @property
    def names(self) -> Sequence[str]:
        return list(self._attributes)

    def column(self, name: str) -> list[Any]:
        """None where a record lacks it."""
        if name not in self._attributes:
            return [None] * len(self)
        return list(map(attrgetter(self._attributes[name]), self._structs))

    def rows(self, names: Sequence[str]) -> tuple[Iterator[tuple[Any, ...]], list[int]]:
        """Each record's values, and where two or more names are among them. Raises KeyError."""
        attributes = [self._attributes[it] for it in names]
        if len(names) < len(self._attributes):
            return map(attrgetter(*attributes), self._structs), list(range(len(names)))
        return map(msgspec.structs.astuple, self._structs), [int(it[1:]) for it in attributes]

    def __len__(self) -> int:
        return len(self._messages)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(decode_object, self._messages)

    @overload
    def __getitem__(self, at: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, at: slice) -> "FlatRecords": ...
    def __getitem__(self, at: int | slice) -> "dict[str, Any] | FlatRecords":
        if isinstance(at, slice):
            return FlatRecords(self._messages[at], self._structs[at], self._attributes)
        return decode_object(self._messages[at])


@lru_cache(maxsize=64)
def _decoder_for(*names: str) -> tuple[msgspec.json.Decoder[Any], dict[str, str]]:
    attributes = {name: f"_{at}" for at, name in enumerate(names)}
    fields = [(it, _SCALAR, None) for it in attributes.values()]
    renamed = {attribute: name for name, attribute in attributes.items()}
    struct = msgspec.defstruct("Flat", fields, rename=renamed, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(struct), attributes
