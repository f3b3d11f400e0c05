"""Spots where NumPy or SciPy treats one value of a parameter apart: `if p == 1: ...`.

Such a branch leaves the parameter out, so its slope would be lost. Each test is marked, and a rule refuses it if it
holds for a differentiated number. In the user's own code, the branch that is taken is what is differentiated.
"""

from __future__ import annotations

from typing import Any

import gast

from stadt.frontend import syntax
from stadt.frontend.syntax import Node
from stadt.runtime import marks

_LIBRARIES = ("numpy", "scipy")


def _is_number(node: Node) -> bool:
    literal = node.operand if isinstance(node, gast.UnaryOp) else node
    return isinstance(literal, gast.Constant) and type(literal.value) in (int, float)


def _marked(test: Node, parameters: set[str]) -> Node:
    match test:
        case gast.BoolOp():
            test.values = [_marked(part, parameters) for part in test.values]
        case gast.Compare(left=gast.Name(id=name), ops=[gast.Eq() | gast.NotEq()], comparators=[other]):
            if name in parameters and (_is_number(other) or getattr(other, "id", None) in parameters):
                arguments = [gast.Constant(name, None), test.left, other]
                mark = gast.Call(gast.Constant(marks.compared_exactly, None), arguments, [])
                return gast.copy_location(gast.BoolOp(gast.Or(), [gast.copy_location(mark, test), test]), test)
    return test


def mark(definition: Node, module_globals: dict[str, Any]) -> None:
    """A test that only guards an error is left alone."""
    if str(module_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
        return
    parameters = {parameter.id for parameter in syntax.parameter_nodes(definition)}
    for node in list(gast.walk(definition)):
        if isinstance(node, gast.IfExp) or (isinstance(node, gast.If) and not isinstance(node.body[-1], gast.Raise)):
            node.test = _marked(node.test, parameters)
