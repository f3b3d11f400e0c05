"""A jump that no comparison shows is refused if it moves, and accepted if it stands still."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize

import stadt
from stadt.solvers.hidden_jumps import bracketed

MOVES = "at a place that moves"


def slope(function, at, *args):
    return stadt.grad(function, backend="numpy")(at, *args)


def caught(x, place):
    try:
        return math.sqrt(x - place) * 0 + 1
    except ValueError:
        return 0.0


def ruled(x, place):
    return 1.0 if x > place else 0.0


@stadt.jvp_rule(ruled)
def _flat(primals, tangents):
    return ruled(*primals), 0.0 * tangents[0]


def flagged(x, place):
    return 1.0 if caught(x, place) > 0.5 else 0.0


def across_a_pole(x, place):
    return np.arctan(1 / (x - place)) / np.pi


def area(place, step, points=None):
    return integrate.quad(step, 0, 1, (place,), points=points)[0]


def reached(place, step, method="RK45"):
    return integrate.solve_ivp(lambda t, y: [step(t, place)], (0, 1), [1.0], method, rtol=1e-8).y[0, -1]


@pytest.mark.parametrize("place", [0.37, 0.5, 0.0004])  # inside a panel, between two, and before the first node
def test_a_jump_that_moves_is_refused_wherever_it_lies(place):
    for step in (caught, ruled, flagged):
        with pytest.raises(stadt.StadtError, match=MOVES):
            slope(area, place, step)


def test_typed_solvers_do_not_pass_a_jump_of_arithmetic():
    with pytest.raises(stadt.StadtError, match=MOVES):
        slope(lambda place: integrate.quad(across_a_pole, 0, 1, (place,))[0], 1 / 3 + 1e-9)
    with pytest.raises(stadt.StadtError, match=MOVES):
        slope(reached, 0.37, across_a_pole)


def test_a_steep_rise_between_two_panels_is_resolved():
    def occupied(level):
        return integrate.quad(lambda x: 0.5 - np.tanh((x - level) / 1e-7) / 2, 0, 1)[0]

    assert slope(occupied, 0.5) == pytest.approx(1.0, rel=1e-7)


def test_a_jump_counts_as_a_limit_or_a_break_point():
    def split(place):
        return integrate.quad(caught, 0, place, (place,))[0] + integrate.quad(caught, place, 1, (place,))[0]

    assert slope(split, 0.37) == pytest.approx(-1.0)
    assert slope(lambda place: area(place, caught, [place]), 0.37) == pytest.approx(-1.0)
    with pytest.raises(stadt.StadtError, match=MOVES):
        slope(area, 0.37, caught, [0.37])


def test_a_jump_that_stands_still_is_accepted_while_a_limit_moves():
    def program(p):
        return integrate.quad(lambda x: p[0] * ruled(x, 0.41), 0, p[1])[0]

    assert slope(program, np.array([2.0, 0.9])) == pytest.approx([0.49, 2.0])


def test_a_stopped_place_stands_still_and_the_nudge_leaves_no_trace():
    def program(place):
        return area(place, lambda x, a: a * caught(x, stadt.stop_gradient(a))), place

    gradient, place = stadt.grad(program, has_aux=True, backend="numpy")(0.37)
    assert gradient == pytest.approx(0.63) and place == 0.37


def test_an_equation_with_a_jump_in_time():
    with pytest.raises(stadt.StadtError, match=MOVES):
        slope(reached, 0.37, caught)
    assert slope(reached, 2.0, lambda t, height: height * caught(t, 0.41)) == pytest.approx(0.59)


def test_an_equation_with_a_jump_in_its_state():
    def program(speed):
        return integrate.odeint(lambda y, t: [ruled(y[1], 0.41), speed], [0.0, 0.0], [0, 1])[-1, 0]

    with pytest.raises(stadt.StadtError, match=MOVES):
        slope(program, 0.9)


def test_a_stiff_equation_with_a_jump():
    def program(place):
        return integrate.odeint(lambda y, t: 1e7 * (ruled(t, place) - y), [0.5], [0, 1])[-1, 0]

    with pytest.raises(stadt.StadtError, match=MOVES):
        slope(program, 0.37)


def test_a_staircase_of_rounding_errors_is_no_jump():
    def found(function):
        return bracketed(lambda x: function(x)[:, None], (1e-6, 3e-6), (1e-6, 1.0), 1e-5, 1e-20)

    assert found(lambda x: (1 - np.cos(x / 200)) / (x / 200) ** 2) is None
    assert found(lambda x: 1.0 * (x > 2e-6))[:2] == pytest.approx((2e-6, 2e-6), rel=1e-10, abs=0)


def test_a_caught_exception_is_seen_where_its_jump_would_pass_for_noise():
    def faint(x, place):
        return np.cos(x) + 1e-6 * caught(x, place)

    def beside_a_solver(x, place):
        return optimize.brentq(lambda y: y**3 + y - place - x, 0, 2) + 1e-4 * caught(x, place)

    for function, step in [(area, faint), (reached, faint), (area, beside_a_solver)]:
        with pytest.raises(stadt.StadtError, match=MOVES):
            slope(function, 0.37, step)


def test_a_caught_exception_that_makes_no_jump_is_accepted():
    def above(x, place):
        try:
            return math.sqrt(x - place)
        except ValueError:
            return 0.0

    assert slope(area, 0.37, above) == pytest.approx(-math.sqrt(0.63), rel=1e-5)
    assert slope(reached, 0.37, lambda t, place: above(t, place) ** 3) == pytest.approx(-(0.63**1.5), rel=1e-6)
