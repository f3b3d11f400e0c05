"""Moved signs, factors taken out of sums, and NumPy idioms give the numbers that the plain forms give."""

import numpy as np
import pytest
from checking import check, normal

import stadt

PLAIN = {"backend": "numpy", "pipeline": "O0"}


def attention(q, gain):
    scores = q * gain
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = weights / weights.sum(axis=-1, keepdims=True)
    return np.sum(np.maximum(weights - 0.03, 0) ** 2) + q.max() + (q * q).sum(axis=(0, 1)).min()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_idioms_on_large_arrays(dtype, order):
    q, gain = np.asarray(normal(9, 40, 24), dtype, order), normal(24, seed=1).astype(dtype)
    text = stadt.source(attention, q, gain, wrt=(0, 1), stage="native", pipeline=["inline", "idioms"], backend="numpy")
    found, expected = (stadt.grad(attention, (0, 1), **options)(q, gain) for options in ({"backend": "numpy"}, PLAIN))
    for got, wanted in zip(found, expected):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, wanted, rtol=0, atol=200 * np.finfo(dtype).eps * np.abs(wanted).max())
    assert "kept(" in text
    assert "summed(" in text


def test_a_discarded_infinity_stays_discarded_in_a_large_selection():
    x = np.tile([4.0, 0.0], 2000)
    found = stadt.grad(lambda x: np.sum(np.sqrt(np.where(x > 0, x, 0))), backend="numpy")(x)
    np.testing.assert_array_equal(found, np.tile([0.25, 0.0], 2000))


def test_a_long_float32_sum_keeps_its_digits():
    x = np.full((2, 2_000_000), 0.1, np.float32)
    value, _ = stadt.value_and_grad(lambda x: (x * x).sum(axis=1)[0], backend="numpy")(x)
    assert value == pytest.approx(20_000, rel=1e-6)


def test_a_sign_does_not_move_past_a_write():
    def flipped(x):
        u = x * 2
        negative = -u
        u[0] = 5.0
        return np.sum(np.sin(negative * x) * u)

    check(flipped, normal(3))


def test_a_pullback_reads_no_argument_in_place_of_its_negative():
    x, y = normal(3), normal(3, seed=1)
    expected = -x.copy()
    _, pullback = stadt.vjp(lambda x, y: np.exp(0 * y) * (-x * y), x, y, wrt=1, backend="numpy")
    x[:] = 7.0
    np.testing.assert_allclose(pullback(np.ones(3)), expected)


def test_a_factor_is_summed_as_it_was_before_a_rewound_write():
    def stepping(shift, u):
        u, total = u.copy(), 0.0
        for k in range(len(u)):
            total += np.sum((u + shift) * u)
            u[k] = np.sin(total)
        return total

    check(stepping, 0.3, 0.1 * normal(5), wrt=(0, 1))


def test_the_sign_of_a_zero_is_kept():
    def angle(y):
        return np.arctan2(-y * 0, -1.0) + np.arctan2(-y - -y, -1.0) + y

    assert stadt.value_and_grad(angle)(1.0)[0] == angle(1.0)
