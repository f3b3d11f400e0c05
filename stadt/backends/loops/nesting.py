"""Writes each sweep as loops: ordered for memory, joined where it is dense, and shared among threads if large."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from stadt.backends.loops.fusion import is_scatter
from stadt.backends.loops.statements import (
    Accumulate,
    Assign,
    Body,
    Fail,
    For,
    Parallel,
    Statement,
    Store,
    Style,
    Sweep,
    While,
    bodies_of,
    operands_of,
    walk,
    with_replaced,
    written_by,
)
from stadt.backends.loops.terms import (
    ADDRESS,
    AXES,
    FLOAT,
    INTEGER,
    ONE,
    ZERO,
    Expr,
    Load,
    Num,
    Op,
    Pointer,
    Var,
    binary,
    converted,
    product,
    slope,
)

Axis = tuple[Var, Expr]
SHORT = 4  # an axis this long is unrolled
_MOST_UNROLLED = 64
_FEW = 2  # statements: a fill is bound by memory, and gains nothing from threads
_MOST_PIECES, _PIECE = 16, 1 << 18  # statements that a piece must run to be worth a thread
_NEUTRAL = {"add": 0, "mul": 1, "or": 0, "and": 1, "maximum": -math.inf, "minimum": math.inf}


def neutral(operation: str, like: Expr) -> Expr:
    if like.dtype == INTEGER and operation in ("maximum", "minimum"):
        return Num(-(1 << 63) if operation == "maximum" else (1 << 63) - 1)
    return like.like(_NEUTRAL[operation])


def places_in(body: Body) -> Iterator[Load]:
    for statement in walk(body):
        yield from (part for part in (written_by(statement), *operands_of(statement)) if isinstance(part, Load))


def _in_memory_order(axes: list[Axis], body: Body) -> list[Axis]:
    """The axis along which the fewest accesses jump goes innermost."""

    def jumps(axis: Axis) -> int:
        strides = [slope(place.index, axis[0]) for place in places_in(body)]
        return sum(stride is None or stride.number not in (0, 1, -1) for stride in strides)

    inner = min(axes[::-1], key=jumps)
    return [*(axis for axis in axes if axis is not inner), inner]


def _joined(axes: list[Axis], body: Body) -> tuple[list[Axis], Body]:
    """Two axes become one where every access goes on from the end of one row to the start of the next."""
    counted = {
        variable
        for statement in walk(body)
        for operand in operands_of(statement)
        if not isinstance(operand, Load) and not ((place := written_by(statement)) and operand is place.index)
        for variable in operand.variables
    }
    places, kept, dropped = list(places_in(body)), [axes[-1]], dict[Var, Expr]()
    for outer, count in axes[-2::-1]:
        inner, length = kept[0]
        strides = [(slope(place.index, outer), slope(place.index, inner)) for place in places]
        if counted.isdisjoint((outer, inner)) and all(b is not None and a == b * length for a, b in strides):
            kept[0], dropped[outer] = (inner, count * length), ZERO
        else:
            kept.insert(0, (outer, count))
    return kept, with_replaced(body, dropped) if dropped else body


def _is_row_total(statement: Statement, index: Var, body: Body) -> bool:
    place = written_by(statement)
    if not isinstance(statement, Accumulate) or place is None or is_scatter(statement):
        return False
    return place.index.variables.isdisjoint([index, *(s.target for s in body if isinstance(s, Assign))])


def _innermost(axis: Axis, start: Expr, body: Body, is_unrolled: bool) -> Body:
    """A reduction along this axis is kept in a register, and float32 sums there are made in float64."""
    (index, count), before, inside, after = axis, list[Statement](), list[Statement](), list[Statement]()
    for statement in body:
        if isinstance(statement, Accumulate) and _is_row_total(statement, index, body):
            dtype = statement.target.dtype
            is_long_sum = statement.operation == "add" and dtype.kind == "f" and not is_unrolled
            total = Var(FLOAT if is_long_sum else dtype, "total", is_mutable=True)
            before.append(Assign(total, neutral(statement.operation, total), location=statement.location))
            after.append(replace(statement, value=converted(total, dtype)))
            statement = replace(statement, target=total, value=converted(statement.value, total.dtype), repeats=False)
        inside.append(statement)
    is_serial = any(isinstance(s, Fail) or is_scatter(s) or _is_gathered_into(s, index) for s in inside)
    style = Style.UNROLLED if is_unrolled else Style.PLAIN if is_serial else Style.VECTOR
    return [*before, For(index, start, ONE, count, inside, style, location=body[0].location), *after]


def _is_gathered_into(statement: Statement, index: Var) -> bool:
    """Whether it repeats, and does not move along `index` by a stride that is known to be nonzero."""
    place = written_by(statement)
    if place is None or not getattr(statement, "repeats", False):
        return False
    stride = slope(place.index, index)
    return stride is None or not stride.number


def _loops(axes: list[Axis], start: Expr, body: Body, is_unrolled: bool) -> Body:
    if len(axes) == 1:
        return _innermost(axes[0], start, body, is_unrolled or axes[0][1].is_at_most(SHORT))
    inner, style = _loops(axes[1:], ZERO, body, is_unrolled), Style.UNROLLED if is_unrolled else Style.PLAIN
    return [For(axes[0][0], start, ONE, axes[0][1], inner, style, location=body[0].location)]


def _can_share(index: Var, body: Body) -> bool:
    repeating = [s for s in body if getattr(s, "repeats", False) and written_by(s)]
    return not any(isinstance(s, Fail) for s in body) and not any(
        is_scatter(s) or _is_outside_of(s, index) for s in repeating
    )


def _is_outside_of(statement: Statement, index: Var) -> bool:
    place = written_by(statement)
    return place is not None and index not in place.index.variables


def _shared(axes: list[Axis], body: Body, work: Expr) -> Body:
    """The pieces depend on the size alone, and their totals are added in order, so threads change no bit."""
    (index, length), at = axes[0], body[0].location
    pieces, piece, first, last = (Var(INTEGER, hint) for hint in ("pieces", "piece", "first", "last"))
    wanted = binary("max", binary("min", binary("floordiv", work, _PIECE), _MOST_PIECES), 1)
    before: Body = [Assign(pieces, wanted, location=at)]
    opening: Body = [
        Assign(edge, binary("floordiv", length * k, pieces), location=at)
        for edge, k in ((first, piece), (last, piece + 1))
    ]
    inside, closing, after, done = list[Statement](), list[Statement](), list[Statement](), Var(INTEGER, "piece")
    for statement in body:
        if isinstance(statement, Accumulate) and isinstance(total := statement.target, Var):
            own, found = Var(total.dtype, total.hint, is_mutable=True), Var(total.dtype)
            totals = Pointer(total.dtype, "totals")
            before.append(Assign(totals, Op("local", ADDRESS, Num(total.dtype.itemsize * _MOST_PIECES)), location=at))
            opening.append(Assign(own, neutral(statement.operation, own), location=at))
            closing.append(Store(totals[piece], own, location=at))
            after += [Assign(found, totals[done], location=at), replace(statement, value=found)]
            statement = replace(statement, target=own)
        inside.append(statement)
    loops = _loops([(index, last - first), *axes[1:]], first, inside, False)
    adding = [For(done, ZERO, ONE, pieces, after, location=at)] if after else []
    return [*before, Parallel(piece, pieces, [*opening, *loops, *closing], location=at), *adding]


def _cost(body: Body) -> int:
    return sum(16 if getattr(getattr(s, "value", None), "name", "").startswith("vector_") else 1 for s in walk(body))


def _nested(sweep: Sweep, depth: int) -> Body:
    axes, body, size = list(zip(AXES, sweep.shape)), sweep.body, product(sweep.shape)
    is_short = all(length.is_at_most(SHORT) for length in sweep.shape)
    if is_short and size.number <= (_MOST_UNROLLED if depth else SHORT):
        return _loops(axes, ZERO, body, True)
    if len(axes) > 1 and not any(isinstance(s, Fail) or is_scatter(s) for s in body):
        axes, body = _joined(_in_memory_order(axes, body), body)
    work = size * _cost(body)
    is_small = work.is_at_most(2 * _PIECE) or depth > len(sweep.shape) or (len(sweep.shape) == 1 and len(body) < _FEW)
    return (
        _loops(axes, ZERO, body, False) if is_small or not _can_share(axes[0][0], body) else _shared(axes, body, work)
    )


def write_loops(body: Body, depth: int = 0) -> None:
    written: Body = []
    for statement in body:
        if isinstance(statement, Sweep):
            written += _nested(statement, depth)
            continue
        for inner in bodies_of(statement):
            write_loops(inner, depth + isinstance(statement, (For, While)))
        written.append(statement)
    body[:] = written
