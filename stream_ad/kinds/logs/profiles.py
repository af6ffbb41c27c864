"""What each key usually logs: a hash table with a row for each of its templates."""

import math
from collections.abc import Container

import numpy as np

from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.kinds.logs import rhythm
from stream_ad.kinds.logs.drain import FORMER_WORDS, ID, LEVEL, PLACES, WATCHED
from stream_ad.kinds.logs.rhythm import (
    SEVERE,
    TEMPLATE,
    begin,
    burst_figures,
    end_stale_burst,
    halve_rate,
    lately_accepted,
    listen,
    occur,
    silence_figures,
    tick,
)
from stream_ad.kinds.logs.values import (
    PLACE_WIDTH,
    commonest,
    learn_value,
    rarity_as_number,
    rarity_as_word,
    start_place,
    usual_range,
)
from stream_ad.kinds.text.tokens import Tokens
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Blocks, Rows

_WEIGHT, _ROWS, _KEY_WIDTH = range(rhythm.KEY_WIDTH, rhythm.KEY_WIDTH + 3)
_COUNT, _VALUES = range(rhythm.WIDTH, rhythm.WIDTH + 2)
_WIDTH = _VALUES + WATCHED * PLACE_WIDTH

# The findings for a line: a row of these. Each group ends with the figures that a reason quotes.
RARITY, COUNT, AMONG = range(3)
VALUE_RARITY, VALUE_TOKEN, VALUE_LOW, VALUE_HIGH = range(3, 7)  # with no high, low is the commonest code
BURST, BURST_LINES, BURST_AMONG, BURST_USUAL = range(7, 11)
SILENCE, SILENT_TEMPLATE, SILENT_FOR, USUAL_GAP, IN_SECONDS = range(11, 16)
_SEVERE_BURST_ENDED, _MILD_BURST_ENDED, _SILENCE_ENDED, ACCEPTED, _FINDINGS = range(16, 21)
ENDED = slice(_SEVERE_BURST_ENDED, ACCEPTED)

_HALVE_AT = 2**20
_UNSEEN = 0.25  # the count of a template that has none


class Profiles(Stateful):
    """With `keyed` it has a slot for each key. Without, it pools all lines in slot 0, and has no rhythm."""

    keys = stored("keys", Rows(np.float64, _KEY_WIDTH))
    tables = stored("tables", Blocks(np.float64))

    def __init__(self, fingerprint: Fingerprint, *, keyed: bool, learning: bool) -> None:
        super().__init__(fingerprint, keyed)
        self._learning = learning

    def examine(
        self, layouts: Floats, tokens: Tokens, slots: Ints, times: Ints, severe: int, live: Container[int]
    ) -> Floats:
        """Each line's findings. `severe` is the lowest such level, and `live` holds the templates' ids."""
        findings, done = np.zeros((len(slots), _FINDINGS)), 0
        lines = layouts, tokens.first, tokens.codes, slots, times
        while True:
            done = _examine(
                done, *lines, self.keys.data, self.tables, severe, self.keyed, self._learning, findings
            )
            if done == len(slots):
                return findings
            self._make_room(int(slots[done]), live)

    def _make_room(self, slot: int, live: Container[int]) -> None:
        rows = self.tables[slot] if slot in self.tables else np.zeros((0, _WIDTH))
        rows = rows[[int(number) in live for number in rows[:, TEMPLATE].tolist()]]
        self.tables[slot] = _hashed(rows, 2 * len(rows) + 4)
        self.keys.data[slot, _ROWS] = len(rows)


@kernel
def _place_of(table: Floats, template: float) -> int:
    """The template's row, or the free one that would be its."""
    at = int(template) * 2654435761 % len(table)
    while table[at, TEMPLATE] != template and table[at, TEMPLATE] != 0:
        at = (at + 1) % len(table)
    return at


@kernel
def _hashed(rows: Floats, size: int) -> Floats:
    table = np.zeros((size, _WIDTH))
    for row in rows:
        table[_place_of(table, row[TEMPLATE])] = row
    return table


@kernel
def _examine(
    start: int,
    layouts: Floats,
    first: Ints,
    codes: Floats,
    slots: Ints,
    times: Ints,
    keys: Floats,
    tables: Blocks,
    severe_from: int,
    has_rhythm: bool,
    learning: bool,
    findings: Floats,
) -> int:
    """Stops at a line whose key's table is full, and returns its position."""
    for line in range(start, len(slots)):
        key, layout, found = keys[slots[line]], layouts[line], findings[line]
        if 5 * key[_ROWS] >= 4 * len(tables[slots[line]]) - 4:
            return line
        table = tables[slots[line]]
        row, severe = table[_place_of(table, layout[ID])], layout[LEVEL] >= severe_from
        tick(key, times[line], learning)
        if row[TEMPLATE] == 0:
            begin(row, key, layout[ID], severe)
            key[_ROWS] += 1

        found[COUNT], found[AMONG] = row[_COUNT], key[_WEIGHT]
        found[RARITY] = math.log((key[_WEIGHT] + 1) / (row[_COUNT] + _UNSEEN))
        _examine_values(row, layout, codes[first[line] : first[line + 1]], learning, found)
        if has_rhythm:
            found[BURST], found[_MILD_BURST_ENDED - severe] = occur(row, key, learning)
            found[BURST_LINES], found[BURST_AMONG], found[BURST_USUAL] = burst_figures(row, key, learning)
            if key[rhythm.NOW] % min(max(len(table) // 64, 8), 24) == 0:
                _look_around(table, key, learning, found)
            found[ACCEPTED] = lately_accepted(key)
        if learning:
            row[_COUNT] += 1
            key[_WEIGHT] += 1
            if key[_WEIGHT] >= _HALVE_AT:
                _halve(table, key)
    return len(slots)


@kernel
def _examine_values(row: Floats, layout: Floats, codes: Floats, learning: bool, found: Floats) -> None:
    for watched in range(WATCHED):
        token = int(layout[PLACES + watched])
        if token < 0:
            break
        place = row[_VALUES + watched * PLACE_WIDTH : _VALUES + (watched + 1) * PLACE_WIDTH]
        start_place(place, layout[FORMER_WORDS + watched], row[_COUNT])
        as_word, as_number = rarity_as_word(place, codes[token]), rarity_as_number(place, codes[token])
        if max(as_word, as_number) > found[VALUE_RARITY]:
            found[VALUE_RARITY], found[VALUE_TOKEN] = max(as_word, as_number), token
            usual = (commonest(place), np.nan) if as_word >= as_number - 2 else usual_range(place)
            found[VALUE_LOW], found[VALUE_HIGH] = usual
        if learning:
            learn_value(place, codes[token])


@kernel
def _look_around(table: Floats, key: Floats, learning: bool, found: Floats) -> None:
    """For what only shows in the absence of a template's lines."""
    for row in table:
        if row[TEMPLATE] == 0:
            continue
        burst_ended = _MILD_BURST_ENDED - int(row[SEVERE])
        found[burst_ended] = max(found[burst_ended], end_stale_burst(row, key, learning))
        silence, ended = listen(row, key)
        found[_SILENCE_ENDED] = max(found[_SILENCE_ENDED], ended)
        if silence > found[SILENCE]:
            found[SILENCE], found[SILENT_TEMPLATE] = silence, row[TEMPLATE]
            found[SILENT_FOR], found[USUAL_GAP], found[IN_SECONDS] = silence_figures(row, key)


@kernel
def _halve(table: Floats, key: Floats) -> None:
    key[_WEIGHT] /= 2
    for row in table:
        if row[TEMPLATE] != 0:
            row[_COUNT] /= 2
            halve_rate(row, key)
