"""Members of enums, and other subclasses of `int` and `float` that keep their arithmetic, as plain numbers."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Effect, Value, constant
from stadt.ir.types import Const, Instance, Record, Unknown
from stadt.rules.objects import AUGMENTED, BINARY_METHODS
from stadt.specialise.calls.operands import package_of
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import HasType

_LOGIC = (operator.and_, operator.or_, operator.xor, operator.iand, operator.ior, operator.ixor)
_ORDER = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_OPERATORS = {*BINARY_METHODS, *AUGMENTED, *_ORDER, operator.neg, operator.pos, abs, float, int, range} - {*_LOGIC}
_HOOKS = (
    *(name for function, names in BINARY_METHODS.items() if function not in _LOGIC for name in names),
    *(name for function, (name, _) in AUGMENTED.items() if function not in _LOGIC),
    *(f"__{name}__" for name in "lt le gt ge eq ne neg pos abs float int index array_ufunc".split()),  # noqa: SIM905
    "real",
)


def _base_of(value: Value) -> type | None:
    """`int` or `float`, if `value` is of a subclass that computes as they do."""
    cls = value.type.cls if isinstance(value.type, Instance) else None
    if cls is None or not issubclass(cls, (int, float)) or issubclass(cls, np.generic):
        return None
    base = int if issubclass(cls, int) else float
    return base if all(getattr(cls, name, None) is getattr(base, name, None) for name in _HOOKS) else None


def plain(s: Context, value: Value) -> Value:
    """`value` with Python's own numbers in place of such ones, also inside a tuple or slice."""
    if isinstance(value.type, Record) and not types.is_inert(value.type) and value.type.cls in (tuple, slice):
        if not any(_base_of(Value(item)) or isinstance(item, Record) for item in value.type.items):
            return value
        parts = _parts(s, value)
        converted = [plain(s, part) for part in parts]
        return value if converted == parts else s.record(converted, value.type.cls)
    base = _base_of(value)
    if base is None:
        return value
    if value in s.witnesses.seen:
        return s.witnesses.attribute(value, "real", s.location)
    return s.emit(getattr, [value, constant("real")], Effect.LOOKUP, types.scalar(base))


def _parts(s: Context, record: Value) -> list[Value]:
    if record in s.virtuals or types.class_of(record.type) is tuple:
        return s.bounds(record) if record in s.virtuals else s.items(record) or []
    names = ("start", "stop", "step")
    return [s.witnesses.attribute(record, name, s.location) for name in names if record in s.witnesses.seen]


def as_operand(s: Context, value: Value) -> Value:
    """To NumPy such a number is a 64-bit one, which does not adopt a narrower dtype as Python's would."""
    base = _base_of(value)
    return value if base is None else s.apply(np.int64 if base is int else np.float64, plain(s, value))


def operands(s: Context, function: Any, args: Sequence[Value]) -> Sequence[Value]:
    """The arguments of a function that has a rule, as it would read them."""
    if not any(_base_of(value) for value in args):
        return args
    package = package_of(function)
    if function in _OPERATORS:
        if not all(types.is_numeric(value.type) or _base_of(value) for value in args):
            return args
        classes = {types.class_of(value.type) for value in args if types.is_numeric(value.type)}
        package = "math" if classes <= {bool, int, float, complex} else "numpy"
    elif any(isinstance(value.type, Unknown) for value in args):
        return args
    if package in ("numpy", "scipy"):
        return [as_operand(s, value) for value in args]
    return [plain(s, value) for value in args] if package in ("math", "cmath") else args


def same_member(s: Context, a: Value, b: Value) -> bool | None:
    """Whether two members of one enum are the same, at the price of compiling again for others."""
    first, second = s.witnesses.seen.get(a), s.witnesses.seen.get(b)
    if not (first and second and s.options.reads_arguments) or type(first.value) is not type(second.value):
        return None
    if not isinstance(first.value, enum.Enum) or isinstance(type(first.value).__eq__, FunctionType):
        return None
    for witness in (first, second):
        s.witnesses.assume(HasType(witness.path, Const(witness.value)))
    return first.value is second.value
