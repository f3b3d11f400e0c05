"""Finds the lowering of a primitive, and holds those for tuples, ranges and lengths."""

from __future__ import annotations

import importlib
import operator
import sys
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.loops.terms import ONE, ZERO, Expr, Num, product, select
from stadt.backends.native import (  # noqa: F401
    closeness,
    contractions,
    counting,
    creation,
    formulas,
    gathering,
    integers,
    lapack,
    products,
    rearranging,
    scans,
    searching,
    special_functions,
    views,
)
from stadt.backends.native.crossing import classes_of
from stadt.backends.native.elementwise import ELEMENTWISE
from stadt.backends.native.frame import Frame
from stadt.backends.native.orders import order_of
from stadt.backends.native.ranges import Steps, checked_index, steps_between
from stadt.backends.native.registry import LOWERINGS, Lowering, as_integer, lowers, raised_by, takes_array
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.runtime import language, shadows
from stadt.runtime.marks import evaluated
from stadt.runtime.packing import class_code


def _takes_range(call: Call) -> bool:
    return types.class_of(call.arguments[0].type) is range


@lowers(language.make_tuple, slice, when=lambda call: call.function is not slice or len(call.arguments) == 3)
def _record(frame: Frame, call: Call) -> Any:
    return tuple(map(frame.concrete, call.arguments))


def is_item_of_tuple(call: Call) -> bool:
    if call.function is not operator.getitem or not isinstance(record := call.arguments[0].type, types.Record):
        return False
    index = call.arguments[1]
    is_inside = (
        index.is_constant and type(index.constant) is int and -len(record.items) <= index.constant < len(record.items)
    )
    return (
        is_inside
        and record.cls is not slice
        and types.class_of(record.items[index.constant]) is types.class_of(call.result.type)
    )


@lowers(operator.getitem, when=is_item_of_tuple, order=lambda frame, call: order_of(frame, frame.values[call.result]))
def _item(frame: Frame, call: Call) -> Any:
    return frame.get(call.arguments[0])[call.arguments[1].constant]


@lowers(range, when=lambda call: all(types.is_integer(value.type) for value in call.arguments))
def _range(frame: Frame, call: Call) -> Steps:
    bounds = [as_integer(frame, frame.get(value)) for value in call.arguments]
    return steps_between(frame, *[*[ZERO] * (len(bounds) == 1), *bounds, ONE][:3])


@lowers(shadows.reversed_range)
def _reversed(frame: Frame, call: Call) -> Steps:
    steps: Steps = frame.get(call.arguments[0])
    return Steps(steps.start + (steps.count - 1) * steps.step, -steps.step, steps.count, steps.bounds)


@lowers(operator.getitem, when=lambda call: _takes_range(call) and types.is_integer(call.arguments[1].type))
def _item_of_range(frame: Frame, call: Call) -> Expr:
    steps: Steps = frame.get(call.arguments[0])
    position = checked_index(
        frame, as_integer(frame, frame.get(call.arguments[1])), frame.greatest(steps.count, ZERO), 0
    )
    return frame.let(steps.start + position * steps.step)


@lowers(
    len,
    np.shape,
    np.size,
    when=lambda call: len(call.arguments) == 1 and (takes_array(call) or (call.function is len and _takes_range(call))),
)
def _measure(frame: Frame, call: Call) -> Any:
    if not takes_array(call):
        return frame.greatest(frame.get(call.arguments[0]).count, ZERO)
    shape = tuple(map(frame.facts.normal, frame.values[call.arguments[0]].shape))
    return shape if call.function is np.shape else shape[0] if call.function is len else product(shape)


@lowers(class_code, when=lambda call: isinstance(types.widen(call.arguments[0].type), types.Scalar))
def _class_code(frame: Frame, call: Call) -> Expr:
    [value] = call.arguments
    *others, code = (Num(class_code(cls(0))) for cls in classes_of(types.widen(value.type)))
    found: Expr = code
    for position, other in enumerate(others if value in frame.classes else ()):
        found = select(frame.classes[value].equals(position), other, found)
    return frame.let(found)


@lowers(evaluated)
def _evaluated(frame: Frame, call: Call) -> None:
    """The checks that it keeps alive were made where its arguments were defined."""


@lowers(language.require_count)
def _require_count(frame: Frame, call: Call) -> None:
    found, count = map(frame.get, call.arguments)
    if not frame.facts.are_equal(found, count):
        frame.fail_if(found.differs(count), partial(raised_by, language.require_count), found, count)


def lowering_for(call: Call) -> Lowering | None:
    """A ufunc with an elementwise rule needs no entry in the table."""
    if "stadt.rules.scipy.linalg" in sys.modules and f"{__package__}.scipy_systems" not in sys.modules:
        importlib.import_module(f"{__package__}.scipy_systems")
    return next((lowering for lowering in LOWERINGS.get(call.op) or [ELEMENTWISE] if lowering.applies(call)), None)
