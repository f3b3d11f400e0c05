"""`yield` in every position, delegation, and generators that are dropped part-way."""

import contextlib
import gc
import itertools

import numpy as np
import pytest
from checking import CONFIGURATIONS, check_program, normal, program, programs

import stadt

X = normal(4)


def drive(generator, x):
    """Send each item back, changed."""
    total, item = 0.0, next(generator)
    for k in range(20):
        total = total * 0.9 + np.sin(item)
        try:
            item = generator.send(np.cos(item) + x[k % 4])
        except StopIteration as stop:
            return total * stop.value
    raise AssertionError("the generator did not end")


@program(X)
def yields_inside_expressions(x):
    def talk():
        y = x.copy()
        y[0] += y[1] * (yield y[2]) + max((yield y[0]), 0.1)
        table = {"a": y[0], "b": (yield y[3]) if y[0] < 99 else (yield 0.0)}
        count = 0
        while count < 2 and (yield table["b"] * count) < 99:
            count += 1
        else:
            y[1] = 0 or (yield y[0])
        return np.sum(y) * (yield table["a"])

    return drive(talk(), x)


@contextlib.contextmanager
def scaled(y, by):
    y *= by
    try:
        yield y[0]
    finally:
        y += by


@program(X)
def yields_inside_with_match_and_handlers(x):
    y = x.copy()

    def steps():
        with scaled(y, x[0]) as first, np.errstate(all="ignore"):
            yield first * y[1]
        for item in [(y[0], y[1]), y[2], "other"]:
            match item:
                case (a, b):
                    yield a * b
                case float(c):
                    yield c * c
        for index in (1, 9):
            try:
                yield y[index]
            except IndexError as error:
                yield y[2] * len(error.args)
            else:
                yield y[3]
            finally:
                yield y[0] ** 2

    return sum(np.sin(k * v) for k, v in enumerate(steps()))


@program(X)
def yield_from_passes_values_both_ways(x):
    def inner(v):
        reply = yield v
        try:
            yield reply * v
        except KeyError:
            yield v**3
        return reply * reply

    def outer():
        result = yield from inner(x[0])
        return result + (yield from inner(result))

    thrown_at = outer()
    next(thrown_at), thrown_at.send(x[1])
    return drive(outer(), x) + thrown_at.throw(KeyError())


def doubling(y):
    try:
        while True:
            y *= 1.5
            yield y[0] * y[1]
    finally:
        y[2] *= y[3]


def doubling_inside(y):
    yield from doubling(y)


@program(X)
def a_dropped_generator_runs_its_finally(x):
    y = x.copy()
    for total in doubling(y):
        if total != 0:
            break
    total += y[2] * next(doubling_inside(y))
    total += sum(k * v for k, v in zip(range(2), doubling(y)))
    return total + sum(itertools.islice(doubling(y), 2)) * y[2]


@pytest.mark.parametrize("function", programs(globals()), ids=lambda f: f.__name__)
def test_program(function):
    check_program(function, configurations=CONFIGURATIONS[:1], second_order=False)


def test_a_cleanup_that_would_run_late_is_refused():
    def first(y):
        steps = doubling(y)
        return next(steps)

    def closed(y):
        with contextlib.closing(doubling(y)) as steps:
            value = next(steps)
        return value + y[2]

    with pytest.raises(stadt.StadtError, match=r"test_generators\.py:\d+: .*abandoned"):
        stadt.grad(lambda y: first(y) + y[2])(np.ones(4))
    assert stadt.grad(closed)(np.ones(4)).tolist() == [2.25] * 4


def test_a_file_may_be_left_open(tmp_path):
    def numbers():
        with open(tmp_path / "data.txt") as file:
            for line in file:
                yield float(line)

    def f(x):
        rows = numbers()
        return x * next(rows)

    (tmp_path / "data.txt").write_text("2\n3\n")
    assert stadt.grad(f)(1.0) == 2.0
    gc.collect()
