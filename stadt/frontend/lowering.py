"""Lowers a whole function, once for each code object.

The result's parameters are its module's namespace, its trap, its free variables' cells, and then
its own parameters in the code object's order.
"""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass
from types import CodeType
from typing import Any

import gast

from stadt.errors import Location, StadtError
from stadt.frontend import caches, closures, frame_readers, fusing, scopes, shortcuts, syntax
from stadt.frontend.expressions import SPECIAL_BUILTINS
from stadt.frontend.frame import RESULT, Frame
from stadt.frontend.generators import stands_for_adapter, state_machine
from stadt.frontend.source import find_definition
from stadt.frontend.statements import execute
from stadt.frontend.syntax import Node
from stadt.ir.nodes import Block, Function, Value
from stadt.ir.pruning import prune
from stadt.ir.traverse import calls_in
from stadt.runtime import language
from stadt.runtime.origins import note_generator

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(frozen=True)
class Lowered:
    function: Function
    may_refuse: bool


# Keyed by identity, since code objects from different files can compare equal.
_lowered: dict[tuple[int, bool, bool, frozenset[str]], tuple[CodeType, Lowered]] = {}
_marked: dict[Function, Lowered] = {}


def lower(
    code: CodeType, module_globals: dict[str, Any], trapped: bool = False, fused: bool = False
) -> Lowered | StadtError:
    """The IR of `code`. If `trapped`, it records an exception in its trap and returns.

    If `fused`, it is a generator, and calls `hand_over` in place of each `yield`.
    """
    lowered = _lower(code, module_globals, trapped, fused)
    if isinstance(lowered, StadtError):
        return lowered
    if lowered.function not in _marked:
        marked = caches.with_marks(lowered.function, code, module_globals, _without_marks)
        _marked[lowered.function] = Lowered(marked, lowered.may_refuse)
    return _marked[lowered.function]


def _without_marks(code: CodeType, module_globals: dict[str, Any]) -> Function | None:
    lowered = _lower(code, module_globals, False, False)
    return lowered.function if isinstance(lowered, Lowered) else None


def _lower(code: CodeType, module_globals: dict[str, Any], trapped: bool, fused: bool) -> Lowered | StadtError:
    shadowed = frozenset(name for name in SPECIAL_BUILTINS if name in module_globals)
    key = id(code), trapped, fused, shadowed
    if key in _lowered:
        return _lowered[key][1]
    if code.co_flags & _ASYNC:
        return StadtError(f"{code.co_qualname} is asynchronous", "Differentiate an ordinary function.")
    if id(code) in closures.definitions:
        _, node = closures.definitions[id(code)]
    else:
        found = find_definition(code, module_globals)
        if isinstance(found, StadtError):
            return found
        node = syntax.convert(found.node, found.class_name)
        shortcuts.mark(node, module_globals)
        frame_readers.mark(node, code, module_globals)
    if fused and not fusing.can_fuse(syntax.body_of(node)):
        return StadtError(f"{code.co_qualname} cannot be run in place")
    lets_stop_out = fused or (not trapped and hasattr(node, "untrapped_body"))
    if lets_stop_out:
        node = fusing.fused(node) if fused else _untrapped(node)
    function = _lower_definition(code, node, shadowed, trapped)
    calls = list(calls_in(function.body.operations))
    if lets_stop_out:
        note_generator((call.location for call in calls), stands_for_adapter(code))
    may_refuse = any(value.holds(language.refuse) for call in calls for value in (call.callee, *call.arguments))
    _lowered[key] = code, Lowered(function, may_refuse)
    return _lowered[key][1]


def _untrapped(resume: Node) -> Node:
    node = copy.copy(resume)
    node.body = resume.untrapped_body
    return node


def _lower_definition(code: CodeType, node: Node, shadowed: frozenset[str], trapped: bool) -> Function:
    if scopes.has_yield(syntax.body_of(node)):
        node = state_machine(node, code)
    body, own = syntax.body_of(node), scopes.local_names(node)
    shadowed = shadowed.union(own, code.co_freevars, scopes.comprehension_targets(body))
    namespace, trap = Value(name="namespace"), Value(name="trap")
    frame = Frame(code, shadowed, namespace, None, {*own, RESULT}, code.co_firstlineno)
    free_cells = {name: Value(name=f"{name}_cell") for name in code.co_freevars}
    captured = scopes.captured(body, shadowed)
    if "super" in captured:
        captured.add("__class__")
    frame.cells = free_cells | {name: frame.safe(language.make_cell) for name in own if name in captured}
    parameters = [Value(name=parameter.id) for parameter in syntax.parameter_nodes(node)]
    for parameter in parameters:
        frame.store(parameter.name or "", parameter)
    frame.trap = trap if trapped else None
    execute(frame, [*body, gast.Return(None)])
    inputs = (namespace, trap, *free_cells.values(), *parameters)
    where = Location(code.co_filename, code.co_firstlineno, code.co_name)
    return prune(Function(code.co_name, Block(inputs, tuple(frame.operations), (frame.result(),)), where))
