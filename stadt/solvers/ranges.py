"""The routines of `scipy.integrate` that work on many ranges or many dimensions at once, where SciPy has them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers.quadrature import Effort, checked, effort_for, integral

_MOST_DIMENSIONS, _DIRECT_TERMS = 3, 1 << 14


def _arguments(args: Any) -> list[Array]:
    return [np.asarray(part) for part in (args if np.iterable(args) else (args,))]


def _elements(arrays: Any, shape: tuple[int, ...], position: int) -> list[Array]:
    return [np.ravel(np.broadcast_to(array, shape))[position] for array in arrays]


def _at_once(f: Any, a: Any, b: Any, args: list[Array], log: bool, value: Array, error: Array) -> Array:
    """An elementwise integral over one range."""
    shape, whole = np.shape(value), [np.broadcast_to(part, np.shape(value)) for part in args]
    offset = np.nan_to_num(value, neginf=0) if log else 0.0

    def integrand(x: float, state: Array) -> Array:
        values = np.broadcast_to(f(np.full(shape, x), *whole), shape)
        return np.exp(values - offset) if log else np.array(values)

    expected, margin = (np.exp(value - offset), np.exp(np.real(error - offset))) if log else (value, error)
    total = checked(lambda effort: integral(integrand, a, b, None, effort), effort_for(1), expected, margin)
    return pinned(np.log(total), value) if log else total


def _one_of(f: Any, args: list[Array], shape: tuple[int, ...], position: int, inside: Array) -> Any:
    """One element of a function that must be given all of them. The others are given points `inside` their ranges."""

    def element(x: Array) -> Array:
        points = np.where(np.arange(inside.size) == position, x, np.ravel(inside)).reshape(shape)
        return np.ravel(np.asarray(f(points, *[np.broadcast_to(part, shape) for part in args])))[position]

    return element


def _inside(a: Array, b: Array, args: list[Array]) -> Array:
    low, high, *_ = np.broadcast_arrays(np.minimum(a, b), np.maximum(a, b), *args)
    start = np.where(np.isfinite(low), low, np.minimum(high, 0) - 1)
    return start + 0.4375 * np.where(np.isfinite(high), high - start, 1)


def tanhsinh(
    f: Any, a: Array, b: Array, *, args: Any = (), log: bool = False, preserve_shape: bool = False, **options: Any
) -> Any:
    rest = _arguments(args)
    inside = plainly(_inside, a, b, rest)
    f(inside.copy(), *[np.broadcast_to(part, inside.shape) for part in rest])  # what it keeps must have a derivative
    result = plainly(integrate.tanhsinh, f, a, b, args=args, log=log, preserve_shape=preserve_shape, **options)
    value, error = held(result["integral"]), held(result["error"])
    if np.size(a) == np.size(b) == 1 and value.shape == inside.shape:
        result["integral"] = _at_once(f, np.ravel(a)[0], np.ravel(b)[0], rest, log, value[()], error)
        return result
    found = np.zeros(value.size, value.dtype)
    for k in range(value.size):
        low, high, *own = _elements([a, b, *rest], value.shape, k)
        if preserve_shape:
            element = _one_of(f, rest, value.shape, k, np.broadcast_to(inside, value.shape))
        found[k] = _at_once(
            element if preserve_shape else f,
            low,
            high,
            [] if preserve_shape else own,
            log,
            value.flat[k],
            error.flat[k],
        )
    result["integral"] = found.reshape(value.shape)[()]
    return result


def _series(f: Any, a: Any, b: Any, step: Any, args: list[Array], log: bool, value: Any) -> Array:
    """Its first terms are added up. The rest vary slowly, so they are the integral from half a step before them."""
    if np.isinf(a):
        if np.isinf(b):
            return _series(f, -np.inf, -step, step, args, log, value) + _series(f, 0.0, b, step, args, log, value)
        return _series(lambda x, *rest: f(-x, *rest), -b, np.inf, step, args, log, value)

    def terms(x: Array, state: Array = None) -> Array:
        values = np.broadcast_to(f(np.atleast_1d(x), *args), np.shape(np.atleast_1d(x)))
        return np.exp(values - value) if log else np.array(values)

    count = np.floor((b - a) / step) + 1
    if count <= 64 * _DIRECT_TERMS:
        return np.sum(terms(a + step * np.arange(count)))
    head = np.sum(terms(a + step * np.arange(_DIRECT_TERMS)))
    last = np.inf if np.isinf(b) else a + step * (count - 0.5)
    return head + integral(terms, a + step * (_DIRECT_TERMS - 0.5), last, None, effort_for(1))[0] / step


def nsum(f: Any, a: Array, b: Array, *, step: Array = 1, args: Any = (), log: bool = False, **options: Any) -> Any:
    rest = _arguments(args)
    start = plainly(_first_terms, a, b, rest)
    f(start, *[np.broadcast_to(part, start.shape) for part in rest])  # what it keeps must have a derivative
    result = plainly(integrate.nsum, f, a, b, step=step, args=args, log=log, **options)
    value = held(result["sum"])
    found = np.zeros(value.size, value.dtype)
    for k in range(value.size):
        low, high, stride, *own = _elements([a, b, step, *rest], value.shape, k)
        total = _series(f, float(low), float(high), float(stride), own, log, value.flat[k])
        found[k] = np.log(total) if log else total
    result["sum"] = pinned(found.reshape(value.shape), value)[()]
    return result


def _first_terms(a: Array, b: Array, args: list[Array]) -> Array:
    return np.broadcast_arrays(np.where(np.isfinite(a), a, np.where(np.isfinite(b), b, 0)), *args)[0] * 1.0


def _over_box(f: Any, a: Array, b: Array, points: Any, args: Any, outer: list[float], effort: Effort) -> Array:
    axis = len(outer)

    def integrand(x: float, state: Array) -> Array:
        if axis + 1 < len(a):
            return _over_box(f, a, b, points, args, [*outer, x], effort)
        return np.array(f(np.array([[*outer, x]]), *args)[0])

    return integral(integrand, a[axis], b[axis], [point[axis] for point in points], effort)


def cubature(f: Any, a: Array, b: Array, *, args: Any = (), points: Any = None, **options: Any) -> Any:
    low, high = np.asarray(a, float), np.asarray(b, float)
    if len(low) > _MOST_DIMENSIONS:
        refuse(
            f"cubature has a derivative in up to {_MOST_DIMENSIONS} dimensions",
            "Sum over fixed nodes, such as those of numpy.polynomial.legendre.leggauss or scipy.stats.qmc.",
        )
    f(plainly(_inside, low, high, [])[None], *args)  # what it keeps must have a derivative
    result = plainly(integrate.cubature, f, held(low), held(high), args=args, points=points, **options)
    breaks = [] if points is None else list(points)
    result.estimate = checked(
        lambda effort: _over_box(f, low, high, breaks, args, [], effort),
        effort_for(len(low)),
        held(result.estimate)[()],
        held(result.error),
    )
    return result


for _rule in (tanhsinh, nsum, cubature):
    if hasattr(integrate, _rule.__name__):
        when_active(getattr(integrate, _rule.__name__))(_rule)
