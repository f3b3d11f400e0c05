"""Turns a function on NumPy's types into one that calls CuPy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stadt.backends.gpu.fusing import Fuser
from stadt.backends.gpu.kernel import Fused
from stadt.backends.gpu.placement import Placement, is_query
from stadt.backends.gpu.translation import Crossing, Translator
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import calls_in, rewrite, substitute, with_blocks
from stadt.runtime.devices import beside, new_on_device, to_device, to_host
from stadt.runtime.language import refuse
from stadt.runtime.ledger import Ledger

_MIXED = "Put both on one device, with cupy.asarray or stadt.tree.to_gpu, or with cupy.asnumpy or stadt.tree.to_cpu."


@dataclass(frozen=True)
class Program:
    function: Function
    crossings: tuple[Crossing, ...]

    @property
    def fused(self) -> list[Fused]:
        return [call.function for call in calls_in(self.function.body.operations) if isinstance(call.function, Fused)]


def _strays(call: Call, placement: Placement) -> list[Value]:
    """The user's NumPy arrays of floats that this call combines with the GPU's. An index may come from the host."""
    is_move = call.function in (to_device, new_on_device, to_host, beside)
    if not (call.effect.computes or call.effect is Effect.WRITE) or is_move or is_query(call):
        return []
    is_stored_number = call.effect is Effect.WRITE and not types.shape_of(call.arguments[-1].type)
    is_placed = call.result in placement.on_gpu if call.effect.computes else not is_stored_number
    if not is_placed or not any(map(placement.is_sure, call.arguments)):
        return []
    hosted = (value for value in call.arguments if value in placement.outside and value not in placement.on_gpu)
    return [value for value in hosted if types.shape_of(value.type) and types.is_inexact(value.type)]


def refusing_mixed_devices(function: Function) -> Function:
    """For the user's own operations. A derivative's may need to cross, and are given their transfers."""
    placement = Placement(function)

    def checked(operation: Operation) -> Iterator[Operation]:
        for value in _strays(operation, placement)[:1] if isinstance(operation, Call) else ():
            what = f"the NumPy array {value.name}" if value.name not in (None, "a") else "a NumPy array"
            arguments = (
                constant(f"{what} is combined with a CuPy array, and they are on different devices"),
                constant(_MIXED),
            )
            yield Call((Value(NONE.type),), constant(refuse), arguments, (), Effect.OBSERVE, operation.location)
        yield operation

    return rewrite(function, checked)


def _telling_ledger(function: Function) -> Iterator[Operation]:
    for ledger in (value for value in function.body.parameters[:1] if value.type == types.Instance(Ledger)):
        arguments = ledger, constant("on_device"), constant(True)
        yield Call((Value(NONE.type),), constant(setattr), arguments, (), Effect.MOVE, function.location)


def for_gpu(function: Function, fuses: bool, imagined: bool = False) -> Program:
    placement = Placement(function, imagined)
    translator, fuser = Translator(function, placement), Fuser(function, placement)

    def replacing(old: Operation | list[Call]) -> list[Operation]:
        if isinstance(old, list):
            return fuser.fused(old, translator.operation)
        return translator.operation(with_blocks(old, translated))

    def translated(block: Block) -> Block:
        groups = fuser.grouped(block.operations) if fuses else block.operations
        operations = (new for old in groups for new in replacing(old))
        return replace(block, operations=tuple(operations))

    body = substitute(translated(function.body), translator.renamed)
    body = replace(body, operations=(*_telling_ledger(function), *body.operations))
    return Program(replace(function, body=body), tuple(translator.crossings))
