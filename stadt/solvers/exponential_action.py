"""`expm_multiply`. SciPy ends its series once the value has converged, which may be long before the derivative has."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.sparse import linalg

from stadt.rules.kinds import Array
from stadt.rules.scipy._sparse_entries import SPARSE
from stadt.rules.standard.deferred import derivative_of, plainly
from stadt.runtime.language import refuse
from stadt.solvers import order_of
from stadt.solvers.inverses import probes

_POWER = 8  # of the matrix, from which its rate of growth is estimated
_STEP, _MARGIN = 3.0, 2.5  # that rate times the length of a step, and how far the estimate may fall short


def _centre_and_rate(A: Any) -> tuple[Any, float]:
    """About the mean eigenvalue, and the growth of the powers of what is left without it."""
    z = probes(2, A.shape[0]).T
    centre, logarithm = np.vdot(z, A @ z) / z.size, 0.0
    for _ in range(_POWER):
        z = z / np.linalg.norm(z)
        z = A @ z - centre * z
        if not np.any(z):
            return centre, 0.0
        logarithm += math.log(np.linalg.norm(z))
    return centre, math.exp(logarithm / _POWER)


def _steps_and_degree(reach: float, order: int) -> tuple[int, int]:
    """Each derivative of a power may lie between two lower ones that do not vanish."""
    steps, degree, term = max(math.ceil(reach / _STEP), 1), 0, 1.0
    while term > 1e-15:
        degree += 1
        term *= _MARGIN * reach / steps / degree
    return steps, max(degree + order, _POWER * (order + 1))


def _advanced(A: Any, x: Array, time: Any, centre: Any, rate: float) -> Array:
    steps, degree = plainly(_steps_and_degree, abs(float(time)) * rate, order_of(A, time))
    for _ in range(steps):
        term = x
        for k in range(1, degree + 1):
            term = (A @ term - centre * term) * (time / (steps * k))
            x = x + term
        x = np.exp(centre * time / steps) * x
    return x


@derivative_of(linalg.expm_multiply)
def expm_multiply(
    A: Any, B: Array, start: Any = None, stop: Any = None, num: Any = None, endpoint: Any = None, traceA: Any = None
) -> Array:
    if isinstance(B, SPARSE):
        refuse("there is no derivative rule for expm_multiply of a sparse B", "Convert it with toarray().")
    matrix, x = np.asarray(A) if isinstance(A, np.ndarray) else A, np.asarray(B)
    centre, rate = plainly(_centre_and_rate, matrix)
    if start is None and stop is None:
        return _advanced(matrix, x, 1.0, centre, rate)
    times = np.linspace(start, stop, 50 if num is None else num, endpoint is None or endpoint)
    states = [_advanced(matrix, x, times[0], centre, rate)]
    for k in range(1, len(times)):
        states.append(_advanced(matrix, states[-1], times[k] - times[k - 1], centre, rate))
    return np.stack(states)
