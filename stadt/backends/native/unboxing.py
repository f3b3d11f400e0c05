"""Reads Python objects in a kernel: its inputs, and what its calls to Python return."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.backends.loops.complexes import from_parts
from stadt.backends.loops.statements import Fail
from stadt.backends.loops.terms import (
    ADDRESS,
    BYTE,
    FLOAT,
    INT32,
    INTEGER,
    ONE,
    TRUE,
    ZERO,
    Expr,
    Num,
    Op,
    Pointer,
    binary,
    converted,
    select,
    unary,
)
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import SMALL, Shape, Stored
from stadt.backends.native.big_integers import LARGEST_INTEGER, is_large, standing_for
from stadt.backends.native.boxing import call_python
from stadt.backends.native.crossing import classes_of, has_varying_class, is_representable
from stadt.backends.native.frame import MISSED, OUTSIDE, Frame, Handle, known_as
from stadt.backends.native.ranges import Steps
from stadt.backends.native.registry import constant_of
from stadt.backends.native.support import interpreter as api
from stadt.backends.native.support.procedures import symbol, word
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Array, Const, Record, Scalar, Type
from stadt.runtime.memory import address

_KIND = 8 * api.HEAD + 8  # the position of this byte in a dtype


def _range_parts(items: range) -> tuple[int, int, int]:
    return items.start, items.step, max(-((items.start - items.stop) // items.step), 0)


_TAKERS: dict[Any, Callable[[Any], Any]] = {slice: operator.attrgetter("start", "stop", "step"), range: _range_parts}


def unfit() -> StadtError:
    return StadtError(
        "native code cannot hold a value here, such as a huge int or an unaligned array", 'Pass backend="numpy".'
    )


class _Reader:
    """Reads what a call to Python returned. Its arrays are copied, since nothing is known of their memory."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def require(self, condition: Expr) -> None:
        self.frame.fail_if(~condition, unfit)

    def integer(self, found: Expr, hint: str | None, example: Any) -> Expr:
        return self.frame.evaluate(found, hint)

    def may_be_big(self, value: Value, example: Any) -> bool:
        return types.class_of(value.type) is not range

    def bind(self, value: Value, reference: Expr, example: Any = None) -> None:
        frame = self.frame
        if not is_representable(value.type):
            frame.values[value] = Handle(frame.evaluate(reference, value.name))
            return
        frame.values[value] = self.read(frame.pointer(reference, ADDRESS), value.type, value, example)
        if has_varying_class(value.type):
            index: Expr = ZERO
            for position, cls in list(enumerate(classes_of(value.type)))[1:]:
                index = select(
                    word(frame.pointer(reference), api.HEAD - 1).equals(frame.held(cls)), Num(position), index
                )
            frame.classes[value] = frame.evaluate(index)

    def read(self, found: Pointer, type_: Type, value: Value, example: Any) -> Any:
        if isinstance(type_, (Const, types.Never)):
            return known_as(type_.value) if isinstance(type_, Const) else None
        if isinstance(type_, Record) and constant_of(type_) is not NotImplemented:
            return tuple(self.read(found, item, value, None) for item in type_.items)
        if isinstance(type_, Scalar):
            return self._scalar(found, type_, value, example)
        self._require_class(found, [types.class_of(type_)])
        if isinstance(type_, Array):
            return self.array(found, type_, value, example)
        taker = _TAKERS.get(types.class_of(type_))
        items = type_.items if isinstance(type_, Record) else [types.INT] * 3
        source = self.frame.pointer(call_python(self.frame, taker, [found])) if taker else found
        examples = [None] * len(items) if example is None else taker(example) if taker else example
        self.require(word(source, api.HEAD, INTEGER).equals(len(items)))
        parts = [
            self.read(self.frame.pointer(word(source, api.TUPLE_ITEMS + k), ADDRESS), item, value, examples[k])
            for k, item in enumerate(items)
        ]
        return tuple(parts) if isinstance(type_, Record) else self._steps(*parts)

    def _steps(self, start: Expr, step: Expr, count: Expr) -> Steps:
        for sign in (1, -1):
            if self.frame.facts.example(step) == sign and self.frame.facts.assume(step.equals(sign)):
                last = start + (count - 1) * sign
                return Steps(start, Num(sign), count, (start, last) if sign > 0 else (last, start))
        return Steps(start, step, count)

    def _require_class(self, found: Pointer, classes: Sequence[Any]) -> None:
        matches: Expr = ~TRUE
        for cls in classes:
            matches |= word(found, api.HEAD - 1).equals(
                symbol("numpy.ndarray") if cls is np.ndarray else self.frame.held(cls)
            )
        self.require(matches)

    def _scalar(self, found: Pointer, type_: Scalar, value: Value, example: Any) -> Expr:
        frame, dtype, hint = self.frame, types.dtype_of(type_), value.name
        self._require_class(found, classes_of(type_))
        if dtype.kind in "fc":
            readers = (
                ["PyFloat_AsDouble"] if dtype.kind == "f" else ["PyComplex_RealAsDouble", "PyComplex_ImagAsDouble"]
            )
            parts = [frame.call(reader, found, returns=FLOAT, hint=hint) for reader in readers]
            number = from_parts(*parts) if dtype.kind == "c" else parts[0]
            if int in type_.classes:
                self.require(frame.call("PyErr_Occurred").equals(0))
            return frame.let(converted(number, dtype), hint)
        if dtype.kind == "b":
            return frame.evaluate(frame.call("PyObject_IsTrue", found, returns=INT32).differs(0), hint)
        overflow = frame.pointer(Op("local", ADDRESS, Num(8)), INT32)
        number = frame.call("PyLong_AsLongLongAndOverflow", found, overflow, returns=INTEGER)
        if self.may_be_big(value, example):
            return self._any_integer(found, type_, number, frame.evaluate(overflow[0]), hint)
        self.require(overflow[0].equals(0) & (number < LARGEST_INTEGER) & (number > -LARGEST_INTEGER))
        whole = self.integer(number, hint, None if example is None else int(example))
        return frame.let(converted(whole, dtype), hint)

    def _any_integer(self, found: Pointer, type_: Scalar, number: Expr, overflow: Expr, hint: str | None) -> Expr:
        """`overflow` has the sign of an int that does not fit `number`."""
        if type_.classes != {int}:
            self.require(overflow.equals(0))
            return self.frame.let(converted(number, types.dtype_of(type_)), hint)
        is_negative = select(overflow.equals(0), number < 0, overflow < 0)
        result = self.frame.evaluate(
            select(overflow.differs(0) | is_large(number), standing_for(found, is_negative), number), hint
        )
        self.frame.big.add(result)
        return result

    def _header(self, found: Pointer, type_: Array, hint: str | None, example: Any) -> tuple[list[Expr], list[Expr]]:
        """The lengths, and the strides in bytes."""
        frame, dtype, rank = self.frame, self.frame.pointer(word(found, api.DESCRIPTOR), BYTE), len(type_.shape)
        is_aligned = (word(found, api.FLAGS, INT32) & api.ALIGNED).differs(0)
        has_dtype = dtype[_KIND].equals(ord(type_.dtype.kind)) & word(dtype, api.ITEM_SIZE, INTEGER).equals(
            type_.dtype.itemsize
        )
        self.require(word(found, api.RANK, INT32).equals(rank) & is_aligned & has_dtype)
        rows = []
        for position, name in ((api.SHAPE, "shape"), (api.STRIDES, "strides")):
            numbers, known = frame.pointer(word(found, position)), getattr(example, name, [None] * rank)
            rows.append([self.integer(numbers[k], f"{hint or 'input'}_{name}{k}", known[k]) for k in range(rank)])
        for stride in rows[1] if type_.dtype.alignment < type_.dtype.itemsize else ():
            self.require((stride & (type_.dtype.itemsize - 1)).equals(0))
        for length in rows[0]:
            frame.facts.bound(length, [ZERO])
        return rows[0], rows[1]

    def _known_length(self, length: Expr, dimension: types.Dimension) -> Expr:
        known = Num(dimension) if isinstance(dimension, int) else self.frame.lengths.get(dimension, length)
        self.require(length.equals(known))
        return known

    def _in_elements(self, stride: Expr, type_: Array) -> Expr:
        return self.frame.let(binary("floordiv", stride, type_.dtype.itemsize))

    def _as_given(self, found: Pointer, type_: Array, hint: str | None) -> Stored:
        lengths, strides = self._header(found, type_, hint, None)
        shape = tuple(map(self._known_length, lengths, type_.shape))
        self.frame.assign(data := Pointer(type_.dtype), word(found, api.DATA))
        return Stored(data, shape, tuple(self._in_elements(s, type_) for s in strides))

    def copy(self, found: Pointer, type_: Type, value: Value, target: Stored) -> None:
        if not isinstance(type_, Array):
            return arrays.fill(self.frame, target, self.read(found, type_, value, None))
        self._require_class(found, [np.ndarray])
        given = self._as_given(found, type_, value.name)
        for length, wanted in zip(given.shape, target.shape, strict=True):
            self.require(length.equals(wanted))
        return arrays.fill(self.frame, target, given.view(target.shape, given.strides))

    def array(self, found: Pointer, type_: Array, value: Value, example: Any) -> Stored:
        frame = self.frame
        shape = (given := self._as_given(found, type_, value.name)).shape
        if is_ordered := value in frame.context.ordered and len(shape) > 1:
            frame.orders[given] = orders.order_of_strides(frame, given)
        if is_ordered and frame.aliases.group(value) in frame.context.kept_in_order:
            return orders.copy_in_order(frame, given, value, is_object=value.type is not type_)
        result = frame.allocate(type_.dtype, shape, value, is_object=value.type is not type_)
        arrays.fill(frame, result, given)
        frame.orders.update({result: frame.orders[given]} if is_ordered else {})
        return result


def receive_result(frame: Frame, value: Value, reference: Expr) -> None:
    _Reader(frame).bind(value, reference)


def receive_into(frame: Frame, value: Value, reference: Expr, target: Stored | tuple[Stored, ...]) -> None:
    reader, found = _Reader(frame), frame.pointer(reference, ADDRESS)
    if isinstance(target, Stored):
        return reader.copy(found, value.type, value, target)
    assert isinstance(value.type, Record)
    for position, (type_, part) in enumerate(zip(value.type.items, target), api.TUPLE_ITEMS):
        reader.copy(frame.pointer(word(found, position), ADDRESS), type_, value, part)
    return None


def conditions_for_distinct_elements(shape: Shape, strides: Shape) -> list[Expr]:
    spans = [(unary("abs", stride), length) for length, stride in zip(shape, strides) if length != ONE]
    return [outer >= inner * length for (outer, _), (inner, length) in itertools.pairwise([*spans, (ONE, ONE)])]


@dataclass(frozen=True)
class Input:
    value: Value
    array: Stored
    start: Expr  # its address, as an invariant


class Inputs(_Reader):
    """Reads a kernel's inputs in its prologue. What is usual about their examples is assumed."""

    def __init__(self, frame: Frame, fixes_sizes: bool, written: set[Value], takes_big: bool = False) -> None:
        super().__init__(frame)
        self.fixes_sizes, self.written, self.takes_big = fixes_sizes, written, takes_big
        self.arrays: list[Input] = []
        self.seen: dict[types.Dimension, Expr] = {}

    def require(self, condition: Expr) -> None:
        if condition != TRUE:
            self.frame.add(Fail(~condition, MISSED))

    def integer(self, found: Expr, hint: str | None, example: Any) -> Expr:
        variable = self.frame.evaluate(found, hint)
        self.frame.facts.declare(variable, example)
        return variable

    def may_be_big(self, value: Value, example: Any) -> bool:
        is_int = self.takes_big and types.class_of(value.type) is int
        return is_int and (example is None or abs(example) >= LARGEST_INTEGER)

    def _length(self, length: Expr, dimension: types.Dimension, is_given: bool) -> Expr:
        """Only an array that `is_given` must match its type. Another may stand in for one from a branch not taken."""
        facts, lengths = self.frame.facts, self.frame.lengths
        example, earlier = facts.example(length), self.seen.setdefault(dimension, length)
        if isinstance(dimension, int):
            return self._known_length(length, dimension)
        if self.fixes_sizes and example is not None and example <= SMALL and facts.assume(length.equals(example)):
            length = Num(example)
        elif facts.assume(length.equals(earlier)):
            length = earlier
        return lengths.setdefault(dimension, self._known_length(length, dimension)) if is_given else length

    def _assume_all(self, conditions: Sequence[Expr]) -> bool:
        facts = self.frame.facts
        return all(map(facts.example, conditions)) and all(map(facts.assume, conditions))

    def _strides(self, shape: Shape, in_bytes: list[Expr], type_: Array) -> tuple[Shape, bool]:
        """With whether two indices may name one element."""
        size, long = type_.dtype.itemsize, [k for k, length in enumerate(shape) if length != ONE]
        for dense in (arrays.dense_strides(shape), arrays.dense_strides(shape[::-1])[::-1]):
            if self._assume_all([in_bytes[k].equals(dense[k] * size) for k in long]):
                return dense, False
        strides = tuple(ONE if self._assume_all([s.equals(size)]) else self._in_elements(s, type_) for s in in_bytes)
        return strides, not self._assume_all(conditions_for_distinct_elements(shape, strides))

    def array(self, found: Pointer, type_: Array, value: Value, example: Any) -> Stored:
        frame = self.frame
        lengths, in_bytes = self._header(found, type_, value.name, example)
        is_given = value in frame.aliases.given and value.type is type_
        shape = tuple(self._length(*axis, is_given) for axis in zip(lengths, type_.shape))
        strides, is_tangled = self._strides(shape, in_bytes, type_)
        pointer = Pointer(type_.dtype, value.name, frame.region_of(value))
        pointer.is_tangled = is_tangled
        frame.assign(pointer, word(found, api.DATA))
        writable = frame.evaluate((word(found, api.FLAGS, INT32) & api.WRITEABLE).differs(0), "writable")
        frame.facts.declare(writable, example if example is None else example.flags.writeable)
        is_writable = frame.aliases.group(value) in self.written and frame.facts.assume(writable)
        array = Stored(pointer, shape, strides, ZERO, found, TRUE if is_writable else writable)
        start = self.integer(
            converted(pointer, INTEGER), f"{value.name or 'input'}_at", None if example is None else address(example)
        )
        self.arrays.append(Input(value, array, start))
        return array

    def _extent(self, found: Input) -> tuple[Expr, Expr]:
        low, high, size = found.start, found.start, found.array.dtype.itemsize
        for length, stride in zip(found.array.shape, found.array.strides):
            reach = (length - 1) * stride * size
            is_known = stride.number is not None or arrays.is_dense(self.frame, found.array)
            low += ZERO if is_known else self.frame.let(binary("min", reach, 0))
            high += reach if is_known else self.frame.let(binary("max", reach, 0))
        return low, high + size

    def separate(self, may_part: bool) -> None:
        """Assume that no array that is written shares memory with another input, if none does."""
        frame, group, tests = self.frame, self.frame.aliases.group, []
        for a, b in itertools.combinations(self.arrays, 2):
            groups = {group(a.value), group(b.value)}
            if (
                a.array.pointer.region == b.array.pointer.region == OUTSIDE
                and len(groups) > 1
                and groups & self.written
            ):
                (a_low, a_high), (b_low, b_high) = self._extent(a), self._extent(b)
                tests.append((a_high <= b_low) | (b_high <= a_low))
        frame.inputs_are_apart = may_part and self._assume_all(tests)
        for found in self.arrays:
            found.array.pointer.region = frame.region_of(found.value)
            if found.array.pointer.is_tangled:
                frame.tangled.add(found.array.pointer.region)
