"""Rewrites a generator function as a state machine, so that differentiation never sees `yield`.

The variables move into cells. `resume` enters the body from the top and, while `at` names a yield,
skips every statement that does not lead to it.
"""

from __future__ import annotations

import copy
from types import CodeType
from typing import Any

import gast

from stadt.frontend import scopes, syntax
from stadt.frontend.suspensions import BUILTINS, Suspensions
from stadt.frontend.syntax import Deferred, Node
from stadt.ir.nodes import constant
from stadt.runtime import language
from stadt.runtime.generators import CleaningGenerator, Generator, delegate, escaped, is_only_read
from stadt.runtime.origins import is_ours

_HELPERS: dict[str, Any] = {
    **BUILTINS,
    "CleaningGenerator": CleaningGenerator,
    "delegate": delegate,
    "EXHAUSTED": language.EXHAUSTED,
    "Generator": Generator,
    "advance": language.advance,
    "iter": iter,
    "refuse": language.refuse,
    "StopIteration": StopIteration,
    "escaped": escaped,
    "is_only_read": is_only_read,
}
_HIDDEN = {name: f"<{name}>" for name in (*_HELPERS, "at", "state", "sent", "thrown", "returned", "resume", "value")}
_STOP = "<stop>"
_RESUME = """
at, state = state, -1
if at <= 0 and thrown is not None:
    raise thrown
if at >= 0:
    body
return EXHAUSTED
"""
_IN_A_GENERATOR = """
try:
    body
except StopIteration as stop:
    raise escaped() from stop
"""
_IN_AN_ADAPTER = """
try:
    body
except StopIteration:
    pass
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
    caught = [
        getattr(part, "id", "") for h in node.handlers for part in gast.walk(h.type or syntax.name("BaseException"))
    ]
    catches = any(name.strip("<>") in ("BaseException", "GeneratorExit", "Everything") for name in caught)
    return catches or bool(node.finalbody)


class _Machine:
    def __init__(self) -> None:
        self.yields = 0
        self.iterators: list[str] = []
        # The yields at which closing the generator runs some of its code, and the variable of a file that it closes.
        self.cleaning: list[tuple[range, str | None]] = []

    def iterator(self) -> str:
        self.iterators.append(f"<iterator {len(self.iterators)}>")
        return self.iterators[-1]

    def cleanup_matters(self, where: Node) -> Node:
        """A test of whether closing the generator now would do more than close files that it only reads."""
        test = gast.Constant(False, None)
        for yields, file in self.cleaning:
            text = "others or first <= state <= last" + " and not is_only_read(file)" * bool(file)
            test = _fill(text, where, others=test, first=yields.start, last=yields.stop - 1, file=file)[0].value
        return test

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
            if _runs_on_close(node):
                self.cleaning.append((range(first, self.yields + 1), getattr(node, "opened", None)))
            node.finalbody = node.finalbody and _fill("if state < 0: body", node, body=node.finalbody)
            return [node]
        cause = gast.Constant("`yield` is not supported in this position", None)
        remedy = gast.Constant("Make it a statement of its own, outside `finally`.", None)
        return _fill("refuse(cause, remedy)", node, cause=cause, remedy=remedy)


def stands_for_adapter(code: CodeType) -> bool:
    """Whether this generator is the rule for an iterator like `map`, which a StopIteration from inside just ends."""
    return is_ours(code.co_filename) and "<genexpr>" not in code.co_qualname


def state_machine(function: Node, code: CodeType) -> Node:
    """A function with the same parameters that returns a `Generator`.

    Its `resume` deals with a StopIteration as Python would. Where nothing could catch the outcome, `untrapped_body`
    is compiled, which has no `try` to slow it, and the driver does that.
    """
    machine, suspensions = _Machine(), Suspensions()
    outer_names = {kind: sorted(scopes.declared(function, kind)) for kind in (gast.Global, gast.Nonlocal)}
    body = _Returns().visit(gast.Module(suspensions.statements(copy.deepcopy(syntax.body_of(function))), [])).body
    body = machine.statements(body)
    guarded = _fill(_IN_AN_ADAPTER if stands_for_adapter(code) else _IN_A_GENERATOR, function, body=body, stop=_STOP)
    variables = [*scopes.local_names(function), *suspensions.temporaries, *machine.iterators, _HIDDEN["state"]]
    declarations = [gast.Nonlocal(variables), *(kind(names) for kind, names in outer_names.items() if names)]
    parameters = [_HIDDEN["sent"], _HIDDEN["thrown"]]
    resume = syntax.function_node(
        _HIDDEN["resume"], parameters, [*declarations, *_fill(_RESUME, function, body=guarded)], function
    )
    resume.untrapped_body = [*declarations, *_fill(_RESUME, function, body=body)]
    start = [syntax.assign(_HIDDEN[name], Deferred(lambda h=h: constant(h))) for name, h in _HELPERS.items()]  # type: ignore[misc]
    start += [gast.AnnAssign(syntax.name(name, store=True), syntax.name("object"), None, 1) for name in variables]
    made = "CleaningGenerator(resume, returned, lambda: matters)" if machine.cleaning else "Generator(resume, returned)"
    matters = machine.cleanup_matters(function)
    start += _fill(f"state, returned = 0, []\ndefine\nreturn {made}", function, define=[resume], matters=matters)
    outer = syntax.function_node("generator", [], start, function)
    outer.args = function.args
    return outer
