"""Resolves calls of CuPy as calls of NumPy. The back end puts each where its arrays are."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Effect, Value, constant
from stadt.rules.devices import CONVERTERS, CREATORS, counterpart_of
from stadt.runtime.devices import cp, is_on_gpu, new_on_device, to_device
from stadt.runtime.origins import is_ours
from stadt.specialise.builder import Keywords
from stadt.specialise.context import Context
from stadt.specialise.heap.containers import handles


@handles(to_device)
def _to_device(s: Context, value: Value) -> Value | None:
    """These two are typed by hand, since running them on a sample would need a GPU."""
    return s.emit(to_device, [value], Effect.MAYBE_VIEW, value.type) if isinstance(value.type, types.Array) else None


@handles(new_on_device)
def _new_on_device(s: Context, value: Value) -> Value | None:
    return s.emit(new_on_device, [value], Effect.PURE, value.type) if isinstance(value.type, types.Array) else None


def has_seen_gpu(s: Context) -> bool:
    return getattr(s.ledger, "on_device", False) or any(map(_holds_gpu_array, (v.type for v in s.witnesses.seen)))


def _holds_gpu_array(type_: types.Type) -> bool:
    if isinstance(type_, types.Record):
        return any(map(_holds_gpu_array, type_.items))
    return isinstance(type_, types.Array) and type_.on_gpu


def stands_for_number(s: Context, value: Value) -> bool:
    """CuPy gives an array without axes where NumPy gives a number, which the user's `+=` would not change."""
    is_users = not s.trusted and not (s.frame.running and is_ours(s.frame.running[-1].co_filename))
    return is_users and _holds_gpu_array(value.type) and not types.shape_of(value.type)


def _is_on_gpu(s: Context, value: Value) -> bool | None:
    witness = s.witnesses.of(value)
    return None if witness is None else is_on_gpu(witness.value)


def _array_module(s: Context, args: Sequence[Value]) -> Value | None:
    """In a function that runs on the GPU, an array that it has computed counts as CuPy's."""
    if not all(types.is_numeric(value.type) for value in args):
        return None
    places = {_is_on_gpu(s, value) for value in args}
    return constant(sys.modules["cupy"] if True in places or (None in places and has_seen_gpu(s)) else np)


def _is_instance(s: Context, value: Value, wanted: Value) -> Value | None:
    options = s.frozen(wanted)
    options = options if isinstance(options, tuple) else (options,)
    if not types.is_numeric(value.type) or cp.ndarray not in options or np.ndarray in options:
        return None
    if (known := _is_on_gpu(s, value)) is not None:
        return constant(True) if known else None
    return s.emit(isinstance, [value, constant(options)], Effect.OBSERVE, types.BOOL)


def resolve(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if sys.modules.get("cupy") is None or not callee.is_constant:
        return None
    if callee.holds(isinstance) and len(args) == 2:
        return _is_instance(s, *args)
    if callee.holds(cp.get_array_module):
        return _array_module(s, args) or s.emit(callee, args, Effect.LOOKUP)
    if (counterpart := counterpart_of(callee.constant)) is None:
        return None
    is_method_of_ufunc = getattr(counterpart, "__objclass__", None) is np.ufunc and bool(args) and args[0].is_constant
    given = [constant(counterpart_of(args[0].constant)), *args[1:]] if is_method_of_ufunc else args
    if not s.are_transparent([*given, *keywords.values()]) or not (
        result := s.resolve(constant(counterpart), given, keywords)
    ):
        return s.generic(callee, args, keywords)
    name = getattr(counterpart, "__name__", "")
    name = name if getattr(np, name, None) is counterpart else ""
    if name in CREATORS or (name in CONVERTERS and not isinstance(args[0].type, types.Array)):
        return s.apply(new_on_device, result)
    return s.apply(to_device, result) if name in CONVERTERS and not _is_on_gpu(s, result) else result
