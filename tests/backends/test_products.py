"""Products with two short axes are made by loops of their own, in every layout."""

import numpy as np
import pytest
from checking import normal

import stadt


def layers(w, x):
    total = 0.0
    for _ in range(len(w)):
        total += np.sum(np.sin(x @ w.mT) ** 2) + np.sum(np.cos(w @ x.mT))
    return total


@pytest.mark.parametrize(
    ("small", "tall", "order"),
    [((3, 3), (50, 3), "C"), ((7, 5), (37, 5), "F"), ((7, 5), (37, 5), "C"), ((20, 2, 3), (21, 3), "F")],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_thin_products_agree_with_blas(small, tall, order, dtype):
    w, x = normal(*small).astype(dtype), np.asarray(normal(*tall, seed=1), dtype, order)
    found, expected = (stadt.value_and_grad(layers, (0, 1), backend=name)(w, x) for name in ("native", "numpy"))
    for got, wanted in zip((found[0], *found[1]), (expected[0], *expected[1])):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, wanted, rtol=0, atol=100 * np.finfo(dtype).eps * np.abs(wanted).max())


def test_a_thin_product_calls_no_blas():
    assert "ufunc_numpy_matmul" not in stadt.source(layers, normal(3, 3), normal(50, 3), backend="native")
    assert "ufunc_numpy_matmul" in stadt.source(layers, normal(30, 30), normal(50, 30), backend="native")
