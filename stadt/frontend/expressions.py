"""Lowers expressions and assignment targets. Every operator, subscript and attribute becomes a call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import gast

from stadt.frontend import closures, frame_readers, scopes
from stadt.frontend.frame import Frame
from stadt.frontend.ownership import Temporaries
from stadt.frontend.syntax import Deferred, Node
from stadt.ir.nodes import FALSE, NONE, TRUE, Effect, Value, constant
from stadt.ir.traverse import calls_in
from stadt.runtime import language, traps
from stadt.runtime.origins import note_generator

BINARY = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv", gast.FloorDiv: "floordiv",
    gast.Mod: "mod", gast.Pow: "pow", gast.MatMult: "matmul", gast.LShift: "lshift", gast.RShift: "rshift",
    gast.BitAnd: "and", gast.BitOr: "or", gast.BitXor: "xor",
}  # fmt: skip
_UNARY = {gast.USub: operator.neg, gast.UAdd: operator.pos, gast.Invert: operator.invert, gast.Not: operator.not_}
_COMPARISONS: dict[type, Any] = {
    gast.Eq: operator.eq, gast.NotEq: operator.ne, gast.Lt: operator.lt, gast.LtE: operator.le,
    gast.Gt: operator.gt, gast.GtE: operator.ge, gast.Is: operator.is_, gast.IsNot: operator.is_not,
    gast.In: language.is_in, gast.NotIn: language.is_in,
}  # fmt: skip
_CONVERSIONS: dict[int, Any] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
# Each of these reads the caller's variables when it is given fewer arguments than this.
_FRAME_READERS = {"locals": 1, "vars": 1, "dir": 1, "eval": 2, "exec": 2}
_EXCEPTION_READERS = {
    ("sys", "exc_info"),
    ("sys", "exception"),
    ("traceback", "format_exc"),
    ("traceback", "print_exc"),
}
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical")
_DRAINING = scopes.CONSUMERS | {"next"}  # these keep no reference to their iterable
SPECIAL_BUILTINS = _DRAINING | {"super", "type", "globals", *_FRAME_READERS}


def evaluate(frame: Frame, node: Node) -> Value:
    with frame.setting(**frame.place_of(node)):
        return _evaluate(frame, node)


def _evaluate(frame: Frame, node: Node) -> Value:
    match node:
        case Deferred():
            return node.lower()
        case gast.Constant():
            return constant(node.value)
        case gast.Name():
            return frame.load(node.id)
        case gast.Attribute():
            return frame.call(getattr, evaluate(frame, node.value), constant(node.attr))
        case gast.Subscript():
            return frame.call(operator.getitem, evaluate(frame, node.value), evaluate(frame, node.slice))
        case gast.Slice():
            bounds = (node.lower, node.upper, node.step)
            return frame.safe(slice, *(evaluate(frame, bound) if bound else NONE for bound in bounds))
        case gast.BinOp():
            function = getattr(operator, f"__{BINARY[type(node.op)]}__")
            return frame.call(function, evaluate(frame, node.left), evaluate(frame, node.right))
        case gast.UnaryOp():
            return frame.call(_UNARY[type(node.op)], evaluate(frame, node.operand))
        case gast.BoolOp():
            return _short_circuit(frame, isinstance(node.op, gast.And), node.values, evaluate)
        case gast.Compare():
            return _compare(frame, evaluate(frame, node.left), list(zip(node.ops, node.comparators)))
        case gast.IfExp():
            return frame.branch(
                test(frame, node.test), lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse)
            )
        case gast.NamedExpr():
            value = evaluate(frame, node.value)
            bind(frame, node.target, value)
            return value
        case gast.Call():
            return _call(frame, node)
        case gast.Lambda():
            return closures.function_value(frame, node, evaluate)
        case gast.GeneratorExp():
            return closures.generator_value(frame, node, evaluate)
        case gast.ListComp() | gast.SetComp() | gast.DictComp():
            return _collect(frame, node)
    return _display(frame, node)


def _display(frame: Frame, node: Node) -> Value:
    match node:
        case gast.Tuple() if not _has_star(node.elts):
            return frame.safe(language.make_tuple, *[evaluate(frame, item) for item in node.elts])
        case gast.Tuple():
            return frame.call(tuple, _list(frame, node.elts))
        case gast.List():
            return _list(frame, node.elts)
        case gast.Set():
            return frame.call(set, _list(frame, node.elts))
        case gast.Dict():
            return _dict(frame, node)
        case gast.JoinedStr():
            return frame.call(language.join_text, *[evaluate(frame, part) for part in node.values])
        case gast.FormattedValue():
            value = evaluate(frame, node.value)
            if node.conversion in _CONVERSIONS:
                value = frame.call(_CONVERSIONS[node.conversion], value)
            return frame.call(format, value, evaluate(frame, node.format_spec) if node.format_spec else constant(""))
    return frame.refuse(
        f"this kind of expression ({type(node).__name__}) is not supported",
        "Move it into a function that is given no differentiated value.",
    )


def test(frame: Frame, node: Node) -> Value:
    """The truth of an expression."""
    if isinstance(node, gast.BoolOp):
        return _short_circuit(frame, isinstance(node.op, gast.And), node.values, test)
    return frame.call(bool, evaluate(frame, node))


def _short_circuit(frame: Frame, conjunction: bool, nodes: list[Node], lower: Callable[[Frame, Node], Value]) -> Value:
    first = lower(frame, nodes[0])
    if len(nodes) == 1:
        return first
    settled = first if lower is evaluate else FALSE if conjunction else TRUE
    arms = [lambda: _short_circuit(frame, conjunction, nodes[1:], lower), lambda: settled]
    return frame.branch(frame.call(bool, first), *(arms if conjunction else arms[::-1]))


def _compare(frame: Frame, left: Value, links: list[tuple[Node, Node]]) -> Value:
    (comparison, operand), *rest = links
    right = evaluate(frame, operand)
    outcome = frame.call(_COMPARISONS[type(comparison)], left, right)
    if isinstance(comparison, gast.NotIn):
        outcome = frame.call(operator.not_, outcome)
    if not rest:
        return outcome
    return frame.branch(frame.call(bool, outcome), lambda: _compare(frame, right, rest), lambda: outcome)


def _has_star(nodes: list[Node]) -> bool:
    return any(isinstance(node, gast.Starred) for node in nodes)


def _list(frame: Frame, nodes: list[Node]) -> Value:
    if not _has_star(nodes):
        return frame.safe(language.make_list, *[evaluate(frame, node) for node in nodes])
    items = frame.safe(language.make_list)
    for node in nodes:
        if isinstance(node, gast.Starred):
            frame.call(list.extend, items, evaluate(frame, node.value))
        else:
            frame.call(list.append, items, evaluate(frame, node))
    return items


def _dict(frame: Frame, node: Node) -> Value:
    if all(node.keys):
        parts = [evaluate(frame, part) for pair in zip(node.keys, node.values) for part in pair]
        return frame.call(language.make_dict, *parts)
    entries = frame.safe(language.make_dict)
    for key, value in zip(node.keys, node.values):
        if key is None:
            frame.call(dict.update, entries, evaluate(frame, value))
        else:
            frame.call(operator.setitem, entries, evaluate(frame, key), evaluate(frame, value))
    return entries


def _call(frame: Frame, node: Node) -> Value:
    callee = evaluate(frame, node.func)
    builtin = getattr(node.func, "id", None) if getattr(node.func, "id", None) not in frame.shadowed else None
    if builtin in ("locals", "vars") and not node.args and not frame.aliases:
        return frame.local_variables()
    if len(node.args) < _FRAME_READERS.get(builtin or "", 0):
        return frame.refuse(
            f"{builtin}() reads the function's variables by name, which the compiler cannot follow",
            "Write the expression out, or pass the values as arguments.",
        )
    if builtin == "type" and len(node.args) == 3 and not _has_star(node.args) and not node.keywords:
        return frame.call(language.make_type, frame.namespace, *[evaluate(frame, part) for part in node.args])
    if builtin == "globals":
        return frame.call(vars, frame.namespace)
    if builtin == "super" and not node.args and "__class__" in frame.cells:
        return frame.call(super, frame.load("__class__"), frame.load(frame.code.co_varnames[0]))
    if builtin == "next" and [*map(type, node.args)] == [gast.GeneratorExp, gast.Constant] and not node.keywords:
        return _first(frame, *node.args)
    nodes, temporaries = list(node.args), Temporaries(frame, evaluate)
    if builtin in _DRAINING and nodes and isinstance(nodes[0], gast.Call):
        nodes[0] = Deferred(lambda: temporaries.iterable(node.args[0]))
    if generator := scopes.consumed_generator(node, frame.shadowed):
        if builtin in ("sum", "any", "all") and len(nodes) == 1 and not node.keywords:
            return _reduce(frame, builtin, generator)
        nodes[0] = Deferred(lambda: _collect(frame, generator))
    if not _has_star(nodes) and all(keyword.arg for keyword in node.keywords):
        values = [evaluate(frame, part) for part in (*nodes, *(keyword.value for keyword in node.keywords))]
        callee = frame_readers.callee_for(frame, node, callee, values)
        if frame.handling and _reads_current_exception(node):
            callee, values = constant(language.while_handling), [frame.handling, callee, *values]
        result = frame.call(callee, *values, keywords=tuple(keyword.arg for keyword in node.keywords))
        temporaries.drop()
        return result
    args, keywords = _list(frame, nodes), frame.safe(language.make_dict)
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        more = frame.call(language.make_dict, constant(keyword.arg), value) if keyword.arg else frame.call(dict, value)
        frame.call(language.add_keywords, keywords, more)
    callee = frame_readers.callee_for_starred(frame, node, callee, args, keywords)
    return frame.call(language.apply, callee, args, keywords)


def _reads_current_exception(call: Node) -> bool:
    owner, name = getattr(getattr(call.func, "value", None), "id", None), getattr(call.func, "attr", None)
    logs = name == "exception" or any(keyword.arg == "exc_info" for keyword in call.keywords)
    return (owner, name) in _EXCEPTION_READERS or (
        logs and name in _LOGGING and owner is not None and "log" in owner.lower()
    )


def _comprehend(frame: Frame, node: Node, carried: list[str], innermost: Callable[[], Value]) -> None:
    """Nested loops in this frame, with the targets renamed apart. `innermost` says whether to stop."""
    temporaries = Temporaries(frame, evaluate)
    first = temporaries.iterable(node.generators[0].iter)
    targets = {name: frame.temporary(name) for name in scopes.assigned(c.target for c in node.generators)}
    for name in scopes.captured(gast.iter_child_nodes(node), frame.shadowed) & targets.keys():
        frame.cells[targets[name]] = frame.safe(language.make_cell)
    stopped = frame.temporary()
    frame.variables[stopped] = FALSE
    carried = [*carried, stopped, *scopes.assigned([node])]

    def filtered(conditions: list[Node], clauses: list[Node]) -> None:
        if conditions:
            frame.branch(test(frame, conditions[0]), lambda: filtered(conditions[1:], clauses), None)
        elif clauses:
            iterate(evaluate(frame, clauses[0].iter), clauses)
        else:
            frame.variables[stopped] = innermost()

    def iterate(iterable: Value, clauses: list[Node]) -> None:
        def body(item: Value) -> Value:
            frame.variables[stopped] = FALSE
            bind(frame, clauses[0].target, item)
            filtered(clauses[0].ifs, clauses[1:])
            return frame.get(stopped)

        frame.loop(iterable, carried, body)

    with frame.setting(aliases=frame.aliases | targets):
        run = partial(iterate, first, node.generators)
        _as_a_generator(frame, run) if isinstance(node, gast.GeneratorExp) else run()
    temporaries.drop()
    for variable in targets.values():
        frame.cells.pop(variable, None)


def _as_a_generator(frame: Frame, run: Callable[[], None]) -> None:
    """Lower the loops of a generator expression, out of which a StopIteration comes as a RuntimeError."""
    start, trap = len(frame.operations), frame.trap
    had_failed = trap and frame.sprung(trap)
    run()
    if trap and had_failed:
        frame.branch(had_failed, None, lambda: frame.safe(traps.leave_generator, trap, effect=Effect.OBSERVE))
    else:
        note_generator((call.location for call in calls_in(frame.operations[start:])), is_adapter=False)


def _collect(frame: Frame, node: Node) -> Value:
    is_dict = isinstance(node, gast.DictComp)
    collected = frame.safe(language.make_dict if is_dict else language.make_list)

    def add() -> Value:
        if is_dict:
            frame.call(operator.setitem, collected, evaluate(frame, node.key), evaluate(frame, node.value))
        else:
            frame.call(list.append, collected, evaluate(frame, node.elt))
        return FALSE

    _comprehend(frame, node, [], add)
    return frame.call(set, collected) if isinstance(node, gast.SetComp) else collected


def _first(frame: Frame, node: Node, default: Node) -> Value:
    """`next(... for ..., default)`, as the search that it is."""
    found = frame.temporary("found")
    frame.variables[found] = evaluate(frame, default)

    def keep() -> Value:
        frame.variables[found] = evaluate(frame, node.elt)
        return TRUE

    _comprehend(frame, node, [found], keep)
    return frame.get(found)


def _reduce(frame: Frame, builtin: str, node: Node) -> Value:
    total = frame.temporary("total" if builtin == "sum" else "found")
    frame.variables[total] = constant(0) if builtin == "sum" else FALSE

    def add() -> Value:
        if builtin == "sum":
            frame.variables[total] = frame.call(operator.add, frame.get(total), evaluate(frame, node.elt))
            return FALSE
        frame.variables[total] = frame.call(bool if builtin == "any" else operator.not_, evaluate(frame, node.elt))
        return frame.get(total)

    _comprehend(frame, node, [total], add)
    return frame.call(operator.not_, frame.get(total)) if builtin == "all" else frame.get(total)


def bind(frame: Frame, target: Node, value: Value) -> None:
    match target:
        case gast.Name():
            frame.store(target.id, value)
        case gast.Attribute():
            frame.call(setattr, evaluate(frame, target.value), constant(target.attr), value)
        case gast.Subscript():
            frame.call(operator.setitem, evaluate(frame, target.value), evaluate(frame, target.slice), value)
        case gast.Starred():
            bind(frame, target.value, value)
        case _:
            stars = [k for k, item in enumerate(target.elts) if isinstance(item, gast.Starred)]
            if stars:
                counts = constant(stars[0]), constant(len(target.elts) - stars[0] - 1)
                items = frame.call(language.unpack_starred, frame.call(list, value), *counts)
            else:
                items = frame.call(language.unpack, value, constant(len(target.elts)))
            for position, item in enumerate(target.elts):
                bind(frame, item, frame.call(operator.getitem, items, constant(position)))
