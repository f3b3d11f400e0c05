"""Incomplete elliptic integrals, in Legendre's forms and Carlson's, and Jacobi's functions."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products, composite, elementwise, sample
from stadt.rules.scipy._quadrature import in_batches
from stadt.rules.standard.deferred import derivative_of, plainly
from stadt.runtime.language import refuse

_STEP, _MARGIN = 0.3, 80
_LEAST_DN = 1e-9  # only at `m == 1` is it less, and then the amplitude has rounded to its limit


def _over_logarithms(powers: tuple[int, ...], *shifts: Array) -> Array:
    """In `log(t)` the integrand is analytic in a wide strip, so the trapezoidal rule converges exponentially."""
    logs = np.log(shifts)
    finite = np.where(np.isfinite(logs), logs, 0)
    u = np.arange(finite.min() - _MARGIN, finite.max() + _MARGIN, _STEP)
    exponent = u - sum(power / 2 * np.logaddexp(u, log) for power, log in zip(powers, logs))
    diverges = sum(power * (shift[:, 0] == 0) for power, shift in zip(powers, shifts)) >= 2
    return np.where(diverges, np.inf, np.exp(exponent).sum(1) * _STEP / 2)


def carlson(x: Array, y: Array, z: Array, p: Array, i: int, j: int, k: int, n: int) -> Array:
    """Half the integral over positive `t` of `((t + x)**i * (t + y)**j * (t + z)**k * (t + p)**n) ** -0.5`."""
    dtype, powers = np.result_type(x, y, z, p, 1.0), (i, j, k, n)
    if n == 0 and sorted(powers) == [0, 1, 1, 3]:
        return np.asarray(special.elliprd(*[(x, y, z)[place] for place in np.argsort(powers[:3])]) / 3, dtype)[()]
    is_regular = (np.minimum(np.minimum(x, y), np.minimum(z, p)) >= 0) & np.isfinite(x + y + z + p)
    with np.errstate(all="ignore"):
        found = in_batches(functools.partial(_over_logarithms, powers), is_regular, np.nan, x, y, z, p)
    return np.asarray(found, dtype)[()]


@elementwise(carlson, at=None)
def _carlson(d: Array, out: Array, x: Array, y: Array, z: Array, p: Array, i: int, j: int, k: int, n: int) -> Products:
    return (
        d * (-i / 2) * carlson(x, y, z, p, i + 2, j, k, n),
        d * (-j / 2) * carlson(x, y, z, p, i, j + 2, k, n),
        d * (-k / 2) * carlson(x, y, z, p, i, j, k + 2, n),
        d * (-n / 2) * carlson(x, y, z, p, i, j, k, n + 2),
        None, None, None, None,
    )  # fmt: skip


def _require_on_axis(*arguments: Array) -> None:
    if any(np.iscomplexobj(argument) or np.any(np.less(argument, 0)) for argument in arguments):
        refuse(
            "there is no derivative rule for Carlson's integrals of complex or negative numbers",
            "Transform the integral to one of positive arguments.",
        )


def _symmetric(x: Array, y: Array, z: Array, p: Array, i: int, j: int, k: int, n: int) -> Array:
    plainly(_require_on_axis, x, y, z, p)
    return carlson(np.asarray(x), np.asarray(y), np.asarray(z), np.asarray(p), i, j, k, n)


@derivative_of(special.elliprf)
def first_symmetric(x: Array, y: Array, z: Array, /) -> Array:
    return _symmetric(x, y, z, 1.0, 1, 1, 1, 0)


@derivative_of(special.elliprd)
def second_symmetric(x: Array, y: Array, z: Array, /) -> Array:
    return 3 * _symmetric(x, y, z, 1.0, 1, 1, 3, 0)


@derivative_of(special.elliprj)
def third_symmetric(x: Array, y: Array, z: Array, p: Array, /) -> Array:
    return 3 * _symmetric(x, y, z, p, 1, 1, 1, 2)


@derivative_of(special.elliprc)
def degenerate_symmetric(x: Array, y: Array, /) -> Array:
    return _symmetric(x, y, 1.0, 1.0, 1, 2, 0, 0)


def _mean_radius_slope(x: Array, y: Array, z: Array) -> Array:
    plainly(_require_on_axis, x, y, z)
    return (carlson(x, y, z, 1.0, 1, 1, 1, 0) - x * carlson(x, y, z, 1.0, 3, 1, 1, 0)) / 4


@elementwise(special.elliprg, at=None)
def mean_radius(d: Array, out: Array, x: Array, y: Array, z: Array) -> Products:
    return d * _mean_radius_slope(x, y, z), d * _mean_radius_slope(y, z, x), d * _mean_radius_slope(z, x, y)


@elementwise(special.ellipkm1, at=(0.3,))
def complementary(d: Array, out: Array, p: Array) -> Products:
    return (d * -0.5 * carlson(0.0, p, 1.0, 1.0, 1, 3, 1, 0),)


def _delta_squared(phi: Array, m: Array) -> Array:
    """`1 - m * sin(phi)**2`, with its digits near `m == 1`."""
    return np.cos(phi) ** 2 + (1 - m) * np.sin(phi) ** 2


def sine_moment(phi: Array, m: Array, n: int, k: int) -> Array:
    """The integral up to `phi` of `sin**(2 * n) / delta**(2 * k + 1)`."""
    laps = np.rint(np.divide(phi, np.pi))
    powers = 1, 2 * k + 1, 2 * (n - k) + 1, 0
    with np.errstate(all="ignore"):
        sine = np.sin(phi) * (1 - 2 * (laps % 2))
        part = sine ** (2 * n + 1) * carlson(np.cos(phi) ** 2, _delta_squared(phi, m), 1.0, 1.0, *powers)
        whole = np.where(laps == 0, 0, 2 * laps * carlson(0.0, 1 - m, 1.0, 1.0, *powers))
    return np.asarray(part + whole, np.result_type(phi, m, 1.0))[()]


@elementwise(sine_moment, at=None)
def _sine_moment(d: Array, out: Array, phi: Array, m: Array, n: int, k: int) -> Products:
    in_phi = np.sin(phi) ** (2 * n) * _delta_squared(phi, m) ** (-k - 0.5)
    return d * in_phi, d * (k + 0.5) * sine_moment(phi, m, n + 1, k + 1), None, None


@elementwise(special.ellipkinc, at=(4.0, 0.6))
def first_kind(d: Array, out: Array, phi: Array, m: Array) -> Products:
    return d / np.sqrt(_delta_squared(phi, m)), d * 0.5 * sine_moment(phi, m, 1, 1)


@elementwise(special.ellipeinc, at=(-0.7, 0.0))
def second_kind(d: Array, out: Array, phi: Array, m: Array) -> Products:
    return d * np.sqrt(_delta_squared(phi, m)), d * -0.5 * sine_moment(phi, m, 1, 0)


def jacobi_part(u: Array, m: Array, position: int) -> Array:
    return special.ellipj(u, m)[position]


@elementwise(jacobi_part, at=None)
def _jacobi_part(d: Array, out: Array, u: Array, m: Array, position: int) -> Products:
    """The amplitude is the inverse of the integral of the first kind, and the others are functions of it."""
    sn, cn, dn, amplitude = jacobi_functions(u, m)
    lag = np.where(dn < _LEAST_DN, np.nan, -0.5 * sine_moment(amplitude, m, 1, 1))
    in_u = cn * dn if position == 0 else -sn * dn if position == 1 else -m * sn * cn if position == 2 else dn
    return d * in_u, d * (in_u * lag - 0.5 * sn * sn / dn if position == 2 else in_u * lag), None


@composite(special.ellipj, samples=sample(np.array([0.0, -0.7, 9.0]), 0.6))
def jacobi_functions(u: Array, m: Array, /) -> Any:
    return jacobi_part(u, m, 0), jacobi_part(u, m, 1), jacobi_part(u, m, 2), jacobi_part(u, m, 3)
