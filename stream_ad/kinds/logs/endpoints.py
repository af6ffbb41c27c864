"""Finds the endpoints of an access log that have begun to fail or to be slow.

Each has a Bernoulli CUSUM for either. A request is slow if it takes well over the endpoint's 90th percentile,
so the unit of a duration does not matter, and neither does the shape of their distribution.
"""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from stream_ad import limits
from stream_ad.inputs.access_logs import Request
from stream_ad.kernels import Floats, Ints, Record, Records, kernel, record_dtype
from stream_ad.kinds.logs.rates import FAULT_ACCEPTED_AFTER, LATELY
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.stats import recurrence
from stream_ad.stats.calendar import SECOND
from stream_ad.stats.recurrence import CHANCE_PEAK, FAULT_SIZE, RUNS

FAILING, SLOW = range(2)

_ID = re.compile(r"(?!v\d\Z).*\d")
_DEPTH, _BRANCHES = 6, 64  # a path's further segments are dropped, and further names in one place are ids
_FEWEST, _YOUNG, _MEMORY = 50, 512, 2**16  # requests of an endpoint
_LEAST_SHARES = (0.005, 0.02)  # that are taken to fail, and to be slow
_WEIGHTS = (1.0, 0.5)  # how much each matters
_LATELY_REQUESTS = 32
_RISE = 16.0  # the factor by which the odds may have grown
_SLOW = 1.5  # times the 90th percentile
_STALE = 8  # a run is over when it has missed so many of its bad requests

_CUSUM = record_dtype(
    runs=RUNS,
    requests="f8",  # outside of faults
    bad="f8",
    cusum="f8",
    peak="f8",
    run_requests="f8",
    run_bad="f8",
    run_weight="f8",  # of its bad requests
    last_moment="f8",
    good_in_a_row="f8",
    run_from="f8",  # by the requests of its key
)
_ENDPOINT = record_dtype(
    cusums=(_CUSUM, 2),
    timed="f8",
    quantile="f8",  # of the durations
    shortest="f8",  # above zero
    seen="f8",
    failed_lately="f8",  # a share
    accepted_at=("f8", 2),
    used="i8",
)
FINDINGS = record_dtype(
    size=("f8", 2),
    ended=("f8", 2),  # the peak size of a run
    bad=("f8", 2),  # in the run, of so many requests
    among=("f8", 2),
    usual_share=("f8", 2),
    gap="f8",  # how many requests of the key come for each bad one
    usual_duration="f8",
    is_outage="?",  # it failed, as most of its key's requests do
    is_accepted=("i1", 2),
)


def subject_for(endpoint: str, which: int) -> str:
    return f"{('failing', 'slow')[which]} endpoint {endpoint}"


class _Requests(NamedTuple):
    lines: Ints
    rows: Ints
    key_rows: Ints  # of all the key's requests together, for their count and their median
    statuses: Ints
    durations: Floats
    times: Floats


class Endpoints(Stateful):
    optional = True
    table = stored("table", np.zeros(0, _ENDPOINT))
    generation = stored("generation", 0)  # counts the calls of `maintain`

    def __init__(self, fingerprint: Fingerprint, learning: bool) -> None:
        super().__init__(fingerprint)
        self._learning = learning
        self._rows: dict[tuple[str, str], int] = {}  # by key and endpoint
        self._routes: set[str] = set()  # with their beginnings
        self._branches: Counter[str] = Counter()

    def score(
        self, requests: list[Request | None], keys: list[str | None], times: Floats
    ) -> tuple[Records, dict[int, str]]:
        """Each line's FINDINGS, and the endpoints by line."""
        found, names, columns = np.zeros(len(requests), FINDINGS), {}, []
        for at, request in enumerate(requests):
            # Redirects and refusals are quick, and scanners make up paths for them.
            if request and not 300 <= request.status < 500:
                name = names[at] = f"{request.method} {self._route(request.path)}".lstrip()
                rows = self._row(keys[at] or "", name), self._row(keys[at] or "", "")
                columns.append((at, *rows, request.status, request.duration))
        if columns:
            if (missing := len(self._rows) - len(self.table)) > 0:
                self._keep(self.table, len(self.table) + missing)
            lines, own, of_keys, statuses, durations = map(np.array, zip(*columns, strict=True))
            served = _Requests(lines, own, of_keys, statuses, durations, times[lines])
            _score(self.table, served, self.generation, self._learning, found)
        return found, names

    def _route(self, path: str) -> str:
        route = ""
        for segment in filter(None, path.split("/", _DEPTH + 1)[: _DEPTH + 1]):
            if (longer := f"{route}/{segment}") not in self._routes:
                if self._branches[route] >= _BRANCHES or _ID.match(segment):
                    longer = f"{route}/*"
                else:
                    self._routes.add(longer)
                    self._branches[route] += 1
            route = longer
        return route or "/"

    def _row(self, key: str, name: str) -> int:
        return self._rows.setdefault((key, name), len(self._rows))

    def _keep(self, rows: Records, room: int) -> None:
        self.table = np.zeros(room, _ENDPOINT)  # zeros, or the padding would be random
        self.table[: len(rows)] = rows

    def maintain(self) -> None:
        """Forgets the endpoints unused for longest, when there are too many."""
        self.generation += 1
        if len(self._routes) > limits.LOG_ENDPOINTS:
            self._set_routes([])
        if len(self._rows) > limits.LOG_ENDPOINTS:
            order = np.lexsort((-self.table["seen"], -self.table["used"]))
            kept, names = np.sort(order[: limits.LOG_ENDPOINTS * 9 // 10]), list(self._rows)
            self._rows = {names[old]: new for new, old in enumerate(kept.tolist())}
            self._keep(self.table[kept], len(kept))

    def _set_routes(self, routes: list[str]) -> None:
        self._routes, self._branches = set(routes), Counter(it.rpartition("/")[0] for it in routes)

    def __len__(self) -> int:
        return sum(bool(name) for _, name in self._rows)

    def dump_shared(self) -> dict[str, Any]:
        return super().dump_shared() | {"names": list(self._rows), "routes": sorted(self._routes)}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._rows = {(key, name): row for row, (key, name) in enumerate(dumped["names"])}
        self._set_routes(dumped["routes"])


@kernel(allocates=False)
def _score(table: Records, requests: _Requests, generation: int, all_learn: bool, findings: Records) -> None:
    for at, line in enumerate(requests.lines):
        endpoint, key, found = table[requests.rows[at]], table[requests.key_rows[at]], findings[line]
        endpoint.used = key.used = generation
        endpoint.seen, key.seen = endpoint.seen + 1, key.seen + 1
        learning = all_learn or endpoint.seen <= _YOUNG  # or a frozen model would never watch a new one
        time, duration, failed = requests.times[at], requests.durations[at], requests.statuses[at] >= 500
        key.failed_lately += (failed - key.failed_lately) / _LATELY_REQUESTS
        found.is_outage = failed and key.failed_lately > 2 / 3
        _count(endpoint, key, FAILING, failed, time, learning, found)
        if learning and duration > 0 and not 0 < key.shortest <= duration:
            key.shortest = duration
        if not failed and not math.isnan(duration) and key.shortest:
            duration, found.usual_duration = max(duration, key.shortest), endpoint.quantile
            # Half the key's median too, since a change must matter beside what other requests take.
            is_slow = endpoint.timed >= _FEWEST and duration > _SLOW * endpoint.quantile + key.quantile / 2
            _count(endpoint, key, SLOW, is_slow, time, learning, found)
            if learning and endpoint.cusums[SLOW].cusum < CHANCE_PEAK:
                _follow_quantile(endpoint, duration, 0.9)
                _follow_quantile(key, duration, 0.5)
        for which in range(2):
            found.is_accepted[which] = 0 < key.accepted_at[which] > key.seen - LATELY


@kernel(allocates=False)
def _follow_quantile(row: Record, duration: float, share: float) -> None:
    """By stochastic approximation, on a logarithmic scale."""
    step = max(8 / (row.timed + 4), 0.005) * (share - (duration <= row.quantile))
    row.quantile = row.quantile * math.exp(step) if row.timed else duration
    row.timed += 1


@kernel(allocates=False)
def _count(
    endpoint: Record, key: Record, which: int, is_bad: bool, time: float, learning: bool, found: Record
) -> None:
    one = endpoint.cusums[which]
    share = max((one.bad + 2 * math.sqrt(one.bad) + 1) / (one.requests + 2), _LEAST_SHARES[which])
    step = math.log(_RISE) * is_bad - math.log1p((_RISE - 1) * min(share, 1.0))
    if not one.cusum:
        recurrence.begin_run(one.runs, time, learning)
        one.run_from = key.seen
    one.cusum = max(one.cusum + step, 0.0) if one.requests >= _FEWEST else 0.0
    one.peak, one.good_in_a_row = max(one.peak, one.cusum), 0 if is_bad else one.good_in_a_row + 1
    one.run_requests, one.run_bad = one.run_requests + 1, one.run_bad + is_bad
    # A stall of a moment slows many requests at once.
    if is_bad and (which == FAILING or abs(time - one.last_moment) >= SECOND):
        one.run_weight, one.last_moment = one.run_weight + _WEIGHTS[which], time
    if is_bad and one.cusum:
        found.size[which] = recurrence.run_size(one.runs, one.cusum, one.run_weight)
        found.bad[which], found.among[which] = one.run_bad, one.run_requests
        found.usual_share[which], found.gap = (
            one.bad / one.requests,
            (key.seen - one.run_from + 1) / one.run_bad,
        )
    if learning and one.peak > FAULT_SIZE and abs(time - one.runs.began_at) > FAULT_ACCEPTED_AFTER:
        one.requests, one.bad, key.accepted_at[which] = 0, 0, key.seen
        if which == SLOW:
            endpoint.timed = 0
    elif one.cusum and one.good_in_a_row <= _STALE * (one.run_requests - one.good_in_a_row + 8) / one.run_bad:
        return
    found.ended[which] = recurrence.run_size(one.runs, one.peak, one.run_weight)
    if learning and recurrence.end_run(one.runs, one.peak, found.ended[which]):
        kept = 0.5 if one.requests > _MEMORY else 1.0
        one.requests, one.bad = kept * one.requests + one.run_requests, kept * one.bad + one.run_bad
    one.cusum = one.peak = one.run_requests = one.run_bad = one.run_weight = 0
