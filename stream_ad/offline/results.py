"""A job's results: each scored batch, the statistics of the whole run, and the output files."""

import base64
import gzip
import heapq
import os
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedIOBase
from itertools import compress, islice
from pathlib import Path
from typing import Generic, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_ad.alerting.alerts import Alert, rank
from stream_ad.alerting.incidents import Group, IncidentGrouper
from stream_ad.engine.outputs import Outputs, Score
from stream_ad.errors import UserError
from stream_ad.explanations import Reason
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import BadRow, MessageBatch, Rejection
from stream_ad.kernels import Flags, Floats
from stream_ad.settings.pipeline import PipelineSettings

_decode_score = msgspec.json.Decoder(Score).decode

KEPT_ALERTS = 20
KEPT_EVENTS = 5
_KEPT_ANOMALIES = 20_000

Fact = TypeVar("Fact")

STANDARD_STREAM = Path("-")


def decode_scores(outputs: Outputs) -> list[Score]:
    return list(map(_decode_score, outputs.scores))


def as_datetimes(times: list[str | None]) -> NDArray[np.datetime64]:
    """The times of scores or alerts, in UTC."""
    return np.array([time and time.removesuffix("Z") for time in times], "datetime64[ms]")


def is_new(alert: Alert) -> bool:
    """Whether this message opens an alert, and neither escalates nor resolves one."""
    return alert.status == "firing" and alert.escalated_at is None


@dataclass
class ScoredBatch:
    """One batch of a backtest, with what the engine made of it."""

    partition: int  # whose model scored it: not the messages' own, if they were routed
    batch: MessageBatch
    events: Events
    outputs: Outputs
    flags: Flags  # a row for each budget, of which the first is in force, and a column for each score
    thresholds: Floats  # the p-value in force at each score
    labels: NDArray[np.int8] | None = None  # one for each score

    @cached_property
    def scores(self) -> list[Score]:
        """One for each event, or for each window that the events closed."""
        return decode_scores(self.outputs)

    def is_true(self, at: int) -> bool | None:
        """Whether that score's event is labelled anomalous. None if it has no label."""
        return None if self.labels is None or self.labels[at] < 0 else bool(self.labels[at])

    @cached_property
    def reasons(self) -> dict[str, list[Reason]]:
        """Of the events that opened an incident, by id."""
        return {alert.id: alert.reasons for alert in self.outputs.alerts if alert.status == "firing"}


class RecentAnomalies(Generic[Fact]):
    """A fact about each event that may open an alert, since one that is held fires in a later batch."""

    def __init__(self) -> None:
        self._facts: dict[str, Fact] = {}

    def add(self, scored: ScoredBatch, fact_at: Callable[[int], Fact]) -> None:
        for old in list(islice(self._facts, max(len(self._facts) - _KEPT_ANOMALIES, 0))):
            del self._facts[old]
        events = np.flatnonzero(scored.flags[0]).tolist()
        if limits := {_event_of(alert) for alert in scored.outputs.alerts if alert.type == "limit"}:
            events += [at for at, score in enumerate(scored.scores) if score.id in limits]
        self._facts.update((scored.scores[at].id, fact_at(at)) for at in events)

    def of(self, alert: Alert) -> Fact | None:
        """Of the event that opened it. A storm or a silence has none."""
        return self._facts.get(_event_of(alert))


def _event_of(alert: Alert) -> str:
    return alert.id.rpartition("/")[0] if alert.type == "limit" else alert.id


@dataclass
class RunStats:
    """What a job has seen, in bounded memory."""

    counts: Counter[str] = field(default_factory=Counter)  # the engine's, incidents, and alerts of each type
    dead_letters: Counter[str] = field(default_factory=Counter)  # by cause
    first_dead_letters: dict[str, str] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)  # the strongest, in their order
    highest: list[tuple[float, int, int]] = field(default_factory=list)  # score, partition, offset
    grouper: IncidentGrouper = field(default_factory=IncidentGrouper)
    incidents: list[Group] = field(default_factory=list)  # likewise the strongest
    last_warming_up: int = 0  # the offset of the latest message that had no score yet

    def add(self, batch: MessageBatch, outputs: Outputs) -> None:
        self.counts.update(outputs.counts)
        for letter in outputs.dead_letters:
            cause, detail = dead_letter_cause(letter, batch)
            self.dead_letters[cause] += 1
            self.first_dead_letters.setdefault(cause, f"offset {batch.offsets[letter.message]}: {detail}")

        for alert in outputs.alerts:
            if is_new(alert):
                self.counts.update(["alerts", *filter(None, [alert.type])])
                self.alerts.append(alert)
            elif alert.status == "firing":
                self.alerts = [*(other for other in self.alerts if other.id != alert.id), alert]
        if len(self.alerts) > KEPT_ALERTS:
            kept = set(map(id, heapq.nsmallest(KEPT_ALERTS, self.alerts, key=rank)))
            self.alerts = [alert for alert in self.alerts if id(alert) in kept]

        self._group(outputs)
        for message in outputs.event_sources[np.isnan(outputs.event_scores)][-1:].tolist():
            self.last_warming_up = batch.offsets[message]
        for event in np.argsort(-outputs.event_scores, kind="stable")[:KEPT_EVENTS]:
            score, message = float(outputs.event_scores[event]), int(outputs.event_sources[event])
            if not np.isnan(score):
                self.highest.append((score, batch.partitions[message], batch.offsets[message]))
        self.highest = heapq.nlargest(KEPT_EVENTS, self.highest, key=lambda event: event[0])

    def _group(self, outputs: Outputs) -> None:
        changed = {group.id: group for group in map(self.grouper.add, outputs.grouping) if group}
        outputs.incidents = self.grouper.take()
        self.counts["incidents"] = self.grouper.opened
        groups = list(({group.id: group for group in self.incidents} | changed).values())
        if changed:
            kept = {it.id for it in heapq.nsmallest(KEPT_ALERTS, groups, key=Group.rank)}
            self.incidents = sorted((it for it in groups if it.id in kept), key=lambda it: it.first)

    def require_events(self, source_name: str) -> None:
        if self.counts["events"]:
            return
        if self.counts["open_window_events"]:
            raise UserError(f"{source_name} ends before its first window does: shorten `window.every`")
        if self.counts["filtered"]:
            raise UserError(f"the filter keeps no event of {source_name}")
        for cause, _ in self.dead_letters.most_common(1):
            raise UserError(f"no message of {source_name} can be read ({self.first_dead_letters[cause]})")
        raise UserError(f"{source_name} holds no events")


def refuse_overwriting(outputs: dict[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """`outputs` is by option. A link to a file counts as that file, and a folder as all that it holds."""
    read = [path for path in inputs if path]
    taken = dict.fromkeys((_identity(path, standard=0) for path in read), "which this command reads")
    taken.pop("-", None)
    for option, path in outputs.items():
        if path is None or path == Path(os.devnull):
            continue
        identity = _identity(path, standard=1)
        if identity in taken:
            raise UserError(f"{option} would overwrite {path}, {taken[identity]}")
        if path.is_file() and any(it.is_dir() and path.resolve().is_relative_to(it.resolve()) for it in read):
            raise UserError(f"{option} would overwrite {path}, in a folder that this command reads")
        taken[identity] = f"which {option} writes"


def _identity(path: Path, standard: int) -> object:
    with suppress(OSError):
        status = os.fstat(standard) if path == STANDARD_STREAM else path.stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return "-" if path == STANDARD_STREAM else os.path.realpath(path)


def dead_letter_cause(letter: Rejection, batch: MessageBatch) -> tuple[str, str]:
    """The cause and the detail. A file's reader knows more of a bad row than the engine does."""
    message = batch.values[letter.message]
    return ("bad_row", message.detail) if isinstance(message, BadRow) else (letter.cause, letter.detail)


class ResultFiles(ExitStack):
    """The files of `replay`: JSON Lines, and the report."""

    def __init__(
        self,
        scores: Path | None,
        alerts: Path | None,
        incidents: Path | None,
        dead_letters: Path | None,
        report: Path | None,
        settings: PipelineSettings,
    ) -> None:
        super().__init__()
        self._redacted, self._only_anomalies = bool(settings.redact), settings.outputs.only_anomalies
        paths = scores, alerts, incidents, dead_letters, report
        for path in paths:
            if path and not path.parent.is_dir():
                raise UserError(f"cannot write {path}: there is no folder {path.parent}")
        self._scores, self._alerts, self._incidents, self._dead_letters, self.report = map(self._open, paths)

    def _open(self, path: Path | None) -> BufferedIOBase | None:
        if path is None:
            return None
        if path == STANDARD_STREAM:
            return cast(BufferedIOBase, sys.stdout.buffer)
        file = gzip.GzipFile(path, "wb", compresslevel=3) if path.suffix == ".gz" else path.open("wb")
        self.callback(file.close)
        return file

    def write(self, scored: ScoredBatch) -> None:
        batch, outputs = scored.batch, scored.outputs
        scores: Iterable[bytes] = outputs.scores
        if self._scores and self._only_anomalies:
            scores = compress(scores, (score.anomaly or score.suppressed_by for score in scored.scores))
        for file, lines in (
            (self._scores, scores),
            (self._alerts, map(msgspec.json.encode, outputs.alerts)),
            (self._incidents, map(msgspec.json.encode, outputs.incidents)),
            (
                self._dead_letters,
                (_dead_letter(letter, batch, self._redacted) for letter in outputs.dead_letters),
            ),
        ):
            if file is not None and (text := b"\n".join(lines)):
                file.write(text + b"\n")


def _dead_letter(letter: Rejection, batch: MessageBatch, redacted: bool) -> bytes:
    cause, detail = dead_letter_cause(letter, batch)
    origin = {"partition": batch.partitions[letter.message], "offset": batch.offsets[letter.message]}
    message = batch.values[letter.message] or b""
    try:
        value = {"value": message.decode()}
    except UnicodeError:
        value = {"value_base64": base64.b64encode(message).decode()}
    # A message that cannot be read cannot be redacted either.
    return msgspec.json.encode({**origin, "cause": cause, "detail": detail, **({} if redacted else value)})
