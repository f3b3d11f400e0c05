"""Which values are locally constant whatever is differentiated, and which arrays are read as they were made."""

from __future__ import annotations

import operator
from collections import defaultdict

import numpy as np

from stadt.analysis.activity import operands
from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Call, Function, Operation, Value
from stadt.ir.traverse import blocks_of, merges, operands_of, walk

Users = defaultdict[Value, list[Operation | None]]  # None stands for the end of a block


def users_in(function: Function) -> Users:
    users: Users = defaultdict(list)
    blocks = [function.body]
    for operation in walk(function.body.operations):
        blocks += blocks_of(operation)
        for value in operands_of(operation):
            users[value].append(operation)
    for value in (value for block in blocks for value in block.yields):
        users[value].append(None)
    return users


def _has_rule(call: Call) -> bool:
    return call.effect.computes and (call.function is operator.getitem or call.op.rule is not None)


def _is_sign(call: Call) -> bool:
    return call.function is np.sign and types.kinds_of(call.result.type) == {"f"}


class Steadiness:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.assumed: set[Value] = set()  # what the caller knows to be steady
        self._arrivals = {v: found for operation in walk(function.body.operations) for v, found in merges(operation)}

    def is_steady(self, value: Value) -> bool:
        """Whether `value` is made only of constants, counts, signs and comparisons."""
        aliases, pending, seen = self.aliases, [value], set[Value]()
        while pending:
            value = pending.pop()
            is_discrete = types.is_numeric(value.type) and not types.is_inexact(value.type)
            if value in seen or value in self.assumed or value.is_constant or is_discrete:
                continue
            seen.add(value)
            source = aliases.order.definition.get(value)
            if aliases.may_change(value) and aliases.group(value) in aliases.shared:
                return False
            pending += (w.arguments[-1] for w in aliases.writes if aliases.may_overlap(w.arguments[0], value))
            if value in self._arrivals:
                pending += self._arrivals[value]
            elif not isinstance(source, Call) or not _has_rule(source):
                return False
            elif not _is_sign(source):
                pending += operands(source)
        return True

    def is_differentiated(self, value: Value, users: Users) -> bool:
        """Whether anything may use the derivative of `value`."""
        pending, seen = [value], set[Value]()
        while pending:
            seen.add(value := pending.pop())
            for user in users[value]:
                if not isinstance(user, Call) or not user.effect.computes:
                    return True
                passes = value in operands(user) and user.result not in self.assumed and not _is_sign(user)
                pending += [user.result] if passes and user.result not in seen else []
        return False

    def changes_between(self, value: Value, first: Operation, last: Operation) -> bool:
        """Whether something may write to `value` after `first` has run and before `last` does."""
        aliases, order = self.aliases, self.aliases.order
        if not aliases.may_change(value):
            return False
        start, end = order.position[first], order.position[last]
        may_repeat = order.block_of[first] != order.block_of[last]  # `last` may then run twice with no `first` between
        return any(
            start < order.position[call]
            and (order.position[call] < end or (may_repeat and order.earliest[call] <= end))
            and aliases.disturbs(call, value)
            for call in (*aliases.writes, *aliases.unknown_calls)
        )
