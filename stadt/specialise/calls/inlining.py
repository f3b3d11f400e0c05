"""Replaces a call of a Python function with its specialised body."""

from __future__ import annotations

import dis
import inspect
import itertools
import operator
import types as python_types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stadt.errors import StadtError
from stadt.frontend.lowering import Lowered, lower
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.runtime import language
from stadt.runtime.origins import is_fixed_module, is_generated, is_library, is_ours
from stadt.runtime.package_state import note_compiled
from stadt.runtime.structure import is_plain_class
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import installed
from stadt.specialise.context import Context
from stadt.specialise.control import checked, exceptions
from stadt.specialise.heap import containers
from stadt.specialise.heap.facts import Attribute, HasType
from stadt.specialise.heap.witnesses import is_code, is_literal, namespace_of
from stadt.specialise.pools import recursion

_CONCURRENCY = frozenset({"asyncio", "concurrent", "dask", "joblib", "multiprocessing", "threading"})
_PROTOCOL_RULES = tuple(f"stadt.rules.{name}" for name in ("iteration", "objects", "questions", "standard"))
_DEEPEST = 40
_MOST_OPERATIONS = 40_000


@dataclass(frozen=True)
class _Callee:
    code: python_types.CodeType
    variables: dict[str, Any]
    default: Callable[[str, int], Value | None]  # by name, or by distance from the last positional parameter
    cells: Callable[[], list[Value]]


def _virtual_callee(s: Context, parts: list[Value]) -> _Callee:
    code, namespace, defaults, keyword_defaults, *cells = parts

    def default(name: str, from_end: int) -> Value | None:
        if not from_end:
            return (containers.entries(s, keyword_defaults) or {}).get(name)
        given = s.items(defaults) or []
        return given[-from_end] if from_end <= len(given) else None

    return _Callee(code.constant, vars(namespace.constant), default, lambda: cells)


def _existing_callee(s: Context, callee: Value) -> _Callee:
    witness = s.witnesses.of(callee)
    assert witness is not None
    function = witness.value
    fixed = callee.is_constant and is_ours(function.__code__.co_filename)
    if not fixed:
        for name in ("__code__",) if callee.is_constant else ("__code__", "__globals__"):
            s.witnesses.assume(HasType(Attribute(witness.path, name), types.Const(getattr(function, name))))

    def load(attribute: str, key: Any) -> Value:
        table = s.witnesses.attribute(callee, attribute, s.location)
        return s.witnesses.item(table, key, operator.getitem, s.location)

    def default(name: str, from_end: int) -> Value | None:
        attribute, key = ("__defaults__", -from_end) if from_end else ("__kwdefaults__", name)
        table: Any = getattr(function, attribute) or ()
        if from_end > len(table) or (not from_end and name not in table):
            return None
        found = table[key]
        if fixed and type(found) is tuple:
            return s.lift(found)
        if callee.is_constant and (fixed or from_end) and (is_code(found) or is_literal(found)):
            if not fixed:
                s.witnesses.assume(HasType(Attribute(witness.path, attribute), types.Const(table)))
            return constant(found)
        return load(attribute, key)

    def cells() -> list[Value]:
        if callee.is_constant:
            return [*map(constant, function.__closure__ or ())]
        return [load("__closure__", k) for k in range(len(function.__closure__ or ()))]

    return _Callee(function.__code__, function.__globals__, default, cells)


def _bind(s: Context, callee: _Callee, args: Sequence[Value], keywords: Keywords) -> list[Value] | None:
    """The value of each parameter, or None if the call does not fit."""
    code = callee.code
    count = code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    given = dict(zip(names[:count], args))
    by_name = {name: value for name, value in keywords.items() if name in names[code.co_posonlyargcount :]}
    others = {name: value for name, value in keywords.items() if name not in by_name}
    has_star, has_stars = code.co_flags & inspect.CO_VARARGS, code.co_flags & inspect.CO_VARKEYWORDS
    if given.keys() & by_name.keys() or (len(args) > count and not has_star) or (others and not has_stars):
        return None
    given |= by_name
    values = [given.get(name) or callee.default(name, max(count - k, 0)) for k, name in enumerate(names)]
    if None in values:
        return None
    rest = [s.record(args[count:])] if has_star else []
    return [*filter(None, values), *rest, *([s.new_dict(others)] if has_stars else [])]


def _is_worth_inlining(s: Context, callee: _Callee, values: Sequence[Value]) -> bool:
    """A call that stays is compiled when its types are known, and not at all if it meets no active number."""
    code, file = callee.code, callee.code.co_filename
    if s.trusted:
        return True
    if (
        not (s.options.inline or is_ours(file))  # the compiler relies on the types of the rules that it calls
        or (is_library(file) and not _is_accessor(code) and not installed.may_try(s, code, callee.variables))
        or (is_generated(file) and code.co_name != "__init__")
    ):
        return False
    if len(s.frame.running) > _DEEPEST or s.emitted > _MOST_OPERATIONS or code.co_flags & inspect.CO_GENERATOR:
        return False
    recursive = _is_recursive(s, code, values) and not _may_recurse(s, code)
    s.recursive.update([code] if recursive and not is_ours(file) else [])
    stays_virtual = code.co_name == "__init__" and bool(values) and values[0] in s.virtuals
    unknown = (value for value in values if isinstance(value.type, types.Unknown) and value not in s.pools.held)
    return not recursive and (stays_virtual or not any(unknown))


def _receiver(values: Sequence[Value]) -> type | None:
    cls = types.class_of(values[0].type) if values else None
    return cls if cls and is_plain_class(cls) else None


def _is_recursive(s: Context, code: python_types.CodeType, values: Sequence[Value]) -> bool:
    """A method that a container shares with its parts, such as a model's with its layers, is not."""
    depth, cls = s.frame.running.count(code), _receiver(values)
    if is_ours(code.co_filename):
        return depth > 3
    others = [other for running, other in s.frame.receivers if running is code and other and other is not cls]
    return depth > (1 if cls and others else 0)


def _may_recurse(s: Context, code: python_types.CodeType, fused: bool = False) -> bool:
    return s.is_pooling and not is_ours(code.co_filename) and (fused or not code.co_flags & inspect.CO_GENERATOR)


def _is_accessor(code: python_types.CodeType) -> bool:
    """Whether a function only returns an attribute of its argument, as many properties do."""
    if code.co_argcount != 1 or len(code.co_names) != 1:
        return False
    steps = [step.opname.removesuffix("_BORROW") for step in dis.get_instructions(code)]
    return steps == ["RESUME", "LOAD_FAST", "LOAD_ATTR", "RETURN_VALUE"]


def _may_decline(code: python_types.CodeType) -> bool:
    """Whether a rule has `return NotImplemented`, which must be seen while compiling."""
    if "NotImplemented" not in code.co_names:
        return False
    steps = itertools.pairwise(dis.get_instructions(code))
    return any(load.argval == "NotImplemented" and then.opname == "RETURN_VALUE" for load, then in steps)


def _may_call_back(rule: _Callee, inputs: Sequence[Value]) -> bool:
    """Whether a rule may run the user's code, whose work before an exception counts."""
    takes_objects = rule.variables["__name__"].startswith(_PROTOCOL_RULES)
    plain = () if takes_objects else (list, tuple)
    is_data = (
        types.is_numeric(v.type) or types.class_of(v.type) in plain or (types.is_inert(v.type) and not _is_function(v))
        for v in inputs
    )
    return not all(is_data) and not _may_decline(rule.code)


def _is_function(value: Value) -> bool:
    return types.class_of(value.type) is python_types.FunctionType


def _stays_checked(s: Context, trap: Value, callee: _Callee) -> bool:
    """Whether a function's failures can go to a handler by tests, as those of its caller do."""
    if not checked.is_checked(s, trap) or is_ours(callee.code.co_filename):
        return False
    lowered = lower(callee.code, callee.variables)
    return isinstance(lowered, Lowered) and exceptions.is_straight(lowered.function.body)


def can_fuse(s: Context, generator: Value) -> bool:
    virtual = s.made_by(generator, language.make_function)
    callee = _virtual_callee(s, virtual.parts) if virtual else _existing_callee(s, generator)
    lowered = None if is_library(callee.code.co_filename) else lower(callee.code, callee.variables, fused=True)
    return isinstance(lowered, Lowered) and not lowered.may_refuse


def inline(
    s: Context,
    function: Value,
    args: Sequence[Value],
    keywords: Keywords,
    is_rule: bool = False,
    always: bool = False,
    fused: bool = False,
) -> Value | None:
    virtual = s.made_by(function, language.make_function)
    if virtual is None and s.witnesses.of(function) is None:
        return None
    callee = _virtual_callee(s, virtual.parts) if virtual else _existing_callee(s, function)
    code, inputs = callee.code, [*args, *keywords.values()]
    if not (always or is_rule or s.frame.must_resolve or _is_worth_inlining(s, callee, inputs)):
        return None
    is_lone = not (callee.variables.get("__package__") or is_fixed_module(callee.variables))  # so merely a namesake
    if str(callee.variables.get("__name__")).partition(".")[0] in _CONCURRENCY and not is_lone:
        s.obstacle = StadtError(
            f"{code.co_qualname} can reach a differentiated value, and is not followed, since the code of "
            f"{callee.variables['__name__']} may hand it to another thread or process",
            "Call your function directly, in a loop, or take a gradient in each worker and add them up.",
        )
        return None
    values = _bind(s, callee, args, keywords)
    if values is None:
        return (
            None if is_rule or fused else s.emit(function, args, Effect.MOVE, keywords=keywords)
        )  # Python raises TypeError
    trap = s.frame.trap if not is_rule or _may_call_back(callee, inputs) else None
    if trap is not None and not _stays_checked(s, trap, callee) and s.speculation.begin():
        trap, s.speculation.ignores_try = None, True
    lowered = lower(code, callee.variables, trapped=trap is not None, fused=fused)
    if isinstance(lowered, StadtError):
        s.obstacle = lowered
        return None
    if lowered.may_refuse and not (always or is_rule or s.frame.must_resolve):
        return None
    if is_library(code.co_filename) and not (always or is_rule or s.frame.must_resolve):
        installed.begin_trial(s)
    note_compiled(code, callee.variables)
    body = lowered.function.body if trap else exceptions.speculated(s, lowered.function.body)
    actual = [constant(namespace_of(callee.variables)), trap or NONE, *callee.cells(), *values]

    def run(values: Sequence[Value]) -> Value:
        with s.entering(code, _receiver(inputs)):
            return s.run(body, dict(zip(body.parameters, values)))[0]

    is_nested = code.co_name.startswith("<") and code.co_name != "<lambda>"  # a comprehension
    if not _may_recurse(s, code, fused) or is_nested:
        return run(actual)
    return recursion.call(s, code, actual, run, _is_recursive(s, code, inputs))
