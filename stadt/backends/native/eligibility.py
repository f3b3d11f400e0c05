"""What a kernel can hold, read from the IR alone: each operation is lowered, done by Python for it, or an obstacle."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence

from stadt.analysis.aliases import Aliases
from stadt.backends.native.crossing import can_cross, is_representable
from stadt.backends.native.operations import is_item_of_tuple, lowering_for
from stadt.backends.native.worth import is_rare
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, If, Loop, Operation, Pullback, Value
from stadt.ir.printer import describe_object, describe_type
from stadt.ir.traverse import blocks_of, calls_in, is_one_of, merges, walk
from stadt.ops.traits import Trait
from stadt.runtime.contexts import enter_context, leave_context
from stadt.runtime.ledger import Ledger
from stadt.runtime.marks import evaluated
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import new_stack, pop, push, replay

MOST_OPERATIONS = 4000  # beyond which compiling takes longer than anybody would wait
Obstacle = tuple[Operation, str]


def _halves(call: Call) -> bool:
    return any(
        call.function is f and call.arguments[1].holds(n) for f, n in ((operator.floordiv, 2), (operator.rshift, 1))
    )


def _outgrows_machine_integers(loop: Loop) -> bool:
    """Whether a carried Python int is multiplied, or added to another, and so may grow without bound."""
    carried = {value for value in loop.body.parameters[1:] if types.class_of(value.type) is int}
    ends, grown, sums = set(loop.body.yields), set[Value](), set[Value]()
    for operation in walk(loop.body.operations):
        if isinstance(operation, Call) and types.class_of(operation.results[0].type) is int:
            count = sum(value in carried for value in operation.arguments)
            multiplies = count and operation.has(Trait.MULTIPLIES | Trait.POWER)
            if count > 1 and not multiplies and grown.isdisjoint(operation.arguments):
                sums.add(operation.result)
            is_midpoint = _halves(operation) and operation.arguments[0] in sums
            if not is_midpoint and (count > 1 or multiplies or grown & {*operation.arguments}):
                grown.add(operation.result)
            if count:
                carried.add(operation.result)
        for block in blocks_of(operation):
            ends.update(block.yields)
    return not grown.isdisjoint(ends)


def unmatched_contexts(operations: Sequence[Operation]) -> list[Operation]:
    entered: list[Operation] = []
    left: list[Operation] = []
    for call in (operation for operation in operations if isinstance(operation, Call)):
        if call.function is enter_context:
            entered.append(call)
        elif call.function is leave_context:
            left += [] if entered and entered.pop() else [call]
    return [*left, *entered]


class Eligibility:
    OTHER_PASS = "the other pass over this loop runs in Python"

    def __init__(self, function: Function, aliases: Aliases) -> None:
        calls = list(calls_in(function.body.operations))
        self.aliases, self._lowered = aliases, dict[Operation, bool]()
        self.original = {call.result: call.arguments[0] for call in calls if call.function is replay}
        self.stacks = {call.result for call in calls if call.function is new_stack}  # those that are still native

    def is_written_later(self, call: Call) -> bool:
        """Whether a write could show that the result is a view or a copy. One that is made afresh starts unwritten."""
        array, order = call.arguments[0], self.aliases.order
        if not self.aliases.may_change_after(array, call):
            return False
        group, home = self.aliases.group(array), order.home.get(self.aliases.root(array))
        is_local = (
            group not in self.aliases.merged and group not in self.aliases.shared and home == order.block_of[call]
        )
        later = (w for w in self.aliases.writes if order.position[w] > order.position[call])
        return self.aliases.is_written(array) and (
            not is_local or any(self.aliases.group(w.arguments[0]) is group for w in later)
        )

    def may_be_copied(self, view: Call) -> bool:
        """Whether nothing could tell if the result of a view were a copy."""
        group = self.aliases.group(view.result)
        leaves = group in self.aliases.escaping_groups or any(
            self.aliases.group(v) is group for v in self.aliases.returned
        )
        changes_outside = group in self.aliases.shared and self.aliases.may_change_after(view.result, view)
        return not (self.is_written_later(view) or changes_outside or (leaves and self._is_from_outside(group)))

    def _is_from_outside(self, group: Value) -> bool:
        return group in self.aliases.shared or any(self.aliases.group(v) is group for v in self.aliases.given)

    def stack_of(self, access: Call) -> Value:
        return self.original.get(access.arguments[0], access.arguments[0])

    def is_lowered(self, operation: Operation) -> bool:
        if operation not in self._lowered:
            self._lowered[operation] = not isinstance(operation, Call) or self._can_lower(operation)
        return self._lowered[operation]

    def _can_lower(self, call: Call) -> bool:
        if is_one_of(call, (new_stack, push, pop, enter_context, leave_context, evaluated)):
            return True
        if not all(is_representable(v.type) and not v.is_undefined for v in (*call.results, *call.arguments)):
            return False
        if is_item_of_tuple(call):
            return not self.aliases.is_written(call.result)
        if call.has(Trait.RESHAPES) and call.effect is not Effect.VIEW and not self.may_be_copied(call):
            return False
        return call.effect not in (Effect.UNKNOWN, Effect.MOVE, Effect.LOAD) and lowering_for(call) is not None

    def _against_call(self, call: Call) -> str | None:
        if is_one_of(call, (new_stack, push, pop)):
            saved = (*call.arguments[1:], *(call.results if call.function is pop else ()))
            if odd := next((value for value in saved if not can_cross(value.type)), None):
                return f"the reverse pass needs a value of type {describe_type(odd.type)}"
            stack = call.result if call.function is new_stack else self.stack_of(call)
            return None if stack in self.stacks else self.OTHER_PASS
        if call.function is enter_context and not all(value.is_constant for value in call.arguments):
            return "a context has settings that vary"
        return None if self.is_lowered(call) else self._against_calling_out(call)

    def _against_calling_out(self, call: Call) -> str | None:
        name = describe_object(call.function)
        if is_one_of(call, (Ledger.call, Ledger.attempt)) or (call.effect is Effect.UNKNOWN):
            callee = (
                call.arguments[1 + (call.function is Ledger.attempt)]
                if call.arguments and call.arguments[0].type == types.Instance(Ledger)
                else call.callee
            )
            return f"{describe_object(callee.constant) if callee.is_constant else 'a call'} is dispatched at run time"
        if call.arguments and call.arguments[0].type == types.Instance(Ledger):
            return "a differentiated value is kept in an object"
        if (
            call.effect in (Effect.MOVE, Effect.LOAD, Effect.LOOKUP, Effect.UNKNOWN)
            and not call.results[0].is_undefined
        ):
            return f"{name} works on Python objects"
        has_arrays = any(isinstance(v.type, types.Array) for v in call.arguments)
        if call.has(Trait.SEES_IDENTITY) and (has_arrays or call.function is fresh):
            return f"{name} depends on the identity of an array"
        is_view = call.effect in (Effect.VIEW, Effect.MAYBE_VIEW) or is_item_of_tuple(call)
        return f"{name} gives a view that may be written" if is_view and not self.may_be_copied(call) else None

    def _against_region(self, region: If | Loop) -> str | None:
        if is_rare(region):
            return "it has a branch for tied eigenvalues, which is not worth compiling"
        values = [value for merged, arrivals in merges(region) for value in (merged, *arrivals)]
        tested = region.body.yields[0] if isinstance(region, Loop) else region.condition
        if not isinstance(types.widen(tested.type), types.Scalar):
            return "the condition is not a plain number"
        if odd := next((value for value in values if not can_cross(value.type)), None):
            kind = "varies in type" if odd.type == types.UNKNOWN else f"has the type {describe_type(odd.type)}"
            return f"{odd.name or 'a variable'} {kind}"
        if isinstance(region, Loop) and region.iterable and not is_representable(region.iterable.type):
            return "it is not a loop over a range or an array"
        if isinstance(region, Loop) and _outgrows_machine_integers(region):
            return "an int may grow past 64 bits"
        if any(unmatched_contexts(block.operations) for block in blocks_of(region)):
            return "a context is left in another block"
        return "it is too long" if sum(1 for _ in walk([region])) > MOST_OPERATIONS else None

    def obstacles(self, operation: Operation) -> Iterator[Obstacle]:
        """What keeps it out of a kernel, the innermost first."""
        for block in blocks_of(operation):
            is_doomed = any(isinstance(inner, Call) and inner.results[0].is_undefined for inner in block.operations)
            for inner in block.operations:
                if not (is_doomed and isinstance(inner, Call) and not is_one_of(inner, (new_stack, push, pop))):
                    yield from self.obstacles(inner)  # Python may do anything on the way to a raise
        if isinstance(operation, Pullback):
            yield operation, "it is a pullback"
        elif (
            reason := self._against_call(operation) if isinstance(operation, Call) else self._against_region(operation)
        ):
            yield operation, reason
