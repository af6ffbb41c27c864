"""A real worker with faults that a test can set off from outside, by making a file in its folder."""

import json
import os
import signal
import threading
import time

import faust

from stream_ad import kernels
from stream_ad.cli.main import main
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service import admin, process  # noqa: F401 (imported once, before the workers are forked)
from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint import store
from stream_ad.service.checkpoint.formats import NO_ID
from tests.support.settings import settings_of

POISON = b'"poison":"%s"'  # the named pipeline fails on such a message, after its state has taken it in
HANG = b'"hang":true'


def run_worker(arguments, folder):
    _sabotage_engine(folder)
    _sabotage_snapshots(folder)
    if (folder / "no-topic-ids").exists():
        admin.TopicInfo = lambda name, _, *sizes: TopicInfo(name, NO_ID, *sizes)
    if (folder / "empty-cache").exists():
        kernels.is_cache_empty = lambda: True
    if (folder / "trace-streams").exists():
        _trace_streams(folder / "trace-streams")
    main(["run", *arguments])


def _take(trigger):
    try:
        trigger.unlink()
    except FileNotFoundError:
        return False
    return True


def _sabotage_engine(folder):
    create, prepare, apply, restore = Pipeline.__init__, Pipeline.prepare, Partition.apply, Pipeline.restore
    names, current = {}, threading.local()

    def named(self, name, *arguments, **options):
        names[id(self)] = name.encode()
        create(self, name, *arguments, **options)

    def watchful(self, batch):
        text = b"".join(filter(None, batch.values))
        current.poisoned, current.hangs = POISON % names[id(self)] in text, HANG in text
        return prepare(self, batch)

    def faulty(self, *arguments):
        outputs = apply(self, *arguments)
        if current.hangs:
            time.sleep(3600)
        if current.poisoned:
            raise ZeroDivisionError("a fault that quotes a value: hunter2")
        return outputs

    def forgetful(self, parts):
        return (self.start(), []) if (folder / "forget").exists() else restore(self, parts)

    Pipeline.__init__, Pipeline.prepare, Pipeline.restore = named, watchful, forgetful
    Partition.apply = faulty


def _sabotage_snapshots(folder):
    stores, damaged = store.CheckpointStore, set()
    write, delete_superseded, encode = stores._write, stores.delete_superseded, store.encode_record

    async def harmful_write(self, prefix, payloads):
        what = "manifest" if prefix == store._MANIFEST else "chunk"
        if payloads and _take(folder / f"die-after-{what}"):
            await write(self, prefix, payloads[:1])
            os.kill(os.getpid(), signal.SIGKILL)
        if payloads and _take(folder / f"damage-{what}"):
            payloads = [_Damaged(payloads[0]), *payloads[1:]]
            damaged.add(self)
        return await write(self, prefix, payloads)

    async def last_deletion(self):
        """Dies once the damage is committed, so that the next owner meets it."""
        await delete_superseded(self)
        if self in damaged:
            os.kill(os.getpid(), signal.SIGKILL)

    def bad_encode(payload):
        record = encode(payload)
        return record[:-1] + bytes([record[-1] ^ 1]) if isinstance(payload, _Damaged) else record

    stores._write, stores.delete_superseded, store.encode_record = harmful_write, last_deletion, bad_encode


def _trace_streams(file):
    """Writes a line for each batch that Faust hands to an agent."""
    create = faust.App.stream

    def traced(self, *arguments, **options):
        def trace(batch):
            offsets = [message.offset for message in batch.messages]
            with file.open("a") as lines:
                print(json.dumps([options["prefix"], *batch.topic_partition, offsets]), file=lines)
            return batch

        return create(self, *arguments, **options, processors=[trace])

    faust.App.stream = traced


class _Damaged(bytes):
    pass


def _load_kernels():
    pipeline = Pipeline("warm", settings_of(topic="warm", key="k"))
    values = [json.dumps({"k": n % 2, "a": n * 7 % 13, "b": n * 5 % 11}).encode() for n in range(1_000)]
    pipeline.start().apply(pipeline.prepare(MessageBatch.numbered(values)))


_load_kernels()
