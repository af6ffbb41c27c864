"""What each key usually logs: a hash table with a row for each of its templates.

A row counts the template's lines, follows their rate, and learns the values of its parameters.
"""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel
from stream_ad.kinds.logs import migration, rates, returns
from stream_ad.kinds.logs.drain import MOST_PARAMETERS
from stream_ad.kinds.logs.lines import Level
from stream_ad.kinds.text.tokens import FIRST_HASH
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows

_HALVE_LINES_AT, _HALVE_VALUES_AT = 2**20, 2**16
_UNSEEN = 0.25  # the count of a template that has none
_KEPT = 4  # a parameter's commonest values
_FEWEST_NUMBERS, _NUMBER_MEMORY = 24, 512
_LEAST_SPREAD = 0.2  # of a number's logarithm
_ORDINARY = 4.0  # spreads

_PARAMETER = np.dtype(
    [
        ("seen", "f8"),
        ("misses", "f8"),  # values that were not among those kept
        ("numbers", "f8"),
        ("outliers", "f8"),
        ("centre", "f8"),  # of the numbers' asinh
        ("spread", "f8"),
        ("codes", "f8", _KEPT),
        ("counts", "f8", _KEPT),
    ]
)
_KEY = np.dtype([*rates.KEY_FIELDS, ("lines", "f8"), ("rows", "i8")])
_ROW = np.dtype(
    [*rates.ROW_FIELDS, *returns.ROW_FIELDS, ("lines", "f8"), ("parameters", _PARAMETER, MOST_PARAMETERS)]
)

# What a profile finds for one line: the statistics, each followed by the figures that a reason quotes.
_NOVELTY = [
    ("rarity", "f8"),  # of its template, in nats
    ("lines", "f8"),
    ("among", "f8"),
    ("value_rarity", "f8"),  # of its rarest parameter
    ("position", "i8"),
    ("commonest", "f8"),  # a token's code
    ("low", "f8"),  # the usual range, or NaN if it is rare as a word rather than as a number
    ("high", "f8"),
]
_RATE_CHANGES = [
    ("time", "f8"),
    ("since_return", "f8"),  # as in its row
    ("quiet_spell", "f8"),
    ("is_back", "i8"),
    ("is_always_there", "i8"),
    ("burst", "f8"),
    ("burst_lines", "f8"),
    ("burst_among", "f8"),  # lines of the key
    ("burst_usual", "f8"),
    ("silence", "f8"),
    ("silent_template", "i8"),
    ("silent_for", "f8"),
    ("usual_gap", "f8"),
    ("in_seconds", "i8"),  # or else in lines
    ("severe_burst_ended", "f8"),  # its peak size
    ("mild_burst_ended", "f8"),
    ("silence_ended", "f8"),
    ("accepted", "i8"),  # the template whose burst or silence has just become the new normal
]
_FINDINGS = np.dtype(_NOVELTY + _RATE_CHANGES)
NOVELTY_FINDINGS = [name for name, _ in _NOVELTY]


class MatchedLines(NamedTuple):
    layouts: Records  # of each line's template
    first_tokens: Ints
    codes: Floats  # of all tokens
    slots: Ints
    times: Ints
    has_level: Flags
    is_request: Flags


class _ProfileParams(NamedTuple):
    severe_from: int  # a level
    follows_rates: bool
    learning: bool


class Profiles(Stateful):
    """With `keyed` it has a slot for each key. Without, it pools all lines in slot 0 and ignores rates."""

    version = 2
    keys = stored("keys", Rows(_KEY))
    tables = stored("tables", Blocks(_ROW, dimensions=1))

    def __init__(self, fingerprint: Fingerprint, severe_from: int, *, keyed: bool, learning: bool) -> None:
        super().__init__(fingerprint, keyed)
        self._params = _ProfileParams(severe_from, keyed, learning)

    def migrate(self, version: int, saved: SavedState) -> None:
        migration.of_profiles(saved, _KEY, _ROW)

    def score(self, lines: MatchedLines, live: Container[int]) -> Records:
        """Each line's findings. `live` holds the ids of the templates that have not been evicted."""
        findings, done = np.zeros(len(lines.slots), _FINDINGS), 0
        while (done := _score(self.keys.data, self.tables, lines, self._params, findings, done)) < len(
            findings
        ):
            self._make_room(int(lines.slots[done]), live)
        return findings

    def _make_room(self, slot: int, live: Container[int]) -> None:
        rows = self.tables[slot] if slot in self.tables else np.zeros(0, _ROW)
        kept = np.array(
            [at for at, number in enumerate(rows["template"].tolist()) if number in live], np.int64
        )
        self.tables[slot] = np.zeros(2 * len(kept) + 4, _ROW)
        _rehash(rows, kept, self.tables[slot])
        self.keys.data["rows"][slot] = len(kept)


@kernel(allocates=False)
def _find_row(table: Records, template: int) -> int:
    """The template's row, or the free one that would be its."""
    at = template * 2654435761 % len(table)
    while table[at].template != template and table[at].template != 0:
        at = (at + 1) % len(table)
    return at


@kernel(allocates=False)
def _rehash(rows: Records, kept: Ints, table: Records) -> None:
    for at in kept:
        table[_find_row(table, rows[at].template)] = rows[at]


@kernel(allocates=False)
def _score(
    keys: Records, tables: Blocks, lines: MatchedLines, params: _ProfileParams, findings: Records, start: int
) -> int:
    """Stops at a line whose key's table is full, and returns its position."""
    learning = params.learning
    for line in range(start, len(findings)):
        key, table = keys[lines.slots[line]], tables[lines.slots[line]]
        if 5 * key.rows >= 4 * len(table) - 4:
            return line
        layout, found = lines.layouts[line], findings[line]
        row, severe = table[_find_row(table, layout.template)], layout.level >= params.severe_from
        rates.advance_clocks(key, lines.times[line], learning)
        if row.template == 0:
            rates.start_row(row, key, layout, severe)
            key.rows += 1

        found.lines, found.among = row.lines, key.lines
        found.rarity = math.log((key.lines + 1) / (row.lines + _UNSEEN))
        codes = lines.codes[lines.first_tokens[line] : lines.first_tokens[line + 1]]
        _score_parameters(row, layout, codes, learning, found)
        found.time, has_level = rates.time_of(key), lines.has_level[line]
        # A warning comes and goes with restarts and retries. One that only its words imply may be an error.
        if learning and severe and layout.level >= (Level.ERROR if has_level else Level.WARN):
            found.is_back = returns.count_line(row, found.time, layout.level)
            found.since_return, found.quiet_spell = row.since_return, row.quiet_spell
        if params.follows_rates:
            row.is_never_missed = layout.level >= Level.WARN or lines.is_request[line]
            found.is_always_there = rates.is_always_there(row, key)
            if layout.earlier_lines:
                rates.note_free_text(row, key)
            may_page = severe or (not has_level and params.severe_from <= Level.WARN)
            found.burst, ended = rates.count_line(row, key, layout.level, may_page, learning)
            _note_ended_burst(found, severe, ended)
            rates.note_burst(row, key, learning, found)
            if key.now[rates.LINES] % min(max(len(table) // 64, 8), 24) == 0:
                _scan(table, key, learning, found)
            found.accepted = rates.lately_accepted(key)
        if learning:
            row.lines += 1
            key.lines += 1
            if key.lines >= _HALVE_LINES_AT:
                _halve(table, key)
    return len(findings)


@kernel(allocates=False)
def _scan(table: Records, key: Record, learning: bool, found: Record) -> None:
    """For what only shows in the absence of a template's lines."""
    for row in table:
        if row.template == 0:
            continue
        _note_ended_burst(found, row.severe > 0, rates.end_stale_burst(row, key, learning))
        silence, ended = rates.check_silence(row, key)
        found.silence_ended = max(found.silence_ended, ended)
        if silence > found.silence:
            found.silence = silence
            rates.note_silence(row, key, found)


@kernel(allocates=False)
def _note_ended_burst(found: Record, severe: bool, size: float) -> None:
    if severe:
        found.severe_burst_ended = max(found.severe_burst_ended, size)
    else:
        found.mild_burst_ended = max(found.mild_burst_ended, size)


@kernel(allocates=False)
def _halve(table: Records, key: Record) -> None:
    key.lines /= 2
    for row in table:
        if row.template != 0:
            row.lines /= 2
            rates.halve_rate(row, key)


@kernel(allocates=False)
def _score_parameters(row: Record, layout: Record, codes: Floats, learning: bool, found: Record) -> None:
    for at, position in enumerate(layout.positions):
        if position < 0:
            break
        parameter, code = row.parameters[at], codes[position]
        if parameter.seen == 0 and layout.former_words[at] >= 0:  # it held one word in all lines so far
            parameter.seen = parameter.counts[0] = row.lines
            parameter.codes[0] = layout.former_words[at]
        as_word, as_number = _rarity_as_word(parameter, code), _rarity_as_number(parameter, code)
        if max(as_word, as_number) > found.value_rarity:
            found.value_rarity, found.position = max(as_word, as_number), position
            found.commonest = _commonest(parameter)
            found.low, found.high = (
                (math.nan, math.nan) if as_word >= as_number - 2 else _usual_range(parameter)
            )
        if learning:
            _learn_value(parameter, code)


@kernel(allocates=False)
def _rarity_as_word(parameter: Record, code: float) -> float:
    """-ln of the share of values that were this one or unfamiliar. So an id, always unfamiliar, gets 0."""
    count = 0.0
    for kept in range(_KEPT):
        if parameter.codes[kept] == code:
            count += parameter.counts[kept]
    return max(math.log((parameter.seen + 1) / (count + parameter.misses + 1)), 0.0)


@kernel(allocates=False)
def _rarity_as_number(parameter: Record, code: float) -> float:
    if code >= FIRST_HASH or parameter.numbers < _FEWEST_NUMBERS:
        return 0.0
    distance = _distance(parameter, code)
    if distance <= _ORDINARY:
        return 0.0
    as_often_seen = math.log(parameter.numbers / (parameter.outliers + 1))
    return min(4 * math.log(2 * distance / _ORDINARY), as_often_seen)


@kernel(allocates=False)
def _distance(parameter: Record, number: float) -> float:
    return abs(math.asinh(number) - float(parameter.centre)) / max(float(parameter.spread), _LEAST_SPREAD)


@kernel(allocates=False)
def _usual_range(parameter: Record) -> tuple[float, float]:
    centre, spread = parameter.centre, parameter.spread
    return math.sinh(centre - 2 * spread), math.sinh(centre + 2 * spread)


@kernel(allocates=False)
def _commonest(parameter: Record) -> float:
    best = 0
    for kept in range(_KEPT):
        if parameter.counts[kept] > parameter.counts[best]:
            best = kept
    return float(parameter.codes[best])


@kernel(allocates=False)
def _learn_value(parameter: Record, code: float) -> None:
    """A value that is not among those kept replaces the rarest."""
    codes, counts, at = parameter.codes, parameter.counts, 0
    for kept in range(_KEPT):
        if codes[kept] == code and counts[kept] > 0:
            at = kept
            break
        if counts[kept] < counts[at]:
            at = kept
    else:
        parameter.misses += parameter.seen > 0
        codes[at], counts[at] = code, 0
    counts[at] += 1
    parameter.seen += 1
    if parameter.seen >= _HALVE_VALUES_AT:
        parameter.seen /= 2
        parameter.misses /= 2
        parameter.numbers /= 2
        parameter.outliers /= 2
        for kept in range(_KEPT):
            counts[kept] /= 2
    if code < FIRST_HASH:
        parameter.numbers += 1
        gap = math.asinh(code) - parameter.centre
        if parameter.numbers > _FEWEST_NUMBERS:  # one wild value must not spoil the scale
            parameter.outliers += _distance(parameter, code) > _ORDINARY - 1
            widest = 2 * _ORDINARY * max(parameter.spread, _LEAST_SPREAD)
            gap = min(max(gap, -widest), widest)
        rate = 1 / min(parameter.numbers, _NUMBER_MEMORY)
        parameter.centre += rate * gap
        parameter.spread = math.sqrt((1 - rate) * (parameter.spread**2 + rate * gap**2))
