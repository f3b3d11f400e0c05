"""Padding, inserting and deleting lay their results out as NumPy does, which `ravel("K")` and `reshape` can tell."""

import numpy as np
import pytest
from checking import normal

import stadt

ARRAYS = {"C": normal(4, 3, 20), "F": np.asfortranarray(normal(4, 3, 20)), "mixed": normal(3, 4, 20).transpose(1, 0, 2)}


def padded(x, a):
    u = a * x
    return np.sum(u), (
        np.pad(u, 1), np.pad(u, 1, constant_values=(x, 2.0)), np.pad(u.T, 1), np.pad(u.copy(), 1),
        np.pad(u[:, :, 1:], 1), u.copy() * 2,
        np.pad(u[1:], 1), np.pad(u[:, 1], 1), np.pad(u[:, :, 1], 1), np.pad(u[:, :, ::2], 1), np.pad(u[::-1], 1),
        np.pad(u[:, :1, 0], 1), np.pad(a, 1) * x, np.pad(a[1:], 1) * x, np.pad(u.T[1:], 1), np.pad(u, 1, "edge"),
    )  # fmt: skip


def edited(x, a):
    u = a * x
    return np.sum(u), (
        np.insert(u, 1, x, 0), np.insert(u, [1, 2], x, 1), np.delete(u, 1, 0), np.delete(u, 1, 1),
        np.delete(u, [0, 1], 1), np.delete(u, slice(1), -1), np.append(u, u, 0), np.tile(u, 2), np.repeat(u, 2, 1),
    )  # fmt: skip


def assembled(x, a):
    u = a[:, :, :2] * x
    return np.sum(u), (
        np.select([u > 0], [u]), np.unique(u, axis=1), np.vectorize(abs)(u), np.full_like(u, x, shape=(2, 3, 4)),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("function", "order", "backend"),
    [
        *((function, order, "numpy") for function in (padded, edited, assembled) for order in ARRAYS),
        (padded, "F", "native"),
        *(pytest.param(padded, order, "native", marks=pytest.mark.exhaustive) for order in ("C", "mixed")),
    ],
)
def test_memory_order(function, order, backend):
    (_, found), _ = stadt.value_and_grad(function, has_aux=True, backend=backend)(1.5, ARRAYS[order])
    for position, (got, wanted) in enumerate(zip(found, function(1.5, ARRAYS[order])[1], strict=True)):
        np.testing.assert_array_equal(got.ravel("K"), wanted.ravel("K"), str(position))


def diffused(u):
    for _ in range(3):
        u = u + np.pad(0.1 * (u[2:, 1:-1] - u[1:-1, :-2]), 1)
    return np.sum(u * u)


def test_padding_stays_in_its_kernel():
    assert "empty_like" not in stadt.source(diffused, normal(20, 20), stage="native", backend="native")
