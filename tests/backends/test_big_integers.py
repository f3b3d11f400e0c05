"""A Python int in a kernel grows as it does in Python."""

import gc
import math
import sys

import numpy as np
import pytest
from watching import kernels_run

import stadt


def series(x, start):
    total = 0.0
    for k in range(start, start + 40):
        total += x**2 / k**4 + x * (-k) ** 5 * 1e-50 + x * (k * k * k % 7) + x * ((k**4 + 1) - k**4)
    return total, k**4


def taylor(x, start):
    total = 0.0
    for k in range(start % 7 + 30):
        total += x**k / math.factorial(k)
    return total, math.factorial(k)


def carried(x, start):
    total, a, b, best = 0, 0, 1, 0
    for k in range(300):
        total += start * 7000 * 1000
        a, b = b, (k + start) ** 3
        best = max(best, -a) if k % 2 else min(best, a - b)
        x = np.sin(x) + x * a / (b + 1) * 0.25 if a > k else x
    return x, (total, a, b, best)


def rounded(x, start):
    total, whole, ticks = 0.0, 0, np.array([start, -(2**62), 2**63 - 1])
    for k in range(30):
        whole = int(start * 10.0**k) + int(ticks[k % 3]) + int(ticks[k % 3])
        total += x * x * (whole % 1000) + x * math.log(abs(whole) + 1) + x * (whole // (k + start) ** 2 > 3)
    return total, whole


def with_arrays(x, start):
    u, counts = np.ones(3) * x, np.zeros(3, int)
    for k in range(start, start + 20):
        u = u + np.sin(u) * k**3 / k**3 + np.sum(u[: k**3]) * 0.01 + (u < k**3)
        u[0] = x * k**3 / k**3
        counts[k % 3] = k**3 % 2**55 * 100
    return np.sum(u), counts.tolist()


def assert_as_in_python(function, *args):
    with kernels_run() as kernels:
        (value, integers), slope = stadt.value_and_grad(function, has_aux=True)(*args)
    assert kernels
    assert value == pytest.approx(function(*args)[0], rel=1e-12)
    assert integers == function(*args)[1]
    assert slope == pytest.approx(stadt.grad(function, has_aux=True, backend="numpy")(*args)[0], rel=1e-10)


@pytest.mark.parametrize("function", [series, taylor, carried, rounded, with_arrays])
def test_an_int_beyond_a_machine_word(function):
    for start in (10**10, 16380, 3):
        assert_as_in_python(function, 0.7, start)


def test_a_pullback_reads_big_ints_that_were_given_and_saved():
    def f(x, scale):
        n = 1
        for k in range(20):
            n = (k + scale) ** 2 if n % 3 else scale
            x = np.sin(x) * n / (n + scale)
        return x

    for scale in (5, 10**12, 10**30):
        with kernels_run() as kernels:
            value, pullback = stadt.vjp(f, 0.7, scale, wrt=0)
            found = value, pullback(1.0), pullback(1.0)
        expected, slope = stadt.value_and_grad(f, backend="numpy")(0.7, scale)
        assert len(kernels) == 2
        assert found == pytest.approx((expected, slope, slope), rel=1e-12)


def test_no_reference_to_a_big_int_is_lost_or_left():
    def f(x, big):
        a, b = big, 1
        for _ in range(21):
            a, b = b, a
            x = x * x * a / big
        return x

    big = 10**30
    stadt.vjp(f, 0.7, big, wrt=0)
    gc.collect()  # what compiling left behind
    before = sys.getrefcount(big)
    stadt.vjp(f, 0.7, big, wrt=0)[1](1.0)
    assert sys.getrefcount(big) == before


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda u, k: u[0] * (k**16) ** 2, OverflowError),
        (lambda u, k: np.sum(u * (k**16) ** 2), OverflowError),
        (lambda u, k: u[k**3], IndexError),
        (lambda u, k: u[0] * int(u[0] * np.inf), OverflowError),
    ],
)
def test_an_int_that_is_too_large_raises_as_in_python(step, error):
    def f(u, start):
        total = 0.0
        for k in range(start, start + 20):
            total += step(u, k)
        return total

    for function in (f, stadt.grad(f)):
        with pytest.raises(error):
            function(np.ones(2), 10**10)
