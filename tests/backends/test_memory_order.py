"""Arrays that leave a kernel have their axes in the order that NumPy gives them."""

import itertools

import numpy as np
import pytest
from checking import normal
from watching import kernels_run

import stadt


def laid_out(array, axes):
    """The same numbers, with `axes` from the outermost in memory to the innermost."""
    return np.ascontiguousarray(array.transpose(axes)).transpose(np.argsort(axes))


def order_of(array):
    long = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    return sorted(long, key=lambda axis: -abs(array.strides[axis]))


def assert_same_orders(function, *args, backend="native"):
    """`function` returns a number and a tuple of arrays."""
    with kernels_run() as kernels:
        (_, found), _ = stadt.value_and_grad(function, has_aux=True, backend=backend)(*args)
    assert bool(kernels) == (backend == "native")
    expected = function(*args)[1]
    assert dict(enumerate(map(order_of, found))) == dict(enumerate(map(order_of, expected)))
    for got, wanted in zip(found, expected):
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-12)


def every_kind(x, a, b, rows):
    u = a * 1.5
    return x, (
        np.sin(u), u + b, u + b[0], u * b[:, :1], np.where(u > 0, u, 0.0), u[:, :, 0, None] - b[0, 0], u.T * 2,
        u.copy(), np.copy(u), np.array(u.T), u.astype(np.float32), np.zeros_like(u), np.round(u), np.roll(u, 1, 1),
        np.triu(u), u.sum(1), u.mean(0), u.max(2, keepdims=True), np.cumsum(u, 1), u[1:, ::-1] + 1, u[:, 1] * 2,
        u[rows], u[:, rows], u[:, :, rows], u[rows, :, rows], u[0][:, rows], np.concatenate([u, u], 1),
        np.concatenate([u, b]), np.stack([u[0], u[1]], 1), np.stack([u, u]), np.array([u[0], u[1]]), u @ b[0].T,
        u[:, :, None] @ b[0].T, u.reshape(2, 2, 3, -1) + 1, u.reshape(12, -1) + 1, np.flip(u, 0) + 1,
        np.copy(np.broadcast_to(u[0, 0], (3, u.shape[2]))), np.broadcast_to(u[0], u.shape) + 1,
        np.swapaxes(u, 0, 1) ** 3, u * 1, u + 0, +u,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("first", "second", "backend"),
    [
        ((2, 1, 0), (2, 1, 0), "numpy"),
        ((0, 1, 2), (0, 1, 2), "native"),
        ((2, 1, 0), (1, 2, 0), "native"),
        *(
            pytest.param(first, second, "native", marks=pytest.mark.exhaustive)
            for first, second in itertools.product(itertools.permutations(range(3)), [(0, 2, 1), (2, 1, 0)])
        ),
    ],
)
def test_every_kind_of_operation(first, second, backend):
    a, b = laid_out(normal(4, 3, 20), first), laid_out(normal(4, 3, 20, seed=1), second)
    assert_same_orders(every_kind, 1.5, a, b, np.array([2, 0]), backend=backend)


def changes_as_it_runs(x, a, b, steps):
    kept, mixed, turned, chosen, written, solved = a * x, a * 2, a * 3, a * 4, a * 5, a * 6
    for step in range(steps):
        kept, mixed, turned = np.sin(kept), mixed + b, turned.T * 0.5
        chosen = chosen.T + 1 if step == 1 else np.cos(chosen)
        written = written.T * 0.5
        written[0] = step
        solved = np.linalg.inv(b + step).T * 2
    return x, (kept, mixed, turned, chosen, written, written[1:], solved, np.exp(turned) + turned)


@pytest.mark.parametrize(("size", "order"), [(3, "C"), (20, "F")])
def test_an_order_that_is_known_only_at_run_time(size, order):
    a, b = np.array(normal(size, size), order=order), normal(size, size, seed=1)
    for steps in range(4):
        assert_same_orders(changes_as_it_runs, 1.5, a, b, steps)


def relaxed(grid):
    for _ in range(30):
        grid = grid + 0.01 * np.sin(grid)
    return grid


def read_in_memory_order(grid):
    snapshots = []
    while len(snapshots) < 2:
        grid = relaxed(grid)
        snapshots.append({"field": grid})
    return sum(snapshot["field"].ravel(order="K") @ np.arange(grid.size) for snapshot in snapshots)


def reshaped_and_written(grid):
    smooth = relaxed(grid)
    samples = smooth.reshape(-1)
    samples[::2] = 0.0
    return np.sum(smooth**2) + np.sum(samples)


@pytest.mark.parametrize("function", [read_in_memory_order, reshaped_and_written])
@pytest.mark.parametrize("order", "CF")
def test_code_that_can_tell_the_order(function, order):
    grid = np.array(normal(6, 5), order=order)
    value, gradient = stadt.value_and_grad(function)(grid)
    assert value == pytest.approx(function(grid), rel=1e-12)
    np.testing.assert_allclose(gradient, stadt.grad(function, backend="numpy")(grid), rtol=1e-10)


class Model:
    def advance(self, x):
        self.field = relaxed(self.field * x)
        return np.sum(self.field)


def test_a_stored_attribute_keeps_its_order_and_the_loop_stays_native():
    model = Model()
    model.field = np.asfortranarray(normal(6, 5))
    assert "def kernel" in stadt.source(model.advance, 1.5, stage="native")
    stadt.grad(model.advance)(1.5)
    assert model.field.flags.fnc


def test_sorting_and_selecting():
    def f(x, a):
        return x, (np.sort(a * x), np.partition(a * x, 1), np.compress([True, False, True], a * x, 1))

    assert_same_orders(f, 1.5, np.asfortranarray(normal(4, 3)), backend="numpy")
