"""Calls, written as the operators, subscripts and methods that they stand for."""

from __future__ import annotations

import ast
import keyword
import operator
import types as python_types
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.python.constants import Constants, attribute, load
from stadt.backends.python.variables import Variables
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ops.record import Op, op
from stadt.rules.conversions import pack
from stadt.rules.objects import ARRAY_ATTRIBUTES
from stadt.runtime import language, shadows
from stadt.runtime.ledger import Ledger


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
        for form in SYNTAX.get(call.op, ()):
            if found := form(self, call):
                return found
        if _is_bound(call):
            return self.method(call, call.function.__name__)
        callee = self.of(call.callee)
        if _is_literal(callee):  # calling one draws a warning
            return self._applied(self.constants.expression(operator.call), (call.callee, *call.positional), call.named)
        return self._applied(callee, call.positional, call.named)

    def method(self, call: Call, name: str) -> ast.expr:
        return self._applied(attribute(self.of(call.arguments[0]), name), call.positional[1:], call.named)

    def _applied(self, callee: ast.expr, args: Sequence[Value], given: Mapping[str, Value]) -> ast.expr:
        named = {name: self.of(value) for name, value in given.items()}
        if all(map(is_identifier, named)):
            keywords = [ast.keyword(name, value) for name, value in named.items()]
        else:
            keywords = [ast.keyword(None, ast.Dict([*map(ast.Constant, named)], [*named.values()]))]
        return ast.Call(callee, [*map(self.of, args)], keywords)


def _receiver_class(call: Call) -> type | None:
    return types.class_of(call.positional[0].type) if call.positional and not call.positional[0].is_constant else None


def _is_bound(call: Call) -> bool:
    """Whether the callee is a method that its first argument would find by name."""
    function, cls = call.function, _receiver_class(call)
    if cls is Ledger:
        return function in vars(Ledger).values()
    if cls is None or cls.__dictoffset__ or not isinstance(function, python_types.MethodDescriptorType):
        return False
    return getattr(cls, function.__name__, None) is function


Form = Callable[[Expressions, Call], ast.expr | None]
# The ways to write each operation. The first that gives an expression is taken, and otherwise it is a plain call.
SYNTAX: dict[Op, list[Form]] = {}


def written(function: Any, form: Callable[..., ast.expr | None], count: int | None = None) -> None:
    """`form(expressions, *arguments)` writes a call that has no keywords, and `count` arguments if that is given."""

    def fitting(e: Expressions, call: Call) -> ast.expr | None:
        return form(e, *call.arguments) if not call.keywords and count in (None, len(call.arguments)) else None

    SYNTAX.setdefault(op(function), []).append(fitting)


def as_method(function: Any, when: Callable[[Call], bool] = lambda call: True) -> None:
    """An array's method gives the same result, without the cost of dispatch."""

    def form(e: Expressions, call: Call) -> ast.expr | None:
        return e.method(call, function.__name__) if _receiver_class(call) is np.ndarray and when(call) else None

    SYNTAX.setdefault(op(function), []).append(form)


def _binary(symbol: type[ast.operator], e: Expressions, left: Value, right: Value) -> ast.expr:
    return ast.BinOp(e.of(left), symbol(), e.of(right))


def _unary(symbol: type[ast.unaryop], e: Expressions, operand: Value) -> ast.expr:
    return ast.UnaryOp(symbol(), e.of(operand))


def _comparison(symbol: type[ast.cmpop], e: Expressions, left: Value, right: Value) -> ast.expr | None:
    for value in (left, right) if symbol in (ast.Is, ast.IsNot) else ():
        is_data = value.is_constant and value.constant is not None and type(value.constant) is not bool
        if is_data and isinstance(e.of(value), (ast.Constant, ast.UnaryOp)):
            return None  # `is` with a literal draws a warning
    return ast.Compare(e.of(left), [symbol()], [e.of(right)])


def _subscript(e: Expressions, container: Value, index: Value) -> ast.expr | None:
    return None if _draws_warning(subscript := e.subscript(container, index)) else subscript


def _named_attribute(e: Expressions, owner: Value, name: Value) -> ast.expr | None:
    fits = name.is_constant and is_identifier(name.constant) and not types.is_numeric(owner.type)
    return attribute(e.of(owner), name.constant) if fits else None


def _array_attribute(name: str, e: Expressions, array: Value) -> ast.expr | None:
    return attribute(e.of(array), name) if isinstance(array.type, types.Array) else None


def _with_new_axis(e: Expressions, array: Value, axis: Value) -> ast.expr | None:
    if not (isinstance(array.type, types.Array) and axis.is_constant and type(axis.constant) is int):
        return None
    rank = len(array.type.shape) + 1
    if not -rank <= axis.constant < rank:
        return None
    index: list[ast.expr] = [*(ast.Slice() for _ in range(axis.constant % rank)), ast.Constant(None)]
    return ast.Subscript(e.of(array), ast.Tuple(index, ast.Load()) if index[1:] else index[0], ast.Load())


def _tuple(e: Expressions, *items: Value) -> ast.expr:
    return ast.Tuple([*map(e.of, items)], ast.Load())


def _list(e: Expressions, *items: Value) -> ast.expr:
    return ast.List([*map(e.of, items)], ast.Load())


def _dict(e: Expressions, *parts: Value) -> ast.expr:
    items = [*map(e.of, parts)]
    return ast.Dict([*items[::2]], items[1::2])


def _array(e: Expressions, *items: Value) -> ast.expr:
    rows = _list(e, *items)
    return ast.Call(e.constants.expression(np.array), [rows], [])


def _push(e: Expressions, stack: Value, *items: Value) -> ast.expr:
    return ast.Call(attribute(e.of(stack), "append"), [e.of(items[0]) if len(items) == 1 else _tuple(e, *items)], [])


def _stack_method(name: str, e: Expressions, stack: Value, *rest: Value) -> ast.expr:
    return ast.Call(attribute(e.of(stack), name), [], [])


def _reversed(e: Expressions, steps: Value) -> ast.expr:
    return ast.Subscript(e.of(steps), ast.Slice(None, None, e.constants.expression(-1)), ast.Load())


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

for _function, _operator in _BINARY.items():
    written(_function, partial(_binary, _operator), 2)
for _function, _prefix in _UNARY.items():
    written(_function, partial(_unary, _prefix), 1)
for _function, _relation in _COMPARISONS.items():
    written(_function, partial(_comparison, _relation), 2)
for _name, _function in ARRAY_ATTRIBUTES.items():
    written(_function, partial(_array_attribute, _name), 1)
written(operator.getitem, _subscript, 2)
written(getattr, _named_attribute, 2)
written(np.expand_dims, _with_new_axis, 2)
written(language.make_tuple, _tuple)
written(language.make_list, _list)
written(language.make_dict, _dict)
written(pack, _array)
written(shadows.new_stack, _list)
written(shadows.push, _push)
written(shadows.pop, partial(_stack_method, "pop"))
written(shadows.replay, partial(_stack_method, "copy"))
written(shadows.reversed_range, _reversed, 1)
for _function in (np.sum, np.mean, np.max, np.min):
    as_method(_function)
as_method(np.transpose, lambda call: not call.keywords)  # the methods' keywords differ
as_method(np.swapaxes, lambda call: not call.keywords)
as_method(np.reshape, lambda call: not call.keywords and len(call.arguments) == 2)
