import math

import pytest

from stream_ad.errors import UserError
from stream_ad.topology.loading import load_topology


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "t.yaml").write_text(f"app: a\npipelines:\n  p:\n    topic: t\n    warm_up: {text}\n")
        return load_topology(tmp_path / "t.yaml").pipelines["p"].warm_up

    return load


@pytest.mark.parametrize(
    ("text", "history", "messages", "alerts"),
    [
        ("", math.inf, None, 3_600),
        ("2h", 7_200, None, 0),
        ("5000", math.inf, 5_000, 0),
        ("all", math.inf, None, 0),
        ("none", 0, None, 0),
        ("{alerts: all}", math.inf, None, math.inf),
        ("{history: 1d, messages: 9, alerts: 5m}", 86_400, 9, 300),
    ],
)
def test_only_the_default_lets_recent_history_alert_unasked(load, text, history, messages, alerts):
    settings = load(text)
    assert (settings.history_seconds, settings.messages, settings.alert_seconds) == (
        history,
        messages,
        alerts,
    )


@pytest.mark.parametrize("text", ["off", "true", "-5", "{history: 7}", "{alerts: yes}"])
def test_what_could_mean_two_things_is_refused(load, text):
    with pytest.raises(UserError, match=r"t.yaml:5: pipelines.p.warm_up.*such as 12h or 7d"):
        load(text)
