"""Chooses between saving a forward value and computing it again, as a minimum cut through each block.

Only correctly rounded operations are done again, so the reverse pass sees the same bits on any back end.
"""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Collection, Mapping

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value
from stadt.ops.traits import Trait
from stadt.specialise.calls.subscripts import is_basic

_USUAL_LENGTH = 64
_SCALAR_PENALTY = 12  # saving a number is cheaper, beside arithmetic on it, than saving an array is
_Node = tuple[Value, bool]  # with whether it is at hand in the reverse pass, as opposed to being computed there


def _size(value: Value, aliases: Aliases) -> float:
    """A view keeps its whole base alive, unless that is from another block."""
    root, homes = aliases.root(value), aliases.order.home
    if not isinstance(root.type, types.Array) or homes.get(root) != homes.get(value):
        return 1 if types.is_inexact(value.type) else 1 / 4
    lengths = (n if isinstance(n, int) else _USUAL_LENGTH for n in root.type.shape)
    return math.prod(lengths) * root.type.dtype.itemsize / 8


def _is_exact(call: Call) -> bool:
    """Whether it is cheap, and gives the same bits however it is compiled."""
    if call.function is operator.getitem:
        index = call.arguments[1]
        return not index.holds(False) if index.is_constant else is_basic(index.type)
    if call.has(Trait.EXACT_SQUARE):
        exponent = call.arguments[1]
        return exponent.is_constant and type(exponent.constant) in (int, float) and exponent.constant in (1, 2)
    return call.has(Trait.EXACT)


def _can_repeat(call: Call, is_steady: Callable[[Value], bool]) -> bool:
    if call.effect is Effect.VIEW or (call.effect is Effect.BUILD and types.is_inert(call.result.type)):
        return True
    if call.effect is not Effect.PURE or not all(map(is_steady, (call.result, *call.arguments))):
        return False
    if not all(types.is_numeric(value.type) or types.is_inert(value.type) for value in (call.result, *call.arguments)):
        return False
    return _is_exact(call) and "c" not in types.kinds_of(call.result.type)


class _Network:
    """Flow runs from a wanted value back through those that it is made from, and drains at what recomputing costs."""

    def __init__(self) -> None:
        self.room: dict[_Node, dict[_Node, float]] = {}
        self.drain: dict[_Node, float] = {}
        self.full: set[_Node] = set()

    def connect(self, start: _Node, end: _Node, capacity: float) -> None:
        self.room.setdefault(start, {})[end] = capacity
        self.room.setdefault(end, {}).setdefault(start, 0)

    def push_from(self, start: _Node) -> bool:
        previous: dict[_Node, _Node | None] = {start: None}
        queue = deque([start])
        while queue and self.drain.get(queue[0], 0) <= 0:
            node = queue.popleft()
            found = [n for n, room in self.room[node].items() if room > 0 and n not in previous and n not in self.full]
            previous.update(dict.fromkeys(found, node))
            queue += found
        if not queue:
            self.full.update(previous)
            return False
        path, end = [], queue[0]
        while (before := previous[end]) is not None:
            path.append((before, end))
            end = before
        flow = min(self.drain[queue[0]], *(self.room[a][b] for a, b in path))
        self.drain[queue[0]] -= flow
        for a, b in path:
            self.room[a][b] -= flow
            self.room[b][a] += flow
        return True


def worth_recomputing(
    wanted: Collection[Value], made: Mapping[Value, Call | None], aliases: Aliases, price: float, outlives: bool
) -> set[Value]:
    """`made` has a block's values that are not free. `price` is an operation's cost, if saving its result costs 1."""

    def is_steady(value: Value) -> bool:
        return not aliases.may_change(value) and not (outlives and aliases.outlives(value))

    network, pending = _Network(), [value for value in wanted if value in made]
    while pending:
        if ((value := pending.pop()), False) in network.drain:
            continue
        call, size = made[value], _size(value, aliases)
        network.connect((value, True), (value, False), size)
        network.drain[value, False] = math.inf
        if call is not None and len(call.results) == 1 and _can_repeat(call, is_steady):
            cost = price * (size if types.shape_of(value.type) else _SCALAR_PENALTY)
            network.drain[value, False] = cost if call.effect is Effect.PURE else 0
            for argument in filter(made.__contains__, call.arguments):
                network.connect((value, False), (argument, True), math.inf)
                pending.append(argument)
    for value in filter(made.__contains__, wanted):
        while (value, True) not in network.full and network.push_from((value, True)):
            pass
    return {value for value, is_at_hand in network.full if not is_at_hand}
