"""Special functions that are defined by an integral or by a differential equation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products, composite, elementwise, sample
from stadt.rules.scipy._parameters import in_last_argument
from stadt.rules.standard.deferred import Deferred, derivative_of, is_active, require_constant

_ZETA_TERMS = 16
_BERNOULLI = special.bernoulli(14) / special.factorial(np.arange(15))


@elementwise(special.exp1, at=(0.3,))
def exp1(d: Array, out: Array, x: Array) -> Products:
    return (-d * np.exp(-x) / x,)


@elementwise(special.expi, at=(0.3,))
def expi(d: Array, out: Array, x: Array) -> Products:
    return (d * np.exp(x) / x,)


@in_last_argument(special.expn, (2, 0.7))
def expn(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, -d * np.where(n < 1, out + out / x, expn(np.maximum(n, 1) - 1, x))


def sine_integral(x: Array) -> Array:
    return special.sici(x)[0]


def cosine_integral(x: Array) -> Array:
    return special.sici(x)[1]


@elementwise(sine_integral, at=None)
def _sine_slope(d: Array, out: Array, x: Array) -> Products:
    return (d * np.where(np.isinf(x), 0, np.sinc(np.where(np.isinf(x), 0, x) / math.pi)),)


@elementwise(cosine_integral, at=None)
def _cosine_slope(d: Array, out: Array, x: Array) -> Products:
    return (d * np.cos(np.where(np.isinf(x), 0, x)) / x,)


@composite(special.sici, samples=sample((3,)))
def sine_and_cosine_integrals(x: Array, /) -> Products:
    return sine_integral(x), cosine_integral(x)


def fresnel_part(x: Array, position: int) -> Array:
    return special.fresnel(x)[position]


@elementwise(fresnel_part, at=None)
def _fresnel_slope(d: Array, out: Array, x: Array, position: int) -> Products:
    phase = math.pi / 2 * x * x
    return d * (np.sin(phase) if position == 0 else np.cos(phase)), None


@composite(special.fresnel, samples=sample((3,)))
def fresnel(x: Array, /) -> Products:
    return fresnel_part(x, 0), fresnel_part(x, 1)


def airy_part(x: Array, position: int) -> Array:
    return special.airy(x)[position]


@elementwise(airy_part, at=None)
def _airy_slope(d: Array, out: Array, x: Array, position: int) -> Products:
    """Each function is followed by its slope."""
    return d * (x * airy_part(x, position - 1) if position % 2 else airy_part(x, position + 1)), None


@composite(special.airy, samples=sample((3,)))
def airy(x: Array, /) -> Products:
    return airy_part(x, 0), airy_part(x, 1), airy_part(x, 2), airy_part(x, 3)


def hurwitz_zeta(x: Array, q: Array) -> Array:
    return special.zeta(x, q)


@elementwise(hurwitz_zeta, at=None)
def _zeta_slope(d: Array, out: Array, x: Array, q: Array) -> Products:
    return None, -d * x * hurwitz_zeta(x + 1, q)


def _zeta_series(x: Array, q: Array) -> Array:
    s, start = np.asarray(x), np.asarray(1.0 if q is None else q)
    if np.iscomplexobj(s) or np.any(s < -1) or np.any(start <= 0):
        require_constant("the exponent of scipy.special.zeta, unless it is at least -1 and `q` is positive", x)
    far = start + _ZETA_TERMS
    factor, tail = s / far, far / (s - 1) + 0.5
    for k in range(2, 16, 2):  # Euler and Maclaurin's series for the rest
        tail, factor = tail + _BERNOULLI[k] * factor, factor * (s + k - 1) * (s + k) / (far * far)
    return np.sum((start[..., None] + np.arange(_ZETA_TERMS)) ** -s[..., None], -1) + far**-s * tail


_in_exponent = Deferred(hurwitz_zeta, _zeta_series)  # compiled only if it is needed


@derivative_of(special.zeta, samples=sample(0.7, before=(2,)))
def zeta(x: Array, q: Array = None) -> Array:
    return _in_exponent(x, q) if is_active(x) else hurwitz_zeta(x, q)


def lambert_branch(z: Array, k: Any, tol: Any) -> Array:
    return special.lambertw(z, k, tol)


@elementwise(lambert_branch, at=None)
def _lambert_slope(d: Array, out: Array, z: Array, k: Any, tol: Any) -> Products:
    return d * np.exp(-out) / (1 + out), None, None


@composite(special.lambertw, samples=[sample(0.3), sample(-0.2, k=-1)])
def lambert_w(z: Array, k: Any = 0, tol: Any = 1e-8) -> Array:
    return lambert_branch(z, k, tol)


@elementwise(special.wrightomega, at=(0.3,))
def wright_omega(d: Array, out: Array, z: Array) -> Products:
    return (d * out / (1 + out),)
