"""The public sets of labelled series, and how alerts on them are scored."""

import csv
import json
from typing import NamedTuple

import duckdb
import numpy as np

SETS = "web", "cloud", "nab", "skab"
FOLDS = 3
ONE_INCIDENT = 30  # labels within so many rows of each other
_WEIGHTS = {"web": 1.0, "cloud": 0.4, "nab": 0.4, "skab": 0.2}
_SKAB_TRAINING_ROWS = 400  # its leaderboard trains on so many rows of each file
_NAB_FALSE_ALARM = 0.11


class Series(NamedTuple):
    name: str
    millis: np.ndarray
    values: np.ndarray  # a column for each field
    labels: np.ndarray  # for each row. In NAB, the number of its window, from 1


def load(data, name):
    if name in ("web", "cloud"):
        return [_parquet(path) for path in sorted((data / "incidents" / name).glob("*.parquet"))]
    if name == "skab":
        return [
            _skab(path) for path in sorted(data.glob("series/skab/*/*.csv")) if path.stem != "anomaly-free"
        ]
    windows = json.loads((data / "series/nab/windows.json").read_text())
    return [_nab(data / "series/nab" / file, spans) for file, spans in windows.items()]


def in_folds(files, folds):
    """A set's files are dealt into the folds in the order of their names."""
    return [file for at, file in enumerate(files) if at % FOLDS in folds]


def _parquet(path):
    query = "select epoch_ms(time), value::double, label from read_parquet(?)"
    millis, values, labels = duckdb.execute(query, [str(path)]).fetchnumpy().values()
    return Series(path.stem, millis, np.ma.filled(values, np.nan)[:, None], np.ma.filled(labels, 0))


def _table(path, delimiter=","):
    with path.open(newline="") as file:
        rows = np.array(list(csv.reader(file, delimiter=delimiter))[1:])
    return _millis(rows[:, 0]), rows[:, 1:].astype(float)


def _millis(stamps):
    return np.asarray(stamps).astype("datetime64[ms]").astype(np.int64)


def _skab(path):
    millis, table = _table(path, ";")
    return Series(f"{path.parent.name}/{path.stem}", millis, table[:, :8], table[:, 8] > 0)


def _nab(path, windows):
    millis, values = _table(path)
    labels = np.zeros(len(millis), int)
    for number, ends in enumerate(windows, 1):
        first, last = (np.argmax(millis == it) for it in _millis(ends))
        labels[first : last + 1] = number
    return Series(path.stem, millis, values, labels)


def rows_of(alerts):
    """Those at which they fired, and those at which they resolved."""
    return [
        np.array([it.offset for it in alerts if it.status == status], int)
        for status in ("firing", "resolved")
    ]


def tally(name, series, opened, resolved):
    """Counts that add up over files. It takes the rows at which incidents opened and resolved."""
    return np.array(
        {"nab": _nab_tally, "skab": _skab_tally}.get(name, _incident_tally)(series, opened, resolved), float
    )


def figure(name, counts):
    """In percent: NAB's score in its standard profile, or else F1."""
    right, wanted, raised = counts[:3]
    return 50 * (right / wanted + 1) if name == "nab" else 200 * right / (wanted + raised)


def weighted_figure(counts):
    """What tuning maximises, given each set's counts."""
    return sum(_WEIGHTS[name] * figure(name, of_set) for name, of_set in counts.items())


def report(name, counts):
    """The figure, and the counts behind it."""
    right, wanted, raised = counts[:3]
    if name == "nab":
        remark = f"{wanted:.0f} windows, and {raised:.0f} incidents outside them"
    elif name == "skab":
        false_rate = (raised - right) / (counts[3] - wanted)
        remark = f"false alarm rate {false_rate:.1%}, missed {1 - right / wanted:.1%}"
    else:
        remark = f"caught {right:.0f} of {wanted:.0f} incidents with {raised:,.0f} pages"
    return f"{figure(name, counts):5.1f}  {remark}"


def _incident_tally(series, opened, _):
    """Incidents caught, incidents, and pages. A second page for an incident counts against it.

    Labels within 30 rows of each other are one incident. A page catches it from 2 rows before it to 10 after.
    The first 15% of the rows do not count, nor do pages for incidents that began in them.
    """
    start = int(0.15 * len(series.labels))
    return count_incidents(np.flatnonzero(series.labels), opened, ONE_INCIDENT, (2, 10), start)


def count_incidents(labelled, opened, within, margins, start):
    """Incidents caught, incidents, and pages, by rows or by seconds."""
    firsts = labelled[np.diff(labelled, prepend=-np.inf) > within]
    lasts = labelled[np.diff(labelled, append=np.inf) > within]
    pages = opened[opened >= start, None]
    hits, counted = (firsts - margins[0] <= pages) & (pages <= lasts + margins[1]), firsts >= start
    return hits[:, counted].any(axis=0).sum(), counted.sum(), len(pages) - hits[:, ~counted].any(axis=1).sum()


def _skab_tally(series, opened, resolved):
    """Faulty rows with an open incident, faulty rows, rows with an open incident, and rows."""
    rows = np.arange(_SKAB_TRAINING_ROWS, len(series.labels))
    is_open = np.searchsorted(opened, rows, "right") > np.searchsorted(resolved, rows, "right")
    return (is_open & series.labels[rows]).sum(), series.labels[rows].sum(), is_open.sum(), len(rows)


def _nab_tally(series, opened, _):
    """The raw score, windows, and false alarms. Early in a window earns most, and just after costs least."""
    labels = series.labels
    probation = min(int(0.15 * len(labels)), 750)
    opened, spans = (
        opened[opened >= probation],
        [np.flatnonzero(labels == it + 1)[[0, -1]] for it in range(labels.max())],
    )
    score, false = 0.0, opened[labels[opened] == 0]
    for first, last in (span for span in spans if span[1] >= probation):
        inside = opened[(first <= opened) & (opened <= last)]
        score += (
            np.tanh(2.5 * (last + 1 - inside[0]) / (last + 1 - first)) / np.tanh(2.5) if len(inside) else -1
        )
    for row in false:
        since = [(row - last) / (last - first) for first, last in spans if last < row][-1:]
        score -= _NAB_FALSE_ALARM * (np.tanh(2.5 * since[0]) if since and since[0] <= 3 else 1)
    return score, len(spans), len(false)
