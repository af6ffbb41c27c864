"""The default alerts on two Kubernetes clusters with injected faults, with a key for each pod.

Nothing in the first 70 minutes counts. The quiet hours begin half an hour after the last fault.
"""

import argparse
import csv
from collections import Counter
from datetime import datetime
from pathlib import Path

import duckdb

from stream_ad import Stream

_NAMED_WITHIN = -60, 330  # seconds from a CPU fault's injection


def tally(path):
    found = duckdb.execute("select * replace (epoch(time)::bigint as time) from read_parquet(?)", [str(path)])
    names = [column[0] for column in found.description]
    rows = [dict(zip(names, row, strict=True)) for row in found.fetchall()]
    result, start = Stream(kind="metrics", key="pod", time="time").score(rows), rows[0]["time"] + 70 * 60
    with path.with_suffix(".faults.csv").open() as file:
        faults = [
            it | {"time": datetime.fromisoformat(it["time"]).timestamp()} for it in csv.DictReader(file)
        ]
    quiet, faults = faults[-1]["time"] + 1800, [it for it in faults if it["time"] > start]
    alerts = [
        (rows[it.offset]["time"], it.keys[:3] or [it.key]) for it in result.alerts if it.status == "firing"
    ]
    counts = Counter(faults=len(faults))
    for fault in (it for it in faults if it["fault"].startswith("cpu")):
        first, last = (fault["time"] + it for it in _NAMED_WITHIN)
        counts["CPU faults"] += 1
        counts["with their pod named"] += any(
            first <= at <= last and fault["pod"] in pods for at, pods in alerts
        )
    incidents = {it.id: datetime.fromisoformat(it.started_at).timestamp() for it in result.incidents}
    for name, times in (("alerts", [at for at, _ in alerts]), ("incidents", incidents.values())):
        counts[name] = sum(at > start for at in times)
        counts[f"{name} in the quiet hours"] = sum(at > quiet for at in times)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    total = Counter()
    for path in sorted((parser.parse_args().data / "incidents/fleet").glob("*.parquet")):
        total.update(tally(path))
    print(*(f"{count:4} {name}" for name, count in total.items()), sep="\n")


if __name__ == "__main__":
    main()
