"""Compiles the kernels of every kind, detector and feature that needs no network, by scoring made streams."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from stream_ad.demo import cards
from stream_ad.demo.scenarios import logs_scenarios, metrics_scenarios
from stream_ad.demo.tickets import tickets
from stream_ad.detectors.registry import BUILT_IN
from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.inputs.event_counts import check_json
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kernel_cache import PRECOMPILED_VARIABLE
from stream_ad.kernels import export_compiled
from stream_ad.limits import EVENTS_PER_MESSAGE
from stream_ad.offline.stream import Stream
from stream_ad.service.precompile import SAMPLE_MESSAGES, dry_run
from stream_ad.topology.schema import pipeline_settings

_ARRIVAL = 2**42  # later than any event
_FEATURES = {
    "uses": {"count": True, "over": "1m"},
    "spent": {"sum": "amount", "over": "1h"},
    "merchants": {"distinct": "merchant_id", "over": "1h"},
    "pause": {"since_last": True},
    "kmh": {"speed": ["lat", "lon"]},
    "times_usual": {"ratio_to_usual": "amount"},
    "new_merchant": {"first_seen": "merchant_id"},
}


def compile_for(cpu: str, folder: Path) -> None:
    """In another process, since numba chooses its CPU once. This one's must be able to run the code."""
    with tempfile.TemporaryDirectory() as cache:
        target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
        environment = os.environ | target | {"NUMBA_CACHE_DIR": cache, PRECOMPILED_VARIABLE: ""}
        if status := subprocess.call([sys.executable, "-P", "-m", __name__, folder], env=environment):
            raise UserError(f"compiling for {cpu} failed with the status {status}")


def _run_all() -> None:
    payments = cards.payments(cards=300, days=10, frauds=10)[-SAMPLE_MESSAGES:]
    for settings, messages in _pipelines(list(map(msgspec.json.encode, payments))):
        pipeline = Pipeline("sample", pipeline_settings({"topic": "sample", **settings}))
        batch = MessageBatch.numbered(messages[:SAMPLE_MESSAGES])
        dry_run(pipeline, [replace(batch, arrivals=[_ARRIVAL] * len(batch))])  # as if it had been routed
    for chosen in ("pnrule", *({"classifier": {"method": it}} for it in ("forest", "network", "svm"))):
        few = payments[-1_000:]
        Stream.train(few, label="is_fraud", fields=["amount"], detectors=[chosen, "knn"]).score(few)
    check_json(b"," * (EVENTS_PER_MESSAGE + 1))  # only so long a message is counted


def _pipelines(payments: Sequence[bytes]) -> Iterator[tuple[Mapping[str, Any], Sequence[bytes]]]:
    yield {}, payments
    yield {"key": "card_id", "time": "at", "features": _FEATURES}, payments
    yield {"key": "payment_id", "time": "at", "features": _FEATURES, "memory": "1MiB"}, payments  # it evicts
    for name in sorted(BUILT_IN.keys() - {"river"}):  # River's models have no kernels
        yield {"detectors": [name]}, payments

    [shops], [services] = metrics_scenarios(), logs_scenarios()
    yield shops.settings, shops.messages
    yield {**shops.settings, "alerts": {"limits": {"fridge": {"above": 8}}}}, shops.messages
    yield {**shops.settings, "window": {"every": "15m", "count": True}}, shops.messages
    yield services.settings, services.messages
    yield {**services.settings, "detectors": ["templates", "ngram"], "session": r"\d+"}, services.messages
    request = b'10.0.0.1 - - [05/Jan/2026:10:00:00 +0000] "GET /cart HTTP/1.1" 200 512'
    yield {"kind": "logs"}, [request] * SAMPLE_MESSAGES
    texts = list(map(msgspec.json.encode, tickets(2_000, spam=range(1_500, 1_510))))
    yield {"kind": "text", "detectors": ["ngram"]}, texts


if __name__ == "__main__":
    _run_all()
    export_compiled(Path(sys.argv[1]))
