"""The type of a primitive's result. Class, dtype and rank come from running it on tiny samples."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.types import UNKNOWN, Array, Const, Dimension, Instance, Record, Scalar, Size, Type
from stadt.rules.kinds import Shape

_MOST_COMBINATIONS, _LARGEST_SAMPLE = 32, 64
FAILED = object()
_OTHER_SAMPLE = {"b": 0, "i": 2, "u": 2, "f": 0.5, "c": 0.5}


def samples_of(type_: Type, lengths: Sequence[int] | None = None, other: bool = False) -> list[Any]:
    """One value for each class that `type_` allows; none if it cannot be sampled.

    With `other`, numbers take a second value, and large constants their own.
    """
    match type_:
        case Const(value):
            large = type(value) is int and abs(value) > _LARGEST_SAMPLE
            return [2 if large and not other else value]
        case Scalar(classes):
            return [cls(_OTHER_SAMPLE.get(np.dtype(cls).kind, 1) if other else 1) for cls in sorted(classes, key=str)]
        case Array(dtype, shape):
            return [np.zeros(lengths or (1,) * len(shape), dtype) + dtype.type(dtype.kind not in "iu")]
        case Record(cls, items):
            choices = itertools.islice(
                itertools.product(*(samples_of(t, None, other) for t in items)), _MOST_COMBINATIONS + 1
            )
            return [slice(*parts) if cls is slice else tuple.__new__(cls, parts) for parts in choices]
        case Instance(cls) if cls is range:
            return [range(1 + other)]
    return []


def run_quietly(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The result, or FAILED. A call that fails here is left for run time, where it fails as the user's."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*args, **keywords)
        except Exception:
            return FAILED


def sample_results(
    function: Any,
    args: Sequence[Type],
    names: Sequence[str],
    first_lengths: Sequence[int] | None = None,
    other: bool = False,
    length: int = 1,
) -> list[Any]:
    shapes = [(k == 0 and first_lengths) or (length,) * len(types.shape_of(type_)) for k, type_ in enumerate(args)]
    choices = [samples_of(type_, shape, other) for type_, shape in zip(args, shapes)]
    calls = list(itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS + 1))
    split = len(args) - len(names)
    results = [run_quietly(function, call[:split], dict(zip(names, call[split:]))) for call in calls]
    return [] if len(calls) > _MOST_COMBINATIONS or any(result is FAILED for result in results) else results


def _without_sizes(type_: Type) -> Type:
    match type_:
        case Array(dtype, shape):
            return Array(dtype, (1,) * len(shape))
        case Scalar(classes):
            return Scalar(classes)
        case Record(cls, items):
            return Record(cls, tuple(map(_without_sizes, items)))
    return type_


def with_new_sizes(type_: Type) -> Type:
    match type_:
        case Array(dtype, shape):
            return Array(dtype, tuple(types.new_size() for _ in shape))
        case Record(cls, items):
            return Record(cls, tuple(map(with_new_sizes, items)))
    return type_


@functools.lru_cache(maxsize=1 << 14)
def _sampled_type(function: Any, args: tuple[Type, ...], names: tuple[str, ...]) -> Type:
    results = sample_results(function, args, names)
    if not results and len(args) == 1 and isinstance(args[0], Scalar):  # 1 may be a pole, as it is for `math.atanh`
        results = sample_results(function, args, names, other=True)
    if not results and (length := _length_with_room(args)):  # a position may lie beyond an array of one element
        results = sample_results(function, args, names, length=length)
    else:
        length = 1
    options = [types.widen(type_) for type_ in args if not isinstance(type_, Const)]
    large = any(isinstance(type_, (Const, Record)) and not _is_small(type_) for type_ in args)
    if results and not large and any(t == types.BOOL or types.is_integer(t) for t in options):
        results += sample_results(function, args, names, other=True, length=length)  # `keepdims=flag` decides the rank
    found = [_without_sizes(types.type_of(result)) for result in results]
    return functools.reduce(types.join, found) if found else UNKNOWN


def _length_with_room(args: Sequence[Type]) -> int:
    """A length that has a place for each integer's samples. 0 if none is an argument, or the arrays would be large."""
    parts = [part for type_ in args for part in (type_.items if isinstance(type_, Record) else [type_])]
    places = [abs(int(n)) for part in parts if types.is_integer(part) for n in samples_of(part)]
    length, rank = max(places, default=0) + 2, max((len(types.shape_of(type_)) for type_ in args), default=0)
    return length if places and rank and length**rank <= _LARGEST_SAMPLE**2 else 0


def _is_small(type_: Type) -> bool:
    if isinstance(type_, Record):
        return all(map(_is_small, type_.items))
    return not isinstance(type_, Const) or samples_of(type_)[0] is type_.value


def _exact_shape(type_: Type, results: list[Any]) -> Type:
    return Array(type_.dtype, results[0].shape) if isinstance(type_, Array) and results else type_


def _is_small_constant(type_: Type) -> bool:
    if isinstance(type_, Record):
        return all(map(_is_small_constant, type_.items))
    return isinstance(type_, Const) and samples_of(type_)[0] is type_.value


def _unit_lengths(type_: Type) -> Type:
    return (
        Record(tuple, (Const(1),) * len(type_.items))
        if isinstance(type_, Record)
        else Const(1)
        if types.is_integer(type_)
        else UNKNOWN
    )


def _axes(function: Any, args: tuple[Type, ...], names: tuple[str, ...], rank: int) -> tuple[Dimension, ...] | None:
    """Follow each axis of the first argument by giving it a length of its own."""
    shape = types.shape_of(args[0])
    if len(shape) > 6 or not all(map(_is_small_constant, args[1:])):
        return None
    lengths = range(2, len(shape) + 2)
    results = sample_results(function, args, names, lengths)
    sources: dict[int, Dimension] = {1: 1, **dict(zip(lengths, shape))}
    if not results or np.ndim(results[0]) != rank or not sources.keys() >= set(results[0].shape):
        return None
    return tuple(sources[length] for length in results[0].shape)


def _matmul(a: tuple[Dimension, ...], b: tuple[Dimension, ...]) -> tuple[Dimension, ...]:
    return (*types.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def result_type(
    function: Any,
    how: Shape,
    args: Sequence[Type],
    names: tuple[str, ...] = (),
    given: tuple[int, tuple[Dimension, ...]] | None = None,
) -> Type:
    """`given` is the position of a `shape` argument, and the lengths that it names."""
    if how is Shape.UNKNOWN:
        return UNKNOWN
    erased = [_without_sizes(type_) for type_ in args]
    if how is Shape.BROADCAST:  # exponents keep their sign, which decides whether a power is an int
        erased = [
            t if isinstance(t, Const) and type(t.value) is int else types.widen(t) if types.is_numeric(t) else t
            for t in erased
        ]
    if given is not None:
        erased[given[0]] = _unit_lengths(args[given[0]])
    found = _sampled_type(function, tuple(erased), names)
    if not isinstance(found, Array):
        return with_new_sizes(found)
    shapes = [types.shape_of(type_) for type_ in args]
    shape: tuple[Dimension, ...] | None = None
    if how is Shape.BROADCAST and not any(isinstance(type_, Record) for type_ in args):
        shape = types.broadcast(*shapes)
    elif how is Shape.MATMUL:
        shape = _matmul(*shapes[:2])
    elif how is Shape.STACKED:
        shape = (len(shapes), *shapes[0])
    elif given is not None:
        shape = given[1]
    elif how is Shape.AXES and args and not isinstance(args[0], Record):
        shape = _axes(function, tuple(args), names, len(found.shape))
    elif all(map(_is_small_constant, args)):
        return _exact_shape(found, sample_results(function, args, names))
    fits = shape is not None and len(shape) == len(found.shape)
    return Array(found.dtype, shape) if shape is not None and fits else with_new_sizes(found)


def sliced_length(length: Dimension, bounds: Sequence[Type], identity: Any) -> Dimension:
    """The length of a slice. `identity` stands for bounds that are not constant."""
    if not all(isinstance(bound, Const) for bound in bounds):
        return Size((length, identity))
    start, stop, step = (bound.value for bound in bounds if isinstance(bound, Const))
    if step == 0:
        return types.new_size()
    if isinstance(length, int):
        return len(range(length)[start:stop:step])
    if start is None and stop is None and step in (None, 1, -1):
        return length
    if step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
        trimmed = (start or 0) - (stop or 0)
        return Size(length.symbol, length.less + trimmed) if trimmed else length
    return Size((length, start, stop, step))
