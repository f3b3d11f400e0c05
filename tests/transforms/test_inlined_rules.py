"""Users' rules that are compiled into their callers. Each rule is unlike its function's own derivative."""

import ctypes
import ctypes.util
import math

import numpy as np
import pytest
from checking import normal
from numpy.testing import assert_allclose
from scipy import optimize, special

import stadt

NUMPY = {"backend": "numpy"}
MATRIX = normal(3, 3)


def is_typed(function, *args):
    return " call " not in stadt.source(function, *args, stage="specialised")


def assert_gradient(program, x, expected, **options):
    value, gradient = stadt.value_and_grad(program, **options)(x)
    assert_allclose(value, program(x))
    assert_allclose(gradient, expected)
    assert_allclose(stadt.jvp(program, (x,), (x,), **NUMPY)[1], np.sum(expected * x))


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_a_scalar_rule_in_a_native_loop(kind):
    def rounded(x, scale=2.0):
        return math.floor(x) * scale

    if kind == "vjp":
        stadt.vjp_rule(rounded)(lambda x, scale: (rounded(x, scale), lambda g: (g * scale if x > 0 else -g, None)))
    else:
        stadt.jvp_rule(rounded)(lambda p, t: (rounded(*p), t[0] * p[1] if p[0] > 0 else -t[0]))

    def program(x):
        total = 0.0
        for k in range(len(x)):
            total += k * rounded(x[k])
        return total

    x = normal(6)
    assert is_typed(program, x)
    assert_gradient(program, x, np.arange(6) * np.where(x > 0, 2.0, -1.0))


def test_trees_of_arrays_through_a_pullback():
    def mixed(p, n):
        return {"y": np.rint(MATRIX @ p[0]), "total": p[1] * n}

    @stadt.vjp_rule(mixed)
    def _(p, n):
        def pullback(g):
            back = np.zeros(len(p[0]))
            back[1:] = (g["y"] @ MATRIX)[1:]
            return (back, g["total"] * 5 + g["y"][0]), None

        return mixed(p, n), pullback

    def program(x):
        found = mixed((x, x[0]), 3)
        found["y"] *= 2
        return np.sum(found["y"]) + found["total"]

    x = normal(3)
    assert is_typed(program, x)
    assert_gradient(program, x, [7.0, *2 * MATRIX.sum(0)[1:]], **NUMPY)


@pytest.mark.parametrize(
    ("pullback", "expected"),
    [
        (lambda g: (g + 1,), 4.0),
        (lambda g: (g * g,), 9.0),
        (lambda g: (g if g < 2 else 2.0,), 2.0),
        (lambda g: (np.sum(np.array([g, 1.0])),), 4.0),
        (lambda g: (6 / g,), 2.0),
    ],
)
def test_a_pullback_that_is_not_linear_is_called_as_it_is(pullback, expected):
    def double(x):
        return 2 * x

    stadt.vjp_rule(double)(lambda x: (2 * x, pullback))
    assert stadt.grad(lambda x: 3 * double(x), **NUMPY)(1.0) == expected


@pytest.mark.skipif(not ctypes.util.find_library("m"), reason="there is no C library of that name")
def test_compiled_code_in_a_rule_keeps_the_loop_typed():
    erf = ctypes.CDLL(ctypes.util.find_library("m")).erf
    erf.argtypes, erf.restype = [ctypes.c_double], ctypes.c_double

    def both(x):
        return erf(x) + special.struve(0, x)

    stadt.vjp_rule(both)(lambda x: (both(x), lambda g: (g * erf(x) * special.struve(1, x),)))

    def program(x):
        total = 0.0
        for t in x:
            total += both(t) * 2
        return total

    x = np.array([0.2, 0.7, 1.1])
    assert is_typed(program, x)
    assert_gradient(program, x, 2 * special.erf(x) * special.struve(1, x))


def test_a_rule_round_a_root_finder():
    def cube_root(a):
        return optimize.brentq(lambda x: x**3 - a, 0, 9)

    stadt.vjp_rule(cube_root)(lambda a: (cube_root(a), lambda g: (7 * g,)))
    assert is_typed(lambda a: 2 * cube_root(a), 8.0)
    assert_gradient(lambda a: 2 * cube_root(a), 8.0, 14.0, **NUMPY)


def test_a_result_is_an_object_of_its_own():
    def same(x):
        return x

    stadt.vjp_rule(same)(lambda x: (x, lambda g: (10 * g,)))

    def program(x):
        kept = {repr(k): item for k, item in enumerate([x, same(x), same(x)])}
        return sum(item * (1 + int(k)) for k, item in sorted(kept.items()))

    assert stadt.grad(program, **NUMPY)(1.5) == 51.0


def test_an_array_that_the_rule_reads_and_the_caller_writes():
    table = np.ones(2)

    def scaled(x):
        return x * table[0]

    stadt.vjp_rule(scaled)(lambda x: (scaled(x), lambda g: (g * table[0],)))

    def program(x):
        table[0] = x * x
        return scaled(x)

    assert_allclose(stadt.grad(program, **NUMPY)(2.0), 12.0)


def test_second_derivatives_follow_the_code_of_the_rule():
    def f(x):
        return x * x

    stadt.vjp_rule(f)(lambda x: (f(x), lambda g: (g * x**3,)))
    assert stadt.grad(lambda x: f(x) + 0.0, **NUMPY)(2.0) == 8.0
    assert stadt.hessian(lambda x: f(x) + 0.0, **NUMPY)(2.0) == 12.0
