"""When a call that has run as it is may do so again, for arguments of the same classes, with no triage.

Each function here returns the test that is left, or None if the classes do not decide.
"""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from stadt.rules import questions, references
from stadt.rules.asking import ASKING, may_keep
from stadt.rules.kinds import has_rule
from stadt.rules.stores import LOGGING, Stores, announce, stores_of
from stadt.runtime import language
from stadt.runtime.copies import Copies, original_of
from stadt.runtime.ledger import Admits, Ledger
from stadt.runtime.memory import owner
from stadt.runtime.packages import DEFINITIONS, scope_of
from stadt.runtime.structure import is_heap_class

SCALARS = frozenset({int, bool, str, float, complex, type(None), np.float64, np.float32, np.int64, np.bool_})
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
# The special methods on which the triage of each function depends, and how many of its arguments could have them.
_CONSULTED: dict[Any, tuple[tuple[str, ...], int]] = {
    **{question: (names, 2) for question, names in questions.METHODS.items()},
    **dict.fromkeys(LOGGING, ((), 0)),
    getattr: (("__getattribute__", "__getattr__"), 1),
    setattr: (("__setattr__",), 1),
    operator.getitem: (("__getitem__", "__missing__"), 1),
    operator.setitem: (("__setitem__", "__iter__", "__getitem__"), 3),
    language.unpack: (("__iter__", "__getitem__"), 1),
}
_Binding = tuple[dict[str, Any], str, Any]  # a class's dictionary, a name, and what it has under that


def may_be_among(values: Iterable[Any], keys: Container[int], copies: Copies) -> bool:
    """Whether one of `values` has one of these identities. A view goes by its owner's."""
    for value in values:
        if id(value) in keys:
            return True
        if issubclass(type(value), copies.array_classes) and value.base is not None and id(owner(value)) in keys:
            return True
    return False


def admitting_scalars(function: Any, args: Sequence[Any]) -> Admits | None:
    """For arithmetic on scalars, none of which was active."""
    is_in_c = type(function) is np.ufunc or (type(function) is types.BuiltinFunctionType and not _is_bound(function))
    if not (is_in_c and SCALARS.issuperset(map(type, args)) and has_rule(function)):
        return None
    return lambda values, ledger: values[0] is function and ledger.active.isdisjoint(map(id, values))


def _is_bound(function: Any) -> bool:
    return type(function.__self__) is not types.ModuleType


def _bindings(callee: Any, operands: Sequence[Any]) -> list[_Binding] | None:
    """What triage has seen in classes that can be changed."""
    is_blind = callee in references.OBSERVERS or callee in references.LOOKUPS
    if callee in references.MOVERS or callee in references.BUILDERS or (is_blind and callee not in _CONSULTED):
        return []
    if any(type(value) is super or type(value) in references.ADAPTERS for value in operands):
        return None
    names, count = _CONSULTED.get(callee, (None, len(operands)))
    bases = [base for value in operands[:count] for base in type(value).__mro__ if is_heap_class(base)]
    if callee is getattr or callee is setattr:
        if len(operands) < 2 or type(operands[1]) is not str:
            return None
        member = references.class_attribute(type(operands[0]), operands[1])
        has_behaviour = member is not language.MISSING and is_heap_class(type(member))
        if has_behaviour or (callee is setattr and issubclass(type(operands[0]), DEFINITIONS)):
            return None
        names = (operands[1], *(names or ()))
    if names is None:
        return None if bases else []
    return [(scope, name, scope.get(name, scope)) for scope in map(scope_of, bases) for name in names]


def admitting_moves(function: Any, callee: Any, operands: Sequence[Any]) -> Admits | None:
    """For a call that needs no rule. `function` is `callee`, or that bound to the first of the `operands`."""
    is_bound = function is not callee
    if is_bound and (type(function) is not types.BuiltinMethodType or type(operands[0]) not in _CONTAINERS):
        return None
    if is_heap_class(type(function)) or (issubclass(type(function), type) and is_heap_class(function)):
        return None
    if callee is object.__getattribute__ or (bindings := _bindings(callee, operands)) is None:
        return None
    asking, stores = ASKING.get(callee), stores_of(callee, operands)
    fills = references.fills_plainly(callee, operands)
    asking = None if asking is None or SCALARS.issuperset(map(type, operands[asking.span])) else asking
    orders = [(cls, cls.__mro__) for cls in set(map(type, operands)) if len(cls.__mro__) > 2 and is_heap_class(cls)]

    def admits(values: tuple[Any, ...], ledger: Ledger) -> bool:
        if not is_bound and values[0] is not function:
            return False
        for scope, name, member in bindings:
            if scope.get(name, scope) is not member:
                return False
        for cls, order in orders:
            if cls.__mro__ is not order:
                return False
        copies = ledger.copies
        if not (copies or asking) and stores is Stores.NOWHERE:
            return True
        given = (values[0].__self__, *values[1:]) if is_bound else values[1:]
        if fills and not references.fills_plainly(callee, given):
            return False
        if copies and (may_be_among(given, copies.by_original, copies) or (may_rename and _has_copy(given))):
            return False
        if asking and may_keep(ledger, asking, given):
            return False
        if stores is not Stores.NOWHERE:
            announce(ledger, stores, given)
        return True

    may_rename = sum(type(value) not in SCALARS for value in operands) > 1
    return admits


def _has_copy(values: Iterable[Any]) -> bool:
    return any(original_of(value) is not value for value in values)
