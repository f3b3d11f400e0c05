"""Integrals and ODEs are differentiated as the exact ones: narrow features are resolved, and moving switches count."""

import bisect
import math

import numpy as np
import pytest
from scipy import integrate, interpolate, special

import stadt

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
AREA = 0.01 * math.sqrt(math.pi)
RESPONSE = AREA * math.exp(0.01**2 / 4 - 1.7)  # of y' = pulse - y, at time 3
STEPS = interpolate.interp1d([-5, 0, 5], [3, 1, 1], "previous")


def slope(function, at):
    return stadt.grad(function, backend="numpy")(at)


def exactly(value):
    return pytest.approx(value, rel=1e-7, abs=0)


def pulse(t):
    return np.exp(-(((t - 1.3) / 0.01) ** 2))


def area(integrand, low, high, **options):
    return integrate.quad(integrand, low, high, **options)[0]


def last(rates, span, start, **options):
    return integrate.solve_ivp(rates, span, start, **{**TIGHT, **options}).y[0, -1]


def tariffs(t, change):
    """Each falls by 2 at its own `change`."""
    return (
        (3.0 if t < change[0] else 1.0)
        + np.where(t * t < change[1] ** 2, 3, 1)
        + 2 * np.heaviside(change[2] - t, 0.5)
        + np.sign(change[3] - t)
        + 2 * (t < change[4])
        - 2 * np.floor((t - change[5]) / 10)
        - 2 * np.searchsorted(change[6:7], t)
        - 2 * bisect.bisect([change[7]], t)
        - 2 * np.argmax([change[8], t])
        + STEPS(t - change[9])
    )


def test_every_spelling_of_a_jump_counts():
    change = np.linspace(0.2, 1.9, 10)
    found = slope(lambda c: area(lambda t: tariffs(t, c) * np.exp(-t), 0, 2, limit=500), change)
    assert found == exactly(2 * np.exp(-change))


def test_a_jump_in_forward_mode_wherever_it_lies():
    def bill(change):
        def rate(t):
            return (3.0 if t < change else 1.0) / (1 + t) ** 2

        return area(rate, 0.0, 1.0) + area(rate, 1.0, np.inf, limit=200)

    for change in (0.5, 0.9999, 1.0, 5000.0):
        assert stadt.jvp(bill, (change,), (1.0,), backend="numpy")[1] == exactly(2 / (1 + change) ** 2)


def test_a_fixed_jump_stays_while_a_limit_moves():
    assert slope(lambda b: area(lambda t: 3.0 if t < 1 else t, 0.0, b), 1.5) == exactly(1.5)


def test_a_kink_and_a_dormant_peak_at_second_order():
    def total(a):
        return area(lambda t: np.maximum(0.0, t - 0.8 - a) + a * a * pulse(t), 0.0, 2.0)

    assert stadt.hessian(total, backend="numpy")(0.0) == exactly(1 + 2 * AREA)


def test_a_kink_leaves_the_variable_constant():
    found = slope(lambda a: area(lambda t: max(0.0, t - a) * special.struve(0, t), 0.0, 2.0), 0.8)
    assert found == exactly(-area(lambda t: special.struve(0, t), 0.8, 2))


def test_features_of_zero_amplitude_and_any_scale():
    def spectrum(x, p):
        return np.exp(-x * x) + 1e-20 * p[0] * pulse(x) + 1e20 * p[1] / (1 + x * x) + p[2] * ((x - 2.1) ** 2 < 1e-6)

    found = slope(lambda p: area(spectrum, -np.inf, np.inf, args=(p,)), np.zeros(3))
    assert found == exactly([1e-20 * AREA, 1e20 * math.pi, 2e-3])


def test_singular_ends_that_move():
    def action(energy):
        return area(lambda x: x * x / np.sqrt(energy - x * x), -np.sqrt(energy), np.sqrt(energy))

    assert slope(action, 1.3) == exactly(math.pi / 2)


def test_an_iteration_in_the_integrand_is_no_jump():
    def exponential(x):
        term, total, k = 1.0, 1.0, 0
        while abs(term) > 1e-11:
            k += 1
            term *= x / k
            total += term
        return total

    assert slope(lambda a: area(lambda x: exponential(a * x), 0.0, 2.0), 1.0) == exactly(math.exp(2) + 1)


def test_an_integrand_that_is_only_rounding():
    def misfit(a):
        return area(lambda x: np.sin(a * x) ** 2 + np.cos(x) ** 2 - 1, 0.0, math.pi)

    assert slope(misfit, 1.0) == exactly(-math.pi / 2)


def test_vector_and_double_integrals():
    found = slope(lambda h: np.sum(integrate.quad_vec(lambda t: h * pulse(t - np.arange(2)), 0, 3)[0]), np.zeros(2))
    assert found == exactly([AREA, AREA])
    assert slope(lambda a: integrate.dblquad(lambda y, x: x * y, 0, a, 0, lambda x: x)[0], 1.5) == exactly(1.5**3 / 2)


@pytest.mark.skipif(not hasattr(integrate, "cubature"), reason="an older SciPy")
def test_the_elementwise_routines():
    def total(a):
        peak = integrate.tanhsinh(lambda x: 1 + a[0] * pulse(x), 0, 2).integral
        series = integrate.nsum(lambda k: 2.0**-k + a[1] / k**2, 1, np.inf).sum
        return peak + series + integrate.cubature(lambda x: 1 + a[2] * pulse(x[:, 0]), [0], [2]).estimate

    assert slope(total, np.zeros(3)) == exactly([AREA, math.pi**2 / 6, AREA])


def infusion(t, level, stop):
    return (2.0 if t < stop else 0.0) - 0.5 * level


def test_an_infusion_that_stops_counts_once_in_solves_that_abut():
    def level(stop):
        return last(infusion, (1.2, 3.0), [last(infusion, (0.0, 1.2), [0.0], args=(stop,))], args=(stop,))

    for stop in (0.7, 1.2, 2.0):
        assert slope(level, stop) == exactly(2 * math.exp(stop / 2 - 1.5))


def test_a_switch_on_the_state():
    def size(p):
        return last(lambda t, y: y if y[0] < p[0] else 2 * y, (0.0, 2.0), p[1:])

    found = stadt.jvp(size, (np.array([2.0, 1.0]),), (np.array([1.0, 3.0]),), backend="numpy")[1]
    assert found == exactly(math.exp(4) * (3 - 1 / 4))


def test_a_switch_in_a_stiff_equation():
    def level(stop):
        return last(lambda t, y: [1e6 * (y[1] - y[0]), infusion(t, y[1], stop)], (0, 3), [0.0, 0.0], method="BDF")

    assert slope(level, 1.2) == exactly(2 * math.exp(-0.9) / (1 - 0.5e-6))


def test_a_state_at_rest_with_a_faint_narrow_or_fast_response():
    def end(p):
        return last(lambda t, y: 1e-20 * p[0] * pulse(t) + p[1] * np.exp(-t) * np.cos(40 * t) - y, (0.0, 3.0), [0.0])

    assert slope(end, np.zeros(2)) == exactly([1e-20 * RESPONSE, math.exp(-3) * math.sin(120) / 40])


def test_solvers_that_are_stepped_by_hand():
    def levels(stop):
        stepper = integrate.DOP853(lambda t, y: infusion(t, y, stop), 0.0, [0.0], 3.0)
        while stepper.status == "running":
            stepper.step()
        solver = integrate.ode(infusion).set_integrator("dopri5").set_initial_value([0.0]).set_f_params(stop)
        solver.integrate(1.2)
        return stepper.y[0] + solver.integrate(3.0)[0]

    assert slope(levels, 1.2) == exactly(4 * math.exp(-0.9))


def test_a_boundary_value_problem_that_starts_at_its_solution():
    def sag(load):
        def rates(x, y):
            return np.array([y[1], load * pulse(x + 1)])

        beam = integrate.solve_bvp(rates, lambda a, b: np.array([a[0], b[0]]), np.linspace(0, 1, 5), np.zeros((2, 5)))
        return beam.sol(0.5)[0]

    assert slope(sag, 0.0) == exactly(-0.15 * AREA)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda p: area(lambda t: (t < p[0]) + 2.0 * (t < p[1]), 0.0, 3.0), "two switches meet"),
        (lambda p: last(lambda t, y: 1.0 - 2 * (y > p[0]), (0.0, 1.1), [0.0], rtol=1e-3, atol=1e-3), "slides"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(stadt.StadtError, match=cause):
        slope(function, np.ones(2))
