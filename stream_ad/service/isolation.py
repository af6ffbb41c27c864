"""Finds the poison message: one that kills or hangs the worker, or that the engine raises an exception on.

A dead worker can record nothing, so each commit says beforehand what the next owner should suspect if no
other commit follows. In normal running that is only "something after this offset", which costs no request.
An owner that inherits it commits before each step, and so a second death names a step in each busy task. That
step is then tried with nothing else running in the process, which clears the innocent ones. If it kills, its
messages are tried one at a time. Only these trials count against a message.
"""

import asyncio
import logging
import random
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import attrgetter

from msgspec.structs import replace

from stream_ad.service import metrics
from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint.formats import FaultStreak, PipelineCommit, SkipCause, Suspect
from stream_ad.service.checkpoint.store import CheckpointStore
from stream_ad.service.concurrency import Result
from stream_ad.service.context import TaskContext
from stream_ad.service.gate import GATE
from stream_ad.service.records import SKIP_DETAILS, Message
from stream_ad.service.transport.kafka import Fenced

ATTEMPTS = 3  # deaths in trials of a message, before it is given up
_SMALL_STEP = 128  # messages; so many can be tried one at a time within seconds
_PROBATION = 2**15  # messages, about the most that a worker scores between two commits
# More faults than these are the release's or the state's: so many this near to each other, or this soon.
_MOST_NEAR, _NEAR_OFFSETS = 3, 100
_MOST_SOON, _SOON_SECONDS = 20, 600
_GATE_SECONDS, _WATCH_SECONDS, _LAST_COMMIT_SECONDS, _SKIP_POLL_SECONDS = 5, 0.05, 2, 1


class FaultIsolator:
    """For one task: it sizes and runs the task's steps, and says when to skip a message and when to halt."""

    def __init__(
        self,
        context: TaskContext,
        store: CheckpointStore,
        topic: TopicInfo,
        inherited: PipelineCommit | None,
        takeover_offset: int,
    ) -> None:
        """No earlier owner has read anything from `takeover_offset` on."""
        self.halted: str | None = None
        self.is_closed = False  # then the worker's end is no sign of a poison message
        self._context, self._store, self._topic = context, store, topic
        self._takeover_offset = takeover_offset
        suspect, self._streak = (inherited.suspect, inherited.streak) if inherited else (None, None)
        self._probation = _PROBATION if suspect else 0
        # Another release or topology may have mended the fault.
        self._suspect = suspect if suspect and suspect.build == context.executor.build else None
        self._if_dead: Suspect | None = None
        self._halted_at: int | None = None
        self._next_skip_poll = 0.0
        metrics.HALTED.labels(context.name, context.partition).set(0)

    def annotate(self, commit: PipelineCommit) -> PipelineCommit:
        unknown = None if self.is_closed and not self._probation else Suspect()
        suspect = self._if_dead or self._suspect or unknown
        return replace(commit, halted_at=self._halted_at, suspect=suspect, streak=self._streak)

    def next_step(self, messages: list[Message], replaying: bool = False) -> list[Message]:
        """As many of these as may be tried together."""
        if not messages:
            return messages
        self.reached(first := messages[0].offset)
        if (suspect := self._suspect) is None:
            return messages[:_SMALL_STEP] if self._probation and not replaying else messages
        stop, most = (suspect.start, len(messages)) if first < suspect.start else (suspect.stop, suspect.step)
        return messages[: min(most, bisect_left(messages, stop, key=attrgetter("offset")))]

    def reached(self, offset: int) -> None:
        if offset >= self._takeover_offset:
            self._probation = 0
        if self._suspect and offset >= self._suspect.stop:
            self._suspect = None
        if (streak := self._streak) and not _is_near(streak, offset) and not _is_soon(streak):
            self._streak = None

    def is_alone(self, message: Message) -> bool:
        """Whether it is tried by itself."""
        suspect = self._suspect
        return suspect is not None and suspect.step == 1 and suspect.start <= message.offset < suspect.stop

    def is_fatal(self, message: Message) -> bool:
        deaths = self._deaths(message)
        return bool(deaths and self._suspect and deaths + self._suspect.whole_deaths >= ATTEMPTS)

    async def attempt(
        self, messages: list[Message], work: Callable[[], Awaitable[Result]], replaying: bool = False
    ) -> Result | None:
        """Runs the work on a step that `next_step` gave. None if it has to wait, and did not run."""
        if (suspect := self._suspect) and suspect.is_small and messages[0].offset >= suspect.start:
            return await self._attempt_alone(messages, work)
        if not (messages[0].offset >= self._suspect.start if self._suspect else self._probation):
            return await work()
        self._if_dead = self._narrowed(messages)
        try:
            await self._context.commit()
            return await work()
        finally:
            self._if_dead = None
            self._probation = max(self._probation - (0 if replaying else len(messages)), 0)

    def suspect(self, messages: list[Message]) -> None:
        """One of these has caused an exception."""
        narrowed = self._narrowed(messages)
        self._suspect = replace(narrowed, step=1) if narrowed.is_small else narrowed

    def may_skip(self, offset: int) -> bool:
        """Counts the fault, unless it is one too many."""
        last = self._streak
        near = last.near + 1 if last and _is_near(last, offset) else 1
        soon = last.soon + 1 if last and _is_soon(last) else 1
        if near > _MOST_NEAR or soon > _MOST_SOON:
            return False
        self._streak = FaultStreak(offset, int(time.time()), near, soon)
        return True

    def log_skip(self, offset: int, cause: SkipCause, error: Exception | None = None) -> None:
        text = f"offset {offset} of {self._topic.name} goes to the dead letters: {SKIP_DETAILS[cause]}"
        self._context.log(logging.WARNING, text, error)

    async def halt_at(self, offset: int, error: Exception | None) -> None:
        context, self._halted_at = self._context, offset
        await context.commit()  # `stream-ad skip` looks for the halt there, so it comes before the advice
        advice = (
            "it is one of many, so the release or the state may be at fault. To send that message to the "
            f"dead letters and go on: stream-ad skip TOPOLOGY --pipeline {context.name} "
            f"--partition {context.partition} --offset {offset}"
        )
        self.halt(f"halted by a fault at offset {offset} of {self._topic.name}", advice, error)

    def halt(self, reason: str, advice: str, error: Exception | None) -> None:
        self.halted = reason
        self._context.log(logging.ERROR, f"{reason}; {advice}", error)
        metrics.HALTED.labels(self._context.name, self._context.partition).set(1)

    async def requested_skip(self) -> int | None:
        """While halted: the offset of the halt, once an operator has asked to skip it."""
        context, offset = self._context, self._halted_at
        # The pipeline's other task on this partition shares the gauge, and may have cleared it.
        metrics.HALTED.labels(context.name, context.partition).set(1)
        if offset is None or time.monotonic() < self._next_skip_poll:
            return None
        self._next_skip_poll = time.monotonic() + _SKIP_POLL_SECONDS
        if not await self._store.skip_requested(self._topic.id, offset):
            return None
        self.halted = self._halted_at = None
        metrics.HALTED.labels(context.name, context.partition).set(0)
        return offset

    def _narrowed(self, messages: list[Message]) -> Suspect:
        span, build = (messages[0].offset, messages[-1].offset + 1), self._context.executor.build
        return Suspect(*span, min(len(messages), _SMALL_STEP), build, is_small=len(messages) <= _SMALL_STEP)

    def _deaths(self, message: Message) -> int:
        return self._suspect.deaths if self._suspect and self._suspect.start == message.offset else 0

    async def _attempt_alone(
        self, messages: list[Message], work: Callable[[], Awaitable[Result]]
    ) -> Result | None:
        context, message, suspect = self._context, messages[0], self._suspect
        assert suspect is not None
        deaths = self._deaths(message)
        if_dead = replace(suspect, start=message.offset, deaths=deaths + 1)
        if suspect.step > 1:
            if_dead = replace(self._narrowed(messages), step=1, whole_deaths=1)
        if deaths:
            text = f"a worker ended while it tried offset {message.offset} of {self._topic.name} alone"
            context.log(logging.WARNING, f"{text}; attempt {suspect.whole_deaths + deaths + 1} of {ATTEMPTS}")
            # Whatever else ends workers soon after their start must not meet the same message each time.
            await self._pause(random.uniform(0.1, 1))
        async with GATE.alone(_GATE_SECONDS) as is_alone:
            if is_alone and not context.closing().is_set():
                return await self._trial(suspect, if_dead, work)
        await self._pause(_GATE_SECONDS)  # a training or an outage elsewhere; the others go on meanwhile
        return None

    async def _trial(
        self, suspect: Suspect, if_dead: Suspect, work: Callable[[], Awaitable[Result]]
    ) -> Result:
        context, watch, self._if_dead = self._context, None, if_dead
        try:
            await context.commit()
            watch = asyncio.create_task(self._watch(if_dead))
            result = await work()
        except BaseException as error:
            has_hung = isinstance(error, asyncio.CancelledError) and watch and watch.done()
            if not has_hung:  # a failed GPU, say, is not the message's doing
                self._if_dead = None
                with suppress(Fenced, TimeoutError):
                    await asyncio.wait_for(context.commit(), _LAST_COMMIT_SECONDS)
            raise
        finally:
            if watch:
                watch.cancel()
        # Cleared before any output is sent, so that a kill during a wait for the broker is not counted.
        self._if_dead, self._suspect = None, replace(suspect, start=if_dead.start, deaths=0)
        await context.commit()
        return result

    async def _watch(self, if_dead: Suspect) -> None:
        """Calls off a trial that is long for a good reason. A message that hangs needs no further attempt."""
        context, began = self._context, time.monotonic()
        verdict: Suspect | None = replace(if_dead, deaths=ATTEMPTS if if_dead.deaths else 0)
        # Counted in turns of the loop, since the clock also runs while the process is paused.
        for _ in range(int(context.kafka.stuck_timeout / 2 / _WATCH_SECONDS)):
            await asyncio.sleep(_WATCH_SECONDS)
            if context.executor.last_heartbeat > began or context.closing().is_set():
                verdict = None
                GATE.reopen()
                break
        self._if_dead = verdict
        with suppress(Fenced):  # the task's next commit meets that too
            await context.commit()

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._context.closing().wait(), seconds)


def _is_near(streak: FaultStreak, offset: int) -> bool:
    return offset - streak.offset <= _NEAR_OFFSETS


def _is_soon(streak: FaultStreak) -> bool:
    return time.time() - streak.time <= _SOON_SECONDS
