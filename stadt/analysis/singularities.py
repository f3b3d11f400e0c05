"""Which values lie before or after a root, a pole or a saturation. Only those need guarding against `0 * inf`."""

from __future__ import annotations

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from stadt.analysis.activity import Activity, operands
from stadt.analysis.flow import pushed_for
from stadt.analysis.order import gathered_in
from stadt.analysis.poles import Edges, PolePaths, closure, may_give_infinity
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Value, constant
from stadt.ir.traverse import calls_in, is_one_of, merges, walk
from stadt.ops.traits import Singularity, Trait
from stadt.rules.conversions import pack
from stadt.rules.kinds import Elementwise, General
from stadt.runtime.kinks import expect_singularities

_FEW, _LONGEST_SHIFT = 3, 4
# The identity, before a root whose square `passes/curvature.py` follows. That root has a limit, and needs no NaN.
FOLLOWED = constant(operator.pos)


class _Sign(enum.IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    EXPONENTIAL = 2  # zero only by underflow, and then so are the points beside it
    POSITIVE = 3


_AVOIDED = {
    _Sign.EXPONENTIAL: Singularity.POLE,
    _Sign.POSITIVE: Singularity.POLE | Singularity.ROOT | Singularity.STEEP,
}


def last_constant(call: Call) -> Any:
    return call.arguments[-1].constant if call.arguments[-1].is_constant else None


def is_square(call: Call) -> bool:
    """Whether it is an even power of its first operand."""
    if call.has(Trait.POWER):
        return isinstance(exponent := last_constant(call), (int, float)) and exponent % 2 == 0
    return call.has(Trait.SQUARES) or (call.has(Trait.MULTIPLIES) and len({*call.arguments}) == 1)


def is_monomial(call: Call | None) -> bool:
    if call is None:
        return False
    is_power = call.has(Trait.POWER) and isinstance(last_constant(call), (int, float))
    return last_constant(call) > 1 if is_power else call.has(Trait.MULTIPLIES)


def is_level_in(call: Call, values: set[Value]) -> bool:
    """Whether it is a function of these values alone, whose slope is 0 where they are."""
    factors = call.arguments[:1] if call.has(Trait.POWER) else call.arguments
    has_any_exponent = call.has(Trait.POWER) and not call.arguments[1].is_constant
    return (call.has(Trait.LEVEL_AT_ZERO) or is_monomial(call) or has_any_exponent) and values.issuperset(factors)


def has_root(call: Call) -> bool:
    is_elementwise = isinstance(call.op.rule, Elementwise)
    return is_elementwise and call.op.singularity_in(0, last_constant(call)) & ~Singularity.STEEP == Singularity.ROOT


def has_pole(call: Call) -> bool:
    if not isinstance(call.op.rule, Elementwise) or not may_give_infinity(call):
        return False
    return any(Singularity.POLE in call.op.singularity_in(k, last_constant(call)) for k in range(len(call.arguments)))


def _target(call: Call) -> Value:
    return call.arguments[0] if call.effect is Effect.WRITE else call.results[0]


def _reached(edges: Edges, starts: Iterable[Value]) -> set[Value]:
    return closure(starts, lambda value: edges.get(value, ()))


class Singularities:
    def __init__(self, function: Function, activity: Activity, dispatched: bool) -> None:
        self._function, self._activity, self._aliases = function, activity, activity.aliases
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self._users: defaultdict[Value, list[Value]] = defaultdict(list)
        self._traits: dict[tuple[Call, int], Singularity] = {}
        self._signs: dict[Value, _Sign] = {}
        aliases = self._aliases
        self._leaving = aliases.escaping | aliases.shared if activity.uses_ledger else set()
        self._leaving |= aliases.outliving | aliases.returned if dispatched else set()
        for source, value in self._flows(function):
            if activity.is_ever_active(source):
                self._sources[value].append(source)
                self._users[source].append(value)
        for call in calls_in(function.body.operations):
            self._note_sign(call)
            if isinstance(rule := call.op.rule, Elementwise):
                self._note_traits(call)
            elif isinstance(rule, General) and rule.saturates:
                self._traits[call, 0] = Singularity.SATURATES

    def _flows(self, function: Function) -> Iterator[tuple[Value, Value]]:
        group = self._aliases.group
        for popped, pushed in pushed_for(function.body.operations).items():
            yield from ((value, popped) for value in pushed)
        for value in self._aliases.order.home:
            if self._activity.is_memory(value):
                yield from ((value, group(value)), (group(value), value))
        for operation in walk(function.body.operations):
            yield from ((arrival, value) for value, arrivals in merges(operation) for arrival in arrivals)
            if isinstance(operation, Call):
                yield from ((operand, _target(operation)) for operand in operands(operation))

    def _sign(self, value: Value) -> _Sign:
        is_real = value.is_constant and types.kinds_of(value.type) in ({"f"}, {"i"})
        return _Sign.POSITIVE if is_real and value.constant > 0 else self._signs.get(value, _Sign.ANY)

    def _note_sign(self, call: Call) -> None:
        if len(call.results) != 1 or types.kinds_of(call.result.type) != {"f"} or self._activity.is_memory(call.result):
            return
        signs = [self._sign(value) for value in operands(call)]
        if call.has(Trait.EXPONENTIAL):
            self._signs[call.result] = _Sign.EXPONENTIAL
        elif call.has(Trait.NOT_NEGATIVE) or is_square(call):
            self._signs[call.result] = _Sign.NOT_NEGATIVE
        elif call.has(Trait.ADDS) and min(signs):
            self._signs[call.result] = max(signs)
        elif call.has(Trait.KEEPS_SIGN):
            self._signs[call.result] = min(*signs, _Sign.POSITIVE if len(signs) == 1 else _Sign.EXPONENTIAL)

    def _note_traits(self, call: Call) -> None:
        for position, value in enumerate(call.arguments):
            if self._activity.is_active(value, call):
                traits = call.op.singularity_in(position, last_constant(call))
                avoided = (
                    Singularity.TAME
                    if Singularity.OFF_ZERO in traits
                    else _AVOIDED.get(self._sign(value), Singularity.TAME)
                )
                self._traits[call, position] = traits & ~avoided

    def traits(self, call: Call, position: int) -> Singularity:
        return self._traits.get((call, position), Singularity.TAME)

    def _having(self, wanted: Singularity) -> list[tuple[Value, Value]]:
        """The operand and the result of each operation with any of these traits."""
        return [(call.arguments[k], call.result) for (call, k), traits in self._traits.items() if traits & wanted]

    @functools.cached_property
    def before_saturation(self) -> set[Value]:
        """If one of these is infinite, the result may still be finite."""
        return _reached(
            self._sources, [*self._leaving, *(operand for operand, _ in self._having(Singularity.SATURATES))]
        )

    @functools.cached_property
    def feeding_saturation(self) -> set[Value]:
        """Those of them that get there by elementwise operations alone."""
        elementwise: defaultdict[Value, list[Value]] = defaultdict(list)
        for call, position in self._traits:
            elementwise[call.result].append(call.arguments[position])
        return _reached(elementwise, (operand for operand, _ in self._having(Singularity.SATURATES)))

    @functools.cached_property
    def before_singularity(self) -> set[Value]:
        """The result may be finite, and yet its slope in one of these be infinite."""
        roots = (operand for operand, _ in self._having(Singularity.ROOT))
        poles = (operand for operand, result in self._having(Singularity.POLE) if result in self.before_saturation)
        return _reached(self._sources, [*self._leaving, *roots, *poles])

    @functools.cached_property
    def before_root(self) -> set[Value]:
        """Those of them that reach a root through a few elementwise operations, or leave the function."""
        near = {*self._leaving, *(operand for operand, _ in self._having(Singularity.ROOT))}
        for _ in range(_FEW):
            near |= {call.arguments[position] for call, position in self._traits if call.result in near}
        return near

    @functools.cached_property
    def before_steep_root(self) -> set[Value]:
        return _reached(self._sources, (operand for operand, _ in self._having(Singularity.STEEP)))

    @functools.cached_property
    def after_singularity(self) -> set[Value]:
        """A root or a pole in this function may give one of these an infinite slope."""
        return _reached(self._users, (result for _, result in self._having(Singularity.ROOT | Singularity.POLE)))

    @functools.cached_property
    def _root_calls(self) -> list[Call]:
        calls = (call for (call, _), traits in self._traits.items() if traits & ~Singularity.STEEP == Singularity.ROOT)
        sources = ((call, self._aliases.order.definition.get(call.arguments[0])) for call in calls)
        return [call for call, source in sources if not (isinstance(source, Call) and source.callee is FOLLOWED)]

    @functools.cached_property
    def copies_of_roots(self) -> set[Value]:
        """Each of their active elements is a root's result, which has only been moved since."""
        roots = {call.result for call in self._root_calls}
        if not roots:
            return roots
        others = {*self._function.body.parameters, *self._aliases.fetched}
        for call in calls_in(self._function.body.operations):
            is_active = any(map(self._activity.is_ever_active, operands(call)))
            if is_active and not (call.has(Trait.MOVES | Trait.CONVERTS) or is_one_of(call, (pack, operator.setitem))):
                others.add(_target(call))
        roots -= {root for root in roots if self._aliases.is_written(root)}
        moves = {value: [user for user in users if user not in roots] for value, users in self._users.items()}
        return _reached(self._users, roots) - _reached(moves, others - roots)

    def _keeps_a_root(self, source: Value, value: Value) -> bool:
        """Whether `value` is `source` scaled, selected, or shifted by data."""
        call = self._aliases.order.definition.get(value)
        if not isinstance(call, Call) or not isinstance(rule := call.op.rule, Elementwise):
            return False
        is_alone = not any(self._activity.is_active(other, call) for other in call.arguments if other is not source)
        if call.has(Trait.ADDS | Trait.SUBTRACTS | Trait.MULTIPLIES):
            return is_alone or (call.has(Trait.MULTIPLIES) and not is_square(call))
        is_numerator = call.has(Trait.DIVIDES) and source is not call.arguments[1]
        return is_numerator or rule.selects or call.has(Trait.KEEPS_ELEMENTS | Trait.ABSOLUTE)

    def _crosses(self, source: Value, value: Value) -> bool:
        """Whether a zero in the cotangent that comes back this way may be that of a discarded element."""
        call = self._aliases.order.definition.get(value)
        if not isinstance(call, Call) or source not in call.arguments:
            return True
        return call.has(Trait.MOVES | Trait.CONVERTS) or call.function is pack

    @functools.cached_property
    def _roots(self) -> list[Value]:
        """The root of a sum of squares is left out, since whatever is level in it has the slope 0."""
        return [call.result for call in self._root_calls if not self._sign(call.arguments[0])]

    @functools.cached_property
    def _arriving(self) -> set[Value]:
        """The values that another function's root or pole may have given."""
        is_told = any(call.function is expect_singularities for call in calls_in(self._function.body.operations[:1]))
        return set(self._aliases.fetched if is_told else ())

    @functools.cached_property
    def _root_holders(self) -> set[tuple[Value, bool]]:
        """Each value that may hold a root, scaled or shifted, and whether it was merged, selected or stored."""
        order, steps = self._aliases.order, {(root, False): 0 for root in self._roots}
        steps |= {(value, True): 0 for value in self._arriving}
        for source, has_crossed in (pending := list(steps)):
            for value in self._users.get(source, ()):
                crosses, keeps = self._crosses(source, value), self._keeps_a_root(source, value)
                call = order.definition.get(value)
                selects = isinstance(call, Call) and getattr(call.op.rule, "selects", False)
                state = value, has_crossed or crosses or selects or order.home.get(value) != order.home.get(source)
                length = steps[source, has_crossed] + (not crosses)
                if (crosses or keeps) and length < steps.get(state, _LONGEST_SHIFT + 1):
                    steps[state] = length
                    pending.append(state)
        return set(steps)

    @property
    def holding_roots(self) -> set[Value]:
        return {value for value, _ in self._root_holders}

    @functools.cached_property
    def level_in_some_roots(self) -> set[Call]:
        """The operations that are level at 0, in what may be a moved root and may be anything else."""
        if not (moved := {value for value, has_crossed in self._root_holders if has_crossed}):
            return set()
        calls = {call for call, _ in self._traits}
        return {call for call in calls if is_level_in(call, moved) and not is_level_in(call, self.copies_of_roots)}

    @functools.cached_property
    def marked_roots(self) -> set[Value]:
        """The roots whose cotangent may come from one of those, here or in another function."""
        operands_ = (value for call in self.level_in_some_roots for value in call.arguments)
        ends = [*operands_, *(self._leaving & self.holding_roots)] if self._roots else []
        return _reached(self._sources, ends).intersection(self._roots)

    @functools.cached_property
    def pole_paths(self) -> PolePaths:
        gathered = gathered_in(self._function, self._aliases.order) | set(filter(self._activity.is_memory, self._users))
        edges = self._sources, self._users
        return PolePaths(self._activity, edges, self._traits, self._arriving, self._leaving, gathered)

    @functools.cached_property
    def from_outside(self) -> set[Value]:
        return _reached(self._users, self._aliases.fetched)
