"""The Sylvester, Lyapunov and Riccati equations, differentiated implicitly."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from stadt.rules.elementwise import plainly
from stadt.rules.kinds import Array, Products, composite, general, sample
from stadt.rules.linalg.matrices import adjoint
from stadt.rules.samples import COMPLEX, SQUARE
from stadt.runtime.shadows import unbroadcast


def sylvester(a: Array, b: Array, q: Array) -> Array:
    """SciPy's real Schur forms are wrong for a complex right side, so all three get one dtype."""
    dtype = np.result_type(a, b, q)
    return scipy.linalg.solve_sylvester(np.asarray(a, dtype), np.asarray(b, dtype), np.asarray(q, dtype))


def _stein(a: Array, q: Array) -> Array:
    dtype = np.result_type(a, q)
    return scipy.linalg.solve_discrete_lyapunov(np.asarray(a, dtype), np.asarray(q, dtype))


def _summed_back(cotangents: Products, *operands: Array) -> Products:
    """SciPy broadcasts batches."""
    return tuple([unbroadcast(g, np.shape(operand)) for g, operand in zip(cotangents, operands)])


def _sylvester_tangent(da: Array, db: Array, dq: Array, out: Array, a: Array, b: Array, q: Array) -> Array:
    return sylvester(a, b, dq - da @ out - out @ db)


@general(scipy.linalg.solve_sylvester, tangent=_sylvester_tangent, operands=3, samples=sample(SQUARE, (2, 2), (3, 2)))
def sylvester_pullback(g: Array, out: Array, a: Array, b: Array, q: Array) -> Products:
    weights = sylvester(adjoint(a), adjoint(b), g)
    return _summed_back((-weights @ adjoint(out), -adjoint(out) @ weights, weights), a, b, q)


def _lyapunov_tangent(da: Array, dq: Array, out: Array, a: Array, q: Array) -> Array:
    return sylvester(a, adjoint(a), dq - da @ out - out @ adjoint(da))


@general(scipy.linalg.solve_continuous_lyapunov, tangent=_lyapunov_tangent, operands=2, samples=sample(COMPLEX, (3, 3)))
def lyapunov_pullback(g: Array, out: Array, a: Array, q: Array) -> Products:
    weights = sylvester(adjoint(a), a, g)
    return _summed_back((-weights @ adjoint(out) - adjoint(weights) @ out, weights), a, q)


def _stein_tangent(da: Array, dq: Array, out: Array, a: Array, q: Array, method: Any = None) -> Array:
    return _stein(a, dq + da @ out @ adjoint(a) + a @ out @ adjoint(da))


@general(
    scipy.linalg.solve_discrete_lyapunov, tangent=_stein_tangent, operands=2, samples=sample(0.1 * COMPLEX, (3, 3))
)
def stein_pullback(g: Array, out: Array, a: Array, q: Array, method: Any = None) -> Products:
    weights = _stein(adjoint(a), g)
    return _summed_back((weights @ a @ adjoint(out) + adjoint(weights) @ a @ out, weights), a, q)


def riccati_solution(a: Array, b: Array, q: Array, r: Array, x: Array, is_discrete: bool) -> Array:
    """`x`. SciPy demands Hermitian `q` and `r`, so their gradients are Hermitian too."""
    return x.copy()


def _hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) / 2


def _gain(a: Array, b: Array, r: Array, x: Array, is_discrete: bool) -> Array:
    weighted = adjoint(b) @ x
    return np.linalg.solve(r + weighted @ b, weighted @ a) if is_discrete else np.linalg.solve(r, weighted)


def _accumulated(loop: Array, source: Array, is_discrete: bool) -> Array:
    """The total of a Hermitian `source` along the closed loop."""
    return _stein(loop, source) if is_discrete else sylvester(loop, adjoint(loop), -source)


def _riccati_tangent(
    da: Array,
    db: Array,
    dq: Array,
    dr: Array,
    out: Array,
    a: Array,
    b: Array,
    q: Array,
    r: Array,
    x: Array,
    is_discrete: bool,
) -> Array:
    gain = _gain(a, b, r, out, is_discrete)
    loop = adjoint(a - b @ gain)
    source = dq + adjoint(gain) @ dr @ gain + 2 * (loop @ out if is_discrete else out) @ (da - db @ gain)
    return _accumulated(loop, _hermitian_part(source), is_discrete)


@general(riccati_solution, tangent=_riccati_tangent, operands=4, samples=())
def riccati_pullback(
    g: Array, out: Array, a: Array, b: Array, q: Array, r: Array, x: Array, is_discrete: bool
) -> Products:
    gain = _gain(a, b, r, out, is_discrete)
    loop = a - b @ gain
    weights = _accumulated(loop, _hermitian_part(g), is_discrete)
    in_a = 2 * (out @ loop if is_discrete else out) @ weights
    return _summed_back((in_a, -in_a @ adjoint(gain), weights, gain @ weights @ adjoint(gain)), a, b, q, r)


def _riccati(solver: Any, is_discrete: bool, balanced: bool, *given: Array) -> Array:
    a, b, q, r = [np.atleast_2d(array) for array in given]
    return riccati_solution(a, b, q, r, plainly(solver, a, b, q, r, balanced=balanced), is_discrete)


@composite(scipy.linalg.solve_continuous_are, samples=sample((2, 2), (2, 1), rest=(np.eye(2), 0.7)))
def continuous_riccati(a: Array, b: Array, q: Array, r: Array, *, balanced: bool = True) -> Array:
    return _riccati(scipy.linalg.solve_continuous_are, False, balanced, a, b, q, r)


@composite(scipy.linalg.solve_discrete_are, samples=sample((2, 2), (2, 1), rest=(np.eye(2), 0.7)))
def discrete_riccati(a: Array, b: Array, q: Array, r: Array, *, balanced: bool = True) -> Array:
    return _riccati(scipy.linalg.solve_discrete_are, True, balanced, a, b, q, r)
