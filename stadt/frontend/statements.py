"""Lowers statements. Whatever follows an early exit moves into the other branch, or under a test of its flag."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gast

from stadt.frontend import closures, patterns, scopes, syntax
from stadt.frontend.expressions import BINARY, bind, evaluate, test
from stadt.frontend.frame import BREAK, FLAGS, RESULT, RETURN, SKIP, Frame
from stadt.frontend.ownership import Temporaries
from stadt.frontend.scopes import Exit, exits
from stadt.frontend.suspensions import BUILTINS, WITH, peeled_with
from stadt.frontend.syntax import Deferred, Node
from stadt.ir.nodes import FALSE, NONE, TRUE, Value, constant
from stadt.runtime import contexts, language, traps

# Python's parser limits indentation, so past these depths regions follow one another instead of nesting.
_DEEPEST_MOVE, _LONGEST_CHAIN = 12, 16


def _given(value: Any) -> Node:
    return Deferred(lambda: value if isinstance(value, Value) else constant(value))


def execute(frame: Frame, statements: list[Node]) -> None:
    remaining = _run_to_exit(frame, statements)
    while remaining:

        def resume() -> None:
            nonlocal remaining
            frame.clear_flags()
            remaining = _run_to_exit(frame, remaining)

        if frame.get(SKIP) is TRUE:
            return
        frame.unless(frame.get(SKIP), resume)


def _run_to_exit(frame: Frame, statements: list[Node]) -> list[Node]:
    """Lower up to the first statement that may leave early, and return those after it."""
    for position, node in enumerate(statements):
        vars(frame).update(frame.place_of(node))
        leaves = exits([node])
        if leaves == Exit.NEXT:
            _statement(frame, node)
            continue
        rest = statements[position + 1 :]
        if isinstance(node, gast.If) and rest and frame.depth < _DEEPEST_MOVE:
            arms = [node.body, node.orelse]
            through = [Exit.NEXT in exits(arm) for arm in arms]
            if through[0] != through[1]:
                _statement(frame, gast.If(node.test, *(arm + rest * goes for arm, goes in zip(arms, through))))
                return []
        _statement(frame, node)
        return rest if leaves & Exit.NEXT else []
    return []


def _statement(frame: Frame, node: Node) -> None:
    match node:
        case gast.Expr():
            evaluate(frame, node.value)
        case gast.Assign():
            value = evaluate(frame, node.value)
            for target in node.targets:
                bind(frame, target, value)
        case gast.AnnAssign():
            if node.value is not None:
                bind(frame, node.target, evaluate(frame, node.value))
        case gast.AugAssign():
            _augment(frame, node)
        case gast.Return():
            frame.store(RESULT, evaluate(frame, node.value) if node.value else NONE)
            frame.leave(*FLAGS)
        case gast.Break():
            frame.leave(SKIP, BREAK)
        case gast.Continue():
            frame.leave(SKIP)
        case gast.If():
            _if(frame, node)
        case gast.For() | gast.While():
            frame.protected(lambda: _loop(frame, node))
        case gast.Pass() | gast.Global() | gast.Nonlocal():
            pass
        case _:
            _rarer_statement(frame, node)


def _rarer_statement(frame: Frame, node: Node) -> None:
    match node:
        case gast.Raise():
            parts = [evaluate(frame, part) for part in (node.exc, node.cause) if part]
            if parts and frame.handling:
                parts[0] = frame.call(language.in_context, parts[0], frame.handling)
            frame.call(language.throw, *parts or [frame.handling or frame.call(sys.exception)])
            frame.bound = None
        case gast.Assert():
            failure = gast.Call(_given(AssertionError), [node.msg] if node.msg else [], [])
            if __debug__:
                frame.branch(test(frame, node.test), None, lambda: _statement(frame, gast.Raise(failure, None)))
        case gast.Delete():
            for target in node.targets:
                _delete(frame, target)
        case gast.FunctionDef() | gast.ClassDef():
            _define(frame, node)
        case gast.Import() | gast.ImportFrom():
            _import(frame, node)
        case gast.Try():
            frame.unless_failed(partial(_try_finally if node.finalbody else _try_except, frame, node))
        case gast.With():
            _with(frame, node)
        case gast.Match():
            _match(frame, node)
        case _:
            frame.refuse(
                f"this kind of statement ({type(node).__name__}) is not supported",
                "Move it into a function that is given no differentiated value.",
            )


def _define(frame: Frame, node: Node) -> None:
    """Annotations would make every closure a real object, so only a function that is decorated gets them."""
    decorators = [evaluate(frame, decorator) for decorator in node.decorator_list]
    is_class = isinstance(node, gast.ClassDef)
    value = (closures.class_value if is_class else closures.function_value)(frame, node, evaluate)
    if decorators and not is_class and (parts := closures.annotations_of(frame, node, evaluate)):
        frame.call(language.annotate, value, frame.safe(language.make_dict, *parts))
    for decorator in reversed(decorators):
        value = frame.call(decorator, value)
    frame.store(node.name, value)


def _augment(frame: Frame, node: Node) -> None:
    target = node.target
    if isinstance(target, gast.Attribute):
        target = gast.Attribute(_given(evaluate(frame, target.value)), target.attr, target.ctx)
    elif isinstance(target, gast.Subscript):
        target = gast.Subscript(
            _given(evaluate(frame, target.value)), _given(evaluate(frame, target.slice)), target.ctx
        )
    function = getattr(operator, f"__i{BINARY[type(node.op)]}__")
    bind(frame, target, frame.call(function, evaluate(frame, target), evaluate(frame, node.value)))


def _delete(frame: Frame, target: Node) -> None:
    if isinstance(target, gast.Name):
        frame.load(target.id)
        frame.forget(target.id)
    elif isinstance(target, gast.Attribute):
        frame.call(delattr, evaluate(frame, target.value), constant(target.attr))
    elif isinstance(target, gast.Subscript):
        frame.call(operator.delitem, evaluate(frame, target.value), evaluate(frame, target.slice))
    else:
        for item in target.elts:
            _delete(frame, item)


def _import(frame: Frame, node: Node) -> None:
    for alias in node.names:
        request: tuple[str, tuple[str, ...], int]
        if isinstance(node, gast.ImportFrom):
            request, path = (node.module or "", (alias.name,), node.level), [alias.name]
        else:
            request, path = (alias.name, (), 0), alias.name.split(".")[1:] if alias.asname else []
        value = frame.call(language.import_module, frame.namespace, *map(constant, request))
        for member in path:
            value = frame.call(getattr, value, constant(member))
        frame.store(alias.asname or alias.name.partition(".")[0], value)


def _if(frame: Frame, node: Node) -> None:
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], gast.If):
        chain.append(chain[-1].orelse[0])
    if len(chain) <= _LONGEST_CHAIN:
        frame.branch(test(frame, node.test), lambda: execute(frame, node.body), lambda: execute(frame, node.orelse))
        return
    untaken = frame.temporary("untaken")
    steps = syntax.template("untaken = True", node, untaken=untaken)
    for link in chain:
        text = "if untaken and test:\n untaken = False\n body"
        steps += syntax.template(text, link, untaken=untaken, test=link.test, body=link.body)
    execute(frame, steps + syntax.template("if untaken: body", node, untaken=untaken, body=chain[-1].orelse))


def _loop(frame: Frame, node: Node) -> None:
    is_for = isinstance(node, gast.For)
    temporaries = Temporaries(frame, evaluate)
    iterable = temporaries.iterable(node.iter) if is_for else None
    repeated = [node.target if is_for else node.test, *node.body]
    may_return = Exit.RETURN in exits(node.body)
    broke = frame.temporary("broke")
    frame.variables[broke] = FALSE
    if frame.bound is not None:
        frame.bound -= scopes.deleted(repeated)

    def iteration() -> Value:
        execute(frame, node.body)
        frame.variables[broke] = frame.get(BREAK)
        return frame.get(BREAK)

    def otherwise() -> None:
        frame.clear_flags()
        execute(frame, node.orelse)

    def body(item: Value) -> Value:
        frame.variables[broke] = FALSE
        if not is_for:
            return frame.branch(test(frame, node.test), iteration, lambda: TRUE)
        bind(frame, node.target, item)
        return iteration()

    frame.loop(iterable, [*scopes.assigned(repeated), broke, *([RETURN, RESULT] if may_return else [])], body)
    temporaries.drop()
    frame.variables[SKIP] = frame.variables[BREAK] = frame.get(RETURN)
    if node.orelse:
        frame.branch(frame.get(broke), None, otherwise)


def _awaits_interruption(node: Node) -> bool:
    """Whether a handler names an exception that a signal raises."""
    parts = (part for handler in node.handlers if handler.type for part in gast.walk(handler.type))
    return any(getattr(part, "id", None) in ("KeyboardInterrupt", "TimeoutError") for part in parts)


def _protected_body(frame: Frame, node: Node) -> None:
    frame.protected(lambda: execute(frame, node.body))


def _trapped(frame: Frame, node: Node, action: Callable[[], None]) -> tuple[Value, set[str] | None]:
    """Run `action` under a new trap. Also returns the names that stay bound if it fails."""
    trap = frame.safe(traps.new_trap, *[TRUE] * _awaits_interruption(node))
    surely_bound = None if frame.bound is None else frame.bound - scopes.deleted([node])
    with frame.setting(trap=trap):
        action()
    return trap, surely_bound


def _try_except(frame: Frame, node: Node) -> None:
    trap, surely_bound = _trapped(frame, node, partial(_protected_body, frame, node))

    def handle(error: Value, handlers: list[Node]) -> None:
        if not handlers:
            _statement(frame, gast.Raise(_given(error), None))
            return
        handler = handlers[0]
        classes = evaluate(frame, handler.type) if handler.type else constant(BaseException)
        applies = frame.call(traps.is_handled, error, classes)
        frame.branch(applies, lambda: run(error, handler), lambda: handle(error, handlers[1:]))

    def run(error: Value, handler: Node) -> None:
        if handler.name:
            frame.store(handler.name.id, error)
        with frame.setting(handling=error):
            execute(frame, handler.body)
        if handler.name:
            frame.forget(handler.name.id)

    def failed() -> None:
        frame.clear_flags()
        frame.bound = surely_bound
        handle(frame.safe(traps.caught, trap), node.handlers)

    frame.branch(frame.sprung(trap), failed, lambda: frame.unless(frame.get(SKIP), lambda: execute(frame, node.orelse)))


def _try_finally(frame: Frame, node: Node) -> None:
    protected = partial(_try_except if node.handlers else _protected_body, frame, node)
    trap, surely_bound = _trapped(frame, node, protected)
    pending, bound_on_success = {name: frame.get(name) for name in (*FLAGS, RESULT)}, frame.bound
    frame.clear_flags()
    frame.bound = surely_bound
    execute(frame, node.finalbody)

    def carry_on() -> None:
        frame.variables.update(pending)
        if frame.bound is not None and bound_on_success is not None:
            frame.bound |= bound_on_success - scopes.deleted(node.finalbody)

    rethrow = gast.Raise(Deferred(lambda: frame.safe(traps.caught, trap)), None)
    if exits(node.finalbody) & Exit.EARLY:  # which drops an exception, but must not drop a refusal
        refused = frame.safe(traps.is_refusal, frame.safe(traps.caught, trap))
        frame.branch(refused, lambda: _statement(frame, rethrow), None)
    frame.unless(
        frame.get(SKIP), lambda: frame.branch(frame.sprung(trap), lambda: _statement(frame, rethrow), carry_on)
    )


def _with_file(frame: Frame, file: Value, entered: str, body: list[Node]) -> None:
    frame.call(contexts.hold_file, file)
    execute(frame, [gast.copy_location(syntax.assign(syntax.name(entered), _given(file)), body[0]), *body])
    frame.call(contexts.close_file, file)


def _with(frame: Frame, node: Node) -> None:
    hidden = {name: frame.temporary(name) for name in ("manager", "leave", "entered", "clean", "error")}
    context, body = peeled_with(node, hidden["entered"])
    builtins = {name: _given(value) for name, value in BUILTINS.items()}
    if frame.trap is None and isinstance(context, gast.Call) and getattr(context.func, "id", None) == "open":
        opener = evaluate(frame, context.func)
        file = evaluate(frame, gast.copy_location(gast.Call(_given(opener), context.args, context.keywords), context))
        guarded = syntax.template(WITH, node, context=_given(file), body=body, **hidden, **builtins)
        unguarded = partial(_with_file, frame, file, hidden["entered"], body)
        frame.branch(frame.call(contexts.is_open, opener), unguarded, lambda: execute(frame, guarded))
        return
    is_literal = (
        isinstance(context, gast.Call)
        and not context.args
        and all(k.arg and isinstance(k.value, gast.Constant) for k in context.keywords)
    )
    if frame.trap is not None or node.items[0].optional_vars or not is_literal:
        execute(frame, syntax.template(WITH, node, context=context, body=body, **hidden, **builtins))
        return
    factory, names = evaluate(frame, context.func), tuple(keyword.arg for keyword in context.keywords)
    settings = [constant(keyword.value.value) for keyword in context.keywords]

    def passively() -> None:
        frame.call(contexts.enter_context, factory, *settings, keywords=names)
        execute(frame, body)
        frame.call(contexts.leave_context)

    made = Deferred(lambda: frame.call(factory, *settings, keywords=names))
    general = syntax.template(WITH, node, context=made, body=body, **hidden, **builtins)
    frame.branch(
        frame.call(contexts.is_passive, factory, *settings, keywords=names), passively, lambda: execute(frame, general)
    )


def _match(frame: Frame, node: Node) -> None:
    subject = evaluate(frame, node.subject)
    chain: list[Node] = []
    for case in reversed(node.cases):
        steps = [partial(patterns.matches, frame, case.pattern, subject)]
        steps += [partial(evaluate, frame, case.guard)] if case.guard else []
        link = gast.If(Deferred(partial(patterns.all_of, frame, steps)), case.body, chain)
        chain = [gast.copy_location(link, case.pattern)]
    execute(frame, chain)
