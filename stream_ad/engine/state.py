"""All that a partition remembers: how it is kept within its memory, saved, and loaded after a change."""

import math
from collections.abc import Mapping

import numpy as np

from stream_ad import blind_spots, limits
from stream_ad.alerting.alerts import AlertWriter
from stream_ad.alerting.budget import Budget
from stream_ad.alerting.manager import AlertManager
from stream_ad.blind_spots import BlindSpot
from stream_ad.engine.clock import Clock, SourceWatermarks
from stream_ad.engine.coverage import KeyCoverage, Losses
from stream_ad.engine.eviction import Eviction
from stream_ad.engine.keys import Keys
from stream_ad.engine.redacted_fields import RedactedFields
from stream_ad.engine.windows import Aggregator
from stream_ad.errors import UserError
from stream_ad.features.history import FeatureHistory
from stream_ad.feedback.live import Feedback, FeedbackInForce
from stream_ad.feedback.rule_filter import RuleFilter
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import parse_path
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics, Kind
from stream_ad.models.version import ModelVersion
from stream_ad.resources import memory_for_state
from stream_ad.settings.features import changed_feature
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.window import TumblingWindowSettings
from stream_ad.state.snapshot import Snapshot, State
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calendar import DAY, HOUR

_STALE_AFTER = HOUR  # of event time with no event, after which a key's alerts end
_MISSED_ROUNDS = 3  # a series may report more slowly than that, so it must also have missed its turns
_IDLE_AFTER = 35 * DAY  # and after which the key is forgotten: longer than any month
# Sections that start afresh and change no model.
_NO_MODEL = {"windows", "windows.frontier", "windows.clocks", "windows.presence", "windows.texts", "limits"}
_EVICT_DOWN_TO = 0.97  # of the limit, so that eviction is not needed at every maintenance
_KEYS_PER_EVENT = 200  # that the search for idle keys may look at


def _require_fit(model: ModelVersion, settings: PipelineSettings) -> None:
    if (trained := model.pipeline.get("kind", settings.kind)) != settings.kind:
        raise UserError(f"model {model.name} was trained with another kind, {trained}, than {settings.kind}")
    window = model.pipeline.get("window") and TumblingWindowSettings(**model.pipeline["window"])
    if (window and window.fingerprint) != (settings.window and settings.window.fingerprint):
        raise UserError(f"model {model.name} was trained with another `window` than the pipeline has")
    if name := changed_feature(model.pipeline, settings.features):
        raise UserError(
            f"model {model.name} was trained with a feature {name} that the pipeline lacks, or defines "
            "otherwise: make them agree, or train again"
        )
    if model.pipeline.get("features") and model.pipeline["key"] != list(settings.key):
        raise UserError(f"model {model.name} was trained with the features of another `key`: train again")


class PartitionState:
    def __init__(self, kind: Kind, model: ModelVersion | None, training: bool, writer: AlertWriter) -> None:
        settings, alerts = kind.settings, kind.settings.alerts
        self.rules, self.feedback = RuleFilter(kind, model), FeedbackInForce()
        model = model.reference if model else None  # rules from feedback alone are no trained model
        self._model, self.keyed = model, bool(settings.key)
        self.memory = settings.memory or memory_for_state(settings.uses_a_network)  # for its keys
        self._is_series, self._across_keys = settings.is_series, settings.alerts_across_keys
        self._own_settings = type(settings).model_fields.keys() - PipelineSettings.model_fields.keys()
        self.learning = training or (model is None if settings.learn is None else settings.learn)
        if model:
            _require_fit(model, settings)
            kind.use_model(model)
        self.scorer = kind.new_scorer(learning=self.learning, training=training)
        self.keys, self.sources = Keys(settings.key_fingerprint), SourceWatermarks()
        self.clock = Clock(relaxes=self.scorer.refits_at_maintenance)
        top_share = alerts.top_percent / 100 if alerts.top_percent else None
        self.budget = Budget(alerts.false_alarms.per_second, alerts.false_alarms.per_event, top_share)
        self.alerts = AlertManager(writer, settings, self.keys.names.data)

        # What the scorer's state grew from. When that changes, only the lasting sections are loaded.
        window = settings.window and settings.window.fingerprint
        self._origin = Stateful({"kind": settings.kind, "model": model and model.digest, "window": window})
        self.redacted_fields = RedactedFields(settings, kind.records_in)
        self.unreadable, self.left_out, self.coverage = Losses(), Losses(), KeyCoverage(self.keys.fingerprint)
        self.eviction, self._field_rules = Eviction(), field_rules(settings)
        self._lasting = {
            "unreadable": self.unreadable,
            "redacted_fields": self.redacted_fields,
            "live_feedback": self.feedback,
            "clock": self.clock,
            "sources": self.sources,
            "budget": self.budget,
            **self.alerts.sections(),
        }
        self.windows = None
        if settings.window:
            self.windows = Aggregator(
                settings.window, settings.time_zone, self.keys.fingerprint, writer.details
            )
            self._lasting |= {"left_out": self.left_out, **self.windows.sections()}
        self._learned = {"keys": self.keys, **self.scorer.sections()}  # what a model folder holds
        self._features = FeatureHistory(settings) if settings.features else None
        if self._features:  # the keys and their history are then the stream's, and outlast any model
            self._lasting |= {"keys": self._learned.pop("keys"), **self._features.sections()}
        others = {"origin": self._origin, "feedback": self.rules, "eviction": self.eviction}
        others |= {"coverage": self.coverage} | self.alerts.key_sections()
        if taken := self.scorer.sections().keys() & {"keys", *others, *self._lasting}:
            raise ValueError(f"the engine has a section named {min(taken)}: give the scorer's another name")
        self.sections = State(others | self._lasting | self._learned)

    def admit(self, events: Events) -> Ints:
        """Counts the events, and returns their keys' slots."""
        known, slots = len(self.keys), self.keys.slots_of(events.keys)
        self.coverage.new_keys += len(self.keys) - known
        self.sections.reserve(self.keys.extent)
        self.sections.touch(np.append(slots, 0) if self._across_keys else slots)
        self.keys.last_event.data[slots] = np.arange(1, len(slots) + 1) + self.clock.events
        self.clock.advance(events.times)
        return slots

    def add_features(self, events: Events, slots: Ints) -> list[str]:
        """Writes them into the admitted events' documents, and returns any notices."""
        return self._features.add_to(events, slots, self.clock.watermark) if self._features else []

    def use_feedback(self, revision: int, feedback: Feedback) -> list[str]:
        """Returns any notices."""
        in_force = self.feedback
        in_force.revision, in_force.muted, in_force.rules = revision, list(feedback.muted), feedback.rules
        return self._follow_feedback()

    def _follow_feedback(self) -> list[str]:
        self.alerts.mute(self.feedback.muted)
        return self.rules.use_live(self.feedback.rules)

    def maintain(self, diagnostics: Diagnostics) -> None:
        recent = (self.keys.last_event.data > self.clock.maintained_at).nonzero()[0]
        self.clock.maintain()
        self.keys.last_time.data[recent] = self.clock.elapsed
        self.budget.maintain(self.clock.rate, self.clock.age)
        self.scorer.maintain(len(self.keys), diagnostics)
        self.sections.touch(recent)
        if diagnostics.touched_all_keys:
            self.sections.touch_all()

    def keys_to_evict(self) -> Ints:
        """The idle keys, and as many of the least recently seen as it takes to be within the limits."""
        keys = len(self.keys)
        fullness = max(self.sections.bytes_for(keys) / self.memory, keys / limits.KEYS_PER_PARTITION)
        surplus = math.ceil(keys * (1 - _EVICT_DOWN_TO / fullness)) if fullness > 1 else 0
        # The search for idle keys takes time for each key, so with very many it comes less often.
        is_due = self.clock.events % max(keys // _KEYS_PER_EVENT, 1) < self.clock.interval
        if not surplus and (self.clock.elapsed <= _IDLE_AFTER or not is_due):
            return np.zeros(0, np.int64)
        slots = self.keys.evictable()
        idle = slots[self.keys.last_time.data[slots] < self.clock.elapsed - _IDLE_AFTER]
        return idle if len(idle) >= surplus else self.eviction.choose(self.keys, surplus, self.clock)

    @property
    def is_crowded(self) -> bool:
        """Whether keys are being forgotten between their events."""
        return self.clock.maintained_at < self.eviction.crowded_until

    def key_capacity(self) -> int:
        """About how many keys like those that it has can be held."""
        each = self.sections.bytes_for(len(self.keys)) / max(len(self.keys), 1)
        return min(int(_EVICT_DOWN_TO * self.memory / max(each, 1)), limits.KEYS_PER_PARTITION)

    def too_many_keys(self) -> str:
        capacity = self.key_capacity()
        return blind_spots.too_many_keys(capacity, capacity < limits.KEYS_PER_PARTITION, self._is_series)

    def key_blind_spots(self) -> list[BlindSpot]:
        crowded = self.too_many_keys() if self.is_crowded else None
        sparse = self.coverage.review(self.clock, self.keys, self.scorer, self.is_crowded)
        return [BlindSpot(0, blind_spots.TOO_MANY_KEYS, crowded), *sparse]

    def evict(self, slots: Ints) -> None:
        if len(slots):
            self.keys.release(slots)
            self.sections.clear(slots)

    def is_stale(self, slot: int) -> bool:
        missed = _MISSED_ROUNDS * len(self.keys) if self._is_series else 0
        long_ago = self.keys.last_time.data[slot] < self.clock.elapsed - _STALE_AFTER
        return bool(long_ago and self.keys.last_event.data[slot] <= self.clock.events - missed)

    def trained_files(self, diagnostics: Diagnostics, time_limit: float | None) -> dict[str, bytes]:
        network = self.scorer.finish_training(len(self.keys), diagnostics, time_limit)
        self.keys.last_event.data[:] = np.minimum(self.keys.last_event.data, 1)
        self.keys.last_time.data[:] = 0
        trained = State(self._learned)
        trained.reserve(self.keys.extent)
        return dict(trained.dump(everything=True)) | dict(network)

    def load_model(self) -> list[str]:
        if self._model is None:
            if not self.learning:
                raise UserError(
                    "`learn: false` needs a trained `model`, or what the pipeline has already learned with "
                    "these settings: without either, nothing could be scored"
                )
            return []
        saved = Snapshot(self._model.files)
        reset = self.sections.load(saved, self._learned)
        needed = {name for name, section in self.scorer.sections().items() if not section.optional}
        if "keys" in reset or (reset and (not self.learning or reset >= needed)):
            others = "time zone, window or detectors" if self._is_series else "kind or detectors"
            named = {it for name in reset for it in saved.differences(name, self._learned[name])}
            own = sorted(named & self._own_settings)
            differing = "key" if "keys" in reset else f"`{own[0]}`" if own else others
            raise UserError(
                f"model {self._model.name} was trained with another {differing} than the pipeline has: "
                "make them agree, or train again"
            )
        self.keys.trained.data[:] = (self.keys.last_event.data > 0) & (
            not self.learning and not self._features
        )
        return self._after_loading(reset)

    def load_snapshot(self, parts: Mapping[str, bytes]) -> list[str]:
        saved = Snapshot(parts)
        same_origin = saved.fitting("origin", self._origin) is not None
        reset = self.sections.load(saved, self.sections.by_name if same_origin else self._lasting)
        of_features = []
        if self._features:
            of_features = self._features.restored(reset)
            reset -= self._features.sections().keys()
            self.keys.trained.data[:] = False
            self.keys.restored()
        if same_origin:
            reset -= _NO_MODEL
            if reset and not self.learning:
                self.load_model()  # says how the topology no longer fits the frozen model
            if "keys" in reset:  # the slots will stand for other keys
                self.sections.clear(np.arange(1, saved.slots), among=self._learned)
            notices = self._after_loading(reset)
        else:
            reset |= {"keys"}
            source = f"model {self._model.name}" if self._model else "nothing"
            changed = "the kind, the window or the model" if self.windows else "the kind or the model"
            kept = ", but for the features' history" if self._features else ""
            notices = [
                f"{changed} changed: the state starts afresh from {source}{kept}",
                *self.load_model(),
            ]
        self.alerts.restored(same_keys="keys" not in reset)
        self.alerts.blindness.restored(lambda rule, field: self._is_still_blind(rule, field, reset))
        if "keys" in reset and same_origin and not self._features:
            notices.insert(0, "the key changed: each key's own model starts afresh")
        if reset:
            self.clock.age = 0
        return of_features + notices + self._follow_feedback()

    def _is_still_blind(self, rule: str, field: str, reset: set[str]) -> bool:
        """What is measured afresh needs no help to end."""
        if rule == blind_spots.LOST_FIELD:
            path, rules = parse_path(field), self._field_rules
            return not reset and (
                bool(self.windows) or (rules.allows(path) and rules.type_of(path) != "category")
            )
        if rule == blind_spots.LATE_EVENTS:
            return bool(self.windows)
        return rule == blind_spots.DEAD_LETTERS or not reset

    def _after_loading(self, reset: set[str]) -> list[str]:
        self.keys.restored()
        diagnostics = Diagnostics()
        self.scorer.restored(reset, diagnostics)
        return diagnostics.notices
