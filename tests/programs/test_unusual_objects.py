"""Objects that do not bear being asked questions, as constants and as parts of an argument."""

import datetime
import decimal
import logging
import pathlib
import re
import threading

import numpy as np
import pytest
from checking import CONFIGURATIONS, check
from scipy import interpolate, sparse, spatial, stats

import stadt

X = np.array([0.3, -0.7, 1.1])
ASKED = []


class Options:
    __slots__ = ("unset", "values")

    def __init__(self, **values):
        self.values = values

    def __getattr__(self, name):
        return self.values.get(name, 0.0)


def test_slots_and_a_getattr_that_answers_everything():
    options = Options(gain=2.5)

    def function(x):
        return np.sum(np.tanh(options.gain * x + options.offset + options.unset))

    np.testing.assert_allclose(stadt.grad(function)(X), 2.5 / np.cosh(2.5 * X) ** 2)
    np.testing.assert_allclose(stadt.jacfwd(function)(X), 2.5 / np.cosh(2.5 * X) ** 2)
    assert stadt.grad(lambda given: given.gain**2)(options).values == {"gain": 5.0}


class Wary:
    def __init__(self):
        self.gain = 2.0

    def __getattr__(self, name):
        ASKED.append(name)
        raise AttributeError(name)

    def __eq__(self, other):
        ASKED.append("__eq__")
        return self is other

    def __hash__(self):
        ASKED.append("__hash__")
        return 0

    @property
    def __class__(self):
        ASKED.append("__class__")
        return float

    def __call__(self, x):
        return self.gain * x

    def scaled(self, x):
        return self.gain * x


WARY = Wary()


def typed(x, given):
    return np.sum(given.scaled(x) + WARY(x))


def dispatched(x, given):
    kept, x[0] = {"given": given, "others": [(WARY, 1)]}, x[0]
    try:
        return np.sum(kept["given"](x) + kept["others"][0][0].scaled(x))
    except KeyError:
        return 0.0


@pytest.mark.parametrize("function", [typed, dispatched])
@pytest.mark.parametrize("wrt", [0, (0, 1)])
def test_no_method_of_an_object_is_run_to_find_out_what_it_is(function, wrt):
    ASKED.clear()
    for options in CONFIGURATIONS[::2]:
        gradient = stadt.grad(function, wrt, **options)(X, Wary())
        np.testing.assert_equal(gradient[0] if wrt else gradient, np.full(3, 4.0))
        assert stadt.jvp(function, (X, Wary()), (np.ones(3), None), **options)[1] == 12.0
    assert not ASKED


def test_a_callable_object_is_asked_nothing_either():
    ASKED.clear()
    assert stadt.grad(WARY)(1.0) == stadt.jacfwd(WARY)(1.0) == 2.0
    assert not ASKED


POINTS = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.5]])
CONSTANTS = {
    "rotation": (spatial.transform.Rotation.from_euler("z", 0.3), lambda c: c.as_matrix()[0, 0]),
    "tree": (spatial.KDTree(POINTS), lambda c: c.query([0.2, 0.1])[0]),
    "hull": (spatial.ConvexHull(POINTS), lambda c: c.volume),
    "spline": (interpolate.CubicSpline([0, 1, 2], [1, 3, 2]), lambda c: c(0.5)),
    "sparse": (sparse.csr_array(POINTS), lambda c: c.sum()),
    "distribution": (stats.norm(1, 2), lambda c: c.std()),
    "bytes": (np.frombuffer(POINTS.tobytes()), lambda c: c[2]),
    "windows": (np.lib.stride_tricks.sliding_window_view(np.arange(4.0), 2), lambda c: c[1, 1]),
    "date": (datetime.date(2000, 3, 1), lambda c: c.month),
    "decimal": (decimal.Decimal("1.5"), float),
    "path": (pathlib.PurePath("a/b"), lambda c: len(c.parts)),
    "pattern": (re.compile("(a)(b)"), lambda c: c.groups),
    "logger": (logging.getLogger("unusual"), lambda c: len(c.name)),
    "lock": (threading.Lock(), lambda c: 2 - c.locked()),
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_constant_objects_of_libraries(name):
    constant, read = CONSTANTS[name]

    def function(tree, given):
        tree["x"] *= read(given)
        return np.sum(tree["x"]) * read(tree["constant"]) * read(constant)

    value, gradient = stadt.value_and_grad(function, backend="numpy")({"x": X, "constant": constant}, constant)
    np.testing.assert_allclose([value / X.sum(), *gradient["x"]], read(constant) ** 3)


@pytest.mark.parametrize("name", ["unit", "T", "imag"])
def test_an_attribute_that_an_array_does_not_take(name):
    def function(x):
        y = x**2
        try:
            setattr(y, name, 1.0)
        except AttributeError:
            return np.sum(y)
        except TypeError:
            return np.sum(y * x)
        return 0.0

    def unguarded(x):
        x.unit = "m"

    check(function, X, second_order=False)
    with pytest.raises(AttributeError, match="unit"):
        stadt.grad(unguarded)(X)
