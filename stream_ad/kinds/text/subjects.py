"""New subjects: follows each growing cluster of embeddings from its first evidence until it is over.

The older texts are those of the pooled window, so all keys share their subjects. A subject keeps its number
while it lasts, which makes it one alert. Its texts are set aside meanwhile, so that it hides no other.
"""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_ad.detectors.base import Queries
from stream_ad.detectors.neighbours import mean_distances, squared_distances
from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.kinds.text.clusters import Texts, distances_to, growing_cluster
from stream_ad.state.stateful import Stateful, stored
from stream_ad.stats.likelihood_ratio import LikelihoodRatioCalibrator
from stream_ad.stats.windows import Windows

RECENT = 100  # texts

_NEIGHBOURS = 32
_FEWEST_OLDER, _MOST_OLDER = 64, 4096
_LEFT_OUT = 1 / 8  # the window's latest share is not older yet, or a subject that grows slowly would be known
_BEGINS, _GOES_ON = math.log(10_000), math.log(500)  # surprises. A lesser one is no evidence at all
_OVER_AFTER = 2 * RECENT  # texts with no sign that it goes on
_MOST_SUBJECTS, _MOST_PARTS = 8, 4
_COPY, _MOST_RESENT = 1e-3, 4  # a squared distance, and so many copies


class _Part(msgspec.Struct):
    """A cluster of a subject. A broad subject has several, which began together."""

    centre: list[float]
    radius: float  # squared. A text within it is on the subject
    stays_from: float  # the share of such texts that shows that it has not gone away


class _Subject(msgspec.Struct):
    number: int
    parts: list[_Part] = []
    age: int = 0  # in texts
    quiet_for: int = 0
    late_members: int = 0  # the texts on it, once it has been quiet for a whole window


class Cluster(NamedTuple):
    """What an alert on a subject is made of."""

    quotes: list[str]  # of the recent texts
    members: list[int]  # their positions, the most typical first
    centre: Singles
    direction: Singles  # to there from the centre of the recent texts


class SubjectScores(NamedTuple):
    """An item for each event."""

    surprise: Floats  # zero without evidence, which would only blur the order of the texts
    numbers: Ints  # of the subject that it is on or would begin, or 0
    going_on: list[list[int]]  # the numbers of all subjects
    clusters: dict[int, Cluster]  # of the events with any evidence
    accepted: list[int]  # not by event: see `Subjects.accepted`


class Subjects(Stateful):
    optional = True
    # The older texts are the pooled window's columns before `end`, one for each spacing.
    end = stored("end", 0)
    older_spacings = stored("older_spacings", np.zeros(0, np.float32))
    # The recent texts, oldest first. They are followed even when nothing is learned.
    vectors = stored("vectors", np.zeros((0, 0), np.float32))
    sizes = stored("sizes", np.zeros(0))  # of the statistic, or NaN if not to be learned
    is_resent = stored("resent", np.zeros(0, np.bool_))
    quotes: list[str] = stored("quotes", [])
    redacted: list[str] = stored("redacted", [])  # the fields that the quotes were cleared of
    begun = stored("begun", 0)
    accepted: list[int] = stored("accepted", [])  # the latest subjects that ended by becoming usual

    def __init__(self, windows: Windows, redacted: list[str], learning: bool) -> None:
        super().__init__(windows.fingerprint, keyed=False)
        self.calibrator = LikelihoodRatioCalibrator(windows.fingerprint)
        self._windows, self._learning, self.redacted = windows, learning, redacted
        self._subjects: list[_Subject] = []
        self.forget_recent()

    def sections(self) -> dict[str, Stateful]:
        return {"text.subjects": self, "text.subjects.sizes": self.calibrator}

    def dump_shared(self) -> dict[str, Any]:
        return super().dump_shared() | {"subjects": msgspec.to_builtins(self._subjects)}

    def load_shared(self, saved: dict[str, Any]) -> None:
        redacted = self.redacted
        super().load_shared(saved)
        self._subjects = msgspec.convert(saved["subjects"], list[_Subject])
        if self.redacted != redacted:
            self.quotes, self.redacted = [""] * len(self.quotes), redacted

    @property
    def is_fresh(self) -> bool:
        return not (self.end or self.quotes)

    def forget_recent(self) -> None:
        self.vectors = np.zeros((len(self._windows.roles), 0), np.float32)
        self.sizes, self.is_resent, self.quotes, self._subjects = np.zeros(0), np.zeros(0, np.bool_), [], []

    def choose_older(self, whole_window: bool) -> None:
        """Must follow each refit of the window, which moves its columns."""
        size = int(self._windows.sizes.data[0]) if 0 in self._windows.blocks else 0
        end = size if whole_window else size - max(RECENT, int(size * _LEFT_OUT))
        self.end, self.older_spacings = end * (end >= _FEWEST_OLDER), np.zeros(0, np.float32)
        if self.end:
            older = self._windows.blocks[0][: len(self.vectors), max(end - _MOST_OLDER, 0) : end]
            self.older_spacings = self._spacings(older, are_older=True)

    def _spacings(self, vectors: Singles, are_older: bool = False) -> Singles:
        slots, k = np.zeros(vectors.shape[1], np.int64), _NEIGHBOURS + are_older  # which each find themselves
        queries = Queries(np.ascontiguousarray(vectors.T), slots, slots + self.end, self._windows.blocks)
        return np.square(mean_distances(queries, _MOST_OLDER, k) * k / _NEIGHBOURS).astype(np.float32)

    def score(self, vectors: Singles, quotes: list[str], times: Ints) -> SubjectScores:
        """`vectors` has a row for each event."""
        known, count = len(self.sizes), len(vectors)
        found = SubjectScores(np.zeros(count), np.zeros(count, np.int64), [[]] * count, {}, [])
        block = np.ascontiguousarray(np.hstack([self.vectors, vectors.T]), np.float32)
        self.sizes, self.quotes = np.append(self.sizes, np.full(count, np.nan)), self.quotes + quotes
        self.is_resent = np.append(self.is_resent, _are_resent(block, known))
        if self.end:
            self._score(Texts(block, 0, self._spacings(block)), times, found)
        self.vectors, self.quotes = block[:, -RECENT:].copy(), self.quotes[-RECENT:]
        self.sizes, self.is_resent = self.sizes[-RECENT:].copy(), self.is_resent[-RECENT:].copy()
        return found._replace(accepted=self.accepted)

    def _score(self, texts: Texts, times: Ints, found: SubjectScores) -> None:
        """`texts` are the recent ones, and then the events."""
        older = Texts(self._windows.blocks[0], self.end - len(self.older_spacings), self.older_spacings)
        owners, sizes = self._owners(texts), self.sizes
        for event, at in enumerate(range(len(sizes) - len(times), len(sizes))):
            span, owner = slice(max(at + 1 - RECENT, 0), at + 1), int(owners[at])
            # A size is learned as its text leaves, or a growing cluster would dull its own evidence.
            if self._learning and span.start and sizes[span.start - 1] >= 0:
                self.calibrator.learn(sizes[span.start - 1], int(times[event]))
            recent = Texts(texts.vectors, span.start, texts.spacings[span])
            eligible = ((owners[span] == owner) | (owners[span] == 0)) & ~self.is_resent[span]
            sizes[at], members = growing_cluster(recent, eligible, older)
            surprise, number = self.calibrator.surprise_of(sizes[at]), 0
            if surprise > _GOES_ON:
                number = owner or self._number_for(ages=at - span.start - members)
                centre, middle = (texts.vectors[:, it].mean(axis=1) for it in (span.start + members, span))
                found.clusters[event] = Cluster(self.quotes[span], members.tolist(), centre, centre - middle)
            if begins := surprise > _BEGINS and not owner:
                self._begin(number, _part_around(found.clusters[event], recent, older), sizes[at])
            if owner:
                sizes[at] = np.nan
            if self._age(goes_on=number, owner=owner) or begins:
                owners = self._owners(texts)
            found.surprise[event], found.numbers[event] = surprise * bool(number), number or owner
            found.going_on[event] = [it.number for it in self._subjects]

    def _owners(self, texts: Texts) -> Ints:
        """The number of the subject that each text is on, or 0. The earliest subject comes first."""
        owners = np.zeros(len(texts.spacings), np.int64)
        for subject in reversed(self._subjects):
            for part in subject.parts:
                owners[distances_to(np.array(part.centre, np.float32), texts) <= part.radius] = subject.number
        return owners

    def _number_for(self, ages: Ints) -> int:
        """A cluster whose texts began to come with the latest subject's is part of that."""
        if self._subjects and self._subjects[-1].age - np.quantile(ages, 0.75) < RECENT:
            return self._subjects[-1].number
        return self.begun + 1

    def _begin(self, number: int, part: _Part, size: float) -> None:
        if number > self.begun:
            self.begun, self._subjects = number, [*self._subjects[1 - _MOST_SUBJECTS :], _Subject(number)]
            if self._learning:
                self.calibrator.note_fault(size)
        self._subjects[-1].parts = [*self._subjects[-1].parts, part][:_MOST_PARTS]

    def _age(self, goes_on: int, owner: int) -> bool:
        """Counts a text, and ends the subjects that have long shown no growth. Returns whether any did."""
        for subject in self._subjects:
            is_quiet = subject.number != goes_on
            subject.age, subject.quiet_for = subject.age + 1, (subject.quiet_for + 1) * is_quiet
            subject.late_members = (subject.late_members + (subject.number == owner)) * (
                subject.quiet_for > RECENT
            )
        over = [it for it in self._subjects if it.quiet_for >= _OVER_AFTER]
        for subject in over:
            self._subjects.remove(subject)
            if subject.late_members >= (_OVER_AFTER - RECENT) * sum(
                part.stays_from for part in subject.parts
            ):
                self.accepted = [*self.accepted, subject.number][-RECENT:]
        return bool(over)


def _part_around(cluster: Cluster, recent: Texts, older: Texts) -> _Part:
    of_recent, of_older = distances_to(cluster.centre, recent), distances_to(cluster.centre, older)
    count = len(cluster.members)
    # Half way from its texts to the older ones. Its next texts will have had no part in the centre.
    radius = float(of_recent[cluster.members].mean() * (count + 1) / (count - 1) + np.median(of_older)) / 2
    before, now = float(np.mean(of_older <= radius)), float(np.mean(of_recent <= radius))
    return _Part(cluster.centre.tolist(), radius, stays_from=before + (now - before) / 3)


@kernel
def _are_resent(block: Singles, first: int) -> Flags:
    """For each column from `first` on. A text's first few copies are one sender's, and further ones news."""
    resent, distances = np.zeros(block.shape[1] - first, np.bool_), np.empty(RECENT, np.float32)
    for at in range(first, block.shape[1]):
        start = max(at + 1 - RECENT, 0)
        squared_distances(block, start, at, block[:, at].copy(), distances)
        resent[at - first] = 0 < (distances[: at - start] < _COPY).sum() <= _MOST_RESENT
    return resent
