"""What a pipeline's `redact` hides."""

from collections.abc import Iterable
from typing import Any

from stream_ad import limits
from stream_ad.inputs.paths import Path, covers, format_path, leaves, overlaps, parse_path
from stream_ad.inputs.values import as_text

REDACTED = "[redacted]"

_SHORTEST_SECRET = 3  # characters


class Redaction:
    def __init__(self, fields: Iterable[str]) -> None:
        self.paths = [parse_path(field) for field in fields]

    def __bool__(self) -> bool:
        return bool(self.paths)

    def hides(self, field: str | Path) -> bool:
        """Whether it is a redacted field, lies within one, or holds one."""
        return any(overlaps(rule, _path(field)) for rule in self.paths)

    def public_name(self, field: str | Path) -> str:
        """Cut at a redacted path, since the names below it may be data too."""
        path = _path(field)
        hidden = (end for end in range(1, len(path)) if any(covers(rule, path[:end]) for rule in self.paths))
        cut = next(hidden, None)
        return field if cut is None and isinstance(field, str) else format_path(path[:cut])

    def scrub(self, text: str, *documents: Any) -> str:
        """The text without the values of the documents' redacted fields, which programs repeat in it."""
        secrets = {
            as_text(value)
            for document in documents
            for path, value in leaves(document)
            if value is not None and any(covers(rule, path) for rule in self.paths)
        }
        for secret in sorted(secrets, key=lambda one: (-len(one), one)):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, REDACTED)[: limits.TEXT_CHARACTERS]
        return text


def _path(field: str | Path) -> Path:
    return parse_path(field) if isinstance(field, str) else field
