"""Field paths such as `merchant.id`, `items.0.price` or `labels."app.kubernetes.io/name"`."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

from stream_ad.inputs.flat_records import FlatRecords

Path = tuple[str, ...]

_NAME = r'"(?:[^"]|"")*"|[^."][^.]*'
_PATH = re.compile(rf"(?:{_NAME})(?:\.(?:{_NAME}))*")
_NAMES = re.compile(rf"({_NAME})(?:\.|\Z)")


@lru_cache(maxsize=4096)
def parse_path(text: str) -> Path:
    if not _PATH.fullmatch(text):
        raise ValueError(f'{text!r} is not a field path: write a.b, and quote a name with dots as a."b.c"')
    return tuple(name[1:-1].replace('""', '"') if name[0] == '"' else name for name in _NAMES.findall(text))


def format_path(path: Path) -> str:
    return ".".join(
        '"' + name.replace('"', '""') + '"' if "." in name or name[:1] in ('"', "") else name for name in path
    )


def covers(setting: Path, field: Path) -> bool:
    """Whether a path from a topology names `field` or one of its parents, nested or flattened.

    Where it gives no index, it goes through each item of a list.
    """
    return _left_over(setting, field) == 0


def overlaps(one: Path, other: Path) -> bool:
    """Whether either holds the other, so that quoting one could show the other."""
    return _left_over(one, other) is not None or _left_over(other, one) is not None


@lru_cache(maxsize=2**14)
def _left_over(setting: Path, field: Path) -> int | None:
    """How many names of the setting lie below the field. None if their ways part."""
    wanted = ".".join(setting).split(".")[::-1] if setting else []
    for name in ".".join(field).split(".") if field else ():
        if wanted and name == wanted[-1]:
            wanted.pop()
        elif wanted and (wanted[-1].isdecimal() or not name.isdecimal()):
            return None
    return len(wanted)


def has_field(document: Any, setting: Path, prefix: Path = ()) -> bool:
    """Whether the setting covers any of its fields, though that be null or empty."""
    for name, value in document.items() if isinstance(document, dict) else enumerate(document):
        left = _left_over(setting, path := (*prefix, str(name)))
        if left == 0 or (left and type(value) in (dict, list) and has_field(value, setting, path)):
            return True
    return False


def lookup(document: Any, path: Path) -> Any:
    """The value at `path`, or None. `a.b` also finds a column named "a.b", as a flattened export has."""
    for depth, name in enumerate(path):
        if isinstance(document, dict):
            if name not in document:
                return document.get(".".join(path[depth:]))
            document = document[name]
        elif type(document) is list and name.isdecimal() and int(name) < len(document):
            document = document[int(name)]
        else:
            return None
    return document


def lookup_each(objects: Sequence[dict[str, Any]], path: Path) -> list[Any]:
    if isinstance(objects, FlatRecords) and (len(path) == 1 or path[0] not in objects.names):
        return objects.column(".".join(path))
    if len(path) == 1:
        return list(map(dict.get, objects, repeat(path[0])))
    return list(map(lookup, objects, repeat(path)))


def leaves(document: Any, prefix: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value that is not an object or a list, with its path."""
    for name, value in document.items() if isinstance(document, dict) else enumerate(document):
        if type(value) in (dict, list):
            yield from leaves(value, (*prefix, str(name)))
        else:
            yield (*prefix, str(name)), value
