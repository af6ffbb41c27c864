"""The rules from feedback, as a model version holds them."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Flags, Ints
from stream_ad.models.version import FEEDBACK_FILE, ModelVersion
from stream_ad.settings.features import changed_feature
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.stats.calendar import MINUTES_A_DAY, minute_of_day
from stream_ad.supervised.conditions import Condition, EventColumns, Near, all_hold

FORMAT = 2  # which added `Near`
BURST_GAP = 8  # this many other events of the key end a burst


# A field's `name` is its name in feedback.json, which must not change.
class LabelledEvent(msgspec.Struct):
    """It is kept with the rules, since its topic forgets it."""

    id: str
    is_anomaly: bool = msgspec.field(name="genuine")  # the label
    key: str | None
    # Its own features, then those of some similar events that followed at once.
    burst_features: list[Any] = msgspec.field(name="views")
    times: list[int]
    burst: int = 1  # how many there were

    @property
    def features(self) -> Any:
        return self.burst_features[0]


class Rule(msgspec.Struct):
    raises: bool = msgspec.field(name="genuine")  # alerts, or else it suppresses them
    conditions: list[Condition]
    labels: list[str]  # the ids that it was learned from
    keys: list[str | None] | None = None  # None for every key
    hours: tuple[int, int] | None = None  # the first minute of the UTC day, and how many more
    longest_burst: int = 0  # a pattern that lasts longer is no longer the harmless one
    recovery: list[Condition] = msgspec.field(default=[], name="afterwards")  # what shows that it is over
    share: float = 0.0  # of the events that were read in training, how many it fits
    name: str = ""

    def fits(self, columns: EventColumns, keys: list[str | None], times: Ints) -> Flags:
        fitting = all_hold(self.conditions, columns)
        if self.hours:
            late_by = (minute_of_day(times) - self.hours[0]) % MINUTES_A_DAY
            fitting &= (late_by <= self.hours[1]) & (times != NO_TIME)
        if self.keys is not None:
            at = np.flatnonzero(fitting)
            fitting[at] = [keys[event] in self.keys for event in at.tolist()]
        return fitting


class _RuleSetHeader(msgspec.Struct):
    format: int


class RuleSet(_RuleSetHeader):
    rules: list[Rule] = []
    examples: list[LabelledEvent] = []
    # What a suppressing rule asks of the fields that it does not name: by key, and "" for all other keys.
    usual: dict[str, list[Condition]] = {}
    numeric_fields: list[Path] = msgspec.field(default=[], name="seen")  # all that held a number in training
    counters: list[Path] = []
    # From a labels topic: the Kafka time stamp of its latest label, and the ids whose label was taken back.
    labelled_at: int = 0
    withdrawn: list[str] = []

    @property
    def encoder(self) -> str | None:
        """The fingerprint of the one whose vectors its rules test, if any do."""
        conditions = (it for rule in self.rules for it in rule.conditions)
        return next((it.encoder for it in conditions if isinstance(it, Near)), None)

    def as_files(self) -> dict[str, bytes]:
        return {FEEDBACK_FILE: msgspec.json.encode(self)}


def rule_set_of(model: ModelVersion | None) -> RuleSet:
    if model is None or (content := model.files.get(FEEDBACK_FILE)) is None:
        return RuleSet(FORMAT)
    try:
        if msgspec.json.decode(content, type=_RuleSetHeader).format > FORMAT:
            raise NewerFormat(f"the rules of model {model.name} are from a later release: upgrade stream-ad")
        return msgspec.json.decode(content, type=RuleSet)
    except msgspec.DecodeError as error:
        raise CorruptState(f"model {model.name} is damaged: {FEEDBACK_FILE}: {error}") from None


def combined(one: RuleSet, other: RuleSet) -> RuleSet:
    """The rules of the later set, and those of the earlier that rest on labels which the later lacks."""
    earlier, later = sorted((one, other), key=lambda it: it.labelled_at)
    known = {*later.withdrawn, *(it.id for it in later.examples)}
    return replace(
        later if later.rules else earlier,
        rules=[*later.rules, *(it for it in earlier.rules if known.isdisjoint(it.labels))],
        numeric_fields=sorted({*one.numeric_fields, *other.numeric_fields}),
        counters=sorted({*one.counters, *other.counters}),
    )


def is_compatible(learned_with: Mapping[str, Any], settings: PipelineSettings) -> bool:
    """Whether events and keys still mean what they did when the rules were learned."""
    if changed_feature(learned_with, settings.features):
        return False
    return (learned_with.get("kind"), learned_with.get("key")) == (settings.kind, list(settings.key))
