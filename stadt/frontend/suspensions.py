"""Moves each `yield` to where a state machine can resume.

Afterwards one is a whole assignment, `name = yield value`, and only `if`, `while`, `for` and the
body of a `try` enclose it. Any other is left where it is, for the machine to refuse.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from stadt.frontend import scopes, syntax
from stadt.frontend.scopes import Exit, has_yield
from stadt.frontend.syntax import Node
from stadt.runtime import traps

WITH = """
manager = context
leave = type(manager).__exit__
entered = type(manager).__enter__(manager)
clean = True
try:
    body
except Everything as error:
    clean = False
    if not leave(manager, type(error), error, error.__traceback__) or is_refusal(error):
        raise
finally:
    if clean:
        leave(manager, None, None, None)
"""
_FINALLY = """
pending = None
try:
    body
except Everything as error:
    pending = error
cleanup
if pending is not None:
    raise pending
"""
_WHILE = """
ended = False
while True:
    before
    if not test:
        ended = True
        break
    body
if ended:
    orelse
"""
BUILTINS = {
    "type": type,
    "BaseException": BaseException,
    "Everything": traps.Everything,
    "is_refusal": traps.is_refusal,
}
_WRAPPERS = (gast.Starred, gast.keyword, gast.FormattedValue)
_COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
Slot = tuple[Any, Any]  # a node's fields or a list, and the key of one operand in it


def _operands(node: Node) -> Iterator[Slot]:
    """In the order in which Python evaluates them."""
    if isinstance(node, _COMPREHENSIONS):
        yield vars(node.generators[0]), "iter"
    elif isinstance(node, gast.Dict):
        yield from ((part, k) for k in range(len(node.keys)) for part in (node.keys, node.values) if part[k])
    elif isinstance(node, (gast.Assign, gast.NamedExpr)):
        yield vars(node), "value"
    elif not isinstance(node, (*scopes.FUNCTIONS, gast.ClassDef)):
        for field, value in gast.iter_fields(node):
            slots: list[Slot] = (
                [(value, k) for k in range(len(value))] if type(value) is list else [(vars(node), field)]
            )
            for holder, key in slots:
                if isinstance(holder[key], (*_WRAPPERS, gast.Slice)):
                    yield from _operands(holder[key])
                elif isinstance(holder[key], gast.expr):
                    yield holder, key


def _name_reraises(statements: list[Node], error: str) -> None:
    for node in statements:
        if isinstance(node, gast.Raise) and node.exc is None:
            node.exc = syntax.name(error)
        elif not isinstance(node, (*scopes.FUNCTIONS, gast.ClassDef, gast.ExceptHandler, gast.expr)):
            _name_reraises(list(syntax.children(node)), error)


class Suspensions:
    def __init__(self) -> None:
        self.temporaries: list[str] = []

    def fresh(self, hint: str = "part") -> str:
        self.temporaries.append(f"<{hint} {len(self.temporaries)}>")
        return self.temporaries[-1]

    def statements(self, nodes: list[Node]) -> list[Node]:
        return [part for node in nodes for part in (self.statement(node) if has_yield([node]) else [node])]

    def statement(self, node: Node) -> list[Node]:
        before: list[Node] = []
        match node:
            case gast.With():
                return self.with_as_try(node)
            case gast.Try():
                return self.try_without_yields_in_handlers(node)
            case gast.Match():
                return self.match_then_branch(node)
            case gast.AugAssign():
                return self.augment_in_steps(node)
            case gast.Assert():
                node.test = self.expression(node.test, before)
            case gast.While() if has_yield([node.test]):
                test = self.expression(node.test, before)
                parts = {"before": before, "body": node.body, "orelse": node.orelse}
                return self.statements(self.fill(_WHILE, node, ended=self.fresh("ended"), test=test, **parts))
            case gast.If() | gast.While() | gast.For():
                head = "iter" if isinstance(node, gast.For) else "test"
                setattr(node, head, self.expression(getattr(node, head), before))
                node.body, node.orelse = self.statements(node.body), self.statements(node.orelse)
            case gast.Expr() | gast.Assign() if isinstance(node.value, (gast.Yield, gast.YieldFrom)):
                self.lift_operands(node.value, before)
            case _:
                self.lift_operands(node, before)
        return [*before, node]

    def fill(self, text: str, where: Node, **parts: Any) -> list[Node]:
        return syntax.template(text, where, **{name: f"<{name}>" for name in BUILTINS}, **parts)

    def kept(self, node: Node, before: list[Node]) -> Node:
        name = self.fresh()
        before += self.fill("name = value", node, name=name, value=node)
        return gast.copy_location(syntax.name(name), node)

    def expression(self, node: Node, before: list[Node]) -> Node:
        """`node` without its yields, which are added to `before`."""
        if not has_yield([node]) or (isinstance(node, gast.Compare) and has_yield(node.comparators[1:])):
            return node
        if not isinstance(node, (gast.BoolOp, gast.IfExp)):
            self.lift_operands(node, before)
            return self.kept(node, before) if isinstance(node, (gast.Yield, gast.YieldFrom)) else node
        name = self.fresh()
        if isinstance(node, gast.IfExp):
            text, parts = "if test:\n name = a\nelse:\n name = b", {"test": node.test, "a": node.body, "b": node.orelse}
        else:
            first, *others = node.values
            text = f"name = a\nif {'' if isinstance(node.op, gast.And) else 'not '}name:\n name = b"
            parts = {
                "a": first,
                "b": gast.copy_location(gast.BoolOp(node.op, others), node) if others[1:] else others[0],
            }
        before += self.statements(self.fill(text, node, name=name, **parts))
        return gast.copy_location(syntax.name(name), node)

    def lift_operands(self, node: Node, before: list[Node]) -> None:
        """Operands that come before a yield are evaluated before it."""
        slots = list(_operands(node))
        last = max((k for k, (holder, key) in enumerate(slots) if has_yield([holder[key]])), default=-1)
        for position, (holder, key) in enumerate(slots[: last + 1]):
            operand = self.expression(holder[key], before)
            holder[key] = (
                operand if position == last or isinstance(operand, gast.Constant) else self.kept(operand, before)
            )

    def augment_in_steps(self, node: Node) -> list[Node]:
        before: list[Node] = []
        for holder, key in list(_operands(node.target)):
            holder[key] = self.kept(self.expression(holder[key], before), before)
        target, fields = node.target, dict(gast.iter_fields(node.target))
        total = self.kept(gast.copy_location(type(target)(**{**fields, "ctx": gast.Load()}), node), before)
        node.target, node.value = syntax.name(total.id, store=True), self.expression(node.value, before)
        return [*before, node, gast.copy_location(syntax.assign(target, total), node)]

    def with_as_try(self, node: Node) -> list[Node]:
        hidden = {name: self.fresh(name) for name in ("manager", "leave", "entered", "clean", "error")}
        context, body = peeled_with(node, hidden["entered"])
        steps = self.fill(WITH, node, context=context, body=body, **hidden)
        next(step for step in steps if isinstance(step, gast.Try)).opened = _opens_a_file(context) and hidden["manager"]
        return self.statements(steps)

    def try_without_yields_in_handlers(self, node: Node) -> list[Node]:
        if has_yield(node.finalbody):
            body = [gast.copy_location(gast.Try(node.body, node.handlers, node.orelse, []), node)]
            if scopes.exits(body) & Exit.EARLY:
                return [node]
            hidden = {name: self.fresh(name) for name in ("pending", "error")}
            body = body if node.handlers else node.body
            return self.statements(self.fill(_FINALLY, node, body=body, cleanup=node.finalbody, **hidden))
        if has_yield([*node.handlers, *node.orelse]):
            steps = self.catch_then_branch(node)
            return self.statements(
                [gast.copy_location(gast.Try(steps, [], [], node.finalbody), node)] if node.finalbody else steps
            )
        node.body = self.statements(node.body)
        return [node]

    def catch_then_branch(self, node: Node) -> list[Node]:
        chosen, error = self.fresh("chosen"), self.fresh("error")
        arms = [node.orelse]
        for handler in node.handlers:
            _name_reraises(handler.body, error)
            named = self.fill("name = error", handler, name=handler.name.id, error=error) if handler.name else []
            arms.append([*named, *handler.body])
            handler.name = syntax.name(self.fresh("caught"), store=True)
            handler.type = handler.type or syntax.name("<BaseException>")
            text = "chosen, error = number, caught"
            handler.body = self.fill(
                text, handler, chosen=chosen, error=error, number=len(arms) - 1, caught=handler.name.id
            )
        catch = gast.copy_location(gast.Try(node.body, node.handlers, [], []), node)
        return [*self.fill("chosen = 0", node, chosen=chosen), catch, *self.branches(node, chosen, arms)]

    def match_then_branch(self, node: Node) -> list[Node]:
        before, chosen = list[Node](), self.fresh("chosen")
        node.subject = self.expression(node.subject, before)
        arms: list[list[Node]] = [[], *(case.body for case in node.cases)]
        for number, case in enumerate(node.cases, 1):
            case.body = self.fill("chosen = number", node, chosen=chosen, number=number)
        start = self.fill("chosen = 0", node, chosen=chosen)
        return [*before, *start, node, *self.statements(self.branches(node, chosen, arms))]

    def branches(self, where: Node, chosen: str, arms: list[list[Node]]) -> list[Node]:
        text = "if chosen == number: body"
        return [self.fill(text, where, chosen=chosen, number=k, body=arm)[0] for k, arm in enumerate(arms) if arm]


def peeled_with(node: Node, entered: str) -> tuple[Node, list[Node]]:
    """The first context of a `with`, and the statements that run inside it."""
    first, *others = node.items
    body = [gast.copy_location(gast.With(others, node.body, None), node)] if others else list(node.body)
    if first.optional_vars:
        body.insert(0, gast.copy_location(syntax.assign(first.optional_vars, syntax.name(entered)), node))
    return first.context_expr, body


def _opens_a_file(context: Node) -> bool:
    function = getattr(context, "func", None)
    return "open" in (getattr(function, "id", None), getattr(function, "attr", None))
