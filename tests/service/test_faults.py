import socket

import pytest

from stream_ad.cli.main import main
from tests.support.broker import free_port
from tests.support.sabotage import POISON
from tests.support.workers import Deployment, until

pytestmark = pytest.mark.slow


def skip(shop, capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["skip", str(shop.path), *map(str, arguments)])
    return end.value.code, "".join(capsys.readouterr())


def test_exceptions_are_dead_letters_until_too_many_in_a_row_halt_one_pipeline_on_one_partition(shop, capsys):
    shop.create(partitions=2)
    shop.pipelines(p={}, other={})
    poison = b'{"amount":1,%s}' % (POISON % b"p")
    shop.send(396, partition=0)
    shop.send_values(poison, partition=0)
    shop.send(300, partition=0)
    shop.send_values(*[poison] * 4, partition=0)
    shop.send(700, partition=0)
    for _ in range(2):  # a restart halts at the same place, and stays up
        worker = shop.start()
        worker.says("--pipeline p --partition 0 --offset 700")
        shop.send(300, partition=0)
        shop.send(300, partition=1)
        until(
            lambda: shop.kafka.committed(shop.app, shop.topic) == shop.kafka.ends(shop.topic) | {0: 700},
            "commits",
        )
        until(
            lambda: len(shop.output("scores", "other")) == sum(shop.kafka.ends(shop.topic).values()), "scores"
        )
        halt = f"p/0: halted by a fault at offset 700 of {shop.topic}\n"
        assert (worker.get("/healthz"), worker.get("/readyz")) == ((200, halt), (503, halt))
        assert worker.metric("halted") == worker.metric("halted", pipeline="p", partition="0") == 1
        assert "ZeroDivisionError" in worker.log and "hunter2" not in worker.log + worker.get("/metrics")[1]
        worker.stop()

    worker = shop.start()
    worker.says("halted")
    status, said = skip(shop, capsys, "--pipeline", "p", "--partition", 0, "--offset", 699)
    assert (status, said) == (2, "error: partition 0 of p has halted at offset 700, not 699\n")
    assert skip(shop, capsys, "--pipeline", "other", "--partition", 0, "--offset", 700)[0] == 2
    assert skip(shop, capsys, "--pipeline", "p", "--partition", 0, "--offset", 700)[0] == 0
    shop.settle()
    worker.kill()  # the next worker replays across the skip
    shop.send(300, partition=0)
    assert "halted" not in shop.work().log

    automatic = [(0, offset, "scoring_error") for offset in (396, 697, 698, 699)]
    assert shop.letters() == [*automatic, (0, 700, "skipped")]
    assert shop.audit("p", skipped=[letter[:2] for letter in shop.letters()]).dead_letters == 5
    assert shop.audit("other").repeats == 0


def test_a_broker_that_is_down_gets_one_line_and_the_password_none(tmp_path):
    login = tmp_path / "client.properties"
    login.write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=u\nsasl.password=hunter2"
    )
    with Deployment(tmp_path, f"127.0.0.1:{free_port()}", "down") as deployment:
        deployment.define({"p": {"topic": "in"}})
        worker = deployment.start("--kafka-config", str(login))
        worker.says("connection refused; trying again")
        with pytest.raises(TimeoutError):
            until(lambda: len(worker.log.splitlines()) > 2, "another line", seconds=2.5)
        assert (worker.get("/healthz")[0], worker.get("/readyz")) == (200, (503, "waiting for Kafka\n"))
        assert "hunter2" not in worker.log + worker.get("/metrics")[1]
        worker.stop()


@pytest.mark.parametrize(
    ("mistake", "cause"), [("port", "cannot listen on"), ("state", "needs cleanup.policy=compact")]
)
def test_a_mistake_in_the_set_up_gets_one_line(shop, mistake, cause):
    shop.create()
    shop.kafka.create(f"{shop.app}.p.state")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = shop.start("--port", str(taken.getsockname()[1] if mistake == "port" else 0))
        assert worker.exit_status() == 2
    assert cause in worker.log.splitlines()[-1]
