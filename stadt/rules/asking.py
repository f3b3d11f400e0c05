"""Code in C that asks objects to compare, print, hash or index with themselves.

It only looks at numbers, unless the user's method keeps one that it computes, as a cached property
does. For such objects the call is replaced by an equivalent in Python, which can be compiled.
"""

from __future__ import annotations

import bisect
import collections
import functools
import gc
import heapq
import logging
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.rules.array_likes import has_hook
from stadt.rules.iteration import largest, smallest, sorting_order
from stadt.rules.references import moves
from stadt.rules.standard import containers
from stadt.rules.standard.deferred import Deferred
from stadt.runtime.language import is_in
from stadt.runtime.ledger import Ledger, is_inexact
from stadt.runtime.origins import is_fixed
from stadt.runtime.reach import footprint
from stadt.runtime.structure import attributes_of, is_plain_class
from stadt.runtime.summaries import summary_of

ORDER = frozenset({"__lt__", "__gt__", "__le__", "__ge__", "__eq__", "__ne__"})
TEXT = frozenset({"__repr__", "__str__", "__format__"})
INDEX = frozenset({"__index__"})
KEY = INDEX | {"__hash__", "__eq__"}
_PLAIN = frozenset({int, float, bool, str, complex, type(None), np.float64, np.int64, np.ndarray})
_DEEPEST = 4  # containers in containers


@dataclass(frozen=True)
class Asking:
    """It calls `methods` of the arguments in `span`, and of what they hold. With no equivalent, it is watched."""

    methods: frozenset[str]
    span: slice
    equivalent: Callable[..., Any] | None = None
    is_logarithmic: bool = False  # so only one item of a list may be examined, to stand for the rest


def _order_by_insertion(ranks: list[Any], reverse: bool) -> list[int]:
    order: list[int] = []
    for position in reversed(range(len(ranks))) if reverse else range(len(ranks)):
        order.insert(containers.bisect_right(order, ranks[position], key=ranks.__getitem__), position)
    return order[::-1] if reverse else order


def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(iterable)
    return [items[k] for k in _order_by_insertion(items if key is None else [key(item) for item in items], reverse)]


def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    items[:] = _sorted(items, key=key, reverse=reverse)


def _rise(heap: list[Any], position: int, top: int) -> None:
    while position > top and heap[position] < heap[(position - 1) // 2]:
        parent = (position - 1) // 2
        heap[position], heap[parent] = heap[parent], heap[position]
        position = parent


def _settle(heap: list[Any], top: int) -> None:
    """Down to a leaf and back up, as `heapq` goes, so that the list ends in the same order."""
    position = top
    while (child := 2 * position + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position], heap[child] = heap[child], heap[position]
        position = child
    _rise(heap, position, top)


def _push(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


def _replace(heap: list[Any], item: Any) -> Any:
    least, heap[0] = heap[0], item
    _settle(heap, 0)
    return least


def _pop(heap: list[Any]) -> Any:
    last = heap.pop()
    return _replace(heap, last) if heap else last


def _push_pop(heap: list[Any], item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


def _heapify(heap: list[Any]) -> None:
    for position in reversed(range(len(heap) // 2)):
        _settle(heap, position)


def _is_written_by_hand(cls: Any, name: str) -> bool:
    code = getattr(getattr(cls, name), "__code__", None)
    return code is not None and code.co_filename != "<string>" and not hasattr(getattr(cls, name), "__wrapped__")


def _repr(value: Any, /) -> Any:
    cls: Any = type(value)
    if cls is list:
        return f"[{', '.join([repr(item) for item in value])}]"
    if cls is tuple:
        return f"({', '.join([repr(item) for item in value])}{',' * (len(value) == 1)})"
    if cls is dict:
        return "{" + ", ".join([f"{key!r}: {item!r}" for key, item in value.items()]) + "}"
    return cls.__repr__(value) if _is_written_by_hand(cls, "__repr__") else watching(repr, value)


def _str(value: Any, /) -> Any:
    cls: Any = type(value)
    if cls.__str__ is object.__str__:
        return _repr(value)
    return cls.__str__(value) if _is_written_by_hand(cls, "__str__") else watching(str, value)


def _format(value: Any, specification: str = "", /) -> Any:
    cls: Any = type(value)
    if cls.__format__ is object.__format__ and not specification:
        return _str(value)
    if _is_written_by_hand(cls, "__format__"):
        return cls.__format__(value, specification)
    return watching(format, value, specification)


def _print(*values: Any, **options: Any) -> None:
    print(*[str(value) for value in values], **options)


def _hash(value: Any, /) -> Any:
    cls: Any = type(value)
    if not _is_written_by_hand(cls, "__hash__"):
        return watching(hash, value)
    found = cls.__hash__(value)
    return found if -(2**63) <= found < 2**63 and found != -1 else hash(found)


def _lexicographic(comparison: Any) -> Callable[[Any, Any], Any]:
    def compare(a: Any, b: Any, /) -> Any:
        if type(a) is not type(b) or type(a) not in (tuple, list):
            return watching(comparison, a, b)
        for left, right in zip(a, b):
            if left is not right and not left == right:  # noqa: SIM201
                return comparison(left, right)
        return comparison(len(a), len(b))

    return compare


def _position(index: Any) -> Any:
    cls: Any = type(index)
    if cls is slice:
        return slice(_position(index.start), _position(index.stop), _position(index.step))
    return cls.__index__(index) if has_hook(cls, "__index__") else index


def _by_position(function: Any) -> Callable[..., Any]:
    def call(subject: Any, index: Any, /, *rest: Any) -> Any:
        if isinstance(subject, (list, tuple, str, bytes, range, collections.deque)):
            return function(subject, _position(index), *rest)
        return watching(function, subject, index, *rest)

    return call


def _range(*bounds: Any) -> range:
    return range(*[_position(bound) for bound in bounds])


_ALL, _FIRST, _SECOND, _BOTH = slice(None), slice(1), slice(1, 2), slice(2)
_LOGGERS = [
    getattr(owner, level)
    for owner in (logging, logging.Logger)
    for level in ("debug", "info", "warning", "error", "critical", "log")
]
_ON_HEAPS: dict[Any, Any] = {
    heapq.heappush: _push, heapq.heappop: _pop, heapq.heapreplace: _replace, heapq.heappushpop: _push_pop,
    bisect.bisect_left: containers.bisect_left, bisect.bisect_right: containers.bisect_right,
    bisect.insort_left: containers.insort_left, bisect.insort_right: containers.insort_right,
}  # fmt: skip
_TO_TEXT: dict[Any, Any] = {repr: _repr, str: _str, format: _format, print: _print, ascii: None, str.format: None}
_BY_POSITION = (list.pop, list.insert, list.__getitem__, list.__setitem__, list.__delitem__, collections.deque.insert)
ASKING: dict[Any, Asking] = {
    **{function: Asking(ORDER, _BOTH, rule, is_logarithmic=True) for function, rule in _ON_HEAPS.items()},
    **{f: Asking(ORDER, _BOTH, _lexicographic(f)) for f in (operator.lt, operator.le, operator.gt, operator.ge)},
    **dict.fromkeys((operator.eq, operator.ne, list.index, list.count, list.remove, tuple.index), Asking(ORDER, _BOTH)),
    sorted: Asking(ORDER, _FIRST, _sorted),
    list.sort: Asking(ORDER, _FIRST, _sort),
    sorting_order: Asking(ORDER, _FIRST, _order_by_insertion),
    heapq.heapify: Asking(ORDER, _FIRST, _heapify),
    min: Asking(ORDER, _ALL, smallest),
    max: Asking(ORDER, _ALL, largest),
    **{function: Asking(TEXT, _ALL, rule) for function, rule in _TO_TEXT.items()},
    **dict.fromkeys(_LOGGERS, Asking(TEXT, _ALL)),
    hash: Asking(KEY, _FIRST, _hash),
    **dict.fromkeys((is_in, set, frozenset), Asking(KEY, _FIRST)),
    **dict.fromkeys((dict.get, dict.setdefault, set.add), Asking(KEY, _SECOND)),
    **{f: Asking(KEY, _SECOND, _by_position(f)) for f in (operator.getitem, operator.setitem, operator.delitem)},
    **{f: Asking(INDEX, _SECOND, _by_position(f)) for f in _BY_POSITION},
    range: Asking(INDEX, _ALL, _range),
}


def _examples(values: Sequence[Any], first_only: bool, depth: int = 0) -> Iterator[Any]:
    """One object of each class that may have methods of its own, among `values` and in the containers there."""
    for cls in set(map(type, values)) - _PLAIN:
        alike: list[Any] = [value for value in values if type(value) is cls]
        if not is_fixed(cls):
            yield alike[0]
        elif cls is slice:
            yield from _examples([bound for s in alike for bound in (s.start, s.stop, s.step)], first_only, depth)
        elif issubclass(cls, (list, tuple, dict, set)) and depth < _DEEPEST:
            parts = [[*v, *v.values()] if cls is dict else v[:1] if first_only and cls is list else v for v in alike]
            yield from _examples([item for part in parts for item in part], first_only, depth + 1)


def _stores(found: Any) -> bool:
    if type(found) is types.FunctionType:
        return not is_fixed(found) and bool(summary_of(found.__code__).stores)
    return issubclass(type(found), functools.cached_property)


def may_keep(ledger: Ledger, asking: Asking, args: Sequence[Any]) -> bool:
    """Whether, by their summaries, the methods that this call runs may store a number that they compute."""
    if _PLAIN.issuperset(map(type, asked := args[asking.span])):
        return False
    if len(asked) == 1 and type(asked[0]) is tuple and _PLAIN.issuperset(map(type, asked[0])):
        return False  # the usual key of a grid or a graph
    for example in _examples(asked, asking.is_logarithmic):
        key = type(example), asking.methods
        if key not in ledger.keeping:
            ledger.keeping[key] = any(map(_stores, footprint([example], asking.methods)))
        if ledger.keeping[key]:
            return True
    return False


def _held(holders: list[Any]) -> dict[int, Any]:
    parts = (attributes_of(h).values() if is_plain_class(h.__class__) else gc.get_referents(h) for h in holders)
    return {id(value): value for part in parts for value in part}


def _has_floats(value: Any, depth: int = 0) -> bool:
    if is_inexact(value) or not (isinstance(value, (list, tuple, dict)) or is_plain_class(value.__class__)):
        return is_inexact(value)
    return depth < _DEEPEST and any(_has_floats(part, depth + 1) for part in _held([value]).values())


@moves
def call_watching(function: Any, /, *args: Any, **keywords: Any) -> Any:
    found = footprint(args[ASKING[function].span], ASKING[function].methods)
    holders = [
        item for item in found if isinstance(item, (list, dict, types.CellType)) or is_plain_class(item.__class__)
    ]
    before = _held(holders)
    result = function(*args, **keywords)
    if any(key not in before and _has_floats(value) for key, value in _held(holders).items()):
        raise StadtError(
            "a method that compares, prints or hashes an object has kept a number, which would lose its derivative",
            "Compute that number (read the cached property, say) on a line before this one.",
        )
    return result


# `watching(function, *args)` makes the real call, and refuses if a method that it ran has kept a new number.
# Inlined, it would be that call again, and be watched without end.
watching = Deferred(operator.call, call_watching)
