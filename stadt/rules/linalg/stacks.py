"""Batching rules for the primitives of a spectrum, all of which take stacks of matrices as they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.batching import BROADCASTING, JOINT_RULES, as_it_is, batches
from stadt.rules.elementwise import plainly
from stadt.rules.kinds import Array
from stadt.rules.linalg import degenerate, expansions, matrices, probes, spectrum, ties
from stadt.runtime.marks import is_reversed, was_reversed

BROADCASTING.add(ties.quotient)
batches(matrices.half_triangle, probes.padded, probes.unprobed, ties.result_of_spectrum)(as_it_is)


@batches(is_reversed, was_reversed)
def _asked_once(function: Any, a: Array) -> Array:
    return np.full(len(a), function(a))


@batches(plainly, table=JOINT_RULES)
def _values_alone(batched: tuple[bool, ...], function: Any, a: Array = None, *rest: Any) -> Any:
    takes_stacks = function is np.linalg.eigvalsh or function is np.linalg.svdvals
    return plainly(function, a, *rest) if takes_stacks and batched[1] and a.ndim > 2 else NotImplemented


def _stacked(value: Any, is_batch: bool, count: int) -> Any:
    """A flag is the same for every element."""
    if is_batch:
        return bool(np.any(value)) if value.dtype == np.bool_ and value.ndim == 1 else value
    return np.broadcast_to(value, (count, *value.shape)) if isinstance(value, np.ndarray) else value


def _on_stacks(function: Any) -> None:
    @batches(function, table=JOINT_RULES)
    def rule(batched: tuple[bool, ...], *args: Any) -> Array:
        count = len([value for value, is_batch in zip(args, batched) if is_batch][0])  # noqa: RUF015  (this folds)
        return function(*[_stacked(value, is_batch, count) for value, is_batch in zip(args, batched)])


for _function in (
    degenerate.adapted, degenerate.partings, degenerate.unevenness, expansions.small_product, spectrum.spectrum,
    spectrum.rates, spectrum.projectors, spectrum.request, spectrum.requested, spectrum.counts, spectrum.vectors,
    degenerate.disagreement, degenerate.tied_pairs, spectrum.found_vectors,
):  # fmt: skip
    _on_stacks(_function)
