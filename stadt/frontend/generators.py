"""Rewrites a generator function as a state machine, so that differentiation never sees `yield`.

The variables move into cells. `resume` enters the body from the top and, while `at` names a yield,
skips every statement that does not lead to it.
"""

from __future__ import annotations

import copy
from typing import Any

import gast

from stadt.frontend import scopes, syntax
from stadt.frontend.suspensions import BUILTINS, Suspensions
from stadt.frontend.syntax import Deferred, Node
from stadt.ir.nodes import constant
from stadt.runtime import language
from stadt.runtime.generators import CleaningGenerator, Generator, delegate

_HELPERS: dict[str, Any] = {
    **BUILTINS,
    "CleaningGenerator": CleaningGenerator,
    "delegate": delegate,
    "EXHAUSTED": language.EXHAUSTED,
    "Generator": Generator,
    "advance": language.advance,
    "iter": iter,
    "refuse": language.refuse,
}
_HIDDEN = {name: f"<{name}>" for name in (*_HELPERS, "at", "state", "sent", "thrown", "returned", "resume", "value")}
_RESUME = """
at, state = state, -1
if at <= 0 and thrown is not None:
    raise thrown
if at >= 0:
    body
return EXHAUSTED
"""
_YIELD = """
if at == 0:
    value = yielded
    state = number
    return value
at = 0
if thrown is not None:
    raise thrown
"""
_FOR = """
if at == 0:
    iterator = iter(items)
while at <= last if at else (value := advance(iterator)) is not EXHAUSTED:
    if at == 0:
        target = value
    body
else:
    orelse
"""
_YIELD_FROM = """
if at == 0:
    iterator, sent, thrown = iter(items), None, None
at = 0
value, sent = delegate(iterator, sent, thrown)
if value is not EXHAUSTED:
    state = number
    return value
"""


def _fill(text: str, where: Node, **parts: Any) -> list[Node]:
    return syntax.template(text, where, **_HIDDEN, **parts)


class _Returns(gast.NodeTransformer):  # type: ignore[misc]
    def visit_Return(self, node: Node) -> list[Node]:
        kept = _fill("returned.append(result)", node, result=node.value) if node.value else []
        return [*kept, *_fill("return EXHAUSTED", node)]

    def visit_AnnAssign(self, node: Node) -> Node:
        """A variable that is about to become `nonlocal` cannot be annotated."""
        return gast.copy_location(syntax.assign(node.target, node.value) if node.value else gast.Pass(), node)

    def visit_FunctionDef(self, node: Node) -> Node:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef


def _runs_on_close(node: Node) -> bool:
    """A file closes itself when it is dropped, so the `with` that opened it does not count."""
    caught = [
        getattr(part, "id", "") for h in node.handlers for part in gast.walk(h.type or syntax.name("BaseException"))
    ]
    catches = any(name.strip("<>") in ("BaseException", "GeneratorExit", "Everything") for name in caught)
    return (catches or bool(node.finalbody)) and not getattr(node, "closes_a_file", False)


class _Machine:
    def __init__(self) -> None:
        self.yields = 0
        self.iterators: list[str] = []
        self.cleaning: set[int] = set()  # the yields at which closing the generator runs some of its code

    def iterator(self) -> str:
        self.iterators.append(f"<iterator {len(self.iterators)}>")
        return self.iterators[-1]

    def statements(self, nodes: list[Node]) -> list[Node]:
        rewritten: list[Node] = []
        for node in nodes:
            if scopes.has_yield([node]):
                body = self.suspending(node)
                rewritten += _fill("if at <= last: body", node, last=self.yields, body=body)
            else:
                rewritten += _fill("if at == 0: body", node, body=[node])
        return rewritten

    def suspending(self, node: Node) -> list[Node]:
        value = getattr(node, "value", None)
        if isinstance(node, (gast.Expr, gast.Assign)) and isinstance(value, (gast.Yield, gast.YieldFrom)):
            yielded = value.value or gast.Constant(None, None)
            if not scopes.has_yield([yielded, *getattr(node, "targets", ())]):
                self.yields += 1
                node.value = syntax.name(_HIDDEN["sent"])
                if isinstance(value, gast.Yield):
                    return [*_fill(_YIELD, node, yielded=yielded, number=self.yields), node]
                return [*_fill(_YIELD_FROM, node, items=yielded, number=self.yields, iterator=self.iterator()), node]
        if isinstance(node, (gast.If, gast.While)) and not scopes.has_yield([node.test]):
            node.body = self.statements(node.body)
            node.test = _fill("at <= last if at else test", node, last=self.yields, test=node.test)[0].value
            node.orelse = self.statements(node.orelse)
            return [node]
        if isinstance(node, gast.For) and not scopes.has_yield([node.iter]):
            iterator = self.iterator()
            parts = {"body": self.statements(node.body), "last": self.yields, "orelse": self.statements(node.orelse)}
            return _fill(_FOR, node, iterator=iterator, items=node.iter, target=node.target, **parts)
        if isinstance(node, gast.Try) and not scopes.has_yield([*node.handlers, *node.orelse, *node.finalbody]):
            first = self.yields + 1
            node.body = self.statements(node.body)
            self.cleaning.update(range(first, self.yields + 1) if _runs_on_close(node) else ())
            node.finalbody = node.finalbody and _fill("if state < 0: body", node, body=node.finalbody)
            return [node]
        cause = gast.Constant("`yield` is not supported in this position", None)
        remedy = gast.Constant("Make it a statement of its own, outside `finally`.", None)
        return _fill("refuse(cause, remedy)", node, cause=cause, remedy=remedy)


def state_machine(function: Node) -> Node:
    """A function with the same parameters that returns a `Generator`."""
    machine, suspensions = _Machine(), Suspensions()
    outer_names = {kind: sorted(scopes.declared(function, kind)) for kind in (gast.Global, gast.Nonlocal)}
    body = _Returns().visit(gast.Module(suspensions.statements(copy.deepcopy(syntax.body_of(function))), [])).body
    steps = _fill(_RESUME, function, body=machine.statements(body))
    variables = [*scopes.local_names(function), *suspensions.temporaries, *machine.iterators, _HIDDEN["state"]]
    declarations = [gast.Nonlocal(variables), *(kind(names) for kind, names in outer_names.items() if names)]
    parameters = [_HIDDEN["sent"], _HIDDEN["thrown"]]
    resume = syntax.function_node(_HIDDEN["resume"], parameters, [*declarations, *steps], function)
    start = [syntax.assign(_HIDDEN[name], Deferred(lambda h=h: constant(h))) for name, h in _HELPERS.items()]  # type: ignore[misc]
    start += [gast.AnnAssign(syntax.name(name, store=True), syntax.name("object"), None, 1) for name in variables]
    made = "Generator(resume, returned)"
    if machine.cleaning:
        made = f"CleaningGenerator(resume, returned, lambda: state in {tuple(machine.cleaning)})"
    start += _fill(f"state, returned = 0, []\ndefine\nreturn {made}", function, define=[resume])
    outer = syntax.function_node("generator", [], start, function)
    outer.args = function.args
    return outer
