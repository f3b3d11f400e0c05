"""What a function does to a batch, which lies along a new first axis.

A rule takes the batch in place of the first argument; the others are the same for every element. It returns
NotImplemented for what it cannot do, and the call is then made once for each element.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stadt.rules.conversions import pack
from stadt.rules.elementwise import with_value
from stadt.rules.kinds import Array, static, with_method
from stadt.rules.linalg.einsum import contract
from stadt.rules.reductions import root_with_flat_zero
from stadt.rules.standard.deferred import pinned
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import cast, if_used, snapshot, spread, unbroadcast
from stadt.runtime.slopes import matmul_if_used, product_if_used, tanh_slope

_F = TypeVar("_F", bound=Callable[..., Any])

# Each takes the function and then its arguments.
RULES: dict[Any, Callable[..., Any]] = {}
# These take which of their operands are batches, and then their arguments.
JOINT_RULES: dict[Any, Callable[..., Any]] = {}
# These only copy, in the dtype of their result.
COPYING = {
    np.array, *with_method(np.copy), fresh, snapshot, cast, np.ndarray.astype, np.generic.astype, np.generic.item,
    np.ndarray.item, bool, float, complex, np.float16, np.float32, np.float64, np.complex64, np.complex128,
}  # fmt: skip
# These broadcast, as ufuncs do.
BROADCASTING = {
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.pow,
    operator.neg, operator.pos, operator.abs, abs, operator.lt, operator.le, operator.gt, operator.ge, operator.eq,
    operator.ne, operator.and_, operator.or_, operator.xor, operator.invert, np.where, np.angle, np.isclose,
    if_used, tanh_slope, root_with_flat_zero, with_value, pinned,
}  # fmt: skip
# The operand of each that must have the whole shape of the result already.
WHOLE_OPERAND = {if_used: 0, with_value: 1, pinned: 1}
# On Python's own floats these raise where NumPy gives an infinity or a NaN.
RAISING = {operator.truediv, operator.floordiv, operator.mod, operator.pow}
SHAPE_QUESTIONS = (np.shape, np.size, len)
FILLED_LIKE = {np.zeros_like: np.zeros, np.ones_like: np.ones, np.empty_like: np.empty}


def batches(*functions: Any, table: dict[Any, Any] = RULES) -> Callable[[_F], _F]:
    def register(rule: _F) -> _F:
        table.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _shifted(axis: Any, a: Array) -> Any:
    """The axes of one element, as axes of the batch. None means all of them."""
    if axis is None:
        return tuple(range(1, a.ndim))
    if isinstance(axis, tuple):
        return tuple([each + 1 if each >= 0 else each for each in axis])
    return axis + 1 if axis >= 0 else axis


def _flat(a: Array) -> Array:
    size = 1
    for length in a.shape[1:]:
        size *= length
    return a if a.ndim == 2 else np.reshape(a, (len(a), size))


def _as_tuple(shape: Any) -> Any:
    return shape if isinstance(shape, tuple) else (shape,)


def with_rank(a: Array, rank: int) -> Array:
    """A batch whose elements have been given leading axes of length 1, up to this rank."""
    return a if a.ndim > rank else a[(slice(None),) + (None,) * (rank + 1 - a.ndim)]


@batches(np.real, np.imag, np.conjugate, *with_method(np.round), np.around, np.matrix_transpose)
@batches(np.linalg.inv, np.linalg.det, np.linalg.cholesky)
def as_it_is(function: Any, a: Array, *rest: Any, **options: Any) -> Array:
    return function(a, *rest, **options)


@batches(np.triu, np.tril)
def _of_matrices(function: Any, m: Array, k: int = 0) -> Any:
    return function(m, k) if m.ndim > 2 else NotImplemented


@batches(np.sum, np.mean, np.max, np.min, np.amax, np.amin, np.prod, np.any, np.all, np.flip)
@batches(np.ndarray.sum, np.ndarray.mean, np.ndarray.max, np.ndarray.min, np.ndarray.prod)
@batches(np.ndarray.any, np.ndarray.all)
def _over_axes(function: Any, a: Array, axis: Any = None, *rest: Any, **options: Any) -> Array:
    return function(a, _shifted(axis, a), *rest, **options)


def rule_for(function: Any) -> Callable[..., Any] | None:
    """SciPy's functions are known by name, so that it need not be imported."""
    is_scipy = str(getattr(function, "__module__", "")).startswith("scipy.special")
    reduces = is_scipy and function.__name__ in ("logsumexp", "softmax", "log_softmax")
    return _over_axes if reduces else RULES.get(function)


@batches(np.cumsum, np.ndarray.cumsum, np.argmax, np.ndarray.argmax, np.argmin, np.ndarray.argmin)
def _along_axis(function: Any, a: Array, axis: Any = None) -> Array:
    return function(_flat(a), 1) if axis is None else function(a, _shifted(axis, a))


@batches(np.argsort, np.ndarray.argsort)
def _along_last_axis(function: Any, a: Array, axis: Any = -1, **options: Any) -> Array:
    return function(_flat(a), 1, **options) if axis is None else function(a, _shifted(axis, a), **options)


@batches(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
def _fourier(function: Any, a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    return function(a, n, _shifted(axis, a), norm)


@batches(np.linalg.norm)
def _norm(function: Any, x: Array, *, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is None and x.ndim != 2:
        return NotImplemented if keepdims else function(_flat(x), axis=1)
    return function(x, axis=1 if axis is None else _shifted(axis, x), keepdims=keepdims)


@batches(np.repeat, np.ndarray.repeat, np.take, np.ndarray.take)
def _picking(function: Any, a: Array, picks: Any, axis: Any = None) -> Array:
    return function(_flat(a), picks, 1) if axis is None else function(a, picks, _shifted(axis, a))


@batches(np.roll)
def _roll(function: Any, a: Array, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return function(a, shift, 1) if a.ndim == 2 else NotImplemented
    return function(a, shift, _shifted(axis, a))


@batches(np.transpose)
def _transpose(function: Any, a: Array, axes: Any = None) -> Array:
    return function(a, (0, *_shifted(axes, a)) if axes is not None else (0, *_shifted(None, a)[::-1]))


@batches(np.swapaxes, np.ndarray.swapaxes, np.moveaxis)
def _between_axes(function: Any, a: Array, first: Any, second: Any, /) -> Array:
    return function(a, _shifted(first, a), _shifted(second, a))


@batches(np.expand_dims)
def _expand_dims(function: Any, a: Array, axis: Any) -> Array:
    return function(a, _shifted(axis, a))


@batches(np.diagonal, np.ndarray.diagonal)
def _diagonal(function: Any, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return function(a, offset, _shifted(axis1, a), _shifted(axis2, a))


@batches(np.reshape)
def _reshape(function: Any, a: Array, shape: Any) -> Array:
    return function(a, (len(a), *_as_tuple(shape)))


@batches(*with_method(np.ravel))
def _ravel(function: Any, a: Array) -> Array:
    return _flat(a)


@batches(np.broadcast_to, spread)
def _to_shape(function: Any, a: Array, shape: Any, *rest: Any) -> Array:
    lengths = _as_tuple(shape)
    return function(with_rank(a, len(lengths)), (len(a), *lengths), *rest)


@batches(unbroadcast)
def _unbroadcast(function: Any, a: Array, shape: Any) -> Array:
    whole = with_rank(a, len(shape))
    extra = whole.ndim - 1 - len(shape)
    return function(np.sum(whole, tuple(range(1, extra + 1))) if extra else whole, (len(a), *shape))


def _multiplied(multiply: Any, batched: tuple[bool, bool], a: Array, b: Array) -> Array:
    left, right = a.ndim - (1 if batched[0] else 0), b.ndim - (1 if batched[1] else 0)
    if not batched[1] and right <= 2:
        return multiply(a, b)
    if not batched[0] and right == 1 and left <= 2:
        return multiply(b, a.T)
    rows, columns = a[..., None, :] if left == 1 else a, b[..., None] if right == 1 else b
    rank = max(left, right, 2)
    product = multiply(
        with_rank(rows, rank) if batched[0] else rows, with_rank(columns, rank) if batched[1] else columns
    )
    if left == 1:
        return product[..., 0, 0] if right == 1 else product[..., 0, :]
    return product[..., 0] if right == 1 else product


@batches(operator.matmul, np.matmul, table=JOINT_RULES)
def _matmul(batched: tuple[bool, bool], a: Array, b: Array) -> Array:
    return _multiplied(operator.matmul, batched, a, b)


@batches(matmul_if_used, table=JOINT_RULES)
def _matmul_if_used(batched: tuple[bool, bool], a: Array, b: Array) -> Array:
    return _multiplied(matmul_if_used, batched, a, b)


@batches(np.take_along_axis, table=JOINT_RULES)
def _take_along_axis(batched: tuple[bool, ...], arr: Array, indices: Array, axis: Any = -1) -> Any:
    if axis is None or (len(batched) > 2 and batched[2]):
        return NotImplemented
    whole = arr if batched[0] else arr[None]
    return np.take_along_axis(whole, indices if batched[1] else indices[None], _shifted(axis, whole))


@batches(np.linalg.solve, table=JOINT_RULES)
def _solve(batched: tuple[bool, bool], a: Array, b: Array) -> Any:
    left, right = a.ndim - (1 if batched[0] else 0), b.ndim - (1 if batched[1] else 0)
    if left != 2 or right > 2:
        return NotImplemented
    if batched[0]:
        return np.linalg.solve(a, b[..., None])[..., 0] if right == 1 else np.linalg.solve(a, b)
    if right == 1:
        return np.linalg.solve(a, b.T).T
    count, rows, columns = b.shape  # side by side, so that `a` is factorised once
    solved = np.linalg.solve(a, np.reshape(np.swapaxes(b, 0, 1), (rows, count * columns)))
    return np.swapaxes(np.reshape(solved, (rows, count, columns)), 0, 1)


def _with_batch_label(subscripts: str, first: bool, second: bool) -> str:
    label = next(letter for letter in map(chr, (*range(65, 91), *range(97, 123))) if letter not in subscripts)
    a, b, out = subscripts.replace("->", ",").split(",")
    return f"{label * first}{a},{label * second}{b}->{label}{out}"


static(_with_batch_label)


@batches(contract, table=JOINT_RULES)
def _contract(batched: tuple[bool, bool], a: Array, b: Array, subscripts: str) -> Array:
    return contract(a, b, _with_batch_label(subscripts, batched[0], batched[1]))


@batches(product_if_used, table=JOINT_RULES)
def _product_if_used(batched: tuple[bool, ...], a: Array, b: Array, multiply: Any, *options: Any) -> Any:
    if multiply is not contract:
        return NotImplemented
    return product_if_used(a, b, contract, _with_batch_label(options[0], batched[0], batched[1]))


@batches(pack, table=JOINT_RULES)
def _pack(batched: tuple[bool, ...], *items: Array) -> Array:
    like = [item for item, is_batch in zip(items, batched) if is_batch][0]  # noqa: RUF015  (this folds; `next` does not)
    rows = [
        item if is_batch else spread(item, (len(like), *np.shape(item)), np.result_type(item))
        for item, is_batch in zip(items, batched)
    ]
    return np.swapaxes(pack(*rows), 0, 1)
