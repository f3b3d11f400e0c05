"""Turns additions to shifted slices of an array into one sweep in which each element gathers its terms.

The adjoint of a stencil is a series of such additions, and each would be a pass over the array.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from stadt.backends.loops.statements import (
    Accumulate,
    Assign,
    Body,
    Footprint,
    If,
    Statement,
    Sweep,
    bodies_of,
    walk,
    with_replaced,
)
from stadt.backends.loops.terms import AXES, TRUE, Expr, Op, Var

_WIDEST = 8  # between the edges of slices that are gathered together
Box = tuple[tuple[int, ...], tuple[Expr, ...]]  # where a slice starts and ends


@dataclass(eq=False)
class _Stencil:
    sweeps: list[Sweep]
    footprint: Footprint


def _box(sweep: Sweep) -> Box:
    assert sweep.corner is not None
    starts = sweep.corner[2]
    return starts, tuple(length + start for length, start in zip(sweep.shape, starts))


def _are_near(a: Box, b: Box) -> bool:
    gaps = [*(p - q for p, q in zip(a[0], b[0])), *((p - q).number for p, q in zip(a[1], b[1]))]
    return all(gap is not None and abs(gap) <= _WIDEST for gap in gaps)


def _contains(box: Box, whole: Box) -> Expr:
    """Whether a point of `whole` is in `box`."""
    inside: Expr = TRUE
    for axis, start, end, first, last in zip(AXES, *box, *whole):
        inside &= axis >= start - first if start != first else TRUE
        inside &= axis < end - first if end != last else TRUE
    return inside


def _gathered(sweeps: list[Sweep]) -> list[Sweep]:
    by_box: dict[Box, list[Sweep]] = {}
    for sweep in sweeps:
        by_box.setdefault(_box(sweep), []).append(sweep)
    if len(by_box) == 1:
        return sweeps
    first, location = sweeps[0], sweeps[0].location
    starts = tuple(map(min, zip(*[box[0] for box in by_box])))
    ends = tuple(max(edge, key=lambda end: (end - edge[0]).number) for edge in zip(*[box[1] for box in by_box]))
    assert first.corner is not None
    total = Var(first.corner[0].dtype, "gathered", is_mutable=True)
    body: Body = [Assign(total, total.like(0), location=location)]
    for box, members in by_box.items():
        shifted = {axis: axis + (low - start) for axis, low, start in zip(AXES, starts, box[0])}
        terms: Body = []
        for *reading, last in (with_replaced(sweep.body, shifted) for sweep in members):
            assert isinstance(last, Accumulate)
            place = last.target
            terms += [*reading, Assign(total, Op(last.operation, total.dtype, total, last.value), location=location)]
        inside = _contains(box, (starts, ends))
        body += terms if inside == TRUE else [If(inside, terms, location=location)]
    body.append(Accumulate(place, "add", total, location=location))
    return [Sweep(tuple(end - start for start, end in zip(starts, ends)), body, location=location)]


def _is_term(statement: Statement) -> bool:
    return isinstance(statement, Sweep) and statement.corner is not None


def _gather_block(block: Body) -> Body:
    done: Body = []
    waiting: dict[Hashable, _Stencil] = {}
    for statement in block:
        footprint, key = Footprint([statement]), None
        if isinstance(statement, Sweep) and statement.corner is not None:
            key = statement.corner[:2]
            if key in waiting and not _are_near(_box(waiting[key].sweeps[0]), _box(statement)):
                done += _gathered(waiting.pop(key).sweeps)
        for other in [k for k, found in waiting.items() if k != key and found.footprint.conflicts_with(footprint)]:
            done += _gathered(waiting.pop(other).sweeps)
        if key is None:
            done.append(statement)
        else:
            assert isinstance(statement, Sweep)
            sweeps = [*(waiting[key].sweeps if key in waiting else ()), statement]
            waiting[key] = _Stencil(sweeps, Footprint(sweeps))
    return [*done, *(sweep for stencil in waiting.values() for sweep in _gathered(stencil.sweeps))]


def gather_stencils(body: Body) -> None:
    for block in [body, *(inner for statement in walk(body) for inner in bodies_of(statement))]:
        if sum(map(_is_term, block)) > 1:
            block[:] = _gather_block(block)
