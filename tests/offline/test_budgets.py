"""The table of budget against alerts, checked by replaying with each budget."""

import random
import re

import pytest

from stream_ad.offline import budgets, job
from tests.support import logs
from tests.support.commands import json_lines, payments, stream_ad, write_lines


def table(summary):
    """The cells after each budget."""
    lines = summary[summary.index("  Budget ") :].splitlines()[1:]
    rows = (re.split(r" {2,}", it.strip()) for it in lines if it.startswith("  ") and "{" not in it)
    return {budget: cells for budget, *cells in rows}


def frauds():
    rows, dice = payments(2000, fault_at=None), random.Random(0)
    for row in dice.sample(rows[300:], 40):
        row |= {"fraud": 1, "amount": row["amount"] + 5 * 10 ** dice.uniform(0, 2)}
    return rows


def fleet():
    """With faults of many sizes, a storm, a silence and a limit."""
    dice, rows = random.Random(0), []
    for minute in range(260):
        for host in range(8 - (minute > 200)):
            fault = 30 * (minute == 150) + (host + 1) * (120 <= minute - 12 * host < 124)
            load = dice.gauss(50, 1) + fault
            rows.append(
                {"at": 1_772_323_200 + 60 * minute, "host": f"h{host}", "load": load, "fraud": fault > 0}
            )
    return rows


def log_lines():
    lines = [it.decode() for it in logs.ordinary(1500)]
    for at, level in ((900, "INFO"), (1100, "WARN"), (1300, "ERROR")):
        lines[at] = logs.line(at, f"Ledger {level.lower()}ish went astray", level).decode()
    return [{"message": line, "fraud": "Ledger" in line} for line in lines]


CASES = {
    "records": (frauds, "--kind records --key shop --time at"),
    "untimed records": (frauds, "--kind records --ignore at --set alerts.direction=up"),
    "metrics": (fleet, "--kind metrics --key host --time at --set alerts.limits.load.above=75"),
    "windows": (frauds, "--kind metrics --time at --set window={every:~3m,mean:~amount}"),
    "logs": (log_lines, "--kind logs"),
}


@pytest.fixture
def replay(tmp_path):
    def replay(rows, *flags):
        result = stream_ad("replay", write_lines(tmp_path / "in.jsonl", rows), *flags)
        assert result.status == 0, result.err
        return result.out

    return replay


@pytest.mark.parametrize("case", CASES)
def test_a_pasted_budget_gives_its_row(replay, tmp_path, monkeypatch, case):
    monkeypatch.setattr(job, "BATCH_SIZE", 700)
    rows, flags = CASES[case][0](), [it.replace("~", " ") for it in CASES[case][1].split()]
    flags += ["--label", "fraud", "--scores", tmp_path / "s", "--alerts", tmp_path / "a"]
    promised = table(replay(rows, *flags))
    promised.pop("default", None)
    assert len(promised) >= 5 and len({cells[1] for cells in promised.values()}) > 1
    for budget, cells in promised.items():
        again = table(replay(rows, *flags, "--set", f"alerts.false_alarms={budget}"))
        figures = [it for it in cells if it != "<- in force"]
        assert again[budget] == [*figures, "<- in force"]
        flagged = [it for it in json_lines((tmp_path / "s").read_text()) if it["anomaly"]]
        fired = [it for it in json_lines((tmp_path / "a").read_text()) if it["status"] == "firing"]
        assert figures[:2] == [str(len(fired)), str(len(flagged))]
        if case != "windows":
            caught = sum(rows[it["offset"]]["fraud"] for it in flagged)
            assert figures[2:4] == [str(caught), str(len(flagged) - caught)]


def test_rates_need_times_and_caught_needs_labels(replay):
    timed = replay(frauds(), "--kind", "records", "--ignore", "fraud")
    untimed = table(replay(frauds(), "--kind", "records", "--ignore", "fraud", "--ignore", "at"))
    assert {"1/week", "1/day", "0.001"} < set(table(timed)) and "Caught" not in timed
    assert table(timed)["default"][-1] == untimed["1e-4"][-1] == "<- in force"
    assert not [budget for budget in untimed if "/" in budget]


@pytest.mark.parametrize(
    ("setting", "name"),
    [("top_percent=2", "top 2%"), ("false_alarms=3/day", "3/day"), ("false_alarms=1/1000", "0.001")],
)
def test_any_budget_in_force_has_one_row(replay, setting, name):
    rows = table(replay(frauds(), "--kind", "records", "--set", f"alerts.{setting}"))
    assert [budget for budget, cells in rows.items() if "<- in force" in cells] == [name]


def test_the_line_to_paste_is_a_setting_that_catches_more(replay, tmp_path):
    summary = replay(frauds(), "--label", "fraud", "--kind", "records", "--set", "alerts.false_alarms=1e-30")
    line = summary.splitlines()[-1].strip()
    (tmp_path / "t.yaml").write_text(f"app: a\npipelines:\n  p:\n    topic: t\n    time: at\n    {line}\n")
    budget = re.fullmatch(r"alerts: \{false_alarms: (.+)\}", line)[1]
    pasted = table(replay(frauds(), "--label", "fraud", "--topology", tmp_path / "t.yaml"))
    assert pasted[budget] == [*table(summary)[budget], "<- in force"]
    assert int(pasted[budget][2]) > int(table(summary)["1e-30"][2])


def test_alerts_that_cost_too_much_to_count_are_marked_as_a_lower_bound(replay, monkeypatch):
    flags = ("--label", "fraud", "--kind", "records", "--set", "alerts.resolve_after=1")
    exact = table(replay(frauds(), *flags))["0.01"]
    monkeypatch.setattr(budgets, "FREE_WORK", 100)
    summary = replay(frauds(), *flags)
    alerts, *others = table(summary)["0.01"]
    assert alerts.endswith("+") and int(alerts[:-1]) < int(exact[0]) and others == exact[1:]
    assert "+ means at least" in summary
