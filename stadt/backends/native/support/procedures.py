"""Declares support procedures, and reaches C's symbols from them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from stadt.backends.loops.statements import Procedure, Return
from stadt.backends.loops.terms import ADDRESS, Dtype, Expr, Load, Num, Op, Operand, Pointer, Var
from stadt.backends.loops.writer import Writer

Builder = Callable[..., Expr | None]
PROCEDURES: dict[str, tuple[Builder, tuple[Dtype, ...]]] = {}


def procedure(*dtypes: Dtype) -> Callable[[Builder], Builder]:
    """The function writes the body of `stadt.<its name>`, and returns the result."""

    def register(builder: Builder) -> Builder:
        PROCEDURES[f"stadt.{builder.__name__}"] = builder, dtypes
        return builder

    return register


def built(name: str) -> Procedure:
    (builder, dtypes), writer = PROCEDURES[name], Writer()
    parameters = tuple(Pointer(ADDRESS, region="bookkeeping") if d == ADDRESS else Var(d) for d in dtypes)
    if (result := builder(writer, *parameters)) is not None:
        writer.add(Return(result))
    return Procedure(name, parameters, writer.scope.statements)


def return_if(writer: Writer, condition: Expr, result: Expr) -> None:
    with writer.when(condition):
        writer.add(Return(result))


def symbol(name: str) -> Expr:
    return Op(f"symbol:{name}", ADDRESS)


def word(record: Pointer, position: Operand, dtype: Dtype = ADDRESS) -> Load:
    """The field of a record that starts so many words of 8 bytes in."""
    if isinstance(position, int):
        return Load(record, Num(8 * position // dtype.itemsize), dtype)
    return Load(record, Num(8 // dtype.itemsize) * position, dtype)


def lasting_memory(words: int) -> Any:
    """Zeroed, and never freed: kernels and their threads may outlive any module."""
    memory = (ctypes.c_int64 * words)()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return memory
