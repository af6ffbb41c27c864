"""Each key's sliding window: its latest events, scaled, in the layout that detectors read."""

from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats.scaling import (
    COLUMN_STATS,
    IDENTITY,
    LARGEST_RAW,
    MISSING,
    Roles,
    Scaling,
    SortedValues,
    copy_rescaled,
    missing_as_nan,
    rescale,
    scale_row,
)

_FAULT = -1  # a block's last row marks the events that are kept out of fitting


class Refit(NamedTuple):
    reference: Singles  # the window without its faults
    new_columns: list[int]  # that count from now on
    spread_fell: bool  # whether some field's spread fell sharply
    resting: dict[int, float]  # the columns whose spread is little more than a guess, and its change


class _Events(NamedTuple):
    raw: Floats
    slots: Ints
    positions: Ints


class Windows(Stateful):
    """A block has a row for each vector column and a column for each event. Events are appended between
    refits, so a position stays valid until the next one. Until its first refit a key's events stay raw."""

    version = 2
    roles: Roles = stored("roles", np.zeros(0, np.int8))
    blocks = stored("blocks", Blocks(np.float32))
    raw = stored("raw", Blocks(np.float64))
    centres = stored("centres", Rows(np.float64, 0))
    scales = stored("scales", Rows(np.float64, 0))
    column_stats = stored("column_stats", Rows(COLUMN_STATS, 0))
    usable = stored("live", Rows(np.bool_, 0))
    sizes = stored("sizes", Rows(np.int64))
    fitted_sizes = stored("fitted_sizes", Rows(np.int64))
    due_sizes = stored("due_sizes", Rows(np.int64))
    passed = stored("passed", Rows(np.int64))  # events that have left the window

    def migrate(self, version: int, saved: SavedState) -> None:
        old = saved.per_key.pop("notes")
        stats = np.pad(old.reshape(len(old), -1, 4), [(0, 0), (0, 0), (0, 2)])  # the next refit fills those
        saved.per_key["column_stats"] = as_records(stats, COLUMN_STATS)

    @property
    def scaling(self) -> Scaling:
        return Scaling(
            self.roles, self.centres.data, self.scales.data, self.column_stats.data, self.usable.data
        )

    def widen(self, roles: Roles) -> None:
        old, added = len(self.roles), len(roles) - len(self.roles)
        self.roles = roles
        for rows in (self.centres, self.scales, self.usable):
            rows.widen(len(roles))
        self.column_stats.widen(field_columns(roles))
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
        was_usable = self.usable.data[slot].copy()
        if slot in self.raw:
            self._first_scaling(slot, pooled_scales)
        old = self.blocks[slot]
        self.blocks[slot] = np.zeros((len(old), _capacity(len(kept) + interval)), np.float32)
        clean = kept[old[_FAULT, kept] == 0]
        if 2 * len(clean) < len(kept):  # what fills most of the window is no longer a fault
            old[_FAULT], clean = 0, kept
        values = with_onsets = _sorted_values(old, clean)
        if len(clean) < len(kept):
            with_onsets = _sorted_values(old, kept[old[_FAULT, kept] * old[_FAULT, kept - 1] == 0])
        changes = rescale(self.scaling, slot, SortedValues(values, with_onsets, 1e-6), pooled_scales)
        copy_rescaled(old, kept, changes, self.blocks[slot])
        self.passed.data[slot] += self.sizes.data[slot] - len(kept)
        self.sizes.data[slot] = self.fitted_sizes.data[slot] = len(kept)
        self.due_sizes.data[slot] = len(kept) + interval
        new_columns = (self.usable.data[slot] > was_usable).nonzero()[0].tolist()
        resting = {at: it for at, (_, it, rests) in enumerate(changes.tolist()) if rests and it != 1}
        return Refit(self.reference(slot), new_columns, bool(changes["divisor"].min() < 1 / 3), resting)

    def reference(self, slot: int) -> Singles:
        """The window as of its last refit, without its faults."""
        block = self.blocks[slot][:, : self.fitted_sizes.data[slot]]
        return block[:_FAULT].compress(block[_FAULT] == 0, axis=1)

    def _first_scaling(self, slot: int, pooled_scales: Floats) -> None:
        size = int(self.sizes.data[slot])
        raw = self.raw[slot][:, :size].clip(-LARGEST_RAW, LARGEST_RAW)
        self.raw.discard(slot)
        self.scales.data[slot] = 1
        values = np.sort(raw, axis=1)
        rescale(self.scaling, slot, SortedValues(values, values, 0.0), pooled_scales)
        self.scales.data[slot] *= self.usable.data[slot]
        self.blocks[slot] = np.zeros((len(raw) + 1, size), np.float32)
        self._scale(np.ascontiguousarray(raw.T), np.full(size, slot), np.arange(size), learning=True)

    def _scale(self, raw: Floats, slots: Ints, positions: Ints, learning: bool) -> Singles:
        rows = np.zeros(raw.shape, np.float32)
        _scale_and_append(self.scaling, self.blocks, self.raw, _Events(raw, slots, positions), learning, rows)
        return rows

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


def field_columns(roles: Roles) -> int:
    """Up to the last that means something by itself. None of an embedding's does."""
    return int(np.flatnonzero(roles != IDENTITY).max(initial=-1)) + 1


def _sorted_values(block: Singles, positions: Ints) -> Floats:
    values = missing_as_nan(block[:_FAULT].take(positions, axis=1))
    values.sort(axis=1)
    return values


def _capacity(events: int) -> int:
    return -(-(events - 8) // 32) * 32 + 8  # never a power of two, whose rows would share cache sets


@kernel
def take_positions(sizes: Ints, slots: Ints) -> Ints:
    """Numbers each event within its slot, from the slot's size, and adds it to that size."""
    positions = np.empty(len(slots), np.int64)
    for event in range(len(slots)):
        positions[event] = sizes[slots[event]]
        sizes[slots[event]] += 1
    return positions


@kernel(allocates=False)
def _scale_and_append(
    scaling: Scaling, blocks: Blocks, raw_blocks: Blocks, events: _Events, learning: bool, rows: Singles
) -> None:
    for event in range(len(rows)):
        raw, slot, position = events.raw[event], events.slots[event], events.positions[event]
        block = blocks[slot]
        if block.shape[1] == 0:
            staged = raw_blocks[slot]
            for column in range(len(scaling.roles) if learning else 0):
                staged[column, position] = raw[column]
            events.positions[event] = 0
            continue
        scale_row(scaling, slot, raw, block, position, rows[event])
        for column in range(len(scaling.roles)):
            if learning:
                block[column, position] = rows[event, column]
            if not scaling.usable[slot, column]:
                rows[event, column] = MISSING
