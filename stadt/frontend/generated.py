"""Texts that a function made by `exec` may have come from. The caller checks that one compiles to its code."""

from __future__ import annotations

import ast
import dis
import functools
import gc
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any


def _notes_on(code: CodeType, module_globals: dict[str, Any]) -> list[dict[str, Any]]:
    """The attributes of each function that has this code, which `exec` most often leaves among its globals."""
    own = [value for value in list(module_globals.values()) if type(value) is FunctionType and value.__code__ is code]
    return [*map(vars, own)] or _notes_anywhere(code, id(code))


@functools.lru_cache(maxsize=1024)
def _notes_anywhere(code: CodeType, identity: int) -> list[dict[str, Any]]:
    return [vars(found) for found in gc.get_referrers(code) if type(found) is FunctionType]


def imitates_wrapped(code: CodeType, module_globals: dict[str, Any]) -> bool:
    """Whether this is a wrapper whose very code bears the name of what it wraps."""
    wrapped = (notes.get("__wrapped__") for notes in _notes_on(code, module_globals))
    return any(type(function) is FunctionType and function.__name__ == code.co_name for function in wrapped)


def possible_sources(code: CodeType, module_globals: dict[str, Any]) -> Iterator[str]:
    kept = (notes.get("__source__") for notes in _notes_on(code, module_globals))
    yield from (textwrap.dedent(text) for text in kept if type(text) is str)
    yield from _forwarders(code)


def _parameters(code: CodeType) -> ast.arguments:
    names = [*map(ast.arg, code.co_varnames)]
    count, total = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    rest = iter(names[total:])
    return ast.arguments(
        posonlyargs=names[: code.co_posonlyargcount],
        args=names[code.co_posonlyargcount : count],
        vararg=next(rest) if code.co_flags & inspect.CO_VARARGS else None,
        kwonlyargs=names[count:total],
        kw_defaults=[None] * code.co_kwonlyargcount,
        kwarg=next(rest) if code.co_flags & inspect.CO_VARKEYWORDS else None,
        defaults=[],
    )


def _forwarders(code: CodeType) -> Iterator[str]:
    """A wrapper that keeps a signature is one call that passes names on, the last few of them as keywords."""
    loads = [step.argval for step in dis.get_instructions(code) if step.opname.startswith(("LOAD_GLOBAL", "LOAD_FAST"))]
    names = [name for load in loads for name in (load if type(load) is tuple else (load,))]
    if not names or code.co_cellvars or code.co_freevars or len(names) > code.co_nlocals + len(code.co_names):
        return
    parameters = _parameters(code)
    star, stars = (parameter and parameter.arg for parameter in (parameters.vararg, parameters.kwarg))
    callee, *given = (ast.Name(name, ast.Load()) for name in names)
    [definition] = ast.parse("def wrapper(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    docstring = [ast.Expr(ast.Constant(text)) for text in code.co_consts[:1] if type(text) is str]
    for count in range(len(given), -1, -1):
        args: list[ast.expr] = [ast.Starred(name, ast.Load()) if name.id == star else name for name in given[:count]]
        keywords = [ast.keyword(None if name.id == stars else name.id, name) for name in given[count:]]
        definition.args, definition.body = parameters, [*docstring, ast.Return(ast.Call(callee, args, keywords))]
        yield ast.unparse(definition)
