"""Finds an entry that a sparsity pattern leaves out. Rows and columns swap roles when it is the rows that are coloured.

A product with a random direction must agree with the entries that were found, row by row. Cancellation can spoil
that too, so a row that disagrees is only a suspect. It is then given a direction that is 0 wherever its pattern is not.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.transforms.vectors import Array

_FEWEST_SUSPECTS, _MOST_SUSPECTS = 4, 32
_ALIKE = 64.0  # columns within this factor of each other need no weights
_FACTORS = np.array([0.7390851, 1.3247179, 1.7724539])  # an entry scales with its direction, and rounding does not


@dataclass(frozen=True)
class Entries:
    """What the colours gave, and `multiply` from a stack of directions to the Jacobian's products with them."""

    rows: Array
    columns: Array
    values: Array
    multiply: Callable[[Array], Array]
    precision: Any


def incomplete_row(entries: Entries, direction: Array, product: Array) -> int | None:
    """A row with an entry outside the pattern, unless that is lost in rounding beside both its row and its column."""
    with np.errstate(all="ignore"):
        found = _examine(entries, direction, product)
        if found is not None or (weights := _column_weights(entries, len(direction))) is None:
            return found
        return _examine(entries, direction * weights, entries.multiply((direction * weights)[None])[0])


def _column_weights(entries: Entries, count: int) -> Array | None:
    """Weights that make the columns equally large, if they are not. One that seems empty outweighs them all."""
    sizes, limits = np.zeros(count), np.finfo(entries.precision)
    np.maximum.at(sizes, entries.columns, np.where(np.isfinite(entries.values), np.abs(entries.values), 0.0))
    least, most = sizes.min(initial=np.inf, where=sizes > 0), sizes.max(initial=0.0)
    if most <= _ALIKE * sizes.min(initial=np.inf):
        return None
    weights = np.sqrt(least) * np.sqrt(most) / np.maximum(sizes, least * float(limits.eps))
    return np.clip(weights, float(limits.max) ** -0.4, float(limits.max) ** 0.4)


def _examine(entries: Entries, direction: Array, product: Array) -> int | None:
    suspects = _suspects(entries, direction, product)
    if not len(suspects):
        return None
    probes = np.tile(direction, (len(suspects), 1))
    for probe, row in zip(probes, suspects):
        probe[entries.columns[entries.rows == row]] = 0.0
    rests = entries.multiply(probes)[np.arange(len(suspects)), suspects]
    for row, probe, rest in zip(suspects[rests != 0], probes[rests != 0], rests[rests != 0]):
        *again, unmoved = entries.multiply(np.outer([*_FACTORS, 0.0], probe))[:, row]
        if np.allclose(np.divide(again, rest), _FACTORS, 1e-3) if np.isfinite(rest) else unmoved == 0:
            return int(row)
    return None


def _suspects(entries: Entries, direction: Array, product: Array) -> Array:
    """The rows that disagree most, for their size and outright, and some that cannot be compared."""
    terms, eps = entries.values * direction[entries.columns], float(np.finfo(entries.precision).eps)
    expected, size = (np.bincount(entries.rows, part, len(product)) for part in (terms, np.abs(terms)))
    gap = np.abs(product - expected)
    differing = np.flatnonzero(np.isfinite(gap) & (gap > (256 if eps < 1e-10 else 8) * eps * size))
    shares = gap[differing] / size[differing]
    count = np.clip(np.sum(shares > np.sqrt(eps)), _FEWEST_SUSPECTS, _MOST_SUSPECTS)
    worst = [differing[np.argsort(-shares)[:count]], differing[np.argsort(-gap[differing])[:_FEWEST_SUSPECTS]]]
    return np.unique(np.concatenate([*worst, np.flatnonzero(~np.isfinite(gap))[:_MOST_SUSPECTS]]))
