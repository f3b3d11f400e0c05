"""Ordinary loops that must come out typed."""

import copy
import functools
import itertools
import math
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from checking import CONFIGURATIONS, check_program, normal, program, programs
from scipy.signal import lfilter

import stadt
from stadt.driver import compiler
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Loop
from stadt.ir.traverse import blocks_of, walk
from stadt.runtime.origins import is_ours
from stadt.runtime.shadows import pop, push

X, A = normal(20), normal(20, 3, seed=1)
SETTINGS = SimpleNamespace(rate=0.1)


@program(X)
def history_of_numbers(x):
    history = [0]
    for value in x:
        history.append(0.5 * history[-1] + np.sin(value))
    return sum(history[1::2]) + np.mean([np.cos(h) for h in history]) + max(history) * np.array(history)[3]


@program(A)
def history_of_arrays(a):
    path = [a[0]]
    for row in a:
        path += [np.tanh(path[-1] + row)]
    first, *middle, last = path
    joined = np.concatenate(middle)[::7].sum() + np.stack(path, axis=1)[1, 3]
    return np.sum(np.array(path) ** 2) + joined + first @ last


@program(X)
def history_of_tuples(x):
    rows = []
    for k in range(len(x)):
        rows.append((k, x[k] ** 2, math.cos(x[k])))
    return np.array(rows).std() + sum(k * a * b for k, a, b in rows)


@program(0.3, 40)
def list_as_an_array(p, n):
    values = [0.0] * (n + 1)
    for j in range(n + 1):
        values[j] = max(j * p - 4.1, 0)
    for i in reversed(range(n)):
        for j in range(i + 1):
            values[j] = p * values[j + 1] + (1 - p) * values[j]
        values.pop()
    return values[0]


@dataclass
class Point:
    x: float
    v: float


class Filter:
    def __init__(self, gain):
        self.gain, self.state, self.taps, self.stats = gain, np.zeros(3), [0.0, 0.0], {"energy": 0}

    def update(self, row):
        if row[0] > 1:
            return
        self.state = self.state + self.gain * np.sin(row - self.state)
        self.taps[1], self.taps[0] = self.taps[0], self.state[0]
        self.stats["energy"] += self.taps[0] * self.taps[1]


@program(X, A)
def object_changed_by_a_loop(x, a):
    tracker, count = Filter(lfilter([0.3], [1, 0.5], x)[2]), 0.0

    def tally(value):
        nonlocal count
        count += value * tracker.gain

    for row in a:
        tracker.update(row)
        tally(row[1])
    return tracker.stats["energy"] + tracker.state.sum() + count


@program(A)
def types_that_settle(a):
    total, previous = 0, None
    for row in a:
        if previous is not None:
            total = total + row * previous
        previous = row
    for row in a:
        total = np.sin(total) + row
    return total @ total


@program(A)
def combinations_and_products(a):
    total = 0.0
    for i, j in itertools.combinations(range(len(a)), 2):
        total += np.exp(-np.sum((a[i] - a[j]) ** 2))
    for (i, j), (u, v) in zip(np.ndindex(4, 3), a[:, :2]):
        total += a[i, j] * u * v
    for u, v in itertools.product(a[:, 0], repeat=2):
        if u > v + 3:
            break
        total += np.cos(u - v)
    for (u, v), w in zip(itertools.pairwise(a[:, 1]), a[1:, 2]):
        total += u * v * w
    return total


def states(x, start):
    yield start
    for value in x:
        start = np.tanh(start + value)
        yield start


@program(X)
def generators_in_place(x):
    total = 0.0
    for k, state in enumerate(states(x, x[0]), 1):
        if k == 15:
            break
        total += k * state
    for u, v in zip(x, x[::-1], strict=True):
        total += u * v
    return total + sum(map(np.sin, (2 * s for s in states(x, x[1]) if s > 0)))


@program(0.4, 25)
def random_walk(scale, steps):
    rng, position = np.random.default_rng(3), np.zeros(3)
    for _ in range(steps):
        position = np.sin(position + rng.normal(0.1, scale, 3)) + rng.standard_normal(3) * rng.integers(2)
        position += 0 * np.random.randn(3)
    return position.sum()


@program(X)
def after_unknown_calls(x):
    operator, u = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(20, 20)).tocsr(), x.copy()
    out = np.zeros((30, 20))
    for t in range(30):
        u = u + SETTINGS.rate * (operator @ np.sin(u))
        out[t] = u
    u[0] = 0
    return np.sum(out**2) + u.sum()


@program(A)
def reshapes_of_written_arrays(a):
    grid, other = np.zeros((4, 5)), a.T * 2
    for k in range(20):
        grid.reshape(-1)[k] = np.vdot(other, other) * 0.01 + grid[0, 0]
        other[k % 3] *= 0.9
    return np.sum(np.sin(grid))


def relax(x, rate):
    while True:
        x = x - rate * np.cross(x, x[::-1]) - 0.3 * x
        if x @ x < 0.01:
            return x


@program(A, 0.1, wrt=(0, 1))
def return_from_an_endless_loop(a, rate):
    total = 0.0
    for row in a[:3]:
        total += relax(np.array([*row]), rate)[0]
    return total


@program(X[:2], X.repeat(3).tolist(), [(k % 2, 0.1 * k) for k in range(40)])
def data_in_lists(p, series, pairs):
    level, total, weights = p[0], 0, (0.5, p[0], p[1])
    for value in series[1:]:
        level = 0.3 * p[1] * level + np.sin(value)
    for t in range(1, len(series)):
        total += weights[t % 3] * series[t - 1]
    return level * total + sum(np.cos(p[k] * weight) for k, weight in pairs)


def stepped(state, k):
    return Point(state.x + 0.1 * state.v, state.v - 0.1 * k * state.x)


@program(X[:3])
def new_object_each_iteration(p):
    point, pair, table, total = Point(p[0], 0.0), [p[1], 1.0], {"x": p[2]}, 0
    for _ in range(30):
        point = stepped(point, p[1])
        pair = [a + 0.1 * b for a, b in zip(pair, [pair[1], -pair[0]])]
    steps = 0
    while steps < 20:
        table, total, steps = {"x": np.cos(table["x"])}, total + p * table["x"], steps + 1
    return point.x * pair[0] * table["x"] + total.sum()


@program(A)
def partial_functions_and_known_ranks(a):
    total, rows = 0.0, np.array([0, 2])
    scaled = functools.partial(lambda scale, v, shift: scale * v + shift, a[0, 0], shift=1.0)
    for row in a:
        total += np.squeeze(scaled(row[None, :], shift=total * 0.1))[1] + a[np.ix_(rows, rows)].sum()
        total += np.linalg.slogdet(np.diag(row) + 9 * np.eye(3))[1]
    return total


@program(normal(2, 3))
def an_axis_for_each_column(angles):
    n = angles.shape[1]
    state = np.arange(2.0**n).reshape((2,) * n)
    for layer in angles:
        for axis, angle in enumerate(layer):
            state = np.moveaxis(np.tensordot(np.array([[1, angle], [0.5, 1]]), state, (1, axis)), 0, axis)
        for axis in range(n):
            part = [slice(None)] * n
            part[(axis + 1) % n] = 1
            state[tuple(part)] *= layer[axis]
    return np.sin(0.01 * state).sum()


def _is_typed(operations):
    if any(isinstance(op, Call) and op.result.is_undefined for op in operations):
        return True  # it raises
    for operation in operations:
        if isinstance(operation, Call):
            is_dynamic = operation.effect in (Effect.UNKNOWN, Effect.MOVE, Effect.LOOKUP)
            if is_dynamic and operation.function not in (push, pop):
                return False
        elif any(isinstance(value.type, (types.Unknown, types.Instance)) for value in operation.results):
            return False
    return all(_is_typed(block.operations) for operation in operations for block in blocks_of(operation))


def loops_in(function):
    """For each of the program's own loops, in all that is compiled for its gradient, whether it is typed."""
    args, options = function.sample_arguments
    compiled, differentiate = [], compiler.differentiate

    def recording(*given, **named):
        compiled.append(differentiate(*given, **named))
        return compiled[-1]

    with mock.patch.object(compiler, "differentiate", recording):
        stadt.grad(function, options.get("wrt", (0,)), backend="numpy")(*copy.deepcopy(args))
    operations = (op for stages in compiled for op in walk(stages.optimised.body.operations))
    loops = (op for op in operations if isinstance(op, Loop) and op.body.mirrors is None)
    return [_is_typed([loop]) for loop in loops if not is_ours(loop.location.file) or _is_typed([loop])]


@pytest.mark.parametrize("function", programs(globals()), ids=lambda function: function.__name__)
def test_typed(function):
    found = loops_in(function)
    assert found and all(found)
    check_program(function, configurations=CONFIGURATIONS[:1])


def test_a_rank_that_was_pinned_may_change():
    gradient = stadt.value_and_grad(an_axis_for_each_column, backend="numpy")
    for n in (3, 2, 4):
        assert gradient(normal(2, n))[0] == pytest.approx(an_axis_for_each_column(normal(2, n)))
