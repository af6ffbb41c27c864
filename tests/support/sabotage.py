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
from stream_ad.errors import DeviceError
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service import admin, pacing, process  # noqa: F401 (imported once, before the workers are forked)
from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint import store
from stream_ad.service.checkpoint.formats import NO_ID, FeedbackChange, IdleTime
from stream_ad.service.pipeline_task import PipelineTask
from tests.support.settings import settings_of

POISON = b'"poison":"%s"'  # the named pipeline fails on such a message, after its state has taken it in
DIE = b'"die":"%s"'  # at that point the process dies
DIE_DECODING = b'"die_decoding":"%s"'  # or where the message is to be routed
HANG = b'"hang":"%s"'


def run_worker(arguments, folder):
    _sabotage_engine(folder)
    _sabotage_snapshots(folder)
    _record_journal(folder / "journal")
    if (folder / "no-topic-ids").exists():
        admin.TopicInfo = lambda name, _, *sizes: TopicInfo(name, NO_ID, *sizes)
    if (folder / "empty-cache").exists():
        kernels.is_cache_empty = lambda: True
    if (folder / "short-strides").exists():  # so that a small backlog is paced too
        pacing._LEAST_WINDOW = pacing._MOST_WINDOW = 2**17
    if (folder / "trace-streams").exists():
        _trace_streams(folder / "trace-streams")
    main(["run", *arguments])


def _take(trigger):
    try:
        trigger.unlink()
    except FileNotFoundError:
        return False
    return True


def _text(batch):
    """A fault may be named in a message's value, or in a header where the value has no room for it."""
    headers = (value for each in batch.headers or () for _, value in each or ())
    return b"".join(filter(None, [*batch.values, *headers]))


def _sabotage_engine(folder):
    create, prepare, apply, restore = Pipeline.__init__, Pipeline.prepare, Partition.apply, Pipeline.restore
    routes, names, current = Pipeline.routes, {}, threading.local()

    def named(self, name, *arguments, **options):
        names[id(self)] = name.encode()
        create(self, name, *arguments, **options)

    def watchful(self, batch):
        text = _text(batch)
        current.faults = [fault for fault in (POISON, DIE, HANG) if fault % names[id(self)] in text]
        return prepare(self, batch)

    def deadly(self, read, home):
        if DIE_DECODING % names[id(self)] in _text(read.batch):
            os.kill(os.getpid(), signal.SIGKILL)
        return routes(self, read, home)

    def faulty(self, *arguments):
        outputs = apply(self, *arguments)
        if (folder / "broken-gpu").exists():
            raise DeviceError("the GPU has failed (an illegal memory access)")
        if DIE in current.faults:
            os.kill(os.getpid(), signal.SIGKILL)
        if HANG in current.faults:
            time.sleep(3600)
        if POISON in current.faults:
            raise ZeroDivisionError("a fault that quotes a value: hunter2")
        return outputs

    def forgetful(self, parts):
        return (self.start(), []) if (folder / "forget").exists() else restore(self, parts)

    Pipeline.__init__, Pipeline.prepare, Pipeline.restore = named, watchful, forgetful
    Partition.apply, Pipeline.routes = faulty, deadly


def _record_journal(file):
    """For the audit, since a manifest keeps its entries only as long as replay needs them."""
    commit = PipelineTask._commit_manifest

    async def recorded(self, manifest):
        await commit(self, manifest)
        # Up to here, entries may have been dropped.
        oldest = manifest.snapshots[-1].offset if manifest.snapshots[1:] else 0
        entries = [
            [it.offset, it.time if isinstance(it, IdleTime) else await _feedback_of(self, it)]
            for it in manifest.journal
            if isinstance(it, IdleTime | FeedbackChange) and it.offset >= oldest
        ]
        if entries:
            place = self.context.name, self.context.partition, bool(manifest.routed_from)
            with file.open("a") as lines:
                print(json.dumps([time.time(), *place, entries]), file=lines)

    async def _feedback_of(task, change):
        return [change.revision, json.loads(await task.store.read_part(change.chunks))]

    PipelineTask._commit_manifest = recorded


def _sabotage_snapshots(folder):
    stores, damaged = store.CheckpointStore, set()
    write, delete_superseded, encode = stores._write, stores.delete_superseded, store.encode_record

    async def harmful_write(self, prefix, payloads):
        what = "manifest" if prefix == store._MANIFEST else "chunk"
        if payloads and _take(folder / f"die-after-{what}"):
            await write(self, prefix, payloads[:1])
            os.kill(os.getpid(), signal.SIGKILL)
        if payloads and not payloads[0].startswith(b'{"muted"') and _take(folder / f"damage-{what}"):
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
