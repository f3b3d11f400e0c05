"""Makes a derivative tell its ledger of each store, so that the ledger may remember which objects are constant.

The ledger asks only when a call is dispatched. So a store to an object that was made since the last such call goes
unannounced, and a loop that dispatches nothing announces its stores before it starts.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, If, Loop, Operation, Pullback, Value, constant
from stadt.ir.traverse import calls_in, defined_in, is_one_of, uses_in, with_blocks
from stadt.rules import references
from stadt.rules.stores import HANDING_ON, Stores, note_log, stores_of
from stadt.runtime import language
from stadt.runtime.ledger import Ledger
from stadt.runtime.structure import new_instance

_Store = tuple[Value, ...]  # the arguments of `Ledger.note_store`
_ANYWHERE: _Store = (NONE,)
_HANDING = (Effect.UNKNOWN, Effect.MOVE, Effect.BUILD)


def _dispatches(operation: Operation) -> bool:
    return any(is_one_of(call, (Ledger.call, Ledger.attempt)) for call in calls_in([operation]))


def _makes(call: Call) -> bool:
    """Whether nothing else can refer to its result yet."""
    is_array = call.effect is Effect.PURE and isinstance(call.result.type, types.Array)
    return is_array or call.effect is Effect.BUILD or is_one_of(call, (new_instance, list, dict, *references.BUILDERS))


def _stores(call: Call) -> Iterator[_Store]:
    if call.function is Ledger.activate:  # an array that turns active changes what leads to it
        yield from () if isinstance(call.arguments[1].type, types.Scalar) else [call.arguments[1:2]]
    elif call.effect is Effect.WRITE:
        yield from [_ANYWHERE] if isinstance(call.arguments[0].type, types.Instance) and _may_store(call) else ()
    elif call.effect is Effect.OBSERVE:
        yield from [_ANYWHERE] if is_one_of(call, HANDING_ON) else ()
    elif not call.effect.is_droppable and _may_store(call):
        is_placed = call.effect is not Effect.UNKNOWN and stores_of(call.function) is Stores.IN_FIRST
        stored = [value for value in call.arguments[1:] if not _is_plain(value)]
        if not is_placed:
            yield _ANYWHERE
        elif stored:
            yield call.arguments[0], *stored


def _may_store(call: Call) -> bool:
    if call.effect is Effect.UNKNOWN or not call.callee.is_constant:
        return not is_one_of(call, (Ledger.call, Ledger.attempt))
    return stores_of(call.function) is not Stores.NOWHERE


def _is_plain(value: Value) -> bool:
    return types.class_of(value.type) in (int, bool, str, type(None))


def _stores_in_loop(loop: Loop) -> list[_Store]:
    calls, inside = list(calls_in([loop])), defined_in([loop])
    made = {call.result for call in calls if _makes(call)}
    holders = dict.fromkeys(store[0] for call in calls for store in _stores(call) if store[0] not in made)
    return [(NONE if holder in inside else holder,) for holder in holders]


def _logs(call: Call) -> bool:
    return call.effect is Effect.OBSERVE and bool(call.arguments) and stores_of(call.function) is Stores.IN_LOG


def _noting(note: object, ledger: Value, arguments: _Store, operation: Operation) -> Call:
    return Call((Value(NONE.type),), constant(note), (ledger, *arguments), (), Effect.MOVE, operation.location)


def _handed_on(function: Function) -> set[Value]:
    """The arrays that may be given a derivative elsewhere."""
    calls = calls_in(function.body.operations)
    given = (value for call in calls if call.effect in _HANDING for value in call.arguments)
    return {value for value in (*given, *function.body.yields) if isinstance(value.type, types.Array)}


def _shared_by(operation: Operation) -> set[Value]:
    if isinstance(operation, Call) and is_one_of(operation, (language.store_cell, language.load_cell)):
        return set(operation.arguments[1:])
    return set(uses_in([operation]))


def _announcing(
    block: Block,
    ledger: Value,
    new: frozenset[Value],
    handed_on: set[Value],
    is_all: bool = False,
    private: frozenset[Value] = frozenset(),
) -> Block:
    """`is_all` if the block is a whole function, whose caller may dispatch next. No closure has a `private` cell."""
    operations: list[Operation] = []
    constants: list[Call] = []  # the arrays made since the last dispatch that have no derivative yet
    for operation in block.operations:
        stores: list[_Store] = []
        dispatches = _dispatches(operation)
        if isinstance(operation, Call) and _logs(operation):
            operations.append(_noting(note_log, ledger, operation.arguments[:1], operation))
        elif isinstance(operation, Call):
            stores = list(_stores(operation))
        elif isinstance(operation, Loop) and not dispatches:
            stores = _stores_in_loop(operation)
        elif dispatches or not isinstance(operation, Pullback):
            own = private if isinstance(operation, If) else frozenset()
            known = own if dispatches else new
            inner = partial(_announcing, ledger=ledger, new=known, handed_on=handed_on, private=own)
            operation = with_blocks(operation, inner)
        if dispatches:
            operations += [_noting(Ledger.note_new, ledger, call.results, call) for call in constants]
        for store in dict.fromkeys(store for store in stores if store[0] not in new):
            operations.append(_noting(Ledger.note_store, ledger, store, operation))
        operations.append(operation)
        private -= _shared_by(operation) if private else set()
        if dispatches:
            new, constants = private, []
        elif isinstance(operation, Call) and _makes(operation):
            new |= {operation.result}
            private |= {operation.result} if operation.function is language.make_cell else set()
            constants += [operation] if operation.result in handed_on else []
        elif isinstance(operation, Call) and operation.function is Ledger.activate:
            constants = [call for call in constants if call.result is not operation.arguments[1]]
    operations += [_noting(Ledger.note_new, ledger, call.results, call) for call in constants if is_all]
    return replace(block, operations=tuple(operations))


def announcing_stores(function: Function, is_outermost: bool = False, new: Iterable[Value] = ()) -> Function:
    """`function` takes a ledger first. If it `is_outermost`, nothing asks that after its last dispatched call.

    No other code has seen the parameters in `new`.
    """
    body, operations = function.body, function.body.operations
    ends = (k for k, operation in enumerate(operations, 1) if not is_outermost or _dispatches(operation))
    end = max(ends, default=0)
    first, ledger = replace(body, operations=operations[:end]), body.parameters[0]
    announced = _announcing(first, ledger, frozenset(new), _handed_on(function), not is_outermost)
    return replace(function, body=replace(body, operations=(*announced.operations, *operations[end:])))
