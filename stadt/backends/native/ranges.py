"""Ranges, slices and indices as integer arithmetic. Checks and clamps that the facts rule out are left out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from stadt.backends.loops.terms import BOOLEAN, ONE, ZERO, Expr, Num, Op, select, unary

if TYPE_CHECKING:
    from stadt.backends.native.frame import Frame


@dataclass(frozen=True)
class Steps:
    """A range. `count` may be negative, and `bounds` hold for any item that there is."""

    start: Expr
    step: Expr
    count: Expr
    bounds: tuple[Expr, Expr] | None = None

    def length(self, frame: Frame) -> Expr:
        return frame.greatest(self.count, ZERO, assuming=False)


def steps_of(items: range) -> Steps:
    low, high = sorted((items[0], items[-1])) if items else (0, 0)
    return Steps(Num(items.start), Num(items.step), Num(len(items)), (Num(low), Num(high)) if items else None)


def steps_between(frame: Frame, start: Expr, stop: Expr, step: Expr) -> Steps:
    frame.fail_if(step.equals(0), lambda: ValueError("a step cannot be zero"))
    if frame.facts.is_ordered(ONE, step):
        return Steps(start, step, frame.quotient(stop - start + step - 1, step), (start, stop - 1))
    if frame.facts.is_ordered(step, -ONE):
        return Steps(start, step, frame.quotient(start - stop - step - 1, -step), (stop + 1, start))
    span, stride = frame.let(select(step > 0, stop - start, start - stop)), frame.let(unary("abs", step))
    return Steps(start, step, frame.quotient(span + stride - 1, stride))


def _from_start(frame: Frame, index: Expr, length: Expr) -> Expr:
    if frame.facts.is_ordered(ZERO, index):
        return index
    return (
        index + length if frame.facts.is_ordered(index, -ONE) else frame.let(select(index < 0, index + length, index))
    )


def sliced(frame: Frame, length: Expr, start: Expr | None, stop: Expr | None, step: Expr | None) -> Steps:
    """What `slice.indices` gives, with a count that is not negative."""
    step = step or ONE
    ascends = ONE > 0 if frame.facts.is_ordered(ONE, step) else step > 0
    low, high = frame.let(select(ascends, ZERO, -1)), frame.let(select(ascends, length, length - 1))

    def clamped(bound: Expr | None, default: Expr) -> Expr:
        if bound is None:
            return frame.let(default)
        return frame.least(frame.greatest(_from_start(frame, bound, length), low), high)

    steps = steps_between(
        frame, clamped(start, select(ascends, low, high)), clamped(stop, select(ascends, high, low)), step
    )
    return Steps(steps.start, step, frame.let(frame.greatest(steps.count, ZERO)))


def checked_index(frame: Frame, index: Expr, length: Expr, axis: int) -> Expr:
    def out_of_bounds(index: int, length: int) -> BaseException:
        return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")

    position = _from_start(frame, index, length)
    if not (frame.facts.is_ordered(ZERO, position) and frame.facts.is_ordered(position + 1, length)):
        frame.fail_if(Op("outside", BOOLEAN, position, length), out_of_bounds, index, length)
    return position
