"""Turns a run of operations into the statements of a kernel: its branches, loops, stacks and calls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stadt.backends.loops import statements as st
from stadt.backends.loops.terms import BOOLEAN, FALSE, INTEGER, ZERO, Expr, Var, converted, next_serial
from stadt.backends.native.big_integers import has_big
from stadt.backends.native.callouts import call_out
from stadt.backends.native.context import Context
from stadt.backends.native.crossing import is_representable
from stadt.backends.native.frame import RAISED, Frame
from stadt.backends.native.merging import Carried, Doubts, choose, merge_branches, merge_orders
from stadt.backends.native.operations import lowering_for
from stadt.backends.native.orders import c_order, needs_note, note_order
from stadt.backends.native.overflow import is_running_sum, write_call
from stadt.backends.native.ranges import Steps
from stadt.backends.native.stacks import Stack
from stadt.backends.native.worth import is_pass
from stadt.ir import types
from stadt.ir.nodes import UNDEFINED, Block, Call, Effect, If, Loop, Operation, Value
from stadt.ir.traverse import calls_in, defined_in, free_values, walk
from stadt.runtime.contexts import enter_context, leave_context
from stadt.runtime.shadows import new_stack, pop, push, reversed_range

_BETWEEN_POLLS = 63


class Lowering(Frame):
    def __init__(self, context: Context, run: Sequence[Operation], doubts: Doubts) -> None:
        super().__init__(context)
        self.doubts = doubts
        self.stacks: dict[Value, Stack] = {}
        self.items: dict[int, Var] = {}  # by the tag of a loop's body
        self.retraced = {loop.body.mirrors for loop in walk(run) if isinstance(loop, Loop) and self._retraces(loop)}
        self.mirrored: dict[Var, Expr] = {}  # each forward loop's item, as its reverse loop has it
        self.invariant = self._invariant_calls(run)

    def _retraces(self, loop: Loop) -> bool:
        source = self.aliases.order.definition.get(loop.iterable) if loop.iterable else None
        return isinstance(source, Call) and source.function is reversed_range

    def _invariant_calls(self, run: Sequence[Operation]) -> set[Operation]:
        """Those in loops that give equal results at every step."""
        loops = [operation for operation in walk(run) if isinstance(operation, Loop)]
        varying, found = defined_in(loops), set[Operation]()
        for call in calls_in(loops):
            are_fixed = (v not in varying and not self.aliases.may_change(v) for v in call.arguments)
            is_plain = all(is_representable(v.type) or v.is_constant for v in call.arguments)
            if (call.effect.computes or call.effect is Effect.BUILD) and is_plain and all(are_fixed):
                found.add(call)
                varying.difference_update(call.results)
        return found

    def _kind(self, operation: Operation) -> Effect | bool:
        """Operations of one kind that Python must do are done in one call. PURE stands for invariant ones."""
        if self.context.is_lowered(operation) or not isinstance(operation, Call):
            return True
        return Effect.PURE if operation in self.invariant else operation.effect is Effect.WRITE and Effect.WRITE

    def run(self, operations: Sequence[Operation]) -> bool:
        """Returns whether they can end without raising."""
        for kind, group in itertools.groupby(operations, self._kind):
            calls = [] if kind is True else [call for call in group if isinstance(call, Call)]
            if calls and not call_out(self, calls, is_invariant=kind is Effect.PURE):
                return False
            for operation in group if kind is True else ():
                self.location = operation.location
                if isinstance(operation, Call):
                    self._call(operation)
                elif not self._region(operation):
                    return False
        return True

    def _call(self, call: Call) -> None:
        function = call.function
        if function is new_stack:
            self.stacks[call.result] = Stack(self, self.context.stacks[call.result], ZERO)
            self.assign(self.stacks[call.result].top, ZERO)
        elif function is push:
            retraced = {item for tag, item in self.items.items() if tag in self.retraced}
            self.stacks[call.arguments[0]].push(call.arguments[1:], retraced)
        elif function is pop:
            self.stacks[call.arguments[0]].pop(call.results, self.mirrored)
            for array in (self.values[value] for value in call.results if needs_note(self, value)):
                self.orders[array] = c_order(len(array.shape))  # only derivatives follow it, and they may have any
        elif function is enter_context or function is leave_context:
            self.quieting = [*self.quieting, call] if function is enter_context else self.quieting[:-1]
        else:
            lowering = lowering_for(call)
            assert lowering is not None
            if (found := write_call(self, call, lowering)) is not None:
                self.values[call.result] = found
            note_order(self, call, lowering.order)

    def _region(self, region: Operation) -> bool:
        self.settle(lambda read, _: self.aliases.disturbs(region, read), free_values((region,)))
        outer, self.pending = self.pending, {}
        if isinstance(region, Loop):
            self._loop(region)
        goes_on = not isinstance(region, If) or self._if(region)
        self.pending = outer
        return goes_on

    def _truth(self, value: Value) -> Expr:
        return self.let(converted(self.get(value), BOOLEAN))

    def _if(self, region: If) -> bool:
        condition, first_inside = self._truth(region.condition), next_serial()
        scopes, yields, goes_on = [], [], False
        for block in (region.then, region.otherwise):
            self.pending = {}
            with self.inside() as scope:
                ends = self.run(block.operations)
            scopes.append(scope)
            yields.append(block.yields if ends else [UNDEFINED] * len(block.yields))
            goes_on |= ends
        self.location, is_idle = region.location, not any(scope.statements for scope in scopes)
        for result, *arrivals in zip(region.results, *yields):
            are_plain = not any(v.is_undefined or has_big(self, self.values.get(v)) for v in arrivals)
            if is_idle and isinstance(result.type, types.Scalar) and are_plain:
                choose(self, result, condition, *arrivals)
            else:
                merge_branches(self, result, list(zip(scopes, arrivals)), first_inside)
                merge_orders(self, result, list(zip(scopes, arrivals)))
        self.add(st.If(condition, scopes[0].statements, scopes[1].statements))
        return goes_on

    def _loop(self, loop: Loop) -> None:
        (item, *parameters), body = loop.body.parameters, loop.body
        steps: Steps | None = self.get(loop.iterable) if loop.iterable else None
        sums = [
            p
            for p, end in zip(parameters, body.yields[1:])
            if types.class_of(p.type) is int and is_running_sum(end, self.aliases)
        ]
        carried, held = Carried(self, parameters, loop.initial, self.doubts, sums), len(self.carried)
        index = self.values[item] = self.items[body.tag] = Var(INTEGER, item.name or "step")
        if steps is not None and steps.bounds is not None:
            self.facts.bound(index, steps.bounds[:1], steps.bounds[1:])
        if body.mirrors in self.items and self._retraces(loop):
            self.mirrored[self.items[body.mirrors]] = index
        ticks = self.evaluate(ZERO, "ticks", is_mutable=True) if self._may_last(body, steps) else None
        self.carried += carried.pointers
        self.depth += 1
        with self.inside() as scope:
            if ticks is not None:
                self._poll(ticks)
            carried.bind(parameters)
            self._iteration(body, carried)
        self.depth -= 1
        del self.carried[held:]
        self.location = loop.location
        self.add(
            st.For(index, steps.start, steps.step, steps.count, scope.statements)
            if steps
            else st.While(scope.statements)
        )
        carried.bind(loop.results)

    def _may_last(self, body: Block, steps: Steps | None) -> bool:
        """A loop over single elements ends with its arrays, and is left free to be vectorised."""
        if steps is None or steps.count.is_at_most(_BETWEEN_POLLS):
            return steps is None
        calls = list(calls_in(body.operations))
        has_inner = any(isinstance(operation, Loop) for operation in walk(body.operations))
        has_arrays = any(isinstance(value.type, types.Array) for call in calls for value in call.arguments)
        return has_inner or any(map(is_pass, calls)) or not (self.depth or has_arrays)

    def _poll(self, ticks: Var) -> None:
        """A loop that may run for long lets Ctrl-C in."""
        self.assign(ticks, ticks + 1)
        with self.when((ticks & _BETWEEN_POLLS).equals(0), is_rare=True):
            self.add(st.Fail(self.call("stadt.poll", self.state, returns=INTEGER).differs(0), RAISED))

    def _iteration(self, body: Block, carried: Carried) -> None:
        if not self.run(body.operations):
            return
        stop = self._truth(body.yields[0])
        stop = stop if stop.number is not None else self.evaluate(stop, "stop")
        carried.go_round(body.yields[1:])
        if stop != FALSE:
            self.leave_if(stop)
