"""What the engine asks of a kind of event: a stateless `Kind`, and a `Scorer` for each partition."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from stream_ad.blind_spots import BlindSpot
from stream_ad.explanations import Explanation, FieldState, HeatMap, Symptom
from stream_ad.inputs.events import Events
from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.models.version import ModelVersion
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful

_MOST_SURPRISE = 700.0  # beyond this a p-value would be zero

ReportView = Literal["projection", "series", "lines", "texts", "gallery"]

# Is told the share done of a long training. It may raise to give up, which leaves the state spoilt.
Progress = Callable[[float], None]


def ignore_progress(share: float) -> None:
    pass


class EventState(IntEnum):
    WARMING_UP = 0  # it has no p-value
    NORMAL = 1  # its p-value alone says whether it is an anomaly
    FAULT = 2  # a fault of its key goes on, so an open alert stays open whatever its p-value


@dataclass(frozen=True, slots=True)
class Readings:
    """What series measured and what was expected, or NaN. An event's lie from its start to the next."""

    starts: Ints
    names: NDArray[np.object_]  # never those of redacted fields
    values: Floats  # of a counter, its rate a second
    lows: Floats
    highs: Floats

    def of(self, event: int) -> list[tuple[str, float, float, float]]:
        span = slice(self.starts[event], self.starts[event + 1])
        columns = self.names, self.values, self.lows, self.highs
        return list(zip(*(it[span].tolist() for it in columns), strict=True))


@dataclass(frozen=True)
class Scored:
    """All that a scorer says of some events. Arrays and lists have an entry for each.

    `explain` and `field_state` take an event's position. They are functions only because few events need
    them: they change nothing, and are good until the scorer's next call.
    """

    surprise: (
        Floats  # -ln p, which does not underflow as p would; NaN while warming up, or with nothing to judge
    )
    detectors: Floats  # a column of raw scores for each of the scorer's `detector_names`
    own: Flags  # whether the key's own history was used, and not the pooled one
    explain: Callable[[int], Explanation]

    # The rest is optional. This bears on alerts:
    in_fault: Flags | None = None  # see `EventState.FAULT`
    across_keys: Flags | None = None  # part of a flood of all keys, which has one alert and no key
    muted: Flags | None = None  # scored, but never an anomaly
    known_faults: Mapping[int, str] = field(default_factory=dict)  # always anomalies; each with its rule
    blind_spots: Sequence[BlindSpot] = ()  # in the order of their events
    field_state: Callable[[int, str], FieldState | None] = lambda event, field: None
    # What is odd in an event, the strongest first. By default, that is taken from its explanation.
    symptoms: Callable[[int], list[Symptom]] | None = None
    explain_fields: Callable[[int, set[str]], Explanation] | None = None  # only those of its symptoms
    # And this only goes into score messages and reports:
    readings: Readings | None = None
    waiting: Ints | None = None  # while warming up: about how many more of the key's events it takes
    sessions: list[str | None] | None = None  # the session that each score speaks of
    templates: list[str | None] | None = None  # of each log line, unless a trained model knew it
    files: list[str | None] | None = None  # the name of each picture's file
    heat_maps: list[HeatMap | None] | None = (
        None  # of pictures. Each anomaly's score then has its reasons too
    )

    @cached_property
    def p_values(self) -> Floats:
        return _p_values(np.minimum(self.surprise, _MOST_SURPRISE))

    @cached_property
    def scores(self) -> Floats:
        """-log10 p, as published."""
        return np.minimum(self.surprise, _MOST_SURPRISE) / math.log(10) + 0.0

    @cached_property
    def states(self) -> Ints:
        """Each event's `EventState`."""
        states = np.full(len(self.surprise), EventState.NORMAL.value)
        if self.in_fault is not None:
            states[self.in_fault] = EventState.FAULT
        states[np.isnan(self.surprise)] = EventState.WARMING_UP
        return states


@kernel
def _p_values(surprise: Floats) -> Floats:
    # numpy's vector code may round an element differently by its place in the batch.
    p_values = np.empty(len(surprise))
    for event in range(len(surprise)):
        p_values[event] = math.exp(-surprise[event])
    return p_values


def p_value_of(surprise: float) -> float:
    return math.exp(-min(surprise, _MOST_SURPRISE))


def warming_up(events: int, detectors: int) -> Scored:
    """For events that cannot be scored yet."""

    def explain(event: int) -> Explanation:
        raise LookupError(f"event {event} was not scored")

    nothing = np.full((events, detectors), np.nan)
    return Scored(np.full(events, np.nan), nothing, np.zeros(events, np.bool_), explain)


@dataclass(slots=True)
class Diagnostics:
    """Where a scorer leaves what is not about any one event."""

    notices: list[str] = field(default_factory=list)  # for the operator
    counts: Counter[str] = field(default_factory=Counter)
    touched_all_keys: bool = False  # whether keys with no recent events changed too, and must be saved
    progress: Progress = ignore_progress
    blind_spots: list[BlindSpot] = field(default_factory=list)  # from `maintain`


class Scorer(ABC):
    """The models of one partition. `tests/kinds/test_contract.py` checks what it must hold to.

    Above all, its results must not depend on how the events are split among calls of `score`. So whatever
    is not done event by event waits for `maintain`, which comes at fixed event counts.
    """

    detector_names: list[str]
    warm_up_events = 128  # about how many a partition takes to be scored, unless `Scored.waiting` says
    refits_at_maintenance = False  # which is costly, so a busy partition then has fewer

    @abstractmethod
    def sections(self) -> Mapping[str, Stateful]:
        """All its state, by the names that it is stored under."""

    @abstractmethod
    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        """Scores each event against those before it, then learns it, unless learning is off.

        `slots` has the slot of each event's key, which indexes the stores. Slot 0 is for no key.
        """

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:  # noqa: B027
        """The slow work, such as refits and new calibration tables."""

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        """Called after loading. The sections in `reset` no longer fitted the topology, and are empty."""
        if reset & self.sections().keys():
            diagnostics.notices.append("the detector changed: it learns and calibrates anew")

    @abstractmethod
    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        """Makes the state ready to be frozen, or raises UserError if it has seen too little.

        Returns the files, such as a network's weights, that the model holds besides the sections.
        """

    def sparse_series(self, slots: Ints) -> dict[str, int]:
        """For each series that all keys should have: how many of these are overdue to be judged in it."""
        return {}

    def describe(self) -> list[str]:
        """Lines that `replay`, `train` and `check` print of how the input was understood."""
        return []


class Kind(ABC):
    """The stateless side, shared by a pipeline's partitions. Each has a line in `registry.py`."""

    Settings: ClassVar[type[PipelineSettings]] = PipelineSettings  # its keys, its detectors and its traits
    # What `replay --report` draws besides the scores and the incidents.
    report_view: ClassVar[ReportView | None] = None
    event_noun: ClassVar[str] = "event"  # what sentences call one
    has_own_time: ClassVar[bool] = False  # whether `time_of` is worth calling
    batch_sizes: ClassVar[range] = range(32, 2**31)  # how many messages to score at once
    trains_a_network = False  # whether most of `train` comes after the input is read

    def __init__(self, settings: PipelineSettings) -> None:
        self.settings = settings

    def time_of(self, document: Any, sent: int) -> int:
        """An event's time in milliseconds when the topology names no field. `sent` is Kafka's, or NO_TIME."""
        return sent

    def records_in(self, document: Any) -> list[Any]:
        """Those whose fields `redact` may name."""
        return [document]

    def encode(self, documents: Sequence[Any]) -> Any:
        """Stateless work on a whole batch, which reaches the scorer as `Events.encoded`.

        In a list, an Unreadable makes a dead letter of that document's message.
        """
        return None

    def texts_and_levels(self, events: Events) -> list[tuple[str, str]]:
        """For rules from feedback, where `content` is text. A level may be empty, and `encoded` None."""
        reader = self.settings.text_reader()
        return [(reader.text_of(document), "") for document in events.documents]

    def use_model(self, model: ModelVersion) -> None:  # noqa: B027 (most kinds keep all in their sections)
        """Takes what its scorers share from a trained model. Comes before `new_scorer`. Raises UserError."""

    @abstractmethod
    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        """`training` is for `stream-ad train`. Without `learning`, the models stay as they were loaded."""
