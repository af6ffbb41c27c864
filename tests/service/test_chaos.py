import pytest

from tests.support.chaos import FAULTS, Chaos


@pytest.mark.timeout(600)
def test_every_kind_of_fault_leaves_the_output_as_the_engine_gives_it(own_broker, tmp_path):
    chaos = Chaos(own_broker, tmp_path, seed=1)
    kinds = [each for each in FAULTS if each is not Chaos.send_poison]  # slow, and test_poison.py has it
    try:
        result = chaos.run(faults=len(kinds), messages=12_000, rate=1_000, kinds=kinds)
    finally:
        print(chaos.deployment.logs())

    assert result.clean, result
    assert len(chaos.faults) == len(kinds)
    assert result.scores > 70_000 and result.alerts and result.dead_letters and result.routed >= 30_000
    assert result.windows and result.silences and result.incidents and result.merged and result.feedback
