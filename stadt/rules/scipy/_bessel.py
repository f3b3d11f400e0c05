"""Bessel functions. Slopes come from the neighbouring orders, which needs no division by the argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products, composite, elementwise, sample
from stadt.rules.scipy._bessel_orders import IN_ORDER
from stadt.rules.scipy._parameters import Rule, in_last_argument

_AT = (1.5, 0.7)


def _of_real_order(
    function: Any, at: tuple[Any, ...], real_only: bool = False
) -> Callable[[Rule], Callable[..., Array]]:
    return in_last_argument(function, at, real_only=real_only, in_order=IN_ORDER[function])


def _below(v: Array) -> Array:
    return v - 1.0  # an unsigned order must not wrap


@_of_real_order(special.jv, _AT)
def jv(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (jv(_below(v), z) - jv(v + 1, z))


@_of_real_order(special.yv, _AT)
def yv(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (yv(_below(v), z) - yv(v + 1, z))


@in_last_argument(special.yn, (2, 0.7))
def yn(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * 0.5 * (yv(np.trunc(n) - 1.0, x) - yv(np.trunc(n) + 1.0, x))


@_of_real_order(special.hankel1, _AT)
def hankel1(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (hankel1(_below(v), z) - hankel1(v + 1, z))


@_of_real_order(special.hankel2, _AT)
def hankel2(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (hankel2(_below(v), z) - hankel2(v + 1, z))


@_of_real_order(special.iv, _AT)
def iv(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (iv(_below(v), z) + iv(v + 1, z))


@_of_real_order(special.ive, (2, -0.7), real_only=True)  # its scale is not analytic
def ive(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * (0.5 * (ive(_below(v), z) + ive(v + 1, z)) - np.sign(z) * out)


@_of_real_order(special.kv, _AT)
def kv(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * -0.5 * (kv(_below(v), z) + kv(v + 1, z))


@in_last_argument(special.kn, (2, 0.7))
def kn(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * -0.5 * (kv(np.trunc(n) - 1.0, x) + kv(np.trunc(n) + 1.0, x))


@_of_real_order(special.kve, _AT)
def kve(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * (out - 0.5 * (kve(_below(v), z) + kve(v + 1, z)))


@_of_real_order(special.hankel1e, _AT)
def hankel1e(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * (0.5 * (hankel1e(_below(v), z) - hankel1e(v + 1, z)) - 1j * out)


@_of_real_order(special.hankel2e, _AT)
def hankel2e(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * (0.5 * (hankel2e(_below(v), z) - hankel2e(v + 1, z)) + 1j * out)


@_of_real_order(special.jve, _AT, real_only=True)  # its scale is 1 there
def jve(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (jv(_below(v), z) - jv(v + 1, z))


@_of_real_order(special.yve, _AT, real_only=True)
def yve(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * 0.5 * (yv(_below(v), z) - yv(v + 1, z))


def _spherical_slope(function: Any, below: int, above: int, n: Array, z: Array) -> Array:
    """`below` and `above` are the signs of the neighbouring orders."""
    return (below * n * function(np.maximum(n, 1) - 1, z) + above * (n + 1) * function(n + 1, z)) / (2 * n + 1)


def _spherical(function: Any, below: int, above: int) -> None:
    def products(d: Array, out: Array, n: Array, z: Array, *, _family: Any = (function, below, above)) -> Products:
        return None, d * _spherical_slope(_family[0], _family[1], _family[2], n, z)

    def rule(n: Array, z: Array, derivative: bool) -> Array:
        return _spherical_slope(function, below, above, np.asarray(n), z) if derivative else function(n, z)

    elementwise(function, at=None)(products)
    composite(function, samples=[sample(0.7, before=(2,)), sample(0.7, before=(0,), derivative=True)])(rule)


_spherical(special.spherical_jn, 1, -1)
_spherical(special.spherical_yn, 1, -1)
_spherical(special.spherical_in, 1, 1)
_spherical(special.spherical_kn, -1, -1)


@elementwise(special.j0, at=(0.7,))
def j0(d: Array, out: Array, x: Array) -> Products:
    return (-d * special.j1(x),)


@elementwise(special.j1, at=(0.0,))
def j1(d: Array, out: Array, x: Array) -> Products:
    return (d * 0.5 * (special.j0(x) - jv(2, x)),)


@elementwise(special.y0, at=(0.7,))
def y0(d: Array, out: Array, x: Array) -> Products:
    return (-d * special.y1(x),)


@elementwise(special.y1, at=(0.7,))
def y1(d: Array, out: Array, x: Array) -> Products:
    return (d * (special.y0(x) - out / x),)


@elementwise(special.i0, at=(0.7,))
def i0(d: Array, out: Array, x: Array) -> Products:
    return (d * special.i1(x),)


@elementwise(special.i1, at=(0.7,))
def i1(d: Array, out: Array, x: Array) -> Products:
    return (d * 0.5 * (special.i0(x) + iv(2, x)),)


@elementwise(special.i0e, at=(-0.7,))
def i0e(d: Array, out: Array, x: Array) -> Products:
    return (d * (special.i1e(x) - np.sign(x) * out),)


@elementwise(special.i1e, at=(-0.7,))
def i1e(d: Array, out: Array, x: Array) -> Products:
    return (d * (0.5 * (special.i0e(x) + ive(2, x)) - np.sign(x) * out),)


@elementwise(special.k0, at=(0.7,))
def k0(d: Array, out: Array, x: Array) -> Products:
    return (-d * special.k1(x),)


@elementwise(special.k1, at=(0.7,))
def k1(d: Array, out: Array, x: Array) -> Products:
    return (-d * (special.k0(x) + out / x),)


@elementwise(special.k0e, at=(0.7,))
def k0e(d: Array, out: Array, x: Array) -> Products:
    return (d * (out - special.k1e(x)),)


@elementwise(special.k1e, at=(0.7,))
def k1e(d: Array, out: Array, x: Array) -> Products:
    return (d * (out - special.k0e(x) - out / x),)
