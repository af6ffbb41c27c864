"""A short list for each key slot, for where a million keys could not each afford an array."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_ad.kernels import Ints, Records, kernel, record_dtype
from stream_ad.state.stores import Store, lengthened, require_dtype

_POOL = record_dtype(free="i8", extent="i8", used="i8")  # the first free node, the highest ever, the count


class Nodes(NamedTuple):
    """Linked lists in one pool. Node 0 ends a list."""

    heads: NDArray[np.int32]  # by slot
    links: NDArray[np.int32]
    items: NDArray[Any]
    pool: Records


class Lists(Store):
    """A kernel takes `with_room`, copies a slot's items out with `read_list`, and back with `write_list`."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        heads, links = np.zeros(1, np.int32), np.zeros(1, np.int32)
        self._nodes = Nodes(heads, links, np.zeros(1, dtype), np.zeros(1, _POOL))

    def with_room(self, items: int) -> Nodes:
        """For so many more items, in all lists together."""
        nodes = self._nodes
        if (size := int(nodes.pool["used"][0]) + items + 1) > len(nodes.links):
            links, longer = lengthened(nodes.links, size), lengthened(nodes.items, size)
            self._nodes = nodes._replace(links=links, items=longer)
        return self._nodes

    def reserve(self, slots: int) -> None:
        self._nodes = self._nodes._replace(heads=lengthened(self._nodes.heads, slots))

    def clear(self, slots: Ints) -> None:
        _clear(self._nodes, slots)

    def dump(self, first: int, last: int) -> list[Any]:
        """One pair for all these slots: the lengths of their lists, and the items."""
        return [_gathered(*self._nodes[:3], first, last)]

    def load(self, saved: list[Any]) -> None:
        for _, items in saved:
            require_dtype(items, self.dtype)
        lengths = np.concatenate([lengths for lengths, _ in saved])
        items = np.concatenate([items for _, items in saved], dtype=self.dtype)
        if lengths.sum() != len(items) or lengths.min() < 0 or len(lengths) > len(self._nodes.heads):
            raise ValueError("the lists' lengths do not fit their items")
        _fill(self.with_room(len(items)), lengths, items)

    def bytes_for(self, keys: int) -> int:
        link = self._nodes.links.itemsize
        return keys * link + int(self._nodes.pool["used"][0]) * (link + self.dtype.itemsize)


@kernel(allocates=False)
def read_list(nodes: Nodes, slot: int, into: NDArray[Any]) -> int:
    """Returns its length."""
    node, length = nodes.heads[slot], 0
    while node:
        into[length] = nodes.items[node]
        node, length = nodes.links[node], length + 1
    return length


@kernel(allocates=False)
def write_list(nodes: Nodes, slot: int, items: NDArray[Any]) -> None:
    pool, links = nodes.pool[0], nodes.links
    last, links[0] = 0, nodes.heads[slot]  # node 0 stands before the first for now
    for at in range(len(items)):
        if not links[last]:
            if pool.free:
                node, pool.free = pool.free, links[pool.free]
            else:
                node = pool.extent = pool.extent + 1
            links[last], links[node] = node, 0
            pool.used += 1
        last = links[last]
        nodes.items[last] = items[at]
    while links[last]:
        node = links[last]
        links[last], links[node], pool.free = links[node], pool.free, node
        pool.used -= 1
    nodes.heads[slot] = links[0]


@kernel(allocates=False)
def insert_item(items: NDArray[Any], length: int, at: int) -> int:
    """Makes a gap at `at` among the first `length` items, and returns their new length."""
    for source in range(length - 1, at - 1, -1):
        items[source + 1] = items[source]
    return length + 1


@kernel(allocates=False)
def _clear(nodes: Nodes, slots: Ints) -> None:
    for slot in slots:
        write_list(nodes, slot, nodes.items[:0])


@kernel(allocates=False)
def _fill(nodes: Nodes, lengths: NDArray[np.int32], items: NDArray[Any]) -> None:
    start = 0
    for slot in range(len(lengths)):
        write_list(nodes, slot, items[start : start + lengths[slot]])
        start += lengths[slot]


@kernel
def _gathered(
    heads: NDArray[np.int32], links: NDArray[np.int32], items: NDArray[Any], first: int, last: int
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    lengths, order = np.zeros(last - first, np.int32), []
    for slot in range(first, last):
        node = heads[slot]
        while node:
            order.append(node)
            lengths[slot - first] += 1
            node = links[node]
    return lengths, items[np.array(order, np.int64)]
