"""Compiles a solver together with the function that it is given, so that both run in the caller's kernel.

A typed solver covers the usual case only: one derivative, of a function that is typed and keeps no history. It runs in
a transaction, and gives that up on meeting anything unusual. The call is then made again through SciPy, so every error,
warning and refusal has one source.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.analysis.effects import obstacles
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Value, constant
from stadt.ir.traverse import free_values
from stadt.ir.types import Array, Instance, Record, Type, Unknown
from stadt.rules.standard.deferred import when_active
from stadt.rules.stopping import detached
from stadt.runtime import structure
from stadt.runtime.structure import LEAF
from stadt.solvers.overwriting import has_room, only_overwrites
from stadt.specialise.builder import PACKED, PENDING, Keywords, Scope
from stadt.specialise.calls import inlining
from stadt.specialise.calls.custom_rules import is_differentiated_once, set_typed_solver
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.inlined_rules import is_constant_data
from stadt.transforms.staged_modes import forward_of, seed_type
from stadt.transforms.staging import Staged, splice, stage, tentatively
from stadt.transforms.virtual_trees import Tree

_F = TypeVar("_F", bound=Callable[..., Any])
_DOUBLE = types.scalar(float, np.float64)


class Callback(NamedTuple):
    """Forms of a function from floats or arrays to one. Each call of them is a copy of its code."""

    plain: Any  # what the function captures has no derivative
    tangent: Any  # the same, also taking a tangent of the last argument, and giving a pair
    active: Any  # None if nothing that it captures can have a derivative
    storing: Any  # the function itself if it stores anything, which the other forms do not; otherwise None


def are_numbers(*values: Any) -> bool:
    return all([isinstance(value, (float, int, np.integer)) for value in values])


def number(value: Any) -> float:
    return float(detached(float(value)))


def stand_in(expansion: Callable[..., Value]) -> Value:
    def call(*args: Any) -> Any:
        raise AssertionError("this stands for code that is being compiled")

    expands(call)(expansion)
    return constant(call)


def conformed(s: Specialiser, parameters: Sequence[Value], args: Sequence[Value]) -> dict[Value, Value]:
    pairs = zip(parameters, args, strict=True)
    return {p: v if isinstance(p.type, Array) else s.apply(types.class_of(p.type), v) for p, v in pairs}


def spliced(function: Function, inputs: Sequence[Value], captured: dict[Value, Value], count: int = 1) -> Value:
    """A callable that stands for `function`, with other values in place of some that it captures."""

    def expansion(s: Specialiser, *args: Value) -> Value:
        results = splice(s, function, captured | conformed(s, inputs, args))
        return results[0] if count == 1 else s.record(results)

    return stand_in(expansion)


def _hoisted(s: Specialiser, staged: Staged) -> tuple[Staged, list[Value]]:
    """Emit what does not depend on the inputs. Also returns the captured values that may then have a derivative."""
    function, body = staged.function, staged.function.body
    aliases, invariant = Aliases(function, body.parameters), set(body.parameters).difference(staged.inputs)
    varying, rest = {value for value in invariant if not _is_constant(s, value)}, []

    def can_move(call: Call) -> bool:
        is_data = types.is_numeric(call.result.type) or types.is_inert(call.result.type)
        is_invariant = all(value in invariant or value.is_constant for value in call.arguments)
        return is_data and is_invariant and call.effect.is_droppable and not aliases.has_identity(call.result)

    for call in body.operations:
        if isinstance(call, Call) and can_move(call):
            s.append(call)
            invariant.add(call.result)
            varying.update([] if varying.isdisjoint(call.arguments) else call.results)
        else:
            rest.append(call)
    parameters = tuple(dict.fromkeys([*staged.inputs, *free_values(tuple(rest), body.yields)]))
    function = replace(function, body=replace(body, parameters=parameters, operations=tuple(rest)))
    return replace(staged, function=function), [value for value in parameters if value in varying]


def typed_like(like: Any, function: Any, *args: Any) -> Any:
    """`function(*args)`, which NumPy computes. It has no derivative, and the dtype and rank of `like`."""
    return function(*args)


@expands(typed_like)
def _left_to_numpy(s: Specialiser, like: Value, function: Value, *args: Value) -> Value:
    assert isinstance(like.type, Array)
    return s.emit(function, args, Effect.PURE, Array(like.type.dtype, tuple(types.new_size() for _ in like.type.shape)))


def _is_constant(s: Specialiser, value: Value) -> bool:
    """An array from outside may have been given a derivative since entry, unless the solver comes first."""
    comes_first = len(s.scopes) == 2 and not s.scopes[0].operations  # the second block is the solver's own
    return is_constant_data(s, value) and (comes_first or not isinstance(value.type, Array))


def staged_on(
    s: Specialiser, function: Value, examples: Sequence[Value], scope: Scope | None = None
) -> tuple[Staged, list[Value]] | None:
    """A function that gives doubles, and those of its captured values that may have a derivative."""
    inputs = [Value(types.widen(example.type)) for example in examples]
    if not all(types.kinds_of(value.type) == {"f"} and types.class_of(value.type) for value in inputs):
        return None
    trees = {k: Tree(LEAF, [value]) for k, value in enumerate(inputs)}
    staged = stage(s, function, inputs, (), trees, inputs, scope=scope)
    is_double = staged and staged.result.skeleton == LEAF and types.dtype_of(staged.outputs[0].type) == np.float64
    return _hoisted(s, staged) if staged and is_double else None


def frozen_captures(s: Specialiser, staged: Staged) -> dict[Value, Value]:
    captured = staged.function.body.parameters[len(staged.inputs) :]
    return {v: s.emit(detached, [v], Effect.PURE, v.type) for v in captured if types.is_inexact(v.type)}


def compiled(function: Any, *examples: Any) -> Any:
    """A `Callback` for arguments like these, or None if `function` is not typed or has an effect.

    It may store to lists, dicts and attributes, if no call depends on what an earlier one stored.
    """
    return None


@expands(compiled)
def _compile(s: Specialiser, function: Value, *examples: Value) -> Value:
    found = staged_on(s, function, examples, scope := Scope(rehearses=True))
    changes = s.undo_changes(scope)
    if found is None or (changes and not (has_room(s) and only_overwrites(s, function, found[0].inputs, changes))):
        return NONE
    staged, varies = found[0], any(types.is_inexact(value.type) for value in found[1])
    seed, frozen = Value(seed_type(staged.inputs[-1].type)), frozen_captures(s, staged)
    if (forward := forward_of(s, staged, {staged.inputs[-1]: seed}, 1)) is None:
        return NONE
    plain, active = (spliced(staged.function, staged.inputs, captured) for captured in (frozen, {}))
    tangent = spliced(forward, [*staged.inputs, seed], frozen, 2)
    return s.record([plain, tangent, active if varies else NONE, function if changes else NONE], Callback)


def hoisted(function: Any, *examples: Any) -> Any:
    """`function`, having computed what its arguments do not affect, or None if it is not typed or has an effect."""
    return None


@expands(hoisted)
def _hoist(s: Specialiser, function: Value, *examples: Value) -> Value:
    found = staged_on(s, function, examples)
    return NONE if found is None else spliced(found[0].function, found[0].inputs, {})


def report(cls: type, **fields: Any) -> Any:
    """One of SciPy's results, whose items are its attributes."""
    result: Any = dict.__new__(cls)
    result.update(fields)
    return result


@expands(report)
def _virtual_report(s: Specialiser, cls: Value, **fields: Value) -> Value:
    return s.virtual(structure.new_instance, Instance(cls.constant), [cls], fields)


def _begins_transaction(s: Specialiser) -> bool:
    """Unlike a store, a solver may begin one inside a transform's block, such as another solver's function."""
    speculation = s.speculation
    if speculation.is_allowed and not speculation.has_begun:
        is_repeatable = all(speculation.is_repeatable(scope.operations) for scope in s.scopes)
        speculation.has_begun = speculation.is_allowed = is_repeatable
    if speculation.has_begun:  # SciPy's solver is the handler that is left out
        speculation.skips_handlers = True
    return speculation.has_begun


def _itself(value: Any) -> Any:
    return value


def _read_like(s: Specialiser, typed: Value, fetch: Any, *args: Value) -> Value:
    """What `fetch` gives at run time, which has the form of the typed solver's result."""

    def looked_up(type_: Type) -> Value:
        found = s.emit(fetch, args, Effect.LOOKUP, type_)
        s.speculation.stores.add(found)
        return found

    if made := s.made_by(typed, structure.new_instance):
        whole = looked_up(typed.type)
        fields = {name: _read_like(s, part, getattr, whole, constant(name)) for name, part in made.entries.items()}
        return s.virtual(made.maker, typed.type, made.parts, fields)
    if isinstance(typed.type, Record):
        whole = looked_up(Instance(typed.type.cls))
        parts = enumerate(s.items(typed) or ())
        return s.record([_read_like(s, part, tuple.__getitem__, whole, constant(k)) for k, part in parts])
    is_real = isinstance(types.widen(typed.type), types.Scalar) and types.is_inexact(typed.type)
    return looked_up(_DOUBLE if is_real else types.widen(typed.type))


def _copied(s: Specialiser, value: Value, copies: dict[Value, Value]) -> Value:
    """What a call with no effects cannot tell from `value`. Handing it over leaves the caller's own objects virtual."""
    made = s.virtuals.get(value)
    if made is not None and value not in copies and not made.is_real and made.maker not in (PACKED, PENDING):
        copies[value] = s.virtual(made.maker, value.type)
        parts = [_copied(s, part, copies) for part in made.contents.values]
        s.virtuals[copies[value]].hold(made.contents.with_values(parts))
    return copies.get(value, value)


def _try_typed(
    solver: Any, in_caller: bool, s: Specialiser, function: Value, args: Sequence[Value], keywords: Keywords
) -> Value | None:
    typed, is_dispatched = list[Value](), s.frame.must_resolve

    def expand() -> Value | None:
        result = inlining.inline(s, constant(solver), args, keywords, is_rule=True)
        if result is None or result.holds(NotImplemented) or s.scope.raised or any(obstacles(s.scope.operations)):
            return None
        typed.extend([] if s.scope.saved else [result])  # stores could not be made on the copies below
        return result

    if not is_differentiated_once(s):
        return None
    args, keywords = [_option(s, value) for value in args], {k: _option(s, value) for k, value in keywords.items()}
    lends_types = in_caller and s.is_unstaged and not is_dispatched
    is_known = not any(isinstance(value.type, Unknown) for value in (*args, *keywords.values()))
    is_worth_trying = is_known and (lends_types or (s.speculation.is_allowed and (in_caller or is_dispatched)))
    if is_worth_trying and (result := tentatively(s, expand, lambda _: _begins_transaction(s), may_store=True)):
        s.speculation.ignores_try |= s.frame.trap is not None
        return result
    if is_dispatched:
        return None
    if not (typed and lends_types):
        return s.generic(function, args, keywords)  # once dispatched, it may be a transaction of its own
    # These steps count as stores, so that a loop with no other effects is outlined, to be such a transaction.
    copies = dict[Value, Value]()
    named = {name: _copied(s, value, copies) for name, value in keywords.items()}
    called = s.emit(function, [_copied(s, value, copies) for value in args], Effect.UNKNOWN, keywords=named)
    s.speculation.stores.add(called)
    return _read_like(s, typed[0], _itself, called)


def _option(s: Specialiser, value: Value) -> Value:
    return s.pin(value) if types.class_of(value.type) in (str, bool) else value


def typed_where_possible(function: Any, solver: Any, in_caller: bool = True) -> Callable[[_F], _F]:
    """Like `when_active`, but `solver` is tried first. That returns NotImplemented for a call that it does not cover.

    It is compiled only once dispatched, unless it may be `in_caller`. The rule's result must then have the types of the
    solver's.
    """
    set_typed_solver(function, functools.partial(_try_typed, solver, in_caller))
    return when_active(function)
