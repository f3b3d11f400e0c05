"""Compiles a function as a transaction: as if nothing in it raised, and with its stores put off until it ends.

Its `try` statements and the objects that it changes then cost nothing. That is sound if it can be run again without
anybody noticing, which is known only once all of it is typed. `runtime/transactions.py` runs the result.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stadt.analysis.aliases import Aliases
from stadt.analysis.effects import is_self_contained, raises
from stadt.ir import types
from stadt.ir.nodes import NONE, UNDEFINED, Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import blocks_of, calls_in, defined_in, free_values, is_one_of, rewrite, substitute, walk
from stadt.ir.types import NEVER, Array, Record
from stadt.rules.arrays.standard_draws import GENERATORS, SEEDED
from stadt.rules.references import CLOCKS
from stadt.runtime import language, structure
from stadt.runtime.marks import evaluated
from stadt.runtime.patches import require_unpatched
from stadt.runtime.pools.loading import overflow, source
from stadt.runtime.transactions import abandon, commit_follows
from stadt.specialise.builder import Builder
from stadt.specialise.heap.facts import Path
from stadt.specialise.heap.witnesses import Witnesses

_FILLING = (list.append, list.clear, dict.clear, operator.setitem, language.store_cell, structure.store_attribute)
_LOOKING = (str, repr, format, language.join_text, str.format, operator.mod, warnings.warn, isinstance, bool, len)


@dataclass(frozen=True)
class Transaction:
    """What running a function that speculates takes."""

    changed: tuple[Path, ...]  # the arrays and generators from outside that must be put back if it fails
    is_run_again: bool  # otherwise an exception from it is just what the plain call gives
    ignores_try: bool


class Speculation:
    def __init__(self, builder: Builder, witnesses: Witnesses, is_allowed: bool) -> None:
        self.builder, self.witnesses, self.is_allowed = builder, witnesses, is_allowed
        self.has_begun = False
        self.ignores_try = False  # its own, or the one that it is called under
        self.skips_handlers = False  # its own
        self.computed: list[Value] = []  # by the user's lines, and perhaps only to see whether they raise
        self.errors: dict[Value, list[type]] = {}  # each checked trap, and the classes that its numbers stand for
        self.awaited: dict[Value, tuple[type, ...]] = {}  # the built-in classes that its handlers may name
        self.caught: dict[Value, tuple[Value, list[type]]] = {}  # the same for each exception taken from one
        self.stores: set[Value] = set()  # the results of the stores to open locations

    def begin(self, is_cold: bool = False) -> bool:
        """Whether the function is a transaction. It cannot become one once it has had an effect."""
        if self.is_allowed and not self.has_begun and self.builder.is_unstaged:
            scopes = self.builder.scopes[: -1 if is_cold else None]  # the last is about to raise
            self.has_begun = self.is_allowed = all(self.is_repeatable(scope.operations) for scope in scopes)
        return self.has_begun

    def is_repeatable(self, operations: Sequence[Operation], but_for_stores: bool = False) -> bool:
        """On the paths that do not raise."""
        return all(
            self._is_repeatable(call) or (but_for_stores and call.result in self.stores)
            for call in calls_on_usual_paths(operations)
        )

    def _is_repeatable(self, call: Call) -> bool:
        if call.effect.is_droppable or call.effect is Effect.WRITE or is_self_contained(call):
            return True
        subject = call.arguments[0] if call.arguments else NONE
        if call.effect is Effect.MOVE:
            is_plain_key = call.function is not operator.setitem or call.arguments[1].is_constant
            return is_one_of(call, _FILLING) and subject in self.builder.made_at and is_plain_key
        if call.effect is Effect.LOOKUP:
            return call.function is source or (call.function is operator.getitem and isinstance(subject.type, Record))
        is_check = is_one_of(call, (require_unpatched, *CLOCKS))
        return call.effect is Effect.OBSERVE and (is_check or self._is_seeded_draw(call) or _only_looks(call))

    def _is_seeded_draw(self, call: Call) -> bool:
        if is_one_of(call, SEEDED):
            return any(types.is_integer(seed.type) for seed in call.arguments)
        return _draws(call) and (
            call.arguments[0] in self.witnesses.seen or call.arguments[0] in self.builder.definitions
        )

    def finish(self, function: Function, has_stores: bool) -> tuple[Function, Transaction] | None:
        """None if `function` turns out not to be a transaction."""
        operations = function.body.operations
        end = next(
            (k for k, op in enumerate(operations) if isinstance(op, Call) and op.function is commit_follows), None
        )
        if end is None or not self.is_repeatable(operations[:end]):
            return None
        changed = self._changed(replace(function, body=Block(function.body.parameters, operations[:end], ())))
        if changed is None:
            return None
        is_run_again = bool(changed) or has_stores or self.skips_handlers
        is_run_again |= not all(map(_raises_plainly, _raising_blocks(operations)))
        if is_run_again:
            function = prune(rewrite(function, without_cold_paths))
        return function, Transaction(changed, is_run_again, self.ignores_try)

    def _changed(self, function: Function) -> tuple[Path, ...] | None:
        """Saving an array pays only if there is a loop."""
        aliases, seen = Aliases(function), self.witnesses.seen
        arrays = [v for v in aliases.fetched if not isinstance(v.type, types.Scalar) and aliases.is_written(v)]
        has_loop = any(isinstance(operation, Loop) for operation in walk(function.body.operations))
        if arrays and not (has_loop and all(value in seen and isinstance(value.type, Array) for value in arrays)):
            return None
        generators = [call.arguments[0] for call in calls_in(function.body.operations) if _draws(call)]
        return tuple(witness.path for value, witness in seen.items() if value in arrays or value in generators)

    def keeping_tests(self, function: Function) -> Function:
        """Under `try`, a result that nothing uses is still computed."""
        dead = set(self.computed) - defined_in(prune(function).body.operations) if self.ignores_try else set()

        def kept(operation: Operation) -> list[Operation]:
            if not isinstance(operation, Call) or not operation.effect.computes or operation.result not in dead:
                return [operation]
            mark = Call((Value(NONE.type),), constant(evaluated), operation.results, (), Effect.OBSERVE)
            return [operation, replace(mark, location=operation.location)]

        return rewrite(function, kept) if dead else function


def _draws(call: Call) -> bool:
    return (
        call.effect is Effect.OBSERVE and bool(call.arguments) and types.class_of(call.arguments[0].type) in GENERATORS
    )


def _only_looks(call: Call) -> bool:
    return is_one_of(call, _LOOKING) and all(types.is_numeric(v.type) or types.is_inert(v.type) for v in call.arguments)


def calls_on_usual_paths(operations: Sequence[Operation]) -> Iterator[Call]:
    for operation in operations:
        if isinstance(operation, Call):
            yield operation
        for block in blocks_of(operation):
            yield from () if raises(block) and isinstance(operation, If) else calls_on_usual_paths(block.operations)


def _raising_blocks(operations: Sequence[Operation]) -> Iterator[Block]:
    return (block for op in walk(operations) if isinstance(op, If) for block in blocks_of(op) if raises(block))


def _is_class(value: Value, base: type) -> bool:
    return value.is_constant and isinstance(value.constant, type) and issubclass(value.constant, base)


def _raises_plainly(block: Block) -> bool:
    """Whether a block does nothing else, and its exception can hold no number."""

    def is_plain(call: Call) -> bool:
        if call.function is abandon:
            return False
        if any(_is_class(value, StopIteration) for value in (call.callee, *call.arguments)):
            return False  # which a generator that is run in place would let out
        if _is_class(call.callee, BaseException):
            return call.effect is Effect.MOVE and all(types.is_inert(value.type) for value in call.arguments)
        is_made_here = all(value.is_constant or value in made for value in call.arguments)
        return call.effect.computes or _only_looks(call) or (call.result.is_undefined and is_made_here)

    made = defined_in(block.operations)
    return all(map(is_plain, calls_in(block.operations)))


def without_cold_paths(operation: Operation) -> list[Operation]:
    def cut(block: Block) -> Block:
        leaving = Call((Value(NEVER),), constant(abandon), (), (), Effect.OBSERVE, operation.location)
        is_cold = raises(block) and getattr(block.operations[-1], "function", None) is not overflow
        return Block((), (leaving,), (UNDEFINED,) * len(block.yields)) if is_cold else block

    if isinstance(operation, If):
        return [replace(operation, then=cut(operation.then), otherwise=cut(operation.otherwise))]
    return [operation]


def split_at_commit(function: Function) -> tuple[Function, Block]:
    """The function without its last stores, yielding also what those need. They are a block over those values."""
    body = function.body
    end = next(k for k, op in enumerate(body.operations) if isinstance(op, Call) and op.function is commit_follows)
    stores = body.operations[end + 1 :]
    needed = tuple(free_values(stores))
    before = replace(body, operations=body.operations[:end], yields=(*body.yields, *needed))
    return replace(function, body=before), Block(needed, stores, ())


def with_commit(function: Function, stores: Block, first: int) -> Function:
    """`function`, ending with the stores in place of the results from `first` on that they need."""
    body, last = function.body, first + len(stores.parameters)
    operations = substitute(stores, dict(zip(stores.parameters, body.yields[first:last]))).operations
    yields = (*body.yields[:first], *body.yields[last:])
    return replace(function, body=replace(body, operations=(*body.operations, *operations), yields=yields))


def without_mark(function: Function) -> Function:
    return with_commit(*split_at_commit(function), len(function.body.yields))
