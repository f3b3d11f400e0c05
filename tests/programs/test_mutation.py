"""Writes, views and aliases. Each program also runs natively."""

import numpy as np
import pytest
from checking import NATIVE, check_program, normal, program, programs

X, M = normal(6), normal(3, 4)


@program(M)
def write_through_nested_views(m):
    a = np.cos(m)
    inner = a[::-1].T[1:]
    inner[:, ::2] *= m[:, 1:3].T[:1].T[:, :1]
    return np.sum(a * a * m)


@program(X)
def shifted_slices_overlap(x):
    a = x * x
    for _ in range(2):
        a[1:] += a[:-1]
        a[:-2] = np.sin(a[2:])
        a[:] = a[::-1]
    return a @ x


@program(X)
def operand_is_overwritten_after_use(x):
    weights, total = np.ones(6), 0.0
    for k in range(6):
        total += np.sum(np.sin(weights * x))
        weights[k] = total
    return total


@program(X)
def carried_view_is_only_added_to(x):
    b = np.ones(6)
    for _ in range(3):
        b[:0:-1] += x[1:]
        b = b[::-1]
    return np.sum(b * b * x)


@program(X)
def buffers_swap(x):
    now, then = x.copy(), np.zeros(6)
    for _ in range(5):
        then[1:-1] = 0.5 * (now[2:] + now[:-2]) * np.cos(now[1:-1])
        now, then = then, now
    return np.sum(now * then)


@program(X)
def new_buffer_each_step(x):
    u = x
    for _ in range(4):
        following = u.copy()
        following[1:] = u[1:] * np.cos(u[:-1])
        u = following
    return np.sum(u**2)


@program(X)
def three_states_rotate(x):
    old, now = x, np.sin(x)
    for _ in range(6):
        old, now = now, 1.5 * now - 0.7 * old * np.cos(now)
    return old @ now


@program(M)
def alias_depends_on_the_data(m):
    first, second = m[0] * 1.0, m[1] * 1.0
    for k in range(4):
        chosen = first if m[2, k] > 0 else second
        chosen[k] *= first[k - 1] + second[k - 1]
    return first @ second


@program(M)
def elimination_by_rows(m):
    a = m + 4 * np.eye(3, 4)
    for k in range(3):
        a[k] /= a[k, k]
        for i in range(k + 1, 3):
            a[i, k:] -= a[i, k] * a[k, k:]
    return np.sum(a**2)


@program(X)
def fancy_and_masked_writes(x):
    a = np.exp(x)
    a[[1, 4, 1]] = x[:3] ** 2
    a[a > 1] *= x[5]
    np.add.at(a, np.array([0, 0, 2]), x[3:])
    return np.sum(np.sin(a))


@program(X)
def out_arguments(x):
    a = np.empty(6)
    np.multiply(x, x, out=a)
    np.add(a, np.sin(x), a, where=x > 0)
    return a @ np.cumsum(a, out=a)


def _relax(field, source):
    for k in range(1, len(field)):
        field[k] = np.tanh(field[k - 1] * source[k])


@program(X, np.ones(6))
def constant_workspace_becomes_active(x, work):
    _relax(work, x)
    _relax(work, work)
    return work @ x


@program(np.asfortranarray(M))
def layout_decides_whether_reshape_aliases(m):
    a = m * 2.0
    a.reshape(-1)[0] = 9.0
    a.T.reshape(-1)[1] *= m[2, 2]
    return np.sum(a * m)


@program(X)
def argument_itself_is_written(x):
    for k in range(1, 6):
        x[k] *= x[k - 1]
    return np.sum(x)


@program(X)
def history_holds_copies_and_aliases(x):
    state, history = x.copy(), []
    for _ in range(20):
        state *= np.cos(0.3 * state)
        history.append(state[:2].copy())
        history.append(state[2:4])
    return np.sum(np.array(history) ** 2)


@program(X)
def lengths_of_one_broadcast_at_run_time(x):
    total = 0.0
    for n in range(1, 7, 5):
        total += np.sum(np.sin(x[:n] * x))
    return total


@program(M, X, wrt=(0, 1))
def reductions_and_products_in_a_loop(m, x):
    h, total = x[:4], 0.0
    for _ in range(3):
        z = np.tanh(m @ h)
        h = np.maximum(z @ m, -0.2) + m.mean(axis=0) * z.max()
        total += np.sum(m * h, axis=1) @ z
    return total


@program(X)
def mask_on_a_view_that_overlaps_itself(x):
    return np.sum(np.broadcast_to(x[:1], 6)[x > -1] ** 3)


@program(X)
def rows_are_read_under_try_as_they_are_written(x):
    a, total = np.zeros(6), 0.0
    try:
        for k, v in enumerate(a):
            a[:] = x * k
            total += v * x[0]
    except KeyError:
        pass
    return total


@program(X)
def array_with_no_axes_is_updated_from_itself(x):
    level = np.array(0.0)
    for k in range(4):
        level += x[k] * level * 0.1 + x[0]
    return float(level)


@program(X)
def integer_arrays_truncate(x):
    bins = np.zeros(6, int)
    bins[:] = 7.3 * x
    return np.sum(bins * x * x)


@pytest.mark.parametrize("function", programs(globals()), ids=lambda f: f.__name__)
def test_program(function):
    check_program(function)


@pytest.mark.parametrize("function", programs(globals()), ids=lambda f: f.__name__)
def test_program_natively(function):
    check_program(function, configurations=[NATIVE], second_order=False)
