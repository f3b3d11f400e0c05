"""Syntax trees: conversion, templates, and compiling a nested definition on its own."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any

import gast

from stadt.ir.nodes import Value

Node = Any


class Deferred(gast.AST):  # type: ignore[misc]
    """An expression that a rewrite supplies ready to lower."""

    _fields = ()

    def __init__(self, lower: Callable[[], Value]) -> None:
        self.lower = lower


def children(node: Node) -> Iterator[Node]:
    return gast.iter_child_nodes(node)  # type: ignore[no-any-return]


def convert(node: ast.AST, class_name: str | None) -> Node:
    """The gast form of `node`, with private names mangled as Python does."""
    converted = gast.ast_to_gast(node)
    _mangle(converted, class_name)
    return converted


def _mangle(root: Node, class_name: str | None) -> None:
    pending = [(root, class_name)]
    for node, owner in pending:
        for field in ("id", "attr"):
            text = getattr(node, field, "")
            if owner and text.startswith("__") and not text.endswith("__"):
                setattr(node, field, f"_{owner.lstrip('_')}{text}")
        pending += ((child, node.name if isinstance(node, gast.ClassDef) else owner) for child in children(node))


def name(identifier: str, store: bool = False) -> Node:
    return gast.Name(identifier, gast.Store() if store else gast.Load(), None, None)


def assign(target: Node, value: Node) -> Node:
    return gast.Assign([name(target, store=True) if isinstance(target, str) else target], value, None)


class _Filler(gast.NodeTransformer):  # type: ignore[misc]
    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts

    def visit_Expr(self, node: Node) -> Any:
        part = self.parts.get(getattr(node.value, "id", ""))
        return (part or gast.Pass()) if isinstance(part, list) else self.generic_visit(node)

    def visit_Name(self, node: Node) -> Node:
        part = self.parts.get(node.id, node)
        if isinstance(part, str):
            return gast.Name(part, node.ctx, None, None)
        return gast.Constant(part, None) if isinstance(part, int) else part


def template(text: str, where: Node, **parts: Any) -> list[Node]:
    """Statements with each named part filled in by a name, a number, an expression or a list of statements."""
    tree = gast.parse(text)
    for node in gast.walk(tree):
        gast.copy_location(node, where)
    body: list[Node] = _Filler(parts).visit(tree).body
    return body


def function_node(title: str, parameters: list[str], body: list[Node], where: Node) -> Node:
    [node] = template("def f(): pass", where)
    node.name, node.body = title, body
    node.args.args = [gast.Name(parameter, gast.Param(), None, None) for parameter in parameters]
    return node


def parameter_nodes(node: Node) -> list[Node]:
    """In the order of a code object's variables."""
    a = node.args
    return [*a.posonlyargs, *a.args, *a.kwonlyargs, *filter(None, [a.vararg, a.kwarg])]


def body_of(node: Node) -> list[Node]:
    if isinstance(node, gast.Lambda):
        return [gast.copy_location(gast.Return(node.body), node.body)]
    return list(node.body)


def compile_nested(node: Node, visible: Collection[str], parent: CodeType) -> CodeType:
    """The code of a definition inside `parent`, where the names in `visible` can be captured."""
    bare = function_node("<nested>", [], body_of(node), node)
    bare.args = copy.deepcopy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(bare.args.kwonlyargs)
    for parameter in parameter_nodes(bare):
        parameter.annotation = None
    scope = function_node("<scope>", sorted(visible), [bare], node)
    module = gast.gast_to_ast(gast.fix_missing_locations(gast.Module([scope], [])))
    flags = parent.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(_with_valid_spans(module), parent.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType))
    title = getattr(node, "name", "<lambda>")
    return code.replace(co_name=title, co_qualname=f"{parent.co_qualname}.<locals>.{title}")


def _with_valid_spans(module: ast.Module) -> ast.Module:
    for node in ast.walk(ast.fix_missing_locations(module)):
        if isinstance(node, (ast.stmt, ast.expr, ast.arg, ast.keyword, ast.excepthandler, ast.pattern, ast.alias)):
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return module
