"""Where the infinity at a pole can go before a saturation makes it finite again, as in `exp(log(w))` at 0.

Only the ways that programs use on purpose are followed: sums and multiples of logarithms or of reciprocals.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping

from stadt.analysis.activity import Activity
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ops.traits import Singularity, Trait
from stadt.rules.kinds import Elementwise, General, Linear

Values = set[Value]
_KEEPING = Trait.NEGATES | Trait.ABSOLUTE | Trait.EXPONENTIAL | Trait.KEEPS_ELEMENTS
Edges = Mapping[Value, list[Value]]
Traits = Mapping[tuple[Call, int], Singularity]


def only_moves(call: Call) -> bool:
    """Or adds up. Its adjoint multiplies by nothing that could be infinite."""
    rule = call.op.rule
    is_plain = (isinstance(rule, Linear) and not rule.mixes) or (isinstance(rule, General) and rule.selects)
    return is_plain or call.function is operator.getitem


def _keeps_infinity(call: Call, source: Value) -> bool:
    rule = call.op.rule
    if not isinstance(rule, Elementwise):
        return only_moves(call) or (isinstance(rule, General) and rule.saturates)
    if call.has(Trait.DIVIDES | Trait.POWER):
        return call.has(Trait.DIVIDES) and source is not call.arguments[1]
    return len(call.arguments) > 1 or call.has(
        Trait.NEGATES | Trait.ABSOLUTE | Trait.EXPONENTIAL | Trait.KEEPS_ELEMENTS
    )


class PolePaths:
    """`arriving` may have met a pole in another function, and `leaving` may meet a saturation in one."""

    def __init__(
        self, activity: Activity, sources: Edges, users: Edges, traits: Traits, arriving: Values, leaving: Values
    ) -> None:
        self._definition, self._users = activity.aliases.order.definition, users
        poles = [call for (call, _), found in traits.items() if Singularity.POLE in found and _is_numpys(call)]
        plain = [call for call in poles if _is_plain(call, activity)]
        self.followed = self._holders([*arriving, *(call.result for call in plain)])
        saturations = (place for place, found in traits.items() if Singularity.SATURATES in found)
        self.saturations = {(call, k) for call, k in saturations if call.arguments[k] in self.followed}
        # The values whose cotangents may hold a mark.
        self.marked = {call.arguments[k] for call, k in self.saturations}
        self.marked |= leaving if arriving else self.followed & leaving
        self.holders = self._holders([*arriving, *(call.result for call in poles)]) if self.marked else set()
        for value in (pending := list(self.marked)):
            for source in sources.get(value, ()):
                call = self._computed_from(source, value)
                if source not in self.marked and (call is None or only_moves(call) or self._passes(call, source)):
                    self.marked.add(source)
                    pending.append(source)

    def _computed_from(self, source: Value, value: Value) -> Call | None:
        """None if `source` gets there by a merge or a store."""
        call = self._definition.get(value)
        return call if isinstance(call, Call) and source in call.arguments else None

    def _holders(self, starts: Iterable[Value]) -> set[Value]:
        found = set(starts)
        for source in (pending := list(found)):
            for value in self._users.get(source, ()):
                call = self._computed_from(source, value)
                if value not in found and (call is None or _keeps_infinity(call, source)):
                    found.add(value)
                    pending.append(value)
        return found

    def _passes(self, call: Call, source: Value) -> bool:
        return source in self.holders and _keeps_infinity(call, source)

    def marks(self, call: Call, position: int) -> bool:
        """Whether the operand's cotangent is to be marked where the operand is infinite."""
        is_on_a_path = call.result in self.marked and not only_moves(call)
        return (call, position) in self.saturations or (is_on_a_path and self._passes(call, call.arguments[position]))


def has_pole(call: Call) -> bool:
    if not isinstance(call.op.rule, Elementwise) or not _is_numpys(call):
        return False
    last = call.arguments[-1].constant if call.arguments[-1].is_constant else None
    return any(Singularity.POLE in call.op.singularity_in(k, last) for k in range(len(call.arguments)))


def _is_plain(pole: Call, activity: Activity) -> bool:
    """Most loops have a quotient or a power of what varies, and following those would slow them all."""
    if pole.has(Trait.POWER):
        return pole.arguments[1].is_constant
    return not (pole.has(Trait.DIVIDES) and activity.is_active(pole.arguments[0], pole))


def _is_numpys(call: Call) -> bool:
    """Python's own floats raise at a pole."""
    return types.class_of(call.result.type) not in (float, complex)
