"""The order in memory that NumPy would give an array's axes.

A kernel lays its arrays out as it likes, and notes NumPy's order beside those whose order other code could see. An
array with no note lies as NumPy's would. Orders fold to constants wherever the inputs decide them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from stadt.backends.loops.terms import FALSE, ONE, TRUE, ZERO, Expr, Num, product, select, unary
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Order, Shape, Stored, Tensor
from stadt.backends.native.frame import Frame
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value

Rule = Callable[[Frame, Call], Order]
Operand = tuple[Order, Shape]


def c_order(rank: int) -> Order:
    return tuple(Num(rank - axis) for axis in range(rank))


def is_c_order(order: Order, shape: Shape) -> bool:
    """Whether it is known that no axis lies outside an earlier one."""
    weights = [weight.number for weight, length in zip(order, shape) if length != ONE and weight != ZERO]
    return len(weights) < 2 or (None not in weights and weights == sorted(weights, reverse=True))


def decided(frame: Frame, condition: Expr) -> Expr:
    """A constant, if the inputs at hand settle it."""
    condition = frame.facts.normal(condition) if condition.number is None else condition
    if frame.facts.example(condition) is None:
        return frame.let(condition)
    return TRUE if frame.facts.assume(condition) else FALSE if frame.facts.assume(~condition) else condition


def _ranked(frame: Frame, sizes: Sequence[Expr]) -> Order:
    """Weights from 1 up. Of two axes that tie, the earlier is the outer."""
    weights: list[Expr] = [ONE] * len(sizes)
    for first, second in itertools.combinations(range(len(sizes)), 2):
        is_outer = frame.let(select(decided(frame, sizes[first] >= sizes[second]), ONE, 0))
        weights[first], weights[second] = weights[first] + is_outer, weights[second] + 1 - is_outer
    return tuple(map(frame.let, weights))


def _size(frame: Frame, stride: Expr) -> Expr:
    return frame.let(unary("abs", stride)) if stride.number is None else Num(abs(stride.number))


def order_of_strides(frame: Frame, array: Stored) -> Order:
    if len(array.shape) < 2 or arrays.is_dense(frame, array):
        return c_order(len(array.shape))
    weights = _ranked(frame, [_size(frame, stride) for stride in array.strides])
    return tuple(frame.let(select(decided(frame, s.equals(0)), ZERO, w)) for s, w in zip(array.strides, weights))


def order_of(frame: Frame, array: Tensor) -> Order:
    if array in frame.orders:
        return frame.orders[array]
    return order_of_strides(frame, array) if isinstance(array, Stored) else c_order(len(array.shape))


def operand(frame: Frame, value: Value) -> Operand:
    array = frame.values[value]
    return order_of(frame, array), array.shape


def operands(frame: Frame, values: Sequence[Value]) -> list[Operand]:
    """Only those with two axes have a say."""
    return [operand(frame, value) for value in values if len(types.shape_of(value.type)) > 1]


def _moves(frame: Frame, weight: Expr, length: Expr) -> Expr:
    return FALSE if weight == ZERO else decided(frame, weight > 0) & decided(frame, length > 1)


def common_order(frame: Frame, given: Sequence[Operand], rank: int) -> Order:
    """As NumPy's iterator sorts axes: one goes inside a later one if all operands that move along both say so."""
    if all(is_c_order(*pair) for pair in given):
        return c_order(rank)
    places: dict[int, Expr] = {}  # by negative axis, from 0 at the innermost
    for new in range(-1, -rank - 1, -1):
        barrier: Expr = -ONE
        wishes: dict[int, Expr] = {}
        for old, place in places.items():
            is_for: Expr = FALSE
            is_against: Expr = FALSE
            for order, shape in (pair for pair in given if len(pair[0]) >= -new):
                has_say = _moves(frame, order[new], shape[new]) & _moves(frame, order[old], shape[old])
                is_inside = decided(frame, order[new] < order[old])
                is_for, is_against = is_for | (has_say & is_inside), is_against | (has_say & ~is_inside)
            barrier, wishes[old] = frame.let(select(is_against & (place > barrier), place, barrier)), is_for
        own: Expr = Num(len(places))
        for old, place in places.items():
            own = frame.let(select(wishes[old] & (place > barrier) & (place < own), place, own))
        places = {old: frame.let(select(place >= own, place + 1, place)) for old, place in places.items()} | {new: own}
    return tuple(places[axis] + 1 for axis in range(-rank, 0))


def without_gaps(frame: Frame, order: Order) -> Order:
    """That of a copy, in which a stretched axis is the innermost."""
    return _ranked(frame, order)


def in_c_order(frame: Frame, call: Call) -> Order:
    return c_order(len(types.shape_of(call.result.type)))


def like_operands(frame: Frame, call: Call) -> Order:
    return common_order(frame, operands(frame, call.arguments), len(types.shape_of(call.result.type)))


def like_first(frame: Frame, call: Call) -> Order:
    """As `np.empty_like` of the first argument."""
    given = operands(frame, call.arguments[:1])
    return without_gaps(frame, given[0][0]) if given else in_c_order(frame, call)


def as_first(frame: Frame, call: Call) -> Order:
    return operand(frame, call.arguments[0])[0]


def plain(frame: Frame, order: Order, shape: Shape) -> Order:
    """In one form, so that equal orders look equal."""
    is_stretched = [weight == ZERO and length != ONE for weight, length in zip(order, shape)]
    if any(weight.number is None for weight in order):
        return order
    weights = c_order(len(shape)) if is_c_order(order, shape) else _ranked(frame, order)
    return tuple(ZERO if stretched else weight for stretched, weight in zip(is_stretched, weights))


def _dense_strides(frame: Frame, shape: Shape, order: Order) -> Shape:
    weights = without_gaps(frame, order)
    return tuple(
        frame.let(product(frame.let(select(other < weight, length, ONE)) for other, length in zip(weights, shape)))
        for weight in weights
    )


def _numpy_strides(frame: Frame, value: Value) -> Shape:
    """In elements. Along an axis that a view reverses or thins out, the stride may be given as 0."""
    array, whole = frame.values[value], frame.values.get(frame.aliases.root(value))
    if isinstance(array, Stored) and array not in frame.orders:
        return array.strides
    if array is whole or not (isinstance(array, Stored) and isinstance(whole, Stored)):
        return _dense_strides(frame, array.shape, order_of(frame, array))
    axes = [*zip(whole.shape, whole.strides, _numpy_strides(frame, frame.aliases.root(value)))]
    return tuple(
        frame.let(sum((frame.let(select(own.equals(step) & (n > 1), wanted, ZERO)) for n, step, wanted in axes), ZERO))
        for own in array.strides
    )


def fortran_if_first_is(frame: Frame, call: Call) -> Order:
    """NumPy's order "A", for which the first argument must have no gaps."""
    order, shape = operand(frame, call.arguments[0])
    c = in_c_order(frame, call)
    if is_c_order(order, shape):
        return c

    def is_dense(weights: Order) -> Expr:
        found: Expr = TRUE
        for length, stride, wanted in zip(shape, strides, _dense_strides(frame, shape, weights)):
            found &= decided(frame, length <= 1) | decided(frame, stride.equals(wanted))
        return frame.let(found)

    strides, own = _numpy_strides(frame, call.arguments[0]), c_order(len(shape))
    is_fortran = frame.let(is_dense(own[::-1]) & ~is_dense(own) & (product(shape) > 0))
    return tuple(frame.let(select(is_fortran, reversed_, weight)) for reversed_, weight in zip(c[::-1], c))


def is_out_of_order(frame: Frame, array: Stored) -> Expr:
    found: Expr = FALSE
    order = frame.orders.get(array)
    if order is None or (is_c_order(order, array.shape) and arrays.is_dense(frame, array)):
        return found
    for first, second in itertools.combinations(zip(order, array.shape, array.strides), 2):
        if (matters := _moves(frame, *first[:2]) & _moves(frame, *second[:2])) != FALSE:
            wanted = decided(frame, first[0] > second[0])
            is_outer = decided(frame, _size(frame, first[2]) >= _size(frame, second[2]))
            found |= matters & ((wanted & ~is_outer) | (~wanted & is_outer))
    return found


def copy_in_order(frame: Frame, array: Stored, value: Value | None = None, is_object: bool = True) -> Stored:
    """A copy that lies as NumPy's would, if that is noted."""
    copy, order = frame.allocate(array.dtype, array.shape, value, is_object), frame.orders.get(array)
    if order is not None and not is_c_order(order, array.shape):
        copy = copy.view(array.shape, _dense_strides(frame, array.shape, order))
    arrays.fill(frame, copy, array)
    return copy


def needs_note(frame: Frame, value: Value) -> bool:
    """Whether its order is wanted, and its memory is not kept in that order."""
    is_wanted = value in frame.context.ordered and len(types.shape_of(value.type)) > 1
    return is_wanted and frame.aliases.group(value) not in frame.context.kept_in_order


def note_order(frame: Frame, call: Call, rule: Rule) -> None:
    """An array that cannot be copied later, when it is handed over, is put in order now."""
    result = call.result
    if result not in frame.context.ordered or len(types.shape_of(result.type)) < 2:
        return
    array, source = frame.values[result], frame.values.get(call.arguments[0])
    lies_right = call.effect is Effect.VIEW and isinstance(source, Stored) and source not in frame.orders
    if lies_right or array is source or not (call.effect is Effect.PURE or needs_note(frame, result)):
        return
    frame.orders.setdefault(array, plain(frame, rule(frame, call), array.shape))
    if not needs_note(frame, result):
        array = frame.stored(result)
        if is_out_of_order(frame, array) != FALSE:
            frame.values[result] = copy_in_order(frame, array, result, is_object=False)
        del frame.orders[array]
