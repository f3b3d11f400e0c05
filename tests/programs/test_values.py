"""Corners in which a derivative call could change the function's own value."""

import numpy as np
import pytest
from checking import CONFIGURATIONS, NATIVE, check

import stadt

NUMPY = CONFIGURATIONS[0]


def neutral_operations(x):
    results = (x + 0, 0.0 + x, x - 0, x - -0.0, x * 1, x / 1, x**1, sum([x, x]), -x + 0, 0 - x, x + 0j, x * 0)
    return np.sum(np.real(x)), results


@pytest.mark.parametrize("options", [NUMPY, NATIVE], ids=str)
@pytest.mark.parametrize("x", [-0.0, complex(-0.0, -0.0), np.array([0.0, -0.0] * 5), -np.zeros(9, complex)], ids=repr)
def test_a_zero_has_the_sign_that_python_gives_it(x, options):
    found = stadt.grad(neutral_operations, has_aux=True, **options)(x)[1]
    assert repr(found) == repr(neutral_operations(x)[1])


def test_clip_keeps_the_sign_of_a_zero_at_its_bound():
    x = np.array([-0.0, 0.0])
    assert repr(stadt.vjp(lambda x: np.clip(x, 0, 1), x)[0]) == repr(np.clip(x, 0, 1))


def pole(stiffness, springs):
    for spring in springs:
        stiffness = stiffness + spring
    return abs((1.0 - 4.0 * stiffness) ** 0.5)


def poles(stiffness, springs):
    total = 0.0
    for count in range(len(springs), -1, -1):
        total += pole(stiffness, springs[:count])
    return total


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("options", [NUMPY, NATIVE], ids=str)
def test_a_power_is_complex_only_on_the_path_that_keeps_a_python_float(options):
    gradient = stadt.value_and_grad(pole, **options)
    assert np.isnan(gradient(3.0, np.ones(2))[0])
    assert gradient(-2.0, np.zeros(0)) == pytest.approx((3.0, -2 / 3))
    for function in (gradient, stadt.grad(poles, **options)):
        with pytest.raises(stadt.StadtError, match="fractional power"):
            function(3.0, np.zeros(0))
    with pytest.raises(stadt.StadtError, match="fractional power"):
        stadt.grad(poles, **options)(3.0, np.full(20, -5.0))


def resumed(x):
    items = (2 * x).T.flat
    total = next(items) ** 2
    for item in items:
        total += item
        if items.index == 3:
            break
    return total * next(iter(items)) + np.prod(list(items)) + sum(items) + next(items, 0.5)


def rewound_by_a_subscript(x):
    items = x.copy().flat
    first, second = next(items), next(items)
    picked = items[4] * next(items)
    items[1] = first * second
    return picked + sum(k * item for k, item in enumerate(items)) + np.sum(items[::2] ** 2) + items.index


def paired(x):
    items = x.flat
    return sum(a * b**2 for a, b in zip(items, items))


@pytest.mark.parametrize("function", [resumed, rewound_by_a_subscript, paired])
def test_a_flat_iterator_keeps_its_place(function):
    check(function, np.arange(1.0, 7.0).reshape(2, 3), configurations=[NUMPY], second_order=False)
