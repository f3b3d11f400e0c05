"""Branches that only raise. A kernel reports the numbers that one uses, and Python runs it.

So an `assert` or a formatted error message does not cost a loop its native code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.backends.native.crossing import classes_of, is_representable
from stadt.backends.python.emitter import emit
from stadt.ir.nodes import Block, Call, Function, Value
from stadt.ir.traverse import free_values
from stadt.ir.types import Scalar


def raise_in(block: Block) -> Call | None:
    """The call that ends `block` with an exception, if only scalars lead up to it."""
    found = next((op for op in block.operations if isinstance(op, Call) and op.results[0].is_undefined), None)
    inputs = free_values(block.operations) if found else ()
    return found if all(isinstance(v.type, Scalar) and is_representable(v.type) for v in inputs) else None


def raised_by(function: Any, *args: Any) -> BaseException:
    try:
        function(*args)
    except BaseException as error:
        return error
    raise AssertionError(f"{function} was expected to raise")


def explaining(block: Block, inputs: list[Value]) -> Callable[..., BaseException]:
    def explain(*numbers: Any) -> BaseException:
        branch = emit(Function("raising", Block(tuple(inputs), block.operations, ()))).load()
        return raised_by(branch, *(classes_of(value.type)[-1](number) for value, number in zip(inputs, numbers)))

    return explain
