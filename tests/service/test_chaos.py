import pytest

from tests.support.chaos import Chaos

pytestmark = pytest.mark.slow

# Other tests have each of the rest, and the long run has all.
KINDS = [
    Chaos.kill,
    Chaos.pause_past_the_session,
    Chaos.restart_the_broker,
    Chaos.abort_transactions,
    Chaos.compact_the_state,
    Chaos.rewrite_the_topology,
    Chaos.leave_a_backlog,
    Chaos.give_feedback,
]


@pytest.mark.timeout(600)
def test_one_fault_after_another_leaves_the_output_as_the_engine_gives_it(own_broker, tmp_path):
    chaos = Chaos(own_broker, tmp_path, seed=1)
    try:
        result = chaos.run(faults=len(KINDS), messages=6_000, rate=1_000, kinds=KINDS)
    finally:
        print(chaos.deployment.logs())

    assert result.clean, result
    assert len(chaos.faults) == len(KINDS)
    assert result.scores > 35_000 and result.alerts and result.dead_letters and result.routed >= 15_000
    assert result.windows and result.silences and result.incidents and result.merged and result.feedback
