import pytest

from tests.support.chaos import FAULTS, Chaos


@pytest.mark.timeout(600)
def test_every_kind_of_fault_leaves_the_output_as_the_engine_gives_it(own_broker, tmp_path):
    chaos = Chaos(own_broker, tmp_path, seed=1)
    try:
        result = chaos.run(faults=len(FAULTS), messages=24_000, rate=1_000)
    finally:
        print(chaos.deployment.logs())

    assert result.clean, result
    assert len(chaos.faults) == len(FAULTS)
    assert result.scores > 70_000 and result.alerts and result.dead_letters and result.routed >= 24_000
