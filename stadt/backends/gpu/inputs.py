"""Binds the inputs of fused code to variables of the loop IR, with the Python that reads each on the host."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from stadt.backends.loops.terms import INTEGER, ZERO, Expr, Pointer, Var, product
from stadt.backends.native.arrays import Stored
from stadt.backends.native.frame import Frame, known_as
from stadt.backends.native.unboxing import Input, Inputs, conditions_for_distinct_elements
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Array, Const, Record, Type

_TYPICAL_LENGTH = 64
_addresses = itertools.count(1 << 40, 1 << 40)


@dataclass(frozen=True)
class Example:
    """All that is looked at in an array."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int


def typical(type_: Array) -> Example:
    """Dense and apart from all others, for a listing of code that has no inputs at hand."""
    shape = tuple(n if isinstance(n, int) else _TYPICAL_LENGTH - n.less for n in type_.shape)
    strides = (product(map(ZERO.like, shape[k + 1 :])).number * type_.dtype.itemsize for k in range(len(shape)))
    return Example(shape, tuple(strides), next(_addresses))


class DeviceInputs(Inputs):
    def __init__(self, frame: Frame, written: set[Value]) -> None:
        super().__init__(frame, False, written)
        self.sources: dict[Var, str] = {}

    def _given(self, source: str, hint: str | None, example: int | None) -> Var:
        self.sources[variable := Var(INTEGER, hint)] = source
        self.frame.facts.declare(variable, example)
        return variable

    def on_host(self, source: str, type_: Type, hint: str | None, example: Any) -> Any:
        if isinstance(type_, Const):
            return known_as(type_.value)
        if isinstance(type_, Record):
            paths = [".start", ".stop", ".step"] if type_.cls is slice else [f"[{k}]" for k in range(len(type_.items))]
            parts = (example.start, example.stop, example.step) if type(example) is slice else example
            found = zip(paths, type_.items, parts or itertools.repeat(None))
            return tuple(self.on_host(source + path, item, hint, part) for path, item, part in found)
        if (dtype := types.dtype_of(type_)) == INTEGER:
            return self._given(f"int({source})", hint, None if example is None else int(example))
        self.sources[variable := Var(dtype, hint)] = source if dtype.kind == "f" else f"bool({source})"
        return variable

    def number_on_gpu(self, source: str, value: Value) -> Expr:
        """It is held in an array without axes, which nothing writes to."""
        self.sources[pointer := Pointer(types.dtype_of(value.type), value.name)] = source
        return pointer[0]

    def array_on_gpu(self, source: str, value: Value, example: Example) -> Stored:
        frame, type_, name = self.frame, value.type, value.name or "input"
        assert isinstance(type_, Array)
        lengths, in_bytes = (
            [self._given(f"{source}.{part}[{k}]", f"{name}_{part}{k}", n) for k, n in enumerate(getattr(example, part))]
            for part in ("shape", "strides")
        )
        for length in lengths:
            frame.facts.bound(length, [ZERO])
        is_given = value in frame.aliases.given
        shape = tuple(self._length(*axis, is_given) for axis in zip(lengths, type_.shape))
        strides, may_repeat = self._strides(shape, [*in_bytes], type_)
        if may_repeat and frame.aliases.group(value) in self.written:  # threads would race for an element
            for condition in conditions_for_distinct_elements(shape, strides):
                self.require(condition)
        self.sources[pointer := Pointer(type_.dtype, value.name, frame.region_of(value))] = source
        array = Stored(pointer, shape, strides)
        self.arrays.append(Input(value, array, self._given(f"{source}.data.ptr", f"{name}_at", example.address)))
        return array
