"""What the scorer asks of a detector for logs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Report
from stream_ad.kinds.logs.evidence import Sign
from stream_ad.kinds.logs.lines import Line
from stream_ad.kinds.logs.tokens import Tokens
from stream_ad.state.section import Section

KEY_MATURE_AT = 256  # lines. Until then, a key's lines are judged by those of all keys.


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
    ended: Floats  # for the signs that last: the size of an occasion that has just ended
    scores: Floats  # the detector's own
    own: Flags


class Account(NamedTuple):
    """Why a line is unusual."""

    headline: str  # quotes nothing
    detail: str
    odd: Sequence[tuple[int | float | str, list[int | float | str]]]  # values, each with what was expected
    large: bool


class Witness(ABC):
    signs: Sequence[Sign]  # the first orders the ordinary lines

    @abstractmethod
    def sections(self) -> Mapping[str, Section]: ...

    @abstractmethod
    def examine(self, run: Lines) -> Testimony: ...

    @abstractmethod
    def account(self, line: int, sign: int) -> Account:
        """Of a line of the latest run. It must not depend on the lines after it."""

    @abstractmethod
    def review(self, report: Report) -> None: ...

    @abstractmethod
    def describe(self) -> list[str]: ...

    def finish_training(self) -> None:
        """Most have nothing to do."""
        return
