"""SciPy's root finders, quadrature and initial value solvers, with active parameters."""

import functools
import math

import numpy as np
import pytest
from checking import CONFIGURATIONS, check
from scipy import integrate, optimize

import stadt

P = np.array([0.7, 1.3])
ONCE = {"configurations": CONFIGURATIONS[:1]}
FIRST_ORDER = {**ONCE, "second_order": False}
TIGHT = {"rtol": 1e-12, "atol": 1e-12}


def cubic(x, a, b):
    return x**3 + a * x - b


def system(x, p):
    return [x[0] ** 3 + p[0] * x[1] - 1, x[1] - p[1] * np.sin(x[0])]


def test_root_at_second_order():
    check(lambda p: optimize.brentq(lambda x: cubic(x, *p), 0, 2 + p[0], xtol=1e-15) ** 2, P, **ONCE)
    check(lambda p: np.prod(optimize.fsolve(system, [0.5, 0.5], (p,), xtol=1e-13)), P, **ONCE)


@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.bisect(cubic, 0, 2, (p[0], p[1]), 1e-15, full_output=True)[1].root,
        lambda p: optimize.newton(cubic, p[0], args=(p[0], p[1]), tol=1e-14),
        lambda p: optimize.newton(cubic, np.ones(2), args=(p, 2.0), tol=1e-13),
        lambda p: optimize.root_scalar(cubic, (p[0], p[1]), bracket=[0, 2], xtol=1e-15).root,
        lambda p: optimize.root(system, p, (p,), tol=1e-13).x,
        lambda p: optimize.fixed_point(lambda x: np.cos(p * x[::-1]) / 2, [0.5, 0.5], xtol=1e-13),
    ],
)
def test_solvers(solve):
    check(lambda p: np.sum(solve(p) ** 2), P, **FIRST_ORDER)


class Model:
    def __init__(self, p):
        self.p = p

    @functools.cached_property
    def target(self):
        return self.p[0] * self.p[1]

    def error(self, x):
        self.last = x * x
        return self.last + x - self.target


def test_an_equation_with_state():
    def program(p):
        model = Model(p)
        return optimize.newton(model.error, 1.0, tol=1e-15) + model.last

    check(program, P, **FIRST_ORDER)


def test_quadrature_at_second_order():
    check(lambda p: integrate.quad(lambda x, k: math.sin(k * x * x), p[0], p[1] ** 2, p[1])[0], P, **ONCE)


@pytest.mark.parametrize(
    ("integral", "slope"),
    [
        (lambda k: integrate.quad(lambda x: np.exp(-k * x), 0, np.inf), -1 / 4),
        (lambda k: integrate.quad(lambda x: np.exp(x), k, -np.inf), -math.exp(2)),
        (lambda k: integrate.quad(lambda x: np.exp(-k * x * x), -np.inf, np.inf), -math.sqrt(math.pi / 32)),
        (lambda k: integrate.quad(lambda x: x ** (k - 2.5), 0, 1), -4),
        (lambda k: integrate.quad(lambda x: x * (x < k), 0, 5, points=[k]), 2),
        (lambda k: integrate.quad(math.exp, 2, k), math.exp(2)),
    ],
)
def test_quadrature(integral, slope):
    assert stadt.grad(lambda k: integral(k)[0])(2.0) == pytest.approx(slope, rel=1e-7)


def predation(t, y, p):
    return [p[0] * y[0] - y[0] * y[1], y[0] * y[1] - p[1] * y[1] + 0.1 * np.sin(t)]


def test_solve_ivp():
    def program(p):
        sampled = integrate.solve_ivp(predation, (0, 2), [1, p[0]], t_eval=[0.5, p[1]], args=(p,), **TIGHT)
        whole = integrate.solve_ivp(lambda t, y: -p * y * t, (p[0], 2 * p[1]), p, "LSODA", **TIGHT)
        return np.sum(sampled.y**2) + np.sum(whole.y[:, -1]) * whole.t[-1]

    check(program, P, step=1e-2, **FIRST_ORDER)


def test_odeint_at_second_order():
    def end(k):
        return integrate.odeint(lambda y, t: -k * y, 1.0, [0, 1, 2])[-1, 0]

    assert stadt.grad(stadt.grad(end))(0.5) == pytest.approx(4 / math.e)


def test_a_solution_at_rest_still_responds():
    def end(push):
        return integrate.solve_ivp(lambda t, y: push - 50 * y, (0, 10), [0.0]).y[0, -1]

    assert stadt.grad(end)(0.0) == pytest.approx(1 / 50)


def test_a_stiff_equation():
    def end(rate):
        return integrate.odeint(lambda y, t: [-1e5 * (y[0] - y[1]), -rate * y[1]], [1, 1], [0, 1])[1, 0]

    assert stadt.grad(end)(0.5) == pytest.approx(-math.exp(-0.5), rel=1e-4)


def test_an_event_and_dense_output():
    def landed(t, y):
        return y[0]

    landed.terminal = True

    def program(p):
        flight = integrate.solve_ivp(
            lambda t, y: [y[1], -p[0] - 0.1 * y[1]], (0, 9), [p[1], 0], events=landed, dense_output=True, **TIGHT
        )
        return flight.t_events[0][0] * flight.y[1, -1] + flight.t[-1] ** 2 + np.sum(flight.sol(p / 2) ** 2)

    check(program, P, step=1e-2, **FIRST_ORDER)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda p: optimize.fsolve(lambda x: x * x + p, 1.0)[0], "root"),
        (lambda p: optimize.brentq(lambda x: x + np.sign(x - p), -2, 2), "root"),
        (lambda p: integrate.quad(np.exp, 0, p, weight="sin", wvar=1)[0], "weight"),
        (lambda p: integrate.solve_ivp(lambda t, y: -y, (0, 1), [p], vectorized=True).y[0, 0], "vectorized"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(stadt.StadtError, match=cause):
        stadt.grad(function)(0.5)
