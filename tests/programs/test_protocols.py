"""Objects that NumPy reads as arrays, modules as settings, caches, and output."""

import collections
import contextlib
import contextvars
import csv
import functools
import io
import itertools
import json
import math
import sys
import traceback
import weakref

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, check_program, load_module, normal, program, programs

import stadt

X = normal(4)
QUICK = {"configurations": CONFIGURATIONS[:1], "second_order": False}


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x, self.y])

    def __float__(self):
        return float(self.x)


class Field(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __array_ufunc__(self, ufunc, method, *operands):
        return Field(2 * getattr(ufunc, method)(*[getattr(operand, "values", operand) for operand in operands]))

    def __array_function__(self, function, classes, args, keywords):
        return 3 * function(self.values)


@program(X)
def objects_that_numpy_reads(x):
    window, point = collections.deque(x * x, maxlen=3), Point(x[0], x[1])
    plain = np.mean(window) * np.linalg.norm(point) + math.sin(point) + (x[2:] * point)[1]
    return plain + np.sum(np.sin(x * Field(x)) + 1)


@program(X)
def parts_of_an_array_are_assigned(x):
    z, m = np.zeros(4, complex), np.zeros((2, 2))
    z.real, z.imag, m.flat = x, x * x, x
    return np.abs(z).sum() * m.__matmul__(m)[0, 1]


@program(X)
def closures_made_by_code_that_ran_untouched(x):
    def make(k):
        return make(k - 1) if k > 2 else ((lambda t: t * t * k), (lambda t: t + k))

    first, second = make(3)
    return first(x[0]) * second(x[1])


class DoneError(Exception):
    def __init__(self, value):
        super().__init__("done")
        self.__dict__.update(locals())


@program(X)
def exceptions_carry_numbers(x):
    try:
        try:
            raise DoneError(x[0] * x[1])
        except DoneError:
            assert "DoneError: done" in traceback.format_exc() and sys.exc_info()[0] is DoneError
            raise KeyError(x[2])  # noqa: B904
    except KeyError as error:
        return error.args[0] * error.__context__.value


@contextlib.contextmanager
def squared_afterwards(work):
    yield
    work *= work


@program(X)
def a_context_is_entered_before_its_array_is_active(x):
    work = np.ones(4)
    with squared_afterwards(work):
        work[:] = x
    return work.sum()


CURRENT = contextvars.ContextVar("current")


@program(X)
def numbers_behind_indirect_references(x):
    memory, point = bytearray(32), Point(x[0], 0.0)
    written, read = np.frombuffer(memory), np.frombuffer(memory)
    written[:] = x * x
    CURRENT.set(x[1])
    readers = [lambda: CURRENT.get() * 2, functools.partial(lambda ref: ref().x * 2, weakref.ref(point))]
    return read.sum() * math.prod(map(lambda reader: reader(), readers))


@functools.cache
def workspace(size):
    return np.zeros(size)


@program(X)
def a_cached_function_keeps_returning_one_object(x):
    point = Point(x[0], x[1])

    @functools.cache
    def scratch():
        return np.ones(2) * point.x

    workspace(4)[:] = x * x
    scratch()[0] *= x[2]
    first, point.x = scratch().sum(), x[3]
    collections.deque([lambda: scratch.cache_clear()])[0]()
    return workspace(4) @ x + first * scratch().sum()


@program(X)
def constant_records_and_a_class_made_by_type(x):
    rows = np.array([(1.0, 2), (3.0, 4)], [("t", float), ("n", int)])
    made = type("Made", (), {"a": x[0], "square": lambda self: self.a**2})
    return np.sum(rows["t"] * x[0] ** rows["n"]) + sum(t * x[2] ** n for t, n in rows) + made().square()


@program(X)
def the_keys_of_a_dict_are_active(x):
    weights = {(v, k): k for k, v in enumerate(x)} | {x[0]: 2}
    return sum(np.sum(np.square(key)) * weight for key, weight in weights.items())


class Samples(list):
    def append(self, *values):
        super().append(*[value * value for value in values[: len(self)]])

    @property
    def last(self):
        return self[-1]

    @last.deleter
    def last(self):
        self[0] *= self.pop()


@program(X)
def a_list_subclass_and_uneven_iterators(x):
    samples = Samples(x)
    samples.append(x[1])
    del samples.last
    pairs = itertools.zip_longest(samples, samples[:1], fillvalue=2.0)
    return sum(a * b for a, b in pairs) * sum(map(next, [iter(x), iter(x[1:]), iter(x[:0]), iter(x)]))


@pytest.mark.parametrize("function", programs(globals()), ids=lambda f: f.__name__)
def test_program(function):
    check_program(function, **QUICK)


def test_a_module_that_holds_the_parameters(tmp_path, monkeypatch):
    text = "rate = 1.0\ndef decay(t):\n    return rate * t\ndef by_name():\n    return globals()['ra' + 'te'] * 2\n"
    settings = load_module(tmp_path, text, "settings")
    monkeypatch.setitem(sys.modules, "settings", settings)

    def imported():
        import settings

        return settings.rate * 3

    def f(x):
        settings.rate = x * x
        readers = collections.deque([settings.by_name, imported, functools.partial(lambda m: m.rate * 4, settings)])
        return settings.decay(5.0) + sum(read() for read in readers)

    assert stadt.grad(f)(1.0) == 28.0


def test_values_may_be_written_out_as_text():
    def f(x, file):
        file.write(json.dumps({"loss": float(x @ x)}))
        csv.writer(file).writerow([1, x[0]])
        np.savetxt(file, x)
        np.testing.assert_array_less(x, 9)
        return x @ x

    plain, compiled = io.StringIO(), io.StringIO()
    f(X, plain)
    np.testing.assert_allclose(stadt.grad(f)(X, compiled), 2 * X)
    assert compiled.getvalue() == plain.getvalue()


def test_arithmetic_with_the_columns_of_a_table():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"t": [0.0, 1.0, 2.0], "y": [1.0, np.nan, 0.3], "n": [1, 2, 3]}, index=[5, 7, 6])

    def misfit(p):
        residual = p[0] * np.exp(-table.t * p[1]) + table[["t", "n"]] @ p[2:] - table["y"]
        part = residual[residual > -9].cumsum().clip(upper=9.0).iloc[-1] * residual.loc[6] + abs(residual).median()
        return (
            part
            + np.abs(residual).sum()
            + np.sum(residual**2 / table.n)
            + residual.std()
            + np.dot(table.t, p[1:])
            + residual.values[0]
        )

    check(misfit, X, **QUICK)
