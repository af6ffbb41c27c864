"""The two programs that the worker's speed is compared with: NAME BROKER INPUT OUTPUT."""

import asyncio
import sys

import msgspec


async def pass_through(broker, source, target):
    """The ceiling: aiokafka alone, decoding each message and sending it on in batches."""
    from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

    consumer = AIOKafkaConsumer(
        source, bootstrap_servers=broker, group_id=target, auto_offset_reset="earliest"
    )
    async with (
        consumer,
        AIOKafkaProducer(bootstrap_servers=broker, acks="all", max_batch_size=2**19) as producer,
    ):
        while True:
            for place, messages in (await consumer.getmany(timeout_ms=250)).items():
                batch = producer.create_batch()
                for message in messages:
                    value = msgspec.json.encode(msgspec.json.decode(message.value))
                    while batch.append(key=message.key, value=value, timestamp=None) is None:
                        await producer.send_batch(batch, target, partition=place.partition)
                        batch = producer.create_batch()
                await producer.send_batch(batch, target, partition=place.partition)


async def faust_and_river(broker, source, target):
    """What one would write first: a Faust agent that calls River's half-space trees for each event."""
    import tempfile

    import faust
    from river import anomaly, preprocessing

    with tempfile.TemporaryDirectory() as folder:
        app = faust.App(
            target, broker=f"kafka://{broker}", web_enabled=False, datadir=folder, topic_disable_leader=True
        )
        model, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), app.topic(target)

        @app.agent(app.topic(source))
        async def score(events):
            async for event in events:
                await scores.send(value={"score": model.score_one(event)})
                model.learn_one(event)

        await app.start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(
        {"pass-through": pass_through, "faust-and-river": faust_and_river}[sys.argv[1]](*sys.argv[2:])
    )
