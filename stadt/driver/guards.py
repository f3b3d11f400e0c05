"""Turns the facts that specialised code assumes into one `and` expression."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.types import Array, Const, Record, Type
from stadt.runtime.devices import cp
from stadt.runtime.memory import are_apart
from stadt.runtime.packing import uniform_items
from stadt.runtime.pools.loading import fits
from stadt.runtime.subclasses import holds_subclass
from stadt.specialise.heap.facts import (
    AreApart,
    AreDistinct,
    Argument,
    AtLeast,
    Attribute,
    Contains,
    Fact,
    FitsPools,
    HasItems,
    HasKeys,
    HasLength,
    HasType,
    HoldsSubclass,
    IsActive,
    IsSame,
    IsWithin,
    Item,
    Lacks,
    Path,
)
from stadt.specialise.heap.witnesses import is_literal

Guard = Callable[[Any, Any], bool]  # of the arguments, and the ledger if there is one
Fetcher = Callable[[Any], tuple[Any, ...]]
# A path that has gone missing is a fact that no longer holds.
_TEMPLATE = """
def guard(arguments, ledger):
    try:
        return CONDITION
    except (LookupError, AttributeError, ValueError):
        return False
"""


def _call(function: ast.expr, *args: ast.expr) -> ast.expr:
    return ast.Call(function, list(args), [])


def _compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [operator], [right])


def _field(owner: ast.expr, name: str) -> ast.expr:
    return ast.Attribute(owner, name, ast.Load())


class GuardWriter:
    """`named` has the paths that are variables already, and `moved` those that are found by another."""

    def __init__(self, named: Mapping[Path, str], moved: Mapping[Path, Path]) -> None:
        self.scope: dict[str, Any] = {"ledger": None}  # unless the template has one
        self.locals, self.moved = dict(named), moved

    def held(self, value: Any) -> ast.expr:
        name = f"k{len(self.scope)}"
        self.scope[name] = value
        return ast.Name(name, ast.Load())

    def path(self, path: Path) -> ast.expr:
        """Each path is followed once, and kept in a local."""
        path = self.moved.get(path, path)
        if path in self.locals:
            return ast.Name(self.locals[path], ast.Load())
        match path:
            case Argument(position):
                found: ast.expr = ast.Subscript(ast.Name("arguments", ast.Load()), ast.Constant(position), ast.Load())
            case Attribute(parent, name):
                found = _field(self.path(parent), name)
            case Item(parent, key):
                index = ast.Constant(key) if type(key) in (str, int) else self.held(key)
                found = ast.Subscript(self.path(parent), index, ast.Load())
            case _:
                return self.held(path.value.value)
        self.locals[path] = f"v{len(self.locals)}"
        return ast.NamedExpr(ast.Name(self.locals[path], ast.Store()), found)

    def has_type(self, path: Path, type_: Type) -> Iterator[ast.expr]:
        if isinstance(type_, Const) and not is_literal(type_.value):
            yield _compare(self.path(path), ast.Is(), self.held(type_.value))
            return
        cls = cp.ndarray if isinstance(type_, Array) and type_.on_gpu else types.class_of(type_)
        yield _compare(_call(self.held(type), self.path(path)), ast.Is(), self.held(cls))
        if isinstance(type_, Const):
            yield _compare(self.path(path), ast.Eq(), self.held(type_.value))
        elif isinstance(type_, Array):
            dtype, wanted = Attribute(path, "dtype"), self.held(type_.dtype)  # it is nearly always the same object
            yield ast.BoolOp(ast.Or(), [_compare(self.path(dtype), test, wanted) for test in (ast.Is(), ast.Eq())])
            yield _compare(_field(self.path(path), "ndim"), ast.Eq(), ast.Constant(len(type_.shape)))
            yield from self._unit_lengths(path, type_)
        elif isinstance(type_, Record):
            if type_.cls is not slice:
                yield from self.fact(HasLength(path, len(type_.items)))
            for k, item in enumerate(type_.items):
                yield from self.has_type(
                    Attribute(path, ("start", "stop", "step")[k]) if type_.cls is slice else Item(path, k), item
                )
        elif types.class_of(type_) is np.ndarray:
            yield _compare(_call(self.held(types.type_of), self.path(path)), ast.Eq(), self.held(type_))

    def _unit_lengths(self, path: Path, array: Array) -> Iterator[ast.expr]:
        if array.shape and 1 not in array.shape:
            yield _compare(ast.Constant(1), ast.NotIn(), _field(self.path(path), "shape"))
            return
        for axis, length in enumerate(array.shape):
            yield _compare(
                self.path(Item(Attribute(path, "shape"), axis)),
                ast.Eq() if length == 1 else ast.NotEq(),
                ast.Constant(1),
            )

    def fact(self, fact: Fact) -> Iterator[ast.expr]:
        match fact:
            case HasType(path, type_):
                yield from self.has_type(path, type_)
            case HasLength(path, length):
                yield _compare(_call(self.held(len), self.path(path)), ast.Eq(), ast.Constant(length))
            case AtLeast(path, least):
                yield _compare(self.path(path), ast.GtE(), ast.Constant(least))
            case IsWithin(path, bound):
                yield _compare(_call(self.held(abs), self.path(path)), ast.Lt(), ast.Constant(bound))
            case HasItems(path, classes):
                found = _call(self.held(uniform_items), self.path(path), ast.Name("ledger", ast.Load()))
                yield _compare(found, ast.Eq(), self.held(classes))
            case HoldsSubclass(path, holds):
                yield _compare(_call(self.held(holds_subclass), self.path(path)), ast.Is(), ast.Constant(holds))
            case HasKeys(path, keys):
                yield _compare(_call(self.held(tuple), self.path(path)), ast.Eq(), self.held(keys))
            case Lacks(path, key):
                yield _compare(ast.Constant(key), ast.NotIn(), self.path(path))
            case Contains(path, key):
                yield _compare(self.held(key), ast.In(), self.path(path))
            case IsSame(path, other):
                yield _compare(self.path(path), ast.Is(), self.path(other))
            case AreDistinct(paths):
                identities = ast.Set([_call(self.held(id), self.path(path)) for path in paths])
                yield _compare(_call(self.held(len), identities), ast.Eq(), ast.Constant(len(paths)))
            case AreApart(written, paths):
                yield _call(self.held(are_apart), ast.Constant(written), *map(self.path, paths))
            case FitsPools(plan, roots, read, changed, differentiated):
                groups = ([*map(self.path, paths)] for paths in (roots, read, changed, differentiated))
                tuples = (ast.Tuple(group, ast.Load()) for group in groups)
                yield _call(self.held(fits), self.held(plan), ast.Name("ledger", ast.Load()), *tuples)
            case IsActive(path, active):
                asked = _call(_field(ast.Name("ledger", ast.Load()), "is_active"), self.path(path))
                yield asked if active else ast.UnaryOp(ast.Not(), asked)

    def condition(self, facts: Iterable[Fact]) -> ast.expr:
        tests = [test for fact in facts for test in self.fact(fact)]
        return ast.BoolOp(ast.And(), tests) if len(tests) > 1 else (*tests, ast.Constant(True))[0]

    def load(self, template: str, parts: Mapping[str, ast.expr]) -> Any:
        """The function that `template` defines, with `parts` in place of their names."""
        module = _Filler(parts).visit(ast.parse(template))
        exec(compile(ast.fix_missing_locations(module), "<stadt guard>", "exec", dont_inherit=True), self.scope)
        return self.scope[module.body[0].name]


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: Mapping[str, ast.expr]) -> None:
        self.parts = parts

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.parts.get(node.id, node)


def make_guard(facts: Iterable[Fact]) -> Guard:
    writer = GuardWriter({}, {})
    guard: Guard = writer.load(_TEMPLATE, {"CONDITION": writer.condition(facts)})
    return guard


def make_fetcher(*groups: Iterable[Path]) -> Fetcher:
    """For each group of paths, the objects that they lead to from arguments that have passed the guard."""
    writer = GuardWriter({}, {})
    found = ast.Tuple([ast.Tuple([writer.path(path) for path in paths], ast.Load()) for paths in groups], ast.Load())
    fetch: Fetcher = writer.load("def fetch(arguments): return FOUND", {"FOUND": found})
    return fetch
