"""How each value depends on the choice of basis in a tied subspace.

The *own* axis of a factorisation is the one that numbers its values. A value that has no role is an ordinary number,
which has its derivative from the rules, and so an operation that is not understood here is never lifted.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from stadt.autodiff.spectral.axes import Axes, Labels, labelled, rank, sampled, subscripted
from stadt.autodiff.spectral.steadiness import Steadiness, Users, users_in
from stadt.autodiff.sweep import is_complex
from stadt.ir import types
from stadt.ir.nodes import Call, Function, Value, constant
from stadt.ir.traverse import calls_in, definitions
from stadt.ir.types import Const
from stadt.ops.traits import Trait
from stadt.rules.elementwise import with_value
from stadt.rules.kinds import Constant, Elementwise, Shape
from stadt.rules.linalg.einsum import contract
from stadt.rules.linalg.probes import GENERAL, probing, unprobed, with_probes
from stadt.specialise.specialiser import Specialiser

_REVERSED = constant("reversed")  # a pick that stands for the slice `::-1`

Picks = tuple[Value, ...]  # the indices that the own axis has been through


class Kind(enum.Enum):
    FUNCTION = enum.auto()  # of each value; with two own axes, a diagonal matrix of that
    LINEAR = enum.auto()  # in each vector
    MODULUS = enum.auto()  # of something linear
    QUADRATIC = enum.auto()  # a vector against itself; with two own axes, against each other one
    INVARIANT = enum.auto()  # quadratic, and summed over the own axis


@dataclass(frozen=True)
class Role:
    kind: Kind
    source: Value  # the factorisation's values, with their probes
    own: Axes
    batch: Axes
    picks: Picks = ()
    sides: tuple[int, ...] = ()  # of the bases that its first term is made from
    is_conjugate: bool = False
    is_basis: bool = False  # only rearranged, or a product of two such
    factors: str = "fc"  # the kinds of number by which it may still be scaled along the own axis


@dataclass(frozen=True)
class Step:
    """How a value with a role was made. Its `carriers` are the arguments that hold vectors, or else functions."""

    call: Call
    role: Role
    carriers: tuple[int, ...] = ()
    factor: int | None = None  # the argument that scales the vectors by a function of the values
    weight: tuple[int, int | None] | None = None  # a steady argument and its own axis, or None for a diagonal matrix

    @property
    def indices(self) -> tuple[Value, ...]:
        return self.call.arguments[1:] if self.call.function is operator.getitem else ()


def picked(s: Specialiser, whole: Value, picks: Picks) -> Value:
    """The positions along the last axis of `whole` that `picks` lead to."""
    found = s.apply(np.arange, s.apply(operator.getitem, s.apply(np.shape, whole), -1))
    for pick in picks:
        found = s.apply(operator.getitem, found, slice(None, None, -1) if pick is _REVERSED else pick)
    return found


def is_basis(call: Call) -> bool:
    """Whether `call` gives a factor whose uses have not been examined."""
    return call.function is probing and call.arguments[3].holds(...) and types.is_numeric(call.result.type)


def is_square(call: Call) -> bool:
    return call.has(Trait.SQUARES) or (call.has(Trait.POWER) and call.arguments[1].type in (Const(2), Const(2.0)))


def _is_product(call: Call) -> bool:
    return call.has(Trait.MULTIPLIES | Trait.MATMUL) or call.function is contract


def is_pointwise(call: Call) -> bool:
    rule = call.op.rule
    is_typed = not call.keywords and all(types.is_numeric(value.type) for value in call.arguments)
    return is_typed and (
        isinstance(rule, Elementwise) or (isinstance(rule, Constant) and rule.shape is Shape.BROADCAST)
    )


def _other_axes(role: Role, value: Value) -> list[int]:
    """Those that are longer than 1."""
    return [k for k, n in enumerate(types.shape_of(value.type)) if n != 1 and k not in (*role.own, *role.batch)]


def _moved(role: Role, labels: Labels, result: Labels) -> Role | None:
    """`role` in a result that has these labels. The own axis may have been summed away."""
    own, batch = (
        tuple(result.index(labels[k]) for k in axes if labels[k] in result) for axes in (role.own, role.batch)
    )
    if role.kind is Kind.QUADRATIC and len(role.own) == 1 and not own:
        return replace(role, kind=Kind.INVARIANT, own=(), batch=())
    return replace(role, own=own, batch=batch) if (len(own), len(batch)) == (len(role.own), len(role.batch)) else None


def _varying_axis(value: Value, labels: Labels, label: Hashable) -> int | None:
    axis = labels.index(label) if label in labels else None
    return None if axis is None or types.shape_of(value.type)[axis] == 1 else axis


class Roles:
    def __init__(self, function: Function) -> None:
        self.definitions, self.steadiness = definitions(function.body), Steadiness(function)
        self.users: Users = users_in(function)
        self.steps: dict[Value, Step] = {}
        self.determinants: list[Call] = []  # of real orthogonal matrices, and so steady
        for call in calls_in(function.body.operations):
            step = self._step(call) if call.effect.computes and types.is_numeric(call.result.type) else None
            if step is not None and self._is_well_formed(step.role, call.result):
                self.steps[call.result] = step

    def ancestry(self, values: Iterable[Value], with_factors: bool = False) -> list[Step]:
        """The steps that made `values` from their factorisations, in order."""
        found, pending = dict[Value, Step](), list(values)
        while pending:
            if (value := pending.pop()) not in found:
                step = found[value] = self.steps[value]
                factor = (step.factor,) if with_factors and step.factor is not None else ()
                pending += (step.call.arguments[k] for k in (*step.carriers, *factor))
        return sorted(found.values(), key=lambda step: self.steadiness.aliases.order.position[step.call])

    @staticmethod
    def _is_well_formed(role: Role, value: Value) -> bool:
        if role.kind is not Kind.FUNCTION:
            return types.is_inexact(value.type) and len(role.own) <= 1 + (role.kind is Kind.QUADRATIC)
        is_matrix = sorted(role.own) == [rank(value) - 2, rank(value) - 1]
        return not _other_axes(role, value) and (len(role.own) == 1 or is_matrix)

    def _read(self, value: Value, reader: Call) -> Role | None:
        step = self.steps.get(value)
        return None if step is None or self.steadiness.changes_between(value, step.call, reader) else step.role

    def _origin(self, call: Call) -> Step | None:
        source = call.arguments[1 if call.function is probing else 0]
        made, count = self.definitions.get(source), rank(source) - 2
        if made is None or made.function is not with_probes or made.arguments[-1].holds(GENERAL):
            return None
        if call.function is unprobed:
            return Step(call, Role(Kind.FUNCTION, source, (count,), tuple(range(count))))
        side = call.arguments[2].constant
        return Step(call, Role(Kind.LINEAR, source, (count + 1,), tuple(range(count)), sides=(side,), is_basis=True))

    def _step(self, call: Call) -> Step | None:
        if call.function is unprobed or is_basis(call):
            return self._origin(call)
        read = {k: role for k, value in enumerate(call.arguments) if (role := self._read(value, call))}
        if call.function is np.linalg.det and 0 in read and read[0].is_basis and not is_complex(call.result):
            self.determinants.append(call)
            self.steadiness.assumed.add(call.result)
        found = {k: role for k, role in read.items() if role.kind is not Kind.INVARIANT}
        if call.function is operator.getitem:
            found.pop(1, None)
        if not found or len({role.source for role in found.values()}) > 1:
            return None
        if 0 in found and call.has(Trait.KEEPS_ELEMENTS):
            return self._copied(call, found[0])
        rearranges = call.function is operator.getitem or call.has(Trait.RESHAPES | Trait.MOVES_AXES | Trait.TOTALS)
        if [*found] == [0] and rearranges:
            role = self._rearranged(call, found[0])
            return None if role is None else Step(call, role, (0,))
        if all(role.kind is Kind.FUNCTION for role in found.values()):
            return self._function(call, found)
        if call.function is np.linalg.inv:
            return _inverted(call, found[0])
        if is_square(call) or call.has(Trait.ABSOLUTE):
            return self._squared(call, found[0]) if [*found] == [0] else None
        if call.keywords or any(role.kind is Kind.MODULUS for role in found.values()):
            return None
        if call.has(Trait.ADDS | Trait.SUBTRACTS):
            return self._added(call, found)
        is_known = call.function is not contract or call.arguments[2].is_constant
        return self._product(call, found) if is_known and (_is_product(call) or call.has(Trait.DIVIDES)) else None

    def _copied(self, call: Call, role: Role) -> Step | None:
        if rank(call.result) != rank(call.arguments[0]) or not types.is_inexact(call.result.type):
            return None
        if role.kind is Kind.LINEAR and call.has(Trait.CONJUGATES):
            role = replace(role, is_conjugate=not role.is_conjugate)
        if role.kind is not Kind.FUNCTION and is_complex(call.arguments[0]) and not is_complex(call.result):
            if role.kind is Kind.LINEAR and self.is_complex(role):
                return None
            role = replace(role, factors=role.factors.replace("c", ""))
        return Step(call, replace(role, is_basis=role.is_basis and call.function is not with_value), (0,))

    def is_complex(self, role: Role) -> bool:
        return is_complex(self.definitions[role.source].arguments[2])

    def _rearranged(self, call: Call, role: Role) -> Role | None:
        if call.function is operator.getitem:
            return self._subscripted(call, role)
        if call.has(Trait.RESHAPES):
            long = [k for k, length in enumerate(types.shape_of(call.result.type)) if length != 1]
            is_vector = len(role.own) == 1 and not role.batch and not _other_axes(role, call.arguments[0])
            return replace(role, own=(*long,), is_basis=False) if is_vector and len(long) == 1 else None
        found = sampled(call, role.own, role.batch)
        if found is None or role.kind is Kind.MODULUS or (call.function is np.flip and len(role.own) > 1):
            return None
        own, batch, is_reversed = found
        if not own and call.has(Trait.TOTALS) and role.kind is Kind.QUADRATIC and len(role.own) == 1:
            return replace(role, kind=Kind.INVARIANT, own=(), batch=(), is_basis=False)
        grows = len(own) > len(role.own) and role.kind is not Kind.FUNCTION
        if not own or grows or len(batch) != len(role.batch) or (call.has(Trait.TOTALS) and len(role.own) > 1):
            return None
        if call.function is np.flip and role.batch:
            return None
        is_same = role.is_basis and rank(call.result) == rank(call.arguments[0]) and not call.has(Trait.TOTALS)
        return replace(role, own=own, batch=batch, picks=role.picks + (_REVERSED,) * is_reversed, is_basis=is_same)

    def _subscripted(self, call: Call, role: Role) -> Role | None:
        found = subscripted(call, self.definitions)
        if found is None:
            return None
        moved, indices = found
        picks = tuple(indices[axis] for axis in role.own if axis in indices)
        if not moved.keys() >= {*role.own, *role.batch} or indices.keys() & role.batch or (picks and len(role.own) > 1):
            return None
        own, batch = (tuple(moved[axis] for axis in axes) for axes in (role.own, role.batch))
        is_same = role.is_basis and len(indices) == len(picks)
        return replace(role, own=own, batch=batch, picks=role.picks + picks, is_basis=is_same and not picks)

    def _aligned(self, call: Call, found: dict[int, Role]) -> Role | None:
        """The first role, in the result of an operation that broadcasts, if all have their axes in the same places."""
        labels, result = labelled(call)
        moved = [_moved(role, labels[k], result) for k, role in found.items()]
        places = {role and (frozenset(role.own), role.batch) for role in moved}
        return moved[0] if len(places) == 1 else None

    def _function(self, call: Call, found: dict[int, Role]) -> Step | None:
        first = next(iter(found.values()))
        if any(len(role.own) > 1 for role in found.values()):
            return Step(call, first, (*found,)) if _stays_diagonal(call, found) else None
        role = self._aligned(call, found) if is_pointwise(call) else None
        if role is None:
            return None
        labels, result = labelled(call)
        others = {k: _varying_axis(v, labels[k], result[role.own[0]]) for k, v in enumerate(call.arguments)}
        weights = [(k, axis) for k, axis in others.items() if k not in found and axis is not None]
        if len(weights) > 1 or not all(self.steadiness.is_steady(call.arguments[k]) for k, _ in weights):
            return None
        if weights and len(extra := _other_axes(role, call.result)) == 1 and _is_product(call):
            is_matrix = rank(call.arguments[weights[0][0]]) > 1
            diagonal = replace(role, own=(*role.own, *extra))
            return Step(call, diagonal, (*found,), weight=(weights[0][0], None)) if is_matrix else None
        return Step(call, role, (*found,), weight=weights[0] if weights else None)

    def _squared(self, call: Call, role: Role) -> Step | None:
        if call.has(Trait.ABSOLUTE):
            modulus = replace(role, kind=Kind.MODULUS, factors=role.factors.replace("c", ""), is_basis=False)
            return Step(call, modulus, (0,)) if role.kind is Kind.LINEAR else None
        if role.kind is Kind.MODULUS or (role.kind is Kind.LINEAR and not self.is_complex(role)):
            return Step(call, replace(role, kind=Kind.QUADRATIC, sides=role.sides * 2, is_basis=False), (0,))
        return None

    def _added(self, call: Call, found: dict[int, Role]) -> Step | None:
        carriers = {k: role for k, role in found.items() if role.kind is not Kind.FUNCTION}
        role = self._aligned(call, carriers)
        if role is None:
            return None
        if len(carriers) == 1:  # the other term is summed as it is, so no factor may be taken off the two
            is_summed = role.kind is Kind.QUADRATIC and len(role.own) == 1
            return Step(call, replace(role, factors=""), (*carriers,)) if is_summed else None
        left, right = carriers.values()
        turn_alike = left.is_conjugate == right.is_conjugate or not self.is_complex(role)
        if left.kind is not right.kind or not turn_alike:
            return None
        role = replace(role, is_basis=False, factors=min(left.factors, right.factors, key=len))
        return Step(call, role, (0, 1))

    def _product(self, call: Call, found: dict[int, Role]) -> Step | None:
        carriers = [k for k, role in found.items() if role.kind is not Kind.FUNCTION]
        if call.has(Trait.DIVIDES) and carriers != [0]:
            return None
        labels, result = labelled(call)
        if len({tuple(labels[k][axis] for axis in role.batch) for k, role in found.items()}) > 1:
            return None
        if len(carriers) == 2:
            return self._paired(call, found[0], found[1])
        mine, other = carriers[0], 1 - carriers[0]
        role, factor = replace(found[mine], is_basis=False), found.get(other)
        own = [labels[mine][axis] for axis in role.own]
        varying = [k for label in own if (k := _varying_axis(call.arguments[other], labels[other], label)) is not None]
        if factor is None and not varying:
            moved = _moved(role, labels[mine], result)
            return None if moved is None else Step(call, moved, (mine,))
        is_matrix = call.has(Trait.MATMUL) and own == ["inner"] and rank(call.arguments[other]) > 1
        is_diagonal = is_matrix and (len(factor.own) == 2 if factor else role.kind is Kind.LINEAR)
        renamed = [("row", "column")[other] if label == "inner" else label for label in labels[mine]]
        moved = _moved(role, renamed if is_diagonal else labels[mine], result)
        if moved is None or len(own) > 1:
            return None
        if factor is None:
            weight = (other, None if is_diagonal else varying[0])
            is_steady = self.steadiness.is_steady(call.arguments[other])
            return Step(call, moved, (mine,), weight=weight) if is_steady else None
        fits = is_diagonal or [labels[other][axis] for axis in factor.own] == own
        allowed = ("c" if is_complex(call.arguments[other]) else "f") in role.factors
        return Step(call, moved, (mine,), other) if fits and allowed else None

    def _paired(self, call: Call, left: Role, right: Role) -> Step | None:
        are_dual = left.is_conjugate != right.is_conjugate or not self.is_complex(left)
        if left.kind is not Kind.LINEAR or right.kind is not Kind.LINEAR or not are_dual:
            return None
        (first, second), result = labelled(call)
        is_whole = left.is_basis and right.is_basis and call.has(Trait.MATMUL)
        pair = replace(left, kind=Kind.QUADRATIC, sides=left.sides + right.sides, is_conjugate=False, is_basis=False)
        role, label = _moved(pair, first, result), second[right.own[0]]
        if role is not None and label != first[left.own[0]]:
            role = replace(role, own=(*role.own, result.index(label))) if role.own and label in result else None
        if role is None:
            return None
        role = replace(role, is_basis=is_whole and role.kind is Kind.INVARIANT)
        return Step(call, role, (0, 1))


def _inverted(call: Call, role: Role) -> Step | None:
    """The inverse of a basis is its adjoint."""
    count = rank(call.result) - 2
    if role.kind is not Kind.LINEAR or not role.is_basis or role.batch != tuple(range(count)):
        return None
    return Step(call, replace(role, own=(2 * count + 1 - role.own[0],), is_conjugate=not role.is_conjugate), (0,))


def _stays_diagonal(call: Call, found: dict[int, Role]) -> bool:
    """Whether an operation on diagonal matrices of functions gives another."""
    first, others = next(iter(found.values())), [v for k, v in enumerate(call.arguments) if k not in found]
    if len({(frozenset(role.own), role.batch) for role in found.values()}) > 1 or any(map(rank, others)):
        return False
    if not others:
        return call.has(Trait.KEEPS_DIAGONAL | Trait.ADDS | Trait.SUBTRACTS | Trait.MULTIPLIES | Trait.MATMUL)
    if call.has(Trait.POWER):
        exponent = call.arguments[1]
        return exponent.is_constant and not is_complex(exponent) and exponent.constant > 0
    return len(first.own) == 2 and (call.has(Trait.MULTIPLIES) or (call.has(Trait.DIVIDES) and 0 in found))
