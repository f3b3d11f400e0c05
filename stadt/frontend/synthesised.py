"""Source for the `__init__` that `dataclasses` writes and does not keep."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
from types import FunctionType
from typing import Any

from stadt.runtime.origins import register_source


def is_dataclass_init(function: Any, cls: type) -> bool:
    written = getattr(getattr(function, "__code__", None), "co_filename", None) == "<string>"
    return written and vars(cls).get("__init__") is function and "__dataclass_fields__" in vars(cls)


def _name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


@functools.cache
def dataclass_init(cls: Any) -> FunctionType:
    original = vars(cls)["__init__"]
    parameters = inspect.signature(original).parameters
    instance = _name(next(iter(parameters)))
    scope: dict[str, Any] = {"_store": object.__setattr__ if cls.__dataclass_params__.frozen else setattr}

    def known(value: Any) -> ast.Name:
        scope[f"_known{len(scope)}"] = value
        return _name(f"_known{len(scope) - 1}")

    body: list[ast.expr] = []
    fields = dataclasses.fields(cls)
    for field in fields:
        value: ast.expr | None = _name(field.name) if field.init else None
        if field.default_factory is not dataclasses.MISSING:
            made = ast.Call(known(field.default_factory), [], [])
            omitted = value and ast.Compare(value, [ast.Is()], [known(parameters[field.name].default)])
            value = ast.IfExp(omitted, made, value) if omitted and value else made
        elif value is None and field.default is not dataclasses.MISSING and "__slots__" in vars(cls):
            value = known(field.default)
        if value is not None:
            body.append(ast.Call(_name("_store"), [instance, ast.Constant(field.name), value], []))
    if hasattr(cls, "__post_init__"):
        init_only = [n for n in cls.__dataclass_fields__ if n in parameters and n not in {f.name for f in fields}]
        body.append(ast.Call(ast.Attribute(instance, "__post_init__", ast.Load()), [*map(_name, init_only)], []))
    [definition] = ast.parse("def __init__(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    for parameter in parameters.values():
        keyword_only = parameter.kind is parameter.KEYWORD_ONLY
        (definition.args.kwonlyargs if keyword_only else definition.args.args).append(ast.arg(parameter.name))
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    definition.body += map(ast.Expr, body)
    text = ast.unparse(definition) + "\n"
    exec(compile(text, register_source(cls.__name__, text, {}), "exec", dont_inherit=True), scope)
    function: FunctionType = scope["__init__"]
    function.__defaults__, function.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    return function
