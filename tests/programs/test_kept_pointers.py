"""Code in C that was given an array earlier may still read it, after differentiated values have been written there."""

import ctypes
import ctypes.util
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import stadt

SOURCE = """
#include <Python.h>
static double *kept;
void keep(double *values) { kept = values; }
double total(void) { return kept[0] + kept[1]; }
static PyObject *total_object(PyObject *module, PyObject *none) { return PyFloat_FromDouble(total()); }
static PyMethodDef methods[] = {{"total", total_object, METH_NOARGS}, {0}};
static PyObject *total_of(PyObject *self, PyObject *none) { return PyFloat_FromDouble(total()); }
static PyMethodDef own_methods[] = {{"total", total_of, METH_NOARGS}, {0}};
static PyType_Slot slots[] = {{Py_tp_methods, own_methods}, {0}};
static PyType_Spec spec = {"large_keeper.keeper.Handle", sizeof(PyObject), 0, Py_TPFLAGS_BASETYPE, slots};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "keeper", 0, -1, methods};
PyMODINIT_FUNC PyInit_keeper(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddObject(made, "Handle", PyType_FromSpec(&spec));
    return made;
}
"""
WORKSPACE = np.ones(2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    headers = sysconfig.get_path("include")
    if sys.platform != "linux" or not shutil.which("cc") or not Path(headers, "Python.h").exists():
        pytest.skip("needs a C compiler and Python's headers")
    path = tmp_path_factory.mktemp("c") / "keeper.so"
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return str(path)


@pytest.fixture(scope="module")
def library(path):
    library = ctypes.CDLL(path)
    library.total.restype = ctypes.c_double
    library.keep(ctypes.c_void_p(WORKSPACE.ctypes.data))
    return library


@pytest.fixture(params=["ctypes", "cffi", "extension"])
def total(request, path, library, monkeypatch):
    if request.param == "ctypes":
        return lambda: library.total()
    if request.param == "cffi":
        ffi = pytest.importorskip("cffi").FFI()
        ffi.cdef("double total(void);")
        opened = ffi.dlopen(path)
        assert opened.total() == WORKSPACE.sum()
        return lambda: opened.total()
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("keeper", path))
    monkeypatch.setitem(sys.modules, "keeper", module)
    return lambda: module.total()


def at_once(x):
    WORKSPACE[:] = x


def in_a_loop(x):
    for k in range(len(WORKSPACE)):
        WORKSPACE[k] = x


@pytest.mark.parametrize(("write", "transform"), [(at_once, stadt.grad), (in_a_loop, stadt.jacfwd)])
def test_a_call_after_the_write_is_refused(total, write, transform):
    def f(x):
        write(x)
        return x * total()

    with pytest.raises(stadt.StadtError, match=r"test_kept_pointers.py:\d+: .* may have kept a pointer"):
        transform(f, backend="numpy")(1.5)


def test_an_object_of_a_large_package(path, library, tmp_path, monkeypatch):
    package = tmp_path / "site-packages" / "large_keeper"
    package.mkdir(parents=True)
    (package / "keeper.so").symlink_to(path)
    functions = "".join(f"def unused_{k}(): pass\n" for k in range(1000))
    solver = "class Solver(keeper.Handle):\n    def solve(self): return self.total()"
    (package / "__init__.py").write_text(f"from . import keeper\n{solver}\n{functions}")
    monkeypatch.syspath_prepend(package.parent)
    solver = importlib.import_module(package.name).Solver()

    def f(x):
        at_once(x)
        return x * solver.solve()

    with pytest.raises(stadt.StadtError, match="may have kept a pointer"):
        stadt.grad(f, backend="numpy")(1.5)


def test_a_pointer_that_was_handed_over_in_the_same_call(library):
    def f(x):
        values = np.zeros(2)
        library.keep(ctypes.c_void_p(values.ctypes.data))
        values[:] = x
        return library.total()

    with pytest.raises(stadt.StadtError):
        stadt.grad(f, backend="numpy")(1.5)
    library.keep(ctypes.c_void_p(WORKSPACE.ctypes.data))


def test_the_ways_out(library):
    def earlier(x):
        constant = library.total()
        at_once(x)
        return constant * WORKSPACE[0]

    def new_array(x):
        values = np.zeros(2)
        values[:] = x
        return library.total() * values[0]

    def summed(values):
        WORKSPACE[:] = values
        return library.total()

    stadt.vjp_rule(summed)(lambda values: (summed(values), lambda g: (np.full(2, g),)))
    for f in earlier, new_array, lambda x: summed(np.array([x, x])):
        WORKSPACE[:] = 1.0
        assert stadt.grad(f, backend="numpy")(1.5) == 2.0


@pytest.mark.skipif(sys.platform != "linux", reason="needs libm")
def test_the_c_library_keeps_no_pointer():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    libm.cbrt.restype, libm.cbrt.argtypes = ctypes.c_double, [ctypes.c_double]

    def f(x):
        at_once(x)
        return libm.cbrt(8.0) * WORKSPACE[0]

    assert stadt.grad(f, backend="numpy")(1.5) == 2.0


@pytest.mark.parametrize("options", [{}, {"_infer": False}])
@pytest.mark.parametrize("transform", [stadt.grad, stadt.jacfwd])
def test_arrays_that_it_cannot_have_seen_may_be_written(total, transform, options):
    def f(x):
        results = np.zeros(len(x))
        results[0] = total()
        for k in range(1, len(x)):
            results[k] = x[k] * total() + results[k - 1]
        return np.sum(results * x)

    WORKSPACE[:] = 1.0
    assert transform(f, backend="numpy", **options)(np.array([1.0, 2.0, 3.0])).tolist() == [2.0, 16.0, 18.0]
