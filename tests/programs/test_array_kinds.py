"""Subclasses of `ndarray`, arrays of objects, and records: classes, attributes and values are the plain run's."""

import copy
import math

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, normal

import stadt

X = np.abs(normal(2, 2)) + np.eye(2)
MASK = np.array([[False, True], [False, False]])
QUICK = {"configurations": CONFIGURATIONS[:1], "second_order": False}
PARTICLE = np.dtype([("position", float, 2), ("species", "i4"), ("mass", float), ("name", "U2")])


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class Ageing(np.ndarray):
    """Its hooks compute, so each run of them shows in the derivative."""

    __slots__ = ("age",)
    __array_priority__ = 5

    def __array_finalize__(self, source):
        self.age = 1.5 * getattr(source, "age", 1.0)

    def __array_wrap__(self, array, context=None, return_scalar=False):
        result = super().__array_wrap__(array, context, return_scalar)
        result.age = result.age + (2.0 if context and context[0] is np.square else 0.0)
        return result


class Scaled(np.ndarray):
    """Stands for three times what it stores."""

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        meant = [3 * x.view(np.ndarray) if isinstance(x, Scaled) else x for x in inputs]
        return np.asarray(super().__array_ufunc__(ufunc, method, *meant, **keywords) / 3).view(Scaled)

    def __array_function__(self, function, classes, args, keywords):
        if function is np.concatenate:
            return np.concatenate([3 * np.asarray(x) if isinstance(x, Scaled) else x for x in args[0]])
        return super().__array_function__(function, classes, args, keywords)

    def __float__(self):
        return 3 * float(np.asarray(self))


def total(array):
    numbers = np.asarray(array).ravel()
    return np.sum(np.sin(numbers + np.arange(numbers.size)))


def attributes_pass_through(x):
    a = x.view(Tagged)
    a.tag = x[0, 0] ** 2
    inverse, row = np.linalg.inv(a.T), np.diff(a * a)[1]
    assert type(inverse) is Tagged and type(a.sum()) is Tagged and type(np.where(MASK, a, 0)) is np.ndarray
    return total(inverse) * inverse.tag + total(row) * row.tag


def hooks_compute(x):
    a = (2 * x).view(Ageing)
    a.age = x[1, 0]
    results = [a**2, x + a, a.sum(0), np.zeros_like(a), a.copy(), np.diff(a)]
    a *= x
    return total(results[:2]) + total([result.age for result in results]) + total(np.nansum(a, 0)) * a.age


def overrides_change_the_numbers(x):
    a = x.view(Scaled)
    plain = np.zeros(2)
    plain[0] = a.sum()
    assert type(x * a) is Scaled
    return total(np.exp(-a) * x) + total(np.sum(a)) + total(plain) + math.sin(a.max())


def long_lists(x):
    rows = [x[0] * k for k in range(40)]
    return total(np.concatenate(rows)) + total(np.concatenate([*rows[1:], x[1].view(Scaled)]))


def matrices(x):
    m = np.asmatrix(x.copy())
    m[:, 0] = m * m[:, 1]
    assert m.sum(0).shape == m[0].shape == (1, 2)
    return total(x * m.I) + total(m.trace())


def masked(x):
    seen = np.ma.masked_invalid(np.where(MASK, np.nan, 2.0))
    misfit = (seen - x) * x
    assert misfit.mask.tolist() == MASK.tolist() and misfit[0, 1] is np.ma.masked
    return misfit.mean() + total(misfit.filled(x[0, 0]))


def ragged(x):
    levels = np.array([x[0], x[1, :1] * 2], dtype=object)
    levels[1:] = [np.exp(x.ravel())]
    scaled = copy.deepcopy(levels) * x[1]
    return sum(total(level) for level in scaled[::-1])


def numbers_as_objects(x):
    objects = x.astype(object)
    objects[0] += x[1]
    return total((objects @ x).astype(float)) + objects.prod(0)[1]


def records(x):
    swarm = np.array([(x[0, 0], 1, x[0, 1], "a"), (x[1, 1], 2, 3.0, "b")], PARTICLE)
    swarm["position"] *= x
    both = np.concatenate([swarm, swarm[swarm["name"] == "a"]])
    both[1:] = both[:-1]
    both[0] = (x[1], 5, 0.5, "c")
    position, species, mass, _ = both[1]
    return total(both["position"]) + position[0] * species * mass


def record_array(x):
    table = np.rec.fromarrays(x, names="u,v")
    table[0].u = table.v[1] * table[1].u
    return total(table.u * table.v)


@pytest.mark.parametrize(
    "function",
    [
        attributes_pass_through, hooks_compute, overrides_change_the_numbers, long_lists, matrices, masked, ragged,
        numbers_as_objects, records, record_array,
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_slope(function):
    check(function, X, **QUICK)


def test_second_order():
    def energy(x):
        a = x.view(Tagged)
        a.tag = x[0, 0]
        return float(np.exp(a).sum()) * a[1].tag

    check(energy, X, configurations=CONFIGURATIONS[:1])


def test_a_registry_of_subclasses_is_left_alone():
    class Registered(Tagged):
        known = []

        def __init_subclass__(cls):
            cls.known.append(cls)

    assert stadt.grad(lambda x: x.view(Registered)[0, 0])(X)[0, 0] == 1
    assert not Registered.known


def object_in_a_record(x):
    table = np.zeros(1, [("anything", object)])
    table["anything"][0] = x[0, 0]
    return table["anything"][0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.round(x.view(Scaled), 1)[0, 0], r"Scaled\.__array_ufunc__"),
        (lambda x: np.ndarray.__new__(Tagged, 8, np.float32, x)[0], "other elements"),
        (lambda x: x.view([("a", np.float32), ("b", np.int32)])["a"][0, 0], "viewed as other fields"),
        (object_in_a_record, "field of an array of records"),
    ],
)
def test_refused(function, cause):
    with pytest.raises(stadt.StadtError, match=cause):
        stadt.grad(function)(X)
