"""Decides what one call is. The transforms build their output through this too, so that it is typed."""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import types as python_types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt import rules
from stadt.errors import Location, StadtError
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Loop, Value, constant
from stadt.ir.types import NEVER, UNKNOWN, Const, Instance, Record, Type, Unknown
from stadt.rules import objects, questions, references
from stadt.rules.arrays.trimming import any_trimmed
from stadt.rules.asking import ASKING, KEY
from stadt.rules.iteration import LAZY
from stadt.rules.kinds import DISPATCHED, can_have_rule
from stadt.rules.spelling import shortened
from stadt.runtime import contexts, language, traps
from stadt.runtime.origins import is_library, is_ours
from stadt.runtime.reach import is_users
from stadt.specialise import sizes
from stadt.specialise.builder import Builder, Contents, Keywords
from stadt.specialise.calls import custom_rules, devices, draws, enumerations, inlining, numeric, operands, protocols
from stadt.specialise.calls.intrinsics import expansion_of
from stadt.specialise.control import regions, unrolling
from stadt.specialise.control.fusing import Consumer
from stadt.specialise.heap import containers, packed_lists
from stadt.specialise.heap.facts import HasType
from stadt.specialise.heap.witnesses import Witness, Witnesses, is_code, is_literal, python_function
from stadt.specialise.inference import FAILED, run_quietly

_DEEPEST_RULE = 8  # a rule that keeps reaching itself is making no progress
_COMPARISONS = frozenset({operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge})
_IDENTITIES = {operator.is_: True, operator.eq: True, operator.is_not: False, operator.ne: False}
_FOLDABLE = _COMPARISONS | {
    operator.add, operator.mul, operator.not_, operator.getitem, operator.or_, language.is_in, language.join_text,
    len, bool, str, format, min, max, issubclass, callable, contexts.is_passive,
}  # fmt: skip
# Movers that leave every existing object as it was.
_READERS = frozenset({
    getattr, operator.getitem, operator.add, operator.mul, list, tuple, dict, set, sorted, min, max, type, super,
    iter, next, zip, enumerate, reversed, language.advance, language.unpack, language.unpack_starred,
    language.iterate_from, dict.get, dict.keys, dict.values, dict.items, dict.copy, list.copy, functools.partial,
})  # fmt: skip


@dataclass(frozen=True)
class Options:
    inline: bool = True  # the user's own functions; rules are always inlined
    outline: bool = True
    infer: bool = True  # off, every call in the function is dispatched at run time
    reads_arguments: bool = True  # look inside arguments, and compile again when what was seen changes
    passes_refusals: bool = False  # a refusal is a call that returns, so that `explain` sees the code after it


class Specialiser(Builder):
    def __init__(self, options: Options, trusted: bool = False) -> None:
        super().__init__()
        self.options = options
        self.trusted = trusted  # only rules are being inlined, so even untyped values are numbers
        self.derivatives = 1  # at least so many will be taken of what is being emitted
        self.witnesses = Witnesses()
        self.heap_is_clean = True
        self.rebound: set[str] = set()  # attributes of modules and classes that the code so far has assigned
        self.running: list[python_types.CodeType] = []
        self.call_site: Location | None = None
        self.must_resolve = False  # this is the call being dispatched, so leaving it would not end
        self.trap: Value | None = None
        self.outlined: Loop | None = None
        self.consumers: list[Consumer] = []  # the loops whose generators are being run in place
        self.positions: dict[Value, list[unrolling.Plan]] = {}  # constants that depend on where unrolled loops are
        self.ledger: object = None  # of the call that is being dispatched
        self.tables: dict[Value, Value | None] = {}  # packed copies of lists that were there on entry
        self.obstacle: StadtError | None = None
        self.skips_inference = False  # inference is off for the code being read
        self.is_stuck = False  # the call being dispatched led only to one that is no better known

    @contextmanager
    def entering(self, code: python_types.CodeType) -> Iterator[None]:
        before = self.location, self.call_site, self.must_resolve, self.trap, self.skips_inference
        self.call_site, self.must_resolve, self.trap = self.location, False, None
        self.skips_inference = not self.options.infer and not is_ours(code.co_filename)
        self.running.append(code)
        yield
        self.running.pop()
        self.location, self.call_site, self.must_resolve, self.trap, self.skips_inference = before

    @property
    def _is_in_rule(self) -> bool:
        return bool(self.running) and is_ours(self.running[-1].co_filename)

    def located(self, location: Location) -> Location:
        return location.called_from(self.call_site)

    def items(self, value: Value) -> list[Value] | None:
        return containers.items(self, value)

    def unpack_into(self, value: Value, contents: Contents, site: Location | None) -> None:
        packed_lists.unpack_into(self, value, contents, site)

    def branch(self, condition: Value, then: regions.Action, otherwise: regions.Action) -> list[Value]:
        return regions.branch(self, condition, then, otherwise)

    def bounds(self, value: Value) -> list[Value]:
        """The start, stop and step of a slice, or the slice alone if they are not at hand."""
        return self.virtuals[value].parts if value in self.virtuals else [value]

    def readable(self, value: Value) -> Witness | None:
        """The object behind `value`, if what it holds now is what it held on entry."""
        allowed = self.heap_is_clean and (
            self.options.reads_arguments or (self.must_resolve and not numeric.is_sequence(value))
        )
        return self.witnesses.of(value) if allowed else None

    def pin(self, value: Value) -> Value:
        return self.witnesses.pin(value) if self.options.reads_arguments or self.must_resolve else value

    def frozen(self, value: Value) -> Any:
        """The immutable object that `value` certainly is, or FAILED."""
        return _frozen(value.type)

    def fold(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        values = [self.frozen(value) for value in (*args, *keywords.values())]
        if any(value is FAILED for value in values):
            return None
        result = run_quietly(function, values[: len(args)], dict(zip(keywords, values[len(args) :])))
        return self.lift(result) if _is_immutable(result) else None

    def are_transparent(self, values: Sequence[Value]) -> bool:
        """Whether a rule that is inlined on these would come out typed."""
        return self.must_resolve or self.trusted or all(map(self._is_transparent, values))

    def _is_transparent(self, value: Value) -> bool:
        if (
            types.is_numeric(value.type)
            or value.is_constant
            or types.class_of(value.type) in (range, python_types.FunctionType, slice)
        ):
            return True
        if packed_lists.has_typed_array(self, value):
            return True
        parts = self.items(value)
        return parts is not None and all(map(self._is_transparent, parts))

    def apply(self, function: Any, *args: Any, **keywords: Any) -> Value:
        return self.call(self.lift(function), [*map(self.lift, args)], {k: self.lift(v) for k, v in keywords.items()})

    def call(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
        if self.scope.raised:
            return Value(NEVER)
        if self.skips_inference and not _is_syntax(callee):
            return self.generic(callee, args, keywords)
        return self.resolve(callee, args, keywords) or self.generic(callee, args, keywords)

    def generic(self, callee: Value, args: Sequence[Value], keywords: Keywords, type_: Type = UNKNOWN) -> Value:
        """A call that is left to run time."""
        values = [*args, *keywords.values()]
        self.is_stuck |= self.must_resolve and not any(isinstance(v.type, Unknown) for v in (callee, *values))
        sees_only_numbers = all(
            types.is_numeric(v.type)
            or (types.is_inert(v.type) and not callable(self.frozen(v)))
            or _is_foreign_state(v.type)
            for v in values
        )
        self.heap_is_clean &= callee.is_constant and _is_foreign(callee.constant) and sees_only_numbers
        return self.emit(callee, args, Effect.UNKNOWN, type_, keywords)

    def move(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        cls = references.class_of_moved(function, [types.class_of(value.type) for value in args])
        makes = isinstance(function, type) or function in _READERS or function in references.BUILDERS
        self.heap_is_clean &= makes or (bool(args) and args[0] in self.built_here)
        result = self.emit(function, args, Effect.MOVE, Instance(cls) if cls else UNKNOWN, keywords)
        if cls is not None:
            self.built_here.add(result)
        return result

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
        if callee.holds(functools.partial) and args and containers.is_callable(args[0]) and not self.must_resolve:
            return self.virtual(functools.partial, Instance(functools.partial), args, keywords)
        if callee.is_constant and can_have_rule(callee.constant):
            return self._known_function(callee.constant, args, keywords) or self._python(callee, args, keywords)
        return self._python(callee, args, keywords)

    def _intrinsic(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
        expansion = expansion_of(callee.constant) if callee.is_constant else None
        if expansion is None or run_quietly(inspect.signature(expansion).bind, [self, *args], keywords) is FAILED:
            return None
        return expansion(self, *args, **keywords)

    def _known_function(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        if function is traps.attempt:
            return self._attempt(args, keywords)
        if function is language.refuse and self.options.passes_refusals:
            return self.emit(function, args, Effect.LOOKUP)
        if function in references.NEVER_RETURN:
            return self.emit(function, args, Effect.OBSERVE, NEVER)
        rule = DISPATCHED.get(function)
        if rule and self._may_be_trimmed() and (result := self.inline_rule(rule, args, keywords)):
            return result
        if function in _COMPARISONS and any(types.class_of(v.type) is str and v.is_constant for v in args):
            args = [self.pin(value) for value in args]
        if function is operator.eq and len(args) == 2 and self._is_in_rule and sizes.is_certainly(self, *args):
            return constant(True)
        if function in _IDENTITIES and len(args) == 2 and (same := enumerations.same_member(self, *args)) is not None:
            return constant(same == _IDENTITIES[function])
        if rules.has_rule(function) or function in objects.AUGMENTED:
            args = enumerations.operands(self, function, args)
            if self.must_resolve and (read := operands.resolve(self, function, args, keywords)):
                return read
        if function is language.cached_results:
            return self.generic(constant(function), args, {}, Instance(dict))
        if function is language.compared_with_stored:
            is_exact = any(types.is_inert(value.type) for value in args)
            return NONE if is_exact else self.generic(constant(function), args, {}, NONE.type)
        if function in _FOLDABLE and (folded := self.fold(function, args, keywords)):
            return folded
        for resolve in (packed_lists.resolve, draws.resolve):
            if found := resolve(self, function, args, keywords):
                return found
        handler = containers.HANDLERS.get(function)
        if handler and not keywords and _fits(handler, len(args)) and (handled := handler(self, *args)):
            return handled
        if references.is_record_class(function) and (
            record := containers.construct_record(self, function, args, keywords)
        ):
            return record
        return (
            numeric.resolve(self, function, args, keywords)
            or protocols.special_method(self, function, args, keywords)
            or self._composite(function, args, keywords)
            or self._reference(function, args, keywords)
            or self._respelled(function, args, keywords)
        )

    def _may_be_trimmed(self) -> bool:
        """Whether a polynomial here may have lost zeros, which only its slower rule puts back."""
        given = (witness.value for witness in self.witnesses.seen.values())
        return self.must_resolve or (not self._is_in_rule and any_trimmed(given))

    def _respelled(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        def value_of(value: Value) -> Any:
            return self.frozen(self.pin(value) if types.class_of(value.type) in (str, bool) else value)

        call = shortened(function, args, keywords, value_of, self.must_resolve) if rules.has_rule(function) else None
        return self._known_function(function, *call) if call else None

    def _composite(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        rule = rules.composite_for(function)
        if rule is None or self.running.count(rule.__code__) > _DEEPEST_RULE:
            return None
        args = [self.pin(v) if types.class_of(v.type) in (str, bool) else v for v in args]
        keywords = {
            k: self.pin(v) if "ax" in k or types.class_of(v.type) in (str, bool) else v for k, v in keywords.items()
        }
        values = [*args, *keywords.values()]
        if self.must_resolve and any(self._loses_class(function, value) for value in values):
            return None
        typed = function in (min, max) and all(map(self._is_transparent, values))
        if not typed and self._moves(function, args, keywords):
            return None
        stays_lazy = function in LAZY and not self.must_resolve
        if function in objects.READING_FIELDS and self.readable(args[0]) and types.shape_of(args[-1].type):
            values = values[1:]
        return self.inline_rule(rule, args, keywords) if self.are_transparent(values) and not stays_lazy else None

    def _loses_class(self, function: Any, value: Value) -> bool:
        cls = types.class_of(value.type)
        parts = self.items(value) if cls in (list, tuple) else None
        return rules.drops_array_class(function, cls) or any(self._loses_class(function, v) for v in parts or ())

    def _moves(self, function: Any, args: Sequence[Value], keywords: Keywords) -> bool:
        classes = [
            float if isinstance(v.type, types.Scalar) and len(v.type.classes) > 1 else types.class_of(v.type)
            for v in args
        ]
        if function in (getattr, setattr) and len(args) >= 2:
            name = self.pin(args[1])
            subject = classes[0]
            return (
                subject is not None
                and name.is_constant
                and references.is_plain_attribute(subject, name.constant, function is setattr)
            )
        if function in (min, max) and self._may_ask_python(function, args):
            return False
        return references.moves_only(function, classes, list(keywords))

    def _reference(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        if self._may_run_methods(function, args, keywords):
            cls = references.OBSERVERS.get(function) or references.class_of_moved(function, [None])
            return self.generic(constant(function), args, keywords, _type_of_class(cls))
        if function in references.OBSERVERS or (function is operator.mod and types.class_of(args[0].type) is str):
            type_ = _type_of_class(references.OBSERVERS.get(function, str))
            if function in questions.METHODS and self._may_ask_python(function, args):
                return self._question(function, args, type_)
            unchanging = function in (len, language.join_text, format) and all(types.is_inert(v.type) for v in args)
            return self.emit(function, args, Effect.PURE if unchanging else Effect.OBSERVE, type_, keywords)
        if function in references.LOOKUPS:
            return self.emit(function, args, Effect.LOOKUP, UNKNOWN, keywords)
        return self.move(function, args, keywords) if self._moves(function, args, keywords) else None

    def _may_run_methods(self, function: Any, args: Sequence[Value], keywords: Keywords) -> bool:
        """Whether only the dispatcher can tell if this call's code in C runs a method that keeps a number."""
        if function not in ASKING or self.must_resolve or self.trusted:
            return False
        is_plain = function in references.OBSERVERS or self._moves(function, args, keywords)
        asked = args[ASKING[function].span]
        is_float_key = ASKING[function].methods is KEY and not all(types.is_inert(value.type) for value in asked)
        is_float_key &= any(issubclass(types.class_of(value.type) or object, dict) for value in args)
        return is_plain and (is_float_key or any(map(self._may_hold_objects, asked)))

    def _may_hold_objects(self, value: Value) -> bool:
        if types.is_numeric(value.type) or types.is_inert(value.type):
            return False
        entries = containers.entries(self, value)
        parts = self.items(value) if entries is None else entries.values()
        cls = types.class_of(value.type)
        if cls is slice and value in self.virtuals:
            parts = self.bounds(value)
        if parts is not None:
            return any(map(self._may_hold_objects, parts))
        return cls is None or issubclass(cls, (list, tuple, dict, set)) or is_users(cls.__module__)

    def _may_ask_python(self, function: Any, args: Sequence[Value]) -> bool:
        asked = args[-1:] if function is language.is_in else args
        classes = [types.class_of(value.type) for value in asked if not types.is_numeric(value.type)]
        return any(questions.answers_in_python(cls, function) if cls else not self.trusted for cls in classes)

    def _question(self, function: Any, args: Sequence[Value], type_: Type) -> Value | None:
        if not self.must_resolve:
            return self.generic(constant(function), args, {}, type_)
        if function in questions.ANSWERS:
            return self.inline_rule(questions.ANSWERS[function], args, {})
        names = map(constant, questions.COMPARISONS[function][:2])
        return self.inline_rule(questions.compare, [*names, *args], {})

    def _attempt(self, args: Sequence[Value], keywords: Keywords) -> Value:
        """Under `try` only names of code are resolved, since they cannot fail."""
        _, callee, *rest = args
        is_name = callee.holds(language.load_global) or (
            callee.holds(getattr) and rest[0].is_constant and isinstance(rest[0].constant, python_types.ModuleType)
        )
        found = containers.HANDLERS[callee.constant](self, *rest) if is_name else None
        if found is not None and found.is_constant:
            return found
        return self.generic(constant(traps.attempt), args, keywords)

    def _python(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
        """A function, class or object whose behaviour is written in Python."""
        cls = types.class_of(callee.type)
        if cls is python_types.FunctionType:
            has_rule = callee.is_constant and rules.has_rule(callee.constant)
            return None if has_rule or callee.holds(language.apply) else inlining.inline(self, callee, args, keywords)
        if cls is None or types.is_numeric(callee.type):
            return None
        witness = self.witnesses.of(callee)
        if cls is python_types.MethodType and witness:
            parts = [self.witnesses.attribute(callee, name, self.location) for name in ("__func__", "__self__")]
            return self.call(parts[0], [parts[1], *args], keywords)
        if witness and (original := python_function(witness.value)) is not witness.value:
            self.witnesses.assume(HasType(witness.path, Const(witness.value)))
            return self.call(constant(original), args, keywords)
        if cls in objects.CALLERS:
            return self.inline_rule(objects.CALLERS[cls], [callee, *args], keywords) if self.must_resolve else None
        method = self.witnesses.class_member(cls, "__call__")
        if isinstance(method, python_types.FunctionType):
            return self.call(constant(method), [callee, *args], keywords)
        if callee.is_constant and isinstance(callee.constant, type) and self._is_built_in_python(callee.constant):
            return self.inline_rule(objects.construct, [callee, *args], keywords)
        return None

    def _is_built_in_python(self, cls: type) -> bool:
        hooks = [references.class_attribute(cls, name) for name in ("__init__", "__new__")]
        written = [
            getattr(hook, "__func__", hook)
            for hook in hooks
            if isinstance(hook, (python_types.FunctionType, staticmethod))
        ]
        if not written:
            extends_container = is_users(cls.__module__) and issubclass(cls, (list, tuple, dict, collections.deque))
            is_bare = hooks[1] is object.__new__ and hooks[0] is object.__init__
            return is_bare or (extends_container and self.must_resolve)
        return self.must_resolve or (self.options.inline and not any(_is_foreign(hook) for hook in written))


def _type_of_class(cls: type | None) -> Type:
    if cls is None:
        return UNKNOWN
    if cls is type(None):
        return NONE.type
    return types.scalar(cls) if cls in (int, bool) else Instance(cls)


def _frozen(type_: Type) -> Any:
    if isinstance(type_, Const):
        return type_.value if is_code(type_.value) or _is_immutable(type_.value) else FAILED
    if not isinstance(type_, Record) or type_.cls not in (tuple, slice):
        return FAILED
    parts = [_frozen(item) for item in type_.items]
    return FAILED if any(part is FAILED for part in parts) else tuple(parts) if type_.cls is tuple else slice(*parts)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return len(value) <= containers.LONGEST and all(map(_is_immutable, value))
    return is_literal(value) or value is None or isinstance(value, (np.dtype, type))


def _is_syntax(callee: Value) -> bool:
    syntax = (
        language.load_global,
        language.make_tuple,
        slice,
        language.make_function,
        traps.attempt,
        traps.sprung,
        traps.new_trap,
    )
    return any(map(callee.holds, syntax))


def _is_foreign(function: Any) -> bool:
    """Whether `function` is a library's, and so cannot know the user's variables."""
    if isinstance(function, python_types.FunctionType):
        return is_library(function.__code__.co_filename)
    module = getattr(function, "__module__", None) or getattr(getattr(function, "__objclass__", None), "__module__", "")
    return isinstance(function, np.ufunc) or str(module).partition(".")[0] in ("numpy", "scipy", "cupy", "math", "time")


def _is_foreign_state(type_: Type) -> bool:
    return isinstance(type_, Instance) and type_.cls.__module__.startswith("numpy.random")


@functools.cache
def _fits(handler: Any, count: int) -> bool:
    code = handler.__code__
    most = code.co_argcount - 1
    return most - len(handler.__defaults__ or ()) <= count and (count <= most or bool(code.co_flags & 4))
