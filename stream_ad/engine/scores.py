"""Writes the score messages, with no Python for each event where it can be helped."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np

from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.stamps import Stamper
from stream_ad.engine.outputs import Outputs, Score, Waiting
from stream_ad.engine.state import PartitionState
from stream_ad.explanations import publish
from stream_ad.inputs.messages import of_sources
from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.kinds.base import EventState, Readings
from stream_ad.settings.pipeline import PipelineSettings

_STATUSES, _BASELINES = np.array(["scored", "warming_up"], object), np.array(["pooled", "key"], object)
_encode_lines = msgspec.json.Encoder().encode_lines  # writes NaN as null


class ScoreWriter:
    def __init__(self, pipeline: str, settings: PipelineSettings, model: str | None) -> None:
        self._stamper, self._settings, self._model = Stamper(pipeline, settings), settings, model
        self._window = settings.window.millis if settings.window else 0

    def write(
        self,
        decided: Decisions,
        names: list[str],
        waiting: list[Waiting | None] | None,
        held: Mapping[int, str],
        outputs: Outputs,
    ) -> None:
        scored, overrides = decided.scored, decided.overrides
        batch, events = decided.chunk.batch, decided.chunk.events
        if decided.chunk.withholds:
            scored = replace(scored, readings=None, sessions=None, files=None, heat_maps=None)
        kept: Ints | slice = slice(None)
        if self._settings.outputs.only_anomalies:
            kept = (decided.anomalies | overrides.suppressed).nonzero()[0]
        sources, indexes, keys = (_pick(one, kept) for one in (events.sources, events.indexes, events.keys))
        partitions, offsets = of_sources(batch.partitions, sources), of_sources(batch.offsets, sources)
        warming = scored.states[kept] == EventState.WARMING_UP.value
        detectors = np.where(warming[:, None], np.nan, scored.detectors[kept].round(5)).T.tolist()
        values, expected = _values_and_ranges(scored.readings, kept) if scored.readings else (None, None)
        rules = None
        if overrides.suppressed.any():
            rules = [
                overrides.rules[at] if it else None for at, it in enumerate(overrides.suppressed.tolist())
            ]
        reasons = None
        if scored.heat_maps is not None:
            reasons = [
                publish(decided.explain(at), self._settings.redaction)[1] if it else None
                for at, it in enumerate(decided.anomalies.tolist())
            ]
        optional: dict[str, Iterable[Any] | None] = {  # in the order of `Score`
            "baseline": _BASELINES[scored.own[kept].astype(np.intp)].tolist() if self._settings.key else None,
            "model": repeat(self._model) if self._model else None,
            "session": _if_any(scored.sessions, kept),
            "file": _if_any(scored.files, kept),
            "values": values,
            "expected": expected,
            "until": self._stamper.times(events.times[kept] + self._window) if self._window else None,
            "waiting": _if_any(waiting, kept),
            "suppressed_by": _if_any(rules, kept),
            "heat_map": _if_any(scored.heat_maps, kept),
            "reasons": _if_any(reasons, kept),
            "threshold": repeat(round(-math.log10(decided.threshold), 3)),
            "held_by": _if_any(list(map(held.get, range(len(events)))) if held else None, kept),
        }
        given = {name: cells for name, cells in optional.items() if cells is not None}
        messages = map(
            _score_with(*given),
            self._stamper.ids(partitions, offsets, indexes),
            repeat(self._stamper.pipeline),
            partitions,
            offsets,
            keys,
            self._stamper.times(events.times[kept]),
            _STATUSES[warming.astype(np.intp)].tolist(),
            scored.scores[kept].tolist(),
            scored.p_values[kept].tolist(),
            decided.anomalies[kept].tolist(),
            map(_by_name(*names), *detectors),
            *given.values(),
        )
        outputs.scores += _encode_lines(messages).split(b"\n")[:-1]
        outputs.score_sources += sources
        if outputs.score_keys is not None:
            outputs.score_keys += keys


def _pick(items: list[Any], kept: Ints | slice) -> list[Any]:
    return items if isinstance(kept, slice) else [items[at] for at in kept.tolist()]


def _if_any(items: list[Any] | None, kept: Ints | slice) -> list[Any] | None:
    return None if items is None else _pick(items, kept)


_FROZEN = Waiting("learning is frozen, and nothing that was learned fits this event")
NOTHING_TO_SCORE = Waiting("the event has nothing to score, or too few events have had anything")
CROWDED = Waiting("the key is not watched, since the partition has no room for it")


def waits(decided: Decisions, state: PartitionState) -> list[Waiting | None] | None:
    """None when every event is scored."""
    scored = decided.scored
    warming = scored.states == EventState.WARMING_UP.value
    if not warming.any():
        return None
    if not state.learning:
        return [_FROZEN if it else None for it in warming.tolist()]
    # The seconds go by the partition's recent rate, of which each key is taken to have an equal share.
    reason, pace = "the partition has seen too few events", 1 / (state.clock.rate or np.inf)
    if scored.waiting is None:
        left = state.scorer.warm_up_events - state.clock.age + np.arange(len(warming), 0, -1)
    else:
        left = scored.waiting
        if state.keyed:
            reason, pace = "this key has had too few events", pace * max(state.alerts.keys, 1)
    told = {
        count: Waiting(reason, count, max(round(count * pace), 1) if pace else None)
        if count > 0
        else NOTHING_TO_SCORE
        for count in np.unique(left[warming]).tolist()
    }
    waiting = [told[count] if it else None for count, it in zip(left.tolist(), warming.tolist(), strict=True)]
    if state.is_crowded:
        for event in np.flatnonzero(warming & (decided.slots >= state.eviction.protected)).tolist():
            waiting[event] = CROWDED
    return waiting


def _values_and_ranges(readings: Readings, kept: Ints | slice) -> tuple[list[Any], list[Any]]:
    """Each event's `values` and `expected`, less the fields that it lacks; None where it lacks all."""
    is_kept = np.zeros(len(readings.starts) - 1, np.bool_)
    is_kept[kept] = True
    wanted = np.repeat(is_kept, np.diff(readings.starts))
    measured, bounded = wanted & np.isfinite(readings.values), wanted & np.isfinite(readings.lows)
    bounded &= np.isfinite(readings.highs)
    lows, highs = readings.lows[bounded], readings.highs[bounded]
    _round(lows, highs)

    def objects(present: Flags, cells: Iterable[Any]) -> list[Any]:
        pairs = zip(readings.names[present].tolist(), cells, strict=True)
        counts = np.diff(np.append(0, present.cumsum())[readings.starts])[kept].tolist()
        return [it or None for it in map(dict, map(islice, repeat(pairs), counts))]

    ranges = zip(lows.tolist(), highs.tolist(), strict=True)
    return objects(measured, readings.values[measured].tolist()), objects(bounded, ranges)


@lru_cache(maxsize=256)
def _score_with(*optional: str) -> Any:
    """Encodes as a `Score` does. Each field costs time, even one that is left out."""
    fields = [
        (it.name, Any) if it.required else (it.name, Any, None)
        for it in msgspec.structs.fields(Score)
        if it.required or it.name in optional
    ]
    return msgspec.defstruct("Score", fields, omit_defaults=True, gc=False)


@lru_cache(maxsize=256)
def _by_name(*names: str) -> Any:
    """Encodes as a dict of these names does, less those given None, and is quicker to make."""
    if not all(name.isprintable() and '"' not in name and "\\" not in name for name in names):
        # A struct cannot have a name that JSON escapes.
        return lambda *cells: {name: it for name, it in zip(names, cells, strict=True) if it is not None}
    attributes = {f"field_{at}": name for at, name in enumerate(names)}
    fields = [(attribute, Any, None) for attribute in attributes]
    return msgspec.defstruct("ByName", fields, rename=attributes, omit_defaults=True, gc=False)


@kernel
def _round(lows: Floats, highs: Floats) -> None:
    """Keeps three digits of each range's width."""
    for at in range(len(lows)):
        low, high = lows[at], highs[at]
        if 1e-18 < high - low < 1e18:
            digits = 2 - math.floor(math.log10(high - low))
            up, down = 10.0 ** max(digits, 0), 10.0 ** max(-digits, 0)
            lows[at] = np.rint(low * up / down) * down / up + 0.0
            highs[at] = np.rint(high * up / down) * down / up + 0.0
