"""A network that is trained once: by `stream-ad train`, or else on a partition's first `warm_up` events.

A kind describes its network as a `TrainableMethod`, and gives each scorer a `NetworkTrainer`. That collects
events in a `TrainingBuffer`, trains, has the scorer calibrate on held-out events, and keeps the weights.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from stream_ad.errors import UserError
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Diagnostics, Progress
from stream_ad.models.version import ModelVersion
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats.sampling import fibonacci_hash

Item = TypeVar("Item")  # what a network takes of an event
Network = TypeVar("Network")

BLOCK = 16  # events are kept in stretches of this many, so that calibration sees runs as a stream has them
_THIN_TO = 0.75  # of a buffer that has passed a limit


class TrainingEvent(NamedTuple, Generic[Item]):
    slot: int  # 0 if its key has been evicted since
    item: Item


class BufferLimits(NamedTuple):
    events: int
    size: int  # of all items together
    size_of: Callable[[Any], int]


class _Entry(NamedTuple):
    number: int  # among the events that the buffer has seen
    slot: int
    item: Any
    priority: float  # from 0 to 1. It stays while this is below the buffer's `share`


class _SlotOwners(Stateful):
    """Since which event each slot has stood for its present key. An evicted key's slot goes to another."""

    since = stored("since", Rows(np.int64))  # counted from 1, so zero is a free slot

    def observe(self, slots: Ints, first_number: int) -> None:
        distinct, firsts = np.unique(slots, return_index=True)
        new = self.since.data[distinct] == 0
        self.since.data[distinct[new]] = first_number + firsts[new] + 1

    def slot_of(self, entry: _Entry) -> int:
        return entry.slot if 0 < self.since.data[entry.slot] <= entry.number + 1 else 0


class TrainingBuffer(Stateful, Generic[Item]):
    """The events that wait to be trained on. Past its limits it keeps an even sample of the whole input.

    Blocks are chosen by a hash. Every n-th block would alias with a cycle in the input, such as keys in turn.
    """

    version = 2
    entries: list[_Entry] = stored("entries", [])
    seen = stored("seen", 0)
    share = stored("share", 1.0)  # of the blocks that are kept

    def __init__(self, limits: BufferLimits, fingerprint: Fingerprint, key: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.slot_owners = _SlotOwners({**fingerprint, **key})  # a section of its own: a new key resets it
        self._limits, self._size = limits, 0

    def add(self, items: Sequence[Item], slots: Ints) -> None:
        self.slot_owners.observe(slots, self.seen)
        priorities = _priorities(self.seen + np.arange(len(slots))).tolist()
        for item, slot, priority in zip(items, slots.tolist(), priorities, strict=True):
            if priority < self.share:
                self.entries.append(_Entry(self.seen, slot, item, priority))
                self._size += self._limits.size_of(item)
            self.seen += 1
            if len(self.entries) > self._limits.events or self._size > self._limits.size:
                self.share *= _THIN_TO
                self._keep([entry for entry in self.entries if entry.priority < self.share])

    def take(self) -> list[TrainingEvent[Item]]:
        """Empties the buffer, so that the events leave the snapshots."""
        events = [TrainingEvent(self.slot_owners.slot_of(entry), entry.item) for entry in self.entries]
        self._keep([])
        return events

    def _keep(self, entries: list[_Entry]) -> None:
        self.entries, self._size = entries, sum(self._limits.size_of(entry.item) for entry in entries)

    def load_shared(self, saved: dict[str, Any]) -> None:
        super().load_shared(saved)
        self._keep([_Entry(*entry) for entry in self.entries])

    def migrate(self, version: int, saved: SavedState) -> None:
        """Version 1 kept every n-th block of texts, and single images. Either sample stays whole."""
        shared = saved.shared
        for total in ("characters", "bytes"):  # now summed on loading
            shared.pop(total, None)
        if "stride" in shared:
            shared["share"] = 1 / shared.pop("stride")
        priorities = (_priorities(np.arange(len(shared["entries"]))) * shared["share"]).tolist()
        shared["entries"] = [(*entry, it) for entry, it in zip(shared["entries"], priorities, strict=True)]


def _priorities(numbers: Ints) -> Floats:
    return fibonacci_hash(numbers // BLOCK) / 2**32


@dataclass(frozen=True)
class TrainingStage:
    """A part of a training, with its share of the time limit and of the progress."""

    progress: Progress  # takes the share done of this stage
    time_limit: float | None = None  # in seconds
    starts_at: float = field(default_factory=time.monotonic)  # as planned, so time that is saved is passed on

    def split(self, share: float) -> tuple["TrainingStage", "TrainingStage"]:
        """That share of it, and the rest."""
        return self._part(0, share), self._part(share, 1 - share)

    def _part(self, start: float, share: float) -> "TrainingStage":
        part = replace(self, progress=lambda done: self.progress(start + done * share))
        if self.time_limit is None:
            return part
        return replace(
            part, time_limit=self.time_limit * share, starts_at=self.starts_at + self.time_limit * start
        )

    def is_overdue(self) -> bool:
        return self.time_limit is not None and time.monotonic() > self.starts_at + self.time_limit


class SectionNames(NamedTuple):
    buffer: str
    slot_owners: str
    weights: str


class TrainableMethod(ABC, Generic[Item, Network]):
    """How to train and load a detector's network. It is stateless, and shared by a pipeline's partitions."""

    name: str  # of the detector. Among the network's files is NAME.json
    warm_up: int  # with no model version, a partition trains on this many events
    training_settings: Any
    min_events: int
    training_share: float  # of the time and of the progress; the rest is for calibration
    buffer_limits: BufferLimits
    section_names: SectionNames
    too_few: str  # the error for fewer than `min_events`
    trained_notice: str  # for the operator, once a partition has trained for itself

    @abstractmethod
    def held_out(self, events: int) -> set[int]:
        """The positions of those that calibrate. A network finds what it was trained on too ordinary."""

    @abstractmethod
    def train(self, items: list[Item], stage: TrainingStage) -> dict[str, bytes]:
        """The trained network's files."""

    @abstractmethod
    def load(self, files: Mapping[str, bytes]) -> Network: ...

    def load_version(self, model: ModelVersion) -> Network:
        if f"{self.name}.json" not in model.files:
            raise UserError(f"model {model.name} holds no {self.name} network: train one")
        return self.load(model.files)


class _Weights(Stateful):
    files: dict[str, bytes] = stored("files", {})


# Takes the new network, all the events, and the positions of the held-out ones.
Calibrate = Callable[[Network, list[TrainingEvent[Item]], set[int], TrainingStage], None]


class NetworkTrainer(Generic[Item, Network]):
    """Brings one scorer its network, which then never changes."""

    def __init__(
        self,
        method: TrainableMethod[Item, Network],
        network: Network | None,
        *,
        training: bool,
        fingerprint: Fingerprint,
        key: Fingerprint,
    ) -> None:
        """`network` is from a model version. `training` is for `stream-ad train`, which calls `train`."""
        self._method, self.network = method, network
        self._trains_itself = network is None and not training
        # For the scorer's state too. A model version brings its own settings, and the topology's have no say.
        own = {"warm_up": method.warm_up, "training": method.training_settings} if self._trains_itself else {}
        self.fingerprint = {**fingerprint, **own}
        self.buffer = TrainingBuffer[Item](method.buffer_limits, self.fingerprint, key)
        self._weights = _Weights(self.fingerprint)

    def sections(self) -> dict[str, Stateful]:
        """A network from a model version stays out of snapshots, and `train` takes none."""
        names = self._method.section_names
        sections: dict[str, Stateful] = {}
        if self._trains_itself or self.network is None:
            sections[names.slot_owners] = self.buffer.slot_owners
        if self._trains_itself:
            sections |= {names.buffer: self.buffer, names.weights: self._weights}
        return sections

    def collect(
        self,
        items: Sequence[Item],
        slots: Ints,
        calibrate: Calibrate[Network, Item],
        diagnostics: Diagnostics,
    ) -> int:
        """Returns how many of the items it took for training. `network` is there to score any others."""
        if self.network is not None:
            return 0
        missing = self._method.warm_up - self.buffer.seen
        taken = min(len(items), missing) if self._trains_itself else len(items)
        self.buffer.add(items[:taken], slots[:taken])
        if self._trains_itself and taken == missing:
            self.train(calibrate, diagnostics, time_limit=None)
            diagnostics.notices.append(self._method.trained_notice)
        return taken

    def train(
        self, calibrate: Calibrate[Network, Item], diagnostics: Diagnostics, time_limit: float | None
    ) -> dict[str, bytes]:
        method = self._method
        if self.buffer.seen < method.min_events:
            raise UserError(method.too_few)
        fitting, calibration = TrainingStage(diagnostics.progress, time_limit).split(method.training_share)
        events = self.buffer.take()
        held_out = method.held_out(len(events))
        items = [event.item for at, event in enumerate(events) if at not in held_out]
        self._weights.files = method.train(items, fitting)
        self.network = method.load(self._weights.files)  # exactly as a restore will have it
        calibrate(self.network, events, held_out, calibration)
        diagnostics.touched_all_keys = True
        return self._weights.files

    def restored(self) -> None:
        if self._weights.files:
            self.network = self._method.load(self._weights.files)
