"""Python ints that no machine word holds.

A variable in `frame.big` is a number as usual, or else stands for an int object: it then has that int's sign, and
a size above every other that gives the object's address. So it is still right as a truth value, an index or the bound
of a slice, and beside any int that is not big. It is never part of a larger expression.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stadt.backends.loops.statements import Fail
from stadt.backends.loops.terms import ADDRESS, FLOAT, INTEGER, Dtype, Expr, binary, converted, select, unary
from stadt.backends.native.frame import RAISED, Frame
from stadt.ir import types
from stadt.ir.types import Record, Scalar, Type

LARGEST_INTEGER = 1 << 56  # sums of a few of these cannot overflow, so only products and carried sums are checked
_FIRST_OBJECT = 1 << 62


def is_large(number: Expr) -> Expr:
    return (number > LARGEST_INTEGER) | (number < -LARGEST_INTEGER)


def is_object(number: Expr) -> Expr:
    return unary("abs", number) >= _FIRST_OBJECT


def standing_for(reference: Expr, is_negative: Expr) -> Expr:
    size = binary("floordiv", converted(reference, INTEGER), 8) + _FIRST_OBJECT
    return select(is_negative, -size, size)


@contextmanager
def when_object(frame: Frame, number: Expr) -> Iterator[Expr]:
    """Gives the object, with the interpreter's lock held."""
    with frame.when(is_object(number), is_rare=True):
        frame.do("stadt.hold", frame.state)
        yield frame.evaluate(converted((unary("abs", number) - _FIRST_OBJECT) * 8, ADDRESS))


def has_big(frame: Frame, found: Any) -> bool:
    if type(found) is tuple:
        return any(has_big(frame, item) for item in found)
    return isinstance(found, Expr) and found in frame.big


def _raised_by_conversion(dtype: Dtype) -> BaseException:
    return OverflowError(f"int too large to convert to {'float' if dtype == FLOAT else 'C long'}")


def as_machine_number(frame: Frame, found: Any, dtype: Dtype) -> Any:
    """With each big int as a float64 or an int64. It raises where NumPy would."""
    if not has_big(frame, found):
        return found
    if type(found) is tuple:
        return tuple(as_machine_number(frame, item, dtype) for item in found)
    result = frame.evaluate(converted(found, dtype), is_mutable=True)
    with when_object(frame, found) as reference:
        reader = "PyLong_AsDouble" if dtype == FLOAT else "PyLong_AsLongLong"
        frame.assign(result, frame.call(reader, reference, returns=dtype))
        has_failed = frame.call("PyErr_Occurred").differs(0)
        frame.do("PyErr_Clear")
        frame.fail_if(has_failed, lambda: _raised_by_conversion(dtype))
    return frame.evaluate(result)


def fitted_to(frame: Frame, found: Any, type_: Type) -> Any:
    """Only a variable that is always a Python int can be big."""
    if not has_big(frame, found) or types.class_of(type_) is int:
        return found
    if isinstance(type_, Record):
        return tuple(fitted_to(frame, *pair) for pair in zip(found, type_.items))
    return as_machine_number(frame, found, INTEGER if isinstance(type_, Scalar) and types.is_integer(type_) else FLOAT)


def keep_for_next_step(frame: Frame, numbers: Iterable[Expr]) -> None:
    """An object lives only until the line that made it runs again, and these must outlast that."""
    big = [number for number in numbers if number in frame.big]
    for number in big:
        with when_object(frame, number) as reference:
            frame.do("Py_IncRef", reference)
    for number in big:
        with when_object(frame, number) as reference:
            frame.do("stadt.keep", frame.new_slot(), reference)


def keep_for_reverse_pass(frame: Frame, numbers: Iterable[Expr]) -> None:
    for number in (number for number in numbers if number in frame.big):
        with when_object(frame, number) as reference:
            status = frame.call("stadt.remember", frame.state, frame.kept, reference, returns=INTEGER)
            frame.add(Fail(status.differs(0), RAISED))
