"""Each key's latest events, scaled, in the layout that detectors read."""

from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats import scaling
from stream_ad.stats.scaling import IDENTITY, MISSING, Roles, scale_row

_FAULT = -1  # a block's last row marks the events that are kept out of fitting


class Refit(NamedTuple):
    reference: Singles  # the window without its faults
    new_columns: list[int]  # that count from now on
    magnified: bool  # whether some field's spread fell sharply


class Windows(Stateful):
    """A block has a row for each vector column and a column for each event. Events are appended between
    refits, so a position stays valid until the next one. Until its first refit a key's events stay raw."""

    roles: Roles = stored("roles", np.zeros(0, np.int8))
    blocks = stored("blocks", Blocks(np.float32))
    raw = stored("raw", Blocks(np.float64))
    centres = stored("centres", Rows(np.float64, 0))
    scales = stored("scales", Rows(np.float64, 0))
    notes = stored("notes", Rows(np.float32, 0))
    live = stored("live", Rows(np.bool_, 0))  # whether enough values were seen to score the column
    sizes = stored("sizes", Rows(np.int64))
    fitted_sizes = stored("fitted_sizes", Rows(np.int64))
    due_sizes = stored("due_sizes", Rows(np.int64))
    passed = stored("passed", Rows(np.int64))  # events that have left the window

    def widen(self, roles: Roles) -> None:
        old, added = len(self.roles), len(roles) - len(self.roles)
        self.roles = roles
        for rows in (self.centres, self.scales, self.live):
            rows.widen(len(roles))
        self.notes.widen(scaling.NOTES * judged_columns(roles))
        for blocks, gap in ((self.blocks, MISSING), (self.raw, np.nan)):
            for slot in blocks.slots():
                blocks[slot] = np.insert(blocks[slot], [old] * added, gap, axis=0)

    def add(self, raw: Floats, slots: Ints, learning: bool) -> tuple[Singles, Ints]:
        """Scales the events and appends them. Returns their rows, and how many events came before each in its
        window. That is zero for those whose key has had no refit."""
        ends = take_positions(self.sizes.data, slots) if learning else self.sizes.data[slots]
        if learning:
            full = ends >= self.blocks.sizes(slots, axis=1) + self.raw.sizes(slots, axis=1)
            for slot in set(slots[full].tolist()):
                self._make_room(slot)
        return self._scale(raw, slots, ends, learning), ends

    def mark_faults(self, slots: Ints, positions: Ints) -> None:
        for slot, position in zip(slots.tolist(), positions.tolist(), strict=True):
            self.blocks[slot][_FAULT, position] = 1

    def due(self, first_at: int) -> list[int]:
        sizes, due = self.sizes.data, self.due_sizes.data
        slots: list[int] = np.flatnonzero(sizes >= np.where(due > 0, due, first_at)).tolist()
        return slots

    def refit(self, slot: int, kept: Ints, interval: int, pooled_scales: Floats) -> Refit:
        """Cuts the window down to the kept positions, and moves it onto their scaling."""
        was_live = self.live.data[slot].copy()
        if slot in self.raw:
            self._first_scaling(slot, pooled_scales)
        old = self.blocks[slot]
        self.blocks[slot] = np.zeros((len(old), _capacity(len(kept) + interval)), np.float32)
        sound = kept[old[_FAULT, kept] == 0]
        if 2 * len(sound) < len(kept):  # what fills most of the window is no longer a fault
            old[_FAULT], sound = 0, kept
        values = every = _sorted_values(old, sound)
        if len(sound) < len(kept):
            every = _sorted_values(old, kept)
        moves = self._rescale(slot, values, every, 1e-6, pooled_scales)
        scaling.move_window(old, kept, moves, self.blocks[slot])
        self.passed.data[slot] += self.sizes.data[slot] - len(kept)
        self.sizes.data[slot] = self.fitted_sizes.data[slot] = len(kept)
        self.due_sizes.data[slot] = len(kept) + interval
        new_columns = (self.live.data[slot] > was_live).nonzero()[0].tolist()
        return Refit(self.reference(slot), new_columns, bool(moves[1].min() < 1 / 3))

    def reference(self, slot: int) -> Singles:
        """The window as of its last refit, without its faults."""
        block = self.blocks[slot][:, : self.fitted_sizes.data[slot]]
        return block[:_FAULT].compress(block[_FAULT] == 0, axis=1)

    def _first_scaling(self, slot: int, pooled_scales: Floats) -> None:
        size = int(self.sizes.data[slot])
        raw = self.raw[slot][:, :size].clip(-scaling.LARGEST_RAW, scaling.LARGEST_RAW)
        self.raw.discard(slot)
        self.scales.data[slot] = 1
        values = np.sort(raw, axis=1)
        self._rescale(slot, values, values, 0.0, pooled_scales)
        self.scales.data[slot] *= self.live.data[slot]
        self.blocks[slot] = np.zeros((len(raw) + 1, size), np.float32)
        self._scale(np.ascontiguousarray(raw.T), np.full(size, slot), np.arange(size), learning=True)

    def _rescale(self, slot: int, sound: Floats, every: Floats, rounding: float, pooled: Floats) -> Floats:
        centres, scales, notes, live = (
            rows.data[slot] for rows in (self.centres, self.scales, self.notes, self.live)
        )
        return scaling.rescale(sound, every, rounding, self.roles, centres, scales, notes, live, pooled)

    def _scale(self, raw: Floats, slots: Ints, ends: Ints, learning: bool) -> Singles:
        scalings = self.centres.data, self.scales.data, self.live.data
        return _scale_and_append(raw, slots, ends, self.roles, *scalings, self.blocks, self.raw, learning)

    def _make_room(self, slot: int) -> None:
        # Capacities follow from the size alone, since memory decides evictions and batches must not show.
        size = int(self.sizes.data[slot])
        if slot in self.blocks:
            blocks, larger = self.blocks, np.zeros((len(self.roles) + 1, _capacity(size)), np.float32)
        else:
            capacity = 1 << (size - 1).bit_length() if size <= 64 else _capacity(size)
            blocks, larger = self.raw, np.zeros((len(self.roles), capacity), np.float64)
        if slot in blocks:
            larger[:, : blocks[slot].shape[1]] = blocks[slot]
        blocks[slot] = larger


def judged_columns(roles: Roles) -> int:
    """Up to the last that means something by itself. None of an embedding's does."""
    return int(np.flatnonzero(roles != IDENTITY).max(initial=-1)) + 1


def _sorted_values(block: Singles, positions: Ints) -> Floats:
    values = scaling.with_gaps_as_nan(block[:_FAULT].take(positions, axis=1))
    values.sort(axis=1)
    return values


def _capacity(events: int) -> int:
    return -(-(events - 8) // 32) * 32 + 8  # never a power of two, whose rows would share cache sets


@kernel
def take_positions(sizes: Ints, slots: Ints) -> Ints:
    positions = np.empty(len(slots), np.int64)
    for event in range(len(slots)):
        positions[event] = sizes[slots[event]]
        sizes[slots[event]] += 1
    return positions


@kernel
def _scale_and_append(
    raw: Floats,
    slots: Ints,
    ends: Ints,
    roles: Roles,
    centres: Floats,
    scales: Floats,
    live: Flags,
    blocks: Blocks,
    raw_blocks: Blocks,
    learning: bool,
) -> Singles:
    rows = np.zeros(raw.shape, np.float32)
    for event in range(len(raw)):
        slot, end = slots[event], ends[event]
        if blocks[slot].shape[1] == 0:
            staged = raw_blocks[slot]
            for column in range(len(roles) if learning else 0):
                staged[column, end] = raw[event, column]
            ends[event] = 0
            continue
        block = blocks[slot]
        scale_row(raw[event], roles, centres[slot], scales[slot], block, end, rows[event])
        for column in range(len(roles)):
            if learning:
                block[column, end] = rows[event, column]
            if not live[slot, column]:
                rows[event, column] = MISSING
    return rows
