"""Resolves globals, the attributes of modules, and imports."""

from __future__ import annotations

import builtins
import sys

from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import Const
from stadt.runtime import language
from stadt.runtime.origins import is_fixed_module
from stadt.runtime.package_state import assigned_in
from stadt.runtime.patches import as_imported
from stadt.specialise.context import Context
from stadt.specialise.heap import accesses
from stadt.specialise.heap.containers import handles
from stadt.specialise.heap.facts import HasType, Item, Lacks, known
from stadt.specialise.heap.witnesses import Witness, is_code, is_fixed_code, is_literal, is_rebound


def module_variable(s: Context, holder: Value, name: str) -> Value | None:
    variables = vars(holder.constant)
    if s.frame.is_in_rule and (original := as_imported(variables)) and callable(vars(original).get(name)):
        return constant(vars(original)[name])
    found, module = variables[name], Witness(known(holder.constant), holder.constant)
    if name in s.heap.rebound:
        return None
    is_data = name in assigned_in(variables) and not callable(found)
    is_constant = is_code(found) or is_literal(found) or type(found) is tuple or callable(found)
    if is_fixed_module(variables) and is_constant and not is_data:
        if callable(found) and not s.frame.is_in_rule and not is_fixed_code(s.frame.running):
            s.witnesses.assume(HasType(Item(known(variables), name), Const(found)))
            s.rely_on(variables, name)
        return s.lift(found)
    is_known, is_global = s.heap.knows(module), isinstance(holder.constant, language.Namespace)
    field = s.heap.field(module, name, is_attribute=False)
    if not is_known and (
        field or (not is_global and not is_code(found)) or is_rebound(variables, name, s.frame.running)
    ):
        return None
    path = Item(known(variables), name)
    value = accesses.read(s, field, lambda: s.witnesses.load(path, found, (getattr, holder, name), s.location))
    if value.is_constant and not is_known:
        s.rely_on(variables, name)
    elif not is_known:
        s.emit(language.require_unchanged, [holder, constant(name), value], Effect.OBSERVE, NONE.type)
    return value


@handles(language.store_global)
def _store_global(s: Context, namespace: Value, name: Value, value: Value) -> Value | None:
    """A global that is new would hide a builtin that other code has been compiled for."""
    is_there = namespace.is_constant and name.is_constant and name.constant in vars(namespace.constant)
    return (
        accesses.store_global(s, namespace, name, value)
        if is_there and not is_fixed_module(vars(namespace.constant))
        else None
    )


@handles(language.load_global)
def _load_global(s: Context, namespace: Value, name: Value) -> Value | None:
    name = s.pin(name)
    if not (namespace.is_constant and name.is_constant):
        return None
    variables = vars(namespace.constant)
    if name.constant in variables:
        return module_variable(s, namespace, name.constant)
    if name.constant not in vars(builtins) or name.constant in assigned_in(vars(builtins)):
        return None
    if not is_fixed_module(variables):
        s.witnesses.assume(Lacks(known(variables), name.constant))
    return constant(vars(builtins)[name.constant])


@handles(language.import_module)
def _import(s: Context, *args: Value) -> Value | None:
    name, level = s.frozen(args[1]), s.frozen(args[3])
    module = sys.modules.get(name) if isinstance(name, str) and level == 0 else None
    if module is None or not is_fixed_module(vars(module)) or not all(hasattr(module, m) for m in args[2].constant):
        return None
    return constant(language.import_module(*(value.constant for value in args)))
