"""How a sample's keys lie over partitions: whether a worker will route them, and how even the load is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stream_ad.limits import QUOTED_CHARACTERS
from stream_ad.service.routing import first_unkeyed, partition_for_key
from stream_ad.settings.pipeline import PipelineSettings


@dataclass(frozen=True)
class PartitionSample:
    size: int  # of the whole partition
    kafka_keys: Sequence[bytes | None]
    keys: Sequence[str | None]  # the pipeline's
    mixed_hashes: bool = False  # its producers disagree on where a Kafka key belongs


class KeyDistribution:
    def __init__(self, settings: PipelineSettings, samples: Sequence[PartitionSample]) -> None:
        self._settings = settings
        self._samples = samples
        # Each message in a sample stands for its share of the partition.
        self._load: Counter[tuple[int, str | None]] = Counter()
        for partition, sample in enumerate(samples):
            for key, count in Counter(sample.keys).items():
                self._load[partition, key] = round(count * sample.size / len(sample.keys))
        self._partitions_per_key = Counter(key for _, key in self._load if key is not None)
        self._split = sum(count > 1 for count in self._partitions_per_key.values())

    @property
    def routed(self) -> bool:
        if self._settings.routing != "auto":
            return self._settings.routing == "always"
        return len(self._samples) > 1 and any(
            sample.mixed_hashes or first_unkeyed(sample.kafka_keys, sample.keys) is not None
            for sample in self._samples
        )

    def problems(self) -> Iterator[str]:
        if self._split and not self.routed:
            fix = "remove `routing: never`" if self._settings.routing == "never" else "set `routing: always`"
            yield f"{self._split:,} keys are on several partitions, so each would get several models: {fix}"

    def describe(self) -> Iterator[str]:
        total = self._load.total()
        if self._partitions_per_key:
            yield self._describe_keys(total)
            yield f"Routing: {self._describe_routing()}"
        if len(self._samples) > 1:
            scored: Counter[int] = Counter()
            for (partition, key), load in self._load.items():
                moves = self.routed and key is not None
                scored[partition_for_key(key or "", len(self._samples)) if moves else partition] += load
            busiest = max(scored.values()) / total
            yield (
                f"Skew: the busiest partition scores {busiest:.0%} of the events, "
                f"{busiest * len(self._samples):.1f} times an even share; "
                f"{len(scored)} of {len(self._samples)} partitions have work"
            )

    def _describe_keys(self, total: int) -> str:
        by_key: Counter[str | None] = Counter()
        for (_, key), load in self._load.items():
            by_key[key] += load
        keyless = by_key.pop(None, 0)
        ((busiest, load),) = by_key.most_common(1)
        name = "" if self._settings.hides_key else f", {str(busiest)[:QUOTED_CHARACTERS]},"
        line = (
            f"Keys: {len(by_key):,} in the sample; the busiest{name} has {load / total:.0%} of the messages"
        )
        return f"{line}; {keyless / total:.1%} have no key" if keyless else line

    def _describe_routing(self) -> str:
        if self._settings.routing != "auto":
            return f"{self._settings.routing}, as the topology says"
        if len(self._samples) == 1:
            return "not needed with one partition"
        if not self.routed:
            return "off, since the Kafka key is the pipeline's key"
        if self._split:
            return (
                f"needed, since {self._split:,} keys are on several partitions; workers do it by themselves"
            )
        if any(sample.mixed_hashes for sample in self._samples):
            return "needed, since producers hash the Kafka key differently; workers do it by themselves"
        return (
            "workers will route, since the Kafka key is not the pipeline's key; "
            "no sampled key is on two partitions, and if none ever is, `routing: never` saves the work"
        )
