"""The interface between the log scorer and its detectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs.lines import Line
from stream_ad.kinds.text.tokens import Tokens
from stream_ad.state.stateful import Stateful


class LineChunk(NamedTuple):
    """Consecutive lines, as parallel columns."""

    lines: list[Line]
    tokens: Tokens
    levels: Ints
    keys: list[str | None]
    slots: Ints
    times: Ints


class Signal(NamedTuple):
    """One statistic that a detector gives for each line. Each is calibrated against its own history."""

    weight: float  # its share of the p-value
    always_pages: bool  # also on a line below `page_from`
    persistent: bool = False  # stays high over many lines, which then count as one cluster
    novelty: bool = False  # is about things never seen, so its p-value is no lower than their rate


class Description(NamedTuple):
    """Why a line is unusual."""

    headline: str  # quotes nothing
    detail: str
    values: Sequence[tuple[int | float | str, list[int | float | str]]]  # each with what was expected
    large: bool


@dataclass(frozen=True)
class Signals:
    """All that a detector says of a chunk. Arrays and lists have an entry for each line.

    The functions take a line's position, and some a signal's. They do not depend on the lines after it.
    """

    sizes: Floats  # a column for each signal; ABSENT where a line does not show it
    peaks: Floats  # likewise: the peak of a cluster that ends at the line, or any size if it is a novelty
    scores: Floats  # the detector's raw ones
    own: Flags  # whether the key's own history was used
    burst_gaps: Floats  # in a burst, how many lines of the key come for each of the burst's
    describe: Callable[[int, int], Description]

    # The rest is for a detector that has templates or sessions.
    templates: list[str | None] | None = None  # unless a trained model knew it
    template_of: Callable[[int, int], str | None] = lambda line, signal: None  # that the signal is about
    # The template whose burst or silence has just become the new normal.
    accepted_template: Callable[[int], str | None] = lambda line: None
    # By line and signal, the session that the signal is about, where it is not the line's own.
    other_sessions: Mapping[tuple[int, int], str] = field(default_factory=dict)


class LogDetector(ABC):
    signals: Sequence[Signal]  # the first ranks the ordinary lines

    @abstractmethod
    def sections(self) -> Mapping[str, Stateful]: ...

    @abstractmethod
    def score(self, chunk: LineChunk) -> Signals:
        """Scores each line against those before it, then learns it, unless learning is off."""

    @abstractmethod
    def maintain(self, diagnostics: Diagnostics) -> None: ...

    def finish_training(self) -> None:  # noqa: B027 (most have nothing to do)
        """Makes the state ready to be frozen."""

    def describe(self) -> list[str]:
        return []


def novelty_weight(lines: Floats) -> Floats:
    """From 0 to 1: how much it means that a model of so many lines has never seen something."""
    return np.clip((lines - 250) / 1250, 0, 1)
