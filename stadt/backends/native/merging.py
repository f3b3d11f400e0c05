"""Values that meet after a branch, or go round a loop.

Only the parts that differ get variables, so a carried array keeps its known shape and strides. For a
loop that is a guess, and the kernel is lowered again if it proves wrong. A small array is copied into
a place of its own, and so can live in registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from stadt.backends.loops.terms import INTEGER, ZERO, Expr, Num, Pointer, Var, select
from stadt.backends.loops.writer import Scope
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Order, Stored, Tensor
from stadt.backends.native.big_integers import keep_for_next_step
from stadt.backends.native.crossing import OWNER, SHAPE, bind, has_varying_class, part_dtypes, parts_of
from stadt.backends.native.frame import Frame
from stadt.ir.nodes import Value
from stadt.ir.types import Array

Doubts = set[tuple[Value, int]]  # the parts of carried arrays that are known to change
_GAPS = -1  # as a part: the array is not always dense
_ORDER = -2  # and NumPy would not always give it the same order in memory
_BIG = -3  # and downwards, for each part of a value that is no array: it may be a big int


def _zeros(value: Value) -> list[Expr]:
    return [Num(0, dtype) for dtype in [*part_dtypes(value.type), *[INTEGER] * has_varying_class(value.type)]]


def _variable(frame: Frame, value: Value, position: int, part: Expr) -> Var:
    if isinstance(value.type, Array) and position == 0:
        pointer = frame.new_pointer(value)
        pointer.is_mutable = True
        return pointer
    return Var(part.dtype, value.name if position == 0 else None, is_mutable=True)


def _rank(value: Value) -> int:
    return len(value.type.shape) if isinstance(value.type, Array) else 0


def _is_dense(frame: Frame, value: Value, parts: Sequence[Expr]) -> bool:
    shape, strides = tuple(parts[SHAPE : SHAPE + _rank(value)]), tuple(parts[SHAPE + _rank(value) :])
    return isinstance(parts[0], Pointer) and arrays.is_dense(frame, Stored(parts[0], shape, strides))


class _Merged:
    """The parts of a merged value: a variable where `varies` says so, and otherwise what `first` has."""

    def __init__(self, frame: Frame, value: Value, first: list[Expr], varies: list[bool], is_dense: bool) -> None:
        self.frame, self.value, self.is_dense = frame, value, is_dense
        self.count = SHAPE + _rank(value) if is_dense else len(first)  # dense strides follow from the shape
        self.variables = {k: _variable(frame, value, k, first[k]) for k in range(self.count) if varies[k]}
        self.parts = [self.variables.get(k, part) for k, part in enumerate(first[: self.count])]
        self.parts += arrays.dense_strides(self.parts[SHAPE:]) if is_dense else ()
        for length in self.parts[SHAPE : SHAPE + _rank(value)]:
            frame.facts.bound(length, [ZERO])

    def moves(self, arrival: list[Expr]) -> list[tuple[Var, Expr]]:
        if isinstance(pointer := self.variables.get(0), Pointer):
            if not isinstance(arrival[0], Pointer) or arrival[0] in self.frame.nullable:
                self.frame.nullable.add(pointer)
            pointer.arrivals += [arrival[0]] if isinstance(arrival[0], Pointer) else []
            self.frame.arrived.update(pointer.arrivals)
        self.frame.big.update(variable for k, variable in self.variables.items() if arrival[k] in self.frame.big)
        return [(variable, arrival[k]) for k, variable in self.variables.items()]


def _move(frame: Frame, pairs: Sequence[tuple[Var, Expr]]) -> None:
    frame.move([target for target, _ in pairs], [value for _, value in pairs])


def _small_shape(frame: Frame, merged: Value, arrivals: Sequence[Value]) -> arrays.Shape | None:
    """The shape, if the arrivals are small arrays that may be copied, and all have it."""
    if not isinstance(merged.type, Array) or not frame.context.is_value(merged):
        return None
    shapes = {tuple(map(frame.facts.normal, frame.values[v].shape)) for v in arrivals if not v.is_undefined}
    return next((shape for shape in shapes if len(shapes) == 1 and arrays.is_small(shape)), None)


def _own_place(frame: Frame, merged: Value, shape: arrays.Shape) -> Stored:
    assert isinstance(merged.type, Array)
    place = frame.allocate(merged.type.dtype, shape)
    place.pointer.hint, place.pointer.is_transient = merged.name, True
    return place


def merge_branches(frame: Frame, result: Value, arms: Sequence[tuple[Scope, Value]], first_inside: int) -> None:
    """Variables from `first_inside` on are defined in one of the arms."""
    if shape := _small_shape(frame, result, [value for _, value in arms]):
        frame.values[result] = place = _own_place(frame, result, shape)
        for scope, value in arms:
            with frame.inside(scope):
                arrays.fill(frame, place, ZERO if value.is_undefined else frame.values[value])
        return
    sides: list[list[Expr] | None] = []
    for scope, value in arms:
        with frame.inside(scope):
            sides.append(None if value.is_undefined else parts_of(frame, value, result))
    given = [side for side in sides if side is not None] or [_zeros(result)]

    def is_known(parts: Sequence[Expr]) -> bool:
        is_outer = all(v.serial < first_inside or v in frame.facts.invariants for v in parts[0].variables)
        is_integer = parts[0].dtype == INTEGER and isinstance(result.type, Array)
        return is_outer and (parts[0] == parts[-1] or (is_integer and frame.facts.normal(parts[0] - parts[-1]) == ZERO))

    varies = [not is_known(parts) for parts in zip(*given)]
    if isinstance(result.type, Array):
        varies[0] |= not isinstance(given[0][0], Pointer)
    is_dense = isinstance(result.type, Array) and all(_is_dense(frame, result, side) for side in given)
    merged = _Merged(frame, result, given[0], varies, is_dense)
    for (scope, _), side in zip(arms, sides):
        with frame.inside(scope):
            _move(frame, merged.moves(side or _zeros(result)))
    bind(frame, result, merged.parts)


def _order_of(frame: Frame, value: Value) -> Order:
    return orders.plain(frame, *orders.operand(frame, value))


def merge_orders(frame: Frame, result: Value, arms: Sequence[tuple[Scope, Value]]) -> None:
    found: list[tuple[Scope, Order]] = []
    for scope, value in arms if orders.needs_note(frame, result) else ():
        with frame.inside(scope):
            found.append((scope, orders.c_order(_rank(result)) if value.is_undefined else _order_of(frame, value)))
    given = [order for (_, order), (_, value) in zip(found, arms) if not value.is_undefined]
    if given and given[0] == given[-1] and all(weight.number is not None for weight in given[0]):
        frame.orders[frame.values[result]] = given[0]
    elif given:
        frame.orders[frame.values[result]] = weights = tuple(Var(INTEGER, is_mutable=True) for _ in given[0])
        for scope, order in found:
            with frame.inside(scope):
                frame.move(weights, order)


def choose(frame: Frame, result: Value, condition: Expr, then: Value, otherwise: Value) -> None:
    """For scalars from arms that do nothing."""
    pairs = zip(parts_of(frame, then, result), parts_of(frame, otherwise, result))
    bind(frame, result, [frame.let(select(condition, a, b), result.name) for a, b in pairs])


class Carried:
    """What a loop carries. It is made before the loop, and gives each value its initial parts."""

    def __init__(
        self, frame: Frame, parameters: Sequence[Value], initial: Sequence[Value], doubts: Doubts, sums: Sequence[Value]
    ) -> None:
        """`sums` are ints that may grow without bound."""
        self.frame, self.parameters, self.doubts = frame, parameters, doubts
        doubts.update((parameter, _BIG) for parameter in sums)
        self.places = [self._enter(parameter, start) for parameter, start in zip(parameters, initial)]
        self.orders = {
            p: self._first_order(p, start) for p, start in zip(parameters, initial) if orders.needs_note(frame, p)
        }

    def _first_order(self, parameter: Value, start: Value) -> Order:
        order = orders.c_order(_rank(parameter)) if start.is_undefined else _order_of(self.frame, start)
        is_varying = (parameter, _ORDER) in self.doubts
        return tuple(self.frame.evaluate(weight, is_mutable=True) for weight in order) if is_varying else order

    def _order_moves(self, parameter: Value, end: Value) -> list[tuple[Var, Expr]]:
        pairs = list(zip(self.orders[parameter], _order_of(self.frame, end)))
        if (parameter, _ORDER) in self.doubts:
            return [(weight, new) for weight, new in pairs if isinstance(weight, Var)]
        self.doubts.update((parameter, _ORDER) for weight, new in pairs if weight != new)
        return []

    def _enter(self, parameter: Value, start: Value) -> Stored | _Merged:
        frame, lengths = self.frame, range(SHAPE, SHAPE + _rank(parameter))
        shape = _small_shape(frame, parameter, [start])
        if shape is not None and not any((parameter, k) in self.doubts for k in lengths):
            arrays.fill(frame, place := _own_place(frame, parameter, shape), frame.get(start))
            return place
        parts = _zeros(parameter) if start.is_undefined else parts_of(frame, start, parameter)
        is_array = isinstance(parameter.type, Array)
        varies = [not is_array or k == 0 or (parameter, k) in self.doubts for k in range(len(parts))]
        if is_array:
            varies[OWNER] = frame.aliases.group(parameter) in frame.context.exposed
        is_dense = is_array and (parameter, _GAPS) not in self.doubts and _is_dense(frame, parameter, parts)
        merged = _Merged(frame, parameter, parts, varies, is_dense)
        frame.big.update(variable for k, variable in merged.variables.items() if (parameter, _BIG - k) in self.doubts)
        _move(frame, merged.moves(parts))
        return merged

    @property
    def pointers(self) -> list[Pointer]:
        return [
            p.parts[0] for p in self.places if isinstance(p, _Merged) and p.parts and isinstance(p.parts[0], Pointer)
        ]

    def bind(self, values: Sequence[Value]) -> None:
        for value, parameter, place in zip(values, self.parameters, self.places):
            if isinstance(place, Stored):
                self.frame.values[value] = place
            else:
                bind(self.frame, value, place.parts)
            if parameter in self.orders:
                self.frame.orders[self.frame.values[value]] = self.orders[parameter]

    def _doubt(self, parameter: Value, assumed: Sequence[Expr], found: Sequence[Expr], first: int) -> None:
        for position, (a, b) in enumerate(zip(assumed, found), first):
            if a != b and not (a.dtype == INTEGER and self.frame.facts.are_equal(a, b)):
                self.doubts.add((parameter, position))

    def go_round(self, ends: Sequence[Value]) -> None:
        """Everything is read before anything is overwritten."""
        frame, moves, copies = self.frame, list[tuple[Var, Expr]](), list[tuple[Stored, Stored]]()
        for parameter, place, end in zip(self.parameters, self.places, ends):
            if end.is_undefined:
                continue
            moves += self._order_moves(parameter, end) if parameter in self.orders else []
            if isinstance(place, Stored):
                source: Tensor = frame.get(end)
                self._doubt(parameter, place.shape, source.shape, SHAPE)
                copies.append((place, frame.store(source)))
                continue
            parts = parts_of(frame, end, parameter)
            fixed = [parts[k] if k in place.variables else part for k, part in enumerate(place.parts[: place.count])]
            self._doubt(parameter, fixed, parts, 0)
            if place.is_dense and not _is_dense(frame, parameter, parts):
                self.doubts.add((parameter, _GAPS))
            self.doubts.update((parameter, _BIG - k) for k in place.variables if parts[k] in frame.big)
            moves += place.moves(parts)
        for place, copy in copies:
            arrays.fill(frame, place, copy)
        keep_for_next_step(frame, [new for old, new in moves if new != old])
        _move(frame, moves)
