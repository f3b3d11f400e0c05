"""From the free vector to the user's parameters, in a form that the compiler sees through.

Rebuilding a tree at run time would hide its types, and a Jacobian would then cost a pullback for each
residual. So the call is expanded while compiling, into slices and virtual containers.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stadt.driver.arguments import Trees
from stadt.driver.copying import has_links
from stadt.driver.gradient import can_compile
from stadt.ir.nodes import Value
from stadt.runtime.structure import LEAF, Skeleton
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.heap import containers
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.virtual_trees import rebuild
from stadt.tree._layout import Layout, rebuilt

Vector = Any


class Stretch(NamedTuple):
    """Where one leaf's real numbers lie in the full vector and in the free one, and what they make."""

    offset: int
    length: int
    free_offset: int
    free_length: int
    is_complex: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    cls: type


@dataclass(frozen=True)
class Plan:
    skeleton: Skeleton
    stretches: tuple[Stretch, ...]
    sources: tuple[int, ...]  # which stretch each float of the skeleton comes from; tied ones share one
    _is_code = _holds_only_code = True


@functools.lru_cache(maxsize=256)
def _shared(plan: Plan) -> Plan:
    """Compiled code tells plans apart by identity, and a second fit should not compile again."""
    return plan


def stretches_of(leaves: Sequence[Any], is_free: Vector) -> tuple[Stretch, ...]:
    stretches, offset, free_offset = [], 0, 0
    for leaf in leaves:
        is_complex = np.iscomplexobj(leaf)
        length = np.size(leaf) * (1 + is_complex)
        count = int(is_free[offset : offset + length].sum())
        kind = is_complex, np.shape(leaf), np.result_type(leaf), type(leaf)
        stretches.append(Stretch(offset, length, free_offset, count, *kind))
        offset, free_offset = offset + length, free_offset + count
    return tuple(stretches)


class Unpacking:
    """Call it with the free vector. The elements that are held come from `start`."""

    def __init__(self, layout: Layout, start: Vector, is_free: Vector) -> None:
        self.layout, self.start, self.is_free = layout, start, is_free
        self.stretches = stretches_of(layout.values, is_free)
        self.fixed = tuple(place.value for place in layout.places if place.skeleton != LEAF)
        source_of = {position: k for k, tie in enumerate(layout.ties) for position in tie}
        sources = tuple(source_of[position] for position in sorted(source_of))
        trees = Trees((0,), (layout.skeleton,), [layout.values[k] for k in sources], list(self.fixed))
        can_expand = can_compile(trees) and not has_links(trees, [layout.tree])
        self.plan = _shared(Plan(layout.skeleton, self.stretches, sources)) if can_expand else None

    def __call__(self, free: Vector) -> Any:
        return _unpacked(self, self.plan, free, self.start, self.is_free, self.fixed)


def _unpacked(whole: Unpacking, plan: Plan | None, free: Vector, start: Vector, is_free: Vector, fixed: Any) -> Any:
    return rebuilt(whole.layout, [_leaf(free, start, is_free, *stretch) for stretch in whole.stretches])


@expands(_unpacked)
def _expanded(
    s: Specialiser, whole: Value, given: Value, free: Value, start: Value, is_free: Value, fixed: Value
) -> Value | None:
    if not given.is_constant or given.constant is None or not (fixed.is_constant or s.readable(fixed)):
        return None
    plan: Plan = given.constant
    values = [s.apply(_leaf, free, start, is_free, *map(s.lift, stretch)) for stretch in plan.stretches]
    others = (containers.entry(s, fixed, position) for position in itertools.count())
    return rebuild(s, plan.skeleton, [values[k] for k in plan.sources], others)


def _leaf(
    free: Vector,
    start: Vector,
    is_free: Vector,
    offset: int,
    length: int,
    free_offset: int,
    free_length: int,
    is_complex: bool,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    cls: type,
) -> Any:
    """A leaf that is wholly held is a constant, so whatever takes it needs no derivative rule."""
    if free_length == 0:
        return _shaped(start[offset : offset + length], is_complex, shape, dtype, cls)
    moving = free[free_offset : free_offset + free_length]
    if free_length == length:
        return _shaped(moving, is_complex, shape, dtype, cls)
    moves = is_free[offset : offset + length]
    numbers = np.where(moves, moving[np.cumsum(moves) - 1], start[offset : offset + length])
    return _shaped(numbers, is_complex, shape, dtype, cls)


def _shaped(numbers: Vector, is_complex: bool, shape: tuple[int, ...], dtype: np.dtype[Any], cls: type) -> Any:
    elements = numbers[0::2] + 1j * numbers[1::2] if is_complex else numbers
    return elements.reshape(shape).astype(dtype) if cls is np.ndarray else cls(elements[0])
