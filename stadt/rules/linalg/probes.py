"""Tells the pullback of a factorisation which of its vectors the program reads, even if their cotangent is 0.

A tied vector that is scaled by a function of its value looks unused where that function is 0, as `log` is at the
identity, but its term is not 0. So the values carry a row of probes for each side, and reading a vector adds to the
cotangent of its probe.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.batching import as_it_is
from stadt.rules.kinds import Array, Products, Shape, constant, general, linear, sample
from stadt.rules.linalg.ties import gaps, resolution
from stadt.runtime.language import refuse

HERMITIAN, SINGULAR, GENERAL = "hermitian", "singular", "general"
LEFT, RIGHT = 1, 2  # the rows of the probes, under that of the values


def with_probes(values: Array, a: Array, u: Array, v: Array, kind: str) -> Array:
    """The `values` of `a`, whose vectors are `u` and `v`, above their probes."""
    return padded(values)


def _may_vanish_unseen(values: Array, vectors: Array, is_singular: bool) -> Array:
    """Which vectors could have a term and yet give their value no cotangent.

    That takes values that are exactly equal, and a basis that lines up with the elements that are read.
    """
    repeats = (values[..., None] == values[..., None, :]).sum(-1) > 1
    is_free = is_singular & (vectors.shape[-2] > vectors.shape[-1]) & (values == 0)
    return (repeats | is_free) & (vectors == 0).any(-2)


def unmixed(g: Array, values: Array, u: Array, v: Array, kind: str) -> Array:
    """0, once it is certain that no undetermined vector may have been scaled by a function of its value."""
    is_tied = np.isnan(gaps(values)).any(-2) & np.isfinite(values).all(-1, keepdims=True)
    undetermined = is_tied | ((kind == SINGULAR) & (abs(values) <= resolution(values)[..., 0]))
    if not undetermined.any():
        return g.dtype.type(0)
    is_used = (undetermined & (g[..., 0, :] != 0)) | is_tied.all(-1, keepdims=True)
    for side, vectors in ((LEFT, u), (RIGHT, v)):
        if ((g[..., side, :] != 0) & (is_used | _may_vanish_unseen(values, vectors, kind == SINGULAR))).any():
            refuse(
                "the result combines the vectors of a factorisation with a repeated eigenvalue, or with a repeated or "
                "zero singular value, and has no derivative in those terms",
                "In the function that factorises, take the columns that you need or form (v * f(w)) @ v.T; or use a "
                "function of the whole matrix (scipy.linalg.expm, logm, sqrtm, polar); or separate the values.",
            )
    return g.dtype.type(0)


def readings(probed: Array, side: int, columns: Any) -> Array:
    """The cotangent that marks `columns` as read. Those that complete a basis have no probe."""
    marks = np.zeros_like(probed)
    marks[..., side, :] = True if columns is ... else np.isin(np.arange(probed.shape[-1]), columns)
    return marks


constant(unmixed, readings)


def padded(values: Array) -> Array:
    """`values`, above two rows of zeros."""
    rows = np.zeros((*values.shape[:-1], 3, values.shape[-1]), values.dtype)
    rows[..., 0, :] = values
    return rows


def unprobed(probed: Array) -> Array:
    return probed[..., 0, :].copy()


@linear(padded, samples=sample((2, 4)), batching=as_it_is)
def padded_back(g: Array, values: Array) -> Products:
    return (unprobed(g),)


@linear(unprobed, samples=sample((3, 4)), batching=as_it_is)
def unprobed_back(g: Array, probed: Array) -> Products:
    return (padded(g),)


def _probes_tangent(d: Array, out: Array, values: Array, a: Array, u: Array, v: Array, kind: str) -> Array:
    return padded(d)


@general(with_probes, tangent=_probes_tangent, samples=())
def probes_pullback(g: Array, out: Array, values: Array, a: Array, u: Array, v: Array, kind: str) -> Products:
    return (unprobed(g) + unmixed(g, values, u, v, kind),)


def probing(vectors: Array, probed: Array, side: int, columns: Any) -> Array:
    """`vectors`, which are these `columns` of one side's factor. `...` stands for all."""
    return vectors.copy(order="K")


def _probing_tangent(
    d: Array, dprobed: Array, out: Array, vectors: Array, probed: Array, side: int, columns: Any
) -> Array:
    return d


@general(probing, tangent=_probing_tangent, operands=2, samples=(), shape=Shape.AXES)
def probing_pullback(g: Array, out: Array, vectors: Array, probed: Array, side: int, columns: Any) -> Products:
    return g, readings(probed, side, columns)
