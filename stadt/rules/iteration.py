"""Builtins that iterate or call back, in Python, for when what they iterate over computes."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from stadt.ops.traits import Switching
from stadt.rules import levels
from stadt.rules.kinds import composite, op, static
from stadt.rules.references import LOOKUPS, OBSERVERS
from stadt.runtime import language
from stadt.runtime.generators import Generator
from stadt.runtime.language import EXHAUSTED, MISSING, advance

_F = TypeVar("_F", bound=Callable[..., Any])

# An iterator made by one of these may be read after its array has become active, so C must not make it.
LAZY: set[Any] = set()


def lazy(function: Any) -> Callable[[_F], _F]:
    """A composite that returns an iterator."""
    LAZY.add(function)
    return composite(function)


class _Items:
    """Iterates over anything with a length by subscripting, which has a rule where C iteration has none."""

    def __init__(self, sequence: Any, positions: range) -> None:
        self.sequence = sequence
        self.positions = iter(positions)

    def __iter__(self) -> _Items:
        return self

    def __next__(self) -> Any:
        return self.sequence[next(self.positions)]


def _until_index_error(sequence: Any) -> Iterator[Any]:
    position = 0
    while True:
        try:
            item = sequence[position]
        except IndexError:
            return
        yield item
        position += 1


def has_own_iter(cls: type) -> bool:
    """An iterator class of the user's may reset itself in `__iter__`."""
    return isinstance(getattr(cls, "__iter__", None), types.FunctionType) and not issubclass(cls, (Generator, _Items))


static(has_own_iter)


def _until_sentinel(function: Callable[[], Any], sentinel: Any) -> Iterator[Any]:
    while True:
        item = function()
        if item is sentinel or item == sentinel:
            return
        yield item


@lazy(iter)
def iterate(iterable: Any, sentinel: Any = MISSING) -> Any:
    if sentinel is not MISSING:
        return _until_sentinel(iterable, sentinel)
    if isinstance(iterable, np.ndarray) and not has_own_iter(type(iterable)):
        return _Items(iterable, range(len(iterable)))
    if hasattr(type(iterable), "__next__") and not has_own_iter(type(iterable)):
        return iterable
    return type(iterable).__iter__(iterable) if hasattr(type(iterable), "__iter__") else _until_index_error(iterable)


_ARRAY_ITERATOR: Any = type(iter(np.zeros(0)))


def next_position(iterator: Any) -> tuple[Any, int] | None:
    """Advance an iterator that is written in C, and say which item of which sequence it gave."""
    state = iterator.__reduce__()
    return None if next(iterator, EXHAUSTED) is EXHAUSTED else (state[1][0], state[2])


LOOKUPS.add(next_position)


@composite(advance)
def advance_by_protocol(iterator: Any) -> Any:
    if isinstance(iterator, Generator):
        return iterator.resume(None, None)
    if isinstance(iterator, _Items):
        position = advance(iterator.positions)
        return EXHAUSTED if position is EXHAUSTED else iterator.sequence[position]
    if isinstance(iterator, _ARRAY_ITERATOR):  # made before its array became active
        found = next_position(iterator)
        return EXHAUSTED if found is None else found[0][found[1]]
    try:
        return type(iterator).__next__(iterator)
    except StopIteration:
        return EXHAUSTED


@composite(next)
def next_item(iterator: Any, default: Any = MISSING) -> Any:
    if default is MISSING and not isinstance(iterator, _ARRAY_ITERATOR):
        return type(iterator).__next__(iterator)
    item = advance(iterator)
    if item is EXHAUSTED and default is MISSING:
        raise StopIteration
    return default if item is EXHAUSTED else item


def made_of(adapter: Any) -> Any:
    return adapter.__reduce__()[1]


LOOKUPS.add(made_of)


@composite(zip.__next__)
def next_of_zip(adapter: Any) -> Any:
    """For one that was made before its arrays became active."""
    return tuple([next(iterator) for iterator in made_of(adapter)])


def next_index(flat: Any) -> Any:
    position = flat.index
    next(flat)
    return np.unravel_index(position, flat.base.shape)


LOOKUPS.add(next_index)


@composite(np.flatiter.__next__)
def next_of_flat(flat: Any) -> Any:
    return flat.base[next_index(flat)]


@composite(map.__next__)
def next_of_map(adapter: Any) -> Any:
    function, *iterators = made_of(adapter)
    return function(*[next(iterator) for iterator in iterators])


@composite(list)
def listed(iterable: Iterable[Any]) -> list[Any]:
    return [item for item in iterable]


@composite(tuple)
def tupled(iterable: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([item for item in iterable])


@composite(tuple.__new__)
def new_tuple(cls: Any, iterable: Iterable[Any]) -> Any:
    return tuple.__new__(cls, list(iterable))


@composite(set)
def as_set(iterable: Iterable[Any]) -> set[Any]:
    return {item for item in iterable}


@composite(dict)
def as_dict(source: Any, /, **more: Any) -> dict[Any, Any]:
    if hasattr(source, "keys"):
        return {**{key: source[key] for key in source.keys()}, **more}  # noqa: SIM118
    return {**{key: value for key, value in source}, **more}


@composite(collections.deque)
def as_deque(iterable: Iterable[Any], maxlen: int | None = None) -> Any:
    return collections.deque(list(iterable), maxlen)


@composite(list.extend, collections.deque.extend)
def extend(target: Any, iterable: Iterable[Any]) -> None:
    """A subclass's own `append` is not called."""
    for item in iterable:
        if isinstance(target, list):
            list.append(target, item)
        else:
            collections.deque.append(target, item)


@composite(language.unpack)
def unpack(values: Iterable[Any], count: int) -> tuple[Any, ...]:
    items = []
    for item in values:
        items.append(item)
        if len(items) > count:
            break
    return language.unpack(items, count)


def _zipped(iterators: list[Iterator[Any]], strict: bool) -> Iterator[tuple[Any, ...]]:
    while iterators:
        items: list[Any] = []
        for iterator in iterators:
            item = advance(iterator)
            if item is EXHAUSTED:
                if strict and (items or any(advance(other) is not EXHAUSTED for other in iterators[1:])):
                    raise ValueError("zip() arguments have different lengths")
                return
            items.append(item)
        yield tuple(items)


@lazy(zip)
def zipped(*iterables: Iterable[Any], strict: bool = False) -> Iterator[tuple[Any, ...]]:
    return _zipped([iter(iterable) for iterable in iterables], strict)


@lazy(enumerate)
def enumerated(iterable: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    for item in iterable:
        yield start, item
        start += 1


@lazy(reversed)
def backwards(sequence: Any) -> Any:
    if hasattr(type(sequence), "__reversed__"):
        return sequence.__reversed__()
    return _Items(sequence, range(len(sequence) - 1, -1, -1))


@lazy(map)
def mapped(function: Callable[..., Any], *iterables: Iterable[Any], strict: bool = False) -> Iterator[Any]:
    for items in zip(*iterables, strict=strict):
        item = advance(*items) if function is next and len(items) == 1 else function(*items)
        if item is EXHAUSTED:  # the StopIteration of `map(next, iterators)` ends the map
            return
        yield item


@lazy(filter)
def filtered(function: Callable[[Any], Any] | None, iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@lazy(itertools.islice)
def sliced(iterable: Iterable[Any], *bounds: int | None) -> Iterator[Any]:
    part = slice(*bounds)
    iterator, position, wanted = iter(iterable), 0, part.start or 0
    while part.stop is None or position < part.stop:
        item = advance(iterator)
        if item is EXHAUSTED:
            return
        if position == wanted:
            yield item
            wanted += part.step or 1
        position += 1


@lazy(itertools.pairwise)
def pairwise(iterable: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    iterator = iter(iterable)
    previous = advance(iterator)
    for item in iterator:
        yield previous, item
        previous = item


@composite(sum)
def summed(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


@composite(math.prod)
def multiplied(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    total = start
    for item in iterable:
        total = total * item
    return total


@composite(any)
def any_true(iterable: Iterable[Any]) -> bool:
    return any(item for item in iterable)


@composite(all)
def all_true(iterable: Iterable[Any]) -> bool:
    return all(item for item in iterable)


@composite(functools.reduce)
def reduced(function: Callable[[Any, Any], Any], iterable: Iterable[Any], initial: Any = MISSING) -> Any:
    result = initial
    for item in iterable:
        result = item if result is MISSING else function(result, item)
    if result is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def _extreme(beats: Callable[[Any, Any], Any], args: tuple[Any, ...], key: Any, default: Any) -> Any:
    best = best_rank = MISSING
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is MISSING or beats(rank, best_rank):
            best, best_rank = item, rank
    if best is MISSING and default is MISSING:
        raise ValueError("max() or min() of an empty iterable")
    return default if best is MISSING else best


@composite(max)
def largest(*args: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(operator.gt, args, key, default)


@composite(min)
def smallest(*args: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme(operator.lt, args, key, default)


def sorting_order(ranks: list[Any], reverse: bool) -> list[int]:
    return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)


OBSERVERS[sorting_order] = list
op(sorting_order, switching=Switching(levels.ranking))
op(sorted, switching=Switching(levels.ranking))
op(min, switching=Switching(levels.ranking_of_arguments, is_continuous=True))
op(max, switching=Switching(levels.ranking_of_arguments, is_continuous=True))


@composite(sorted)
def in_order(iterable: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(iterable)
    ranks = items if key is None else [key(item) for item in items]
    return [items[position] for position in sorting_order(ranks, reverse)]


@composite(list.sort)
def sort_list(items: list[Any], *, key: Any = None, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)
