"""The group's partition assignor. It is sticky, since a partition that moves has to be restored."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from msgspec.structs import replace

from stream_ad.service.transport.admission import Candidate, Pipelines, Verdict, admit

Partitions = set[tuple[str, int]]


class Subscription(msgspec.Struct):
    """What a member tells the group's leader, which may run another release."""

    sources: dict[str, list[str]] = {}  # each input topic, with the routed topics that go along with it
    owned: Partitions = set()
    pipelines: Pipelines = {}  # 0.2.0 names none, and is always admitted
    stood_by: bool = False


def balance(subscriptions: Mapping[str, Subscription], sizes: Mapping[str, int]) -> dict[str, Partitions]:
    """Each topic is spread evenly over its subscribers. Spare partitions go to those that have least."""
    assigned: dict[str, Partitions] = {member: set() for member in subscriptions}
    for topic, size in sorted(sizes.items()):
        free = [(topic, partition) for partition in range(size)]
        owned = {
            member: [each for each in free if each in subscription.owned]
            for member, subscription in subscriptions.items()
            if topic in subscription.sources
        }
        members = sorted(owned, key=lambda member: (len(assigned[member]), -len(owned[member]), member))
        quotas = {member: len(free[rank :: len(members)]) for rank, member in enumerate(members)}
        kept: dict[str, list[tuple[str, int]]] = {}
        for member in members:
            kept[member] = [each for each in owned[member] if each in free][: quotas[member]]
            free = [each for each in free if each not in kept[member]]
        for member in members:
            missing = quotas[member] - len(kept[member])
            assigned[member].update(kept[member], free[:missing])
            free = free[missing:]
    return assigned


class StickyAssignor:
    """aiokafka's side of `balance`. A routed partition goes to the owner of the input's same number."""

    name = "stream-ad"

    def __init__(self, pipelines: Pipelines) -> None:
        self.subscription, self.verdict = Subscription(pipelines=pipelines), Verdict()

    def metadata(self, topics: Iterable[str]) -> Any:
        known = self.subscription.sources
        sources = {topic: known[topic] for topic in topics if topic in known}
        user_data = msgspec.json.encode(replace(self.subscription, sources=sources))
        return ConsumerProtocolMemberMetadata(0, list(topics), user_data)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        def size(topic: str) -> int:
            return len(cluster.partitions_for_topic(topic) or ())

        subscriptions = {
            name: msgspec.json.decode(member.user_data, type=Subscription) for name, member in members.items()
        }
        verdicts = dict.fromkeys(members, Verdict()) | admit(
            {
                name: Candidate(it.pipelines, bool(it.owned), it.stood_by)
                for name, it in subscriptions.items()
                if it.pipelines
            }
        )
        subscriptions |= {name: Subscription() for name, it in verdicts.items() if not it.admitted}
        sizes = {topic: size(topic) for each in subscriptions.values() for topic in each.sources}
        assignments = {}
        for member, inputs in balance(subscriptions, sizes).items():
            partitions: dict[str, list[int]] = {}
            for source, partition in sorted(inputs):
                for topic in (source, *subscriptions[member].sources[source]):
                    if partition < size(topic):
                        partitions.setdefault(topic, []).append(partition)
            verdict = msgspec.json.encode(verdicts[member])
            assignments[member] = ConsumerProtocolMemberAssignment(0, list(partitions.items()), verdict)
        return assignments

    def on_assignment(self, assignment: Any) -> None:
        self.subscription.owned = {(topic, partition) for topic, partition in assignment.partitions()}
        self.verdict = msgspec.json.decode(assignment.user_data or b"{}", type=Verdict)  # 0.2.0 sends none
        self.subscription.stood_by = not self.verdict.admitted
