"""What a piece of syntax binds and captures, and how control can leave it."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator

import gast

from stadt.frontend.syntax import Node, body_of, children, parameter_nodes

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
# These builtins finish with their iterable at once, so a generator expression can be run in place.
CONSUMERS = frozenset({"sum", "any", "all", "list", "tuple", "set", "dict", "min", "max", "sorted"})


def own_nodes(roots: Iterable[Node]) -> Iterator[Node]:
    """The nodes that run in this scope: nested definitions without their bodies, comprehensions without targets."""
    pending = list(roots)
    for node in pending:
        yield node
        if isinstance(node, FUNCTIONS):
            defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += [*getattr(node, "decorator_list", ()), *defaults]
        elif isinstance(node, gast.ClassDef):
            pending += [*node.decorator_list, *node.bases, *node.keywords]
        elif isinstance(node, gast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += children(node)


def assigned(roots: Iterable[Node]) -> list[str]:
    names: list[str | None] = []
    for node in own_nodes(roots):
        if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Load):
            names.append(node.id)
        elif isinstance(node, gast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef, gast.MatchAs, gast.MatchStar)):
            names.append(node.name)
        elif isinstance(node, gast.MatchMapping):
            names.append(node.rest)
    return list(dict.fromkeys(filter(None, names)))


def comprehension_targets(roots: Iterable[Node]) -> list[str]:
    return assigned(node.target for node in own_nodes(roots) if isinstance(node, gast.comprehension))


def deleted(roots: Iterable[Node]) -> set[str]:
    nodes = list(own_nodes(roots))
    handled = {n.name.id for n in nodes if isinstance(n, gast.ExceptHandler) and n.name}
    return handled | {n.id for n in nodes if isinstance(n, gast.Name) and isinstance(n.ctx, gast.Del)}


def declared(function: Node, kind: type) -> set[str]:
    return {name for node in own_nodes(body_of(function)) if isinstance(node, kind) for name in node.names}  # type: ignore[attr-defined]


def local_names(function: Node) -> list[str]:
    outer = declared(function, gast.Global) | declared(function, gast.Nonlocal)
    names = [*(parameter.id for parameter in parameter_nodes(function)), *assigned(body_of(function))]
    return [name for name in dict.fromkeys(names) if name not in outer]


def has_yield(roots: Iterable[Node]) -> bool:
    return any(isinstance(node, (gast.Yield, gast.YieldFrom)) for node in own_nodes(roots))


def consumed_generator(node: Node, shadowed: frozenset[str]) -> Node | None:
    """The generator expression in a call such as `sum(... for ...)`."""
    if isinstance(node, gast.Call) and getattr(node.func, "id", None) in CONSUMERS - shadowed:
        first = node.args[0] if node.args else None
        return first if isinstance(first, gast.GeneratorExp) else None
    return None


def captured(roots: Iterable[Node], shadowed: frozenset[str]) -> set[str]:
    """The names that closures made here may refer to."""
    nodes = list(own_nodes(roots))
    fused = {id(consumed_generator(node, shadowed)) for node in nodes}
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, FUNCTIONS):
            names |= _mentioned(body_of(node)) - set(local_names(node))
        elif isinstance(node, gast.ClassDef):
            names |= _mentioned(node.body)
        elif isinstance(node, gast.GeneratorExp) and id(node) not in fused:
            names |= _mentioned([node])
    return names


def _mentioned(roots: list[Node]) -> set[str]:
    nodes = [node for root in roots for node in gast.walk(root)]
    rebound = {name for node in nodes if isinstance(node, gast.Nonlocal) for name in node.names}
    return rebound | {node.id for node in nodes if isinstance(node, gast.Name)}


class Exit(enum.Flag):
    """How statements may end, apart from raising."""

    NEXT = enum.auto()
    CONTINUE = enum.auto()
    BREAK = enum.auto()
    RETURN = enum.auto()
    EARLY = CONTINUE | BREAK | RETURN


def exits(statements: Iterable[Node]) -> Exit:
    found = Exit.NEXT
    for statement in statements:
        if Exit.NEXT in found:
            found = found & Exit.EARLY | _exits(statement)
    return found


def _exits(node: Node) -> Exit:
    simple = {gast.Return: Exit.RETURN, gast.Break: Exit.BREAK, gast.Continue: Exit.CONTINUE, gast.Raise: Exit(0)}
    if type(node) in simple:
        return simple[type(node)]
    if isinstance(node, gast.If):
        return exits(node.body) | exits(node.orelse)
    if isinstance(node, (gast.For, gast.While)):
        return Exit.NEXT | exits(node.body) & Exit.RETURN | exits(node.orelse)
    found = Exit.NEXT
    if isinstance(node, (gast.Try, gast.With, gast.Match)):
        parts = [getattr(node, field, ()) for field in ("body", "orelse", "finalbody")]
        for part in (*parts, *(arm.body for arm in getattr(node, "handlers", getattr(node, "cases", ())))):
            found |= exits(part)
    return found
