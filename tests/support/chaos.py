"""Seeded chaos: traffic flows through several workers while one fault follows another."""

import itertools
import random
import signal
import threading
import time
from collections import Counter, defaultdict

import msgspec
from msgspec.structs import replace

from stream_ad.feedback.live import MUTE, RULES, LiveRules, Mute
from stream_ad.feedback.rules import FORMAT, Rule, RuleSet
from stream_ad.supervised.conditions import Range
from tests.support.audit import audit, audit_incidents, caught_up
from tests.support.operator import Operator
from tests.support.sabotage import DIE, DIE_DECODING, POISON
from tests.support.workers import PATIENCE, Deployment, until
from tests.support.workloads import WORKLOADS

PARTITIONS = 3
SESSION_SECONDS = 2
QUICK = tuple(name for name, workload in WORKLOADS.items() if not workload.slow)


class Traffic(threading.Thread):
    """Sends in small bursts, up to a total that grows with each fault, so that faults meet work in flight."""

    def __init__(self, kafka, messages, rate):
        super().__init__(daemon=True)
        self.sent = self.allowed = 0
        self.failures = []
        self._messages, self._burst = messages, max(1, rate // 20)
        self._producer, self._ending = kafka.producer(), False

    def run(self):
        while self.sent < self.allowed or not self._ending:
            # Past its allowance it trickles on, as some faults need a snapshot to happen.
            for _ in range(min(self._burst, max(self.allowed - self.sent, 1))):
                for topic, messages in self._messages.items():
                    key, value = next(messages)
                    while len(self._producer) > 90_000:
                        self._producer.poll(0.1)
                    self._producer.produce(topic, value, key, on_delivery=self._delivered)
                self.sent += 1
            self._producer.poll(0)
            time.sleep(0.05)

    def finish(self):
        self._ending = True
        self.join()
        assert self._producer.flush(PATIENCE) == 0 and not self.failures, self.failures

    def _delivered(self, error, _):
        if error:
            self.failures.append(error)


class Chaos:
    """Each method in FAULTS does its harm, checks that the harm was done, and leaves a worker running."""

    def __init__(self, broker, folder, seed, workloads=QUICK, triggers=()):
        self.faults = Counter()
        self.kafka, self.deployment = (
            Operator(broker.address),
            Deployment(folder, broker.address, f"chaos{seed}"),
        )
        self._broker, self._chance, self._triggers = broker, random.Random(seed), triggers
        self._inputs = {f"chaos{seed}.{name}": WORKLOADS[name] for name in workloads}
        self._extra = {topic: each.messages(seed + 1) for topic, each in self._inputs.items()}
        self._seed, self._running = seed, []
        self._poisoned = defaultdict(set)  # by pipeline, each message's partition and offset
        self._poisons = itertools.cycle((DIE, DIE_DECODING, DIE, POISON))
        self._intervals = itertools.cycle(("1s", "2s"))

    def run(self, faults, messages, rate, tell=lambda _: None, kinds=None):
        """Sends at least `messages` to each input, and returns the audit."""
        for topic in self._inputs:
            self.kafka.create(topic, PARTITIONS)
        self._define()
        self._share = messages // faults
        self._traffic = traffic = Traffic(
            self.kafka, {topic: each.messages(self._seed) for topic, each in self._inputs.items()}, rate
        )
        with self.deployment:
            self.join()
            self.join()
            traffic.start()
            try:
                for number, fault in enumerate(self._schedule(kinds or FAULTS, faults), 1):
                    traffic.allowed = max(traffic.allowed, number * messages // faults)
                    self._await_progress()
                    time.sleep(self._chance.uniform(0, 0.5))
                    tell(f"fault {number}: {fault.__name__.replace('_', ' ')}, {traffic.sent:,} sent")
                    fault(self)
                    self.faults[fault.__name__] += 1
            finally:
                traffic.finish()
            caught_up(self.kafka, self.deployment)
            incidents = self._stop_once_grouped()
        audits = (
            audit(self.kafka, self.deployment, name, self._poisoned[name]) for name in self._pipelines()
        )
        return sum(audits, incidents)

    def _pipelines(self):
        return {
            name: settings | {"topic": topic}
            for topic, workload in self._inputs.items()
            for name, settings in workload.pipelines.items()
        }

    def _define(self):
        """Each time with another setting that has no bearing on the output."""
        kafka = {"session_timeout": f"{SESSION_SECONDS}s", "snapshot_interval": next(self._intervals)}
        self.deployment.define(self._pipelines(), **kafka)

    def _stop_once_grouped(self):
        """Returns the audit of the incidents, as they were before the workers began to stop."""
        deadline = time.monotonic() + PATIENCE
        while not (result := audit_incidents(self.kafka, self.deployment.app)).clean:
            if time.monotonic() > deadline:
                break
            time.sleep(0.5)
        for worker in self._running:
            worker.stop()
        return result

    def _schedule(self, kinds, count):
        """Every kind comes once before any comes again."""
        rounds = (self._chance.sample(kinds, len(kinds)) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(rounds), count)

    def _await_progress(self):
        def committed():
            assert all(worker.alive for worker in self._running), "a worker died by itself"
            return [self.kafka.committed(self.deployment.app, topic) for topic in self._inputs]

        before = committed()
        until(lambda: committed() != before, "the group to commit")

    def _victim(self):
        self._chance.shuffle(self._running)
        return self._running[-1]

    def _replace(self, worker):
        worker.kill()
        self._running.remove(worker)
        self.join()

    def _topic(self, role):
        return f"{self.deployment.app}.{self._chance.choice(list(self.deployment.topology.pipelines))}.{role}"

    def _set_off(self, fault):
        worker = self._victim()
        worker.trigger(fault)
        until(lambda: worker.triggered(fault), fault)
        return worker

    def _transact(self, commit):
        producer = self.kafka.producer(**{"transactional.id": f"{self.deployment.app}.extra"})
        producer.init_transactions(PATIENCE)
        for _ in range(3):
            producer.begin_transaction()
            for topic, messages in self._extra.items():
                for key, value in itertools.islice(messages, 40):
                    producer.produce(topic, value, key)
            producer.flush(PATIENCE)
            (producer.commit_transaction if commit else producer.abort_transaction)(PATIENCE)

    def join(self):
        if len(self._running) == PARTITIONS:
            self.leave()
        self._running.append(self.deployment.start(triggers=["short-strides", *self._triggers]))

    def leave(self):
        if len(self._running) == 1:
            self.join()
        self._victim().stop()
        self._running.pop()

    def sigterm(self):
        self._victim().stop()
        self._replace(self._running[-1])

    def kill(self):
        self._replace(self._victim())

    def kill_within_a_snapshot(self):
        worker = self._set_off(self._chance.choice(("die-after-chunk", "die-after-manifest")))
        assert worker.exit_status() == -signal.SIGKILL
        self._replace(worker)

    def pause_past_the_session(self):
        if len(self._running) == 1:
            self.join()
        worker = self._victim()
        worker.says("assigned")
        worker.signal(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + 1)
        self._await_progress()
        worker.signal(signal.SIGCONT)

    def restart_the_broker(self):
        self._chance.choice((self._broker.stop, self._broker.kill))()
        self._broker.start()

    def reject_outputs(self):
        topic = self._topic("scores")
        self.kafka.configure(topic, max_message_bytes=80)
        until(
            lambda: any(f"write to {topic}" in each.get("/readyz")[1] for each in self._running), "rejections"
        )
        if self._chance.random() < 0.5:
            self.kill()
        self.kafka.configure(topic, max_message_bytes=2**20)

    def abort_transactions(self):
        self._transact(commit=False)

    def leave_offset_gaps(self):
        self._transact(commit=True)

    def corrupt_a_snapshot(self):
        met = self.deployment.logs().count("is damaged")
        worker = self._set_off("damage-chunk")
        assert worker.exit_status() == -signal.SIGKILL
        self._replace(worker)
        until(
            lambda: self._triggers or self.deployment.logs().count("is damaged") > met, "the damage to be met"
        )

    def compact_the_state(self):
        topic = self._topic("state")

        def removed():
            return self.kafka.ends(topic)[0] - sum(1 for _ in self.kafka.read(topic, 0))

        before = removed()
        self.kafka.configure(topic, segment_ms=200, min_cleanable_dirty_ratio=0, delete_retention_ms=500)
        until(lambda: removed() > before, "compaction")
        self.kill()

    def hang_up(self):
        self._reloading([worker := self._victim()], lambda: worker.signal(signal.SIGHUP))

    def rewrite_the_topology(self):
        self._reloading(self._running, self._define)

    def _reloading(self, workers, cause):
        def counts():
            return [worker.log.count("applying the topology") for worker in workers]

        for worker in workers:
            worker.says("metrics and health")  # by then it has read the file, and handles signals
        before = counts()
        cause()
        until(lambda: all(map(int.__gt__, counts(), before)), "the topology to be applied")

    def leave_a_backlog(self):
        """No worker runs for a while. One of the next two is killed while they work it off."""
        for worker in self._running:
            worker.kill()
        self._running.clear()
        self._traffic.allowed = self._traffic.sent + 2 * self._share
        until(lambda: self._traffic.sent >= self._traffic.allowed, "the backlog")
        self.join()
        self.join()
        self._await_progress()
        self.kill()

    def give_feedback(self):
        """As the console would: mutes that end by themselves, and a rule. A worker dies just then."""
        chance, until_ms = self._chance, int(1000 * (time.time() + self._chance.uniform(2, 20)))
        entities = [f"{name}-{at}" for name in ("shop", "web") for at in chance.sample(range(12), 6)]
        records = {MUTE + it: Mute(it, until_ms) for it in [*entities, "de", "fr"]}
        for name, settings in self.deployment.topology.pipelines.items():
            if settings.kind == "records":
                large = Rule(False, [Range(("amount",), chance.uniform(1e5, 6e5))], ["a"], longest_burst=8)
                fields = [("amount",), ("seconds",), ("items",)]
                rule_set = RuleSet(FORMAT, [replace(large, name="large")], [], {"": []}, fields)
                records[RULES + name] = LiveRules({"kind": "records", "key": settings.key}, rule_set)
        messages = [(key.encode(), msgspec.json.encode(it)) for key, it in records.items()]
        self.kafka.send(f"{self.deployment.app}.feedback", messages)
        time.sleep(chance.uniform(0.3, 1.5))
        self.kill()

    def send_poison(self):
        """To one pipeline. Workers are replaced as they die, until the message is a dead letter."""
        fault, app, pipelines = next(self._poisons), self.deployment.app, self._pipelines()
        routed = [name for name in pipelines if any(self.kafka.ends(f"{app}.{name}.routed").values())]
        fault = fault if routed or fault != DIE_DECODING else DIE
        name = self._chance.choice(routed if fault == DIE_DECODING else list(pipelines))
        topic, places, producer = pipelines[name]["topic"], [], self.kafka.producer()
        key, value = next(self._extra[topic])
        found_before = self.deployment.logs().count("goes to the dead letters")
        producer.produce(
            topic,
            value,
            key,
            headers={"fault": fault % name.encode()},
            on_delivery=lambda _, sent: places.append((sent.partition(), sent.offset())),
        )
        assert producer.flush(PATIENCE) == 0
        self._poisoned[name].update(places)

        def is_found():
            return self.deployment.logs().count("goes to the dead letters") > found_before

        def dead():
            return [worker for worker in self._running if not worker.alive]

        for _ in range(12):
            until(lambda: dead() or is_found(), "the poison", 5 * PATIENCE)  # it may lie behind a backlog
            for worker in dead():
                assert worker.exit_status() == -signal.SIGKILL, worker.log
                self._replace(worker)
            if is_found():
                return
        raise AssertionError("the poison message goes on killing workers")


FAULTS = (
    Chaos.kill,
    Chaos.kill_within_a_snapshot,
    Chaos.sigterm,
    Chaos.pause_past_the_session,
    Chaos.join,
    Chaos.leave,
    Chaos.restart_the_broker,
    Chaos.reject_outputs,
    Chaos.abort_transactions,
    Chaos.leave_offset_gaps,
    Chaos.corrupt_a_snapshot,
    Chaos.compact_the_state,
    Chaos.hang_up,
    Chaos.rewrite_the_topology,
    Chaos.leave_a_backlog,
    Chaos.give_feedback,
    Chaos.send_poison,
)
