"""What the engine asks of a kind of event."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from stream_ad.alerting.reasons import Explanation, Reason
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import overlaps, parse_path
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.models.version import ModelVersion
from stream_ad.state.stateful import Stateful
from stream_ad.topology.schema import PipelineSettings

# Hears the share done of a long training. It may raise to give up, which leaves the state spoilt.
Progress = Callable[[float], None]


def unheard(share: float) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Readings:
    """What a series measured and what was expected: a row for each event, a column for each name, or NaN."""

    names: list[str]  # never those of redacted fields
    values: Floats  # of a counter, its rate a second
    lows: Floats
    highs: Floats


@dataclass(frozen=True, slots=True)
class Verdicts:
    surprise: Floats  # -ln p, or NaN while warming up
    detectors: Floats  # a column for each of the scorer's `detector_names`
    own: Flags  # whether the key's own history was used, and not the pooled one
    quiet: Flags | None = None  # scored, but never an anomaly: to incidents, these are ordinary events
    sessions: list[str | None] | None = None  # the session that each score speaks of
    ongoing: Flags | None = None  # what opened the key's incident goes on, though this event is ordinary
    files: list[str | None] | None = None  # the name of each picture's file
    readings: Readings | None = None
    waiting: Ints | None = None  # while warming up: about how many more of the key's events it takes
    known: dict[int, str] | None = None  # the events taken for a known fault, each with its rule's name
    templates: list[str | None] | None = None  # of each log line, unless a trained model knew it


@dataclass(slots=True)
class Report:
    """What a scorer has to tell the operator."""

    notices: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    touched_all_keys: bool = False  # whether keys with no recent events changed too
    progress: Progress = unheard


class Scorer(ABC):
    """The state of one partition. It is given runs of events that never cross a review, and its results
    must not depend on where else they are cut. Slot 0 is for events with no key."""

    detector_names: list[str]
    warm_up_events = 128  # about how many a partition takes to be scored, unless `Verdicts.waiting` says

    @abstractmethod
    def sections(self) -> Mapping[str, Stateful]: ...

    @abstractmethod
    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        """Scores each event against those before it, then learns it."""

    @abstractmethod
    def explain(self, event: int) -> Explanation:
        """Why an event of the latest `score` call is unusual. It changes no state."""

    def opened(self, event: int) -> None:  # noqa: B027 (most need only the reasons)
        """This event of the latest `score` call opens an incident, of which `persists` will be asked."""

    def persists(self, event: int, reasons: list[Reason]) -> bool:
        """Whether what opened an incident still holds at this event of the latest `score` call."""
        return False

    @abstractmethod
    def review(self, keys: int, report: Report) -> None:
        """The slow work, such as refits, done at fixed event counts."""

    @abstractmethod
    def restored(self, reset: set[str], report: Report) -> None:
        """Called after loading. The sections in `reset` no longer fitted the topology, and are empty."""

    def train_network(self, report: Report, time_limit: float | None) -> dict[str, bytes]:
        """Comes before `finish_training`. Returns the files that the model holds besides the sections."""
        return {}

    @abstractmethod
    def finish_training(self, keys: int) -> None:
        """Makes the state ready to be frozen, or raises UserError if it has seen too little."""

    @abstractmethod
    def describe(self) -> list[str]: ...


class Kind(ABC):
    """The stateless side, shared by a pipeline's partitions."""

    name: ClassVar[str]
    has_own_time: ClassVar[bool] = False  # whether `time_of` is worth calling
    steps: ClassVar[range] = range(32, 2**31)  # how many messages to score at once
    trains_a_network = False  # whether most of `train` comes after the input is read

    def __init__(self, settings: PipelineSettings) -> None:
        self.settings = settings

    def time_of(self, document: Any, sent: int) -> int:
        """An event's time in milliseconds when the topology names no field. `sent` is Kafka's, or NO_TIME."""
        return sent

    def encode(self, documents: list[Any]) -> Any:
        """Stateless work on a whole batch, which reaches the scorer as `Events.encoded`.

        In a list, an Unreadable makes a dead letter of that document's message.
        """
        return None

    def use(self, model: ModelVersion) -> None:  # noqa: B027 (most kinds keep all in their sections)
        """Takes what its scorers share from a trained model. Comes before each `scorer`. Raises UserError."""

    @abstractmethod
    def scorer(self, *, learning: bool, training: bool) -> Scorer: ...


def is_redacted(settings: PipelineSettings, field: str) -> bool:
    path = parse_path(field)
    return any(overlaps(rule, path) for rule in map(parse_path, settings.redact))


def hides_key(settings: PipelineSettings) -> bool:
    return any(is_redacted(settings, field) for field in settings.key)


def key_fingerprint(settings: PipelineSettings) -> dict[str, Any]:
    """Differs when slots no longer stand for the same keys. Every keyed section includes it in its own."""
    return {"key": settings.key, "key_hidden": hides_key(settings)}
