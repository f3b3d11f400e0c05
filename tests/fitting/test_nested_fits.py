"""Fits inside a differentiated function."""

import numpy as np
import pytest

import stadt
from stadt import optimize

P = np.array([0.7, 1.3])


def gradient(function):
    return stadt.grad(function, backend="numpy")(P)


def errors(x):
    return [x["a"] - x["b"][0] * x["held"], x["b"][0] - 2.0, x["b"][1] - 5.0]


def fit(p):
    start = {"a": 0.0, "b": np.zeros(2), "held": p[0]}
    bounds = {"a": (-9.0, 9.0), "b": ([-1.3, -1.3], [p[1], 1.3])}
    return optimize.least_squares(errors, start, bounds=bounds, frozen=["held"], backend="numpy")


def test_a_frozen_leaf_and_a_bound_that_equals_a_constant_one():
    def program(p):
        x = fit(p).x
        return x["a"] + x["b"][1] + x["held"]

    np.testing.assert_allclose(gradient(program), [P[1] + 1, P[0]], rtol=1e-9)


def nearest(p):
    line = {"type": "eq", "fun": lambda x: x["a"] + x["b"] - p[1]}
    distance = lambda x: (x["a"] - p[0]) ** 2 + x["b"] ** 2
    return optimize.minimize(distance, {"a": 0.0, "b": 0.0}, constraints=line, backend="numpy")


def test_a_constraint_on_a_tree():
    def program(p):
        result = nearest(p)
        assert result.stderr["a"] > 0
        return result.x["a"] + result.fun

    np.testing.assert_allclose(gradient(program), [0.5 + P[0] - P[1], 0.5 + P[1] - P[0]], rtol=1e-7)


def test_error_bars_are_not_constants():
    with pytest.raises(stadt.StadtError, match=r"test_nested_fits.py.*stderr"):
        gradient(lambda p: nearest(p).stderr["a"])
