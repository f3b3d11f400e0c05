"""Jacobians and Hessian products of any function, through the ledger.

The function runs once, in reverse mode, so that every entry sees the same side effects and random draws.
Rows come from its pullback. Columns come from forward mode if the function can safely be run again, and
otherwise from the pullback of that pullback, which is linear.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from stadt.driver.arguments import Wrt, mirrored, place, put_together, take_apart
from stadt.driver.dispatch import rule_dispatcher_of
from stadt.driver.settings import Settings
from stadt.driver.sweeps import forward_sweep, is_nested, new_ledger, sweep_with
from stadt.errors import StadtError
from stadt.ir.nodes import Value
from stadt.rules.references import moves, observes
from stadt.rules.standard.deferred import plainly
from stadt.runtime.opaque_results import opaque_parts, require_unasked
from stadt.runtime.structure import FIXED, LEAF, Node, Skeleton, flatten, leaf_count, matching_leaves, unflatten
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.repeating import IsRepeatable
from stadt.transforms.staged_jacobians import jacobian_blocks
from stadt.transforms.staged_modes import vary, with_extras
from stadt.transforms.transformed import Keywords, Recipe, Transformed
from stadt.transforms.transposing import transposed
from stadt.transforms.vectors import Array, Span, length_of, part_of, spans_of, to_leaves, to_vector, unit_vector
from stadt.transforms.virtual_trees import rebuild

Mode = Literal["forward", "reverse", "cheaper"]
# So many rows take less time than compiling forward mode, and than compiling the pullback's own pullback.
_FEW_ROWS, _MANY_ROWS = 8, 64
_FORWARD_COST, _TRANSPOSED_COST = 2, 6  # of a column, in rows


@moves
def split_aux(result: Any, has_aux: bool) -> Any:
    """The part of a result that is differentiated."""
    if has_aux and (not isinstance(result, (tuple, list)) or len(result) != 2):
        raise StadtError("with has_aux=True the function must return a pair", "Return (value, aux).")
    return result[0] if has_aux else result


@moves
def _outputs(value: Any) -> tuple[Skeleton, list[Any]]:
    """An int where a float might have been, as from `return 0`, has zeros for its rows."""
    if take_apart([value], (0,), chosen=False).skeletons[0] == FIXED and not flatten(value, True)[1]:
        raise StadtError(
            f"the function returned a {type(value).__name__}, which has no derivative",
            "Return floats, arrays or containers of them.",
        )
    trees = take_apart([value], (0,))
    return trees.skeletons[0], trees.leaves


class Linearised:
    """A call of a function, and its derivative as a map between real vectors."""

    def __init__(self, recipe: Jacobian, function: Any, args: tuple[Any, ...], keywords: Keywords) -> None:
        placement = place(function, recipe.wrt, len(args), tuple(keywords))
        self.recipe, self.function, self.positions = recipe, function, placement.positions
        self.values = (*args, *keywords.values(), *placement.defaults.values())
        self.names, self.trees = (*keywords, *placement.defaults), take_apart(self.values, placement.positions)
        self.ledger = new_ledger(True, recipe.settings, is_nested(), recipe.mode == "forward")
        self.result, self.pullback = sweep_with(self.ledger, function, self.trees, self.values, self.names)
        require_unasked(opaque_parts(self.ledger, split_aux(self.result, recipe.has_aux)))
        self.skeleton, leaves = _outputs(split_aux(self.result, recipe.has_aux))
        self.inputs, self.outputs = spans_of(self.trees.leaves), spans_of(leaves)
        self.value = plainly(to_vector, leaves, self.outputs)

    def row(self, weights: Array) -> Array:
        cotangent = unflatten(self.skeleton, to_leaves(weights, self.outputs))
        return to_vector(self.pullback((cotangent, None) if self.recipe.has_aux else cotangent), self.inputs)

    def _column(self, direction: Array) -> Array:
        tangents = put_together(self.trees, to_leaves(direction, self.inputs), self.values)
        pair = forward_sweep(self.function, self.trees, self.values, tangents, self.names, self.recipe.settings)
        value, tangent = (split_aux(part, self.recipe.has_aux) for part in pair)
        _require_same(to_vector(_outputs(value)[1], self.outputs), self.value)
        return to_vector(matching_leaves(self.skeleton, tangent, "tangent"), self.outputs)

    def columns(self, rows: int, columns: int) -> Callable[[Array], Array] | None:
        """A function from directions to columns, if so many of those cost less than so many rows."""
        if self.recipe.mode == "reverse" or rows <= _FEW_ROWS + _FORWARD_COST * columns:
            return None
        if _is_repeatable(self.function, self.recipe.settings, self.values, self.names):
            return self._column
        if rows <= _MANY_ROWS + _TRANSPOSED_COST * columns or rule_dispatcher_of(self.ledger).is_opaque:
            return None
        return transposed(self.row, length_of(self.outputs), self.recipe.settings)

    def matrix(self) -> Array:
        rows, columns = length_of(self.outputs), length_of(self.inputs)
        matrix, column = np.zeros((rows, columns)), self.columns(rows, columns)
        if column is not None:
            for position in range(columns):
                matrix[:, position] = column(unit_vector(columns, position))
        else:
            for position in range(rows):
                matrix[position] = self.row(unit_vector(rows, position))
        return matrix


@observes
def _is_repeatable(function: Any, settings: Settings, values: tuple[Any, ...], names: tuple[str, ...]) -> bool:
    count, ask = len(values) - len(names), Transformed(function, IsRepeatable("is_repeatable", settings))
    return bool(ask(*values[:count], **dict(zip(names, values[count:]))))


@observes
def _require_same(value: Array, first: Array) -> None:
    """An operator of the user's could hide an effect from `IsRepeatable`."""
    largest = np.max(np.abs(first), initial=0.0, where=np.isfinite(first))
    if not np.allclose(value, first, rtol=1e-4, atol=1e-6 * largest, equal_nan=True):
        raise StadtError("the function gave different values for the same arguments", "Use jacrev, which runs it once.")


@observes
def _block_dtype(output: Span, varied: Span) -> Any:
    if output.is_complex and varied.is_complex:
        raise StadtError(
            "a complex function of a complex argument has no single Jacobian",
            "Return its real and imaginary parts, or use jvp.",
        )
    return np.promote_types(varied.dtype, np.complex64) if output.is_complex else varied.dtype


def _block(matrix: Array, output: Span, varied: Span) -> Array:
    block = np.array(part_of(part_of(matrix, output).T, varied).T, _block_dtype(output, varied), order="C")
    return block.reshape(output.shape + varied.shape)[()]


@dataclass(frozen=True)
class Jacobian(Recipe):
    mode: Mode
    wrt: Wrt
    has_aux: bool = False
    with_value: bool = False

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        call = Linearised(self, function, args, keywords)
        matrix, as_tuple = call.matrix(), isinstance(self.wrt, tuple)
        blocks = [[_block(matrix, output, varied) for varied in call.inputs] for output in call.outputs]
        jacobian = unflatten(call.skeleton, [mirrored(call.trees, row, call.positions, as_tuple) for row in blocks])
        return self.with_extras(jacobian, call.result)

    def with_extras(self, jacobian: Any, result: Any) -> Any:
        if self.with_value:
            return (result[0], result[1]) if self.has_aux else result, jacobian
        return (jacobian, result[1]) if self.has_aux else jacobian

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        call = vary(s, function, args, keywords, self.wrt)
        skeleton = call and call.differentiated(self.has_aux)
        if call is None or skeleton is None or _may_hold_ints(skeleton):
            return None
        found = jacobian_blocks(s, call, leaf_count(skeleton), self.mode)
        if found is None:
            return None
        shared, width = len(call.staged.function.body.yields), len(call.leaves)
        rows = [found[start : start + width] for start in range(shared, len(found), width)]
        jacobian = rebuild(s, skeleton, [call.mirrored(s, row, isinstance(self.wrt, tuple)) for row in rows])
        return with_extras(s, jacobian, call.staged.value(s, found[:shared]), self.has_aux, self.with_value)


def _may_hold_ints(skeleton: Skeleton) -> bool:
    """Where `_outputs` would read one as a float."""
    is_flat = isinstance(skeleton, Node) and skeleton.cls in (list, tuple) and {*skeleton.children} <= {LEAF, FIXED}
    return skeleton == FIXED or (is_flat and isinstance(skeleton, Node) and FIXED in skeleton.children)
