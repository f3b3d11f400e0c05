"""`numpy.polynomial`: the arithmetic of all six bases, from their recurrences.

NumPy's own trims zeros at every step. Here nothing is trimmed until the end, and the value is NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial
from numpy.polynomial import polyutils

from stadt.rules.arrays.shortcuts import without_rule
from stadt.rules.arrays.trimming import RISING, lengthened, restored, significant, trimmed
from stadt.rules.kinds import Array, Products
from stadt.rules.standard.deferred import is_active, pinned, plainly, when_active

Function = Callable[..., Any]
_Series: Any = polynomial.Polynomial.__base__
_BASES = {
    "poly": polynomial.polynomial,
    "cheb": polynomial.chebyshev,
    "leg": polynomial.legendre,
    "lag": polynomial.laguerre,
    "herm": polynomial.hermite,
    "herme": polynomial.hermite_e,
}
_NEWTON_STEPS = 3  # each doubles the number of a root's derivatives that are right


def _matrix_of(function: Function, count: int) -> Array:
    """Of a linear function of `count` coefficients."""
    columns = [function(unit) for unit in np.eye(count)]
    return np.transpose([lengthened(column, len(columns[-1])) for column in columns])


def _recurrence(times_x: Function, count: int) -> Products:
    """How much of the next, the same and the previous basis polynomial is in `x` times each."""
    matrix = _matrix_of(times_x, count)
    return np.diagonal(matrix, -1), np.diagonal(matrix), np.append(0, np.diagonal(matrix, 1))


def _multiples(times_x: Function, c: Array, count: int) -> Array:
    """The products of `c` with the first `count` basis polynomials, as rows."""
    rows = np.zeros((count, len(c) + count - 1), c.dtype)
    up, same, down = plainly(_recurrence, times_x, rows.shape[1])
    rows[0, : len(c)] = c
    for k in range(count - 1):
        following = (same - same[k]) * rows[k] - down[k] * rows[max(k - 1, 0)]
        following[1:] += up[:-1] * rows[k, :-1]
        following[:-1] += down[1:] * rows[k, 1:]
        rows[k + 1] = following / up[k]
    return rows


def _product(times_x: Function, a: Array, b: Array) -> Array:
    if times_x is polynomial.polynomial.polymulx:
        return np.convolve(a, b)
    return a @ _multiples(times_x, b, len(a)) if len(a) < len(b) else b @ _multiples(times_x, a, len(b))


def _declare_sum(function: Function, sign: int) -> None:
    @when_active(function)
    def rule(c1: Any, c2: Any) -> Array:
        value = plainly(function, c1, c2)
        a, b = significant(c1, RISING), significant(c2, RISING)
        return trimmed(lengthened(a, len(b)) + sign * lengthened(b, len(a)), value, RISING)


def _declare_linear(function: Function) -> None:
    @when_active(function)
    def rule(*args: Any, **keywords: Any) -> Array:
        value = plainly(function, *args, **keywords)
        c = significant([*args, *keywords.values()][0], RISING)
        return trimmed(plainly(_matrix_of, function, len(c)) @ c, value, RISING)


def _declare_products(multiply: Function, power: Function, divide: Function, times_x: Function) -> None:
    @when_active(multiply)
    def product(c1: Any, c2: Any) -> Array:
        value = plainly(multiply, c1, c2)
        whole = _product(times_x, significant(c1, RISING), significant(c2, RISING))
        vanishes = (plainly(_is_zero, c1) and not is_active(c1)) or (plainly(_is_zero, c2) and not is_active(c2))
        return value if vanishes else trimmed(whole, value, RISING)

    @when_active(power)
    def raised(c: Any, pow: Any, **limit: Any) -> Array:
        value = plainly(power, c, pow, **limit)
        factor, whole = significant(c, RISING), np.ones(1, value.dtype)
        for _ in range(int(pow)):
            whole = _product(times_x, whole, factor)
        return trimmed(whole, value, RISING)

    @when_active(divide)
    def quotient_and_remainder(c1: Any, c2: Any) -> Products:
        """A zero at the top of the divisor stays trimmed: were it to move, the quotient would not be continuous."""
        quotient, remainder = plainly(divide, c1, c2)
        divisor = significant(c2, RISING)[: len(plainly(polyutils.trimcoef, c2))]
        rest, degree = significant(c1, RISING), len(divisor) - 1
        terms = np.zeros(max(len(rest) - degree, 1), quotient.dtype)
        rows = _multiples(times_x, divisor, len(terms))
        for k in range(len(rest) - degree - 1, -1, -1):
            terms[k] = rest[k + degree] / rows[k, k + degree]
            rest = rest - terms[k] * rows[k]
        return trimmed(terms, quotient, RISING), trimmed(rest[:degree], remainder, RISING)


def _is_zero(c: Any) -> bool:
    return not np.any(c)


def _declare_line(line: Function) -> None:
    @when_active(line)
    def rule(off: Array, scl: Array) -> Array:
        value = plainly(line, off, scl)
        whole = off * np.array([1.0, 0.0]) + scl * line(0.0, 1.0)
        return trimmed(whole if is_active(scl) else whole[: len(value)], value, RISING)


def _declare_calculus(evaluate: Function, derive: Function, integrate: Function, find_roots: Function) -> None:
    values, slopes, areas, zeros = map(without_rule, (evaluate, derive, integrate, find_roots))

    @when_active(evaluate)
    def value_at(x: Any, c: Any, tensor: bool = True) -> Any:
        whole = restored(c, RISING)
        if whole is c or isinstance(x, _Series):
            return values(x, whole, tensor)
        return pinned(values(x, whole, tensor), plainly(evaluate, x, c, tensor))

    @when_active(derive)
    def derivative(c: Any, *args: Any, **keywords: Any) -> Array:
        whole = restored(c, RISING)
        result = slopes(whole, *args, **keywords)
        return result if whole is c else trimmed(result, plainly(derive, c, *args, **keywords), RISING)

    @when_active(integrate)
    def integral(c: Any, *args: Any, **keywords: Any) -> Array:
        """NumPy takes a shortcut for the integral of a lone zero, which a second zero prevents."""
        whole = restored(c, RISING)
        if np.size(whole) == 1 and np.ndim(whole) < 2 and plainly(_is_zero, whole) and is_active(whole):
            result = areas(lengthened(np.ravel(whole), 2), *args, **keywords)[:-1]
        else:
            result = areas(whole, *args, **keywords)
        if result.ndim > 1:
            return result
        return trimmed(result, plainly(integrate, c, *args, **keywords), RISING)

    @when_active(find_roots)
    def roots(c: Any) -> Array:
        """A top coefficient that leaves zero brings a root from infinity, and moves the others smoothly."""
        whole, value = significant(c, RISING), plainly(find_roots, c)
        if len(whole) == len(value) + 1:
            return zeros(whole)
        found, slope = value, slopes(whole)
        for _ in range(_NEWTON_STEPS):
            found = pinned(found - values(found, whole) / values(found, slope), value)
        return found


def _declare_basis(prefix: str, module: Any) -> None:
    def named(*suffixes: str) -> list[Function]:
        return [getattr(module, prefix + suffix) for suffix in suffixes]

    _declare_sum(named("add")[0], 1)
    _declare_sum(named("sub")[0], -1)
    _declare_line(*named("line"))
    _declare_products(*named("mul", "pow", "div", "mulx"))
    _declare_calculus(*named("val", "der", "int", "roots"))
    conversions = [] if prefix == "poly" else [*named("2poly"), getattr(module, f"poly2{prefix}")]
    for function in (*named("mulx"), *conversions):
        _declare_linear(function)


for _prefix, _module in _BASES.items():
    _declare_basis(_prefix, _module)


@when_active(polyutils.trimseq)
def trimseq(seq: Any) -> Any:
    count = len(plainly(polyutils.trimseq, seq))
    if count == len(seq) or not isinstance(seq, np.ndarray):
        return seq if count == len(seq) else seq[:count]
    return trimmed(restored(seq, RISING), plainly(np.array, seq[:count]), RISING)


@when_active(polyutils.trimcoef)
def trimcoef(c: Any, tol: Any = 0) -> Array:
    """What is within a positive tolerance stays within it."""
    value, whole = plainly(polyutils.trimcoef, c, tol), significant(c, RISING)
    if tol == 0:
        return trimmed(whole, value, RISING)
    return value if plainly(_is_zero, value) else pinned(whole[: len(value)], value)


@when_active(polyutils.as_series)
def as_series(alist: Any, trim: bool = True) -> list[Array]:
    given = list(alist)
    values = plainly(polyutils.as_series, given, trim)
    wholes = [significant(c, RISING) if trim else np.atleast_1d(restored(c, RISING)) for c in given]
    return [trimmed(wholes[k], values[k], RISING) if is_active(given[k]) else values[k] for k in range(len(given))]


@when_active(_Series.__call__)
def evaluate(series: Any, arg: Any) -> Any:
    """NumPy passes a series that is to be composed through an array of objects."""
    offset, scale = series.mapparms()
    point = offset + scale * arg if isinstance(arg, _Series) else polyutils.mapdomain(arg, series.domain, series.window)
    return series._val(point, series.coef)


def _like(series: Any, whole: Array, value: Array) -> Any:
    return type(series)(trimmed(whole, value, RISING), series.domain, series.window, series.symbol)


@when_active(_Series.__neg__)
def negated(series: Any) -> Any:
    return _like(series, -restored(series.coef, RISING), plainly(np.negative, series.coef))


@when_active(_Series.truncate)
def truncate(series: Any, size: Any) -> Any:
    value = plainly(_Series.truncate, series, size).coef
    return _like(series, restored(series.coef, RISING)[: int(size)], value)
