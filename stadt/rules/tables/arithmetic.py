"""Operators and ufuncs on tables. Adding zeros to the tags of one operand shows how the library aligns it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.tables import formulas
from stadt.rules.tables.calls import Call, Rewrite, handle
from stadt.rules.tables.leaves import Label, Tree, are_alike, is_discrete, is_number, is_real
from stadt.rules.tables.moving import derivative_of
from stadt.rules.tables.plans import NOT_FOLLOWED, Plan
from stadt.runtime.tables import Kind, kind_of

BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power,
}  # fmt: skip
_UNARY = {"__neg__": np.negative, "__pos__": np.positive, "__abs__ abs": np.abs}


def _laid_out(tree: Tree, like: Tree) -> Array | None:
    """An operand as NumPy would broadcast it against the result's one array, unless it has had to be aligned."""
    operand, result, kind = tree.value, like.value, kind_of(tree.value)
    if kind is None:
        return operand if is_number(operand) and (kind_of(result) is not Kind.FRAME or not np.ndim(operand)) else None
    if kind is not kind_of(result) or kind is Kind.DATASET or not is_number(array := tree.leaves[0]):
        return None
    if kind in (Kind.SERIES, Kind.FRAME):
        is_alike = len(tree.leaves) == len(like.leaves) and all(map(are_alike, like.leaves[1:], tree.leaves[1:]))
        return array if is_alike else None
    indexes = result.xindexes if kind is Kind.ARRAY else {}
    if indexes and not all(name in indexes and index.equals(indexes[name]) for name, index in operand.xindexes.items()):
        return None
    order = [operand.dims.index(dim) for dim in result.dims if dim in operand.dims]
    return array.transpose(order)[(*(slice(None) if dim in operand.dims else None for dim in result.dims), ...)]


def _zero(leaf: Any) -> Any:
    return leaf if not is_number(leaf) else np.zeros(leaf.shape) if type(leaf) is np.ndarray else 0.0


def pointwise(call: Call, function: Any, operands: Sequence[Any], add: Callable[..., Any]) -> Plan:
    """`add(*operands)` aligns them as the call does."""
    plan = Plan(call)
    trees = [plan.take_apart(operand) for operand in operands]
    result = plan.run()
    for leaf in result.leaves:
        if not (type(leaf) is Label or is_real(leaf) or is_discrete(leaf)):
            raise plan.unreal(leaf)
    if not any(wanted := plan.are_new(result.leaves)):
        return plan
    if type(result.leaves[0]) is np.ndarray and all(type(leaf) is Label for leaf in result.leaves[1:]):
        arrays = [_laid_out(tree, result) for tree in trees]
        if all(array is not None for array in arrays):
            return plan.overwrite(result.leaves[0], formulas.pointwise_into, function, *arrays)
    zeros = [tree.rebuilt([*map(_zero, tree.leaves)]) for tree in trees] if len(trees) > 1 else []
    probes = [plan.probe(add, *zeros[:k], plan.tagged(tree), *zeros[k + 1 :]) for k, tree in enumerate(trees)]
    aligned = [plan.matched(result, probe, wanted) for probe in probes]
    flat = plan.computed(formulas.pointwise_into, len(aligned[0]), function, *map(plan.fetched, aligned))
    return plan.deliver(result, wanted, flat, np.any([plan.positions(part) >= 0 for part in aligned], axis=0))


def _sum(*operands: Any) -> Any:
    return functools.reduce(np.add, operands)


def binary(call: Call, function: Any, is_reflected: bool, adder: str, **options: Any) -> Plan:
    """`adder` names the method that adds, and is otherwise like the one that is called."""
    subject, other = [*call.args, call.keywords.get("other")][:2]
    if is_reflected:
        return pointwise(call, function, (other, subject), lambda a, b: getattr(b, adder)(a, **options))
    return pointwise(call, function, (subject, other), lambda a, b: getattr(a, adder)(b, **options))


def _applying_ufunc(call: Call) -> Plan | Rewrite:
    _, ufunc, method, *operands = call.args
    if method != "__call__" or call.keywords or ufunc.nout != 1 or ufunc.signature not in (None, np.matmul.signature):
        raise call.refusal(f"there is no derivative rule for this use of {ufunc.__name__}")
    if ufunc is np.matmul:
        return derivative_of(_product)(call)  # type: ignore[no-any-return]
    return pointwise(call, ufunc, operands, _sum)


def _product(table: Any, ufunc: Any, method: str, a: Any, b: Any) -> Any:
    return a @ b if kind_of(a) else b.__rmatmul__(a)


def _augmenting(function: Any) -> Callable[[Any, Any], Any]:
    def equivalent(table: Any, other: Any) -> Any:
        result = function(table, other)
        return result if kind_of(table) is Kind.VARIABLE else result.reindex_like(table)

    return equivalent


def _unary(function: Any, call: Call) -> Plan:
    if len(call.args) != 1 or call.keywords:
        raise call.refusal(NOT_FOLLOWED)
    return pointwise(call, function, call.args, _sum)


def handle_operators(tables: Iterable[type], others: Iterable[type] = ()) -> None:
    """The `others` have only binary operators."""
    for name, function in BINARY.items():
        for prefix in ("", "r"):
            handler = functools.partial(binary, function=function, is_reflected=bool(prefix), adder=f"__{prefix}add__")
            handle(handler, (*tables, *others), f"__{prefix}{name}__")
        handle(derivative_of(_augmenting(getattr(operator, name))), tables, f"__i{name}__")
    for names, ufunc in _UNARY.items():
        handle(functools.partial(_unary, ufunc), tables, names)
    handle(_applying_ufunc, tables, "__array_ufunc__")
