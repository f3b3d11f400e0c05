"""Programs that could tell if a list, an object or an iterator were not the real thing."""

import itertools
import math

import numpy as np
import pytest
from checking import CONFIGURATIONS, check_program, normal, program, programs

import stadt

X, A = normal(20), normal(20, 3, seed=1)


@program(A)
def appended_array_is_written_later(a):
    state, same, late = np.zeros(3), [], []
    for row in a:
        state += np.sin(row)
        same.append(state)
    for row in a:
        last = row * 2
        late.append(last)
    last[0] = 5.0
    return np.sum(np.array(same) * a) + np.sum(np.array(late) ** 2)


@program(A)
def item_is_written_through_the_list(a):
    rows, views = [], []
    b = a.copy()
    for k in range(len(a)):
        rows.append(a[k] * 2)
        rows[-1][0] = rows[0][1]
        views.append(b[k])
    b *= b
    return np.sum(np.array(rows) ** 2) + np.sum(np.array(views) * a)


def double_first(rows, depth=1):
    if depth:
        return double_first(rows, depth - 1)
    rows[0] *= 2


@program(A)
def list_gets_out(a):
    repeated, fresh, kept = [], [], a[0] * 1
    for row in a:
        repeated.append(kept)
        fresh.append(row * row)
    double_first(repeated)
    double_first(fresh)
    return np.sum(np.array(repeated) * np.array(fresh)) + kept[1]


@program(X)
def list_with_two_names_grows_while_it_is_read(x):
    queue = []
    alias = queue
    for value in x:
        alias.append(value)
    total = 0.0
    for value in queue:
        total += np.sin(value)
        if len(alias) < 30:
            alias.append(value * total)
    return total


@program(X)
def ragged_and_empty_lists(x):
    pieces, none = [], []
    for k in range(len(x)):
        pieces.append(x[: k % 4] * k)
        if x[k] > 100:
            none.append(x[:2] * 2)
    dropped = pieces.pop()
    pieces.append(dropped[:1] ** 2)
    return np.sum(np.concatenate(pieces) ** 2) * np.array(none).ndim + len(pieces[-2]) * x[0]


@program(X)
def classes_of_items_are_kept(x):
    items, big = [1], [1]
    for k in range(len(x)):
        items.append(0 if k % 3 == 0 else float(x[k]) if k % 3 == 1 else x[k])
        big.append(big[-1] * 1001)
    weights = {int: 1.0, float: 2.0, np.float64: 3.0}
    return sum(weights[type(item)] * (item + x[0]) for item in items) * (big[-1] % 7)


class Box:
    def __init__(self, value):
        self.value = value


def read(box, depth=1):
    return read(box, depth - 1) if depth else box.value


@program(X)
def object_becomes_real_part_way(x):
    first, second, table = Box(x[0]), Box(x[1]), {"a": x[2]}
    if x[0] > 0:
        first.value = x[3] * x[4]
        if x[1] < 0:
            first.value *= 2
            second.value = read(first)
        table["a"] = first.value**2
    else:
        table["b"] = read(second)
    for value in x:
        second.value = np.sin(second.value + value)
        if value > 1:
            table["a"] = table["a"] + read(second)
    return first.value * second.value + sum(table.values())


@program(X)
def branches_make_objects(x):
    if x[0] > 0:
        a = Box(x[1])
        b = a
    else:
        a, b = Box(x[2]), Box(x[3])
    c = Box(x[4]) if x[1] > 0 else Box(x[5] ** 2)
    a.value = a.value * c.value
    return b.value * a.value


@program(A, 0)
def loop_that_would_change_a_type_never_runs(a, count):
    total, start = 0, a[0] * 2
    state = start
    for k in range(count):
        total = total + a[k]
    for k in range(count):
        state = state * a[k]
    double_first([state])
    return np.ndim(total) + np.sum(start**2)


@program(X, 0)
def replaced_object_has_another_name(x, count):
    start = state = Box(x[0])
    for value in x:
        state.value = state.value * 0.5
        state = Box(np.sin(state.value + value))
    unmoved = first = Box(x[1])
    for k in range(count):
        unmoved = Box(x[k])
    unmoved.value = unmoved.value**2
    a, b = Box(x[2]), Box(x[3])
    for value in x:
        a.value = a.value * 0.5
        a = b = Box(b.value + value)
    return start.value * state.value * first.value * a.value


@program(X[:2], X.repeat(3).tolist())
def list_from_outside_is_changed(p, data):
    total = 0.0
    for k in range(len(data)):
        total += data[k] * data[k - 1] * p[0]
        data[k] = np.sin(total * p[1])
    for value in data:
        total += value * p[1]
    return total


def noisy(x, log):
    for value in x:
        log.append("before")
        yield value
        log.append("after")
    log.append("end")


@program(X)
def generators_keep_their_order(x):
    log, y, total = [], x.copy(), 0.0
    for weight, value in zip(x[:3], noisy(x, log)):
        total += weight * value * len(log)
    for value, weight in zip(noisy(x, log), x[:3]):
        total += weight * value * len(log)
    for u, v in itertools.pairwise(y):
        y *= 0.9
        total += u * v
    for u, v in itertools.combinations(y[:4], 2):
        y[3] = total * 0.01
        total += u * v
    return total * len(log)


@pytest.mark.parametrize("function", programs(globals()), ids=lambda function: function.__name__)
def test_program(function):
    check_program(function, configurations=CONFIGURATIONS[:1])


def test_a_packed_list_widens_without_inlining():
    def f(x):
        items = [0.5]
        for k in range(len(x)):
            items.append(items[-1])
            items.append(x[k])
        return sum(items)

    assert stadt.grad(f, backend="numpy", pipeline="O0")(np.ones(3)).tolist() == [2, 2, 1]


def reads_past_the_end(x):
    items = [value * 2 for value in x]
    return items[len(x)]


def pops_too_often(x):
    items = [value * 2 for value in x]
    return sum(items.pop() for _ in range(len(x) + 1))


def stacks_ragged(x):
    return np.array([x[:k] * 2 for k in range(len(x))]).sum()


def stacks_nothing(x):
    return np.stack([x * value for value in x if value > 100]).sum()


def zips_unequal(x):
    return sum(u * v for u, v in zip(x, x[1:], strict=True))


def unpacks_too_few(x):
    first, second, *_ = [value for value in x if value > 100]
    return first * second


def divides_a_python_float(x):
    items = [float(value) for value in x]
    return items[0] / (items[1] - items[1])


def reverses_a_zip(x):
    return math.fsum(u * v for u, v in reversed(zip(x, x)))


@pytest.mark.parametrize(
    "function",
    [
        reads_past_the_end, pops_too_often, stacks_ragged, stacks_nothing, zips_unequal, unpacks_too_few,
        divides_a_python_float, reverses_a_zip,
    ],
)  # fmt: skip
def test_raises_what_python_does(function):
    with pytest.raises((IndexError, ValueError, ZeroDivisionError, TypeError)) as plain:
        function(X)
    with pytest.raises(plain.type):
        stadt.grad(function, backend="numpy")(X)


def test_assumed_lengths_are_guarded():
    def loss(a, count):
        total = 0
        for k in range(count):
            total = total + a[k]
        return np.sum(total) * (1 + np.ndim(total)) + math.hypot(*a[0])

    gradient = stadt.value_and_grad(loss, backend="numpy")
    for a, count in [(A, 3), (A, 0), (A[:, :2], 3), (A, 1)]:
        assert gradient(a, count)[0] == pytest.approx(loss(a, count))


def test_items_of_a_list_are_guarded():
    def loss(scale, data):
        return sum(scale * value * (2 if type(value) is int else 1) for value in data)

    gradient = stadt.grad(loss, backend="numpy")
    for data in [[0.5] * 40, [0.25] * 45, [0.25] * 45, [0.5] * 50 + [3], [3] * 40, [2**60 + 1, -(2**60)] * 20, []]:
        assert gradient(1.0, data) == pytest.approx(loss(1.0, data))
    through_the_list = stadt.grad(lambda x: gradient(1.0, [x * x] * 40), backend="numpy")
    assert through_the_list(3.0) == pytest.approx(240.0)
