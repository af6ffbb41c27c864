"""The default alerts of `kind: metrics` on public labelled series: one pipeline for each file."""

import argparse
from pathlib import Path

from benchmarks import series_sets
from stream_ad import Stream
from tests.support.clean_streams import messages


def alerts_on(series):
    """The rows at which incidents opened, and those at which they resolved."""
    stream, rows = Stream(kind="metrics", time="at"), messages(series.values, series.millis / 1000)
    alerts = [
        alert for at in range(0, len(rows), 8192) for alert in stream.score(rows[at : at + 8192]).alerts
    ]
    return series_sets.rows_of(alerts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("sets", nargs="*", default=series_sets.SETS)
    arguments = parser.parse_args()
    for name in arguments.sets:
        files = series_sets.load(arguments.data, name)
        counts = sum(series_sets.tally(name, series, *alerts_on(series)) for series in files)
        right, wanted, raised = counts[:3]
        if name == "nab":
            remark = f"{wanted:.0f} windows, and {raised:.0f} incidents outside them"
        elif name == "skab":
            false_rate = (raised - right) / (counts[3] - wanted)
            remark = f"false alarm rate {false_rate:.1%}, missed {1 - right / wanted:.1%}"
        else:
            remark = f"caught {right:.0f} of {wanted:.0f} incidents with {raised:.0f} pages"
        print(f"{name:6}{series_sets.figure(name, counts):5.1f}  {remark}", flush=True)


if __name__ == "__main__":
    main()
