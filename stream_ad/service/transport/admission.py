"""Which of a group's workers get partitions, when their topologies differ.

A partition is read for all of a topology's pipelines at once. So a worker that lacks a pipeline would leave
it unwatched on each partition that it took. It stands by instead, as in a rolling deploy that removes one.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from stream_ad.topology.schema import Topology


class PipelineId(msgspec.Struct, frozen=True):
    topic: str
    digest: str  # of its settings


Pipelines = dict[str, PipelineId]  # by name


class Verdict(msgspec.Struct, frozen=True):
    """What the group's leader tells a member. Each list has names of pipelines."""

    admitted: bool = True
    missing: list[str] = []  # another worker has them, and this one has not
    unshared: list[str] = []  # this one has them, and a worker that was admitted has not
    different: list[str] = []  # another worker has other settings for them

    def describe(self) -> str | None:
        """None if the whole group runs one topology."""
        if not self.admitted:
            own = f", so nothing watches {', '.join(self.unshared)}" if self.unshared else ""
            return (
                f"standing by until the workers that run {', '.join(self.missing)} have left the group{own}"
            )
        parts = {
            "other workers of the group have {}, which this one lacks": self.missing,
            "other workers of the group lack {}, which their partitions go without": self.unshared,
            "other workers of the group have other settings for {}": self.different,
        }
        return "; ".join(text.format(", ".join(names)) for text, names in parts.items() if names) or None


@dataclass(frozen=True)
class Candidate:
    pipelines: Pipelines
    has_partitions: bool = False
    stood_by: bool = False


def pipelines_of(topology: Topology) -> Pipelines:
    """Without the defaults, which the next release may add to."""
    texts = {name: it.model_dump_json(exclude_defaults=True) for name, it in topology.pipelines.items()}
    return {
        name: PipelineId(topology.pipelines[name].topic, hashlib.sha256(text.encode()).hexdigest()[:8])
        for name, text in texts.items()
    }


def admit(candidates: Mapping[str, Candidate]) -> dict[str, Verdict]:
    """Those are admitted that have every pipeline of the incumbent."""
    if not candidates:
        return {}
    required = min(candidates.values(), key=_precedence).pipelines
    everyone = [it.pipelines for it in candidates.values()]
    admitted = [it for it in everyone if not _lacked(required, it)]

    def verdict(own: Pipelines) -> Verdict:
        if missing := _lacked(required, own):
            unwatched = set(own).intersection(*(_lacked(own, it) for it in admitted))
            return Verdict(False, sorted(missing), sorted(unwatched))
        return Verdict(
            True,
            sorted({name for it in everyone for name in _lacked(it, own)}),
            sorted({name for it in admitted for name in _lacked(own, it)}),
            sorted(
                {name for it in admitted for name in own.keys() - _lacked(own, it) if it[name] != own[name]}
            ),
        )

    return {member: verdict(it.pipelines) for member, it in candidates.items()}


def _precedence(candidate: Candidate) -> tuple[bool, bool, int, list[str]]:
    """Of those at work the one with the fewest pipelines, so that adding one takes no worker off its work."""
    size = len(candidate.pipelines) * (1 if candidate.has_partitions else -1)
    return not candidate.has_partitions, candidate.stood_by, size, sorted(candidate.pipelines)


def _lacked(wanted: Pipelines, had: Pipelines) -> set[str]:
    """On another topic it is another pipeline."""
    return {name for name, it in wanted.items() if name not in had or had[name].topic != it.topic}
