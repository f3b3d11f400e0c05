"""Runs the sample calls of every rule in both modes and at second order, in float64, float32 and complex.

Differences are taken in double precision, and the derivatives in single precision are held to those.
"""

import copy
import types
import warnings

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, dot, leaves, moved, random_like, score, slope

import stadt
from stadt.rules import catalogue
from stadt.rules.kinds import COMPOSITES, PRIMITIVES, SAMPLES
from stadt.runtime.structure import flatten, unflatten

catalogue.entries()  # loads the rules for SciPy
NUMPY = CONFIGURATIONS[0]
# With complex numbers, stadt refuses the first three and last two. The rest have a part or order that is arbitrary.
REAL_ONLY = {"ive", "jve", "yve", "svd", "qr", "unique_values", "boxcox_llf", "yeojohnson_llf"}


def realise(spec, rng):
    if isinstance(spec, list):
        return [realise(part, rng) for part in spec]
    return rng.uniform(0.2, 0.9, spec) if isinstance(spec, tuple) else spec


def receiver_for(function, first):
    """The sample's first argument as something that has this method, or None if it cannot be."""
    owner = function.__objclass__
    if owner is np.ndarray:
        return np.asarray(first)
    if owner is np.generic:
        return np.asarray(first)[()] if np.ndim(first) == 0 else None
    return first if isinstance(first, owner) else None


def cases():
    """Each sample, and whether another name for the same rule has had it already."""
    seen = set()
    for function, samples in SAMPLES.items():
        for number, sample in enumerate(samples):
            arrays = realise(list(sample.arrays), np.random.default_rng(number))
            if isinstance(function, types.MethodDescriptorType) and not sample.before:
                arrays[0] = receiver_for(function, arrays[0])
            home = getattr(function, "__module__", None) or ""
            name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "object")
            if arrays[0] is not None:
                key = id(sample), PRIMITIVES.get(function), COMPOSITES.get(function), isinstance(function, np.ufunc)
                is_alias = key in seen and stadt.rules.has_rule(function)
                seen.add(key)
                yield pytest.param(function, tuple(arrays), sample, is_alias, id=f"{home}.{name}-{number}".lstrip("."))


def converted(arrays, convert):
    skeleton, parts, fixed = flatten(arrays)
    return unflatten(skeleton, [convert(part) for part in parts], fixed)


def in_single(part):
    return np.array(part, np.complex64 if np.iscomplexobj(part) else np.float32)[()]


def in_complex(part):
    return part + 0.1j * np.cos(5 * np.real(part))


def plain_value(program, arrays):
    """NaN unless the library itself accepts these arguments."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return program(copy.deepcopy(arrays))
        except (TypeError, ValueError, AttributeError, RuntimeError, Warning):
            return np.nan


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
    if function in PRIMITIVES:  # reverse over reverse of any other is made of theirs
        pullback = stadt.vjp(stadt.value_and_grad(program, **NUMPY), arrays, **NUMPY)[1]
        assert dot(pullback((None, direction))[0], direction) == pytest.approx(expected[1], rel=1e-6, abs=1e-7)
    single, plane = converted(arrays, in_single), converted(arrays, in_complex)
    if np.isclose(plain_value(program, single), program(copy.deepcopy(arrays)), 1e-3, 1e-3):  # LAPACK may flip a sign
        check_modes(program, single, converted(direction, in_single), expected, 5e-3)
    is_real = not any(map(np.iscomplexobj, leaves(arrays)))
    if is_real and function.__name__ not in REAL_ONLY and np.isfinite(plain_value(program, plane)):
        check_in_double(program, plane)
