"""Finds the definition that a code object was compiled from.

The file is compiled again and compared with the running code. That tells lambdas on one line
apart, and catches a file that was edited after it was imported.
"""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from stadt.errors import Location, StadtError
from stadt.frontend import generated
from stadt.runtime.origins import is_library

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Key = tuple[str, int]
_STARTED = time.time() - 2  # some file systems round a time down to two seconds


@dataclass(frozen=True)
class Definition:
    node: _Function
    class_name: str | None  # the innermost enclosing class, which mangles private names


@dataclass(frozen=True)
class _File:
    definitions: dict[_Key, list[Definition]]
    codes: dict[_Key, list[CodeType]]
    assert_lines: frozenset[int]


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from nested_codes(inner)


@functools.lru_cache(maxsize=256)
def _index(file: str, text: str) -> _File | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user saw these on import
        try:
            tree = ast.parse(text, file)
            module = compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except (SyntaxError, ValueError):
            return None
    functions: list[tuple[_Function, str | None]] = []
    assert_lines: set[int] = set()
    pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
    for node, class_name in pending:
        if isinstance(node, _Function):
            functions.append((node, class_name))
        elif isinstance(node, ast.Assert):
            assert_lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        inner = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += ((child, inner) for child in ast.iter_child_nodes(node))
    definitions, codes = defaultdict(list), defaultdict(list)
    for function, class_name in functions:
        first = min(n.lineno for n in (function, *getattr(function, "decorator_list", ())))
        key = getattr(function, "name", "<lambda>"), first
        definitions[key].append(Definition(function, class_name))
    for code in nested_codes(module):
        codes[code.co_name, code.co_firstlineno].append(code)
    return _File(dict(definitions), dict(codes), frozenset(assert_lines))


def _exact(code: CodeType) -> Any:
    constants = [
        _exact(c) if isinstance(c, CodeType) else c if isinstance(c, frozenset) else repr(c) for c in code.co_consts
    ]
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_exceptiontable, constants, names, list(code.co_positions())


def is_same_code(a: CodeType, b: CodeType) -> bool:
    """Whether the two do the same, wherever they stand."""

    def essence(code: CodeType) -> Any:
        constants = [essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
        return code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars

    return bool(essence(a) == essence(b))


def _tokens(code: CodeType, skipped_lines: frozenset[int]) -> set[Any]:
    """Names, constants and operators by where they end, which no way of compiling changes."""
    tokens: set[Any] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for part in (code, *nested_codes(code)):
        for step in dis.get_instructions(part):
            place = step.positions
            if place is None or place.end_lineno in skipped_lines or place.end_lineno is None:
                continue
            if step.opname in ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP"):
                token = step.argval
            elif step.opcode in dis.hasname or step.opname in ("LOAD_SMALL_INT", "LOAD_DEREF"):
                token = str(step.argval)
            elif step.opcode in dis.hasconst and isinstance(step.argval, (int, float, complex, str)):
                token = repr(step.argval)
            elif "FAST" in step.opname:  # neighbouring loads may be fused, so only the lines are kept
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                tokens.update((place.lineno, name) for name in names if "LOAD" in step.opname)
                continue
            else:
                continue
            tokens.add((place.end_lineno, place.end_col_offset, token))
    return tokens


def _compiled_differently(code: CodeType) -> bool:
    """Notebooks compile a statement at a time, pytest rewrites asserts, and libraries ship bytecode."""
    rewritten = any(name.startswith("@py") for c in (code, *nested_codes(code)) for name in c.co_names + c.co_varnames)
    is_cell = "ipykernel_" in code.co_filename or not os.path.isfile(code.co_filename)
    return rewritten or is_cell or is_library(code.co_filename)


def _spans(node: _Function, code: CodeType) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    places = [p for p in code.co_positions() if None not in p and (p[2], p[3]) != (0, 0)]
    if not places and isinstance(node, ast.Lambda):  # from 3.12, a constant body has no position
        alone = compile(ast.Expression(node), code.co_filename, "eval", dont_inherit=True)
        return any(_exact(candidate)[:4] == _exact(code)[:4] for candidate in nested_codes(alone))
    return all(start <= (p[0], p[2]) and (p[1], p[3]) <= end for p in places)


def _match(code: CodeType, text: str) -> Definition | None:
    index = _index(code.co_filename, text)
    key = code.co_name, code.co_firstlineno
    if index is None or key not in index.definitions:
        return None
    candidates = index.codes.get(key, [])
    if not any(_exact(candidate) == _exact(code) for candidate in candidates):
        tokens = _tokens(code, index.assert_lines) if _compiled_differently(code) else None
        if not any(_tokens(candidate, index.assert_lines) == tokens for candidate in candidates):
            return None
    found = index.definitions[key]
    if len(found) > 1:
        found = sorted((d for d in found if _spans(d.node, code)), key=lambda d: -d.node.col_offset)
    return found[0] if found else None


def _text(code: CodeType, module_globals: dict[str, Any]) -> str:
    file = code.co_filename
    if file.startswith("<frozen "):
        file = module_globals.get("__file__", file)
    lines = linecache.getlines(file, module_globals)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # the interactive prompt, from 3.13
        lines = linecache._getlines_from_code(code)
    return "".join(lines)


def _match_anywhere(code: CodeType, text: str, line: int | None = None) -> Definition | None:
    """The definition in `text` that compiles to `code`, whose name and place a decorator may have replaced."""
    index = _index(code.co_filename, text)
    for key, candidates in index.codes.items() if index else ():
        found = index.definitions.get(key, []) if index and line in (None, key[1]) else []
        if len(found) == 1 and _signature(candidates[0]) == _signature(code) and is_same_code(candidates[0], code):
            return found[0]
    return None


def _signature(code: CodeType) -> Any:
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, stars, code.co_exceptiontable


def _was_edited(code: CodeType, module_globals: dict[str, Any], text: str) -> bool:
    """A generated function may borrow a file's name, so a mismatch alone proves no edit."""
    file = code.co_filename
    if module_globals.get("__file__") != file or not os.path.isfile(file) or os.path.getmtime(file) < _STARTED:
        return False
    index = _index(file, text)
    is_defined = index is None or any(name == code.co_name for name, _ in index.definitions)
    return is_defined and not generated.imitates_wrapped(code, module_globals)


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition | StadtError:
    """The definition of `code`, or the refusal to raise if its derivative turns out to be needed."""
    text = _text(code, module_globals)
    found = _match(code, text) if text else None
    if found is None:
        linecache.checkcache(code.co_filename)
        text = _text(code, module_globals)
        found = (_match(code, text) or _match_anywhere(code, text, code.co_firstlineno)) if text else None
    if found is not None:
        return found
    if text and code.co_name == "<genexpr>":
        return StadtError("this generator was started outside the differentiated function", "Pass a list.")
    if _was_edited(code, module_globals, text):
        return StadtError(
            f"{code.co_qualname} is not what this file now says: it was edited after it was imported",
            "Reload the module, or restart Python.",
            Location(code.co_filename, code.co_firstlineno, code.co_name),
        )
    for candidate in generated.possible_sources(code, module_globals):
        if found := _match_anywhere(code, candidate):
            return found
    if not text:
        return StadtError(
            f"the source of {code.co_qualname} cannot be found: it was made from {code.co_filename}",
            "Define it in a file, in a notebook or in IPython.",
        )
    return StadtError(
        f"the source of {code.co_qualname} cannot be found: it is not at line {code.co_firstlineno} "
        f"of {code.co_filename}, which its code names",
        "If it is generated, keep its text in its __source__ attribute. If the file is newer, reload the module.",
    )
