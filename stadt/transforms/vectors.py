"""Leaves as one real vector. A complex leaf gives its real parts and then its imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.rules.references import observes

Array = Any


@dataclass(frozen=True)
class Span:
    """Where one leaf lies in the vector."""

    start: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    cls: type
    is_complex: bool
    stop: int


@observes
def spans_of(leaves: Sequence[Any]) -> list[Span]:
    spans: list[Span] = []
    for leaf in leaves:
        start, size, is_complex = length_of(spans), int(np.size(leaf)), bool(np.iscomplexobj(leaf))
        stop = start + size * (1 + is_complex)
        spans.append(Span(start, size, np.shape(leaf), np.result_type(leaf), type(leaf), is_complex, stop))
    return spans


@observes
def length_of(spans: Sequence[Span]) -> int:
    return spans[-1].stop if spans else 0


def to_vector(leaves: Sequence[Any], spans: Sequence[Span]) -> Array:
    """None stands for zeros."""
    vector = np.zeros(length_of(spans))
    for leaf, span in zip(leaves, spans):
        if leaf is not None:
            _store(vector, span.start, span.size, span.is_complex, np.ravel(leaf))
    return vector


def _store(vector: Array, start: int, size: int, is_complex: bool, values: Array) -> None:
    vector[start : start + size] = np.real(values)
    if is_complex:
        vector[start + size : start + 2 * size] = np.imag(values)


def part_of(vectors: Array, span: Span) -> Array:
    """The elements of one leaf, along the first axis."""
    real = vectors[span.start : span.start + span.size]
    return real + 1j * vectors[span.start + span.size : span.stop] if span.is_complex else real


def to_leaves(vector: Array, spans: Sequence[Span]) -> list[Any]:
    """In new memory, and in the classes and dtypes of the leaves that `spans` describe."""
    arrays = [np.array(part_of(vector, span), span.dtype).reshape(span.shape) for span in spans]
    return [array if span.cls is np.ndarray else span.cls(array[()]) for array, span in zip(arrays, spans)]


def unit_vector(length: int, position: int) -> Array:
    vector = np.zeros(length)
    vector[position] = 1.0
    return vector
