"""Calls the C loops of NumPy's and SciPy's own ufuncs, which need no Python and have their authors' accuracy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stadt.backends.loops.statements import Invoke
from stadt.backends.loops.terms import NULL, Dtype, Expr, Var, address_of, table
from stadt.backends.native.arrays import Stored
from stadt.backends.native.frame import Frame
from stadt.backends.native.support.interpreter import inner_loop
from stadt.backends.native.support.procedures import symbol


def _signature(ufunc: np.ufunc, dtype: Dtype) -> str:
    return f"{dtype.char * ufunc.nin}->{dtype.char * ufunc.nout}"


def has_loop(ufunc: np.ufunc, dtype: Dtype) -> bool:
    """Whether it has a loop in which every operand has this float or complex dtype."""
    return dtype.kind in "fc" and inner_loop(ufunc, _signature(ufunc, dtype)) is not None


def run_loop(
    frame: Frame,
    ufunc: np.ufunc,
    operands: Sequence[Stored],
    lengths: Sequence[Expr],
    strides: Sequence[Expr],
    failed: Var | None = None,
) -> None:
    """The results are the last operands. `lengths` and `strides` are in the order of NumPy's C API, but in elements.

    `failed` is set to something other than 0 if the loop reports an invalid operation.
    """
    dtype, pointers = operands[-1].dtype, tuple(array.pointer for array in operands)
    found = inner_loop(ufunc, _signature(ufunc, dtype))
    assert found is not None
    name = f"ufunc.{'numpy' if vars(np).get(ufunc.__name__) is ufunc else 'other'}.{ufunc.__name__}.{dtype.name}"
    frame.links.symbols |= {name: found[0], **({f"{name}.data": found[1]} if found[1] else {})}
    starts = table(*(address_of(array.pointer, array.offset * dtype.itemsize) for array in operands))
    data, touches = symbol(f"{name}.data") if found[1] else NULL, (pointers[: ufunc.nin], pointers[ufunc.nin :])
    arguments = starts, table(*lengths), table(*(stride * dtype.itemsize for stride in strides)), data
    if failed is None:
        frame.add(Invoke(None, name, arguments, touches))
    else:
        frame.add(Invoke(failed, "stadt.checked_loop", (symbol(name), *arguments), touches))
