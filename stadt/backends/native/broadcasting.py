"""NumPy's broadcasting. An axis that may or may not stretch gets a stride that is chosen at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stadt.backends.loops.terms import ONE, ZERO, Expr, product, select
from stadt.backends.native.arrays import Computed, Shape, Source, Stored
from stadt.backends.native.frame import Frame
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Dimension

Axis = tuple[Expr, Dimension]


def _mismatch(a: int, b: int) -> BaseException:
    return ValueError(f"operands could not be broadcast together: one axis has length {a} and the other {b}")


def _is_wide(axis: Axis) -> bool:
    return axis[0].number not in (None, 1) or types.is_wide(axis[1])


def _common(frame: Frame, a: Axis, b: Axis) -> Axis:
    if ONE in (a[0], b[0]):
        return b if a[0] == ONE else a
    if frame.facts.are_equal(a[0], b[0]) or a[1] == b[1] or (_is_wide(a) and _is_wide(b)):
        return min(a, b, key=lambda axis: (axis[0].number is None, not frame.facts.is_invariant(axis[0])))
    if _is_wide(a) or _is_wide(b):
        return a if _is_wide(a) else b
    return frame.let(select(a[0].equals(1), b[0], a[0])), types.new_size()


def axes_of(shape: Shape, type_: types.Type | None = None) -> list[Axis]:
    known = types.shape_of(type_) if type_ else ()
    return list(zip(shape, known if len(known) == len(shape) else [types.new_size() for _ in shape]))


def common_axes(frame: Frame, operands: Sequence[list[Axis]]) -> list[Axis]:
    result: list[Axis] = [(ONE, 1)] * max(map(len, operands), default=0)
    for axes in operands:
        for position, axis in enumerate(axes, len(result) - len(axes)):
            result[position] = _common(frame, result[position], axis)
    return result


def stretching(
    frame: Frame, own: list[Axis], whole: list[Axis], explain: Callable[..., BaseException] = _mismatch
) -> list[bool]:
    """Check that `own` broadcasts to `whole`. For each of its axes, whether only run time can tell if it stretches."""
    found = []
    for axis, wanted in zip(own, whole[len(whole) - len(own) :]):
        length, is_unsure = axis[0], False
        if length != ONE and not frame.facts.are_equal(length, wanted[0]):
            is_unsure = not _is_wide(axis) and axis[1] != wanted[1]
            differs = length.differs(wanted[0])
            frame.fail_if(differs & length.differs(1) if is_unsure else differs, explain, length, wanted[0])
        found.append(is_unsure)
    return found


def stretched(frame: Frame, array: Stored, unsure: list[bool], whole: Shape) -> Stored:
    axes = list(zip(unsure, array.shape, array.strides, whole[len(whole) - len(unsure) :]))
    strides = [frame.let(select(own.equals(1), ZERO, stride)) if maybe else stride for maybe, own, stride, _ in axes]
    return array.view([wanted if maybe else own for maybe, own, _, wanted in axes], strides)


def fitted(frame: Frame, value: Value, source: Source, whole: list[Axis]) -> Source:
    """`source`, in a form that a sweep over `whole` can read. A formula is not evaluated again for each row."""
    if isinstance(source, Expr):
        return source
    shape = tuple(length for length, _ in whole)
    unsure = stretching(frame, axes_of(source.shape, value.type), whole)
    is_repeated = sum(n != ONE for n in source.shape) < sum(n != ONE for n in shape)
    if isinstance(source, Computed) and (any(unsure) or (source.cost and is_repeated and product(shape).number != 0)):
        source = frame.stored(value) if frame.values.get(value) is source else frame.store(source)
    return stretched(frame, source, unsure, shape) if isinstance(source, Stored) and any(unsure) else source
