"""Runs the sample calls of every rule in both modes and at second order, in float64, float32 and complex.

Differences are taken in double precision, and the derivatives in single precision are held to those.
"""

import copy

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, dot, leaves, moved, random_like, score, slope
from sampling import REAL_ONLY, cases, converted, in_complex, in_single, plain_value

import stadt
from stadt.ops.record import op_for

NUMPY = CONFIGURATIONS[0]


def differences(program, gradient, arrays, direction):
    """The first and second derivatives along `direction`."""
    first = slope(lambda t: program(moved(arrays, direction, t)), 1e-4)
    return first, slope(lambda t: dot(gradient(moved(arrays, direction, t))[1], direction), 1e-4)


def check_modes(program, arrays, direction, expected, rtol):
    """One nested call gives the value, both first derivatives, and forward over reverse."""
    both = stadt.value_and_grad(program, **NUMPY)
    (value, gradient), (tangent, change) = stadt.jvp(both, (copy.deepcopy(arrays),), (direction,), **NUMPY)
    assert [np.result_type(part) for part in leaves(gradient)] == [np.result_type(part) for part in leaves(arrays)]
    np.testing.assert_allclose(value, program(copy.deepcopy(arrays)), rtol=rtol / 1e3, atol=rtol / 1e3)
    found = dot(gradient, direction), tangent or 0.0, dot(change, direction)
    np.testing.assert_allclose(found, [expected[0], *expected], rtol=rtol, atol=rtol / 10)


def check_in_double(program, arrays):
    direction = random_like(arrays, 1)
    expected = differences(program, stadt.value_and_grad(program, **NUMPY), arrays, direction)
    check_modes(program, arrays, direction, expected, 1e-6)
    return direction, expected


@pytest.mark.parametrize(("function", "arrays", "sample", "is_alias"), list(cases()))
def test_sample(function, arrays, sample, is_alias):
    def program(arrays):
        result = function(*sample.before, *arrays, *sample.rest, **sample.keywords)
        return score(arrays[0] if result is None else result)

    if is_alias:
        return check(program, arrays, configurations=[NUMPY], second_order=False)
    direction, expected = check_in_double(program, arrays)
    if op_for(function).rule:  # reverse over reverse of any other is made of theirs
        pullback = stadt.vjp(stadt.value_and_grad(program, **NUMPY), arrays, **NUMPY)[1]
        assert dot(pullback((None, direction))[0], direction) == pytest.approx(expected[1], rel=1e-6, abs=1e-7)
    single, plane = converted(arrays, in_single), converted(arrays, in_complex)
    if np.isclose(plain_value(program, single), program(copy.deepcopy(arrays)), 1e-3, 1e-3):  # LAPACK may flip a sign
        check_modes(program, single, converted(direction, in_single), expected, 5e-3)
    is_real = not any(map(np.iscomplexobj, leaves(arrays)))
    if is_real and function.__name__ not in REAL_ONLY and np.isfinite(plain_value(program, plane)):
        check_in_double(program, plane)
