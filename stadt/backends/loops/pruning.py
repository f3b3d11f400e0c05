"""Removes what nothing uses, arrays that fusion has left unread among it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from stadt.backends.loops.statements import (
    Allocate,
    Body,
    Break,
    Fail,
    Invoke,
    Return,
    Statement,
    While,
    bodies_of,
    operands_of,
    targets_of,
    written_by,
)
from stadt.backends.loops.terms import Var


def _is_essential(statement: Statement) -> bool:
    place = written_by(statement)
    return isinstance(statement, (Invoke, Fail, Break, Return, While)) or bool(place and not place.pointer.is_fresh)


def _keep(body: Body, live: set[Statement | Var]) -> None:
    body[:] = [statement for statement in body if statement in live]
    for statement in body:
        for inner in bodies_of(statement):
            _keep(inner, live)


def prune(body: Body, used: Iterable[Var] = ()) -> None:
    """A store to fresh memory counts as a definition of its pointer."""
    needs: defaultdict[Statement | Var, list[Statement | Var]] = defaultdict(list)
    pending: list[Statement | Var] = [*used]

    def note(block: Body, parents: list[Statement]) -> None:
        for statement in block:
            place = written_by(statement)
            stored = [place.pointer] if place else []
            needs[statement] += [*parents, *stored, *(v for o in operands_of(statement) for v in o.variables)]
            for variable in (*targets_of(statement), *stored):
                needs[variable].append(statement)
            if isinstance(statement, Allocate) and statement.owner is not None:
                needs[statement.owner].append(statement.target)
            if _is_essential(statement):
                pending.append(statement)
            for inner in bodies_of(statement):
                note(inner, [statement])

    note(body, [])
    live: set[Statement | Var] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs[item]
    _keep(body, live)
