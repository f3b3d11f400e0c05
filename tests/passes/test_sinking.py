"""A skipped iteration costs the reverse pass only its test, and whatever it does contribute is kept."""

import numpy as np
import pytest
from checking import NATIVE, check, normal, peak_bytes

import stadt
from stadt.passes.pipelines import LEVELS

WITHOUT = [name for name in LEVELS["O2"] if name != "sink"]


def pairs(x, scale):
    energy = 0.0
    for i in range(len(x)):
        for j in range(i):
            d = x[i] - x[j]
            d -= 8 * np.rint(d / 8)
            r2 = d @ d
            if r2 < 2:
                energy += np.exp(-scale * r2)
    return energy


def scaled_before_the_test(x, scale):
    energy = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            if i != j:
                r = scale * np.sum((x[i] - x[j]) ** 2)
                if r > 2:
                    continue
                energy += np.sin(r)
    return energy


def forces(x, scale):
    total = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i):
            d = scale * (x[i] - x[j])
            if np.hypot(d[0], d[1]) < 1:
                total[i] += d * np.exp(-(d @ d))
    return np.sum(total**2)


def also_used_outside(x, scale):
    energy = 0.0
    for row in x:
        r = np.exp(scale * row[0])
        energy += r * row[1]
        if r < 1:
            energy += r * r
    return energy


def written_before_the_test(x, scale):
    state, energy = np.ones(3), 0.0
    for row in x:
        state[0] = scale * np.sin(state[0] + row[0])
        r = state[0] * row[1]
        if r < 0:
            energy += r * r
    return energy


def hooked(x, scale):
    energy = 0.0
    for row in x:
        r = stadt.hook(lambda g: g + 1, scale * row[0])
        if row[1] < 0:
            energy += r * r
    return energy


@pytest.mark.parametrize(
    "function", [pairs, scaled_before_the_test, forces, also_used_outside, written_before_the_test]
)
def test_the_gradient_is_right(function):
    check(function, normal(7, 3), 0.7, wrt=(0, 1), configurations=[{"backend": "numpy"}, NATIVE])


@pytest.mark.parametrize("function", [pairs, scaled_before_the_test, forces])
def test_the_reverse_pass_changes(function):
    args = normal(7, 3), 0.7
    assert stadt.source(function, *args, wrt=(0, 1)) != stadt.source(function, *args, wrt=(0, 1), pipeline=WITHOUT)


def test_a_hook_still_sees_the_zeros():
    x = normal(7, 3)
    expected = np.sum(x[:, 0] * (1 + 2 * 0.7 * x[:, 0] * (x[:, 1] < 0)))
    assert stadt.grad(hooked, 1)(x, 0.7) == pytest.approx(expected)


def test_skipped_pairs_save_no_arrays():
    x = 3 * normal(60, 50)
    peaks = [peak_bytes(stadt.grad(pairs, backend="numpy", pipeline=p), x, 0.7) for p in ("O2", WITHOUT)]
    assert peaks[0] < 0.2 * peaks[1]
