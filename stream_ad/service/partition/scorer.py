"""The engine's side of a partition: Kafka messages in, records for the output topics out. No I/O."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from stream_ad.engine.outputs import Alert
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.kinds.base import Progress
from stream_ad.service import routing
from stream_ad.service.dead_letters import dead_letter
from stream_ad.service.kafka.records import Message, Record, to_batch
from stream_ad.service.saving.ledger import Change, SharedBudget


@dataclass
class Mail:
    """What a run of messages gave."""

    scores: list[Record] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    dead_letters: list[Record] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # of the dead letters
    notices: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    messages: int = 0
    repeats: int = 0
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
        for run in [[message] for message in messages] if one_by_one else [messages]:
            try:
                self._score(run, check_keys, mail, progress)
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

    def _score(self, fetched: Sequence[Message], check_keys: bool, mail: Mail, progress: Progress) -> None:
        messages = self._as_produced(fetched, mail)
        prepared = self.pipeline.prepare(to_batch(messages))
        keys, events = [message.key for message in messages], prepared.events
        if check_keys:
            unkeyed = routing.first_unkeyed(map(keys.__getitem__, events.sources), events.keys)
            if unkeyed is not None:
                fetched = messages[: events.sources[unkeyed]]
                mail.stopped_at = messages[len(fetched)].offset
                prepared = self.pipeline.prepare(to_batch(fetched))
        if self.pipeline.settings.redact:
            # A Kafka key may be the very value that is not to be quoted, unless the score shows it anyway.
            shown = {
                source: key.encode() for source, key in zip(events.sources, events.keys, strict=True) if key
            }
            keys = [key if key == shown.get(source) else None for source, key in enumerate(keys)]
        if len(prepared.batch):
            outputs = self.state.apply(prepared, progress)
            sources = zip(outputs.score_sources, outputs.scores, strict=True)
            mail.scores += [(keys[source], score, (), None) for source, score in sources]
            mail.alerts += outputs.alerts
            mail.notices += outputs.notices
            mail.counts.update(outputs.counts)
            for letter in outputs.dead_letters:
                self._reject(messages[letter.message], letter.cause, letter.detail, mail)
        mail.messages += len(fetched)
        self.messages += len(fetched)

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
