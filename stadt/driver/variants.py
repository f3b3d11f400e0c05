"""The memory cache of compiled code. Each variant is kept behind a guard, which tests the facts that it assumes."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from stadt.driver.guards import Guard, GuardWriter
from stadt.ir.types import Instance, Scalar
from stadt.rules.arrays.trimming import TRIMMED, any_trimmed
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import Ledger
from stadt.runtime.packages import scope_of
from stadt.runtime.process import collecting_later, compiling
from stadt.runtime.stack import in_one_block, room
from stadt.specialise.heap.facts import Argument, Attribute, Fact, HasType, IsActive, Known, Path
from stadt.specialise.heap.witnesses import Witnesses

_Code = TypeVar("_Code")
_MOST_READ = 12  # variants of one call, after which its arguments are no longer looked into
_MOST_VARIANTS, _MOST_CALLS, _MOST_FUNCTIONS = 96, 5000, 2048
_KEYED_GUARD = """
def guard(arguments, ledger):
    try:
        return CONDITION and not (TRIMMED and any_trimmed(arguments))
    except (LookupError, AttributeError, ValueError):
        return False
"""


@dataclass(frozen=True)
class Variant(Generic[_Code]):
    guard: Guard
    code: _Code


class Variants(Generic[_Code]):
    _holds_only_code = True

    def __init__(self) -> None:
        self.table: dict[Hashable, list[Variant[_Code]]] = {}
        self.misses = 0  # in a row

    def find(self, key: Hashable, values: Sequence[Any], ledger: Ledger | None = None) -> Variant[_Code] | None:
        for variant in self.table.get(key, ()):
            if variant.guard(values, ledger):
                self.misses = 0
                return variant
        self.misses += 1
        return None

    def add(
        self, key: Hashable, values: Sequence[Any], ledger: Ledger | None, compile_: Callable[[bool], Variant[_Code]]
    ) -> Variant[_Code]:
        """`compile_` is told whether it may look into the arguments."""
        with compiling, room, collecting_later():
            known = self.table.get(key, [])
            if found := next((variant for variant in known if variant.guard(values, ledger)), None):
                return found  # another thread was compiling it
            variant = in_one_block(compile_, len(known) < _MOST_READ)
            if len(self.table) > _MOST_CALLS:  # classes made anew by each call would otherwise pile up
                del self.table[next(iter(self.table))]
            self.table[key] = [*known[-_MOST_VARIANTS:], variant]
        return variant


class _KeyedWriter(GuardWriter):
    """For a dispatched call, whose key has the classes of its arguments."""

    def __init__(self, witnesses: Witnesses) -> None:
        super().__init__({}, {})
        self.scalars = {w.path for value, w in witnesses.seen.items() if isinstance(value.type, Scalar)}

    def path(self, path: Path) -> ast.expr:
        match path:
            case Attribute(Known(owner), "__dict__") if is_instance(owner.value, type):
                return self.held(scope_of(owner.value))  # asking a class makes a new view each time
        return super().path(path)

    def fact(self, fact: Fact) -> Iterator[ast.expr]:
        match fact:
            case HasType(Argument(position), Scalar() | Instance() as type_) if position and _is_only_class(type_):
                return
            case IsActive(path, active) if path in self.scalars:
                identity, found = ast.Call(self.held(id), [self.path(path)], []), ast.In() if active else ast.NotIn()
                yield ast.Compare(
                    identity, [found], [ast.Attribute(ast.Name("ledger", ast.Load()), "active", ast.Load())]
                )
            case _:
                yield from super().fact(fact)


def _is_only_class(type_: Scalar | Instance) -> bool:
    """An array of objects has more to its type."""
    return isinstance(type_, Scalar) or type_.cls is not np.ndarray


def guard_under_key(witnesses: Witnesses, has_trimmed: bool) -> Guard:
    """The guard of a dispatched variant. A route has no key for arrays that were trimmed, so it tests that too."""
    writer = _KeyedWriter(witnesses)
    parts = {"CONDITION": writer.condition(witnesses.facts), "any_trimmed": writer.held(any_trimmed)}
    guard: Guard = writer.load(_KEYED_GUARD, parts | {"TRIMMED": writer.held({} if has_trimmed else TRIMMED)})
    return guard


def code_of(function: Any) -> Any:
    if type(function).__module__.startswith("stadt.") and hasattr(function, "_target"):  # another transform
        return function.__name__, code_of(function._target)
    function = function.__func__ if is_instance(function, types.MethodType) else function
    return function.__code__ if is_instance(function, types.FunctionType) else type(function)


@functools.lru_cache(maxsize=_MOST_FUNCTIONS)
def variants_for(code: Hashable, *options: Hashable) -> Variants[Any]:
    """Closures over one piece of code share its variants, since guards check the rest."""
    return Variants()
