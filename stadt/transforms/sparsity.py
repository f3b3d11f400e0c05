"""Sparse Jacobians. Columns that share no row get one colour, and one direction gives them all.

One more direction, a random one, starts the check that the pattern left nothing out.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.passes.looping import lengths_of, refuse_if
from stadt.rules.references import moves, observes
from stadt.runtime.process import preload
from stadt.runtime.structure import LEAF
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.heap.witnesses import python_function
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.derivative import entry_point
from stadt.transforms.jacobians import Jacobian, Linearised
from stadt.transforms.pattern_check import Entries, incomplete_row
from stadt.transforms.staged_jacobians import along_batch, directional, in_shape, measured_outputs, size_of
from stadt.transforms.staged_modes import vary
from stadt.transforms.transformed import Keywords, Recipe, Transformed
from stadt.transforms.vectors import Array, length_of

_MISFIT = "the sparsity pattern does not have the shape of the Jacobian"
_SHAPE = "Give it a row for each element of the result, and a column for each element of the argument."


def _colours(lines: Any) -> Array:
    """Greedily, for the rows of a CSR pattern. Each column keeps the colours that it has seen as the bits of an int."""
    starts, crossings, seen = lines.indptr.tolist(), lines.indices.tolist(), [0] * lines.shape[1]
    colours = []
    for start, stop in zip(starts, starts[1:]):  # noqa: RUF007
        taken = functools.reduce(operator.or_, [seen[k] for k in crossings[start:stop]], 0)
        free = ~taken & (taken + 1)
        for k in crossings[start:stop]:
            seen[k] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.intp)


@dataclass(frozen=True)
class _Colouring:
    seeds: Array  # a direction for each colour, and then the random one
    places: tuple[Array, Array]  # where each entry lies among the products


class Pattern:
    _holds_only_code = True

    def __init__(self, given: Any) -> None:
        preload("scipy.sparse")
        from scipy import sparse

        matrix = given if sparse.issparse(given) else np.asarray(given)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise StadtError("sparsity= takes a matrix, dense or sparse, that is nonzero where an entry may be", _SHAPE)
        self.matrix = sparse.csr_array(matrix != 0)
        self.matrix.sum_duplicates()
        self.rows = np.repeat(np.arange(matrix.shape[0]), np.diff(self.matrix.indptr))
        self.columns = self.matrix.indices.astype(np.intp)
        fullest_row, fullest_column = (np.bincount(k, minlength=1).max() for k in (self.rows, self.columns))
        self.prefers_columns = bool(fullest_row <= fullest_column)
        self.colourings: dict[bool, _Colouring] = {}


@observes
def _colouring(pattern: Pattern, by_columns: bool) -> _Colouring:
    if by_columns not in pattern.colourings:
        colours = _colours(pattern.matrix.T.tocsr() if by_columns else pattern.matrix)
        seeded, other = (pattern.columns, pattern.rows) if by_columns else (pattern.rows, pattern.columns)
        seeds = np.zeros((colours.max(initial=-1) + 2, len(colours)))
        seeds[colours, np.arange(len(colours))] = 1.0
        seeds[-1] = np.random.default_rng(0).uniform(1.0, 2.0, len(colours))
        pattern.colourings[by_columns] = _Colouring(seeds, (colours[seeded], other))
    return pattern.colourings[by_columns]


@observes
def _require_complete(
    pattern: Pattern, by_columns: bool, products: Array, multiply: Callable[[Array], Array], precision: Any
) -> None:
    colouring = pattern.colourings[by_columns]
    rows, columns = (pattern.rows, pattern.columns) if by_columns else (pattern.columns, pattern.rows)
    entries = Entries(rows, columns, products[colouring.places], multiply, precision)
    if (wrong := incomplete_row(entries, colouring.seeds[-1], products[-1])) is not None:
        raise StadtError(
            f"{'row' if by_columns else 'column'} {wrong} of the Jacobian has an entry outside the sparsity pattern",
            "Add it to the pattern, which may name more entries than there are but never fewer.",
        )


@dataclass(frozen=True)
class _Compressed(Recipe):
    """The products with some directions, the result, and the argument. It gives None unless it can be staged."""

    jacobian: Jacobian
    by_columns: bool

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        return None

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        call = vary(s, function, args[1:], keywords, self.jacobian.wrt)
        if call is None or {call.differentiated(self.jacobian.has_aux), *call.skeletons.values()} != {LEAF}:
            return None
        mode = directional(s, call.staged, 1, self.by_columns)
        if mode is None:
            return None
        lengths = lengths_of(s, call.leaves[0]) if self.by_columns else measured_outputs(s, call, 1)[0]
        count, width = lengths_of(s, args[0])
        refuse_if(s, s.apply(operator.ne, width, size_of(s, lengths)), _MISFIT, _SHAPE)
        seeds = s.apply(np.asarray, in_shape(s, args[0], lengths), types.dtype_of(mode.seeds[0].type))
        found = along_batch(s, call, mode, [seeds], count)
        if found is None:
            return None
        [batch] = found[1]
        products = batch if len(types.shape_of(batch.type)) == 2 else s.apply(np.reshape, batch, (count, -1))
        return s.record([products, call.staged.value(s, found[0]), call.leaves[0]])


@observes
def _require_fit(call: Linearised, pattern: Pattern) -> None:
    if {call.skeleton, *call.trees.skeletons} != {LEAF} or call.inputs[0].is_complex or call.outputs[0].is_complex:
        raise StadtError(
            "a sparse Jacobian needs one real array for the argument, and one for the result",
            "Flatten them with stadt.tree.ravel.",
        )
    if (shape := (length_of(call.outputs), length_of(call.inputs))) != pattern.matrix.shape:
        raise StadtError(f"{_MISFIT}: it is {pattern.matrix.shape}, not {shape}", _SHAPE)


class SparseJacobian:
    def __init__(self, function: Any, recipe: Jacobian, sparsity: Any) -> None:
        if isinstance(recipe.wrt, tuple):
            raise StadtError("a sparse Jacobian is taken in one argument", "Give wrt a position or a name.")
        self.__wrapped__, self._recipe, self._pattern = function, recipe, Pattern(sparsity)
        self._by_columns = self._pattern.prefers_columns if recipe.mode == "cheaper" else recipe.mode == "forward"
        self._staged = Transformed(function, _Compressed(recipe.name, recipe.settings, recipe, self._by_columns))
        self.__name__ = self._staged.__name__

    def __repr__(self) -> str:
        return f"<stadt function {self.__name__}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return _evaluate(python_function(self.__wrapped__), self, args, keywords)


moves(SparseJacobian)
observes(python_function)


def _through_ledger(function: Any, sparse: SparseJacobian, args: tuple[Any, ...], keywords: Keywords) -> Any:
    call = Linearised(sparse._recipe, function, args, keywords)
    _require_fit(call, sparse._pattern)
    rows = len(_colouring(sparse._pattern, False).seeds)
    column = call.columns(rows, len(_colouring(sparse._pattern, True).seeds)) if sparse._by_columns else None
    by_columns, multiply = column is not None, functools.partial(_one_by_one, column or call.row)
    products = multiply(_colouring(sparse._pattern, by_columns).seeds)
    return by_columns, multiply, products, call.result, call.trees.leaves[0]


def _one_by_one(product: Callable[[Array], Array], seeds: Array) -> Array:
    return np.array([product(seed) for seed in seeds])


def _all_at_once(sparse: SparseJacobian, args: tuple[Any, ...], keywords: Keywords, seeds: Array) -> Array:
    return sparse._staged(seeds, *args, **keywords)[0]


@observes
def _coarsest(argument: Any, value: Any) -> Any:
    return min(np.result_type(argument), np.result_type(value, 1.0), key=lambda dtype: dtype.itemsize)


@observes
def _sparse_class() -> Any:
    from scipy.sparse import csr_array

    return csr_array


@entry_point
def _evaluate(function: Any, sparse: SparseJacobian, args: tuple[Any, ...], keywords: Keywords) -> Any:
    pattern, recipe = sparse._pattern, sparse._recipe
    staged = sparse._staged(_colouring(pattern, sparse._by_columns).seeds, *args, **keywords)
    if staged is None:
        by_columns, multiply, products, result, argument = _through_ledger(function, sparse, args, keywords)
    else:
        by_columns, multiply = sparse._by_columns, functools.partial(_all_at_once, sparse, args, keywords)
        products, result, argument = staged
    if products.shape[1] != pattern.matrix.shape[0 if by_columns else 1]:
        raise StadtError(_MISFIT, _SHAPE)
    entries = products[_colouring(pattern, by_columns).places]
    _require_complete(
        pattern, by_columns, products, multiply, _coarsest(argument, result[0] if recipe.has_aux else result)
    )
    parts = np.array(entries, np.result_type(argument)), pattern.matrix.indices.copy(), pattern.matrix.indptr.copy()
    return recipe.with_extras(_sparse_class()(parts, shape=pattern.matrix.shape), result)
