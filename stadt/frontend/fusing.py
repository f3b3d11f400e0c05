"""Rewrites a generator as a plain function that hands each item to the loop that reads it."""

from __future__ import annotations

import copy

import gast

from stadt.frontend import scopes, syntax
from stadt.frontend.syntax import Deferred, Node
from stadt.ir.nodes import constant
from stadt.runtime import language


def can_fuse(statements: list[Node]) -> bool:
    """Whether each `yield` is a statement that no `try` or `with` surrounds, so that nothing is sent or thrown in."""
    return all(map(_is_plain, statements))


def _is_plain(node: Node) -> bool:
    if not scopes.has_yield([node]):
        return True
    if isinstance(node, gast.Expr) and isinstance(node.value, (gast.Yield, gast.YieldFrom)):
        return not scopes.has_yield(syntax.children(node.value))
    if not isinstance(node, (gast.If, gast.While, gast.For)):
        return False
    heading = [node.target, node.iter] if isinstance(node, gast.For) else [node.test]
    return not scopes.has_yield(heading) and can_fuse([*node.body, *node.orelse])


def _rewritten(statements: list[Node]) -> list[Node]:
    return [new for node in statements for new in (_handing_over(node) if scopes.has_yield([node]) else [node])]


def _handing_over(node: Node) -> list[Node]:
    if not isinstance(node, gast.Expr):
        region = copy.copy(node)
        region.body, region.orelse = _rewritten(node.body), _rewritten(node.orelse)
        return [region]
    given = node.value.value or gast.Constant(None, None)
    hand_over = Deferred(lambda: constant(language.hand_over))
    if isinstance(node.value, gast.Yield):
        return syntax.template("if hand_over(item): return", node, hand_over=hand_over, item=given)
    text = "for item in items:\n if hand_over(item): return"
    return syntax.template(text, node, hand_over=hand_over, item="<item>", items=given)


def fused(function: Node) -> Node:
    plain = copy.copy(function)
    plain.body = _rewritten(function.body)
    return plain
