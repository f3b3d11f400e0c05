"""How kernels deal with CPython and NumPy: the interpreter's lock, references, and array objects.

A running kernel has a *state*: a few fields, and then slots that each own a reference until it ends.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stadt.backends.llvm.jit import address_of
from stadt.backends.loops.terms import ADDRESS, INT32, INTEGER, NULL, ONE, ZERO, Expr, Num, Pointer, converted, table
from stadt.backends.loops.writer import Writer
from stadt.backends.native.support.procedures import procedure, return_if, symbol, word

_THREAD, _SECOND, FIRST_SLOT = range(3)
HEAD = object.__basicsize__ // 8  # positions are in words
TUPLE_ITEMS = tuple.__basicsize__ // 8
DATA, RANK, SHAPE, STRIDES, _BASE, DESCRIPTOR, FLAGS = range(HEAD, HEAD + 7)
ITEM_SIZE = HEAD + 3  # in a dtype
ALIGNED, WRITEABLE = 0x100, 0x400
_NUMPY_FUNCTIONS = {"scalar": 60, "new_from_descr": 94, "set_base": 282}  # places in NumPy's C API, which never move
_UFUNC_FUNCTIONS = {"clear_flags": 27, "take_flags": 28}  # the same in its API for ufuncs
_INVALID = 8  # among those flags


class _Ufunc(ctypes.Structure):
    """The start of the public `PyUFuncObject`."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("length", ctypes.c_int),
    )


@functools.cache
def inner_loop(ufunc: np.ufunc, signature: str) -> tuple[int, int] | None:
    """The addresses of the C function that a ufunc runs for these type codes, and of its data."""
    record = _Ufunc.from_address(id(ufunc))
    if signature not in ufunc.types or record.length != ufunc.ntypes or not record.functions:
        return None
    position = ufunc.types.index(signature)
    function, data = record.functions[position], record.data[position] if record.data else None
    return (function, data or 0) if function else None


def symbols() -> dict[str, int]:
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    core, table_in = sys.modules["numpy._core._multiarray_umath"], unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))
    tables = (table_in(core._ARRAY_API, None), _NUMPY_FUNCTIONS), (table_in(core._UFUNC_API, None), _UFUNC_FUNCTIONS)
    clock = ctypes.cdll.msvcrt._time64 if sys.platform == "win32" else ctypes.CDLL(None).time
    functions = {f"numpy.{name}": api[position] for api, places in tables for name, position in places.items()}
    return {**functions, "numpy.ndarray": id(np.ndarray), "stadt.clock": address_of(clock)}


@procedure(ADDRESS)
def hold(w: Writer, state: Pointer) -> None:
    """Take the interpreter's lock, unless this kernel has it."""
    with w.when(word(state, _THREAD).differs(0)):
        w.do("PyEval_RestoreThread", word(state, _THREAD))
        w.assign(word(state, _THREAD), NULL)


@procedure(ADDRESS)
def release(w: Writer, state: Pointer) -> None:
    with w.when(word(state, _THREAD).equals(0)):
        w.assign(word(state, _THREAD), w.call("PyEval_SaveThread"))


@contextmanager
def _holding(w: Writer, state: Pointer) -> Iterator[None]:
    thread = w.evaluate(word(state, _THREAD))
    w.do("stadt.hold", state)
    yield
    with w.when(thread.differs(0)):
        w.do("stadt.release", state)


@procedure(ADDRESS)
def poll(w: Writer, state: Pointer) -> Expr:
    """Run signal handlers, once a second at most. Nonzero if one raised."""
    second = w.call("stadt.clock", NULL, returns=INTEGER)
    return_if(w, second.equals(word(state, _SECOND, INTEGER)), ZERO)
    w.assign(word(state, _SECOND, INTEGER), second)
    with _holding(w, state):
        status = w.call("PyErr_CheckSignals", returns=INT32)
    return converted(status, INTEGER)


@procedure(ADDRESS, ADDRESS)
def keep(w: Writer, slot: Pointer, reference: Pointer) -> None:
    old = w.evaluate(word(slot, 0))
    w.assign(word(slot, 0), reference)
    w.do("Py_DecRef", old)


@procedure(ADDRESS, INTEGER)
def leave(w: Writer, state: Pointer, slots: Expr) -> None:
    with w.counting(slots, Num(FIRST_SLOT)) as k, w.when(word(state, k).differs(0)):
        w.do("Py_DecRef", word(state, k))


@procedure(INTEGER, ADDRESS)
def new_tuple(w: Writer, count: Expr, items: Pointer) -> Expr:
    result = w.pointer(w.call("PyTuple_New", count))
    return_if(w, result.equals(0), NULL)
    with w.counting(count) as k:
        w.do("Py_IncRef", word(items, k))
        w.assign(word(result, k + TUPLE_ITEMS), word(items, k))
    return result


def _array(w: Writer, dtype: Expr, rank: Expr, shape: Expr, strides: Expr, data: Expr, flags: Expr) -> Pointer:
    w.do("Py_IncRef", dtype)
    arguments = dtype, converted(rank, INT32), shape, strides, data, converted(flags, INT32), NULL
    return w.pointer(w.call("numpy.new_from_descr", symbol("numpy.ndarray"), *arguments))


def _has_numbers(w: Writer, array: Pointer, position: int, rank: Expr, numbers: Pointer) -> Expr:
    """Whether an array's lengths or strides are these."""
    matches = w.evaluate(converted(word(array, RANK, INT32), INTEGER).equals(rank), is_mutable=True)
    with w.when(matches), w.counting(rank) as k:
        own = word(w.pointer(word(array, position)), k, INTEGER)
        w.assign(matches, matches & w.evaluate(own).equals(w.evaluate(word(numbers, k, INTEGER))))
    return matches


@procedure(ADDRESS, ADDRESS, ADDRESS, INTEGER, ADDRESS)
def new_array(w: Writer, state: Pointer, slot: Pointer, dtype: Pointer, rank: Expr, shape: Pointer) -> Expr:
    """An array in `slot`. The one there is used again if it has this shape and nothing else refers to it."""
    old = w.pointer(word(slot, 0))
    with w.when(old.differs(0)):
        is_spare = word(old, 0, INTEGER).equals(1) if HEAD == 2 else ONE.equals(0)
        return_if(w, is_spare & _has_numbers(w, old, SHAPE, rank, shape), old)
    with _holding(w, state):
        result = _array(w, dtype, rank, shape, NULL, NULL, ZERO)
        w.do("stadt.keep", slot, result)
    return result


@procedure(ADDRESS, ADDRESS, ADDRESS)
def remember(w: Writer, state: Pointer, kept: Pointer, item: Pointer) -> Expr:
    """Append to a list. Nonzero on failure."""
    with _holding(w, state):
        status = w.call("PyList_Append", kept, item, returns=INT32)
    return converted(status, INTEGER)


@procedure(ADDRESS, ADDRESS, INTEGER, ADDRESS, ADDRESS, ADDRESS, INTEGER)
def view(
    w: Writer, owner: Pointer, dtype: Pointer, rank: Expr, shape: Pointer, strides: Pointer, data: Pointer, flags: Expr
) -> Expr:
    """An array over memory that `owner` keeps alive: `owner` itself, if that is the very same array."""
    with w.when(word(owner, HEAD - 1).equals(symbol("numpy.ndarray"))), w.when(word(owner, DATA).equals(data)):
        is_same = _has_numbers(w, owner, SHAPE, rank, shape) & _has_numbers(w, owner, STRIDES, rank, strides)
        is_same &= word(w.pointer(word(owner, DESCRIPTOR)), ITEM_SIZE, INTEGER).equals(word(dtype, ITEM_SIZE, INTEGER))
        with w.when(is_same & (converted(word(owner, FLAGS, INT32), INTEGER) & WRITEABLE).equals(flags)):
            w.do("Py_IncRef", owner)
            return_if(w, is_same, owner)
    result = _array(w, dtype, rank, shape, strides, data, flags)
    return_if(w, result.equals(0), NULL)
    w.do("Py_IncRef", owner)
    w.call("numpy.set_base", result, owner, returns=INT32)
    return result


@procedure(ADDRESS, ADDRESS, ADDRESS, ADDRESS, ADDRESS)
def checked_loop(w: Writer, loop: Pointer, *arguments: Pointer) -> Expr:
    """Run a ufunc's C loop. Nonzero if it set the flag for an invalid operation, as LAPACK's do when they fail."""
    w.do("numpy.clear_flags")
    w.do(loop, *arguments)
    return converted(w.call("numpy.take_flags", returns=INT32) & _INVALID, INTEGER)


@procedure(ADDRESS, INTEGER, INTEGER, INTEGER)
def report(w: Writer, handler: Pointer, *numbers: Expr) -> None:
    """Call a function that raises the exception for a failed check."""
    objects = [w.call("PyLong_FromLongLong", number) for number in numbers]
    with w.when(w.call("PyErr_Occurred").equals(0)):
        w.call("PyObject_Vectorcall", handler, table(*objects), len(objects), NULL)
    for reference in objects:
        w.do("Py_DecRef", reference)
