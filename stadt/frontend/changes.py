"""What a method changes outside its own object, as far as its source shows."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

from stadt.errors import Location, StadtError
from stadt.frontend.source import find_definition

_MUTATORS = frozenset({
    "append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "popleft", "popitem", "remove",
    "discard", "clear", "fill", "sort", "reverse",
})  # fmt: skip


@dataclass(frozen=True)
class Change:
    """`name` is the variable or attribute through which other code would see it, or None if that could be any."""

    name: str | None
    location: Location


def _is_text(node: ast.AST | None) -> bool:
    if isinstance(node, ast.Tuple):
        return bool(node.elts) and _is_text(node.elts[0])
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _writes(definition: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """Each expression that is assigned to or changed, and whether that is done in place. A log of text is left out."""
    for node in ast.walk(definition):
        match node:
            case ast.Call(ast.Attribute(receiver, method), args) if method in _MUTATORS:
                if not (method in ("append", "add") and all(map(_is_text, args))):
                    yield receiver, True
            case ast.Subscript(container, _, ast.Store() | ast.Del()):
                yield container, True
            case ast.Name(_, ast.Store() | ast.Del()) | ast.Attribute(_, _, ast.Store() | ast.Del()):
                yield node, False


def changes_in(code: CodeType, module_globals: dict[str, Any]) -> Iterator[Change]:
    found = find_definition(code, module_globals)
    if isinstance(found, StadtError):
        return
    own, subject = {*code.co_varnames, *code.co_cellvars}, code.co_varnames[: min(code.co_argcount, 1)]
    for target, is_in_place in _writes(found.node):
        while isinstance(target, ast.Subscript):
            target = target.value
        where = Location(code.co_filename, target.lineno, code.co_name)
        match target:
            case ast.Name(name) if name not in own:
                if not isinstance(module_globals.get(name), ModuleType):  # `os.remove` changes no module
                    yield Change(name, where)
            case ast.Attribute(ast.Name(name), _) if name in subject:
                yield from [Change(None, where)] * is_in_place
            case ast.Attribute(_, name):
                yield Change(name, where)
