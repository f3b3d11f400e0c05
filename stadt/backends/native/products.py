"""Matrix products: loops for vectors and for small matrices, and otherwise NumPy's own call of BLAS."""

from __future__ import annotations

import operator
from contextlib import ExitStack
from typing import Any

import numpy as np

from stadt.backends.loops.nesting import SHORT
from stadt.backends.loops.terms import FALSE, ONE, ZERO, Dtype, Expr, Num, binary, converted, product, select
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Shape, Stored, Tensor
from stadt.backends.native.broadcasting import axes_of, common_axes, stretched, stretching
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import total_of
from stadt.backends.native.registry import as_stored, gives_array, lowers, rank_of
from stadt.backends.native.thin_products import multiply_thin
from stadt.backends.native.ufuncs import has_loop, run_loop
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.runtime.slopes import matmul_if_used

_FEW_PRODUCTS = 128  # made in less time than it takes to call BLAS


def _is_product(call: Call) -> bool:
    is_typed = not call.keywords and all(map(rank_of, call.arguments)) and types.is_inexact(call.result.type)
    return is_typed and has_loop(np.matmul, types.dtype_of(call.result.type))


def _products(a: Tensor, b: Tensor, shape: Shape, dtype: Dtype) -> Computed:
    return Computed(dtype, shape, lambda point: converted(point.read(a), dtype) * converted(point.read(b), dtype))


def term_if_used(x: Expr, y: Expr) -> Expr:
    return select(x.equals(0) | y.equals(0), x.like(0), x * y)


def _is_spoiled(frame: Frame, result: Stored) -> Expr:
    """A factor that is not finite spoils a whole row or column of a product, so the first of each tells."""
    found, rank = frame.evaluate(FALSE, "spoiled", is_mutable=True), len(result.shape)
    across = [axis for axis in (rank - 2, rank - 1) if result.shape[axis] == ONE][:1] or [rank - 2, rank - 1]
    for axis in across:
        edge = result.part(axis, ZERO, frame.least(ONE, result.shape[axis]))
        is_much_of_it = result.shape[axis].is_at_most(arrays.SMALL) and edge.strides[2 * rank - 3 - axis] == ONE
        with ExitStack() as loops:
            if is_much_of_it:  # only then is a vector loop worth compiling
                element = total_of(frame, edge, "add", edge.dtype, None)
            else:
                element = frame.evaluate(edge.at([loops.enter_context(frame.counting(n)) for n in edge.shape]))
            frame.assign(found, found | binary("sub", element, element).differs(0))
    return found


def _repair(frame: Frame, a: Stored, b: Stored, result: Stored) -> None:
    """Add up each NaN again, without the terms that have a factor of zero."""
    dtype = result.dtype
    with frame.when(_is_spoiled(frame, result), is_rare=True), ExitStack() as loops:
        *batch, row, column = (loops.enter_context(frame.counting(length)) for length in result.shape)
        found = frame.evaluate(place := result.at([*batch, row, column]))
        with frame.when(found.differs(found)):
            total = frame.evaluate(Num(0, dtype), is_mutable=True)
            with frame.counting(a.shape[-1]) as k:
                x, y = frame.evaluate(a.at([*batch, row, k])), frame.evaluate(b.at([*batch, k, column]))
                frame.assign(total, total + term_if_used(x, y))
            frame.assign(place, total)


def _require_fit(frame: Frame, columns: Expr, rows: Expr) -> None:
    if not frame.facts.are_equal(columns, rows):
        message = "matmul: an operand has a mismatch in its core dimension (size {} is different from {})".format
        frame.fail_if(columns.differs(rows), lambda *sizes: ValueError(message(*sizes)), rows, columns)


def _with_blas(frame: Frame, a: Stored, b: Stored, result: Stored) -> None:
    """NumPy's loop goes over the last batch axis itself."""
    batch = result.shape[:-2]
    if batch and len(b.shape) == 2 and arrays.is_dense(frame, a) and arrays.is_dense(frame, result):  # one tall matrix
        a, result = (x.view([product(x.shape[:-1]), x.shape[-1]], [x.shape[-1], ONE]) for x in (a, result))
        batch = ()
    operands = [
        x.permuted([*[None] * (max(len(batch), 1) + 2 - len(x.shape)), *range(len(x.shape))]) for x in (a, b, result)
    ]
    with ExitStack() as loops:
        indices = [*(loops.enter_context(frame.counting(length)) for length in batch[:-1]), ZERO, ZERO, ZERO]
        operands = [x.view(x.shape, x.strides, x.at(indices).index) for x in operands]
        outer = [ZERO if x.shape[-3] == ONE else x.strides[-3] for x in operands]
        lengths = operands[2].shape[-3], a.shape[-2], a.shape[-1], b.shape[-1]
        run_loop(frame, np.matmul, operands, lengths, [*outer, *(s for x in operands for s in _matrix_strides(x))])


def _matrix_strides(matrix: Stored) -> Shape:
    """An axis of length 1 is given a stride that BLAS accepts."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    across = ONE if columns == ONE else across
    return across * columns if rows == ONE else down, across


def _order(frame: Frame, call: Call) -> Order:
    """Each matrix is in C order, and the stack of them follows the operands."""
    core = sum(rank_of(value) > 1 for value in call.arguments)
    if (rank := rank_of(call.result) - core) < 2:
        return orders.in_c_order(frame, call)
    stacks = [(order[:-2], shape[:-2]) for order, shape in orders.operands(frame, call.arguments)]
    return (*(weight + core for weight in orders.common_order(frame, stacks, rank)), *orders.c_order(core))


@lowers(matmul_if_used, when=lambda call: _is_product(call) and gives_array(call))
@lowers(operator.matmul, np.matmul, when=_is_product, order=_order)
def _matmul(frame: Frame, call: Call) -> Any:
    dtype, (left, right) = types.dtype_of(call.result.type), call.arguments
    if not gives_array(call):
        x, y = frame.get(left), frame.get(right)
        _require_fit(frame, x.shape[0], y.shape[0])
        shape = y.shape if y.shape[0].number is not None else x.shape
        return total_of(frame, _products(x, y, shape, dtype), "add", dtype, call.result.name)
    a, b = as_stored(frame, left, dtype), as_stored(frame, right, dtype)
    a, b = a.permuted([None, 0]) if rank_of(left) == 1 else a, b.permuted([0, None]) if rank_of(right) == 1 else b
    _require_fit(frame, a.shape[-1], b.shape[-2])
    batches = [axes_of(x.shape, value.type)[:-2] for x, value in ((a, left), (b, right))]
    whole = common_axes(frame, batches)
    batch = tuple(length for length, _ in whole)
    a, b = (
        stretched(frame, x, [*stretching(frame, own, whole), False, False], (*batch, *x.shape[-2:]))
        for x, own in zip((a, b), batches)
    )
    shape = (*batch, a.shape[-2], b.shape[-1])
    own = [
        n
        for k, n in enumerate(shape, -len(shape))
        if not ((k == -2 and rank_of(left) == 1) or (k == -1 and rank_of(right) == 1))
    ]
    is_narrow = len(own) == len(shape) and shape[-1].is_at_most(arrays.SMALL) and arrays.inner_axis(a) == -2
    result = frame.new_array(call.result, tuple(own), -2 if is_narrow and shape[-2].number is None else -1)
    result = result if len(own) == len(shape) else result.view(shape, arrays.dense_strides(shape))
    _multiply(frame, a, b, result)
    return _repair(frame, a, b, result) if call.function is matmul_if_used else None


def _multiply(frame: Frame, a: Stored, b: Stored, result: Stored) -> None:
    rank, over, dtype = len(result.shape), (*result.shape, a.shape[-1]), result.dtype
    core = [length.number or _FEW_PRODUCTS + 1 for length in over[-3:]]
    is_narrow_vector = sorted(core)[0] == 1 and sorted(core)[1] <= arrays.SMALL  # a row or two of vector registers
    if max(core) > SHORT and np.prod(core) > _FEW_PRODUCTS and not is_narrow_vector:
        return None if multiply_thin(frame, a, b, result) else _with_blas(frame, a, b, result)
    rows = a.permuted([*range(len(a.shape) - 1), None, len(a.shape) - 1])
    columns = b.permuted([*range(len(b.shape) - 2), None, len(b.shape) - 1, len(b.shape) - 2])
    arrays.fill(frame, result, ZERO)
    return arrays.combine(
        frame, result.permuted([*range(rank), None]), "add", _products(rows, columns, over, dtype), over
    )
