"""A generated front for a compiled gradient: one function that checks the arguments, runs it, and builds the result.

It serves the usual call, in which the function changes nothing and no argument is passed by keyword.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from stadt.driver.arguments import Trees
from stadt.driver.compiler import WithKernels
from stadt.driver.gradient import Gradient
from stadt.driver.guards import GuardWriter
from stadt.ir.types import Instance
from stadt.runtime.contexts import numpy_must_see_errors
from stadt.runtime.structure import CHOSEN_FIELDS, Leaf, Node, Skeleton
from stadt.specialise.heap.facts import Argument, Fact, HasKeys, HasLength, HasType, Item, Path

Shortcut = Callable[[Any, tuple[Any, ...]], Any]  # of the function and its arguments; None if they do not fit
_TEMPLATE = """
def shortcut(function, arguments):
    try:
        if not CONDITION:
            return None
    except (LookupError, AttributeError, ValueError):
        return None
    outputs = CALL
    return RESULT
"""


@dataclass(frozen=True)
class Request:
    """What a derivative function returns."""

    positions: tuple[int, ...]
    as_tuple: bool
    with_value: bool
    has_aux: bool


def _is_plain(skeleton: Skeleton) -> bool:
    if not isinstance(skeleton, Node):
        return isinstance(skeleton, Leaf)
    is_builtin = skeleton.cls in (list, tuple, dict) and skeleton.cls not in CHOSEN_FIELDS
    return is_builtin and all(map(_is_plain, skeleton.children))


def can_shorten(gradient: Gradient, trees: Trees, request: Request) -> bool:
    is_pure = not (gradient.uses or gradient.transaction or gradient.uses_ledger or gradient.copied)
    return (
        is_pure and bool(trees.leaves) and request.positions == trees.positions and all(map(_is_plain, trees.skeletons))
    )


def _leaves(skeleton: Skeleton, path: Path, facts: list[Fact]) -> Iterator[Path]:
    if not isinstance(skeleton, Node):
        yield path
        return
    facts.append(HasType(path, Instance(skeleton.cls)))
    facts.append(HasKeys(path, skeleton.keys) if skeleton.cls is dict else HasLength(path, len(skeleton.keys)))
    for key, child in zip(skeleton.keys, skeleton.children):
        yield from _leaves(child, Item(path, key), facts)


def _tuple(*items: ast.expr) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())


def _rebuilt(skeleton: Skeleton, leaves: Iterator[ast.expr], writer: GuardWriter) -> ast.expr:
    if not isinstance(skeleton, Node):
        return next(leaves)
    items = [_rebuilt(child, leaves, writer) for child in skeleton.children]
    if skeleton.cls is dict:
        return ast.Dict([writer.held(key) for key in skeleton.keys], items)
    return _tuple(*items) if skeleton.cls is tuple else ast.List(items, ast.Load())


def _result(trees: Trees, request: Request, writer: GuardWriter) -> ast.expr:
    count = 1 + request.has_aux + len(trees.leaves)
    outputs: Iterator[ast.expr] = (
        ast.Subscript(ast.Name("outputs", ast.Load()), ast.Constant(k), ast.Load()) for k in range(count)
    )
    value, *aux = (next(outputs) for _ in range(1 + request.has_aux))
    gradients = [_rebuilt(skeleton, outputs, writer) for skeleton in trees.skeletons]
    gradient = _tuple(*gradients) if request.as_tuple else gradients[0]
    if request.with_value:
        return _tuple(_tuple(value, *aux) if aux else value, gradient)
    return _tuple(gradient, *aux) if aux else gradient


def _callee(run: Callable[..., Any], writer: GuardWriter) -> ast.expr:
    """Choosing between kernels and NumPy here saves a call, which a small gradient would feel."""
    if not isinstance(run, WithKernels):
        return writer.held(run)
    return ast.IfExp(ast.Call(writer.held(numpy_must_see_errors), [], []), writer.held(run), writer.held(run.native))


def make_shortcut(gradient: Gradient, run: Callable[..., Any], trees: Trees, count: int, request: Request) -> Shortcut:
    """For calls with `count` arguments."""
    structure: list[Fact] = []
    given = Argument(len(trees.leaves) + 1 + count)  # stands for the tuple of arguments, after the gradient's inputs
    paths = [
        leaf for k, tree in zip(trees.positions, trees.skeletons) for leaf in _leaves(tree, Item(given, k), structure)
    ]
    sources = dict(enumerate(paths)) | {len(paths) + 1 + k: Item(given, k) for k in range(count)}
    writer = GuardWriter(
        {Argument(len(paths)): "function", given: "arguments"}, {Argument(k): p for k, p in sources.items()}
    )
    parts = {
        "CONDITION": writer.condition([HasLength(given, count), *structure, *gradient.facts]),
        "CALL": ast.Call(_callee(run, writer), [writer.path(Argument(position)) for position in gradient.inputs], []),
        "RESULT": _result(trees, request, writer),
    }
    shortcut: Shortcut = writer.load(_TEMPLATE, parts)
    return shortcut
