"""Walking and rebuilding functions, so that a pass states only what it changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from stadt.ir.nodes import Block, Call, Function, If, Loop, Operation, Pullback, Value


def blocks_of(operation: Operation) -> tuple[Block, ...]:
    match operation:
        case If():
            return operation.then, operation.otherwise
        case Loop() | Pullback():
            return (operation.body,)
    return ()


def operands_of(operation: Operation) -> tuple[Value, ...]:
    """What `operation` uses itself, apart from its blocks."""
    match operation:
        case Call():
            return operation.callee, *operation.arguments
        case If():
            return (operation.condition,)
        case Loop():
            return operation.initial if operation.iterable is None else (operation.iterable, *operation.initial)
    return ()


def walk(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Every operation in program order, a region before its contents."""
    for operation in operations:
        yield operation
        if not isinstance(operation, Call):
            for block in blocks_of(operation):
                yield from walk(block.operations)


def calls_in(operations: Iterable[Operation]) -> Iterator[Call]:
    return (operation for operation in walk(operations) if isinstance(operation, Call))


def is_one_of(call: Call, functions: Iterable[object]) -> bool:
    return any(map(call.callee.holds, functions))


def definitions(block: Block) -> dict[Value, Call]:
    return {result: call for call in calls_in(block.operations) for result in call.results}


def uses_in(operations: Iterable[Operation]) -> Iterator[Value]:
    for operation in walk(operations):
        yield from operands_of(operation)
        for block in blocks_of(operation):
            yield from block.yields


def use_counts(block: Block) -> Counter[Value]:
    return Counter([*uses_in(block.operations), *block.yields])


def defined_in(operations: Iterable[Operation]) -> set[Value]:
    found: set[Value] = set()
    for operation in walk(operations):
        found.update(operation.results)
        for block in blocks_of(operation):
            found.update(block.parameters)
    return found


def free_values(operations: tuple[Operation, ...], also_used: Iterable[Value] = ()) -> list[Value]:
    """What `operations` use and do not define, in order of first use."""
    defined = defined_in(operations)
    used = dict.fromkeys([*uses_in(operations), *also_used])
    return [v for v in used if v not in defined and not v.is_constant and not v.is_undefined]


def free_in(block: Block) -> list[Value]:
    return [value for value in free_values(block.operations, block.yields) if value not in block.parameters]


def merges(operation: Operation) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """Each value that a region defines by merging, with the values that may arrive there."""
    if isinstance(operation, If):
        yield from zip(operation.results, zip(operation.then.yields, operation.otherwise.yields))
    elif isinstance(operation, Loop):
        arrivals = list(zip(operation.initial, operation.body.yields[1:]))
        yield from zip(operation.body.parameters[1:], arrivals)
        yield from zip(operation.results, arrivals)


def with_blocks(operation: Operation, change: Callable[[Block], Block]) -> Operation:
    match operation:
        case If():
            return replace(operation, then=change(operation.then), otherwise=change(operation.otherwise))
        case Loop() | Pullback():
            return replace(operation, body=change(operation.body))
    return operation


def with_operands(operation: Operation, renamed: Mapping[Value, Value]) -> Operation:
    """`operation` with its own operands renamed. It is the same object if none is."""
    if not any(value in renamed for value in operands_of(operation)):
        return operation
    match operation:
        case Call():
            callee = renamed.get(operation.callee, operation.callee)
            return replace(operation, callee=callee, arguments=rename(operation.arguments, renamed))
        case If():
            return replace(operation, condition=renamed[operation.condition])
        case Loop():
            iterable = operation.iterable and renamed.get(operation.iterable, operation.iterable)
            return replace(operation, iterable=iterable, initial=rename(operation.initial, renamed))
    return operation


def rename(values: Iterable[Value], renamed: Mapping[Value, Value]) -> tuple[Value, ...]:
    return tuple([renamed.get(value, value) for value in values])


Rewriter = Callable[[Operation], Iterable[Operation]]


def rewrite_block(block: Block, rewriter: Rewriter, renamed: Mapping[Value, Value]) -> Block:
    operations: list[Operation] = []
    for operation in block.operations:
        operation = with_operands(operation, renamed)
        operations += rewriter(with_blocks(operation, lambda inner: rewrite_block(inner, rewriter, renamed)))
    return replace(block, operations=tuple(operations), yields=rename(block.yields, renamed))


def rewrite(function: Function, rewriter: Rewriter, renamed: Mapping[Value, Value] | None = None) -> Function:
    """Replace each operation, contents before their region. The rewriter may add to `renamed` as it goes."""
    return replace(function, body=rewrite_block(function.body, rewriter, {} if renamed is None else renamed))


def substitute(block: Block, renamed: Mapping[Value, Value]) -> Block:
    return rewrite_block(block, lambda operation: [operation], renamed)
