"""Matrix products with two short axes of known length, on which BLAS spends most of its time packing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from stadt.backends.loops.statements import Accumulate, Store
from stadt.backends.loops.terms import FLOAT, ONE, Expr, Num, Op, binary
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Stored
from stadt.backends.native.frame import Frame

_REGISTERS = 12  # that can hold totals, with the rest for factors
_FEW = 16  # products for each row, which need no vectors to beat BLAS


def _short(length: Expr) -> int:
    return int(length.number) if length.is_at_most(arrays.SMALL) and length.number > 1 else 0


def _transposed(matrix: Stored) -> Stored:
    rank = len(matrix.shape)
    return matrix.permuted([*range(rank - 2), rank - 1, rank - 2])


def _apply_to_rows(frame: Frame, tall: Stored, small: Stored, result: Stored) -> None:
    """Each row is read once, and its whole row of the result is made in registers."""
    inner, columns = (int(length.number) for length in small.shape[-2:])
    with arrays.sweep(frame, result.shape[:-1]) as point:
        *batch, row = point.indices
        items = [frame.evaluate(tall.at([*batch, row, Num(k)])) for k in range(inner)]
        for column in map(Num, range(columns)):
            total: Expr = frame.evaluate(Num(0, result.dtype))
            for k, item in enumerate(items):
                factor = frame.evaluate(small.at([*batch, Num(k), column]))
                total = frame.evaluate(Op("multiply_add", result.dtype, item, factor, total))
            frame.add(Store(result.at([*batch, row, column]), total))


def _block_shape(rows: int, columns: int) -> tuple[int, int]:
    """Of the blocks whose totals fit in registers, the one that loads the fewest factors in all."""
    shapes = itertools.product(range(1, rows + 1), range(1, columns + 1))
    return min(
        (shape for shape in shapes if math.prod(shape) <= _REGISTERS),
        key=lambda shape: math.ceil(rows / shape[0]) * math.ceil(columns / shape[1]) * sum(shape),
    )


@contextmanager
def _blocks(frame: Frame, length: int, size: int) -> Iterator[list[Expr]]:
    """The indices in each block. The last one steps back, so that it is whole."""
    with frame.counting(Num(math.ceil(length / size))) as block:
        start = frame.let(binary("min", block * size, length - size))
        yield [start + k for k in range(size)]


def _sum_along_rows(frame: Frame, a: Stored, b: Stored, result: Stored) -> None:
    lengths = [int(length.number) for length in result.shape[-2:]]
    with ExitStack() as loops:
        batch = [loops.enter_context(frame.counting(length)) for length in result.shape[:-2]]
        rows, columns = (loops.enter_context(_blocks(frame, *pair)) for pair in zip(lengths, _block_shape(*lengths)))
        places = list(itertools.product(rows, columns))
        totals = [frame.evaluate(Num(0, result.dtype), "total", is_mutable=True) for _ in places]
        with arrays.sweep(frame, a.shape[-1:]) as point:
            lefts = [frame.evaluate(a.at([*batch, row, *point.indices])) for row in rows]
            rights = [frame.evaluate(b.at([*batch, *point.indices, column])) for column in columns]
            for total, (left, right) in zip(totals, itertools.product(lefts, rights)):
                frame.add(Accumulate(total, "add", frame.evaluate(left * right)))
        for total, place in zip(totals, places):
            frame.assign(result.at([*batch, *place]), frame.evaluate(total))


def multiply_thin(frame: Frame, a: Stored, b: Stored, result: Stored) -> bool:
    """Whether the product is of this kind, and so has been made."""
    rows, inner, columns = map(_short, (a.shape[-2], *b.shape[-2:]))
    if rows and inner and not columns:
        return multiply_thin(frame, _transposed(b), _transposed(a), _transposed(result))
    is_tall = inner and columns and not rows and a.shape[-2] != ONE
    if is_tall and (a.strides[-2] == ONE == result.strides[-2] or inner * columns <= _FEW):
        _apply_to_rows(frame, a, b, result)
        return True
    is_long_sum = rows and columns and not inner and result.dtype == FLOAT  # float32 totals would lose digits
    if is_long_sum and (a.strides[-1] == ONE == b.strides[-2] or rows * columns <= _FEW):
        _sum_along_rows(frame, a, b, result)
        return True
    return False
