"""Where machine code differs from Python and NumPy, kernels must not."""

import math
import traceback
import tracemalloc

import numpy as np
import pytest
from checking import check, normal

import stadt

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])


def is_native(function, *args, **options):
    return "def kernel" in stadt.source(function, *args, stage="native", **options)


def recurrence(x, reach):
    h = np.zeros(len(x))
    for t in range(1, len(x)):
        h[t] = 0.5 * h[t - reach] + x[t] * x[t]
    return h[-1]


def test_auto_compiles_loops_and_leaves_the_rest():
    assert is_native(recurrence, np.ones(3), 1)
    assert not is_native(lambda x: np.sum(x[1:] * x[:-1]), np.ones(3))
    assert is_native(lambda x: np.sum(x[1:] * x[:-1]), np.ones(3), backend="native")


def test_a_print_costs_only_its_own_loop(capsys):
    def chatty(x):
        total = 0.0
        for round_ in range(2):
            for v in x:
                total = np.sin(total + v)
            print(round_)
        return total

    assert is_native(chatty, np.ones(3))
    np.testing.assert_allclose(stadt.grad(chatty)(normal(3)), stadt.grad(chatty, backend="numpy")(normal(3)))
    assert capsys.readouterr().out.split() == ["0", "1", "0", "1"]


@BACKENDS
@pytest.mark.parametrize("reach", [-1, 7])
def test_an_index_out_of_range_raises_at_the_users_line(backend, reach):
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 5") as caught:
        stadt.grad(recurrence, backend=backend)(np.ones(5), reach)
    assert any("h[t - reach]" in frame.line for frame in traceback.extract_tb(caught.tb))


@BACKENDS
def test_memory_is_linear_in_the_number_of_element_writes(backend):
    gradient = stadt.grad(recurrence, backend=backend)
    gradient(np.ones(4), 1)
    x = np.ones(30_000)
    tracemalloc.start()
    result = gradient(x, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * x.nbytes
    np.testing.assert_allclose(result[-3:], [0.5, 1.0, 2.0])


def divides(x, n):
    for k in range(n):
        x = x / (k - 2)
    return x


def roots(x, n):
    for _ in range(n):
        x = math.sqrt(x) - 1.0
    return x


def grows(x, n):
    for _ in range(n):
        x = math.exp(x)
    return x


def mismatches(x, n):
    a = np.ones(n) * x
    for k in range(1, n):
        a[:3] += a[:k]
    return a[0]


@BACKENDS
@pytest.mark.parametrize(
    ("function", "error"),
    [(divides, ZeroDivisionError), (roots, ValueError), (grows, OverflowError), (mismatches, ValueError)],
)
def test_python_errors_come_out_as_themselves(backend, function, error):
    assert is_native(function, 2.0, 5)
    with pytest.raises(error):
        stadt.grad(function, backend=backend)(2.0, 5)


def test_a_check_with_a_message_stays_native():
    def f(x, limit):
        level = 0.0
        for k in range(len(x)):
            level += x[k] ** 2
            if level > limit:
                raise OverflowError(f"{level:.1f} is over {limit} at step {k}")
        return level

    assert is_native(f, np.ones(3), 9)
    np.testing.assert_array_equal(stadt.grad(f)(np.ones(3), 9), 2.0)
    with pytest.raises(OverflowError, match=r"3\.0 is over 2 at step 2"):
        stadt.grad(f)(np.ones(3), 2)


def test_a_read_only_array_is_not_written():
    def f(x, work):
        for k in range(len(work)):
            work[k] = k
        return x

    work = np.broadcast_to(0.0, 20)
    with pytest.raises(ValueError, match="read-only"):
        stadt.grad(f)(1.0, work)
    assert not work.any()


def test_float32_stays_float32():
    def f(x):
        total = 0.0
        for _ in range(20):
            x = x * 0.9 + 1e-9
            total += np.sum(x)
        return total

    x = np.float32([1.0, 2.0])
    value, gradient = stadt.value_and_grad(f)(x)
    assert is_native(f, x)
    assert (type(value), gradient.dtype) == (np.float32, np.float32)
    assert value == pytest.approx(f(x), rel=1e-6)


@pytest.mark.parametrize(("count", "cls"), [(0, int), (3, float)])
def test_a_result_has_the_class_that_python_gives_it(count, cls):
    def f(x, count):
        total = 0
        for _ in range(count):
            total += x
        return total

    assert type(stadt.value_and_grad(f)(1.5, count)[0]) is cls


def test_strided_and_reversed_arguments():
    x = normal(40)[::-3]
    np.testing.assert_allclose(stadt.grad(recurrence)(x, 1), stadt.grad(recurrence, backend="numpy")(x, 1))


def test_a_native_pullback_can_run_again():
    def simulate(x):
        u = x.copy()
        for _ in range(20):
            following = u.copy()
            following[1:] += 0.1 * u[:-1] * u[1:]
            u = following
        return u

    x = 0.3 * normal(5)
    _, pullback = stadt.vjp(simulate, x, wrt=0)
    _, reference = stadt.vjp(simulate, x, wrt=0, backend="numpy")
    x[:] = 0.0
    for seed in range(2):
        np.testing.assert_allclose(pullback(normal(5, seed=seed)), reference(normal(5, seed=seed)))


def test_second_order_through_a_native_gradient():
    x, direction = normal(6), normal(6, seed=1)
    _, product = stadt.jvp(lambda x: stadt.grad(recurrence)(x, 1), (x,), (direction,))
    np.testing.assert_allclose(product, stadt.grad(recurrence)(direction, 1))


SENSORS = np.array([0, 2, 2, -1]), np.array([1, 3, 3, 0], np.int32)


def periodic_plate(u, neighbours):
    total = 0.0
    for step in range(20):
        u = u + 0.1 * np.sin(np.roll(u, 1, axis=0) + np.roll(u, -step, 1) - u[neighbours])
        total += np.sum(u[SENSORS] ** 2) + np.roll(u[0], 2) @ u[1, SENSORS[1][:, None]][:, 0]
    return total


@pytest.mark.parametrize("steps", [3, 20])
def test_a_saved_tangent_whose_type_is_narrower_than_its_place(steps):
    def f(x):
        index, mask, total = np.array([0, 1]), x > 0, 0.0
        for _ in range(steps):
            total = total + np.prod(x[index % 5]) + np.sum(np.where(mask, x * x, x)) ** 2
            index += 1
            np.logical_not(mask, out=mask)
        return total

    check(f, normal(5), configurations=[{}])


def test_rolls_and_index_arrays():
    u, neighbours = normal(3, 4), np.array([1, 1, -3])
    assert "for step" not in stadt.source(periodic_plate, u, neighbours, stage="native").split("def kernel_1")[0]
    check(periodic_plate, u, neighbours, configurations=[{}], second_order=False)
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        stadt.grad(periodic_plate)(u, np.array([1, 3, 0]))


def test_a_shadow_that_leaves_a_stack_is_still_the_shadow():
    def f(x):
        a = x * 1.5
        for k in range(len(x)):
            a.reshape(2, 2)[1] += 0.5
            for j in range(len(x)):
                a[j] *= np.cos(a[k])
        return a @ x

    check(f, normal(4), configurations=[{"backend": "native"}], second_order=False)


@pytest.mark.exhaustive
def test_python_may_give_a_kernel_an_array_with_no_axes_for_a_number():
    special = pytest.importorskip("scipy.special")
    gradients = [stadt.grad(lambda a: special.fdtrc(*a), backend=b)((3.5, 4.5, 0.7)) for b in ("auto", "numpy")]
    np.testing.assert_allclose(*gradients, rtol=1e-10)
