"""Spots the idiom of a one-entry cache: `if x != self.last: self.last = x; ...`.

A hit that an earlier call left behind has no derivative, so each such test is marked for the dispatcher.
"""

from __future__ import annotations

from collections.abc import Collection

import gast

from stadt.frontend import scopes
from stadt.frontend.frame import Frame
from stadt.frontend.syntax import Node
from stadt.ir.nodes import Value
from stadt.runtime import language

COMPARING = ("array_equal", "array_equiv", "allclose", "isclose")
_COPYING = ("copy", "deepcopy", "array", "asarray", "float", "tuple", "list")


def _copied(node: Node) -> Node:
    """`x`, for `x.copy()`, `np.array(x)` and the like."""
    function = getattr(node, "func", None)
    if (getattr(function, "attr", None) or getattr(function, "id", None)) not in _COPYING:
        return node
    return _copied(node.args[0] if node.args else getattr(function, "value", function))


def _spelling(node: Node) -> str | None:
    match node:
        case gast.Name():
            return str(node.id)
        case gast.Attribute() if owner := _spelling(node.value):
            return f"{owner}.{node.attr}"
        case gast.Subscript() if isinstance(node.slice, gast.Constant) and (owner := _spelling(node.value)):
            return f"{owner}[{node.slice.value!r}]"
    return None


def remembering(body: list[Node], own: Collection[str]) -> frozenset[tuple[str, str]]:
    """Each place outside the function's own variables, with the variable that the function stores there."""
    pairs = [(t, n.value) for n in scopes.own_nodes(body) if isinstance(n, gast.Assign) for t in n.targets]
    for target, value in pairs:
        if isinstance(target, gast.Tuple) and isinstance(value, gast.Tuple):
            pairs += zip(target.elts, value.elts)
    spelled = ((_spelling(target), getattr(_copied(value), "id", None)) for target, value in pairs)
    return frozenset((place, name) for place, name in spelled if place and name and place not in own)


def check(frame: Frame, nodes: list[Node], values: list[Value]) -> None:
    """`nodes` are the two sides of a test for equality."""
    for stored, given in ((0, 1), (1, 0)) if frame.remembering else ():
        if (_spelling(nodes[stored]), _spelling(_copied(nodes[given]))) in frame.remembering:
            frame.call(language.compared_with_stored, values[given], values[stored])
