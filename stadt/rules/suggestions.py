"""Writes the rule that a refusal offers: for the nearest call that a user can name, and that a rule could cover."""

from __future__ import annotations

import ast
import contextlib
import inspect
import linecache
import sys
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from stadt.errors import Location
from stadt.rules.import_paths import ImportPath, import_path
from stadt.runtime.call_stack import Dispatched
from stadt.runtime.introspection import is_instance, stored_attribute
from stadt.runtime.origins import is_library
from stadt.runtime.reach import reaches_active

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_RULE = """\
@stadt.vjp_rule({function})
def _({parameters}):
    {value} = {function}({parameters})
    return {value}, lambda {g}: (  # for each argument that is differentiated, write {g} times the slope in it
{cotangents}    )"""
_OWN_FUNCTION = """\
def step(x):
    return ...  # all the calls of the library, from your numbers to its answer
"""


def _written_call(site: Location | None) -> tuple[ast.Call, bool] | None:
    """The call at `site`, and whether it is a statement by itself."""
    if site is None or site.columns is None:
        return None
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError):
        for parent in ast.walk(ast.parse("".join(linecache.getlines(site.file)))):
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.Call) and node.lineno == site.line:
                    end = node.end_col_offset if node.end_lineno == node.lineno else None
                    if (node.col_offset, end) == site.columns:
                        return node, isinstance(parent, ast.Expr)
    return None


def _signature(function: Any) -> inspect.Signature | None:
    with contextlib.suppress(TypeError, ValueError):
        return None if is_instance(function, np.ufunc) else inspect.signature(function)
    return None


def _as_rule_gets_it(call: Dispatched) -> Dispatched:
    """If the function has a code object, its keywords and defaults are put in their positions."""
    signature = _signature(call.function)
    if signature and hasattr(inspect.unwrap(call.function), "__code__"):
        with contextlib.suppress(TypeError):
            bound = signature.bind(*call.args, **call.keywords)
            bound.apply_defaults()
            return replace(call, args=bound.args, keywords=bound.kwargs)
    return call


def _is_covered(call: Dispatched, value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(_is_covered(call, part) for part in (value.values() if type(value) is dict else value))
    is_plain = is_instance(value, (float, complex, np.inexact)) or (type(value) is np.ndarray and value.dtype != object)
    return is_plain or not reaches_active(call.ledger, [value])


def _could_have_rule(call: Dispatched) -> bool:
    """A rule takes numbers by position and returns numbers. A call whose result is dropped works by writing."""
    call, written = _as_rule_gets_it(call), _written_call(call.site)
    if (written and written[1]) or reaches_active(call.ledger, [call.function, call.keywords]):
        return False
    return _is_covered(call, call.args)


def _written_names(call: Dispatched) -> list[str | None]:
    """Of the arguments that the caller passes as variables."""
    written = _written_call(call.site)
    nodes = written[0].args if written else []
    if not written or any(isinstance(node, ast.Starred) for node in nodes) or len(nodes) > len(call.args):
        return []
    names = [node.id if isinstance(node, ast.Name) else None for node in nodes]
    return [*["self"] * (len(call.args) == len(nodes) + 1), *names]


def _unused(name: str, taken: Iterable[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _parameters(call: Dispatched, package: str) -> list[str]:
    signature = _signature(call.function)
    declared = [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL] if signature else []
    known, names = dict(enumerate(_written_names(call))) | dict(enumerate(declared)), list[str]()
    for k in range(len(call.args)):
        names.append(_unused(known.get(k) or f"x{k + 1}", [*names, package]))
    return names


def _rule_text(function: str, names: Sequence[str], has_keywords: bool = False) -> str:
    return _RULE.format(
        function=function,
        parameters=", ".join([*names, *[f"**{_unused('options', names)}"] * has_keywords]),
        value=_unused("value", names),
        g=_unused("g", names),
        cotangents="".join(f"        ...,  # {name}\n" for name in names),
    )


def offer_for(path: ImportPath, call: Dispatched) -> str:
    """The end of a sentence, and code to paste."""
    call = _as_rule_gets_it(call)
    rule = _rule_text(str(path), _parameters(call, path.package), bool(call.keywords))
    code = rule if path.module == "builtins" else f"import {path.module}\n{rule}"
    return f"give {path} a rule:\n{textwrap.indent(code, '    ')}"


def path_of(call: Dispatched) -> ImportPath | None:
    return import_path(call.function, *call.args[:1])


def _is_library_function(function: Any) -> bool:
    original = stored_attribute(function, "__wrapped__", function)
    return type(original) is FunctionType and is_library(str(original.__globals__.get("__file__")))


def _suits_a_caller(path: ImportPath) -> bool:
    """A method in Python may keep what it computes in its object, where a rule would not follow it."""
    return "." not in path.attribute and path.package not in sys.stdlib_module_names


def nearest_offer(calls: Sequence[Dispatched], refused: Any = None) -> str | None:
    """For the first of `calls` that is public, or else for the first. Some may be calls of the `refused` function."""
    if is_instance(refused, type):  # the numbers would be kept in an object, for later calls to use
        return None
    private = None
    for call in calls:
        is_refused = call.function is refused
        path = path_of(call) if is_refused or _is_library_function(call.function) else None
        if path and (is_refused or _suits_a_caller(path)) and _could_have_rule(call):
            if path.is_public:
                return offer_for(path, call)
            private = private or offer_for(path, call)
    return private


def offer_for_own_function() -> str:
    code = textwrap.indent(_OWN_FUNCTION + _rule_text("step", ["x"]), "    ")
    return f"call the library from a function of your own, and give that a rule:\n{code}"
