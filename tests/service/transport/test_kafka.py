import asyncio
import random

import pytest
from aiokafka import TopicPartition
from aiokafka.record._crecords import default_records

from stream_ad.service.admin import TopicInfo
from stream_ad.service.transport.kafka import Fenced
from tests.support import kafka_data
from tests.support.transport import joined


def test_records_of_mixed_sizes_arrive_whole_in_order_and_compressed_quickly(broker, unique, monkeypatch):
    compress, compressed = default_records.lz4_encode, []
    monkeypatch.setattr(default_records, "lz4_encode", lambda data: compressed.append(1) or compress(data))
    sizes = random.Random(0).choices([3, 40, 300_000], [10, 10, 1], k=200)
    records = [(b"%d" % at, b"x" * size, [("n", b"1")], 1_000_000 + at) for at, size in enumerate(sizes)]
    kafka_data.make_topic(broker, unique, retention_ms=-1)

    async def send():
        async with joined(broker, unique) as (transport, _):
            return await transport.send(TopicInfo(unique, "", 1), 0, records)

    assert asyncio.run(send()) == list(range(len(records)))
    found = kafka_data.read(broker, unique)
    assert [(it.key(), it.value(), it.headers(), it.timestamp()[1]) for it in found] == records
    assert len(compressed) > 1 and compress.keywords == {"level": 1}


def test_a_commit_keeps_its_metadata_and_one_of_another_generation_is_fenced(broker, unique):
    kafka_data.make_topic(broker, unique)
    partition = TopicPartition(unique, 0)

    async def commit():
        async with joined(broker, unique) as (transport, generation):
            await transport.commit({partition: (3, "kept")}, generation)
            with pytest.raises(Fenced):
                await transport.commit({partition: (9, "stale")}, generation - 1)
            return await transport.committed([partition])

    assert asyncio.run(commit()) == {partition: (3, "kept")}


@pytest.mark.parametrize(
    ("compression", "code"), [("none", 0), ("gzip", 1), ("snappy", 2), ("lz4", 3), ("zstd", 4)]
)
def test_records_are_compressed_as_the_topology_says(broker, unique, compression, code):
    kafka_data.make_topic(broker, unique)

    async def stored():
        async with joined(broker, unique, compression=compression) as (transport, _):
            await transport.send(TopicInfo(unique, "", 1), 0, [(None, b"x" * 1000, [], None)])
            return await transport.reader.batches(TopicPartition(unique, 0), 0)

    (batch,) = asyncio.run(stored())
    assert (batch.codec, batch.offsets) == (code, range(1)) and b"x" * 1000 in batch.content()
