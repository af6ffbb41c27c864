"""Who gets which partition. A partition stays with its worker where it can, as moving means restoring."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

Place = tuple[str, int]  # an input topic and a partition


class Wish(msgspec.Struct):
    sources: dict[str, list[str]] = {}  # each input topic, with the routed topics that go along with it
    owned: set[Place] = set()


def share_out(wishes: Mapping[str, Wish], sizes: Mapping[str, int]) -> dict[str, set[Place]]:
    """Each topic is spread evenly over its readers. Spare partitions go to those that have least."""
    shares: dict[str, set[Place]] = {member: set() for member in wishes}
    for topic, size in sorted(sizes.items()):
        places = [(topic, partition) for partition in range(size)]
        held = {
            member: [place for place in places if place in wish.owned]
            for member, wish in wishes.items()
            if topic in wish.sources
        }
        members = sorted(held, key=lambda member: (len(shares[member]), -len(held[member]), member))
        quotas = {member: len(places[rank :: len(members)]) for rank, member in enumerate(members)}
        taken: dict[str, list[Place]] = {}
        for member in members:
            taken[member] = [place for place in held[member] if place in places][: quotas[member]]
            places = [place for place in places if place not in taken[member]]
        for member in members:
            missing = quotas[member] - len(taken[member])
            shares[member].update(taken[member], places[:missing])
            places = places[missing:]
    return shares


class Assignor:
    """aiokafka's side of `share_out`. A routed partition goes to the owner of the input's same number."""

    name = "stream-ad"

    def __init__(self) -> None:
        self.wish = Wish()

    def metadata(self, topics: Iterable[str]) -> Any:
        sources = {topic: self.wish.sources[topic] for topic in topics if topic in self.wish.sources}
        wish = msgspec.json.encode(Wish(sources, self.wish.owned))
        return ConsumerProtocolMemberMetadata(0, list(topics), wish)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        def size(topic: str) -> int:
            return len(cluster.partitions_for_topic(topic) or ())

        wishes = {name: msgspec.json.decode(member.user_data, type=Wish) for name, member in members.items()}
        sizes = {topic: size(topic) for wish in wishes.values() for topic in wish.sources}
        assignments = {}
        for member, places in share_out(wishes, sizes).items():
            partitions: dict[str, list[int]] = {}
            for source, partition in sorted(places):
                for topic in (source, *wishes[member].sources[source]):
                    if partition < size(topic):
                        partitions.setdefault(topic, []).append(partition)
            assignments[member] = ConsumerProtocolMemberAssignment(0, list(partitions.items()), b"")
        return assignments

    def on_assignment(self, assignment: Any) -> None:
        self.wish.owned = {(topic, partition) for topic, partition in assignment.partitions()}
