"""The conditions that rules are made of: tested on events, and said in words."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_ad.explanations import Reason
from stream_ad.inputs.paths import Path, format_path
from stream_ad.inputs.values import as_number, as_text, column, is_missing, number_table
from stream_ad.kernels import Flags, Floats, Singles
from stream_ad.redaction import REDACTED, Redaction
from stream_ad.wording import in_full, in_words, plain, shortened

_MAX_LISTED = 6
_CLEARANCE = 0.25

EMBEDDING = "embedding"  # an event's vector is a list of numbers by this name


class EventColumns:
    """Events' fields as arrays, each made when it is first asked for."""

    def __init__(
        self,
        documents: Sequence[Any],
        numbers: dict[Path, Floats] | None = None,
        vectors: Singles | None = None,
    ) -> None:
        """`numbers` stand in for those of the documents. `vectors` has a row for each, if they are texts."""
        self.documents, self.vectors = documents, vectors
        self._numbers = numbers or {}
        self._texts: dict[Path, NDArray[np.object_]] = {}

    def __len__(self) -> int:
        return len(self.documents)

    def of_events(self, events: list[int]) -> "EventColumns":
        numbers = {path: values[events] for path, values in self._numbers.items()}
        vectors = None if self.vectors is None else self.vectors[events]
        return EventColumns([self.documents[event] for event in events], numbers, vectors)

    def numbers(self, path: Path) -> Floats:
        """NaN where there is no number."""
        if self.vectors is not None and path[0] == EMBEDDING:
            # A network's dead dimensions hold tiny numbers that differ from one device to another.
            return self.vectors[:, int(path[1])].astype(np.float64).round(6)
        if path not in self._numbers:
            self._numbers[path] = number_table(column(self.documents, path[:-1]), path[-1:])[:, 0]
        return self._numbers[path]

    def texts(self, path: Path) -> NDArray[np.object_]:
        """Empty where there is no value."""
        if path not in self._texts:
            values = column(self.documents, path)
            self._texts[path] = np.array(["" if is_missing(it) else as_text(it) for it in values], object)
        return self._texts[path]


class Range(msgspec.Struct, tag="range", frozen=True, omit_defaults=True):
    """Both ends count as inside. An event without the number is outside."""

    path: Path
    low: float | None = None
    high: float | None = None

    def holds(self, columns: EventColumns) -> Flags:
        numbers = columns.numbers(self.path)
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        return (numbers >= low) & (numbers <= high)

    def admits(self, columns: EventColumns) -> Flags:
        """Holds, or there is no value."""
        return self.holds(columns) | np.isnan(columns.numbers(self.path))

    def describe(self) -> str:
        if self.low is None:
            return "is given" if self.high is None else f"is at most {in_full(self.high)}"
        if self.high is None:
            return f"is at least {in_full(self.low)}"
        return f"is {in_full(self.low)}" + ("" if self.low == self.high else f" to {in_full(self.high)}")


class Among(msgspec.Struct, tag="among", frozen=True, omit_defaults=True):
    path: Path
    values: tuple[str, ...]
    negated: bool = False

    def holds(self, columns: EventColumns) -> Flags:
        found = map(frozenset(self.values).__contains__, columns.texts(self.path))
        return np.not_equal(np.fromiter(found, np.bool_, len(columns)), self.negated)

    def admits(self, columns: EventColumns) -> Flags:
        return self.holds(columns) | np.equal(columns.texts(self.path), "")

    def describe(self) -> str:
        listed = [in_words(shortened(it)) if it else "missing" for it in self.values[:_MAX_LISTED]]
        if more := len(self.values) - len(listed):
            listed.append(f"{more:,} more")
        return "is not " + " and not ".join(listed) if self.negated else "is " + " or ".join(listed)


class Near(msgspec.Struct, tag="near", frozen=True):
    """A text's vector reaches at least its bound along one of the directions."""

    path: Path
    directions: list[list[float]]  # along each, ordinary texts have a spread of 1
    bounds: list[float]
    encoder: str  # the fingerprint of the one that made the vectors
    example: str

    def holds(self, columns: EventColumns) -> Flags:
        assert columns.vectors is not None
        return np.asarray((columns.vectors @ np.array(self.directions).T >= self.bounds).any(axis=1))

    admits = holds

    def without(self, columns: EventColumns) -> "Near":
        """Each bound is moved, where it must be, to beyond these texts."""
        assert columns.vectors is not None
        beyond = (columns.vectors @ np.array(self.directions).T).max(axis=0, initial=-np.inf) + _CLEARANCE
        return msgspec.structs.replace(self, bounds=np.maximum(self.bounds, beyond).tolist())

    def describe(self) -> str:
        return f"is like {in_words(shortened(self.example))}"


Condition = Range | Among | Near


def all_hold(conditions: Iterable[Condition], columns: EventColumns) -> Flags:
    held = np.ones(len(columns), np.bool_)
    for condition in conditions:
        if not held.any():
            break
        held &= condition.holds(columns)
    return held


def in_plain_words(conditions: Iterable[Condition], redaction: Redaction) -> str:
    """A rule's bounds and categories are values of the data, so those of a redacted field stay out."""
    return " and ".join(
        f"{redaction.public_name(it.path)} is {REDACTED}"
        if redaction.hides(it.path)
        else f"{format_path(it.path)} {it.describe()}"
        for it in conditions
    )


def reason_for(
    document: Any,
    path: Path,
    is_number: bool,
    usual: Sequence[float | str],
    share: float,
    redaction: Redaction,
) -> Reason:
    if redaction.hides(path):
        return Reason(redaction.public_name(path), REDACTED, [], round(share, 2))
    [value] = column([document], path)
    quoted: float | str | None = None if is_missing(value) else shortened(as_text(value))
    if is_number and np.isfinite(number := as_number(value)):
        quoted = plain(number)
    expected = [shortened(it) if isinstance(it, str) else plain(it) for it in usual]
    return Reason(format_path(path), quoted, expected, round(share, 2))


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to `high`."""
    if low <= 0 <= high:
        return 0.0
    middle = low / 2 + high / 2
    return next((it for digits in range(17) if low <= (it := float(f"{middle:.{digits}e}")) <= high), middle)
