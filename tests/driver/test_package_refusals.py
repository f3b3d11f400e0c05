"""What is refused inside an installed package: its lines, its cause, and the rule that the message offers."""

import importlib.machinery
import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
import types

import numpy as np
import pytest
from advice_checking import check_gradient, check_users_line, installed, library_lines, pasted, refusal_of
from checking import load_module

import stadt

CORE = """
#include <Python.h>
#include <math.h>

static PyObject *wave(PyObject *self, PyObject *args) {
    double x, rate;
    return PyArg_ParseTuple(args, "dd", &x, &rate) ? PyFloat_FromDouble(sin(rate * x)) : NULL;
}
static PyObject *cube(PyObject *self, PyObject *x) { return PyFloat_FromDouble(pow(PyFloat_AsDouble(x), 3)); }
static PyObject *square_into(PyObject *self, PyObject *args) {
    Py_buffer out;
    double x;
    if (!PyArg_ParseTuple(args, "w*d", &out, &x)) return NULL;
    *(double *)out.buf = x * x;
    PyBuffer_Release(&out);
    Py_RETURN_NONE;
}

typedef struct { PyObject_HEAD double level; } Gauge;
static int start(Gauge *self, PyObject *args, PyObject *names) { return PyArg_ParseTuple(args, "d", &self->level) - 1; }
static PyObject *scale(Gauge *self, PyObject *x) { return PyFloat_FromDouble(self->level * PyFloat_AsDouble(x)); }
static PyObject *compare(PyObject *self, PyObject *other, int how) {
    if (how == Py_EQ) return PyObject_CallOneArg((PyObject *)Py_TYPE(self), other);
    return PyBool_FromLong(((Gauge *)self)->level < PyFloat_AsDouble(other));
}
static PyMethodDef methods[] = {{"scale", (PyCFunction)scale, METH_O, "scale($self, load, /)\\n--\\n\\n"}, {0}};
static PyTypeObject gauge = {
    PyVarObject_HEAD_INIT(NULL, 0) .tp_name = "NAME._core.Gauge", .tp_basicsize = sizeof(Gauge),
    .tp_new = PyType_GenericNew, .tp_init = (initproc)start, .tp_methods = methods, .tp_richcompare = compare};

static PyMethodDef functions[] = {
    {"wave", wave, METH_VARARGS}, {"cube", cube, METH_O}, {"square_into", square_into, METH_VARARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME._core", NULL, -1, functions};
PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    return PyModule_AddType(module, &gauge) ? NULL : module;
}
"""
AROUND_CORE = {
    "__init__": """
        from ._core import Gauge, cube, square_into
        from ._waves import Oscillator, response, square
    """,
    "_waves": """
        import functools
        import numpy as np
        from . import _core

        def checked(function):
            @functools.wraps(function)
            def wrapper(*args, **keywords):
                return function(*args, **keywords)
            return wrapper

        @checked
        def response(phase, rates=(2.0, 3.0), *, gain=1.0):
            return gain * _core.wave(phase, rates[0])

        def square(side):
            from . import square_into
            out = np.zeros(1)
            square_into(out, side)
            return out[0]

        class Oscillator:
            def __init__(self, rate):
                self.rate = rate

            def at(self, time):
                rate = self.rate
                return _core.wave(time, rate)
    """,
}
PURE = """
    import numpy as np
    from scipy.special import itstruve0

    def total(array):
        return sum(np.nditer(array))

    def area(x):
        return itstruve0(x)

    def rows(array):
        yield from array

    class Records:
        def __init__(self, column):
            self.column = column

        def __del__(self):
            self.column.array = self.column.array.copy()

    def opened(column):
        return Records(column)

    exec("def generated(x):\\n    return x * x")
"""
LARGE = "".join(f"    def f{k}(): pass\n" for k in range(900))
serial = itertools.count()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    compiler, headers = shutil.which("cc"), sysconfig.get_path("include")
    if compiler is None or not os.path.exists(os.path.join(headers, "Python.h")):
        pytest.skip("needs a C compiler and Python's headers")
    folder = tmp_path_factory.mktemp("compiled")
    (package := folder / "site-packages" / "oscillators").mkdir(parents=True)
    (folder / "core.c").write_text(CORE.replace("NAME", package.name))
    library = package / f"_core{importlib.machinery.EXTENSION_SUFFIXES[0]}"
    linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-lm"]
    options = ["-shared", "-fPIC", "-I", headers, "-o", library]
    subprocess.run([compiler, *options, folder / "core.c", *linking], check=True)
    with installed(folder, package.name, AROUND_CORE) as module:
        yield module


@pytest.fixture
def pure(tmp_path):
    with installed(tmp_path, f"plates_{next(serial)}", {"__init__": PURE + LARGE}) as module:
        yield module


def test_a_public_function_in_c(compiled, tmp_path):
    def loss(w):
        return compiled.cube(w[0] * w[1])

    message = refusal_of(loss)
    check_users_line(message, loss, "compiled.cube")
    assert "@stadt.vjp_rule(oscillators.cube)" in message
    load_module(tmp_path, pasted(message))
    assert "still has dots for the cotangent of argument 1" in refusal_of(loss)
    exec(pasted(message, x1="3 * g * x1**2"), {})
    check_gradient(loss, like=loss)


def test_a_private_function_in_c_is_covered_by_its_public_caller(compiled, tmp_path):
    def loss(w):
        return compiled.response(phase=w[0] * w[1], gain=1.0)

    message = refusal_of(loss)
    check_users_line(message, loss, "compiled.response")
    assert "no derivative rule for oscillators._core.wave(float64, float)" in message
    assert library_lines(message) == {"oscillators": "return gain * _core.wave(phase, rates[0])"}
    assert "@stadt.vjp_rule(oscillators.response)\n    def _(phase, rates, **options):" in message
    load_module(tmp_path, pasted(message, phase="g * rates[0] * np.cos(rates[0] * phase)"))
    check_gradient(loss, like=loss)


def test_a_function_in_c_that_writes_is_covered_by_its_caller(compiled, tmp_path):
    def loss(w):
        return compiled.square(w[0] * w[1])

    message = refusal_of(loss)
    assert library_lines(message) == {"oscillators": "square_into(out, side)"}
    load_module(tmp_path, pasted(message, side="2 * g * side"))
    check_gradient(loss, like=loss)


def test_numbers_in_an_object_leave_only_the_private_function(compiled, tmp_path):
    def loss(w):
        try:
            return compiled.Oscillator(w[0]).at(w[1])
        except ValueError:
            return 0.0

    message = refusal_of(loss)
    check_users_line(message, loss, "compiled.Oscillator")
    assert "@stadt.vjp_rule(oscillators._core.wave)" in message
    load_module(tmp_path, pasted(message, time="g * rate * np.cos(rate * time)", rate="g * time * np.cos(rate * time)"))
    check_gradient(loss, like=loss)


def test_a_method_in_c(compiled, tmp_path):
    def loss(w):
        return compiled.Gauge(3.0).scale(w[0] * w[1])

    message = refusal_of(loss)
    assert "@stadt.vjp_rule(oscillators.Gauge.scale)\n    def _(self, load):" in message
    load_module(tmp_path, pasted(message, load="self.scale(g)"))
    check_gradient(loss, like=loss)


def test_an_object_in_c_is_covered_by_a_function_of_the_users(compiled, tmp_path):
    def loss(w):
        return compiled.Gauge(w[0] * w[1]).scale(3.0)

    code = pasted(refusal_of(loss), x="3 * g").replace("return ...", "return oscillators.Gauge(x).scale(3.0)")
    step = load_module(tmp_path, f"import oscillators\n{code}").step
    check_gradient(lambda w: step(w[0] * w[1]), like=loss)


def test_a_comparison_in_c_that_keeps_a_number(compiled):
    def constrained(w):
        return (compiled.Gauge(1.0) == w[0]).scale(2.0)

    def ordered(w):
        return w[1] * (compiled.Gauge(0.5) < w[0]) * (compiled.Gauge(1.0) == 2.0).scale(2.0)

    message = refusal_of(constrained)
    check_users_line(message, constrained, "== w[0]")
    assert "answers with a Gauge that may keep it" in message
    check_gradient(ordered, like=ordered)


def test_a_line_that_the_user_cannot_change(pure, tmp_path):
    def loss(w):
        return pure.total(w * w)

    message = refusal_of(loss)
    check_users_line(message, loss, "pure.total")
    assert library_lines(message) == {pure.__name__: "return sum(np.nditer(array))"}
    load_module(tmp_path, pasted(message, array="g * np.ones_like(array)"))
    check_gradient(loss, like=loss)


def test_a_function_of_a_package_that_has_no_source(pure, tmp_path):
    def loss(w):
        return pure.generated(w[0])

    message = refusal_of(loss)
    check_users_line(message, loss, "pure.generated")
    assert "the source of generated cannot be found" in message
    load_module(tmp_path, pasted(message, x="2 * g * x"))
    check_gradient(loss, like=loss)


def test_an_edited_package_names_both_lines(pure):
    def loss(w):
        return pure.area(w[0])

    with open(pure.__file__, "r+") as file:
        text = file.read().replace("return itstruve0(x)", "return 2 * x + itstruve0(x)")
        file.seek(0)
        file.write(text)
    message = refusal_of(loss)
    check_users_line(message, loss, "pure.area")
    assert "edited after it was imported" in message
    assert library_lines(message) == {pure.__name__: "def area(x):"}


def test_a_package_that_is_differentiated_directly_names_the_caller(pure):
    with pytest.raises(stadt.StadtError) as caught:
        stadt.grad(pure.area, backend="numpy")(0.5)
    assert "    return itstruve0(x)\n" in str(caught.value)
    assert f"called from {__file__}" in str(caught.value)


def test_a_generator_that_started_too_early(pure):
    def early(w):
        array = np.ones(2)
        rows = pure.rows(array)
        array[:] = w[:2]
        return next(rows) * next(rows)

    def late(w):
        array = np.ones(2)
        array[:] = w[:2]
        rows = pure.rows(array)
        return next(rows) * next(rows)

    message = refusal_of(early)
    check_users_line(message, early, "next(rows)")
    assert f"the generator rows ({pure.__file__}:" in message
    assert "after that value is in place" in message
    check_gradient(late, like=early)


def test_a_finaliser_counts_only_if_the_function_may_make_its_object(pure):
    def given(w):
        return np.sum(np.array(records.column.array) * w)

    def making(w):
        return np.sum(pure.opened(column).column.array * w)

    column = types.SimpleNamespace(array=np.array([2.0]))
    records = pure.Records(column)
    message = refusal_of(making)
    check_users_line(message, making, "def making")
    assert library_lines(message) == {pure.__name__: "self.column.array = self.column.array.copy()"}
    assert "outside the differentiated function" in message
    check_gradient(given, like=making)


def test_a_key_whose_hash_stores_something():
    class Counted:
        uses = 0

        def __hash__(self):
            self.uses += 1
            return 3

    def loss(w):
        table, key = {}, Counted()
        table[key] = w[0]
        table[key] += w[1] ** 2
        return table[key]

    check_gradient(loss, like=loss)
