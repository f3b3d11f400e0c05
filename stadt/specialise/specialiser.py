"""Decides what one call is. The transforms build their output through this too, so that it is typed."""

from __future__ import annotations

import functools
import inspect
import operator
import types as python_types
from collections.abc import Sequence
from typing import Any

from stadt import rules
from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Effect, Value, constant
from stadt.ir.types import NEVER, UNKNOWN, Instance, Type, Unknown
from stadt.rules import objects, references
from stadt.rules.arrays.trimming import any_trimmed
from stadt.rules.iteration import LAZY
from stadt.rules.kinds import DISPATCHED, can_have_rule
from stadt.rules.spelling import shortened
from stadt.runtime import contexts, language, traps
from stadt.runtime.pools.forms import Pool
from stadt.runtime.transactions import abandon
from stadt.specialise import sizes
from stadt.specialise.builder import Contents, Keywords
from stadt.specialise.calls import (
    callables,
    custom_rules,
    devices,
    draws,
    elements,
    enumerations,
    inlining,
    methods,
    movers,
    numeric,
    operands,
    protocols,
    subclasses,
)
from stadt.specialise.calls.intrinsics import expansion_of
from stadt.specialise.context import Action, Context, Environment
from stadt.specialise.control import blocks, branches, exceptions
from stadt.specialise.heap import containers, packed_lists
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.pools import calls as pooled_calls
from stadt.specialise.pools import crossing, filling
from stadt.specialise.pools.state import Parts

_DEEPEST_RULE = 8  # a rule that keeps reaching itself is making no progress
_COMPARISONS = frozenset({operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge})
_IDENTITIES = {operator.is_: True, operator.eq: True, operator.is_not: False, operator.ne: False}
_FOLDABLE = _COMPARISONS | {
    operator.add, operator.mul, operator.not_, operator.getitem, operator.or_, language.is_in, language.join_text,
    len, bool, str, ord, chr, format, min, max, issubclass, callable, contexts.is_passive, contexts.is_open,
    str.startswith, str.endswith, str.lower, str.upper, str.strip, str.lstrip, str.rstrip, str.replace, str.isdigit,
}  # fmt: skip


class Specialiser(Context):
    def items(self, value: Value) -> list[Value] | None:
        return containers.items(self, value)

    def unpack_into(self, value: Value, contents: Contents, site: Location | None) -> None:
        packed_lists.unpack_into(self, value, contents, site)

    def pool(self, value: Value, like: Pool | None) -> Parts | None:
        return filling.pooled(self, value, like)

    def give_identity(self, values: Sequence[Value]) -> None:
        self.realise([value for value in values if not (self.is_pooling and self.pool(value, None))])

    def define(self, value: Value) -> None:
        if value in self.pools.held:
            crossing.export(self, value)

    def store(self, value: Value, before: Contents, after: Contents) -> None:
        if value in self.pools.held:
            filling.replay(self, value, before, after)
        else:
            super().store(value, before, after)

    def run(self, block: Block, environment: Environment) -> list[Value]:
        return blocks.run(self, block, environment)

    def branch(self, condition: Value, then: Action, otherwise: Action) -> list[Value]:
        return branches.branch(self, condition, then, otherwise)

    def are_transparent(self, values: Sequence[Value]) -> bool:
        """Whether a rule that is inlined on these would come out typed."""
        return self.frame.must_resolve or self.trusted or all(map(self._is_transparent, values))

    def _is_transparent(self, value: Value) -> bool:
        if (
            types.is_numeric(value.type)
            or value.is_constant
            or types.class_of(value.type) in (range, python_types.FunctionType, slice)
        ):
            return True
        if packed_lists.has_typed_array(self, value) or value in self.pools.held:
            return True
        parts = self.items(value)
        return parts is not None and all(map(self._is_transparent, parts))

    def call(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
        if self.scope.raised:
            return Value(NEVER)
        if self.frame.skips_inference and not _is_syntax(callee):
            return self.generic(callee, args, keywords)
        if self.ranks:
            args = [sizes.as_pinned(self, value) for value in args]
        return self.resolve(callee, args, keywords) or self.generic(callee, args, keywords)

    def generic(self, callee: Value, args: Sequence[Value], keywords: Keywords, type_: Type = UNKNOWN) -> Value:
        """A call that is left to run time."""
        if self.has_pools and self.pools.lacks_result:  # the next attempt will know more, if another path returns
            return self.apply(abandon)
        values = [*args, *keywords.values()]
        self.is_stuck |= self.frame.must_resolve and not any(isinstance(v.type, Unknown) for v in (callee, *values))
        if callables.may_change_heap(self, callee, values):
            self.heap.forget_all()
        return self.emit(callee, args, Effect.UNKNOWN, type_, keywords)

    def move(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        return movers.move(self, function, args, keywords)

    def inline_rule(self, rule: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        result = inlining.inline(self, constant(rule), args, keywords, is_rule=True)
        if result is None or result.holds(NotImplemented):
            return None
        is_merged = isinstance(result.type, Unknown) and result not in self.definitions and result not in args
        if is_merged and result not in self.virtuals and "NotImplemented" in rule.__code__.co_names:
            self.emit(language.require_accepted, [result], Effect.OBSERVE, NONE.type)
        return result

    def resolve(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
        """The call's result, or None if too little is known. Nothing observable is emitted in that case."""
        if self.has_pools and (result := pooled_calls.on_choice(self, callee, args, keywords, looked_at=0)):
            return result
        if (result := custom_rules.resolve(self, callee, args, keywords)) is not None:
            return result
        if (result := self._intrinsic(callee, args, keywords)) is not None:
            return result
        if (result := devices.resolve(self, callee, args, keywords)) is not None:
            return result
        if method := self.made_by(callee, python_types.MethodType):
            return self.call(method.parts[0], [method.parts[1], *args], keywords)
        if (partial := self.made_by(callee, functools.partial)) and not partial.is_real:
            return self.call(partial.parts[0], [*partial.parts[1:], *args], {**partial.entries, **keywords})
        if callee.holds(functools.partial) and args and containers.is_callable(args[0]) and not self.frame.must_resolve:
            return self.virtual(functools.partial, Instance(functools.partial), args, keywords)
        if callee.is_constant and can_have_rule(callee.constant):
            return self._known_function(callee.constant, args, keywords) or callables.resolve(
                self, callee, args, keywords
            )
        return callables.resolve(self, callee, args, keywords)

    def _intrinsic(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
        expansion = expansion_of(callee.constant) if callee.is_constant else None
        if expansion is None or run_quietly(inspect.signature(expansion).bind, [self, *args], keywords) is FAILED:
            return None
        return expansion(self, *args, **keywords)

    def _known_function(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        if function is traps.attempt:
            return exceptions.attempt(self, args, keywords)
        if function is language.refuse and self.options.passes_refusals:
            return self.emit(function, args, Effect.LOOKUP)
        exceptions.expect_raise(self, function, [*args, *keywords.values()])
        if function in references.NEVER_RETURN or function is abandon:
            return self.emit(function, args, Effect.OBSERVE, NEVER)
        if self.is_pooling and (result := pooled_calls.before(self, function, args, keywords)):
            return result
        for resolve in (subclasses.resolve, elements.resolve) if self.frame.must_resolve else ():
            if result := resolve(self, function, args, keywords):
                return result
        rule = DISPATCHED.get(function)
        if rule and self._may_be_trimmed() and (result := self.inline_rule(rule, args, keywords)):
            return result
        if function in _COMPARISONS and any(types.class_of(v.type) is str and v.is_constant for v in args):
            args = [self.pin(value) for value in args]
        if function is operator.eq and len(args) == 2 and self.frame.is_in_rule and sizes.is_certainly(self, *args):
            return constant(True)
        if function in _IDENTITIES and len(args) == 2 and (same := enumerations.same_member(self, *args)) is not None:
            return constant(same == _IDENTITIES[function])
        if rules.has_rule(function) or function in objects.AUGMENTED:
            args = enumerations.operands(self, function, args)
            if self.frame.must_resolve and (read := operands.resolve(self, function, args, keywords)):
                return read
        if function is language.cached_results:
            return self.generic(constant(function), args, {}, Instance(dict))
        if function in _FOLDABLE and (folded := self.fold(function, args, keywords)):
            return folded
        for resolve in (packed_lists.resolve, draws.resolve, methods.resolve):
            if found := resolve(self, function, args, keywords):
                return found
        handler = containers.HANDLERS.get(function)
        if handler and not keywords and _fits(handler, len(args)) and (handled := handler(self, *args)):
            return handled
        if self.is_pooling and (result := pooled_calls.after(self, function, args, keywords)):
            return result
        if references.is_record_class(function) and (
            record := containers.construct_record(self, function, args, keywords)
        ):
            return record
        return (
            numeric.resolve(self, function, args, keywords)
            or protocols.special_method(self, function, args, keywords)
            or self._composite(function, args, keywords)
            or movers.resolve(self, function, args, keywords)
            or self._respelled(function, args, keywords)
        )

    def _may_be_trimmed(self) -> bool:
        """Whether a polynomial here may have lost zeros, which only its slower rule puts back."""
        given = (witness.value for witness in self.witnesses.seen.values())
        return self.frame.must_resolve or (not self.frame.is_in_rule and any_trimmed(given))

    def _respelled(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        def value_of(value: Value) -> Any:
            return self.frozen(self.pin(value) if types.class_of(value.type) in (str, bool) else value)

        call = (
            shortened(function, args, keywords, value_of, self.frame.must_resolve) if rules.has_rule(function) else None
        )
        return self._known_function(function, *call) if call else None

    def _composite(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        rule = rules.composite_for(function)
        if rule is None or self.frame.running.count(rule.__code__) > _DEEPEST_RULE:
            return None
        if not (args and issubclass(types.class_of(args[0].type) or object, dict)):  # it may have any number of keys
            args = [self.pin(v) if types.class_of(v.type) in (str, bool) else v for v in args]
        keywords = {
            k: self.pin(v) if "ax" in k or types.class_of(v.type) in (str, bool) else v for k, v in keywords.items()
        }
        values = [*args, *keywords.values()]
        if self.frame.must_resolve and any(self._loses_class(function, value) for value in values):
            return None
        typed = function in (min, max) and all(map(self._is_transparent, values))
        if not typed and movers.only_moves(self, function, args, keywords):
            return None
        stays_lazy = function in LAZY and not self.frame.must_resolve
        if function in objects.READING_FIELDS and self.readable(args[0]) and types.shape_of(args[-1].type):
            values = values[1:]
        return self.inline_rule(rule, args, keywords) if self.are_transparent(values) and not stays_lazy else None

    def _loses_class(self, function: Any, value: Value) -> bool:
        cls = types.class_of(value.type)
        parts = self.items(value) if cls in (list, tuple) else None
        return rules.drops_array_class(function, cls) or any(self._loses_class(function, v) for v in parts or ())


def _is_syntax(callee: Value) -> bool:
    syntax = (
        language.load_global,
        language.make_tuple,
        slice,
        language.make_function,
        traps.attempt,
        traps.sprung,
        traps.new_trap,
        traps.guarded,
    )
    return any(map(callee.holds, syntax))


@functools.cache
def _fits(handler: Any, count: int) -> bool:
    code = handler.__code__
    most = code.co_argcount - 1
    return most - len(handler.__defaults__ or ()) <= count and (count <= most or bool(code.co_flags & 4))
