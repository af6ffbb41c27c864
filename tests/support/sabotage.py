"""A real worker with faults that a test can set off from outside, by making a file in its folder."""

import json
import os
import signal
import threading
import time

from stream_ad.cli.main import main
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service import process  # noqa: F401 (imported once, before the workers are forked)
from stream_ad.service.saving import store
from stream_ad.topology.schema import PipelineSettings

POISON = b'"poison":"%s"'  # the named pipeline fails on such a message, after its state has taken it in
HANG = b'"hang":true'


def run_worker(arguments, folder):
    _sabotage_engine(folder)
    _sabotage_snapshots(folder)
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
    write, save, seal, damaged = store.Store._write, store.Store.save, store.seal, set()

    async def harmful_write(self, kind, payloads):
        what = "ledger" if kind == store._LEDGER else "chunk"
        if payloads and _take(folder / f"die-after-{what}"):
            await write(self, kind, payloads[:1])
            os.kill(os.getpid(), signal.SIGKILL)
        if payloads and _take(folder / f"damage-{what}"):
            payloads = [_Damaged(payloads[0]), *payloads[1:]]
            damaged.add(self)
        return await write(self, kind, payloads)

    async def last_save(self, ledger, commit):
        """Dies once the damage is committed, so that the next owner meets it."""
        await save(self, ledger, commit)
        if self in damaged:
            os.kill(os.getpid(), signal.SIGKILL)

    def bad_seal(payload):
        sealed = seal(payload)
        return sealed[:-1] + bytes([sealed[-1] ^ 1]) if isinstance(payload, _Damaged) else sealed

    store.Store._write, store.Store.save, store.seal = harmful_write, last_save, bad_seal


class _Damaged(bytes):
    pass


def _load_kernels():
    pipeline = Pipeline("warm", PipelineSettings(topic="warm", key="k"))
    values = [json.dumps({"k": n % 2, "a": n * 7 % 13, "b": n * 5 % 11}).encode() for n in range(1_000)]
    pipeline.start().apply(pipeline.prepare(MessageBatch.numbered(values)))


_load_kernels()
