"""What both modes do as they copy the user's program: find shadows, and tell the ledger what is active.

An array's derivative follows its memory if that memory may be written. Its shadow then mirrors it:
a view's shadow is the same view of its base's, and a merge of arrays merges their shadows.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.analysis.activity import ALWAYS, Activity, Sources, operands
from stadt.analysis.aliases import Aliases, may_be_array
from stadt.analysis.lineage import Lineage
from stadt.analysis.singularities import Singularities
from stadt.analysis.texts import has_parser, is_saving, kept_texts, parses
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.traverse import calls_in, definitions, merges
from stadt.ir.types import UNKNOWN, Array, Instance, Record, Scalar, Type
from stadt.rules.texts import ACTIVE, note_saved, note_text, require_constant_text
from stadt.runtime import traps
from stadt.runtime.ledger import Ledger
from stadt.runtime.shadows import cast
from stadt.specialise.builder import Scope, Virtual
from stadt.specialise.context import Options
from stadt.specialise.control.outlining import Outlined
from stadt.specialise.specialiser import Specialiser


def builder_for(function: Function) -> Specialiser:
    """A specialiser that knows the tuples and operations that `function` already has."""
    s = Specialiser(Options(), trusted=True)
    s.definitions = definitions(function.body)
    for value, call in s.definitions.items():
        if call.effect is Effect.BUILD and isinstance(value.type, Record):
            s.virtuals[value] = Virtual(call.function, s.scope, list(call.arguments), is_real=True)
    return s


def derivative_type(type_: Type) -> Type:
    if not isinstance(type_, Scalar):
        return type_
    dtype = types.dtype_of(type_)
    return types.scalar(dtype.type, type(_zero(dtype)))


def _zero(dtype: np.dtype[Any]) -> Any:
    """A Python number where one has this dtype, since it leaves float32 arithmetic as it is."""
    return dtype.type(0).item() if dtype in (np.float64, np.complex128) else dtype.type(0)


# Adding one of these may be left out, as the sign of a derivative's zero means nothing. That of a value's does.
_ZEROS = {dtype: constant(_zero(dtype)) for dtype in map(np.dtype, "efdgFDG")}
ZERO = _ZEROS[np.dtype(float)]


def is_zero_derivative(value: Value) -> bool:
    return value.is_constant and value in _ZEROS.values()


def named_after(derivative: Value, value: Value) -> Value:
    if value.name and derivative.name is None and not derivative.is_constant:
        derivative.name = f"d{value.name}"
    return derivative


def is_complex(value: Value) -> bool:
    return "c" in types.kinds_of(value.type)


class Sweep:
    """Copies a function's operations in order. A mode overrides `call`, `define` and `merging`."""

    def __init__(
        self, function: Function, seeds: Collection[Value], private: Collection[Value], dispatched: bool
    ) -> None:
        self.aliases = Aliases(function, private)
        self.activity = Activity(function, self.aliases, seeds, dispatched)
        self.dispatched, self._function = dispatched, function
        self.s = builder_for(function)
        self.s.location = function.location
        self.ledger = Value(Instance(Ledger), "ledger")
        self.shadows: dict[Value, Value] = {}
        self.scope_of = {function.body.tag: self.s.scope}  # the blocks that are open
        self.defined: set[Value] = set()
        self.marked_groups: set[Value] | None = None  # inside a loop whose writes were announced before it
        self._may_parse = self.activity.uses_ledger or has_parser(function.body.operations)
        self._texts = kept_texts(function) if self._may_parse else set()
        self._has_saved = False

    @functools.cached_property
    def singularities(self) -> Singularities:
        return Singularities(self._function, self.activity, self.dispatched)

    def escapes(self, value: Value) -> bool:
        return value in self.aliases.escaping or (self.dispatched and value in self.aliases.returned)

    def is_in_ledger(self, value: Value) -> bool:
        """Whether the ledger holds the shadow of `value`, which is not a view."""
        if not self.activity.is_memory(value):
            return self.activity.is_ever_active(value) and (value in self.aliases.fetched or self.escapes(value))
        group = self.aliases.group(value)
        seen = self.aliases.outliving if self.dispatched else self.aliases.shared
        is_seen = group in seen and not self._stays_inside(value)
        return self.activity.is_ever_active(value) and (is_seen or group in self.aliases.uncertain)

    def _stays_inside(self, value: Value) -> bool:
        """Whether `value` is new and never gets out, though it merges with arrays that other code can see."""
        source = self.aliases.order.definition.get(value)
        is_new = isinstance(source, Call) and source.effect is Effect.PURE
        return is_new and self.aliases.group(value) in self.aliases.merged and value not in self._getting_out

    @functools.cached_property
    def _getting_out(self) -> set[Value]:
        returned = self.aliases.returned if self.dispatched else ()
        return Lineage(self._function).origins(*self.aliases.escaping, *returned)

    def has_memory_shadow(self, value: Value) -> bool:
        return isinstance(value.type, Array) and self.activity.is_memory(value) and self.activity.is_ever_active(value)

    def _is_visible(self, value: Value) -> bool:
        return value in self.defined and self.aliases.order.home[value] in self.scope_of

    def look_up(self, value: Value, sources: Sources) -> Value:
        """The ledger's shadow of `value`. With `sources`, the ledger also learns that it is active."""
        certain = ALWAYS in sources or not all(map(self._is_visible, sources))
        arguments = [self.ledger, value, *(() if certain else sorted(sources, key=lambda v: v.name or ""))]
        type_ = (
            value.type
            if may_be_array(value)
            else Array(types.dtype_of(value.type), ())
            if isinstance(value.type, Scalar) and len({np.dtype(c) for c in value.type.classes}) == 1
            else UNKNOWN
        )
        return named_after(
            self.s.emit(Ledger.activate if sources else Ledger.shadow, arguments, Effect.MOVE, type_), value
        )

    def ledger_shadow(self, value: Value) -> Value:
        """Look up a value as it is defined."""
        sources = frozenset() if value in self.aliases.fetched else self.activity.made_from(value)
        if self.marked_groups and self.aliases.group(value) in self.marked_groups:
            sources = frozenset({ALWAYS})
        return self.look_up(value, sources)

    def shadow_of(self, value: Value) -> Value:
        if value in self.shadows:
            return self.shadows[value]
        view = self.aliases.view_of(value)
        assert view is not None
        arguments = [self.shadow_of(view.arguments[0]), *view.positional[1:]]
        return self.s.emit(view.callee, arguments, Effect.VIEW, value.type, view.named)

    def zeros_like(self, value: Value) -> Value:
        if not isinstance(value.type, Array):
            dtype = types.dtype_of(value.type)
            return _ZEROS.get(dtype) or constant(_zero(dtype))
        options = [] if value.type.dtype == np.dtype(float) else [constant(value.type.dtype)]
        return self.s.emit(np.zeros, [self.s.apply(np.shape, value), *options], Effect.PURE, value.type)

    def conform(self, derivative: Value, value: Value) -> Value:
        """`derivative`, with exactly the type that merges expect for the derivative of `value`."""
        wanted, found = derivative_type(types.widen(value.type)), types.widen(derivative.type)
        if isinstance(wanted, Scalar):
            if isinstance(found, Scalar) and found.classes <= wanted.classes:
                return derivative
            dtype = types.dtype_of(wanted)
            return self.s.emit(cast, [derivative, constant(dtype)], Effect.PURE, types.scalar(dtype.type))
        if not isinstance(wanted, Array) or (isinstance(found, Array) and found.dtype == wanted.dtype):
            return derivative
        result = self.s.emit(
            cast,
            [derivative, constant(wanted.dtype)],
            Effect.PURE,
            wanted if wanted.shape else types.scalar(wanted.dtype.type),
        )
        return result if wanted.shape else self.s.emit(np.array, [result], Effect.PURE, wanted)

    def real_if_needed(self, derivative: Value, value: Value) -> Value:
        if not types.is_numeric(derivative.type):
            return self.conform(derivative, value)
        return (
            self.s.apply(np.real, derivative)
            if is_complex(derivative) and types.is_numeric(value.type) and not is_complex(value)
            else derivative
        )

    def rule(self, function: Any, args: Sequence[Value], keywords: dict[str, Value] | None = None) -> Value:
        result = self.s.inline_rule(function, args, keywords or {})
        assert result is not None
        return result

    def is_dispatched(self, call: Call) -> bool:
        if call.effect is not Effect.UNKNOWN:
            return False
        return (
            self.activity.uses_ledger
            or isinstance(call.function, Outlined)
            or ((bool(self._texts) or self._has_saved) and parses(call))
        )

    def dispatch(self, call: Call, *extra_results: Value) -> None:
        is_attempt = call.function is traps.attempt
        arguments = (self.ledger, *(() if is_attempt else (call.callee,)), *call.arguments)
        callee = constant(Ledger.attempt if is_attempt else Ledger.call)
        self.s.append(replace(call, results=(call.result, *extra_results), callee=callee, arguments=arguments))

    def is_active_write(self, call: Call) -> bool:
        return call.effect is Effect.WRITE and self.has_memory_shadow(call.arguments[0])

    def _writes_to_ledger(self, call: Call) -> bool:
        return self.is_active_write(call) and self.is_in_ledger(call.arguments[0])

    def _activating(self, call: Call) -> Sources:
        """What a write makes a ledger's array depend on."""
        return self.activity.sources(operands(call)[0], call) if self._writes_to_ledger(call) else frozenset()

    def announce(self, write: Call) -> None:
        """A constant is announced too: it ends the version of the array that a user's cache may have seen."""
        if self.marked_groups is None and self._writes_to_ledger(write):
            root = self.aliases.root(write.arguments[0])
            self.look_up(root, self._activating(write) or frozenset({root}))

    def _written(self, values: Iterable[Value], writer: Call) -> Iterator[Value]:
        """The sources of the numbers that `writer` turns into text, and the objects that may hold some."""
        for value in values:
            maker = self.aliases.order.definition.get(value)
            is_shown = is_saving(writer) and types.class_of(value.type) is str
            if isinstance(maker, Call) and (maker.effect is Effect.BUILD or is_shown):
                yield from self._written(maker.arguments, writer)
            if types.is_numeric(value.type):
                yield from self.activity.sources(value, writer)
            elif not (value.is_constant or types.is_inert(value.type)):
                yield value

    def _note_text(self, writer: Call) -> None:
        if sources := list(dict.fromkeys(self._written(writer.arguments, writer))):
            asked = sources if all(map(self._is_visible, sources)) else [constant(ACTIVE)]
            others = [value for value in writer.arguments if not types.is_numeric(value.type)]
            self.s.emit(
                note_text, [self.ledger, writer.result, writer.callee, *others, *asked], Effect.OBSERVE, NONE.type
            )

    def _note_saves(self, loop: Loop) -> None:
        writers = filter(is_saving, calls_in([loop])) if self._may_parse and self.marked_groups is None else ()
        if sources := {source: None for writer in writers for source in self._written(writer.arguments, writer)}:
            self._has_saved = True
            objects = [value for value in sources if self._is_visible(value) and not types.is_numeric(value.type)]
            told = [constant(ACTIVE)] * (len(objects) < len(sources))
            self.s.emit(note_saved, [self.ledger, *objects, *told], Effect.OBSERVE, NONE.type)

    def _check_text(self, call: Call) -> None:
        """The dispatcher checks the calls that it is given."""
        if call.effect is not Effect.UNKNOWN and (self._texts or self.activity.uses_ledger) and parses(call):
            self.s.emit(require_constant_text, [self.ledger, call.callee, call.arguments[0]], Effect.OBSERVE, NONE.type)

    @contextmanager
    def _announcing_first(self, loop: Loop) -> Iterator[None]:
        """Keep the ledger out of a loop in which nothing could ask it anything."""
        calls = list(calls_in([loop]))
        if self.marked_groups is not None or any(call.effect is Effect.UNKNOWN for call in calls):
            yield
            return
        groups = self.marked_groups = {
            self.aliases.group(call.arguments[0]) for call in calls if self._activating(call)
        }
        written = {self.aliases.group(call.arguments[0]) for call in calls if self._writes_to_ledger(call)}
        for value in list(self.shadows):
            if (group := self.aliases.group(value)) in written and self._is_visible(value):
                self.look_up(value, frozenset({ALWAYS if group in groups else value}))
        yield
        self.marked_groups = None

    def call(self, call: Call) -> None:
        raise NotImplementedError

    def define(self, value: Value) -> None:
        """Called once `value` exists."""
        raise NotImplementedError

    def merging(self, value: Value) -> bool:
        """Whether a merge carries something beside `value`."""
        raise NotImplementedError

    def companion(self, arrival: Value, merged: Value) -> Value:
        """What is carried beside `arrival`."""
        raise NotImplementedError

    def accompany(self, merged: Value) -> Value:
        """A new value to stand beside `merged`."""
        raise NotImplementedError

    def finish_loop(self, loop: Loop) -> Loop:
        return loop

    def introduce(self, values: Iterable[Value]) -> None:
        for value in values:
            self.defined.add(value)
            if not (value.is_constant or value.is_undefined):
                self.define(value)

    def copy_operations(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            self.s.location = operation.location
            if isinstance(operation, Call):
                self._check_text(operation)
                self.call(operation)
                if operation in self._texts and not self.is_dispatched(operation):
                    self._note_text(operation)
            elif isinstance(operation, Loop):
                self._note_saves(operation)
                with self._announcing_first(operation):
                    self._copy_loop(operation)
            else:
                assert isinstance(operation, If)
                self._copy_if(operation)
            self.s.location = operation.location
            self.s.scope.raised = False  # what follows a raise was typed already, and is kept as it is
            self.introduce(operation.results)

    def _copy_block(self, block: Block, merged: list[tuple[Value, Value]], parameters: Sequence[Value] = ()) -> Block:
        with self.s.inside(Scope()) as scope:
            self.scope_of[block.tag] = scope
            self.introduce(block.parameters)
            self.copy_operations(block.operations)
            companions = [self.companion(arrival, value) for value, arrival in merged]
            del self.scope_of[block.tag]
        yields = (*block.yields, *companions)
        return replace(
            block, parameters=(*block.parameters, *parameters), operations=tuple(scope.operations), yields=yields
        )

    def _copy_if(self, region: If) -> None:
        merged = [(value, arrivals) for value, arrivals in merges(region) if self.merging(value)]
        then, otherwise = (
            self._copy_block(block, [(value, arrivals[k]) for value, arrivals in merged])
            for k, block in enumerate((region.then, region.otherwise))
        )
        results = (*region.results, *(self.accompany(value) for value, _ in merged))
        self.s.append(replace(region, results=results, then=then, otherwise=otherwise))

    def _copy_loop(self, loop: Loop) -> None:
        slots = zip(loop.body.parameters[1:], loop.initial, loop.body.yields[1:], loop.results)
        merged = [slot for slot in slots if self.merging(slot[0])]
        initial = [self.companion(start, parameter) for parameter, start, _, _ in merged]
        parameters = [self.accompany(parameter) for parameter, _, _, _ in merged]
        body = self._copy_block(loop.body, [(parameter, end) for parameter, _, end, _ in merged], parameters)
        results = (*loop.results, *(self.accompany(result) for _, _, _, result in merged))
        self.s.append(self.finish_loop(replace(loop, results=results, initial=(*loop.initial, *initial), body=body)))
