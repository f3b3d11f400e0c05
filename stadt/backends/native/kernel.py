"""A kernel as Python calls it: its variants, each compiled when inputs first come that no other fits."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from stadt.backends.llvm import jit
from stadt.backends.llvm.assembly import assembly
from stadt.backends.native.callouts import in_python
from stadt.backends.native.crossing import classes_of, fits, is_representable
from stadt.backends.native.frame import Failure
from stadt.backends.native.support import load_support
from stadt.backends.native.unboxing import unfit
from stadt.backends.native.variants import Task, Variant
from stadt.errors import StadtError, locate
from stadt.ir import types
from stadt.ir.types import Array, Const, Record, Scalar, Type
from stadt.runtime.origins import chain_of, users_lines, with_users_line
from stadt.runtime.process import collecting_later, compiling, uninterrupted

_MOST_WITH_SIZES, _MOST_WITH_ASSUMPTIONS = 3, 8  # variants, after which the next is more general
_FAST_CALL = 0x80
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _handler(failures: Sequence[Failure]) -> Callable[..., NoReturn]:
    def raise_failure(number: int, *words: int) -> NoReturn:
        failure = failures[number - 1]
        floats = struct.unpack("2d", struct.pack("2q", *words))
        error = failure.explain(*(pair[is_float] for pair, is_float in zip(zip(words, floats), failure.are_floats)))
        if isinstance(error, StadtError):
            locate(error, chain_of(users_lines(failure.location)))
        raise with_users_line(error, failure.location)

    return raise_failure


def _loaded(variant: Variant) -> Callable[..., Any]:
    uninterrupted(load_support)
    text, links = assembly([variant.procedure()], jit.vector_bytes()), variant.links
    definition = _MethodDef(b"kernel", jit.load(text, links.symbols), _FAST_CALL, None)
    objects = (_handler(links.failures), *links.objects[1:], definition)
    function: Callable[..., Any] = _new_function(ctypes.addressof(definition), objects, None)
    return function


def _stand_in(type_: Type) -> Any:
    """For a value from a branch that was not taken, which the kernel will not read."""
    match type_:
        case Const(value):
            return value
        case Scalar():
            return classes_of(type_)[-1](0)
        case Array(dtype, shape):
            return np.zeros([length if isinstance(length, int) else 0 for length in shape], dtype)
        case Record(cls, items):
            return tuple(map(_stand_in, items)) if cls is tuple else cls(*map(_stand_in, items))
    return range(0) if types.class_of(type_) is range else None


class Kernel:
    _holds_only_code = True

    def __init__(self, name: str, task: Task) -> None:
        self.name, self.task = name, task
        self.variants: tuple[Callable[..., Any], ...] = ()  # the oldest first, so that a call repeats bit for bit
        self._in_python = in_python(task.run, task.inputs, task.outputs)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any) -> Any:
        for variant in self.variants:
            if (result := variant(*args)) is not NotImplemented:
                return result
        return self._call_anew(args)

    def variant_for(self, inputs: Sequence[Any] | None) -> Variant:
        count = len(self.variants)
        return Variant(self.task, inputs if count < _MOST_WITH_ASSUMPTIONS else None, count < _MOST_WITH_SIZES)

    def _call_anew(self, args: tuple[Any, ...]) -> Any:
        task = self.task
        memory, given = args[: task.has_shared_stacks], args[task.has_shared_stacks :]
        inputs = [_stand_in(value.type) if found is None else found for value, found in zip(task.inputs, given)]
        fit = all(
            fits(found, v.type, task.has_shared_stacks)
            for v, found in zip(task.inputs, inputs)
            if is_representable(v.type)
        )
        tried, obstacle, examples = 0, None, list(given) or None
        while fit and tried <= _MOST_WITH_ASSUMPTIONS:
            with compiling:
                is_new = tried == len(self.variants)
                if is_new and (obstacle := jit.obstacle()):  # it has arisen since the kernel was chosen
                    break
                if is_new:
                    with collecting_later():
                        self.variants += (_loaded(self.variant_for(examples)),)
            if (result := self.variants[tried](*memory, *inputs)) is not NotImplemented:
                return result
            if is_new:  # it rejects the inputs that it was made for, so the last resort assumes nothing
                fit, examples = task.has_shared_stacks and examples is not None, None
            tried += 1
        if task.has_shared_stacks:
            raise jit.refusal(obstacle) if obstacle else unfit()
        return self._in_python(*given)
