"""Finds the calls that may read their caller's variables by name, and hands those variables over."""

from __future__ import annotations

import builtins
import operator
import re
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gast

from stadt.frontend.frame import Frame
from stadt.frontend.syntax import Node
from stadt.ir.nodes import Value, constant
from stadt.runtime import frames, language
from stadt.runtime.introspection import instance_dict, is_instance
from stadt.runtime.language import MISSING
from stadt.runtime.origins import is_ours

_METHODS = frozenset({"query", "eval", "from_formula"})
_TEXT_KEYWORDS = frozenset({"expr", "ex", "formula", "formula_like"})
_READERS_PARAMETERS = ({"formula", "data"}, {"eval_env"}, {"local_dict"})
_MARKED = re.compile(r"(?<![\w.])@[^\W\d]|[\w)]\s*~\s*[\w(]")  # `@name` in a query, `~` in a formula
_OPERATOR = re.compile(r"[+*/<(]|-(?!>)|(?<!-)>")


def _text_of(call: Node) -> tuple[int | str, Node] | None:
    """The argument that would be the text, after its keyword or position."""
    named = next(((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg in _TEXT_KEYWORDS), None)
    return named or ((0, call.args[0]) if call.args and not isinstance(call.args[0], gast.Starred) else None)


def _resolved(node: Node, scope: dict[str, Any]) -> Any:
    if isinstance(node, gast.Name):
        return scope.get(node.id, vars(builtins).get(node.id, MISSING))
    module = _resolved(node.value, scope) if isinstance(node, gast.Attribute) else None
    return instance_dict(module).get(node.attr, MISSING) if is_instance(module, ModuleType) else MISSING


def _reads_frames(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType:
        return False
    code = function.__code__
    callees = (function, *map(function.__globals__.get, code.co_names))
    if any(type(callee) is FunctionType and "f_locals" in callee.__code__.co_names for callee in callees):
        return True
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return any(names.issubset(parameters) for names in _READERS_PARAMETERS)


def _may_read(call: Node, text: Node, scope: dict[str, Any], variables: set[str]) -> bool:
    callee = _resolved(call.func, scope)
    if _reads_frames(callee):
        return True
    parts = text.values if isinstance(text, gast.JoinedStr) else [text]
    literal = " ".join(part.value for part in parts if isinstance(part, gast.Constant) and type(part.value) is str)
    if callee is not MISSING:
        return type(callee) is FunctionType and bool(_MARKED.search(literal))
    if getattr(call.func, "attr", None) in _METHODS and not isinstance(text, gast.Constant):
        return True
    is_arithmetic = _OPERATOR.search(literal) and not variables.isdisjoint(frames.WORD.findall(literal))
    return bool(is_arithmetic or _MARKED.search(literal))


def mark(function: Node, code: CodeType, module_globals: dict[str, Any]) -> None:
    """Give each such call in `function`, or in one inside it, a `text_key`: the keyword of its text, or 0."""
    if is_ours(code.co_filename):
        return
    nodes = list(gast.walk(function))
    variables = {node.id for node in nodes if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Load)}
    variables.update(code.co_freevars)
    scope = module_globals | dict.fromkeys(variables, MISSING)
    for call in (node for node in nodes if isinstance(node, gast.Call)):
        if (found := _text_of(call)) and _may_read(call, found[1], scope, variables):
            call.text_key = found[0]


def callee_for(frame: Frame, call: Node, callee: Value, values: list[Value]) -> Value:
    """`callee`, or if `call` is marked and is given a string, what calls it from a frame like this one."""
    if not hasattr(call, "text_key"):
        return callee
    keys = [*range(len(call.args)), *(keyword.arg for keyword in call.keywords)]
    return _if_text(frame, callee, values[keys.index(call.text_key)], values)


def callee_for_starred(frame: Frame, call: Node, callee: Value, args: Value, keywords: Value) -> Value:
    if not hasattr(call, "text_key"):
        return callee
    text = frame.call(operator.getitem, keywords if call.text_key else args, constant(call.text_key))
    return _if_text(frame, callee, text, [args, keywords])


def _if_text(frame: Frame, callee: Value, text: Value, arguments: list[Value]) -> Value:
    def with_frame() -> Value:
        variables = frame.local_variables()
        for name, alias in frame.aliases.items():
            if alias in frame.cells:
                frame.call(language.add_cell, variables, constant(name), frame.cells[alias])
            elif frame.bound and alias in frame.bound:
                frame.call(operator.setitem, variables, constant(name), frame.get(alias))
        caller = frame.call(frames.FromFrame, callee, frame.namespace, variables)
        visible = frame.call(frames.visible_variables, text, frame.namespace, variables)
        return frame.call(frames.chosen_callee, caller, visible, callee, *arguments)

    return frame.branch(frame.call(issubclass, frame.call(type, text), constant(str)), with_frame, lambda: callee)
