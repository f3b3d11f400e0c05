"""Objects from outside, and `try`: typed where that is safe, and always as Python has them."""

import contextlib
import copy
import math
import signal
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from checking import NATIVE, check

import stadt

P, RAIN = np.array([0.2, 0.05, 1.3]), np.linspace(0.1, 2.0, 40)
NUMPY = {"backend": "numpy"}
STEPS = 0


class Tank:
    def __init__(self):
        self.level, self.history, self.profile = 0.0, [], np.zeros(3)

    def step(self, p, r):
        flow = p[0] * (self.level + r) ** p[2] / (10.0 + self.level)
        self.level += r - flow - p[1] * self.level
        self.profile[len(self.history) % 3] += flow
        self.history.append(flow)
        self.last = flow
        return flow


def state_of(tank):
    return {name: (type(value), np.round(value, 10).tolist()) for name, value in vars(tank).items()}


def on_an_object(p, tank):
    return sum(tank.step(p, r) ** 2 for r in RAIN) + tank.history[-1] + np.sum(tank.profile)


def in_a_dict(p, _, state={"level": 0.0, "pair": (1.0, 2.0)}):  # noqa: B006
    state["level"], state["pair"] = 0.0, (1.0, 2.0)
    for r in RAIN:
        state["level"] += r * p[0] - p[1] * state["level"]
        state["pair"] = state["pair"][1], np.sin(state["pair"][0] + state["level"])
    return state["pair"][1]


def in_a_global(p, _):
    global STEPS
    total = 0.0
    for r in RAIN:
        STEPS += 1
        total += np.sin(p[0] * r)
    return total


def around_a_call(p, tank):
    try:
        return on_an_object(p, tank)
    except (FloatingPointError, OverflowError):
        return np.inf


def root_of(x):
    if x > 0.9:
        raise OverflowError("too large")
    return math.sqrt(x)


def handler_runs_in_some_steps(p, tank):
    total = 0.0
    for r in RAIN:
        try:
            total += p[1] * r
            term = root_of(r * p[2] - 0.71)
            term *= math.log(term - 0.3)
        except ValueError:
            term = p[0] * r
        except ArithmeticError:
            continue
        else:
            tank.level += term
        finally:
            total *= 0.9
        total += term * term
    return total


@pytest.mark.parametrize("function", [on_an_object, in_a_dict, in_a_global, around_a_call, handler_runs_in_some_steps])
def test_it_is_one_typed_function(function):
    assert "ledger" not in stadt.source(function, P, Tank())
    assert "1 of 1 loop" in stadt.explain(function, P, Tank())
    check(function, P, Tank(), configurations=[NUMPY, NATIVE], second_order=function is on_an_object)
    plain, compiled = Tank(), Tank()
    function(P, plain)
    (gradient := stadt.grad(function))(P, compiled)
    assert state_of(compiled) == state_of(plain)
    assert len(gradient._cache.table) == 1  # it was not run again


@contextlib.contextmanager
def stage(log):
    log.append("start")
    try:
        yield
    finally:
        log.append("end")


def inside_a_context(p, tank, log):
    total = 0.0
    with stage(log):
        for k, r in enumerate(RAIN):
            total += tank.step(p, r) * k
    return total


def between_other_effects(p, tank, log):
    print(end="")
    total = 0.0
    for r in RAIN:
        total += tank.step(p, r)
    log.append(len(tank.history))
    return total * tank.level


@pytest.mark.parametrize("function", [inside_a_context, between_other_effects])
def test_a_loop_among_effects_is_native(function):
    assert "1 of 1 loop" in stadt.explain(function, P, Tank(), [])
    check(function, P, Tank(), [], configurations=[NUMPY], second_order=False)


def fails_part_way(p, tank, rng):
    total = 0.0
    for k in range(50):
        total += tank.step(p, RAIN[k] + rng.normal() ** 2)
    return total


def recovers_part_way(p, tank, rng):
    total = 0.0
    try:
        for k in range(50):
            total += tank.step(p, RAIN[k] + rng.normal() ** 2)
    except IndexError as error:
        return total * tank.level + len(str(error))


@pytest.mark.parametrize("options", [NUMPY, NATIVE])
@pytest.mark.parametrize("mode", ["grad", "jvp"])
def test_an_exception_leaves_the_state_of_its_moment(options, mode):
    worlds = [(Tank(), np.random.default_rng(0)) for _ in range(2)]
    with pytest.raises(IndexError):
        fails_part_way(P, *worlds[0])
    with pytest.raises(IndexError, match="40"):
        if mode == "grad":
            stadt.grad(fails_part_way, **options)(P, *worlds[1])
        else:
            stadt.jvp(fails_part_way, (P, *worlds[1]), (P, None, None), **options)
    assert state_of(worlds[1][0]) == state_of(worlds[0][0])
    assert worlds[1][1].normal() == worlds[0][1].normal()


def test_a_handler_goes_on_from_the_work_done():
    check(recovers_part_way, P, Tank(), np.random.default_rng(0), configurations=[NUMPY], second_order=False)


def through_two_names(p, first, second):
    for r in RAIN:
        first.level += p[0] * r
        second.level *= 0.9
    return first.level


def test_objects_that_were_apart_may_be_one_next_time():
    gradient, tank = stadt.value_and_grad(through_two_names, **NUMPY), Tank()
    for tanks in [(Tank(), Tank()), (tank, tank), (Tank(), Tank())]:
        expected = through_two_names(P, *copy.deepcopy(tanks))
        value, slope = gradient(P, *tanks)
        assert value == pytest.approx(expected) and slope[0] == pytest.approx(expected / P[0])


def is_definite(matrix):
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def test_what_is_computed_only_to_see_if_it_raises_is_computed():
    gradient = stadt.grad(lambda x: np.sum(x) * (2.0 if is_definite(np.diag(x)) else 3.0))
    assert [gradient(np.array(x))[0] for x in ([1.0, 2.0], [1.0, -2.0])] == [2.0, 3.0]


def test_a_handler_for_a_warning_that_is_an_error():
    def f(x):
        try:
            y = x
            for _ in range(200):
                y = np.exp(y)
            return np.sum(y)
        except RuntimeWarning:
            return np.sum(x * x)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert stadt.grad(f, **NATIVE)(P).tolist() == (2 * P).tolist()


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_a_timeout_is_not_taken_for_a_failure():
    def endless(p, tank, steps):
        for _ in range(steps):
            tank.level = np.sin(tank.level + p[0])
        return tank.level

    def expire(*_):
        raise RuntimeError("out of time")

    gradient, tank = stadt.grad(endless, **NUMPY), Tank()
    gradient(P, Tank(), 3)
    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(RuntimeError, match="out of time"):
            gradient(P, tank, 10**7)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert tank.level == 0.0


def drag(speed):
    return speed**2


def test_patches(monkeypatch):
    def in_a_with(x):
        with mock.patch(f"{__name__}.drag", np.sin):
            return drag(x)

    def started(x):
        patch = mock.patch.object(sys.modules[__name__], "drag", np.sin)
        patch.start()
        y = drag(x)
        patch.stop()
        return y

    monkeypatch.setattr(sys.modules[__name__], "drag", drag)
    assert stadt.grad(in_a_with)(0.0) == 1.0
    with pytest.raises(stadt.StadtError, match="drag was replaced"):
        stadt.grad(started)(0.0)
    gradient = stadt.grad(lambda x: np.tanh(x))
    gradient(0.5)
    with mock.patch("numpy.tanh", np.sin):
        assert gradient(0.5) == np.cos(0.5)


def test_a_patch_does_not_reach_the_derivative_of_another_function():
    compiled, expected = stadt.grad(lambda x: np.sin(x)), np.cos(0.5)
    compiled(0.5)
    with mock.patch("numpy.cos", np.exp):
        assert compiled(0.5) == stadt.grad(lambda x: 1.0 * np.sin(x))(0.5) == expected
