"""Resolves calls on numbers and arrays to primitives."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import UNKNOWN, Array, Const, Dimension, Instance, Record, Scalar, Size, Type, Unknown
from stadt.ops.record import op_for
from stadt.rules import conversions, objects
from stadt.rules.contiguity import gives_new_parts
from stadt.rules.kinds import Constant, Elementwise, General, Linear, Memory, Primitive, Shape, Static
from stadt.rules.objects import AUGMENTED
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import add_into, subtract_from
from stadt.specialise import inference
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import devices, enumerations, subscripts
from stadt.specialise.context import Context
from stadt.specialise.heap import packed_lists

_EFFECTS = {Memory.NEW: Effect.PURE, Memory.VIEW: Effect.VIEW, Memory.EITHER: Effect.MAYBE_VIEW}


@functools.cache
def _signature(rule: Any, skipped: int) -> inspect.Signature:
    signature = inspect.signature(rule)
    return signature.replace(parameters=list(signature.parameters.values())[skipped:])


def bind_rule(
    rule: Elementwise | Linear | General, args: Sequence[Value], keywords: Keywords
) -> inspect.BoundArguments | None:
    match rule:
        case Elementwise():
            signature = _signature(rule.products, 2)
        case Linear():
            signature = _signature(rule.transposes, 1)
        case General():
            signature = _signature(rule.pullback, 2)
    bound = inference.run_quietly(signature.bind, args, keywords)
    return None if bound is inference.FAILED else bound


def operand_count(rule: Elementwise | Linear | General, argument_count: int) -> int:
    return argument_count if isinstance(rule, Elementwise) or rule.operands is None else rule.operands


def is_sequence(value: Value) -> bool:
    cls = types.class_of(value.type)
    return cls is not None and issubclass(cls, (list, tuple, range))


def as_array(s: Context, value: Value) -> Value:
    """A list or tuple as the array that NumPy would make of it. Its type is unknown if its contents are."""
    if not is_sequence(value):
        return value
    if types.class_of(value.type) is range:
        return s.emit(np.array, [value], Effect.PURE, Array(np.dtype(int), (types.new_size(),)))
    if joined := packed_lists.as_array(s, value):
        return joined
    items = s.items(value)
    if items is not None:
        rows = [as_array(s, enumerations.as_operand(s, item)) for item in items]
        if all(types.is_numeric(row.type) for row in rows):
            if not rows:
                return s.apply(np.zeros, 0)
            packed = inference.result_type(conversions.pack, Shape.STACKED, [_one_class(row.type) for row in rows], ())
            if _dtype_is_certain(rows):
                return s.emit(conversions.pack, rows, Effect.PURE, packed)
            return s.emit(conversions.pack, rows, Effect.PURE)
    if not s.frame.must_resolve:
        return value
    return s.inline_rule(conversions.array_from, [value], {}) or value


def _one_class(type_: Type) -> Type:
    return types.scalar(types.dtype_of(type_).type) if isinstance(type_, Scalar) else type_


def _dtype_is_certain(rows: list[Value]) -> bool:
    """Whether the widest and the narrowest class that each item may have give one dtype."""
    options = [
        [np.dtype(c) for c in t.classes] if isinstance(t := types.widen(row.type), Scalar) else [types.dtype_of(t)]
        for row in rows
    ]
    floor = np.result_type(*{dtypes[0] for dtypes in options if len(set(dtypes)) == 1} or {np.dtype(bool)})
    return len({np.promote_types(floor, dtype) for dtypes in options for dtype in dtypes}) == 1


def _option(s: Context, name: str, value: Value) -> Value:
    """An argument that is not an operand, in a form that cannot change before the reverse pass."""
    value = enumerations.plain(s, value)
    if "ax" in name or types.class_of(value.type) in (str, bool):
        value = s.pin(value)
    is_settled = types.is_inert(value.type) and ("ax" not in name or value not in s.witnesses.seen)
    if not is_sequence(value) or is_settled:
        return value
    items = s.items(value)
    is_list = types.class_of(value.type) is list
    if items is None:
        return s.apply(tuple, value) if is_list and name not in ("", "dtype") else value
    return value if is_list and _names_fields(s, items) else s.record([_option(s, name, item) for item in items])


def _names_fields(s: Context, items: list[Value]) -> bool:
    """A list of fields is a dtype, and a tuple of them is not."""
    return any(types.class_of(part.type) is str for item in items for part in s.items(item) or ())


def given_shape(s: Context, value: Value) -> tuple[Dimension, ...]:
    def length(item: Value, type_: Type) -> Dimension:
        if isinstance(type_, Const):
            return int(type_.value) if types.is_integer(type_) and type_.value >= 0 else types.new_size()
        return type_.size if isinstance(type_, Scalar) and type_.size else Size(item)

    if not isinstance(value.type, Record):
        return (length(value, value.type),)
    return tuple(length(item, item.type) for item in s.items(value) or ())


def _primitive(
    s: Context, function: Any, rule: Elementwise | Linear | General, args: Sequence[Value], keywords: Keywords
) -> Value | None:
    bound = bind_rule(rule, args, keywords)
    if bound is None:
        return None
    count = operand_count(rule, len(bound.args))
    args, keywords = (args, keywords) if len(args) >= count else (bound.args, bound.kwargs)
    operands = list(args[:count])
    if any(map(is_sequence, operands)):
        is_python = getattr(function, "__module__", None) in ("builtins", "_operator", "math", "cmath")
        if is_python and not any(isinstance(v.type, Array) or _is_numpy_float(v.type) for v in operands):
            return None
        converted = [as_array(s, operand) for operand in operands]
        if any(map(is_sequence, converted)):
            return None
        if function is np.array and len(args) == 1 and not keywords:
            return converted[0]
        return s.call(constant(function), [*converted, *args[count:]], keywords)
    names = [*[*bound.arguments][: len(args)], *[""] * len(args)]
    options = [_option(s, name, value) for name, value in zip(names[count:], args[count:])]
    named = {name: _option(s, name, value) for name, value in keywords.items()}
    values = [*operands, *options, *named.values()]
    known = all(types.is_numeric(v.type) for v in operands) and not any(isinstance(v.type, Unknown) for v in values)
    effect = _EFFECTS[rule.memory] if isinstance(rule, Linear) else Effect.PURE
    if not known:
        return s.emit(function, [*operands, *options], effect, UNKNOWN, named) if s.trusted else None
    how = Shape.BROADCAST if isinstance(rule, Elementwise) else rule.shape
    position = [*names[: len(args)], *named].index("shape") if how is Shape.GIVEN else None
    return _emit(s, function, how, effect, [*operands, *options], named, position)


def _is_numeric_dtype(s: Context, value: Value) -> bool:
    given = s.frozen(s.pin(value))
    dtype = given if given is inference.FAILED else inference.run_quietly(np.dtype, [given], {})
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def _makes_other_data(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> bool:
    """Whether the call makes an array of records or strings, which is no cast of an array of numbers."""
    dtype = keywords.get("dtype") or (args[1] if len(args) > 1 else NONE)
    is_maker = function in (np.array, np.asarray, np.asanyarray)
    return is_maker and (is_sequence(dtype) or (s.pin(dtype).is_constant and not _is_numeric_dtype(s, dtype)))


def _is_length(type_: Type) -> bool:
    return isinstance(type_, Scalar) and type_.size is not None


def _is_numpy_float(type_: Type) -> bool:
    return isinstance(type_, Scalar) and all(issubclass(cls, np.inexact) for cls in type_.classes)


def _emit(
    s: Context, function: Any, how: Shape, effect: Effect, args: list[Value], named: Keywords, position: int | None
) -> Value:
    values = [*args, *named.values()]
    given = None if position is None else (position, given_shape(s, values[position]))
    type_ = inference.result_type(function, how, [value.type for value in values], tuple(named), given)
    if function is not fresh and not isinstance(type_, Array) and (folded := s.fold(function, args, named)):
        return folded
    if types.class_of(type_) is np.ndarray and not isinstance(type_, Array):
        return s.generic(constant(function), args, named)  # objects or strings would hide the numbers
    if function is operator.pow and type_ == types.INT and not (args[1].is_constant or _is_length(args[1].type)):
        type_ = types.scalar(int, float)  # a negative exponent makes a float
    if function is operator.pow and not s.trusted:
        _require_real_power(s, *args)
    if isinstance(type_, Scalar) or not (args and isinstance(args[0].type, Array)):
        effect = Effect.PURE
    result = s.emit(function, args, effect, type_, named)
    return _taken_apart(s, result) if isinstance(type_, Record) and gives_new_parts(function) else result


def _taken_apart(s: Context, record: Value) -> Value:
    """A constant's tuple of new arrays and numbers, whose parts then need no lookup."""
    assert isinstance(record.type, Record)
    if s.trusted or not all(map(types.is_numeric, record.type.items)) or types.is_inert(record.type):
        return record
    parts = [s.emit(operator.getitem, [record, constant(k)], Effect.PURE, t) for k, t in enumerate(record.type.items)]
    return s.record(parts, record.type.cls)


def _require_real_power(s: Context, base: Value, exponent: Value) -> None:
    """Python makes `(-8.0) ** 0.5` complex. Typing every power so would cost all code that never does it."""
    left, right = types.widen(base.type), types.widen(exponent.type)
    if not (isinstance(left, Scalar) and isinstance(right, Scalar)) or left.size or float not in right.classes:
        return
    if left.classes.isdisjoint({int, float}) or (exponent.is_constant and not exponent.constant % 1):
        return
    if "c" not in types.kinds_of(left) | types.kinds_of(right):
        s.inline_rule(objects.require_real_power, [base, exponent], {})


def _size_value(s: Context, function: Any, array: Value) -> Value:
    lengths = [Const(n) if isinstance(n, int) else Scalar(frozenset({int}), n) for n in types.shape_of(array.type)]
    type_ = lengths[0] if function is len else Record(tuple, tuple(lengths))
    if all(isinstance(length, Const) for length in (lengths[:1] if function is len else lengths)):
        return s.lift(types.shape_of(array.type)[0] if function is len else types.shape_of(array.type))
    return s.emit(function, [same_shaped(s, array)], Effect.PURE, type_)


def same_shaped(s: Context, array: Value) -> Value:
    """The earliest value certain to have this shape, so that asking for it keeps no later one alive."""
    while (call := s.definitions.get(array)) is not None and call.effect is Effect.PURE:
        shape = types.shape_of(array.type)
        broadcasts = isinstance(rules.primitive_for(call.function), Elementwise)
        operands = (v for v in call.arguments if isinstance(v.type, Array))
        found = next(
            (
                v
                for v in operands
                if types.shape_of(v.type) == shape or (broadcasts and types.fills(types.shape_of(v.type), shape))
            ),
            None,
        )
        if found is None:
            break
        array = found
    return array


def _constant(s: Context, function: Any, rule: Constant, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if rule.shape is Shape.BROADCAST and any(isinstance(v.type, Array) for v in args):
        args = [as_array(s, value) for value in args]
    count = 0 if s.frame.must_resolve else op_for(function).array_arguments
    args = [*(as_array(s, value) for value in args[:count]), *args[count:]]
    is_measurable = len(args) == 1 and types.is_numeric(args[0].type)
    if is_measurable and (function is np.shape or (function is len and types.shape_of(args[0].type))):
        return _size_value(s, function, args[0])
    if function is range and args and all(types.is_integer(value.type) for value in args):
        return s.fold(range, args, {}) or s.emit(range, args, Effect.PURE, Instance(range))
    is_python = getattr(function, "__module__", None) in ("builtins", "_operator")
    options = [value if is_python else _option(s, "", value) for value in args]
    named = {name: _option(s, name, value) for name, value in keywords.items()}
    plain = [types.is_numeric(v.type) or types.is_inert(v.type) for v in (*options, *named.values())]
    if not all(plain):
        if s.trusted:
            return s.emit(function, options, Effect.PURE, UNKNOWN, named)
        containers = all(fine or is_sequence(v) for fine, v in zip(plain, (*options, *named.values())))
        return s.emit(function, options, Effect.LOOKUP, UNKNOWN, named) if containers and not is_python else None
    position = None
    if rule.shape is Shape.GIVEN:
        position = 0 if options else [*named, "shape"].index("shape") % max(len(named), 1)
    if function is np.size and len(options) == 1:
        options = [same_shaped(s, options[0])]
    how = Shape.RANK if rule.shape is Shape.AXES and ("shape" in named or len(options) > 4) else rule.shape
    return _emit(s, function, how, Effect.PURE, options, named, position if options or named else None)


def _as_records(s: Context, value: Value) -> Value:
    """Nested lists in a form that can be sampled."""
    items = s.items(value) if types.class_of(value.type) is list else None
    return value if items is None else s.record([_as_records(s, item) for item in items])


def _static(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    values = [s.pin(v) if types.class_of(v.type) is str else v for v in (*args, *keywords.values())]
    values = [_as_records(s, value) for value in values]
    first, second = (
        inference.sample_results(function, [value.type for value in values], tuple(keywords), other=other)
        for other in (False, True)
    )
    results = (
        second
        if all(s.frozen(value) is not inference.FAILED for value in values)
        else first and second and first + second
    )
    if results and all(result is results[0] or Const(result) == Const(results[0]) for result in results):
        return constant(results[0])
    type_ = functools.reduce(types.join, map(types.type_of, results)) if results else UNKNOWN
    return s.emit(function, args, Effect.PURE if results or s.trusted else Effect.OBSERVE, type_, keywords)


def _with_output(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """`f(..., out=a)` is `a[...] = f(...)`."""
    named = dict(keywords)
    is_ufunc = isinstance(function, np.ufunc)
    if is_ufunc and len(args) == function.nin + 1:
        named["out"], args = args[-1], args[:-1]
    out = named.pop("out")
    if out.holds(None):
        return s.resolve(constant(function), args, named)
    if out.holds(...):
        result = s.resolve(constant(function), args, named)
        return result and s.apply(np.asarray, result)
    if isinstance(out.type, Record) and len(out.type.items) == 1:
        out = s.apply(operator.getitem, out, 0)
    mask = named.pop("where", None) if is_ufunc else None
    typed = isinstance(out.type, Array) and (mask is None or types.is_numeric(mask.type))
    result = s.resolve(constant(function), args, named) if typed and s.are_transparent(args) else None
    if result is None or (types.is_numeric(result.type) and not _can_store(result, out)):
        return None
    s.apply(operator.setitem, out, ..., result if mask is None else s.apply(np.where, mask, result, out))
    return out


def _can_store(value: Value, target: Value) -> bool:
    return bool(np.can_cast(types.dtype_of(value.type), types.dtype_of(target.type), "same_kind"))


def _augmented(s: Context, function: Any, target: Value, value: Value) -> Value | None:
    plain = AUGMENTED[function][1]
    if not isinstance(target.type, Array) or devices.stands_for_number(s, target):
        return s.resolve(constant(plain), [target, value], {})
    value = as_array(s, value)
    if isinstance(value.type, Unknown) and s.frame.must_resolve:
        return s.generic(constant(function), [target, value], {})
    if not types.is_numeric(value.type):
        return None
    if function in (operator.iadd, operator.isub):
        s.emit(add_into if function is operator.iadd else subtract_from, [target, value], Effect.WRITE, NONE.type)
        return target
    result = s.apply(plain, target, value)
    if not types.is_numeric(result.type) or not _can_store(result, target):
        return s.emit(function, [target, value], Effect.MOVE)  # NumPy raises
    s.apply(operator.setitem, target, ..., result)
    return target


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    rule: Primitive | None = rules.primitive_for(function)
    if rule is None and rules.composite_for(function) is None:
        if function in AUGMENTED and len(args) == 2 and types.is_numeric(args[0].type):
            return _augmented(s, function, *args)
        return None
    is_mapped = [types.class_of(value.type) is np.memmap for value in args]
    if any(is_mapped) and isinstance(rule, (Elementwise, Linear, General)):  # a file's array, with nothing added
        plain = [s.emit(np.asarray, [v], Effect.LOOKUP) if mapped else v for v, mapped in zip(args, is_mapped)]
        return s.generic(constant(function), plain, keywords)
    if any(value.holds(object) for value in (*args, *keywords.values())) or _makes_other_data(
        s, function, args, keywords
    ):
        return s.generic(constant(function), args, keywords)
    if "out" in keywords or (isinstance(function, np.ufunc) and function.nout == 1 and len(args) == function.nin + 1):
        return _with_output(s, function, args, keywords)
    if function is operator.getitem:
        return subscripts.read(s, *args) if len(args) == 2 else None
    match rule:
        case None:
            return None
        case Constant():
            return _constant(s, function, rule, args, keywords)
        case Static():
            return _static(s, function, args, keywords)
        case Elementwise() | Linear() | General():
            return _primitive(s, function, rule, args, keywords)
    return subscripts.write(s, function, args)
