"""Functions through which no derivative passes."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from stadt.ops.record import Op
from stadt.ops.traits import Switching, Trait
from stadt.rules import levels
from stadt.rules.batching import along_axis, as_it_is, flattened, over_axes, shifted
from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Shape, composite, constant, op, sample, static, with_method
from stadt.runtime.memory import overlaps_itself
from stadt.runtime.packing import class_code

constant(class_code)


def real_sign(x: Array) -> Array:
    return np.sign(x)


def _pointwise(*functions: Any, **facts: Any) -> None:
    constant(*functions, shape=Shape.BROADCAST, **facts)


def _operator(function: Any) -> Op:
    return op(function, traits=Trait.BROADCASTS | Trait.EXACT)


def _argsort_batch(function: Any, a: Array, axis: Any = -1, **options: Any) -> Array:
    return function(flattened(a), 1, **options) if axis is None else function(a, shifted(axis, a), **options)


_ROUNDING = Switching(levels.rounded, counts=True)
_CEILING = Switching(levels.rounded_up, counts=True)
_RANKING = Switching(levels.ranking)

_pointwise(*map(_operator, (operator.gt, operator.le)), np.greater, np.less_equal, switching=Switching(levels.excess))
_pointwise(
    *map(_operator, (operator.lt, operator.ge)), np.less, np.greater_equal, switching=Switching(levels.shortfall)
)
_pointwise(*map(_operator, (operator.eq, operator.ne, operator.and_, operator.or_, operator.invert)))
_pointwise(operator.xor, traits=Trait.BROADCASTS)
_pointwise(
    op(operator.floordiv, traits=Trait.BROADCASTS | Trait.RAISES_ON_FLOATS),
    np.floor_divide,
    switching=Switching(levels.quotient, counts=True),
)
_pointwise(op(np.floor, traits=Trait.EXACT), np.trunc, np.fix, switching=levels.TRUNCATION)
_pointwise(np.ceil, switching=_CEILING)
_pointwise(np.rint, traits=Trait.EXACT, switching=_ROUNDING)
_pointwise(np.signbit, switching=Switching(levels.first))
_pointwise(real_sign, switching=Switching(levels.both_signs))
_pointwise(np.isclose, traits=Trait.BROADCASTS, switching=Switching(levels.band))
_pointwise(np.isnan, np.isfinite, switching=levels.WITHOUT_LEVELS)
_pointwise(
    operator.not_, operator.lshift, operator.rshift, operator.index, np.equal, np.not_equal,
    np.logical_and, np.logical_or, np.logical_xor, np.logical_not,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift, np.gcd, np.lcm,
    np.spacing, np.isinf, np.isposinf, np.isneginf, np.isreal, np.iscomplex,
)  # fmt: skip

constant(op(*with_method(np.round), np.around), shape=Shape.AXES, batching=as_it_is, switching=_ROUNDING)
constant(op(*with_method(np.any)), op(*with_method(np.all)), shape=Shape.AXES, batching=over_axes)
constant(
    op(*with_method(np.argmax)), op(*with_method(np.argmin)), shape=Shape.AXES, batching=along_axis, switching=_RANKING
)
constant(np.nanargmax, np.nanargmin, shape=Shape.AXES, switching=_RANKING)
constant(np.int8, np.int16, np.int32, np.int64, shape=Shape.AXES, switching=levels.TRUNCATION)
constant(np.uint8, np.uint16, np.uint32, np.uint64, shape=Shape.AXES, switching=levels.TRUNCATION)
constant(np.count_nonzero, np.bool_, shape=Shape.AXES)

constant(bool, traits=Trait.EXACT | Trait.CONVERTS)
constant(int, math.floor, math.trunc, switching=levels.TRUNCATION)
constant(math.ceil, switching=_CEILING)
constant(round, switching=_ROUNDING)
constant(math.isnan, math.isfinite, math.isclose, switching=levels.WITHOUT_LEVELS)
constant(np.allclose, switching=Switching(levels.band))
constant(op(*with_method(np.argsort)), batching=_argsort_batch, switching=_RANKING)
constant(op(*with_method(np.argpartition)), switching=_RANKING)
constant(op(np.eye, c_order_arguments=4), op(np.identity, c_order_arguments=2), np.tri)
constant(np.ix_, np.diag_indices, traits=Trait.SHARES_PARTS)
constant(np.shares_memory, np.may_share_memory, traits=Trait.SEES_IDENTITY)
constant(
    range, float.is_integer, int.bit_length, math.isinf, math.isqrt,
    math.factorial, math.comb, math.perm, math.gcd, math.lcm, cmath.isnan, cmath.isinf, cmath.isfinite,
    op(*with_method(np.nonzero)), np.lexsort, np.flatnonzero, np.argwhere, np.isin,
    np.array_equal, np.array_equiv, np.linalg.matrix_rank, np.indices, np.tril_indices, np.triu_indices,
    np.unravel_index, np.ravel_multi_index, np.hanning, np.hamming, np.blackman, np.bartlett,
)  # fmt: skip

constant(
    op(np.zeros, traits=Trait.ZEROS | Trait.BLANK | Trait.EXACT),
    op(np.ones, traits=Trait.EXACT),
    op(np.empty, traits=Trait.BLANK),
    shape=Shape.GIVEN,
    c_order_arguments=2,
)
constant(
    op(np.zeros_like, traits=Trait.ZEROS),
    np.ones_like,
    np.empty_like,
    shape=Shape.AXES,
    reads_values=False,
    traits=Trait.FILLS_LIKE | Trait.KEEPS_ORDER,
)
constant(len, np.shape, np.size, reads_values=False, traits=Trait.MEASURES | Trait.EXACT)
constant(overlaps_itself, reads_values=False, traits=Trait.SEES_IDENTITY)
constant(np.tril_indices_from, np.triu_indices_from, reads_values=False)
constant(np.diag_indices_from, reads_values=False, traits=Trait.SHARES_PARTS)
for _question in (operator.is_, operator.is_not, id):
    op(_question, traits=Trait.SEES_IDENTITY)
for _function in (np.argmax, np.argmin, np.argsort, np.any, np.all, np.count_nonzero, np.flatnonzero, np.nonzero):
    op(_function, array_arguments=1)
op(np.allclose, array_arguments=2)
op(np.isclose, array_arguments=2)
op(np.sign, switching=Switching(levels.both_signs))

static(np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type, np.dtype, np.issubdtype, np.can_cast)
static(np.finfo, np.iinfo, np.promote_types)


@composite(np.sign, samples=[sample((3,)), sample(0.3 + 0.8j)])
def sign(x: Array) -> Array:
    return x / (np.abs(x) + (x == 0)) if np.iscomplexobj(x) else real_sign(x)


@composite(np.where)
def where_true(condition: Array) -> Any:
    return np.nonzero(condition)


def plain_arange(*bounds: Any, dtype: Any = None) -> Array:
    """`np.arange`, with no derivative."""
    return np.arange(*bounds, dtype=dtype)


def plain_linspace(start: Array, stop: Array, num: int, endpoint: bool) -> Array:
    """`np.linspace`, with no derivative."""
    return np.linspace(start, stop, num, endpoint)


constant(plain_arange, plain_linspace)


@composite(np.arange, samples=sample(0.3, 2.2, 0.4))
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    if stop is None and has_integer_type(step):
        return plain_arange(start, dtype=dtype) if step == 1 else plain_arange(0, start, step, dtype=dtype)
    first, last = (0, start) if stop is None else (start, stop)
    values = plain_arange(first, last, step, dtype=dtype)
    if has_integer_type(values) or (has_integer_type(first) and has_integer_type(step)):
        return values
    return with_value(first + step * plain_arange(len(values)), values)


@composite(np.linspace, samples=[sample(0.3, 2.2, rest=(5,)), sample((2,), 2.2, rest=(4, False), retstep=True, axis=1)])
def linspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None,
    axis: int = 0,
) -> Any:  # fmt: skip
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        whole = plainly(np.linspace, start, stop, num, endpoint, False, dtype, axis)
        return (whole, linspace(start, stop, num, endpoint, True)[1]) if retstep else whole
    values = plain_linspace(start, stop, num, endpoint)
    if not (has_integer_type(start) and has_integer_type(stop)):
        fractions = plain_linspace(0, 1, num, endpoint)[(slice(None),) + (None,) * (values.ndim - 1)]
        values = with_value(np.add(start, fractions * np.subtract(stop, start)), values)
    points = values if dtype is None else values.astype(dtype)
    points = points if axis == 0 else np.moveaxis(points, 0, axis)
    if not retstep:
        return points
    steps = num - 1 if endpoint else num
    span = np.asarray(stop, values.dtype) - np.asarray(start, values.dtype)
    return points, span / int(steps) if steps > 0 else np.nan
