"""Root finders whose function stores to lists, dicts or attributes."""

import math

import pytest
from scipy import optimize

import stadt

NUMPY = {"backend": "numpy"}


class Tank:
    def __init__(self):
        self.level, self.volume, self.calls = 0.0, None, 0


def is_typed(function, *args):
    return " call " not in stadt.source(function, *args, stage="specialised")


def bootstrapped(prices):
    rates = []
    for term, price in prices.items():
        rates.append(0.0)

        def error(rate):
            rates[-1] = rate
            return math.exp(-sum(rates)) - price

        rates[-1] = optimize.brentq(error, -1, 1) * (12 if term.endswith("M") else 1)
    return rates[-1]


def test_a_curve_is_bootstrapped_in_typed_code():
    prices = {"1Y": 0.95, "2Y": 0.9}
    assert is_typed(bootstrapped, prices)
    assert stadt.grad(bootstrapped, **NUMPY)(prices) == pytest.approx({"1Y": 1 / 0.95, "2Y": -1 / 0.9})


@pytest.mark.parametrize(
    "solve", [lambda f: optimize.newton(f, 1.0), lambda f: optimize.fsolve(lambda x: f(x[0]), [1.0])[0]]
)
def test_objects_from_outside_are_left_as_by_the_last_call(solve):
    def program(volume, tank, notes):
        def excess(level):
            tank.level, tank.volume = level, level**3
            notes["area"] = level**2
            return tank.volume - volume

        return solve(excess) + notes["area"]

    ours, plain = [(Tank(), {"area": 0.0}) for _ in range(2)]
    assert is_typed(program, 8.0, *ours)
    value, slope = stadt.value_and_grad(program, **NUMPY)(8.0, *ours)
    assert (value, slope) == pytest.approx((program(8.0, *plain), 5 / 12))
    assert vars(ours[0]) == pytest.approx(vars(plain[0]), rel=1e-14) and ours[1] == pytest.approx(plain[1], rel=1e-14)


def counting(tank, level):
    tank.calls += 1


def shifting(tank, level):
    tank.volume, tank.level = tank.level, level


def keeping_the_best(tank, level):
    if level > 3:
        tank.level = level


@pytest.mark.parametrize("keep", [counting, shifting, keeping_the_best])
def test_a_function_that_keeps_a_history_is_left_to_scipy(keep):
    def program(volume):
        tank = Tank()
        return optimize.brentq(lambda level: keep(tank, level) or level**3 - volume, 0, 4)

    assert not is_typed(program, 8.0)


def test_stores_stay_after_a_search_that_fails():
    def program(volume, tank):
        def excess(level):
            tank.level = level
            return level**3 - volume

        return optimize.brentq(excess, 0, 4)

    with pytest.raises(ValueError, match="different signs"):
        stadt.grad(program, **NUMPY)(100.0, tank := Tank())
    assert tank.level == 4
