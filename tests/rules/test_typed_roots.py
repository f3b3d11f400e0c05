"""Root finders that are compiled with their function, against SciPy's own."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import stadt
from stadt import StadtError

NUMPY = {"backend": "numpy"}
STARTS = np.random.default_rng(0).uniform(-6, 6, 25)


def wavy(x, a):
    """It has several roots."""
    return math.sin(3 * x) + 0.2 * x - a


def slope(x, a):
    return 3 * math.cos(3 * x) + 0.2


def curvature(x, a):
    return -9 * math.sin(3 * x)


def is_typed(function, *args):
    return " call " not in stadt.source(function, *args, stage="specialised")


@pytest.mark.parametrize(
    "solve",
    [
        lambda a, x: optimize.brentq(wavy, x - 13, 8, (a,), full_output=True)[1],
        lambda a, x: optimize.bisect(wavy, 8, x - 13, a, xtol=1e-4, full_output=True)[1],
        lambda a, x: optimize.root_scalar(wavy, (a,), "brenth", [x - 13, 8], xtol=1e-3),
        lambda a, x: optimize.newton(wavy, x / 20, args=(a,), full_output=True)[1],
        lambda a, x: optimize.root_scalar(wavy, a, x0=x / 20),
        lambda a, x: optimize.root_scalar(wavy, a, x0=x / 2, fprime=slope, fprime2=curvature, maxiter=500),
    ],
)
def test_a_search_takes_the_steps_of_scipy(solve):
    def program(levels):
        roots, counts = np.zeros(len(levels)), np.zeros((len(levels), 2))
        for k in range(len(levels)):
            found = solve(levels[k], STARTS[k])
            roots[k], counts[k, 0], counts[k, 1] = found.root, found.iterations, found.function_calls
        return np.sum(roots), (roots, counts)

    levels = np.linspace(-0.3, 0.3, len(STARTS))
    assert is_typed(lambda levels: program(levels)[0], levels)
    gradient, (roots, counts) = stadt.grad(program, has_aux=True, **NUMPY)(levels)
    assert_allclose(roots, program(levels)[1][0], rtol=0, atol=1e-12)
    assert_allclose(counts, program(levels)[1][1])
    exact = [optimize.newton(wavy, x, slope, (a,), tol=1e-14) for x, a in zip(roots, levels)]
    assert_allclose(gradient, [1 / slope(x, 0) for x in exact], rtol=1e-8)


def crossing(x, a, b):
    u, v = x
    return [u * u + v * v - a, 1e3 * (v - b * np.sin(u))]


def test_fsolve_finds_the_root_that_scipy_finds():
    def program(p, start):
        return optimize.fsolve(crossing, start, (p[0], p[1]))[0]

    p, derivative = np.array([4.0, 1.5]), stadt.value_and_grad(program, **NUMPY)
    assert is_typed(program, p, np.ones(2))
    for start in STARTS[:24].reshape(-1, 2):
        u, v = optimize.fsolve(crossing, start, tuple(p))
        value, gradient = derivative(p, start)
        assert_allclose(value, u, rtol=1e-10)
        assert_allclose(gradient, np.array([0.5, -v * np.sin(u)]) / (u + v * p[1] * np.cos(u)), rtol=1e-7)


def kepler(p, times):
    total = 0.0
    for t in times:
        total += math.cos(optimize.brentq(lambda e: e - p[0] * math.sin(e) - p[1] * t, -1.0, 8.0))
    return total


def test_a_loop_of_solves_is_native_in_both_modes_and_beside_effects(capsys):
    def talkative(p, times):
        print("once")
        return kepler(p, times)

    p, times = np.array([0.3, 1.1]), np.linspace(0.1, 3, 5)
    angles = np.array([optimize.brentq(lambda e, t: e - p[0] * np.sin(e) - p[1] * t, -1, 8, t) for t in times])
    expected = np.array([np.sin(angles), times]) @ (-np.sin(angles) / (1 - p[0] * np.cos(angles)))
    assert is_typed(kepler, p, times)
    assert_allclose(stadt.grad(kepler)(p, times), expected)
    assert_allclose(stadt.jvp(kepler, (p, times), (p, None), **NUMPY)[1], expected @ p)
    assert_allclose(stadt.grad(talkative, **NUMPY)(p, times), expected)
    assert capsys.readouterr().out == "once\n"


def test_what_is_unusual_is_left_to_scipy():
    def program(a, high, most):
        try:
            return optimize.brentq(lambda x: (x - a) if x < 2 else x + a, 0, high, maxiter=most)
        except RuntimeError:
            return 3 * a

    derivative = stadt.grad(program, **NUMPY)
    assert [derivative(0.5, 1.0, 100), derivative(0.5, 1.0, 1)] == [1.0, 3.0]
    with pytest.raises(ValueError, match="different signs"):
        derivative(1.5, 1.0, 100)
    with pytest.raises(StadtError, match="did not reach a root"):
        derivative(2.5, 3.0, 100)


def test_a_function_with_effects_is_given_to_scipy():
    def program(a, seen):
        def noted(x):
            seen.append(type(x))
            return x * x - a

        return optimize.brentq(noted, 0, 2)

    plain, seen = [], []
    program(2.0, plain)
    assert_allclose(stadt.grad(program, **NUMPY)(2.0, seen), 0.5 / math.sqrt(2))
    assert len(seen) >= len(plain) > 5


def test_a_report_that_gets_out_is_whole():
    def program(a):
        found = optimize.root_scalar(wavy, (a,), bracket=(-9, 8))
        return found.root, found

    found, expected = stadt.grad(program, has_aux=True, **NUMPY)(0.1)[1], program(0.1)[1]
    assert type(found) is type(expected) and [*found.items()] == [*expected.items()]
