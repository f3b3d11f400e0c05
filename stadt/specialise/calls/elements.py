"""Resolves a dispatched call on a plain array whose elements are objects or records, or a call that makes one."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import Const, Instance
from stadt.rules import objects
from stadt.rules.arrays import object_arrays, records
from stadt.rules.arrays.object_arrays import ON_OBJECTS
from stadt.rules.arrays.subclasses import UFUNCS, source_of
from stadt.runtime.subclasses import operands_in
from stadt.specialise.builder import Keywords
from stadt.specialise.calls.operands import package_of
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import Attribute, HasType
from stadt.specialise.inference import run_quietly


def _named(names: str, *owners: Any) -> frozenset[Any]:
    return frozenset(getattr(owner, name) for owner in owners for name in names.split() if hasattr(owner, name))


_CONVERTING = _named("array asarray asanyarray astype copy __copy__", np, np.ndarray, np.generic) | {np.void.copy}
_JOINING = _named("concatenate stack vstack hstack", np)
_REARRANGING = _named(
    "reshape ravel flatten transpose swapaxes moveaxis squeeze expand_dims broadcast_to diagonal"
    " take take_along_axis repeat tile roll flip append delete where",
    np,
    np.ndarray,
)
_ON_OBJECTS: dict[Any, Any] = {
    operator.setitem: object_arrays.assign,
    np.nditer: object_arrays.iterator_over,
    np.ndarray.fill: object_arrays.fill,
    np.ndarray.sort: object_arrays.sort,
    np.ndarray.__deepcopy__: object_arrays.deep_copy,
    **dict.fromkeys((np.dot, np.ndarray.dot, np.matmul, operator.matmul), object_arrays.product),
}
_FOLDING = {np.ufunc.reduce: object_arrays.reduced, np.ufunc.accumulate: object_arrays.accumulated}
_ON_RECORDS: dict[Any, Any] = {
    **dict.fromkeys((operator.getitem, np.void.__getitem__), records.subscript),
    **dict.fromkeys((operator.setitem, np.void.__setitem__), records.assign),
    **dict.fromkeys((np.ndarray.tolist, np.void.tolist, np.void.item), records.as_python),
    **dict.fromkeys((np.ndarray.getfield, np.void.getfield), records.read_field_at),
    **dict.fromkeys((np.ndarray.setfield, np.void.setfield), records.write_field_at),
    np.sort: records.sort,
    np.ndarray.sort: records.sort_in_place,
    np.ndarray.view: records.view,
}
_OPERATORS = {getattr(operator, f"__{name}__"): ufunc for name, ufunc in UFUNCS.items() if ufunc in ON_OBJECTS}
_OPERATORS[abs] = np.absolute


def _kind(s: Context, value: Value) -> str | None:
    """NumPy's code for the elements of an array that is not numeric, or of the first such array in a list."""
    cls, witness = types.class_of(value.type) or object, s.witnesses.seen.get(value)
    if witness is None or issubclass(cls, np.void):
        return "V" if issubclass(cls, np.void) else None
    if value.type == Instance(np.ndarray):
        kind: str = witness.value.dtype.kind
        s.witnesses.assume(HasType(Attribute(Attribute(witness.path, "dtype"), "kind"), Const(kind)))
        return kind
    for position, item in enumerate(witness.value if cls in (list, tuple) else ()):
        if type(item) is not float and any(map(_has_other_elements, operands_in([item]))):
            s.witnesses.keys(value)
            return _kind(s, s.witnesses.item(value, position, operator.getitem, s.location))
    return None


def _has_other_elements(value: Any) -> bool:
    return issubclass(type(value), (np.ndarray, np.void)) and value.dtype.kind in "OV"


def _kind_asked_for(s: Context, dtype: Value | None) -> str | None:
    """A dtype that is not a constant is a list, tuple or dict of fields."""
    if dtype is None or dtype.holds(None):
        return None
    if types.class_of(dtype.type) in (list, tuple, dict):
        return "V"
    made = run_quietly(np.dtype, [s.frozen(s.pin(dtype))], {}) if s.pin(dtype).is_constant else None
    return made.kind if isinstance(made, np.dtype) else None


def _converted(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    takes_dtype = "copy" not in function.__name__
    dtype = keywords.get("dtype") or (args[1] if len(args) > 1 and takes_dtype else None)
    given, wanted = _kind(s, args[0]), _kind_asked_for(s, dtype)
    if (wanted or given) == "V":
        return s.inline_rule(records.converted, [constant(function), *args], keywords)
    if (wanted or given) == "O":
        return s.inline_rule(object_arrays.converted, [constant(function), *args], keywords)
    is_plain_cast = dtype and len(args) + len(keywords.keys() - {"copy"}) == 2 and args[0].type == Instance(np.ndarray)
    if given == "O" and wanted in ("f", "c") and dtype and is_plain_cast:
        return s.inline_rule(object_arrays.as_numbers, [args[0], dtype], {})
    return None


def _takes_part(value: Value) -> bool:
    """Whether an operator treats this as an operand of a ufunc, and does not ask it first."""
    cls = types.class_of(value.type) or object
    is_array = issubclass(cls, (np.ndarray, np.generic))
    return is_array or not (hasattr(cls, "__array_ufunc__") or hasattr(cls, "__array_priority__"))


def _on_objects(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if function is operator.setitem and types.is_inexact(args[0].type):
        return s.inline_rule(object_arrays.assign_to_numbers, args, {})
    if function in (operator.getitem, operator.setitem) and _kind(s, args[0]) != "O":
        return None
    if function is operator.getitem:
        return s.move(function, args, keywords)
    if function in _ON_OBJECTS:
        return s.inline_rule(_ON_OBJECTS[function], args, keywords)
    if function in objects.AUGMENTED and isinstance(args[0].type, (types.Array, Instance)):
        is_array = types.class_of(args[0].type) is np.ndarray
        return _on_objects(s, objects.AUGMENTED[function][1], args, {"out": args[0]}) if is_array else None
    if function in _OPERATORS and len(args) == 2 and not _is_built_in(args[0]):
        return None  # its own method comes first
    ufunc = _OPERATORS.get(function, function)
    if ufunc in ON_OBJECTS and len(args) == ufunc.nin and all(map(_takes_part, args)):
        return s.inline_rule(object_arrays.elementwise, [constant(ON_OBJECTS[ufunc]), *args], keywords)
    if function in _FOLDING and args[0].is_constant and args[0].constant in ON_OBJECTS:
        return s.inline_rule(_FOLDING[function], [constant(ON_OBJECTS[args[0].constant]), *args], keywords)
    if function in _JOINING:
        return s.inline_rule(object_arrays.joined, [constant(function), *args], keywords)
    if function in _REARRANGING or function in (np.ndarray.tolist, np.ndarray.item, np.ndarray.view):
        return s.inline_rule(object_arrays.rearranged, [constant(function), *args], keywords)
    source = source_of(function)
    return source and s.resolve(constant(source), args, keywords)


def _is_built_in(value: Value) -> bool:
    return types.is_numeric(value.type) or types.class_of(value.type) in (np.ndarray, list, tuple)


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if function in _CONVERTING:
        return _converted(s, function, args, keywords) if args else None
    is_operator = function in objects.AUGMENTED or function in objects.BINARY_METHODS or function in _OPERATORS
    if is_operator or function in objects.SPECIAL_METHODS:
        classes = [types.class_of(value.type) or object for value in args[: 1 + is_operator]]
        if not any(issubclass(cls, (np.ndarray, np.void)) for cls in classes):
            return None
    elif package_of(function) != "numpy":
        return None
    kinds = {_kind(s, value) for value in args}
    if function is np.ndarray.view and len(args) == 2:
        kinds.add(_kind_asked_for(s, args[1]))
    if "V" in kinds and function in _ON_RECORDS and (function is np.ndarray.view or _kind(s, args[0]) == "V"):
        return s.inline_rule(_ON_RECORDS[function], args, keywords)
    if "V" in kinds and (function in _REARRANGING or function in _JOINING):
        return s.inline_rule(records.rearranged, [constant(function), *args], keywords)
    return _on_objects(s, function, args, keywords) if "O" in kinds else None
