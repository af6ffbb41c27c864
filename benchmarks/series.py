"""The default alerts of `kind: metrics` on public labelled series: one pipeline for each file."""

import argparse
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import series_sets
from stream_ad import Stream
from stream_ad.kinds.metrics import kind
from stream_ad.kinds.metrics.parameters import Parameters
from tests.support.clean_streams import messages


def alerts_on(series, tuned=Parameters()):  # noqa: B008 (immutable)
    """The rows at which alerts fired and resolved: all that a user gets, those of blindness too."""
    # The tuned numbers are no setting, so no topology can pass them.
    with patch.object(kind, "SeriesScorer", partial(kind.SeriesScorer, tuned=tuned)):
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
        print(f"{name:6}{series_sets.report(name, counts)}", flush=True)


if __name__ == "__main__":
    main()
