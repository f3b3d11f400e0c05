"""Functions through which no derivative passes."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Shape, composite, constant, op, sample, static, with_method
from stadt.runtime.memory import overlaps_itself
from stadt.runtime.packing import class_code

constant(class_code)


def real_sign(x: Array) -> Array:
    return np.sign(x)


constant(
    operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, operator.not_,
    operator.and_, operator.or_, operator.xor, operator.invert, operator.lshift, operator.rshift,
    operator.floordiv, operator.index,
    np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal,
    np.logical_and, np.logical_or, np.logical_xor, np.logical_not,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift, np.gcd, np.lcm,
    np.floor, np.ceil, np.trunc, np.rint, np.fix, np.floor_divide, np.signbit, np.spacing, real_sign,
    np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.isclose, np.isreal, np.iscomplex,
    shape=Shape.BROADCAST,
)  # fmt: skip
constant(
    op(*with_method(np.round), np.around), op(*with_method(np.any)), op(*with_method(np.all)), np.count_nonzero,
    op(*with_method(np.argmax)), op(*with_method(np.argmin)), np.nanargmax, np.nanargmin,
    np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64, np.bool_,
    shape=Shape.AXES,
)  # fmt: skip
constant(
    bool, int, round, range, float.is_integer, int.bit_length,
    math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose, math.isqrt,
    math.factorial, math.comb, math.perm, math.gcd, math.lcm, cmath.isnan, cmath.isinf, cmath.isfinite,
    op(*with_method(np.argsort)), op(*with_method(np.argpartition)), op(*with_method(np.nonzero)), np.lexsort,
    op(*with_method(np.searchsorted)), np.digitize, np.flatnonzero, np.argwhere, np.isin,
    np.allclose, np.array_equal, np.array_equiv, np.linalg.matrix_rank,
    np.eye, np.identity, np.tri, np.indices, np.ix_, np.tril_indices, np.triu_indices, np.diag_indices,
    np.unravel_index, np.ravel_multi_index, np.hanning, np.hamming, np.blackman, np.bartlett,
    np.shares_memory, np.may_share_memory,
)  # fmt: skip
constant(np.zeros, np.ones, np.empty, shape=Shape.GIVEN)
constant(np.zeros_like, np.ones_like, np.empty_like, shape=Shape.AXES, reads_values=False)
constant(
    len,
    np.shape,
    np.size,
    overlaps_itself,
    np.tril_indices_from,
    np.triu_indices_from,
    np.diag_indices_from,
    reads_values=False,
)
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
