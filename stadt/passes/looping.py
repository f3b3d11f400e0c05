"""The meaning of a batch: run the operations for each element, and stack what they give."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.cloning import Cloner
from stadt.ir.nodes import FALSE, NONE, Block, Effect, Loop, Operation, Value, constant
from stadt.ir.traverse import rename
from stadt.ir.types import INT, Array, Scalar, Type
from stadt.runtime.language import refuse
from stadt.specialise.builder import Scope
from stadt.specialise.control import branches
from stadt.specialise.specialiser import Specialiser

Elements = Callable[[Value], dict[Value, Value]]  # from a position to what stands for each batched value there
UNEVEN = "the function's result has different shapes for different elements of the batch", "Pad it to one shape."
EMPTY = "the batch is empty, so the shape of the result is unknown", "Map over at least one element."


def batch_dtype(type_: Type) -> np.dtype[Any]:
    """A sum that starts as Python's 0.0 and goes on in float32 is float32."""
    classes = wide.classes if isinstance(wide := types.widen(type_), Scalar) else frozenset()
    narrow = [cls for cls in classes if issubclass(cls, np.inexact)]
    weak = [cls(0) for cls in classes if cls in (bool, int, float, complex)]
    return (
        np.result_type(*narrow, *weak) if narrow and len(narrow) + len(weak) == len(classes) else types.dtype_of(type_)
    )


def batch_type(count: Value, type_: Type) -> Array:
    """`count` is the batch's length."""
    size = count.constant if count.is_constant else count.type.size if isinstance(count.type, Scalar) else None
    return Array(batch_dtype(type_), (types.Size(count) if size is None else size, *types.shape_of(type_)))


def lengths_of(s: Specialiser, value: Value) -> list[Value]:
    return s.items(s.apply(np.shape, value)) or [] if types.shape_of(value.type) else []


def refuse_if(s: Specialiser, condition: Value, cause: str, remedy: str) -> None:
    branches.branch(s, condition, lambda: [s.apply(refuse, cause, remedy)], lambda: [NONE])


def element_of(s: Specialiser, batch: Value, position: Value, type_: Type) -> Value:
    """With the class that the element had before it was batched."""
    if isinstance(type_, Array):
        index = position if type_.shape else s.record([position, constant(...)])
        return s.emit(operator.getitem, [batch, index], Effect.VIEW, type_)
    element, cls = s.apply(operator.getitem, batch, position), types.class_of(type_)
    return s.apply(cls, element) if cls in (bool, int, float, complex) else element


def _run(s: Specialiser, operations: Sequence[Operation], results: Sequence[Value], cloner: Cloner) -> Sequence[Value]:
    for operation in cloner.operations(operations):
        s.append(operation)
    return rename(results, cloner.renamed)


def _store(s: Specialiser, stack: Value, position: Value, value: Value) -> None:
    for axis, length in enumerate(lengths_of(s, value), 1):
        refuse_if(s, s.apply(operator.ne, length, lengths_of(s, stack)[axis]), *UNEVEN)
    s.emit(operator.setitem, [stack, position, value], Effect.WRITE, NONE.type)


def one_by_one(
    s: Specialiser, operations: Sequence[Operation], results: Sequence[Value], count: Value, elements: Elements
) -> list[Value]:
    """The stacked `results`. If one is an array, the first element runs before the loop, to give its shape."""
    is_peeled, firsts = any(types.shape_of(result.type) for result in results), results
    if is_peeled:
        refuse_if(s, s.apply(operator.eq, count, 0), *EMPTY)
        firsts = _run(s, operations, results, Cloner(elements(constant(0))))
    stacks = []
    for first in firsts:
        dtype = batch_dtype(first.type)
        lengths = tuple(n if isinstance(n, int) else types.new_size(n.wide) for n in types.shape_of(first.type))
        shape = s.record([count, *lengths_of(s, first)])
        stacks.append(s.emit(np.empty, [shape, constant(dtype)], Effect.PURE, batch_type(count, Array(dtype, lengths))))
        if is_peeled:
            s.emit(operator.setitem, [stacks[-1], constant(0), first], Effect.WRITE, NONE.type)
    steps, position = s.apply(range, int(is_peeled), count), Value(INT, "k")
    with s.inside(Scope()) as scope:
        for stack, value in zip(stacks, _run(s, operations, results, Cloner(elements(position)))):
            _store(s, stack, position, value)
    s.append(Loop((), steps, (), Block((position,), tuple(scope.operations), (FALSE,)), s.location))
    return stacks
