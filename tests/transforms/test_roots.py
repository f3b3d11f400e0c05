"""`root`, against closed forms and finite differences."""

import numpy as np
import pytest
from checking import check, normal, peak_bytes
from numpy.testing import assert_allclose
from scipy import optimize

import stadt
from stadt import StadtError, root

NUMPY = {"backend": "numpy"}


def cubic(x, a):
    return x**3 - a


@pytest.mark.parametrize(
    "solver",
    [
        None,
        lambda f, x0: optimize.brentq(f, 0.0, 9.0),
        lambda f, x0, a: np.cbrt(a),
        lambda f, x0, *args: optimize.fsolve(f, x0, args),
        optimize.root,
    ],
)
@pytest.mark.parametrize("start", [1, 2.0])  # the second has converged already
def test_any_solver_from_any_start(solver, start):
    value, slope = stadt.value_and_grad(lambda a: root(cubic, start, a, solver=solver), **NUMPY)(8.0)
    assert_allclose([value, slope], [2.0, 1 / 12])


def test_a_closure_to_third_order():
    def cube_root(a):
        return root(lambda x: x**3 - a, a / 5)

    second = stadt.grad(stadt.grad(cube_root, **NUMPY), **NUMPY)
    assert_allclose(stadt.jvp(second, (8.0,), (1.0,), **NUMPY), [-2 / 9 / 32, 10 / 27 / 256])


def chain(u, load, stiffness):
    errors = 3 * u + stiffness * u**3 - load
    for k in range(1, len(u)):
        errors[k] -= u[k - 1]
    return errors


def test_a_system_with_a_loop():
    check(
        lambda p: np.sum(np.sin(root(chain, np.zeros(3), p[:3], p[3] ** 2))),
        normal(4),
        configurations=[NUMPY],
        second_order=False,
    )


def test_a_tree_with_a_complex_part():
    def equations(x, a):
        return x["z"] ** 2 - a * 1j, x["m"] - abs(x["z"]) * np.eye(2)

    def solve(a):
        return root(equations, {"z": 1 + 1j, "m": np.ones((2, 2), np.float32), "name": "start"}, a)

    value, change = stadt.jvp(solve, (4.0,), (1.0,), **NUMPY)
    assert value["name"] == "start" and value["m"].dtype == np.float32
    assert_allclose([value["z"], change["z"]], np.array([2, 0.25]) * np.sqrt(1j))
    assert_allclose(change["m"], 0.25 * np.eye(2), atol=1e-7)


def coupled(u, load):
    return 3 * u + u**3 - np.roll(u, 1) - load


def test_a_large_system_needs_no_matrix():
    size = 2000  # its Jacobian would take 32 MB

    def program(p):
        load = p[0] + p[1] * np.cos(np.arange(size))
        u = root(coupled, np.zeros(size), load)
        load[:] = 0.0  # the reverse pass must not see this
        return np.mean(u * u)

    check(program, np.array([0.7, 0.4]), configurations=[NUMPY])
    assert peak_bytes(stadt.grad(program, **NUMPY), np.array([0.7, 0.4])) < 4e6


def test_a_large_ill_conditioned_system():
    def poisson(u, load):
        errors = 2 * u - load
        errors[1:] -= u[:-1]
        errors[:-1] -= u[1:]
        return errors

    slope = stadt.grad(lambda a: np.mean(root(poisson, np.zeros(600), a / 601**2)), **NUMPY)(1.0)
    assert_allclose(slope, 602 / 601 / 12, rtol=1e-8)


def test_batches_and_jacobians():
    values = np.array([1.0, 8.0, 27.0])
    roots = stadt.vmap(lambda a: root(cubic, 1.0, a), **NUMPY)
    assert_allclose(stadt.jacfwd(roots, **NUMPY)(values), np.diag(1 / (3 * np.array([1, 4, 9]))))


def test_roots_at_zero_and_at_a_small_scale():
    assert abs(root(np.sin, 0.5)) < 1e-12
    assert_allclose(root(lambda x: np.exp(1e9 * x) - 2, 1e-9), np.log(2) / 1e9)
    assert_allclose(root(np.log, 10.0), 1.0)  # a full step leaves the domain


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: root(lambda x: x * x + a, 1.5), "did not converge"),
        (lambda a: root(lambda x: np.exp(x) * a, 0.0), "did not converge"),
        (lambda a: root(lambda x: x * np.nan - a, 0.0), "did not converge"),
        (lambda a: root(cubic, 3.0, a, solver=lambda f, x0: 1.01), "solver did not converge"),
        (lambda a: root(cubic, 3.0, a, solver=lambda f, x0: None), "not shaped like x0"),
        (lambda a: root(lambda x: x * x + a - 1, 0.0), "singular"),
        (lambda a: root(lambda x: np.sum(x) - a, np.ones(2)), r"1 real equation\(s\) for 2"),
        (lambda a: root(a, 1.0), "must be functions"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(StadtError, match=message):
        stadt.grad(call, **NUMPY)(1.0)
