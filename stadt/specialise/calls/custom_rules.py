"""Calls that have a custom derivative: a user's rule, a hook, or an equation.

Such a call is left to run time, where its rule is looked up and works on the ledger, unless the rule can be inlined.
Code that inlines none depends only on which *kinds* of callee have rules.
"""

from __future__ import annotations

import ctypes
import os
import types as python_types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value, constant
from stadt.ir.types import NEVER, Array, Const
from stadt.rules.kinds import Shape
from stadt.rules.references import observes, unbound_method
from stadt.runtime import language
from stadt.runtime.language import Marker
from stadt.runtime.ledger import Ledger
from stadt.runtime.origins import is_generated
from stadt.runtime.process import compiling
from stadt.specialise import inference
from stadt.specialise.builder import Keywords
from stadt.specialise.calls.intrinsics import Expansion, expands
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import Attribute, HasType, Item, known
from stadt.specialise.heap.witnesses import is_code, python_function

_RULES_FOLDER = os.path.dirname(rules.__file__) + os.sep


class Rule:
    """Both methods are compiled by an outer derivative, which sees their plain calls as any others."""

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        raise NotImplementedError

    def inlined(self, s: Any, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        """The result of the call in typed code, with a first derivative that is this rule's, or None."""
        return None


# By the identities of a function and of the instance that it is bound to. The callee keeps both alive.
_rules: dict[tuple[int, int], tuple[Any, Rule]] = {}
_kinds: dict[int, Any] = {}  # those that have rules
_compiled_kinds: set[int] = set()  # those that compiled code assumes to have none
_version = [Marker("rules")]
_UNBOUND = id(None)
_revisions: dict[int, int] = {}  # by function: how many rules it and its bound methods have been given
_MOST_REVISIONS = 8  # each one compiles the callers that had inlined the last
_announced: set[int] = set()  # the kinds that compiled code itself gives rules to
_plain_runs: list[tuple[Context, int]] = []  # the rules being inlined, with the count of derivatives around each
_typed_solvers: dict[int, Expansion] = {}  # by SciPy's function, which its other rule keeps alive
_C_NUMBERS = {ctypes.c_double: float, ctypes.c_float: float, ctypes.c_int: int, ctypes.c_long: int}


def _parts(callee: Any) -> tuple[Any, Any]:
    """The function, and the instance that it is bound to or None."""
    if type(callee) is python_types.FunctionType:
        return callee, None
    if type(callee) is python_types.MethodType:
        return python_function(callee.__func__), callee.__self__
    method = unbound_method(callee)
    return (method, callee.__self__) if method else (python_function(callee), None)


def _kind(function: Any) -> Any:
    """What compiled code can tell apart: closures over one piece of code look alike, as do a class's instances."""
    if type(function) is python_types.FunctionType:
        return function.__code__
    return function if is_code(function) else type(function)


def _leave_to_run_time(kind: Any) -> None:
    with compiling:
        if id(kind) in _compiled_kinds and id(kind) not in _kinds:
            _version[0] = Marker("rules")
        _kinds[id(kind)] = kind


def set_rule(callee: Any, rule: Rule) -> None:
    function, instance = _parts(callee)
    _leave_to_run_time(_kind(function))
    _rules[id(function), id(instance)] = callee, rule
    _revisions[id(function)] = _revisions.get(id(function), 0) + 1
    if instance is not None:  # which instance a call has is known only at run time
        _revisions[id(function)] += _MOST_REVISIONS


def own_rule(callee: Any) -> Rule | None:
    """The rule that was registered for this very callee."""
    function, instance = _parts(callee)
    return _rules.get((id(function), id(instance)), (None, None))[1]


@observes
def rule_for(callee: Any, args: tuple[Any, ...]) -> tuple[Rule, Any, tuple[Any, ...]] | None:
    """The rule, with the callee and the arguments that it expects."""
    function, instance = _parts(callee)
    if id(_kind(function)) not in _kinds:
        return None
    args = args if instance is None else (instance, *args)
    if args and args[0] is not None and (found := _rules.get((id(function), id(args[0])))):
        return found[1], found[0], args[1:]
    found = _rules.get((id(function), _UNBOUND))
    return found and (found[1], found[0], args)


def _kind_of_value(s: Context, callee: Value) -> Any:
    if made := s.made_by(callee, language.make_function):
        return made.parts[0].constant
    if witness := s.witnesses.of(callee):
        return _kind(python_function(witness.value))
    return None


def announces_rule(*functions: Any) -> None:
    """Compiled code that calls one of these is about to register a rule for its argument, and must not inline that."""

    def expect_rule(s: Context, callee: Value) -> None:
        if (kind := _kind_of_value(s, callee)) is not None:
            _leave_to_run_time(kind)
            _announced.add(id(kind))

    expands(*functions)(expect_rule)


def may_have_custom_rule(s: Context, callee: Value) -> bool:
    """Whether a rule may be found at run time. If not, the guard checks that this is still so."""
    kind = _kind_of_value(s, callee)
    if id(kind) in _kinds:
        return True
    if kind is not None:
        _compiled_kinds.add(id(kind))
        s.witnesses.assume(HasType(Item(known(_version), 0), Const(_version[0])))
    return False


def _is_our_own_use(s: Context, callee: Value) -> bool:
    """A user's rule for a NumPy function is for the user's calls of it, not for those inside other rules."""
    file = s.frame.running[-1].co_filename if s.frame.running else ""
    is_ours = is_generated(file) or (rules.is_rule_file(file) and not _calls_back(s))
    return is_ours and callee.is_constant and rules.has_rule(callee.constant)


def _calls_back(s: Context) -> bool:
    """The rules for `map`, `partial` and the like call what the user gave them."""
    names = ("iteration", "objects", os.path.join("standard", "callables"), os.path.join("standard", "iterators"))
    return s.frame.running[-1].co_filename.removeprefix(_RULES_FOLDER).startswith(names)


def is_differentiated_once(s: Context) -> bool:
    """Whether exactly one derivative will be taken of what is being emitted."""
    return s.options.callees_speculate and s.derivatives == 1 and not s.trusted


@contextmanager
def running_plainly(s: Context) -> Iterator[None]:
    """What is emitted meanwhile is a rule's own code, in which no derivative reaches a call."""
    _plain_runs.append((s, s.derivatives))
    try:
        yield
    finally:
        _plain_runs.pop()


def _is_in_c(function: Any) -> bool:
    """A pointer to a callback keeps that alive, and so is told from one into a library."""
    kept = getattr(function, "_objects", None) or {}
    is_pointer = isinstance(function, ctypes._CFuncPtr)  # type: ignore[attr-defined]
    return is_pointer and not any(type(part).__name__ == "CThunkObject" for part in kept.values())


def _call_in_c(function: Any, *numbers: Any) -> Any:
    return function(*numbers)


def is_opaque(call: Call) -> bool:
    """Whether a rule's call gives numbers to compiled code, which has no derivative and reaches no object."""
    return call.function is _call_in_c or (isinstance(call.function, np.ufunc) and call.op.rule is None)


def _opaque(s: Context, callee: Value, args: Sequence[Value]) -> Value | None:
    if (witness := s.witnesses.of(callee)) is None or not all(types.is_numeric(value.type) for value in args):
        return None
    function = witness.value
    if isinstance(function, np.ufunc) and not rules.has_rule(function):
        is_simple = (function.nin, function.nout, function.signature) == (len(args), 1, None)
        found = inference.result_type(function, Shape.BROADCAST, [value.type for value in args]) if is_simple else NEVER
        return s.emit(function, args, Effect.PURE, found) if types.is_numeric(found) else None
    if not _is_in_c(function) or function.restype not in _C_NUMBERS or function.errcheck is not None:
        return None
    if any(isinstance(value.type, Array) for value in args):
        return None
    s.witnesses.assume(HasType(witness.path, Const(function)))
    for name in ("restype", "errcheck"):
        s.witnesses.assume(HasType(Attribute(witness.path, name), Const(getattr(function, name))))
    return s.emit(_call_in_c, [constant(function), *args], Effect.OBSERVE, types.scalar(_C_NUMBERS[function.restype]))


def _inlined(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    witness = s.witnesses.of(callee)
    if witness is None or not is_differentiated_once(s) or s.frame.must_resolve or s.heap.has_forgotten_all:
        return None
    function, rule = _parts(witness.value)[0], own_rule(witness.value)
    if rule is None or _revisions[id(function)] > _MOST_REVISIONS or id(_kind(function)) in _announced:
        return None
    revision = _revisions[id(function)]
    if (result := rule.inlined(s, witness.value, args, keywords)) is not None:
        s.witnesses.assume(HasType(witness.path, Const(witness.value)))
        s.witnesses.assume(HasType(Item(known(_revisions), id(function)), Const(revision)))
    return result


def set_typed_solver(function: Any, expansion: Expansion) -> None:
    """It takes the specialiser, the callee, the arguments and the keywords, whatever is known of them."""
    _typed_solvers[id(function)] = expansion


def resolve(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if (s, s.derivatives) in _plain_runs:
        result = None if keywords else _opaque(s, callee, args)
    else:
        result = _through_rule(s, callee, args, keywords)
    solver = _typed_solvers.get(id(callee.constant)) if callee.is_constant else None
    return result or (solver(s, callee, args, keywords) if solver else None)


def _through_rule(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if s.trusted or _is_our_own_use(s, callee) or not may_have_custom_rule(s, callee):
        return None
    if s.frame.must_resolve and not ((witness := s.witnesses.of(callee)) and own_rule(witness.value)):
        return None  # the dispatcher has looked, and found no rule
    if (result := _inlined(s, callee, args, keywords)) is not None:
        return result
    was_stuck = s.is_stuck
    result = s.generic(callee, args, keywords)
    s.is_stuck = was_stuck
    s.heap.forget_all()
    return result
