"""Orthogonal polynomials. The slope of each is one of a degree less, in a neighbouring family."""

from __future__ import annotations

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products
from stadt.rules.scipy._parameters import in_last_argument

_DEGREE, _BOTH = "degree", "degree or parameters"


def _lowered(n: Array) -> Array:
    """Degree 0 stays, since its slope is 0 whatever it is multiplied by."""
    return n - (n != 0)


@in_last_argument(special.eval_jacobi, (3, 0.5, 1.5, 0.3), _BOTH)
def jacobi(d: Array, out: Array, n: Array, alpha: Array, beta: Array, x: Array) -> Products:
    factor = 0.5 * (n != 0) * (n + alpha + beta + 1)
    return None, None, None, d * factor * jacobi(_lowered(n), alpha + 1, beta + 1, x)


@in_last_argument(special.eval_gegenbauer, (3, 0.7, 0.3), _BOTH)
def gegenbauer(d: Array, out: Array, n: Array, alpha: Array, x: Array) -> Products:
    return None, None, d * 2 * alpha * (n != 0) * gegenbauer(_lowered(n), alpha + 1, x)


@in_last_argument(special.eval_legendre, (3, 0.3), _DEGREE)
def legendre(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * (n != 0) * (n != -1) * gegenbauer(_lowered(np.where(n < 0, -1.0 - n, n)), 1.5, x)


@in_last_argument(special.eval_chebyt, (3, 0.3), _DEGREE)
def first_chebyshev(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * np.abs(n) * gegenbauer(_lowered(np.abs(n)), 1.0, x)


@in_last_argument(special.eval_chebyu, (3, 0.3), _DEGREE)
def second_chebyshev(d: Array, out: Array, n: Array, x: Array) -> Products:
    mirrored = np.abs(n + 1) - 1
    return None, d * 2 * np.sign(n + 1) * (mirrored != 0) * gegenbauer(_lowered(mirrored), 2.0, x)


@in_last_argument(special.eval_genlaguerre, (3, 0.5, 0.3), _BOTH)
def generalised_laguerre(d: Array, out: Array, n: Array, alpha: Array, x: Array) -> Products:
    return None, None, -d * (n != 0) * generalised_laguerre(_lowered(n), alpha + 1, x)


@in_last_argument(special.eval_laguerre, (3, 0.3), _DEGREE)
def laguerre(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, -d * (n != 0) * generalised_laguerre(_lowered(n), 1.0, x)


@in_last_argument(special.eval_hermite, (3, 0.3), _DEGREE)
def hermite(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * 2 * n * hermite(_lowered(n), x)


@in_last_argument(special.eval_hermitenorm, (3, 0.3), _DEGREE)
def normalised_hermite(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * n * normalised_hermite(_lowered(n), x)
