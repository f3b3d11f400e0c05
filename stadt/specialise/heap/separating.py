"""Assumes that the arrays a function writes to share no memory with its other inputs, when they share none.

A workspace that is passed in can then have a plain local shadow, and writing to it disturbs nothing else.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stadt.analysis.aliases import Aliases, may_be_array
from stadt.ir.nodes import Function, Value
from stadt.ir.traverse import use_counts
from stadt.ir.types import Array
from stadt.runtime.memory import are_apart
from stadt.specialise.heap.facts import AreApart
from stadt.specialise.heap.witnesses import Witnesses


def with_inputs_apart(function: Function, wrt: Sequence[Value], witnesses: Witnesses) -> Function:
    """A differentiated array is copied if anything is written, so it is apart already."""
    aliases, uses = Aliases(function, wrt), use_counts(function.body)
    given = [
        value for value in witnesses.seen if value in aliases.fetched and isinstance(value.type, Array) and uses[value]
    ]
    unseen = (value for value in aliases.fetched if may_be_array(value) and uses[value] and value not in given)
    if not aliases.writes or aliases.unknown_calls or any(unseen):
        return function
    given.sort(key=aliases.is_written, reverse=True)
    written = sum(map(aliases.is_written, given))
    if written:
        if not are_apart(written, *(witnesses.seen[value].value for value in given)):
            return function
        witnesses.assume(AreApart(written, tuple(witnesses.seen[value].path for value in given)))
    return replace(function, apart=frozenset({*given, *wrt}))
