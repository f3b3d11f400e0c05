"""The parts of the builtin containers, `collections` and `bisect` that iterate or call back from C."""

from __future__ import annotations

import bisect
import collections
import operator
from collections.abc import Callable, Iterable
from typing import Any

from stadt.rules.kinds import composite
from stadt.rules.references import SET_METHODS


@composite(operator.setitem, list.__setitem__)
def assign_slice(target: Any, index: Any, items: Any, /) -> Any:
    if not (isinstance(target, list) and isinstance(index, slice)):
        return NotImplemented
    return list.__setitem__(target, index, list(items))


@composite(list.__init__)
def fill_list(target: list[Any], items: Iterable[Any], /) -> None:
    list.__init__(target, list(items))


@composite(dict.__init__, dict.update)
def fill_dict(target: dict[Any, Any], source: Any = (), /, **more: Any) -> None:
    for key, value in dict(source, **more).items():
        dict.__setitem__(target, key, value)


@composite(dict.fromkeys)
def from_keys(keys: Iterable[Any], value: Any = None, /) -> dict[Any, Any]:
    return {key: value for key in keys}  # noqa: C420, RUF100


@composite(collections.OrderedDict)
def ordered(source: Any, /, **more: Any) -> Any:
    return collections.OrderedDict(dict(source, **more))


@composite(collections.OrderedDict.update, collections.OrderedDict.__init__)
def update_ordered(target: Any, source: Any = (), /, **more: Any) -> None:
    for key, value in dict(source, **more).items():
        target[key] = value


@composite(collections.defaultdict)
def with_default(factory: Any, source: Any, /, **more: Any) -> Any:
    return collections.defaultdict(factory, dict(source, **more))


@composite(collections.deque.extendleft)
def extend_left(target: Any, items: Iterable[Any], /) -> None:
    for item in items:
        collections.deque.appendleft(target, item)


@composite(collections._count_elements)  # type: ignore[attr-defined]
def count_elements(counts: Any, items: Iterable[Any], /) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1


@composite(frozenset)
def frozen(items: Iterable[Any], /) -> frozenset[Any]:
    return frozenset(list(items))


@composite(str.join)
def join(separator: str, parts: Iterable[str], /) -> str:
    return separator.join(list(parts))


def _on_lists(method: Callable[..., Any]) -> Callable[..., Any]:
    def rule(target: Any, /, *others: Iterable[Any]) -> Any:
        return method(target, *[list(other) for other in others])

    return rule


for _method in SET_METHODS:
    composite(_method)(_on_lists(_method))


def _bisect(a: Any, x: Any, lo: int, hi: int | None, key: Any, right: bool) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    end = len(a) if hi is None else hi
    while lo < end:
        middle = (lo + end) // 2
        rank = a[middle] if key is None else key(a[middle])
        if not x < rank if right else rank < x:
            lo = middle + 1
        else:
            end = middle
    return lo


@composite(bisect.bisect_left)
def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, x, lo, hi, key, False)


@composite(bisect.bisect_right)
def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, x, lo, hi, key, True)


@composite(bisect.insort_left)
def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, False), x)


@composite(bisect.insort_right)
def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, True), x)
