"""The IR as text, for `source(stage=...)`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from stadt.errors import Location
from stadt.ir import types
from stadt.ir.listing import Listing
from stadt.ir.nodes import Block, Call, Effect, Function, If, Loop, Operation, Value

Line = tuple[str, Location | None]


def describe_object(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or getattr(value, "co_name", None)
    return name if isinstance(name, str) else repr(value)


def describe_type(type_: types.Type) -> str:
    match type_:
        case types.Const(value):
            return describe_object(value)
        case types.Scalar(classes):
            return "|".join(sorted(cls.__name__ for cls in classes))
        case types.Array(dtype, shape):
            return f"{dtype}[{','.join(str(n) if isinstance(n, int) else ':' for n in shape)}]"
        case types.Record(cls, items):
            return f"{cls.__name__}({', '.join(map(describe_type, items))})"
        case types.Instance(cls):
            return cls.__name__
    return "never" if isinstance(type_, types.Never) else "?"


class _Printer:
    def __init__(self) -> None:
        self.labels: dict[Value, str] = {}

    def use(self, value: Value) -> str:
        if value.is_constant or value.is_undefined:
            return describe_type(value.type)
        return self.labels.setdefault(value, f"%{value.name or ''}{'.' if value.name else ''}{len(self.labels)}")

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.use, values))

    def declare(self, values: Iterable[Value]) -> str:
        bare = (types.Unknown, types.Const, types.Never)
        return ", ".join(
            self.use(v) + ("" if isinstance(v.type, bare) else f": {describe_type(v.type)}") for v in values
        )

    def block(self, block: Block, ending: str = "yield") -> Iterator[Line]:
        for operation in block.operations:
            yield from ((f"    {text}", location) for text, location in self.operation(operation))
        yield f"    {ending} {self.uses(block.yields)}".rstrip(), None

    def operation(self, operation: Operation) -> Iterator[Line]:
        shown = [result for result in operation.results if not (result.is_constant or result.is_undefined)]
        targets = f"{self.declare(shown)} = " if shown else ""
        if isinstance(operation, Call):
            named = [f"{name}={self.use(value)}" for name, value in operation.named.items()]
            arguments = ", ".join([*map(self.use, operation.positional), *named])
            effect = "call" if operation.effect is Effect.UNKNOWN else operation.effect.value
            yield f"{targets}{effect} {self.use(operation.callee)}({arguments})", operation.location
        elif isinstance(operation, If):
            yield f"{targets}if {self.use(operation.condition)}:", operation.location
            yield from self.block(operation.then)
            yield "else:", operation.location
            yield from self.block(operation.otherwise)
        elif isinstance(operation, Loop):
            item, *carried = operation.body.parameters
            over = f" {self.declare([item])} in {self.use(operation.iterable)}" if operation.iterable else ""
            starts = ", ".join(f"{self.declare([p])} = {self.use(v)}" for p, v in zip(carried, operation.initial))
            yield f"{targets}loop{over}{f' carrying {starts}' if starts else ''}:", operation.location
            yield from self.block(operation.body, "stop, carry")
        else:
            yield f"{targets}pullback({self.declare(operation.body.parameters)}):", None
            yield from self.block(operation.body, "return")


def format_function(function: Function) -> Listing:
    printer = _Printer()
    header = f"function {function.name}({printer.declare(function.body.parameters)}):"
    lines = [(header, function.location), *printer.block(function.body, "return")]
    origins = {number: location for number, (_, location) in enumerate(lines, 1) if location}
    return Listing("".join(f"{text}\n" for text, _ in lines), origins)
