"""Reverse mode: the adjoint of each operation, last to first.

The reverse pass refers to the forward pass's values as if they were all still there. `saving` makes
that true afterwards, for those that optimisation has left in use.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from stadt.analysis.activity import operands
from stadt.analysis.flow import is_running_total
from stadt.analysis.order import gathered_in
from stadt.autodiff.limits import off_bounds, passed_back, with_new_zeros, zeros_prevailing
from stadt.autodiff.poles import PoleMarks
from stadt.autodiff.primal import Primal
from stadt.autodiff.rewinding import worth_rewinding
from stadt.autodiff.sweep import derivative_type, is_complex, named_after
from stadt.autodiff.terms import Term, added, masked, may_make_nan, summed_to
from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, Block, Call, Effect, Function, If, Loop, Operation, Pullback, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import blocks_of, free_values
from stadt.ir.types import INT, Array, Instance, Scalar
from stadt.rules.indexing import add_at
from stadt.rules.kinds import Elementwise, General, Linear, Shape, Write
from stadt.runtime.ledger import Ledger
from stadt.runtime.shadows import accumulate, add_into, if_used, require_real_scalar, reversed_range, take
from stadt.specialise.builder import Scope
from stadt.specialise.heap.containers import entry


class _Reverse(Primal):
    def __init__(
        self,
        function: Function,
        seeds: Collection[Value],
        private: Collection[Value],
        dispatched: bool,
        rewound: Collection[Value] = (),
    ) -> None:
        super().__init__(function, seeds, private, dispatched, rewound)
        self.pasts: dict[Value, Value] = {}  # for each rewound array, the copy in which writes are undone
        self.terms: defaultdict[Value, list[Term]] = defaultdict(list)
        self.mirror_of: dict[int, Scope] = {}
        gathered = gathered_in(function, self.aliases.order)
        self.buffered = {self.aliases.root(value) for value in gathered if isinstance(value.type, Array)}
        self.poles = PoleMarks(self, self.terms)
        self.introduce(function.body.parameters)
        self.copy_operations(function.body.operations)

    def has_shadow(self, value: Value) -> bool:
        root = self.aliases.root(value)
        return isinstance(root.type, Array) and (
            root in self.shadows or root in self.buffered or self.activity.is_memory(root)
        )

    def shadow_of(self, value: Value) -> Value:
        if value not in self.shadows and not self.aliases.view_of(value):
            with self.s.inside(self.mirror_of[self.aliases.order.home[value]]):
                self.shadows[value] = named_after(self.zeros_like(value), value)
        return super().shadow_of(value)

    def contribute(self, value: Value, term: Term) -> None:
        term = replace(term, value=self.real_if_needed(term.value, value))
        if not self.has_shadow(value):
            self.terms[value].append(term)
            return
        add = accumulate if self.is_in_ledger(self.aliases.root(value)) else add_into
        self.s.emit(add, [self.shadow_of(value), masked(self.s, term).value], Effect.WRITE, NONE.type)

    def _take(self, value: Value) -> Value:
        shadow = self.shadows[value]
        is_scalar = isinstance(shadow.type, Array) and not shadow.type.shape
        return self.s.emit(
            take, [shadow], Effect.WRITE, types.scalar(types.dtype_of(shadow.type).type) if is_scalar else shadow.type
        )

    def collect(self, value: Value) -> Term | None:
        """The whole cotangent of `value`, now that the reverse pass has reached its definition."""
        terms = self.terms.pop(value, [])
        shadow = self.shadows.get(value)
        if shadow is not None and value in self.aliases.fetched:
            if terms:
                cotangent = masked(self.s, added(self.s, terms)).value
                self.s.emit(accumulate, [shadow, cotangent], Effect.WRITE, NONE.type)
            return None
        if shadow is not None and self.is_in_ledger(value):
            terms += [Term(self._take(value), True)] if self.activity.made_from(value) else []
        elif shadow is not None:  # one made by the forward pass must be left zeroed for the next pullback
            is_kept = (
                self.dispatched and self.activity.is_memory(value) and self.aliases.group(value) in self.aliases.merged
            )
            terms.append(Term(self._take(value) if is_kept else shadow, True))
        if not terms:
            return None
        total = added(self.s, terms)
        named_after(total.value, value)
        return total

    def settled(self, term: Term | None, value: Value) -> Value:
        """A cotangent that can cross a merge."""
        return self.zeros_like(value) if term is None else self.conform(masked(self.s, term).value, value)

    def undo(self, operations: Sequence[Operation]) -> None:
        for operation in reversed(operations):
            self.s.location = operation.location
            if isinstance(operation, Call):
                self._undo_call(operation)
            elif isinstance(operation, Loop):
                self._undo_loop(operation)
            elif isinstance(operation, If):
                self._undo_if(operation)

    def _past(self, value: Value) -> Value:
        """`value`, as it was at this point of the forward pass."""
        if self.aliases.root(value) not in self.rewound:
            return value
        if view := self.aliases.view_of(value):
            return self.s.emit(
                view.callee, [self._past(view.arguments[0]), *view.positional[1:]], Effect.VIEW, value.type, view.named
            )
        if value not in self.pasts:
            home, last = self.aliases.order.home[value], value
            if self.dispatched and self.aliases.outlives(value):
                with self.s.inside(self.scope_of[home]):
                    last = self._snapshot(value)
            with self.s.inside(self.mirror_of[home]):
                self.pasts[value] = self._snapshot(last)
        return self.pasts[value]

    def _rewind(self, call: Call) -> None:
        if call in self.replaced:
            target, *index, _ = call.arguments
            arguments = [self._past(target), *(index or [constant(...)]), self.replaced[call]]
            self.s.emit(operator.setitem, arguments, Effect.WRITE, NONE.type)
        elif call in self.as_read and call.effect is Effect.PURE and call.function is not operator.getitem:
            read = self.as_read[call]
            self.as_read[call] = replace(
                read, results=(self._past(read.result),), arguments=tuple(map(self._past, read.arguments))
            )

    def _undo_call(self, call: Call) -> None:
        if self.rewound:
            self._rewind(call)
        if call in self.pullbacks:
            self.s.emit(self.pullbacks[call], [], Effect.UNKNOWN, NONE.type)
        elif call.effect is Effect.WRITE:
            if call in self.as_read:
                self._undo_write(call)
        elif not (call.effect is Effect.VIEW and self.has_shadow(call.result)):
            term = self.collect(call.result)
            if term is not None and call in self.as_read:
                self._undo_primitive(call, term)

    def _undo_write(self, call: Call) -> None:
        target, value = call.arguments[0], call.arguments[-1]
        rule = call.op.rule
        assert isinstance(rule, Write)
        g = self.rule(rule.pullback, [self.shadow_of(target), *self.as_read[call].arguments])
        if self.activity.is_active(value, call):
            self.contribute(value, summed_to(self.s, Term(g, True), value, g.type))

    def _undo_primitive(self, call: Call, term: Term) -> None:
        s, read, rule = self.s, self.as_read[call], call.op.rule
        active = [(k, value) for k, value in enumerate(operands(call)) if self.activity.is_active(value, call)]
        if isinstance(rule, Elementwise):
            self._undo_elementwise(call, rule, term, active)
            return
        given, term = term, self.poles.without_marks(call, read, term)
        g, may_be_unused = masked(s, term).value, term.has_holes or term.may_saturate or bool(term.masks)
        if isinstance(rule, Linear):
            with zeros_prevailing(self, call, g, may_be_unused) if rule.mixes else nullcontext():
                parts = self.rule(rule.transposes, [g, *read.positional], read.named)
            has_holes = (term.has_holes or rule.shape is Shape.RANK) and not rule.mixes
        elif isinstance(rule, General):
            with zeros_prevailing(self, call, g, may_be_unused):
                parts = self.rule(rule.pullback, [g, read.result, *read.positional], read.named)
            has_holes = rule.selects
        else:
            array, index = call.arguments[0], read.arguments[1]
            s.emit(add_at, [self.shadow_of(array), index, self.real_if_needed(g, array)], Effect.WRITE, NONE.type)
            return
        for position, value in active:
            part = Term(s.apply(operator.getitem, parts, position), has_holes, (), term.may_saturate)
            has_new_zeros = (may_be_unused and not has_holes) or (isinstance(rule, General) and rule.saturates)
            part = with_new_zeros(self, part, value) if has_new_zeros else part
            self.contribute(value, self.poles.with_marks(call, read, position, given, part))

    def _undo_elementwise(self, call: Call, rule: Elementwise, term: Term, active: list[tuple[int, Value]]) -> None:
        s, read, given = self.s, self.as_read[call], term
        term = self.poles.without_marks(call, read, term)
        if rule.selects or (len({value for _, value in active}) > 1 and not self._feeds_from_chain(active)):
            term = masked(s, term)
        conjugates = any(map(is_complex, (call.result, *call.arguments)))
        g = s.apply(np.conjugate, term.value) if conjugates else term.value
        products = self.rule(rule.products, [g, read.result, *read.arguments])
        for position, value in active:
            product = entry(s, products, position)
            if product.holds(None):
                continue
            part = replace(term, value=s.apply(np.conjugate, product) if conjugates else product)
            if may_make_nan(s, product, g):
                if term.has_holes and not term.awaits_mask:
                    part = replace(part, masks=(term.value, *term.masks), awaits_mask=True)
                part = passed_back(self, call, read, position, term, part)
            if rule.selects:
                part = masked(s, replace(off_bounds(self, call, read, part), has_holes=True))
            part = self.poles.with_marks(call, read, position, given, part)
            self.contribute(value, summed_to(s, part, value, call.result.type))

    def _feeds_from_chain(self, active: list[tuple[int, Value]]) -> bool:
        """Whether the chain goes on through every operand, so that masking now would be done again."""
        sources = (self.aliases.order.definition.get(value) for _, value in active)
        return all(isinstance(c, Call) and isinstance(c.op.rule, Elementwise) for c in sources)

    def _by_value(self, merged: Value) -> bool:
        return (
            types.is_numeric(merged.type)
            and self.activity.is_ever_active(merged)
            and not self.activity.is_memory(merged)
        )

    def _has_terms(self, value: Value) -> bool:
        return value is self.poles.count or self.activity.is_ever_active(value)

    def _outer_scalars(self, region: Operation) -> dict[Value, Term | None]:
        """The scalars from outside that `region` may add to, each with its cotangent so far."""
        inner = [
            value
            for block in blocks_of(region)
            for value in free_values(block.operations, block.yields)
            if value not in block.parameters
        ]
        outer = [value for value in dict.fromkeys(inner) if isinstance(value.type, Scalar) and self._has_terms(value)]
        outer += [self.poles.count] if self.poles.counts_in(region) else []
        return {value: added(self.s, terms) if (terms := self.terms.pop(value, None)) else None for value in outer}

    def _undo_block(
        self, block: Block, arriving: list[tuple[Value, Term | None]], leaving: Sequence[Value]
    ) -> tuple[Scope, list[Value]]:
        """The adjoint of `block`, given cotangents for values in it, and the cotangents that it ends with."""
        with self.s.inside(Scope()) as scope:
            self.mirror_of[block.tag] = scope
            for value, term in arriving:
                if term is not None and self._has_terms(value):
                    self.contribute(value, term)
            self.undo(block.operations)
            found = [self.collect(v) if v in block.parameters else self._pending(v) for v in leaving]
            return scope, [self.settled(term, value) for term, value in zip(found, leaving)]

    def _pending(self, value: Value) -> Term | None:
        return added(self.s, terms) if (terms := self.terms.pop(value, None)) else None

    def _undo_if(self, region: If) -> None:
        incoming = [(k, self.collect(result)) for k, result in enumerate(region.results) if self._by_value(result)]
        outer = self._outer_scalars(region)
        blocks = []
        for block in blocks_of(region):
            arriving = [*outer.items(), *((block.yields[k], term) for k, term in incoming)]
            scope, yields = self._undo_block(block, arriving, list(outer))
            blocks.append(Block((), tuple(scope.operations), tuple(yields), mirrors=block.tag))
        results = [named_after(Value(derivative_type(value.type)), value) for value in outer]
        self.s.append(If(tuple(results), region.condition, blocks[0], blocks[1], region.location))
        for value, result in zip(outer, results):
            self.terms[value].append(Term(result, True))

    def _undo_loop(self, loop: Loop) -> None:
        s, body = self.s, loop.body
        slots = [k for k, result in enumerate(loop.results) if self._by_value(result)]
        last = [self.collect(loop.results[k]) for k in slots]
        initial = [self.settled(term, loop.results[k]) for k, term in zip(slots, last)]
        outer = self._outer_scalars(loop)
        initial += [self.settled(term, value) for value, term in outer.items()]
        carried = [*(body.parameters[k + 1] for k in slots), *outer]
        parameters, results = ([named_after(Value(derivative_type(v.type)), v) for v in carried] for _ in range(2))
        ends = [*(body.yields[k + 1] for k in slots), *outer]
        arriving = [Term(parameter, True) for parameter in parameters]
        for position, (k, term) in enumerate(zip(slots, last)):
            if term and is_running_total(loop, k):  # no iteration is discarded
                arriving[position] = term.settled_as(parameters[position])
        scope, yields = self._undo_block(body, list(zip(ends, arriving)), carried)
        s.location = loop.location
        if body.tag in self.trip_counts:
            steps, item = s.apply(range, self.trip_counts[body.tag]), Value(INT)
        else:
            assert loop.iterable is not None
            steps, item = (
                s.emit(reversed_range, [loop.iterable], Effect.PURE, Instance(range)),
                Value(INT, body.parameters[0].name),
            )
        block = Block((item, *parameters), tuple(scope.operations), (FALSE, *yields), mirrors=body.tag)
        s.append(Loop(tuple(results), steps, tuple(initial), block, loop.location))
        for value, result in zip([*(loop.initial[k] for k in slots), *outer], results):
            if self._has_terms(value):
                self.contribute(value, Term(result, True))

    def gradient_for(self, parameter: Value, returned: set[Value]) -> Value:
        """In the class and dtype of `parameter`, and in memory of its own."""
        g = self.settled(self.collect(parameter), parameter)
        if not isinstance(parameter.type, Array):
            cls = types.class_of(parameter.type)
            return g if types.class_of(g.type) is cls else self.s.apply(cls, g)
        memory = g
        while (source := self.s.definitions.get(memory)) is not None and source.function is if_used:
            memory = source.arguments[0]
        is_own = source is not None and source.effect in (Effect.PURE, Effect.WRITE) and memory not in returned
        returned.add(memory)
        return g if is_own else self.s.emit(np.array, [g], Effect.PURE, parameter.type)


def _adjoint(
    finish: Callable[[_Reverse], Function],
    function: Function,
    seeds: Collection[Value],
    dispatched: bool,
    rewinds: bool,
) -> Function:
    """Which snapshots are needed shows only in the adjoint, so one that gains from rewinding is made twice."""
    private = () if dispatched else seeds
    adjoint = finish(sweep := _Reverse(function, seeds, private, dispatched))
    rewound = worth_rewinding(function, adjoint, sweep.aliases) if rewinds else ()
    return finish(_Reverse(function, seeds, private, dispatched, rewound)) if rewound else adjoint


def pullback_mode(function: Function, active: Collection[Value], rewinds: bool = False) -> Function:
    """`function`, taking a ledger first and returning its value and a pullback. Cotangents go through the ledger."""
    return _adjoint(lambda sweep: _with_pullback(sweep, function), function, active, True, rewinds)


def gradient_mode(function: Function, wrt: Sequence[Value], rewinds: bool = False) -> Function:
    """`function`, returning its results and then the gradient of the first. It takes a ledger first if it needs one."""
    return _adjoint(lambda sweep: _with_gradient(sweep, function, wrt), function, wrt, False, rewinds)


def _with_pullback(sweep: _Reverse, function: Function) -> Function:
    with sweep.s.inside(Scope()) as scope:
        sweep.mirror_of[function.body.tag] = scope
        sweep.undo(function.body.operations)
        for parameter in function.body.parameters:
            sweep.collect(parameter)
    pullback = Value(name="pullback")
    sweep.s.append(Pullback((pullback,), Block((), tuple(scope.operations), ()), function.location))
    parameters, yields = (sweep.ledger, *function.body.parameters), (*function.body.yields, pullback)
    body = Block(parameters, tuple(sweep.s.scope.operations), yields, function.body.tag)
    return prune(Function(f"vjp_{function.name}", body, function.location))


def _with_gradient(sweep: _Reverse, function: Function, wrt: Sequence[Value]) -> Function:
    s, value = sweep.s, function.body.yields[0]
    s.location = function.location
    sweep.mirror_of[function.body.tag] = s.scope
    is_typed = types.is_numeric(value.type) and not types.shape_of(value.type) and not is_complex(value)
    if not is_typed and not value.is_undefined:
        s.emit(require_real_scalar, [value], Effect.OBSERVE, NONE.type)
    if is_typed and sweep.activity.is_ever_active(value):
        sweep.contribute(
            value, Term(sweep.conform(constant(1.0), value) if isinstance(value.type, Array) else constant(1.0))
        )
    elif isinstance(value.type, types.Unknown) and sweep.activity.uses_ledger:
        shadow = s.emit(Ledger.shadow, [sweep.ledger, value], Effect.MOVE)
        s.emit(accumulate, [shadow, constant(1.0)], Effect.WRITE, NONE.type)
    sweep.undo(function.body.operations)
    s.location, returned = function.location, set[Value]()
    yields = (*function.body.yields, *(sweep.gradient_for(parameter, returned) for parameter in wrt))
    adjoint = prune(
        Function(
            f"grad_{function.name}", Block((), tuple(s.scope.operations), yields, function.body.tag), function.location
        )
    )
    ledger = [sweep.ledger] if sweep.ledger in free_values(adjoint.body.operations) else []
    return replace(
        function, name=adjoint.name, body=replace(adjoint.body, parameters=(*ledger, *function.body.parameters))
    )
