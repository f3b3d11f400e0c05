"""Cached code is never stale, and is not compiled again without need."""

import numpy as np
import pytest
from checking import load_module

import stadt

MODEL = """
import numpy as np
GAIN, TABLE = 2.0, {"power": 2}

class Filter:
    def run(self, x):
        return x

def inner(x, shift=0.0):
    return (x + shift) ** TABLE["power"]

def f(x):
    return GAIN * abs(np.sum(Filter().run(inner(x))))
"""


@pytest.mark.parametrize("pipeline", ["O0", "O2"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda m: setattr(m, "GAIN", 5.0), 30.0),
        (lambda m: setattr(m, "GAIN", np.float32(1.0)), 6.0),
        (lambda m: m.TABLE.update(power=3), 54.0),
        (lambda m: setattr(m, "inner", lambda x: 7 * x), 14.0),
        (lambda m: setattr(m.inner, "__defaults__", (1.0,)), 16.0),
        (lambda m: setattr(m.inner, "__code__", (lambda x, shift: x * 4).__code__), 8.0),
        (lambda m: setattr(m.Filter, "run", lambda self, x: 10 * x), 120.0),
        (lambda m: setattr(m, "abs", lambda x: -x), -12.0),
    ],
)
def test_a_change_takes_effect_on_the_next_call(change, expected, pipeline, tmp_path):
    module = load_module(tmp_path, MODEL)
    gradient = stadt.grad(module.f, pipeline=pipeline)
    assert gradient(3.0) == 12.0
    change(module)
    assert gradient(3.0) == expected


def compilations(gradient):
    return sum(map(len, gradient._cache.table.values()))


def test_new_values_counts_and_sizes_do_not_compile_again():
    def make(scale):
        return lambda x, count: sum(scale * np.sum(x**k) for k in range(count))

    for size, count, scale in ((2, 1, 1.0), (5, 3, 2.0), (300, 40, 0.5)):
        gradient = stadt.grad(make(scale), backend="numpy")
        np.testing.assert_allclose(gradient(np.ones(size), count), scale * sum(range(count)))
    assert compilations(gradient) == 1


def test_a_length_of_one_broadcasts():
    gradient = stadt.grad(lambda x, y: np.sum(x * y))
    np.testing.assert_array_equal(gradient(np.ones(3), np.arange(3.0)), [0, 1, 2])
    np.testing.assert_array_equal(gradient(np.ones(1), np.arange(3.0)), [3])


def test_a_function_that_names_nan_is_compiled_once():
    gradient = stadt.grad(lambda x: x * x if x > 0 else np.nan)
    assert [gradient(1.0), gradient(2.0)] == [2.0, 4.0]
    assert sum(map(len, gradient._cache.table.values())) == 1
