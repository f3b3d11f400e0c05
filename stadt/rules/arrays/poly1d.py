"""`np.poly1d`, and the functions beside it that trim leading zeros or are handed a trimmed array.

A trimmed array comes from a dispatched call, so the next call is dispatched too, and only then is it looked for.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.arrays import polynomials
from stadt.rules.arrays.trimming import FALLING, any_trimmed, restored, significant, trimmed
from stadt.rules.kinds import Array, sample, when_dispatched
from stadt.rules.standard.deferred import pinned, plainly, when_active

Function = Callable[..., Any]


def _coefficients(p: Any) -> Any:
    return p.coeffs if isinstance(p, np.poly1d) else p


def _whole(p: Any) -> Any:
    return restored(_coefficients(p), FALLING)


def _like(whole: Array, value: Any) -> Any:
    """NumPy's array or `poly1d`, with the derivative of `whole`."""
    short = trimmed(whole, _coefficients(value), FALLING)
    return np.poly1d(short) if isinstance(value, np.poly1d) else short


@when_active(np.poly1d.__init__)
def construct(self: Any, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
    value = plainly(np.poly1d, c_or_r, r, variable)
    self._variable = value.variable
    given = np.poly(c_or_r) if r and not isinstance(c_or_r, np.poly1d) else _coefficients(c_or_r)
    if isinstance(given, np.ndarray) and given.shape == value.coeffs.shape and given[0] != 0:
        self._coeffs = given  # NumPy shares its memory
    else:
        self._coeffs = trimmed(significant(given, FALLING), plainly(np.array, value.coeffs), FALLING)


@when_active(np.poly1d.__call__)
def evaluate(self: Any, val: Any) -> Any:
    return polyval(self.coeffs, val)


@when_active(np.poly1d.__getitem__)
def coefficient(self: Any, val: int) -> Array:
    whole = _whole(self)
    return whole[-1 - val] if 0 <= val < len(whole) else self.coeffs.dtype.type(0)


@when_active(np.poly1d.__neg__)
def negated(self: Any) -> Any:
    return _like(-_whole(self), plainly(operator.neg, self))


def _declare_scaling(method: Any, scale: Function, combine: Function) -> None:
    @when_active(method)
    def rule(self: Any, other: Any) -> Any:
        if np.isscalar(other):
            return _like(scale(_whole(self), other), plainly(method, self, other))
        return combine(self, np.poly1d(other))


def _declare_sum(function: Function, method: Function, reflected: Function, combine: Function) -> None:
    def rule(a1: Any, a2: Any) -> Any:
        return _like(combine(_whole(a1), _whole(a2)), plainly(function, a1, a2))

    when_dispatched(function)(rule)
    when_active(method)(lambda self, other: rule(self, np.poly1d(other)))
    when_active(reflected)(lambda self, other: rule(np.poly1d(other), self))


_declare_scaling(np.poly1d.__mul__, operator.mul, np.polymul)
_declare_scaling(np.poly1d.__rmul__, operator.mul, np.polymul)
_declare_scaling(np.poly1d.__truediv__, operator.truediv, np.polydiv)
_declare_sum(np.polyadd, np.poly1d.__add__, np.poly1d.__radd__, polynomials.polyadd)
_declare_sum(np.polysub, np.poly1d.__sub__, np.poly1d.__rsub__, polynomials.polysub)


@when_dispatched(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    whole = _whole(p)
    if not isinstance(x, np.poly1d):
        return polynomials.polyval(whole, x)
    composed: Any = 0
    for term in np.asarray(whole):
        composed = composed * x + term
    return composed


@when_dispatched(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    return _like(polynomials.polyder(_whole(p), m), plainly(_apart, np.polyder, p, m))


@when_dispatched(np.polyint)
def polyint(p: Any, m: int = 1, k: Array = None) -> Any:
    return _like(polynomials.polyint(_whole(p), m, k), plainly(_apart, np.polyint, p, m, k))


def _apart(function: Function, p: Any, *args: Any) -> Any:
    """At order 0 NumPy returns the coefficients that it was given."""
    return function(np.poly1d(p.coeffs.copy()) if isinstance(p, np.poly1d) else np.array(p), *args)


when_active(np.poly1d.deriv)(lambda self, m=1: polyder(self, m))
when_active(np.poly1d.integ)(lambda self, m=1, k=0: polyint(self, m, k))


@when_dispatched(np.roots)
def roots(p: Any) -> Array:
    return _roots_of_array(np.atleast_1d(_whole(p)))


def _roots_of_array(p: Array) -> Array:
    return np.roots(p)


when_active(np.poly1d.roots.fget)(lambda self: roots(self))  # type: ignore[attr-defined]


def _are_whole(*vectors: Any) -> bool:
    """The common case, in which there is nothing to trim or to put back."""
    return not any_trimmed(vectors) and all(type(p) is np.ndarray and p.ndim == 1 and p[0] != 0 for p in vectors)


@when_active(np.polymul, samples=sample((3,), (2,)))
def polymul(a1: Any, a2: Any) -> Any:
    value = plainly(np.polymul, a1, a2)
    if plainly(_are_whole, a1, a2):
        return pinned(np.convolve(a1, a2), value)
    first, second = significant(_coefficients(a1), FALLING), significant(_coefficients(a2), FALLING)
    return _like(np.convolve(first, second), value)


@when_active(np.polydiv, samples=sample((5,), [0.9, 0.3, 0.2]))
def polydiv(u: Any, v: Any) -> Any:
    quotient, remainder = plainly(np.polydiv, u, v)
    divisor = np.atleast_1d(_whole(v))[-np.size(_coefficients(v)) :]
    rest = np.array(np.atleast_1d(_whole(u)), _coefficients(quotient).dtype)
    terms = np.zeros(max(len(rest) - len(divisor) + 1, 1), rest.dtype)
    for position in range(len(rest) - len(divisor) + 1):
        terms[position] = rest[position] / divisor[0]
        rest[position : position + len(divisor)] -= terms[position] * divisor
    return _like(terms, quotient), _like(rest[max(len(rest) - len(divisor) + 1, 0) :], remainder)
