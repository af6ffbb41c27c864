"""The engine's side of a partition: Kafka messages in, records for the output topics out. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, repeat

import msgspec

from stream_ad.engine.outputs import Alert, Outputs
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.inputs.events import Prepared
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kernels import Floats
from stream_ad.kinds.base import Progress
from stream_ad.service import routing
from stream_ad.service.dead_letters import dead_letter
from stream_ad.service.records import Message, Record, to_batch
from stream_ad.service.saving.ledger import Change, Era, SharedBudget, WarmUp


@dataclass
class Mail:
    """What a run of messages gave."""

    scores: list[Record] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    dead_letters: list[Record] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # of the dead letters
    notices: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    event_scores: list[Floats] = field(default_factory=list)
    messages: int = 0
    repeats: int = 0
    learned: int = 0  # messages of the history that have no output
    past: int = 0  # and those that could not alert
    # The run ends early at a message that must be routed, or that the engine fails on.
    stopped_at: int | None = None
    fault: Exception | None = None

    def add_dead_letter(self, letter: Record, cause: str) -> None:
        self.dead_letters.append(letter)
        self.causes.append(cause)

    def alert_records(self) -> list[Record]:
        return [
            ((alert.key or alert.pipeline).encode(), msgspec.json.encode(alert), (), None)
            for alert in self.alerts
        ]


@dataclass
class Scorer:
    name: str
    source: str
    routed: str  # the topics' names, for dead letters
    state: Partition
    messages: int  # taken in so far; shows whether a replay saw the same ones
    origins: dict[bytes, int] | None  # None unless the messages were routed
    warm_up: WarmUp
    patiently: Callable[[Callable[[MessageBatch], Prepared], MessageBatch], Prepared]

    @property
    def pipeline(self) -> Pipeline:
        return self.state.pipeline

    def adopt(self, change: Change) -> None:
        """Doing this twice is harmless, and the last change of a kind outweighs the earlier ones."""
        if isinstance(change, SharedBudget) and self.state.partitions != change.partitions:
            self.state.share_budget(change.partitions)

    def score(
        self, messages: Sequence[Message], check_keys: bool, one_by_one: bool, progress: Progress
    ) -> Mail:
        """After a fault the state is spoilt. Going one by one finds the message, and keeps earlier output."""
        mail = Mail()
        for era, run in self._runs(messages, one_by_one):
            try:
                if era is None:
                    self._rest(run, mail)
                else:
                    self._score(run, era, check_keys, mail, progress)
            except Exception as fault:
                mail.stopped_at, mail.fault = run[0].offset, fault
            if mail.stopped_at is not None:
                break
        return mail

    def skip(self, messages: Sequence[Message]) -> Mail:
        mail = Mail(messages=len(messages))
        for message in self._as_produced(messages, mail):
            self._reject(message, "skipped", "an operator skipped it after a fault", mail)
        self.messages += len(messages)
        return mail

    def _runs(
        self, messages: Sequence[Message], one_by_one: bool
    ) -> Iterator[tuple[Era | None, Sequence[Message]]]:
        if one_by_one:
            yield from ((self._era(message), [message]) for message in messages)
        elif self.origins is None and self._era(messages[0]) is Era.LIVE:
            yield Era.LIVE, messages
        else:
            yield from ((era, list(run)) for era, run in groupby(messages, self._era))

    def _era(self, message: Message) -> Era | None:
        """None for a note that a source rests."""
        if self.origins is None:
            return self.warm_up.era(message.offset)
        return routing.era_of(message) if routing.resting_source(message) is None else None

    def _rest(self, notes: Sequence[Message], mail: Mail) -> None:
        for note in notes:
            source = routing.resting_source(note)
            assert source is not None
            outputs = self.state.rest(source, note.timestamp or 0)
            mail.alerts += outputs.alerts
            mail.notices += outputs.notices
            self._post(outputs, [], [], mail)
        self.messages += len(notes)

    def _score(
        self, fetched: Sequence[Message], era: Era, check_keys: bool, mail: Mail, progress: Progress
    ) -> None:
        messages = self._as_produced(fetched, mail)
        prepared = self.patiently(self.pipeline.prepare, to_batch(messages))
        keys, events = prepared.batch.keys or [], prepared.events
        if check_keys:
            unkeyed = routing.first_unkeyed(map(keys.__getitem__, events.sources), events.keys)
            if unkeyed is not None:
                fetched = messages[: events.sources[unkeyed]]
                mail.stopped_at = messages[len(fetched)].offset
                prepared = self.patiently(self.pipeline.prepare, to_batch(fetched))
        if self.pipeline.settings.redact:
            # A Kafka key may be the very value that is not to be quoted, unless the score shows it anyway.
            shown = {
                source: key.encode() for source, key in zip(events.sources, events.keys, strict=True) if key
            }
            keys = [key if key == shown.get(source) else None for source, key in enumerate(keys)]
        if len(prepared.batch):
            outputs = self.state.apply(prepared, progress, era is not Era.LIVE)
            mail.alerts += outputs.alerts  # of the history, only the end of an incident that has fired
            mail.notices += outputs.notices
            if era is Era.LEARNED:
                mail.learned += len(prepared.batch)
            else:
                mail.past += len(prepared.batch) if era is Era.PAST else 0
                self._post(outputs, messages, keys, mail)
        mail.messages += len(fetched)
        self.messages += len(fetched)

    def _post(
        self, outputs: Outputs, messages: Sequence[Message], keys: Sequence[bytes | None], mail: Mail
    ) -> None:
        if outputs.score_keys is None:
            keys = [keys[source] for source in outputs.score_sources]
        else:
            keys = [None if key is None else key.encode() for key in outputs.score_keys]
        mail.scores += zip(keys, outputs.scores, repeat(()), repeat(None))
        mail.event_scores.append(outputs.event_scores)
        mail.counts.update(outputs.counts)
        for letter in outputs.dead_letters:
            self._reject(messages[letter.message], letter.cause, letter.detail, mail)

    def _as_produced(self, fetched: Sequence[Message], mail: Mail) -> Sequence[Message]:
        if self.origins is None:
            return fetched
        messages, strays = routing.unwrap(fetched, self.origins)
        mail.repeats += len(fetched) - len(messages) - len(strays)
        for stray in strays:
            self._reject(stray, "not_routed", "only workers may write to a routed topic", mail, self.routed)
        return messages

    def _reject(self, message: Message, cause: str, detail: str, mail: Mail, topic: str = "") -> None:
        mail.add_dead_letter(dead_letter(self.name, topic or self.source, message, cause, detail), cause)
