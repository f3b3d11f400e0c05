"""`itertools` in Python, for when what it iterates over computes."""

from __future__ import annotations

import collections
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stadt.rules.iteration import lazy
from stadt.rules.kinds import composite
from stadt.runtime.language import EXHAUSTED, MISSING, advance

Predicate = Callable[[Any], Any]


@lazy(itertools.chain.from_iterable)
def flattened(iterables: Iterable[Iterable[Any]], /) -> Iterator[Any]:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028  (a chain does not pass on `send` or `close`)
            yield item


@lazy(itertools.chain)
def chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    return flattened(iterables)


@lazy(itertools.accumulate)
def accumulate(iterable: Iterable[Any], func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = MISSING
    if initial is not None:
        total = initial
        yield total
    for item in iterable:
        total = item if total is MISSING else total + item if func is None else func(total, item)
        yield total


@lazy(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@lazy(itertools.cycle)
def cycle(iterable: Iterable[Any], /) -> Iterator[Any]:
    seen = []
    for item in iterable:
        seen.append(item)
        yield item
    while seen:
        for item in seen:
            yield item


@lazy(itertools.starmap)
def starmap(function: Callable[..., Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    for args in iterable:
        yield function(*args)


@lazy(itertools.takewhile)
def takewhile(predicate: Predicate, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@lazy(itertools.dropwhile)
def dropwhile(predicate: Predicate, iterable: Iterable[Any], /) -> Iterator[Any]:
    dropping = True
    for item in iterable:
        if dropping and predicate(item):
            continue
        dropping = False
        yield item


@lazy(itertools.filterfalse)
def filterfalse(predicate: Predicate | None, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not (item if predicate is None else predicate(item)):
            yield item


@lazy(itertools.compress)
def compress(data: Iterable[Any], selectors: Iterable[Any]) -> Iterator[Any]:
    for item, selected in zip(data, selectors):
        if selected:
            yield item


@lazy(itertools.zip_longest)
def zip_longest(*iterables: Iterable[Any], fillvalue: Any = None) -> Iterator[tuple[Any, ...]]:
    iterators: list[Any] = [iter(iterable) for iterable in iterables]
    running = len(iterators)
    while running:
        items = []
        for position in range(len(iterators)):
            item = fillvalue if iterators[position] is None else advance(iterators[position])
            if item is EXHAUSTED:
                iterators[position], item = None, fillvalue
                running -= 1
            items.append(item)
        if running:
            yield tuple(items)


class _Grouping:
    """The place in the input, which the groups share with the iterator that hands them out."""

    def __init__(self, iterable: Iterable[Any], key: Any) -> None:
        self.iterator, self.key_of = iter(iterable), key
        self.item: Any = MISSING  # read, and not yet handed out
        self.key: Any = MISSING
        self.groups = 0

    def step(self) -> bool:
        item = advance(self.iterator)
        if item is EXHAUSTED:
            return False
        self.item, self.key = item, item if self.key_of is None else self.key_of(item)
        return True


def _same(a: Any, b: Any) -> Any:
    return a is b or a == b


def _group(place: _Grouping, key: Any, number: int) -> Iterator[Any]:
    while place.groups == number and (place.item is not MISSING or place.step()) and _same(key, place.key):
        item, place.item = place.item, MISSING
        yield item


@lazy(itertools.groupby)
def groupby(iterable: Iterable[Any], key: Any = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    place, current = _Grouping(iterable, key), MISSING
    while True:
        place.groups += 1
        while place.item is MISSING or _same(current, place.key):
            if not place.step():
                return
        current = place.key
        yield current, _group(place, current, place.groups)


def _branch(iterator: Iterator[Any], own: Any, queues: list[Any]) -> Iterator[Any]:
    while True:
        if not own:
            item = advance(iterator)
            if item is EXHAUSTED:
                return
            for queue in queues:
                queue.append(item)
        yield own.popleft()


@lazy(itertools.tee)
def tee(iterable: Iterable[Any], n: int = 2, /) -> tuple[Iterator[Any], ...]:
    if n < 0:
        raise ValueError("n must be >= 0")
    iterator = iter(iterable)
    queues: list[Any] = [collections.deque() for _ in range(n)]
    return tuple([_branch(iterator, own, queues) for own in queues])


if sys.version_info >= (3, 12):

    @lazy(itertools.batched)
    def batched(iterable: Iterable[Any], n: int, *, strict: bool = False) -> Iterator[tuple[Any, ...]]:
        if n < 1:
            raise ValueError("n must be at least one")
        batch = []
        for item in iterable:
            batch.append(item)
            if len(batch) == n:
                yield tuple(batch)
                batch = []
        if batch and strict:
            raise ValueError("batched(): incomplete batch")
        if batch:
            yield tuple(batch)


# These read all their input at once, and from then on only move references.


@composite(itertools.product)
def product(*iterables: Iterable[Any], repeat: int = 1) -> Iterator[Any]:
    return itertools.product(*[list(iterable) for iterable in iterables], repeat=repeat)


@composite(itertools.combinations)
def combinations(iterable: Iterable[Any], r: int) -> Iterator[Any]:
    return itertools.combinations(list(iterable), r)


@composite(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Iterable[Any], r: int) -> Iterator[Any]:
    return itertools.combinations_with_replacement(list(iterable), r)


@composite(itertools.permutations)
def permutations(iterable: Iterable[Any], r: int | None = None) -> Iterator[Any]:
    return itertools.permutations(list(iterable), r)
