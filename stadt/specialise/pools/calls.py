"""Resolves the calls on choices and on containers in pools, and those that no other form of a container can serve."""

from __future__ import annotations

import heapq
import inspect
import operator
from collections import deque
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import UNKNOWN, Instance, Record
from stadt.rules import objects, references
from stadt.rules.standard import pooled
from stadt.runtime import language, structure
from stadt.runtime.pools.forms import DICTS, SEQUENCES, Misfit, Part
from stadt.runtime.transactions import abandon
from stadt.specialise.builder import Keywords
from stadt.specialise.calls.operands import package_of
from stadt.specialise.context import Context
from stadt.specialise.heap import containers, layouts, packed_lists
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.pools import choices, columns, comparisons, filling
from stadt.specialise.pools.makers import maker_for
from stadt.specialise.pools.methods import CHANGING, HANDLERS
from stadt.specialise.pools.sequences import Sequence as Items

# Each of these looks at so many of its arguments, and only keeps the others.
_KEEPING: dict[Any, int] = {
    **dict.fromkeys([language.make_tuple, language.make_list, language.make_function, language.hand_over], 0),
    **dict.fromkeys([language.store_cell, list.append, deque.append, deque.appendleft, heapq.heappush], 1),
    **dict.fromkeys([setattr, object.__setattr__, language.store_global, dict.get, list.insert], 2),
}
_TAKING_NONE = (
    operator.is_,
    operator.is_not,
    operator.eq,
    operator.ne,
    operator.not_,
    bool,
    isinstance,
    type,
    hasattr,
    slice,
    language.is_in,
)
_MOST_AXES = 4
_STORES = (setattr, object.__setattr__, operator.setitem, list.append)


def _handled(s: Context, function: Any, args: Sequence[Value], keywords: Keywords, is_held: bool) -> Value | None:
    for classes, subject, handler in HANDLERS.get(function, ()):
        if subject >= len(args) or types.class_of(args[subject].type) not in classes:
            continue
        value = args[subject]
        is_fit = (
            choices.is_held(s, value) if is_held else isinstance(value.type, Record) or filling.can_be_pooled(s, value)
        )
        if is_fit and run_quietly(inspect.signature(handler).bind, [s, *args], keywords) is not FAILED:
            return handler(s, *args, **keywords)
    return None


def _may_take_none(callee: Value, position: int) -> bool:
    """Trying a call that must fail could make its other arguments real."""
    function = callee.constant if callee.is_constant else None
    is_option = position > 1 and function not in (list.extend, *objects.BINARY_METHODS, *objects.AUGMENTED)
    return is_option or function in _TAKING_NONE


def on_choice(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords, looked_at: int) -> Value | None:
    """The call, for each option of the first choice that it looks at. An option that cannot be typed is left out."""
    values = [callee, *args[:looked_at], *(keywords.values() if looked_at else ())]
    choice = next((value for value in values if choices.is_choice(s, value)), None)
    if choice is None:
        return None
    is_typed = False

    def with_option(option: Value) -> Value:
        nonlocal is_typed
        own, start = [option if value is choice else value for value in (callee, *args)], len(s.scope.operations)
        is_absent = option.holds(None) or option.holds(language.MISSING)
        if is_absent and not _may_take_none(callee, own.index(option) if option in own else len(own)):
            return s.apply(abandon)
        result = s.resolve(own[0], own[1:], {name: option if v is choice else v for name, v in keywords.items()})
        is_unknown = result is not None and result.type == UNKNOWN and result not in s.pools.held
        is_dynamic = is_unknown or (is_absent and not s.speculation.is_repeatable(s.scope.operations[start:]))
        if result is None or (is_dynamic and callee.is_constant):
            return s.apply(abandon)
        is_typed = True
        return result

    result = choices.split(s, choice, with_option)
    if not is_typed:
        raise Misfit
    return result


def _looked_at(function: Any, args: Sequence[Value]) -> int:
    if function is operator.setitem and args and types.class_of(args[0].type) in (*CHANGING, *DICTS):
        return 2
    if function in _KEEPING:
        return _KEEPING[function]
    is_made = isinstance(function, type) and (
        structure.is_plain_class(function) or references.is_record_class(function)
    )
    is_inlined = type(function) is FunctionType and function not in containers.HANDLERS and function not in HANDLERS
    return 0 if (is_made or is_inlined) and not rules.has_rule(function) else len(args)


def _for_numpy(s: Context, value: Value) -> Value:
    """A list in a pool as a packed one, which is how NumPy's functions read lists."""
    if packed_lists.is_packed(s, value) and not packed_lists.has_typed_array(s, value) and not s.scope.raised:
        columns.require(s, value)  # NumPy would make a vector of floats of an empty one
        s.hold(value, layouts.as_filled(s.virtuals[value].contents))
    if not choices.is_held(s, value) or types.class_of(value.type) not in SEQUENCES:
        return value
    if s.frame.running.count(pooled.as_arrays.__code__) > _MOST_AXES:  # a pool's lists may hold lists of that pool
        raise Misfit
    recursions, s.pools.recursions = s.pools.recursions, {}  # no call of one can come between the list's uses
    packed = Items.of(s, value).as_packed() or s.inline_rule(pooled.as_arrays, [value], {}) or value
    s.pools.recursions = recursions
    return packed


def before(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """Ahead of the ways for virtual and real objects."""
    result = comparisons.is_none(s, function, args)
    if result := result or on_choice(s, constant(function), args, keywords, _looked_at(function, args)):
        return result
    if function in comparisons.COMPARISONS and len(args) == 2 and not s.fold(function, args, {}):
        return comparisons.resolve(s, function, *args)
    if s.pools.recursions and function in _STORES and args[0] in s.witnesses.seen and (parts := s.pool(args[0], None)):
        _take_over(s, parts.only.pool)
    if result := _handled(s, function, args, keywords, is_held=True):
        return result
    is_numpy = rules.has_rule(function) and package_of(function) in ("numpy", "scipy")
    if is_numpy and (packed := [_for_numpy(s, value) for value in args]) != list(args):
        return s.call(constant(function), packed, keywords)
    return None


def _take_over(s: Context, pool: Any) -> None:
    """A recursion carries no variables, so what it changes must be in a pool from the start."""
    if not pool.is_written:
        pool.written_keys.add(Part.OBJECT)
        s.pools.schema.is_stale = True


def after(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """When those have failed."""
    if function is operator.not_ and len(args) == 1 and isinstance(args[0].type, Instance):
        truth = s.resolve(constant(bool), args, {})
        return truth and s.apply(operator.not_, truth)
    maker = maker_for(function)
    if maker and run_quietly(inspect.signature(maker).bind, [s, *args], keywords) is not FAILED:
        return maker(s, *args, **keywords)
    return _handled(s, function, args, keywords, is_held=False)
