"""What lists, heaps and dicts do in C, as loops over subscripts. The specialiser runs them on containers in pools.

Each makes the comparisons that CPython's does where a program could tell, so a heap ends in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from stadt.runtime.transactions import abandon

_ZERO, _ONE = np.int64(0), np.int64(1)  # machine integers, which need no test for growth
_MASK, _PRIME = np.int64((1 << 31) - 1), np.int64(1_000_003)


def key_at(pool: Any, entry: Any) -> Any:
    """The specialiser expands this and the next three."""
    raise NotImplementedError


def hash_of(owner: Any, key: Any) -> Any:
    raise NotImplementedError


def is_equal_item(a: Any, b: Any) -> bool:
    raise NotImplementedError


def require_ordered(rank: Any) -> None:
    """That any stable sort would give the same order, and run none of the user's code."""
    raise NotImplementedError


def mixed(so_far: Any, number: Any) -> Any:
    return ((so_far * _PRIME + (number & _MASK)) & _MASK) * _PRIME // 512 & _MASK


def probe(pool: Any, slots: Any, owners: Any, owner: Any, key: Any) -> tuple[Any, Any]:
    slot = hash_of(owner, key) % len(slots)
    entry = slots[slot] - 1
    while entry >= 0 and not (owners[entry] == owner and key_at(pool, entry) == key):
        slot = (slot + 1) % len(slots)
        entry = slots[slot] - 1
    return slot, entry


def index_entries(pool: Any, slots: Any, owners: Any, count: Any) -> None:
    for entry in range(count):
        slot = hash_of(owners[entry], key_at(pool, entry)) % len(slots)
        while slots[slot]:
            slot = (slot + 1) % len(slots)
        slots[slot] = entry + 1


def growing(items: Any) -> Iterator[Any]:
    position = 0
    while position < len(items):
        yield items[position]
        position += 1


def find(items: Iterable[Any], wanted: Any) -> int:
    for position, item in enumerate(items):
        if is_equal_item(item, wanted):
            return position
    return -1


def contains(wanted: Any, items: Iterable[Any]) -> bool:
    return find(items, wanted) >= 0


def position_in(items: Iterable[Any], wanted: Any) -> int:
    position = find(items, wanted)
    if position < 0:
        abandon()
    return position


def remove(items: Any, wanted: Any) -> None:
    del items[position_in(items, wanted)]


def count(items: Iterable[Any], wanted: Any) -> int:
    found = 0
    for item in items:
        if is_equal_item(item, wanted):
            found += 1
    return found


def sliced(items: Any, part: slice) -> list[Any]:
    return [items[position] for position in np.arange(len(items))[part]]


def joined(first: Iterable[Any], second: Iterable[Any]) -> list[Any]:
    items = [item for item in first]
    for item in second:
        items.append(item)
    return items


def repeated(items: Any, times: int) -> list[Any]:
    return [item for _ in range(times) for item in items]


def extend(items: Any, more: Iterable[Any]) -> None:
    for _, item in enumerate(more):  # which stops if the two are one list
        items.append(item)


def replace_all(items: Any, new: Iterable[Any]) -> None:
    kept = [item for item in new]
    items.clear()
    for item in kept:
        items.append(item)


def reverse(items: Any) -> None:
    last = len(items) - 1
    for position in range(len(items) // 2):
        items[position], items[last - position] = items[last - position], items[position]


def as_arrays(rows: Iterable[Any]) -> list[Any]:
    return [np.array(row) for row in rows]


def columns_of_tuples(rows: Any) -> list[Any]:
    for row in rows:
        if len(row) != len(rows[0]):
            abandon()
    return [tuple([row[position] for row in rows]) for position in range(len(rows[0]))]


def columns_of_lists(rows: Any) -> Iterator[Any]:
    position = 0
    while all(position < len(row) for row in rows):
        yield tuple([row[position] for row in rows])
        position += 1


def rotate(queue: Any, steps: int = 1) -> None:
    if len(queue) > 1:
        for _ in range(-steps % len(queue)):
            queue.append(queue.popleft())


def memoised(most: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
    """An `lru_cache` that never fills."""
    results: dict[Any, Any] = {}

    def looked_up(*args: Any) -> Any:
        if args not in results:
            results[args] = function(*args)
            if most is not None and len(results) > most:
                abandon()
        return results[args]

    return looked_up


def copy_of_dict(table: Any) -> dict[Any, Any]:
    return {key: table[key] for key in table}


def update(table: Any, source: Any) -> None:
    for key in source:
        table[key] = source[key]


def setdefault(table: Any, key: Any, default: Any = None) -> Any:
    if key not in table:
        table[key] = default
    return table[key]


def add_all(members: Any, more: Iterable[Any]) -> None:
    for member in more:
        members.add(member)


def _sorting_order(ranks: Any, descends: bool) -> Any:
    """A merge sort from the bottom up."""
    length = len(ranks)
    order, merged, width = np.arange(length), np.arange(length), _ONE
    while width < length:
        for start in range(0, length, 2 * width):
            middle, stop = min(start + int(width), length), min(start + 2 * int(width), length)
            left, right = start + _ZERO, middle + _ZERO
            for position in range(start, stop):
                takes_right = bool(left >= middle)
                if not takes_right and right < stop:
                    a, b = (order[left], order[right]) if descends else (order[right], order[left])
                    takes_right = bool(ranks[a] < ranks[b])
                merged[position] = order[right] if takes_right else order[left]
                left, right = (left, right + 1) if takes_right else (left + 1, right)
        order[:] = merged
        width = width * 2
    return order


def in_order(
    iterable: Iterable[Any], /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False
) -> list[Any]:
    items, ranks = [item for item in iterable], []
    for item in items:
        rank = item if key is None else key(item)
        require_ordered(rank)
        ranks.append(rank)
    return [items[position] for position in _sorting_order(ranks, reverse)]


def sort(items: Any, /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
    for position, item in enumerate(in_order(items, key=key, reverse=reverse)):
        items[position] = item


def _rise(heap: Any, top: int, position: Any, item: Any) -> None:
    """Put `item` at `position`, or as far above it as it belongs."""
    while position > top and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def _sink(heap: Any, top: int, item: Any) -> None:
    """The hole at `top` goes all the way down along the lesser children, and `item` rises from there."""
    length, position = len(heap), top + _ZERO
    while 2 * position + 1 < length:
        child = 2 * position + 1
        if child + 1 < length and not heap[child] < heap[child + 1]:
            child += 1
        heap[position] = heap[child]
        position = child
    _rise(heap, top, position, item)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - _ONE, item)


def heapreplace(heap: Any, item: Any) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


def heappop(heap: Any) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if len(heap) else last


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if len(heap) and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def add_to_tuple(made: Any, item: Any) -> None:
    """The specialiser expands this too."""
    raise NotImplementedError


def extend_tuple(made: Any, items: Iterable[Any]) -> None:
    for item in items:
        add_to_tuple(made, item)
