"""Turns a run of operations into the source of one kernel.

A kernel returns 0, or the number of the check that failed. Its results, or that check's numbers, are
written to a report. A stack is a linked list in the call's arena, known by the address of its top.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stadt.backends.native import operations, scalars
from stadt.backends.native.arrays import Steps, Stored, pointer_to
from stadt.backends.native.crossing import classes_of, from_parts, has_varying_class, part_dtypes, to_parts
from stadt.backends.native.frame import MEMORY, SCRATCH, Context, Frame
from stadt.backends.native.raising import explaining, raise_in
from stadt.backends.native.scalars import BOOLEAN, LARGEST_INTEGER, converted, dtype_of
from stadt.backends.native.subscripts import WRITES
from stadt.backends.native.terms import FALSE, ONE, TRUE, ZERO, Expr, binary, call, expr, select
from stadt.backends.native.writer import INTEGER, REPORT, SUPPORT, Failure, storage
from stadt.backends.printing import to_source
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import UNDEFINED, Block, Call, Effect, If, Loop, Operation, Value
from stadt.ir.traverse import free_values
from stadt.ir.types import Array
from stadt.runtime.shadows import pop, push

_HEADER = "import math\nimport numpy as np\ndef kernel(): pass"


@dataclass(frozen=True)
class KernelSource:
    text: str
    signature: tuple[tuple[str, int | None], ...]  # each parameter's dtype and, for an array, its rank
    failures: tuple[Failure, ...]
    first_result: int  # the slot of the report where the results begin
    codes: str  # of the results, for `struct`


def is_stack(value: Value) -> bool:
    return types.class_of(value.type) is list


def _misaligned() -> BaseException:
    return StadtError(
        "an array's strides are not whole elements, which native code cannot follow", "Pass a copy of it."
    )


class _Lowering(Frame):
    uneven = FALSE  # whether any input has strides that are not whole elements

    def class_index(self, value: Value, merged: types.Type) -> Expr:
        """Which of the classes of `merged` this value has. Arithmetic on a mixture counts as its widest."""
        wanted = classes_of(merged)
        own = [wanted[0]] if value.is_undefined else classes_of(types.widen(value.type))
        index = expr(wanted.index(own[-1]))
        for position, cls in enumerate(own[:-1] if value in self.classes else ()):
            index = select(self.classes[value].equals(position), wanted.index(cls), index)
        return index

    def parts(self, value: Value, merged: types.Type) -> list[Expr]:
        found = to_parts(None if value.is_undefined else self.concrete(value), value.type, merged)
        return [*found, self.class_index(value, merged)] if has_varying_class(merged) else found

    def variables(self, value: Value) -> list[Expr]:
        hint = value.name if isinstance(value.type, types.Scalar) else value.name and f"{value.name}_at"
        return [self.writer.new(hint) for _ in range(len(part_dtypes(value.type)) + has_varying_class(value.type))]

    def bind(self, value: Value, variables: Sequence[Expr]) -> None:
        self.values[value] = from_parts(self.writer, iter(variables), value.type, value.name)
        if has_varying_class(value.type):
            self.classes[value] = variables[-1]

    def move(self, merged: Sequence[Value], variables: Sequence[list[Expr]], arrivals: Sequence[Value]) -> None:
        parts = [part for value, arrival in zip(merged, arrivals) for part in self.parts(arrival, value.type)]
        self.writer.assign([variable for group in variables for variable in group], parts)

    def run(self, block: Sequence[Operation]) -> None:
        for operation in block:
            self.writer.location = operation.location
            if isinstance(operation, Call):
                self._call(operation)
                continue
            self.settle(operation, set(free_values((operation,))))
            outer, self.pending = self.pending, {}
            if isinstance(operation, If):
                self._if(operation)
            else:
                assert isinstance(operation, Loop)
                self._loop(operation)
            self.pending = outer

    def _call(self, operation: Call) -> None:
        if operation.function is push:
            self._push(*operation.arguments)
        elif operation.function is pop:
            self._pop(operation.arguments[0], operation.results)
        else:
            if operation.effect is Effect.WRITE and operation.function not in WRITES:
                self.settle(operation, set())
            lower = operations.lowering_for(operation)
            assert lower is not None
            if (found := lower(self, operation)) is not None:
                self.values[operation.result] = found

    def _push(self, stack: Value, *values: Value) -> None:
        writer, top = self.writer, self.values[stack]
        numbers = [(top, INTEGER)]
        for value in values:
            numbers += zip(to_parts(self.concrete(value), value.type, value.type), part_dtypes(value.type))
        record = writer.evaluate(call("allocate", MEMORY, 8 * len(numbers) - 8), "record")
        for position, (number, dtype) in enumerate(numbers, -1):  # the link goes where an array's size would
            writer.assign(writer.slot(record, position, dtype), converted(number, dtype, storage(dtype)))
        writer.assign(top, record)

    def _pop(self, stack: Value, results: Sequence[Value]) -> None:
        writer, position = self.writer, 0
        record = writer.evaluate(self.values[stack], "record")
        writer.assign(self.values[stack], writer.slot(record, -1, INTEGER))
        for value in results:
            dtypes = part_dtypes(value.type)
            slots = (converted(writer.slot(record, k, d), storage(d), d) for k, d in enumerate(dtypes, position))
            numbers = [writer.evaluate(slot, value.name if len(dtypes) == 1 else None) for slot in slots]
            found = from_parts(writer, iter(numbers), value.type, value.name)
            self.values[value] = replace(found, owner=ZERO) if isinstance(found, Stored) else found
            position += len(dtypes)

    def _truth(self, value: Value) -> Expr:
        return converted(self.get(value), dtype_of(value.type), BOOLEAN)

    def _if(self, region: If) -> None:
        variables, condition = ([self.variables(result) for result in region.results], self._truth(region.condition))
        bodies = []
        for block in (region.then, region.otherwise):
            self.pending = {}
            with self.writer.block() as body:
                if raising := raise_in(block):
                    inputs = free_values(block.operations)
                    self.writer.location = raising.location
                    self.writer.fail(explaining(block, inputs), *((self.get(v), dtype_of(v.type)) for v in inputs))
                    self.move(region.results, variables, [UNDEFINED] * len(variables))
                else:
                    self.run(block.operations)
                    self.move(region.results, variables, block.yields)
            bodies.append(body)
        self.writer.location = region.location
        self.writer.add(ast.If(condition.node, bodies[0] or [ast.Pass()], bodies[1]))
        for result, group in zip(region.results, variables):
            self.bind(result, group)

    def _loop(self, loop: Loop) -> None:
        writer, (item, *carried) = self.writer, loop.body.parameters
        variables = [self.variables(value) for value in carried]
        self.move(carried, variables, loop.initial)
        steps: Steps | None = self.get(loop.iterable) if loop.iterable else None
        counts_up = steps is not None and steps.step == ONE
        counter, held = writer.new(item.name if counts_up else "count"), len(self.carried)
        with writer.block() as body:
            for value, group in zip(carried, variables):
                self.bind(value, group)
            self.carried += [value for value in carried if isinstance(value.type, Array)]
            if steps is not None:
                self.values[item] = counter if counts_up else writer.let(steps.start + counter * steps.step, item.name)
            self._iteration(loop.body, variables)
        del self.carried[held:]
        writer.location = loop.location
        if steps is None:
            writer.add(ast.While(TRUE.node, body, []))
        else:
            bounds = (steps.start, steps.start + steps.length) if counts_up else (steps.length,)
            writer.add(ast.For(counter.node, call("range", *bounds).node, body or [ast.Pass()], []))
        for result, group in zip(loop.results, variables):
            self.bind(result, group)

    def _iteration(self, body: Block, variables: list[list[Expr]]) -> None:
        writer = self.writer
        self.run(body.operations)
        stop = self._truth(body.yields[0])
        stop = stop if stop.number is not None else writer.evaluate(stop, "stop")
        for end in body.yields[1:]:
            source = self.aliases.order.definition.get(end)
            counts = isinstance(source, Call) and any(
                value.is_constant and value.constant in (1, -1) for value in source.arguments
            )
            if types.class_of(end.type) is int and isinstance(source, Call) and not counts:
                writer.fail_if(call("abs", self.get(end)) > LARGEST_INTEGER, scalars.beyond_machine_numbers)
        self.move(body.parameters[1:], variables, body.yields[1:])
        if stop != FALSE:
            writer.add(ast.If(stop.node, [ast.Break()], []))

    def receive(self, value: Value, number: int) -> list[tuple[Expr, tuple[str, int | None]]]:
        """Bind an input, and return the parameters that carry it."""
        writer = self.writer
        if is_stack(value):
            self.values[value] = writer.new(value.name)
            return [(self.values[value], ("int64", None))]
        if not isinstance(value.type, Array):
            variables = self.variables(value)
            self.bind(value, variables)
            return [(v, (dtype.name, None)) for v, dtype in zip(variables, [*part_dtypes(value.type), INTEGER])]
        dtype, static = value.type.dtype, value.type.shape
        array, writable = writer.new(f"{value.name or 'input'}_array"), writer.new("writable")
        shape, strides, uneven = [], [], FALSE
        for axis, length in enumerate(static):
            in_bytes = writer.let(array.attribute("strides")[axis])
            shape.append(
                expr(length) if isinstance(length, int) else writer.let(array.attribute("shape")[axis], "length")
            )
            strides.append(writer.let(in_bytes // dtype.itemsize, "stride"))
            uneven |= binary(ast.Mod, in_bytes, dtype.itemsize).differs(0)
        self.uneven |= uneven
        data = writer.evaluate(pointer_to(call("address_of", array), dtype), value.name)
        self.values[value] = Stored(dtype, tuple(shape), static, data, ZERO, tuple(strides), expr(-number), writable)
        return [(array, (dtype.name, len(static))), (writable, ("bool", None))]


def lower_kernel(
    run: Sequence[Operation], inputs: Sequence[Value], outputs: Sequence[Value], context: Context
) -> KernelSource:
    lowering = _Lowering(context)
    writer = lowering.writer
    writer.location = run[0].location
    parameters = [(variable, ("int64", None)) for variable in (REPORT, SCRATCH, MEMORY)]
    parameters += [parameter for k, value in enumerate(inputs, 1) for parameter in lowering.receive(value, k)]  # type: ignore[misc]
    writer.fail_if(lowering.uneven, _misaligned)
    lowering.run(run)
    reported = [(lowering.values[value], INTEGER) for value in inputs if is_stack(value)]
    for value in outputs:
        reported += zip(lowering.parts(value, value.type), [*part_dtypes(value.type), INTEGER])
    for position, (number, dtype) in enumerate(reported, writer.slots):
        writer.assign(writer.slot(REPORT, position, dtype), converted(number, dtype, storage(dtype)))
    *imports, definition = ast.parse(_HEADER).body
    imports.append(ast.ImportFrom(f"{__package__}.support", [*map(ast.alias, SUPPORT)], 0))
    assert isinstance(definition, ast.FunctionDef)
    definition.args.args = [ast.arg(str(variable.key)) for variable, _ in parameters]
    definition.body = [*writer.statements, ast.Return(ZERO.node)]
    text, _ = to_source([*imports, definition], writer.origins)
    codes = "".join("d" if dtype.kind == "f" else "q" for _, dtype in reported)
    return KernelSource(text, tuple(kind for _, kind in parameters), tuple(writer.failures), writer.slots, codes)
