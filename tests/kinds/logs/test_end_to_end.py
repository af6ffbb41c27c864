import json
import runpy
from pathlib import Path

from tests.support.commands import json_lines, stream_ad
from tests.support.logs import line, ordinary
from tests.support.shop import Shop

TOPOLOGIES = Path(__file__).parents[3] / "topologies"


def test_the_example_and_demo_story_catch_the_bad_release_once(tmp_path, capsys):
    runpy.run_path(str(TOPOLOGIES / "logs.py"), run_name="__main__")
    (sample := tmp_path / "logs.jsonl").write_text(capsys.readouterr().out)
    result = stream_ad(
        "replay", sample, "--topology", TOPOLOGIES / "logs.yaml", "--alerts", tmp_path / "alerts"
    )
    alerts = json_lines((tmp_path / "alerts").read_text())
    firing, resolved = (alert for alert in alerts if "currency table is empty" in alert["summary"])
    assert firing["labels"] == {"service": "order-api"} and resolved["cause"] == "recovered"
    later = [alert for alert in alerts if alert["started_at"] > "2026-03-03"]
    assert result.status == 0 and later == [firing, resolved]


def test_a_worker_remembers_raw_lines_across_a_restart_and_alerts_on_a_new_error(broker, unique, tmp_path):
    with Shop(tmp_path, broker, unique) as shop:
        shop.pipelines(p={"kind": "logs", "alerts": {}})
        shop.create()
        shop.send_values(*ordinary(4000), b"\x00\x01")
        shop.work()
        shop.send_values(
            *ordinary(500, 4000), line(4500, "Ledger is unbalanced\n\tat shop.Ledger.post", "ERROR")
        )
        shop.work()

        result = shop.audit()
        assert (result.scores, result.dead_letters, result.alerts) == (4501, 1, 1)
        [alert] = shop.output("alerts")
        assert json.loads(alert.value())["summary"] == "new ERROR message: Ledger is unbalanced"
