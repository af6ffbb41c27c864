"""All that a partition remembers: how it is kept within its memory, saved, and loaded after a change."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stream_ad import limits
from stream_ad.alerting.budget import Budget
from stream_ad.alerting.incidents import Incidents, Patience, Timing
from stream_ad.alerting.silence import Silence
from stream_ad.engine.clock import Clock
from stream_ad.engine.deferred import Deferred
from stream_ad.engine.dispatch import Docket
from stream_ad.engine.keys import Keys
from stream_ad.engine.run import Details
from stream_ad.engine.sources import Sources
from stream_ad.engine.windows.aggregator import Aggregator
from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Kind, Report, key_fingerprint
from stream_ad.kinds.feedback.referee import Referee
from stream_ad.models.version import ModelVersion
from stream_ad.state.snapshot import Snapshot, State
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects
from stream_ad.topology.alerts import parse_span
from stream_ad.topology.durations import parse_millis
from stream_ad.topology.schema import PipelineSettings
from stream_ad.topology.window import WindowSettings

_SILENT_AFTER = 3_600_000  # milliseconds of event time, after which a key's incident ends
_MISSED_ROUNDS = 3  # a series may report more slowly than that, so it must also have missed its turns
_IDLE_AFTER = 35 * 86_400_000  # and after which the key is forgotten: longer than any month
_EVICT_DOWN_TO = 0.97  # of the limit, so that eviction is not needed at every review


class Origin(Stateful):
    """Its fingerprint is the kind, the window and the trained model that the scorer's state grew from."""

    orphans: list[Any] = stored("orphans", [])  # alerts left firing by a reset, resolved at the next event

    def __init__(self, kind: Kind, model: ModelVersion | None) -> None:
        window = kind.settings.window
        super().__init__(
            {"kind": kind.name, "model": model and model.digest, "window": window and window.fingerprint}
        )


class Silences(Stateful):
    optional, counted = True, False
    alerts = stored("alerts", Objects())  # each silent key's


def _require_fit(model: ModelVersion, kind: Kind) -> None:
    if (trained := model.pipeline.get("kind", kind.name)) != kind.name:
        raise UserError(f"model {model.name} was trained with another kind, {trained}, than {kind.name}")
    window = model.pipeline.get("window")
    if (window and WindowSettings(**window).fingerprint) != (
        kind.settings.window and kind.settings.window.fingerprint
    ):
        raise UserError(f"model {model.name} was trained with another `window` than the pipeline has")


def _silence(settings: PipelineSettings) -> Silence | None:
    if not settings.watches_silence:
        return None
    chosen = settings.alerts.silence
    return Silence(parse_millis(chosen) if isinstance(chosen, str) else 0, key_fingerprint(settings))


class PartitionState:
    def __init__(
        self, kind: Kind, model: ModelVersion | None, training: bool, details: Callable[[Any], Details]
    ) -> None:
        settings, alerts = kind.settings, kind.settings.alerts
        self.referee = Referee(kind, model)
        model = model.reference if model else None  # rules from feedback alone are no trained model
        self._model, self._memory, self.keyed = model, settings.memory, bool(settings.key)
        self.learning = training or (model is None if settings.learn is None else settings.learn)
        if model:
            _require_fit(model, kind)
            kind.use(model)
        self.scorer = kind.scorer(learning=self.learning, training=training)
        self.keys = Keys(key_fingerprint(settings))
        self._learned: dict[str, Stateful] = {"keys": self.keys, **self.scorer.sections()}

        self.origin, self.clock, self.sources = Origin(kind, model), Clock(), Sources()
        top_share = alerts.top_percent / 100 if alerts.top_percent else None
        self.budget = Budget(alerts.false_alarms.per_second, alerts.false_alarms.per_event, top_share)
        self.incidents, silences = Incidents(), Silences()
        patience = Patience(*parse_span(alerts.for_), *parse_span(alerts.resolve_after))
        self.timing, self.silence = Timing(self.incidents, patience), _silence(settings)
        self.deferred = Deferred(patience.for_time)
        self._rounds = _MISSED_ROUNDS if settings.kind == "metrics" else 0
        self.dockets = (self.incidents.alerts, Docket()), (silences.alerts, Docket())
        # These outlast a change of the kind or the model.
        self._lasting: dict[str, Stateful] = {
            "clock": self.clock,
            "sources": self.sources,
            "budget": self.budget,
            "incidents": self.incidents,
            "incidents.timing": self.timing,
            "incidents.docket": self.dockets[0][1],
            "incidents.deferred": self.deferred,
            "silences": silences,
            "silences.docket": self.dockets[1][1],
        }
        self.windows = None
        if settings.window:
            self.windows = Aggregator(settings.window, settings.time_zone, self.keys.fingerprint, details)
            self._lasting |= {"windows": self.windows, "windows.frontier": self.windows.frontier}
        by_slot: dict[str, Stateful] = {"feedback": self.referee}
        if self.silence:
            by_slot["silence"] = self.silence
        self.sections = State({"origin": self.origin, **self._lasting, **by_slot, **self._learned})

    def admit(self, events: Events) -> Ints:
        """Counts the events, and returns their keys' slots."""
        slots = self.keys.slots_of(events.keys)
        self.sections.reserve(self.keys.extent)
        self.sections.touch(slots)
        self.keys.last_event.data[slots] = np.arange(1, len(slots) + 1) + self.clock.events
        self.clock.advance(events.times)
        return slots

    def review(self, report: Report) -> None:
        recent = (self.keys.last_event.data > self.clock.reviewed_at).nonzero()[0]
        self.clock.review()
        self.keys.last_time.data[recent] = self.clock.elapsed
        self.budget.review(self.clock.rate, self.clock.events)
        self.timing.keys = len(self.keys)
        self.scorer.review(len(self.keys), report)
        self.sections.touch(recent)
        if report.touched_all_keys:
            self.sections.touch_all()

    def keys_to_evict(self) -> Ints:
        """The idle keys, and as many of the least recently seen as it takes to be within the limits."""
        keys = len(self.keys)
        fullness = max(self.sections.bytes_for(keys) / self._memory, keys / limits.KEYS_PER_PARTITION)
        surplus = math.ceil(keys * (1 - _EVICT_DOWN_TO / fullness)) if fullness > 1 else 0
        if not surplus and self.clock.elapsed <= _IDLE_AFTER:
            return np.zeros(0, np.int64)
        slots = self.keys.evictable()
        count = max(surplus, int((self.keys.last_time.data[slots] < self.clock.elapsed - _IDLE_AFTER).sum()))
        return (
            slots[np.argsort(self.keys.last_event.data[slots], kind="stable")[:count]] if count else slots[:0]
        )

    def evict(self, slots: Ints) -> None:
        if len(slots):
            self.keys.release(slots)
            self.sections.clear(slots)

    def silent_incidents(self) -> list[int]:
        since, last_time = self.clock.elapsed - _SILENT_AFTER, self.keys.last_time.data
        turn, last_event = self.clock.events - self._rounds * len(self.keys), self.keys.last_event.data
        return sorted(
            slot
            for slot in self.incidents.alerts.data
            if last_time[slot] < since and last_event[slot] <= turn
        )

    def trained_files(self, report: Report, time_limit: float | None) -> dict[str, bytes]:
        network = self.scorer.train_network(report, time_limit)
        self.scorer.finish_training(len(self.keys))
        self.keys.last_event.data[:] = np.minimum(self.keys.last_event.data, 1)
        self.keys.last_time.data[:] = 0
        trained = State(self._learned)
        trained.reserve(self.keys.extent)
        return dict(trained.dump(everything=True)) | network

    def load_model(self) -> list[str]:
        if self._model is None:
            if not self.learning:
                raise UserError(
                    "`learn: false` needs a trained `model`, or what the pipeline has already learned with "
                    "these settings: without either, nothing could be scored"
                )
            return []
        reset = self.sections.load(Snapshot(self._model.files), self._learned)
        needed = {name for name, section in self.scorer.sections().items() if not section.optional}
        if "keys" in reset or (reset and (not self.learning or reset >= needed)):
            others = "time zone, window or detectors" if "series.roster" in reset else "kind or detectors"
            differing = "key" if "keys" in reset else others
            raise UserError(
                f"model {self._model.name} was trained with another {differing} than the pipeline has: "
                "make them agree, or train again"
            )
        self.keys.trained.data[:] = (self.keys.last_event.data > 0) & (not self.learning)
        return self._after_loading(reset)

    def load_snapshot(self, parts: Mapping[str, bytes]) -> list[str]:
        saved = Snapshot(parts)
        same_origin = saved.fitting("origin", self.origin) is not None
        if same_origin:
            reset = self.sections.load(saved, self.sections.components) - {"windows", "windows.frontier"}
            if reset and not self.learning:
                self.load_model()  # says how the topology no longer fits the frozen model
            notices = self._after_loading(reset)
        else:
            reset = self.sections.load(saved, self._lasting) | {"keys"}
            source = f"model {self._model.name}" if self._model else "nothing"
            changed = "the kind, the window or the model" if self.windows else "the kind or the model"
            notices = [
                f"{changed} changed: the state starts afresh from {source}",
                *self.load_model(),
            ]
        if "keys" in reset or not self.silence:
            alerts, docket = self.dockets[1]
            self.origin.orphans += docket.abandon(alerts)
        if "keys" in reset:
            self._orphan_incidents()
            if same_origin:
                notices.insert(0, "the key changed: each key's own model starts afresh")
        if reset:
            self.clock.age = 0
        return notices

    def _after_loading(self, reset: set[str]) -> list[str]:
        self.keys.restored()
        report = Report()
        self.scorer.restored(reset, report)
        return report.notices

    def _orphan_incidents(self) -> None:
        for slot, alert in self.incidents.alerts.data.items():
            ended = self.incidents.end(slot, 0)
            alert["events"], alert["p_value"] = ended.events, ended.lowest_p
        self.incidents.counters.data[:] = self.timing.rows.data[:] = 0
        self.deferred.abandon()
        alerts, docket = self.dockets[0]
        self.origin.orphans += docket.abandon(alerts)
