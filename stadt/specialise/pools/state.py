"""What one attempt at specialising with pools keeps, and what it hands on to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value, constant
from stadt.ir.types import Array, Instance, Type
from stadt.runtime.pools import loading
from stadt.runtime.pools.forms import INDEX, Column, Option, Part, Pool, Reference, Region, Schema
from stadt.runtime.pools.loading import Loading, Plan
from stadt.runtime.pools.survey import Survey
from stadt.specialise.heap.facts import Path
from stadt.specialise.heap.witnesses import Witness

ROW = types.scalar(np.int64)


@dataclass(frozen=True)
class Direct:
    """A number or an array, which variables can hold as it is."""

    kind: Hashable


@dataclass(frozen=True)
class Parts:
    """A value as the options that it may be, by kind, and their numbers: `Part.TAG`, and each option's by position."""

    options: dict[Hashable, Option | Direct]
    values: dict[Hashable, Value]

    @property
    def only(self) -> Any:
        """The option, if there is no choice."""
        option, *others = self.options.values()
        return None if others else option

    @property
    def row(self) -> Value:
        return self.values[self.only.kind, 0]


class Name:
    """Stands in a field for one value of the function's."""


@dataclass
class Findings:
    """What earlier attempts have learnt."""

    schema: Schema = field(default_factory=Schema)
    roots: dict[Path, tuple[Pool, Any]] = field(default_factory=dict)
    recursive: dict[CodeType, set[int]] = field(default_factory=dict)  # with the parameters that change
    names: dict[Hashable, Name] = field(default_factory=dict)
    has_unfit_loop: bool = False  # the last one failed in a loop
    _survey: tuple[Hashable, Survey] | None = None

    def survey(self) -> Survey:
        """Widen the schema to fit the objects from outside."""
        while self._survey is None or self._survey[0] != (len(self.roots), self.schema.layouts):
            key = len(self.roots), self.schema.layouts
            self._survey = key, Survey(self.schema, [*self.roots.values()], learns=True)
            for pool, other in list(self._survey[1].overlaps()):
                self.schema.merge(pool.found, other.found)
        return self._survey[1]


def site_of(location: Location | None) -> Hashable:
    return location and tuple((step.file, step.line, step.columns) for step in location.chain())


class Pools:
    def __init__(self, findings: Findings) -> None:
        self.findings, self.schema, self.plan = findings, findings.schema, Plan(findings.schema)
        self.schema.used, self.schema.is_stale = set(), False
        self.held: dict[Value, Parts] = {}  # the references, strings and choices, which no operation defines
        self.views: dict[Value, Parts] = {}  # the arrays that lie in a pool
        self.roots: dict[Value, Parts] = {}  # the objects from outside that have been given rows
        self.named: dict[Name, Value] = {}
        self.given: list[Value] = []  # the containers in differentiated arguments that have been
        self.loading = Value(Instance(Loading), "pools")
        self.prologue: list[Call] = []
        self.columns: dict[Column, Value] = {}
        self.counters = self._fetch(loading.counters, [], Array(INDEX, (types.new_size(),)), "used")
        self.limits = self._fetch(loading.limits, [], Array(INDEX, (types.new_size(),)), "limits")
        self.alphabet = self._fetch(loading.alphabet, [], Array(INDEX, (types.new_size(),)), "ranks")
        self.recursion_limit = self._fetch(loading.recursion_limit, [], types.INT, "deepest")
        self.known = {path for path, (pool, _) in findings.roots.items() if pool.found.is_written}  # from the start
        self.born: set[Pool] = set()  # those that the code so far makes records in
        self.swept: set[Pool] = set()  # those that it loops over
        self.resizes: Counter[Pool] = Counter()
        self.copies: list[tuple[Pool, Value]] = []  # the result of each write that brings an array into a pool
        self.shared: dict[tuple[Pool, Value], Value] = {}  # the rows of arrays that were copied before a loop
        self.arrivals: set[Value] = set()  # likewise for those from outside
        self.recursions: dict[CodeType, Any] = {}  # those whose bodies are being specialised
        self.has_recursed = self.is_filling = False
        self.lacks_result = False  # a function has called itself, and nothing is known yet of what it returns
        self.exporting: Value | None = None  # once the transaction is ending
        self.exported: list[tuple[Pool, Value]] = []
        self.defined: set[Value] = set()  # the held values that have been exported
        self.checked = 0  # how many of the function's operations are known to suit a transaction

    def _fetch(self, function: Any, args: list[Any], type_: Type, name: str | None) -> Value:
        value = Value(type_, name)
        self.prologue.append(Call((value,), constant(function), (self.loading, *map(constant, args)), (), Effect.PURE))
        return value

    def column(self, name: Column, dtype: np.dtype[Any] = INDEX) -> Value:
        if name not in self.columns or self.plan.columns[name] != dtype:
            self.plan.columns[name] = dtype
            position, type_ = [*self.plan.columns].index(name), Array(dtype, (types.new_size(),))
            self.columns[name] = self._fetch(loading.column, [position], type_, _title(name))
        return self.columns[name]

    def for_each_text(self, function: Any, options: tuple[Any, ...]) -> Value:
        self.plan.text_functions.append((function, options))
        return self._fetch(
            loading.text_table, [len(self.plan.text_functions) - 1], Array(INDEX, (types.new_size(),)), None
        )

    def counter(self, region: Region) -> int:
        return self.plan.regions.setdefault(region, len(self.plan.regions))

    def reference(self, pool: Pool, row: Value) -> Parts:
        option = Reference(pool)
        return self.single(option, row)

    def single(self, option: Option | Direct, *values: Value) -> Parts:
        tag = constant(np.int64(self.schema.tag(option.kind)))
        return Parts({option.kind: option}, {Part.TAG: tag, **{(option.kind, k): v for k, v in enumerate(values)}})

    def root(self, value: Value, witness: Witness, like: Pool | None) -> Parts:
        if value not in self.roots:
            pool = self.schema.pool_at(witness.path, type(witness.value), like)
            self.findings.roots[witness.path] = pool, witness.value
            self.findings.survey()
            self.roots[value] = self.reference(pool, self._fetch(loading.root, [len(self.roots)], ROW, None))
            self.plan.roots.append(pool)
        return self.roots[value]

    def has_taken_over(self, witness: Witness) -> bool:
        """Whether an object from outside must be read from its row, since that may have been stored to."""
        return witness.path in self.findings.roots and self.findings.roots[witness.path][0].found.is_written


def _title(name: Column) -> str:
    """For the reader of the emitted code."""
    steps = [step.name.lower() if isinstance(step, Part) else step for step in name[1:]]
    words = [name[0].cls.__name__.lower(), *(step for step in steps if type(step) is str)]
    return "_".join(word for word in words if word.isascii() and word.isidentifier()) or "column"
