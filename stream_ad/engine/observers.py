"""A way to follow a partition's decisions as it makes them."""

from abc import ABC, abstractmethod

from stream_ad.alerting.decisions import Decisions
from stream_ad.engine.state import PartitionState
from stream_ad.inputs.chunks import Chunk
from stream_ad.kernels import Ints


class Observer(ABC):
    """It must leave the partition's state as it is."""

    @abstractmethod
    def step(self, decided: Decisions, state: PartitionState) -> None:
        """After each chunk, while its events can still be explained."""

    def maintain(self, chunk: Chunk, evicted: Ints, state: PartitionState) -> None:  # noqa: B027
        """At each maintenance, before these slots are released."""

    def finish(self, last: Chunk) -> None:  # noqa: B027
        """At the end of the input."""
