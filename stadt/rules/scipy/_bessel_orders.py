"""Derivatives of Bessel functions in their order, for a real argument.

Each function is an integral in which the order appears only as `exp(-v * w)`, so a derivative brings a factor `-w`.
The paths go downhill from the saddle points, where the terms do not cancel.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products, elementwise
from stadt.rules.scipy._quadrature import in_batches, integral

_DEPTH = 50  # terms below the peak by this exponent are left out
_VALLEY = math.pi / math.sqrt(3)  # the path that leaves a turning point at 60 degrees is this far on at a height of pi

# Each of these takes the number of derivatives, a column of orders, and one of positive arguments.


def _scaled_k(n: int, v: Array, x: Array) -> Array:
    """The integrand is even and entire, so the midpoint rule converges exponentially."""
    order, curvature = np.abs(v), np.hypot(v, x)
    peak, step, room = np.arcsinh(order / x), 1 / np.sqrt(20 + 3 * curvature), _DEPTH / curvature
    first = np.floor(np.maximum(peak - room - np.sqrt(2 * room), 0) / step)
    last = (peak + 2 * np.arcsinh(np.sqrt(room / 2))) / step
    t = np.minimum(first + np.arange(np.max(last - first) + 1), np.ceil(last)) * step + step / 2
    terms = t**n * np.exp(order * t - 2 * x * np.sinh(t / 2) ** 2)
    both_sides = -np.sign(v) * np.expm1(-2 * order * t) if n % 2 else 1 + np.exp(-2 * order * t)
    return np.sum(terms * both_sides * step, 1) / 2


def _reach(order: Array, x: Array) -> Array:
    """Where `exp(order * t - x * sinh(t))` has died out."""
    return np.arcsinh((3 * order + 2 * _DEPTH) / x) + 1


def _turning(n: int, v: Array, slopes: Callable[[int], Array], quarter_turns: int) -> Array:
    """The nth derivative of `cos(pi * v + quarter_turns * pi / 2)` times a function, whose zeros are kept exact."""
    factors = [math.comb(n, k) * np.pi**k * special.cosdg(180 * v + 90 * (k + quarter_turns)) for k in range(n + 1)]
    return sum(np.where(factor == 0, 0, factor * slopes(n - k)) for k, factor in enumerate(factors))


def _scaled_i(n: int, v: Array, x: Array) -> Array:
    """Beyond the height of pi the integrand is real but for its phase, and is taken along the real axis."""
    saddle = np.arcsinh(v / x)

    def upward(w: Array, v: Array, x: Array) -> Array:
        return (-w) ** n * np.exp(2 * x * np.sinh(w / 2) ** 2 - v * w)

    def outward(k: int) -> Array:
        end = np.maximum(_reach(0, x), saddle)
        return integral(lambda t, v, x: (-t) ** k * np.exp(-x * (np.cosh(t) + 1) - v * t), saddle, end, v, x)

    return (integral(upward, saddle, saddle + np.pi * 1j, v, x).imag + _turning(n, v[:, 0], outward, 1)) / np.pi


def _hankel_term(n: int, w: Array, v: Array, x: Array) -> Array:
    return (-w) ** n * np.exp(x * np.sinh(w) - v * w)


def _saddle(v: Array, x: Array) -> Array:
    return np.arccosh(v / x + 0j)


def _descent(n: int, v: Array, x: Array) -> Array:
    """The part of the path of Hankel's function that is off the real axis."""
    saddle, term = _saddle(v, x), functools.partial(_hankel_term, n)
    valley = saddle.real + _VALLEY + np.pi * 1j
    end = np.maximum(_reach(0, x), valley.real) + np.pi * 1j
    path = (saddle.real - saddle.imag + 0j, saddle, valley, end)
    return sum(integral(term, low, high, v, x) for low, high in itertools.pairwise(path))


def _j(n: int, v: Array, x: Array) -> Array:
    return _descent(n, v, x).imag / np.pi


def _y(n: int, v: Array, x: Array) -> Array:
    saddle, term = _saddle(v, x), functools.partial(_hankel_term, n)
    peak, start = -saddle.real - saddle.imag, -_reach(v, x)
    rise = integral(term, np.minimum(start, peak), peak, v, x)
    return -(rise + integral(term, peak, peak + 2 * saddle.real, v, x) + _descent(n, v, x).real) / np.pi


def _of_any_order(of_positive: Callable[..., Array], reflected: Callable[..., Array]) -> Callable[..., Array]:
    def slopes(n: int, v: Array, x: Array) -> Array:
        result, is_negative = np.empty(len(v)), v[:, 0] < 0
        result[~is_negative] = of_positive(n, v[~is_negative], x[~is_negative])
        if is_negative.any():
            result[is_negative] = (-1) ** n * reflected(n, -v[is_negative], x[is_negative])
        return result

    return slopes


def _reflected_i(n: int, v: Array, x: Array) -> Array:
    singular = _turning(n, v[:, 0], lambda k: _scaled_k(k, v, x), -1)
    return _scaled_i(n, v, x) + 2 / np.pi * np.exp(-2 * x[:, 0]) * singular


def _reflected_cylinder(quarter_turns: int, n: int, v: Array, x: Array) -> Array:
    regular = _turning(n, v[:, 0], lambda k: _j(k, v, x), quarter_turns)
    return regular + _turning(n, v[:, 0], lambda k: _y(k, v, x), quarter_turns + 1)


def _everywhere(slopes: Callable[..., Array], vanishes_at_zero: bool) -> Callable[..., Array]:
    def extended(n: int, v: Array, x: Array) -> Array:
        limit = np.where((x == np.inf) | ((x == 0) & (v > 0) & vanishes_at_zero), 0, np.nan)
        return in_batches(functools.partial(slopes, n), (x > 0) & np.isfinite(v + x), limit, v, x)

    return extended


_K = _everywhere(_scaled_k, False)
_I = _everywhere(_of_any_order(_scaled_i, _reflected_i), True)
_J = _everywhere(_of_any_order(_j, functools.partial(_reflected_cylinder, 0)), True)
_Y = _everywhere(_of_any_order(_y, functools.partial(_reflected_cylinder, -1)), False)

# For each function, a primitive of the order, the argument, and the number of derivatives in the order.
IN_ORDER: dict[Any, Callable[..., Array]] = {}


def _declare(function: Any, slopes: Callable[..., Array], below: int, above: int, rate: complex = 0) -> None:
    """`below` and `above` are the signs of the neighbouring orders in its slope, and `rate` is that of its scale."""

    def in_order(v: Array, z: Array, count: int) -> Array:
        value = function(v, z)
        with np.errstate(all="ignore"):
            return np.asarray(slopes(count, v, z), value.dtype)[()] if count else value

    def products(
        d: Array, out: Array, v: Array, z: Array, count: int, *, _family: Any = (in_order, below, above, rate)
    ) -> Products:
        same, down, up, growth = _family
        in_argument = 0.5 * (down * same(v - 1, z, count) + up * same(v + 1, z, count))
        if growth:
            in_argument = in_argument + (-np.sign(z) if growth == -1 else growth) * out
        return d * same(v, z, count + 1), d * in_argument, None

    in_order.__name__ = in_order.__qualname__ = f"{function.__name__}_in_order"
    elementwise(in_order, at=None)(products)
    IN_ORDER[function] = in_order


def _hankel(sign: int, rate: complex) -> Callable[..., Array]:
    return lambda n, v, x: (_J(n, v, x) + sign * 1j * _Y(n, v, x)) * np.exp(rate * x)


_declare(special.jv, _J, 1, -1)
_declare(special.jve, _J, 1, -1)
_declare(special.yv, _Y, 1, -1)
_declare(special.yve, _Y, 1, -1)
_declare(special.hankel1, _hankel(1, 0), 1, -1)
_declare(special.hankel2, _hankel(-1, 0), 1, -1)
_declare(special.hankel1e, _hankel(1, -1j), 1, -1, -1j)
_declare(special.hankel2e, _hankel(-1, 1j), 1, -1, 1j)
_declare(special.iv, lambda n, v, x: _I(n, v, x) * np.exp(x), 1, 1)
_declare(special.ive, _I, 1, 1, -1)
_declare(special.kv, lambda n, v, x: _K(n, v, x) * np.exp(-x), -1, -1)
_declare(special.kve, _K, -1, -1, 1)
