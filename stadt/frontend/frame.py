"""The state of one function as it is lowered: which value each variable holds, and regions that merge them.

Early exits are variables too. SKIP says that the rest of the iteration must not run, BREAK that the
loop ends, and RETURN that the function does.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import CodeType
from typing import Any

from stadt.errors import Location
from stadt.ir.nodes import FALSE, NONE, TRUE, UNDEFINED, Block, Call, Effect, If, Loop, Operation, Value, constant
from stadt.runtime import language, traps

SKIP, BREAK, RETURN, RESULT = "$skip", "$stop", "$returned", "$result"
FLAGS = (SKIP, BREAK, RETURN)
_IS_BOUND = "$has_"
Thunk = Callable[[], Value | None]


def _default(variable: str) -> Value:
    return FALSE if variable in FLAGS or variable.startswith(_IS_BOUND) else UNDEFINED


def _hint(variable: str) -> str | None:
    return variable.lstrip("$").partition("#")[0] or None


@dataclass
class _Arm:
    operations: tuple[Operation, ...]
    variables: dict[str, Value]
    bound: set[str] | None


@dataclass
class Frame:
    code: CodeType
    shadowed: frozenset[str]  # builtins whose names mean something else here
    namespace: Value
    trap: Value | None
    locals: set[str]
    line: int
    columns: tuple[int, int | None] | None = None
    cells: dict[str, Value] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # comprehension variables, renamed apart
    variables: dict[str, Value] = field(default_factory=dict)
    bound: set[str] | None = field(default_factory=set)  # certainly assigned; None where control cannot be
    operations: list[Operation] = field(default_factory=list)
    handling: Value | None = None  # what a bare `raise` raises
    depth: int = 0
    serial: Iterator[int] = field(default_factory=itertools.count)

    @property
    def location(self) -> Location:
        return Location(self.code.co_filename, self.line, self.code.co_name, None, self.columns)

    def place_of(self, node: Any) -> dict[str, Any]:
        """The fields that locate `node`, which has no place of its own if it was made up."""
        if getattr(node, "lineno", None) is None:
            return {}
        end = node.end_col_offset if getattr(node, "end_lineno", None) == node.lineno else None
        return {"line": node.lineno, "columns": (node.col_offset, end)}

    @contextmanager
    def setting(self, **fields: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        yield
        vars(self).update(before)

    def temporary(self, hint: str = "") -> str:
        variable = f"${hint}#{next(self.serial)}"
        self.locals.add(variable)
        return variable

    def safe(self, function: Any, *args: Value, effect: Effect = Effect.BUILD) -> Value:
        """A call that cannot raise."""
        result = Value()
        self.operations.append(Call((result,), constant(function), args, (), effect, self.location))
        return result

    def call(self, function: Any, *args: Value, keywords: tuple[str, ...] = ()) -> Value:
        callee = function if isinstance(function, Value) else constant(function)
        if self.trap is not None:
            callee, args = constant(traps.attempt), (self.trap, callee, *args)
        result = Value()
        self.operations.append(Call((result,), callee, args, keywords, Effect.UNKNOWN, self.location))
        return result

    def refuse(self, cause: str, remedy: str) -> Value:
        return self.call(language.refuse, constant(cause), constant(remedy))

    def sprung(self, trap: Value) -> Value:
        return self.safe(traps.sprung, trap)

    def get(self, variable: str) -> Value:
        return self.variables.get(variable) or _default(variable)

    def load(self, name: str) -> Value:
        variable = self.aliases.get(name, name)
        if variable in self.cells:
            return self.call(language.load_cell, self.cells[variable], constant(name))
        if variable not in self.locals:
            return self.call(language.load_global, self.namespace, constant(name))
        if self.bound is not None and variable not in self.bound and not variable.startswith("$"):
            self.branch(self.get(_IS_BOUND + variable), None, lambda: self.call(language.unbound, constant(name)))
            self.bound.add(variable)
        return self.get(variable)

    def local_variables(self) -> Value:
        """What `locals()` gives."""
        found = self.safe(language.make_dict)
        for name in dict.fromkeys((*self.code.co_varnames, *self.code.co_cellvars, *self.code.co_freevars)):
            if name in self.cells and name.isidentifier():
                self.call(language.add_cell, found, constant(name), self.cells[name])
            elif name in self.locals and name.isidentifier():
                add = partial(self.call, operator.setitem, found, constant(name), self.get(name))
                self.branch(self.get(_IS_BOUND + name), add, None)
        return found

    def store(self, name: str, value: Value) -> None:
        variable = self.aliases.get(name, name)
        if value.name is None and not value.is_constant and not value.is_undefined:
            value.name = None if variable == RESULT else _hint(variable)
        if variable in self.cells:
            self.call(language.store_cell, self.cells[variable], value)
        elif variable not in self.locals:
            self.call(language.store_global, self.namespace, constant(name), value)
        else:
            self.unless_failed(lambda: self.variables.update({variable: value, _IS_BOUND + variable: TRUE}))
            if self.bound is not None:
                self.bound.add(variable)

    def forget(self, name: str) -> None:
        if name in self.cells:
            self.call(language.clear_cell, self.cells[name])
        elif name not in self.locals:
            self.call(delattr, self.namespace, constant(name))
        else:
            self.unless_failed(lambda: self.variables.update({_IS_BOUND + name: FALSE}))
            if self.bound is not None:
                self.bound.discard(name)

    def unless_failed(self, action: Thunk) -> None:
        """Do something that is not an `attempt`, and so must be skipped by hand after an exception."""
        if self.trap is None:
            action()
        else:
            self.unless(self.sprung(self.trap), action)

    def _arm(self, action: Thunk | None, output: str) -> _Arm:
        bound = None if self.bound is None else set(self.bound)
        with self.setting(operations=[], variables=dict(self.variables), bound=bound, depth=self.depth + 1):
            value = action() if action else None
            if value is not None:
                self.variables[output] = value
            return _Arm(tuple(self.operations), self.variables, self.bound)

    def branch(self, condition: Value, then: Thunk | None, otherwise: Thunk | None) -> Value:
        """An `if` region. Its value is that of whichever action ran."""
        location, output = self.location, f"$#{next(self.serial)}"
        first, second = self._arm(then, output), self._arm(otherwise, output)
        merged: dict[tuple[Value, Value], Value] = {}
        for variable in {**first.variables, **second.variables}:
            a, b = (arm.variables.get(variable) or _default(variable) for arm in (first, second))
            self.variables[variable] = a if a is b else merged.setdefault((a, b), Value(name=_hint(variable)))
        then_block, else_block = (
            Block((), arm.operations, tuple(pair[k] for pair in merged)) for k, arm in enumerate((first, second))
        )
        self.operations.append(If(tuple(merged.values()), condition, then_block, else_block, location))
        reached = [arm.bound for arm in (first, second) if arm.bound is not None]
        self.bound = set.intersection(*reached) if reached else None
        return self.variables.pop(output, UNDEFINED)

    def unless(self, flag: Value, action: Thunk) -> None:
        """Run `action` unless control is on its way somewhere else."""
        if flag is FALSE:
            action()
        elif flag is not TRUE:
            self.branch(flag, self.leave, action)

    def protected(self, action: Thunk) -> None:
        """Under a trap, `action` is a region of its own."""
        self.unless(FALSE if self.trap is None else self.safe(traps.skips, self.trap), action)

    def leave(self, *flags: str) -> None:
        self.variables.update(dict.fromkeys(flags, TRUE))
        self.bound = None

    def clear_flags(self) -> None:
        self.variables.update(dict.fromkeys(FLAGS, FALSE))

    def loop(self, iterable: Value | None, assigned: Iterable[str], body: Callable[[Value], Value]) -> None:
        """A loop region that carries the `assigned` variables. `body` takes the item and says whether to stop."""
        if iterable is not None and self.trap is not None:
            iterable = self.safe(traps.guarded, self.trap, iterable)
        names = [self.aliases.get(name, name) for name in assigned]
        own = [name for name in names if name in self.locals and name not in self.cells]
        carried = list(dict.fromkeys([*own, *(_IS_BOUND + name for name in own), *(n for n in names if n[0] == "$")]))
        location, item = self.location, Value()
        parameters = {variable: Value(name=_hint(variable)) for variable in carried}
        bound = None if self.bound is None else set(self.bound)
        with self.setting(operations=[], variables=self.variables | parameters, bound=bound, depth=self.depth + 1):
            self.clear_flags()
            stop = body(item)
            if self.trap is not None:
                stop = self.branch(self.sprung(self.trap), lambda: TRUE, lambda: stop)
            block = Block((item, *parameters.values()), tuple(self.operations), (stop, *map(self.get, carried)))
        results = {variable: Value(name=_hint(variable)) for variable in carried}
        self.operations.append(Loop(tuple(results.values()), iterable, tuple(map(self.get, carried)), block, location))
        self.variables.update(results)

    def result(self) -> Value:
        return NONE if self.get(RESULT) is UNDEFINED else self.get(RESULT)
