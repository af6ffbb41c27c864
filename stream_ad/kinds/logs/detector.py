"""The interface between the log scorer and its detectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_ad.explanations import Cascade
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs.lines import Level, Line
from stream_ad.kinds.text.tokens import Tokens
from stream_ad.state.stateful import SavedState, Stateful
from stream_ad.stats.signal_calibration import SignalCalibrator, Sort


class LineChunk(NamedTuple):
    """Consecutive lines, as parallel columns."""

    lines: list[Line]
    tokens: Tokens
    levels: Ints
    has_level: Flags
    keys: list[str | None]
    slots: Ints
    times: Ints


class Signal(NamedTuple):
    """One statistic that a detector gives for each line. Each is calibrated against its own history."""

    sort: Sort
    weight: float  # its share of the p-value
    always_pages: bool = False  # also on a line below `page_from`
    grave_from: Level = Level.ERROR  # see `SignalChunk.grave`
    cascade: Cascade = Cascade(2)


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

    sizes: Floats  # a column for each signal; zero where a line does not show it
    peaks: Floats  # likewise: the peak of a run that ends at the line
    scores: Floats  # the detector's raw ones
    own: Flags  # whether the key's own history was used
    burst_gaps: Floats  # in a burst, how many lines of the key come for each of the burst's
    describe: Callable[[int, int], Description]

    # The rest is for a detector that has templates or sessions.
    templates: list[str | None] | None = None  # unless a trained model knew it
    # What the signal is about, by which alerts tell one fault from another: mostly a template.
    subject_of: Callable[[int, int], str | None] = lambda line, signal: None
    is_accepted: Callable[[int, str], bool] = lambda line, subject: False  # it has just become the new normal
    cascade_of: Callable[[int], Cascade | None] = lambda line: None  # in place of the signal's
    goes_on: Flags | None = None  # a further line of an error that was news just now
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

    @abstractmethod
    def convert_calibration(self, saved: SavedState, into: SignalCalibrator) -> None:
        """From format 1."""

    def finish_training(self) -> None:  # noqa: B027 (most have nothing to do)
        """Makes the state ready to be frozen."""

    def describe(self) -> list[str]:
        return []
