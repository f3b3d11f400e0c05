"""The passes that change what the forward pass saves. Each must save less, and give the same gradient."""

import numpy as np
import pytest
from checking import NATIVE, check, normal, peak_bytes

import stadt
from stadt.passes.pipelines import LEVELS


def cholesky_by_rows(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.sum(np.tril(a) ** 2 * a)


def advection(u):
    u = u.copy()
    for _ in range(len(u)):
        u[1:-1, 1:-1] -= 0.01 * (u[2:, 1:-1] * u[:-2, 1:-1] - u[1:-1, 2:] * u[1:-1, :-2])
    return np.sum(u * u)


def polynomial_map(u):
    for _ in range(len(u)):
        u = 0.01 * (u + 1) * (u - 2) * (u * 0.5 + 3)
    return np.sum(u * u)


CASES = [("rewind", cholesky_by_rows), ("snapshots", advection), ("recompute", polynomial_map)]


def matrix(size):
    return 0.1 * normal(size, size) + 2 * np.eye(size)


@pytest.mark.parametrize(("name", "function"), CASES)
def test_the_gradient_is_right(name, function):
    check(function, matrix(5), configurations=[{"backend": "numpy"}, NATIVE])


@pytest.mark.parametrize(("name", "function"), CASES)
def test_it_saves_less(name, function):
    pipelines = LEVELS["O2"], [other for other in LEVELS["O2"] if other != name]
    backend = "native" if name == "recompute" else "numpy"  # recomputing seldom pays in NumPy
    reports = [stadt.explain(function, matrix(60), backend=backend, pipeline=pipeline) for pipeline in pipelines]
    assert reports[0] != reports[1]
    if backend == "numpy":
        peaks = [peak_bytes(stadt.grad(function, backend=backend, pipeline=p), matrix(60)) for p in pipelines]
        assert peaks[0] < 0.6 * peaks[1]
    else:
        assert "saves: 1 2-d array" in reports[0]
