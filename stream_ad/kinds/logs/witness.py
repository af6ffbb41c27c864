"""What the scorer asks of a detector for logs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs.evidence import Sign
from stream_ad.kinds.logs.lines import Line
from stream_ad.kinds.text.tokens import Tokens
from stream_ad.state.stateful import Stateful

KEY_MATURE_AT = 256  # lines. Until then, a key's lines are judged by those of all keys.


def maturity(lines: Floats) -> Floats:
    """From 0 to 1: how much it means that a model of so many lines has never seen something."""
    return np.clip((lines - 250) / 1250, 0, 1)


class Lines(NamedTuple):
    """A run of lines, as parallel columns."""

    lines: list[Line]
    tokens: Tokens
    levels: Ints
    keys: list[str | None]
    slots: Ints
    times: Ints


class Testimony(NamedTuple):
    sizes: Floats  # a column for each sign
    occasions: Floats  # the size of each one that a line completes, for signs that last or are novelties
    scores: Floats  # the detector's own
    own: Flags
    gaps: Floats  # in a burst, how many lines of the key come for each of its own
    templates: list[str | None] | None = None  # of each line, unless a trained model knew it


class Account(NamedTuple):
    """Why a line is unusual."""

    headline: str  # quotes nothing
    detail: str
    odd: Sequence[tuple[int | float | str, list[int | float | str]]]  # values, each with what was expected
    large: bool


class Witness(ABC):
    signs: Sequence[Sign]  # the first orders the ordinary lines

    @abstractmethod
    def sections(self) -> Mapping[str, Stateful]: ...

    @abstractmethod
    def examine(self, run: Lines) -> Testimony: ...

    @abstractmethod
    def account(self, line: int, sign: int) -> Account:
        """Of a line of the latest run. It must not depend on the lines after it."""

    @abstractmethod
    def maintain(self, diagnostics: Diagnostics) -> None: ...

    @abstractmethod
    def describe(self) -> list[str]: ...

    def subject(self, line: int, sign: int) -> str | None:
        """The template that a sign is about."""
        return None

    def accepted(self, line: int) -> str | None:
        """The template whose burst or silence had just become the new normal at this line."""
        return None

    def other_session(self, line: int, sign: int) -> str | None:
        """The session that a sign is about, when the line only carries the news."""
        return None

    def finish_training(self) -> None:
        """Most have nothing to do."""
        return
