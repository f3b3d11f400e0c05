"""Iterators of the standard library and NumPy, as generators that fuse into a loop and stay typed.

Each is given what `iterators` has already checked, and reads each of its iterables once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stadt.runtime.language import MISSING


def counted(iterable: Iterable[Any], start: Any = 0) -> Iterator[Any]:
    for item in iterable:
        yield start, item
        start += 1


def mapped(function: Callable[..., Any], iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:
        yield function(item)


def paired(iterable: Iterable[Any]) -> Iterator[Any]:
    previous = MISSING
    for item in iterable:
        if previous is not MISSING:
            yield previous, item
        previous = item


def zipped_before(iterable: Iterable[Any], sequence: Any) -> Iterator[Any]:
    for position, item in counted(iterable):
        if position >= len(sequence):
            return
        yield item, sequence[position]


def zipped_after(sequence: Any, iterable: Iterable[Any]) -> Iterator[Any]:
    if len(sequence) == 0:
        return
    ahead = sequence[0]
    for position, item in counted(iterable, 1):
        yield ahead, item
        if position >= len(sequence):
            return
        ahead = sequence[position]


def first_few(iterable: Iterable[Any], count: int) -> Iterator[Any]:
    if count < 0:
        raise ValueError("Stop argument for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
    if count > 0:
        for item in iterable:
            yield item
            count -= 1
            if count == 0:
                return


def crossed(pools: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if len(pools) == 0:
        yield ()
    else:
        for first in pools[0]:
            for rest in crossed(pools[1:]):
                yield (first, *rest)


def positions(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    for length in shape:
        if length < 0:
            raise ValueError("negative dimensions are not allowed")
    yield from crossed(tuple([range(length) for length in shape]))


def elements(array: Any) -> Iterator[Any]:
    for index in positions(array.shape):
        yield index, array[index]


def chosen(pool: Any, count: int, start: int, gap: int) -> Iterator[tuple[Any, ...]]:
    """Combinations, with replacement if `gap` is 0."""
    if count == 0:
        yield ()
    else:
        for position in range(start, len(pool)):
            for rest in chosen(pool, count - 1, position + gap, gap):
                yield (pool[position], *rest)
