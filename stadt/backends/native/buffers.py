"""Gives each allocation its memory: the kernel's own stack frame, a buffer that is used again, or an array object."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import reduce

from stadt.backends.loops import statements as st
from stadt.backends.loops.statements import Allocate, Body, Footprint
from stadt.backends.loops.terms import ADDRESS, INTEGER, NULL, Expr, Load, Num, Op, Pointer, Var, binary, product, table
from stadt.backends.native.frame import RAISED, Frame
from stadt.backends.native.support.interpreter import DATA
from stadt.backends.native.support.procedures import word

_LARGEST_LOCAL, _ALL_LOCALS = 1 << 10, 1 << 16


def _sources(pointers: Iterable[Pointer]) -> set[Pointer]:
    """These pointers, and all that they may have been assigned."""
    found, pending = set[Pointer](), list(pointers)
    while pending:
        if (pointer := pending.pop()) not in found:
            found.add(pointer)
            pending += pointer.arrivals
    return found


def _can_overwrite(statement: st.Statement, old: Pointer, new: Pointer) -> bool:
    """Whether a sweep is done with each element of `old` before it writes that element of `new`."""
    if not isinstance(statement, st.Sweep) or old.element.itemsize != new.element.itemsize:
        return False
    touched = Footprint([statement])
    indices = touched.reads.get(old, {None}) | touched.writes.get(new, {None}) | touched.reads.get(new, set())
    order = [
        place.pointer
        for inner in st.walk(statement.body)
        for place in (*st.operands_of(inner), st.written_by(inner))
        if isinstance(place, Load) and place.pointer in (old, new)
    ]
    return (
        len(indices) == 1 and None not in indices and old not in touched.writes and old not in order[order.index(new) :]
    )


class _Planner:
    def __init__(self, frame: Frame, body: Body) -> None:
        self.frame, self.local_bytes = frame, 0
        self.lasting, self.pinned = _sources(frame.lasting), _sources(frame.pinned)
        merged = (s.target for s in st.walk(body) if isinstance(s, st.Assign) and isinstance(s.target, Pointer))
        self.merged = _sources(merged)
        allocations = (statement for statement in st.walk(body) if isinstance(statement, Allocate))
        self.sizes = {a: product(a.shape) * a.target.element.itemsize for a in allocations}

    def _is_private(self, allocation: Allocate) -> bool:
        """Whether its memory is reached through its own pointer alone."""
        return not any(allocation.target in found for found in (self.lasting, self.pinned, self.merged))

    def _is_local(self, allocation: Allocate) -> bool:
        size = self.sizes[allocation].number
        stays = not (allocation.holders and allocation.target in self.merged) and allocation.target not in self.lasting
        return (
            size is not None
            and size <= _LARGEST_LOCAL
            and stays
            and not allocation.owner
            and allocation.target not in self.pinned
        )

    def share(self, block: Body) -> None:
        """An array takes over the buffer of one of its size that is done with, which is likely to be in a cache."""
        mine = {s.target: s for s in block if isinstance(s, Allocate) and self._is_private(s)}
        for pointer in mine:
            pointer.region = pointer.key
        mine = {
            p: a
            for p, a in mine.items()
            if not self._is_local(a) and (not a.owner or block is self.frame.root.statements)
        }
        if len(mine) < 2:
            return
        rest = [statement for statement in block if not (isinstance(statement, Allocate) and statement.target in mine)]
        owners: dict[Var, Var] = {a.owner: p for p, a in mine.items() if a.owner}
        first: dict[Pointer, int] = {}
        last: dict[Pointer, int] = {}
        for position, statement in enumerate(rest):
            for used in sorted(Footprint([statement]).uses, key=repr):
                if isinstance(found := owners.get(used, used), Pointer) and found in mine:
                    first.setdefault(found, position)
                    last[found] = len(rest) if mine[found].owner else position
        chains: list[list[Pointer]] = []
        for pointer, position in first.items():
            fitting = [
                c
                for c in chains
                if self._can_follow(mine[c[-1]], mine[pointer], last[c[-1]] - position, rest[position])
            ]
            chain = max(fitting, key=lambda c: last[c[-1]], default=[])
            chains += [] if chain else [chain]
            chain.append(pointer)
        before: dict[int, Body] = {}
        for chain in chains:
            holder = chain[-1] if mine[chain[-1]].owner else chain[0]
            aliases = (st.Assign(p, holder, location=mine[p].location) for p in chain if p is not holder)
            before.setdefault(first[chain[0]], []).extend([mine[holder], *aliases])
            for pointer in chain:
                pointer.region = holder.key
        block[:] = [s for position, statement in enumerate(rest) for s in (*before.get(position, ()), statement)]

    def _can_follow(self, old: Allocate, new: Allocate, overlap: int, first_use: st.Statement) -> bool:
        if self.sizes[old] != self.sizes[new] or (new.owner and not all(map(self.frame.facts.is_invariant, new.shape))):
            return False
        return overlap < 0 or (overlap == 0 and _can_overwrite(first_use, old.target, new.target))

    def _taking_turns(self, allocation: Allocate, make_state: Iterable[tuple[Expr, Expr]]) -> list[Var]:
        """The address and state of a buffer that no carried array is in. One more than there are such is enough."""
        frame, holders = self.frame, allocation.holders if allocation.target in self.merged else ()
        with frame.inside(frame.setup):
            states = zip(range(len(holders) + 1), make_state)
            own, *spares = [[frame.evaluate(part, is_mutable=True) for part in state] for _, state in states]
        for spare in spares:
            with frame.when(reduce(operator.or_, (own[0].equals(holder) for holder in holders))):
                frame.move([*own, *spare], [*spare, *own])
        return own

    def _from_arena(self, arena: Expr, size: Expr) -> Expr:
        address = self.frame.call("stadt.allocate", arena, size)
        self.frame.fail_if(address.equals(0), MemoryError)
        return address

    def _as_object(self, allocation: Allocate, owner: Var) -> Expr:
        frame, dtype = self.frame, allocation.target.element
        data, slot = self._taking_turns(allocation, iter(lambda: (NULL, frame.new_slot()), None))
        arguments = frame.state, slot, frame.held(dtype), len(allocation.shape), table(*allocation.shape)
        frame.assign(owner, frame.call("stadt.new_array", *arguments))
        frame.add(st.Fail(owner.equals(0), RAISED))
        if allocation.target in self.lasting:
            frame.add(
                st.Fail(
                    frame.call("stadt.remember", frame.state, frame.kept, owner, returns=INTEGER).differs(0), RAISED
                )
            )
        frame.assign(data, word(frame.pointer(owner), DATA))
        return data

    def _address(self, allocation: Allocate, repeats: bool) -> Expr:
        frame, size = self.frame, self.sizes[allocation]
        if allocation.owner is not None:
            return self._as_object(allocation, allocation.owner)
        if allocation.target in self.lasting:
            return self._from_arena(frame.memory, size)
        if self._is_local(allocation) and self.local_bytes < _ALL_LOCALS:
            self.local_bytes += size.number
            return Op("local", ADDRESS, size)
        if not repeats:
            return self._from_arena(frame.scratch, size)
        address, room = self._taking_turns(allocation, iter(lambda: (NULL, Num(-1)), None))
        with frame.when(size > room, is_rare=True):
            frame.assign(room, binary("max", size + 1, room * 2))
            frame.assign(address, self._from_arena(frame.scratch, room))
        return address

    def provide(self, block: Body, repeats: bool) -> None:
        with self.frame.inside() as scope:
            for statement in block:
                for inner in st.bodies_of(statement):
                    self.provide(inner, repeats or not isinstance(statement, st.If))
                if isinstance(statement, Allocate):
                    self.frame.location = statement.location
                    self.frame.assign(statement.target, self._address(statement, repeats))
                else:
                    scope.statements.append(statement)
        block[:] = scope.statements


def share_buffers(frame: Frame, body: Body) -> None:
    planner = _Planner(frame, body)
    for block in [body, *(b for s in st.walk(body) if not isinstance(s, st.Sweep) for b in st.bodies_of(s))]:
        planner.share(block)


def provide_memory(frame: Frame, body: Body) -> None:
    _Planner(frame, body).provide(body, repeats=False)
