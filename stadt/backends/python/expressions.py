"""Calls, written as the operators, subscripts and methods that they stand for."""

from __future__ import annotations

import ast
import keyword
import operator
import types as python_types
from collections.abc import Mapping
from typing import Any

import numpy as np

from stadt.backends.python.constants import Constants, attribute, load
from stadt.backends.python.variables import Variables
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.rules.conversions import pack
from stadt.rules.objects import ARRAY_ATTRIBUTES
from stadt.runtime import language, shadows
from stadt.runtime.ledger import Ledger

_BINARY: dict[Any, type[ast.operator]] = {
    operator.add: ast.Add, operator.sub: ast.Sub, operator.mul: ast.Mult, operator.truediv: ast.Div,
    operator.floordiv: ast.FloorDiv, operator.mod: ast.Mod, operator.pow: ast.Pow, operator.matmul: ast.MatMult,
    operator.lshift: ast.LShift, operator.rshift: ast.RShift, operator.and_: ast.BitAnd, operator.or_: ast.BitOr,
    operator.xor: ast.BitXor,
}  # fmt: skip
_UNARY: dict[Any, type[ast.unaryop]] = {
    operator.neg: ast.USub, operator.pos: ast.UAdd, operator.invert: ast.Invert, operator.not_: ast.Not,
}  # fmt: skip
_COMPARISONS: dict[Any, type[ast.cmpop]] = {
    operator.eq: ast.Eq, operator.ne: ast.NotEq, operator.lt: ast.Lt, operator.le: ast.LtE, operator.gt: ast.Gt,
    operator.ge: ast.GtE, operator.is_: ast.Is, operator.is_not: ast.IsNot, language.is_in: ast.In,
}  # fmt: skip
_AS_ATTRIBUTES = {function: name for name, function in ARRAY_ATTRIBUTES.items()}
_AS_METHODS = (np.sum, np.mean, np.max, np.min)  # the same result, without the cost of dispatch
_AS_PLAIN_METHODS = (np.reshape, np.transpose, np.swapaxes)  # likewise, but their keywords differ


def is_identifier(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and name.isascii() and not keyword.iskeyword(name)


def _is_literal(node: ast.expr) -> bool:
    inner = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(inner, (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set))


def _draws_warning(node: ast.Subscript) -> bool:
    """Whether Python's compiler can see that it fails. Such code stands in a branch that a constant never takes."""
    if not _is_literal(node.value) or isinstance(node.value, ast.Dict):
        return False
    is_text = isinstance(node.value, ast.Constant) and isinstance(node.value.value, (str, bytes))
    index = node.slice.operand if isinstance(node.slice, ast.UnaryOp) else node.slice
    is_int = isinstance(index, ast.Constant) and isinstance(index.value, int)
    return not (is_text or isinstance(node.value, (ast.Tuple, ast.List))) or (_is_literal(index) and not is_int)


class Expressions:
    def __init__(self, nested: Mapping[Value, Call], variables: Variables, constants: Constants) -> None:
        self.nested, self.variables, self.constants = nested, variables, constants

    def of(self, value: Value) -> ast.expr:
        if value.is_constant or value.is_undefined:
            return self.constants.expression(value.constant if value.is_constant else None)
        return self.call(self.nested[value]) if value in self.nested else load(self.variables.name(value))

    def condition(self, value: Value) -> ast.expr:
        call = self.nested.get(value)
        return self.of(call.arguments[0] if call and call.function is bool and call.arguments else value)

    def index(self, value: Value, outermost: bool = True) -> ast.expr:
        call = self.nested.get(value)
        if call and call.function is slice:
            return ast.Slice(*(None if bound.holds(None) else self.of(bound) for bound in call.arguments))
        if call and call.function is language.make_tuple and outermost and call.arguments:
            return ast.Tuple([self.index(part, False) for part in call.arguments], ast.Load())
        return self.of(value)

    def subscript(self, container: Value, index: Value) -> ast.Subscript:
        return ast.Subscript(self.of(container), self.index(index), ast.Load())

    def call(self, call: Call) -> ast.expr:
        hashable = isinstance(
            call.function, (python_types.BuiltinFunctionType, python_types.FunctionType, type(np.sum))
        )
        if hashable and not call.keywords and (found := self._notation(call.function, call.arguments)):
            return found
        args = list(call.positional)
        if self._is_method(call):
            callee: ast.expr = attribute(self.of(args.pop(0)), call.function.__name__)
        else:
            callee = self.of(call.callee)
            if _is_literal(callee):  # calling one draws a warning
                callee, args = self.constants.expression(operator.call), [call.callee, *args]
        named = {name: self.of(value) for name, value in call.named.items()}
        if all(map(is_identifier, named)):
            keywords = [ast.keyword(name, value) for name, value in named.items()]
        else:
            keywords = [ast.keyword(None, ast.Dict([*map(ast.Constant, named)], [*named.values()]))]
        return ast.Call(callee, [*map(self.of, args)], keywords)

    def _is_method(self, call: Call) -> bool:
        function = call.function
        cls = (
            types.class_of(call.positional[0].type) if call.positional and not call.positional[0].is_constant else None
        )
        if cls is np.ndarray and any(function is reduction for reduction in _AS_METHODS):
            return True
        if cls is np.ndarray and not call.keywords and any(map(call.callee.holds, _AS_PLAIN_METHODS)):
            return function is not np.reshape or len(call.arguments) == 2
        may_be_method = cls is Ledger or isinstance(function, python_types.MethodDescriptorType)
        return (
            may_be_method
            and cls is not None
            and getattr(cls, getattr(function, "__name__", ""), None) is function
            and not cls.__dictoffset__
        ) or (cls is Ledger and function in vars(Ledger).values())

    def _notation(self, function: Any, args: tuple[Value, ...]) -> ast.expr | None:
        if function in _BINARY and len(args) == 2:
            return ast.BinOp(self.of(args[0]), _BINARY[function](), self.of(args[1]))
        if function in _UNARY and len(args) == 1:
            return ast.UnaryOp(_UNARY[function](), self.of(args[0]))
        if function in _COMPARISONS and len(args) == 2:
            tests_identity = function in (operator.is_, operator.is_not)
            if tests_identity and any(
                v.is_constant
                and v.constant is not None
                and isinstance(self.of(v), (ast.Constant, ast.UnaryOp))
                and type(v.constant) is not bool
                for v in args
            ):
                return None  # `is` with a literal draws a warning
            return ast.Compare(self.of(args[0]), [_COMPARISONS[function]()], [self.of(args[1])])
        if function is operator.getitem and len(args) == 2:
            return None if _draws_warning(subscript := self.subscript(*args)) else subscript
        if (
            function is getattr
            and len(args) == 2
            and args[1].is_constant
            and is_identifier(args[1].constant)
            and not types.is_numeric(args[0].type)
        ):
            return attribute(self.of(args[0]), args[1].constant)
        if function in _AS_ATTRIBUTES and len(args) == 1 and isinstance(args[0].type, types.Array):
            return attribute(self.of(args[0]), _AS_ATTRIBUTES[function])
        if function is np.expand_dims and len(args) == 2 and isinstance(args[0].type, types.Array):
            return self._with_new_axis(*args)
        return self._display(function, args)

    def _with_new_axis(self, array: Value, axis: Value) -> ast.expr | None:
        rank = len(types.shape_of(array.type)) + 1
        if not (axis.is_constant and type(axis.constant) is int and -rank <= axis.constant < rank):
            return None
        index: list[ast.expr] = [*(ast.Slice() for _ in range(axis.constant % rank)), ast.Constant(None)]
        return ast.Subscript(self.of(array), ast.Tuple(index, ast.Load()) if index[1:] else index[0], ast.Load())

    def _display(self, function: Any, args: tuple[Value, ...]) -> ast.expr | None:
        if function not in _DISPLAYS:
            return None
        items = [self.of(value) for value in args]
        if function is language.make_tuple:
            return ast.Tuple(items, ast.Load())
        if function is language.make_dict:
            return ast.Dict([*items[::2]], items[1::2])
        if function is pack:
            return ast.Call(self.constants.expression(np.array), [ast.List(items, ast.Load())], [])
        if function is shadows.push:
            return ast.Call(
                attribute(items[0], "append"), [items[1] if len(items) == 2 else ast.Tuple(items[1:], ast.Load())], []
            )
        if function in (shadows.pop, shadows.replay):
            return ast.Call(attribute(items[0], "pop" if function is shadows.pop else "copy"), [], [])
        if function is shadows.reversed_range:
            return ast.Subscript(items[0], ast.Slice(None, None, self.constants.expression(-1)), ast.Load())
        return ast.List(items, ast.Load())


_DISPLAYS = (
    language.make_tuple, language.make_list, language.make_dict, pack,
    shadows.new_stack, shadows.push, shadows.pop, shadows.replay, shadows.reversed_range,
)  # fmt: skip
