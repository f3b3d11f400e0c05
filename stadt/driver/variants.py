"""The memory cache of compiled code. Each variant is kept behind a guard, which tests the facts that it assumes."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from stadt.driver.guards import Guard
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import Ledger
from stadt.runtime.process import compiling
from stadt.runtime.stack import in_one_block, room

_Code = TypeVar("_Code")
_MOST_READ = 12  # variants of one call, after which its arguments are no longer looked into
_MOST_VARIANTS, _MOST_CALLS, _MOST_FUNCTIONS = 96, 5000, 2048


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
        with compiling, room:
            known = self.table.get(key, [])
            if found := next((variant for variant in known if variant.guard(values, ledger)), None):
                return found  # another thread was compiling it
            variant = in_one_block(compile_, len(known) < _MOST_READ)
            if len(self.table) > _MOST_CALLS:  # classes made anew by each call would otherwise pile up
                del self.table[next(iter(self.table))]
            self.table[key] = [*known[-_MOST_VARIANTS:], variant]
        return variant


def code_of(function: Any) -> Any:
    if type(function).__module__.startswith("stadt.") and hasattr(function, "_target"):  # another transform
        return function.__name__, code_of(function._target)
    function = function.__func__ if is_instance(function, types.MethodType) else function
    return function.__code__ if is_instance(function, types.FunctionType) else type(function)


@functools.lru_cache(maxsize=_MOST_FUNCTIONS)
def variants_for(code: Hashable, *options: Hashable) -> Variants[Any]:
    """Closures over one piece of code share its variants, since guards check the rest."""
    return Variants()
