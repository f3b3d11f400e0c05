"""Reads a list or tuple of numbers by a position that is known only at run time, from a packed copy.

The copy of one that was there on entry is made there, and serves until something may have changed the heap.
"""

from __future__ import annotations

import operator

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Effect, Value, constant
from stadt.ir.types import Array, Instance, Record
from stadt.runtime.language import make_list
from stadt.runtime.packing import uniform_items
from stadt.specialise.builder import PACKED, Contents, Scope
from stadt.specialise.context import Context
from stadt.specialise.heap import containers, layouts
from stadt.specialise.heap.facts import HasItems
from stadt.specialise.heap.layouts import Layout, Numbers, Tuples

_CHEAPLY_COPIED = 256


def _copied(s: Context, value: Value) -> Value | None:
    witness = s.witnesses.seen[value]
    classes = uniform_items(witness.value, s.ledger)
    if classes is None:
        return None
    s.witnesses.assume(HasItems(witness.path, classes))
    fields = [Numbers(frozenset({cls})) for cls in (classes if isinstance(classes, tuple) else (classes,))]
    shape = (types.new_size(), len(fields)) if isinstance(classes, tuple) else (types.new_size(),)
    dtype = np.result_type(*(field.dtype for field in fields))
    with s.inside(Scope()) as scope:
        numbers = s.emit(np.array, [value, constant(dtype)], Effect.PURE, Array(dtype, shape))
        buffers = [numbers]
        if isinstance(classes, tuple):
            columns = (s.apply(operator.getitem, numbers, (slice(None), k)) for k in range(len(fields)))
            buffers = [s.apply(np.array, column, field.dtype) for column, field in zip(columns, fields)]
        count = s.apply(len, numbers)
        table = s.virtual(PACKED, Instance(list))
        layout = Layout(Tuples(tuple, tuple(fields)) if isinstance(classes, tuple) else fields[0], is_filled=True)
        s.hold(table, Contents(PACKED, (count, *buffers), {}, layout))
    s.witnesses.loads += scope.operations  # type: ignore[arg-type]
    return table


def on_entry(s: Context, value: Value) -> Value | None:
    if value not in s.witnesses.seen or types.class_of(value.type) not in (list, tuple) or not s.readable(value):
        return None
    if not layouts.may_pack(s, s.location):
        return None
    if value not in s.heap.tables:
        s.heap.tables[value] = _copied(s, value)
    return s.heap.tables[value]


def for_loop(s: Context, value: Value) -> Value | None:
    """The copy of a sequence that is too long to unroll."""
    witness = s.witnesses.seen.get(value)
    is_long = witness and type(witness.value) in (list, tuple) and len(witness.value) > containers.LONGEST
    return on_entry(s, value) if is_long or value in s.heap.tables else None


def could_copy(s: Context, value: Value) -> bool:
    witness = s.readable(value) if value in s.witnesses.seen and types.class_of(value.type) in (list, tuple) else None
    return (
        witness is not None and layouts.may_pack(s, s.location) and uniform_items(witness.value, s.ledger) is not None
    )


def if_copied(s: Context, value: Value) -> Value | None:
    return for_loop(s, value) if value in s.heap.tables and containers.known_keys(s, value) is None else None


def _depends_on_length(s: Context, number: Value, value: Value, depth: int = 3) -> bool:
    call = s.definitions.get(number)
    if call is None or not depth:
        return False
    table = s.heap.tables.get(value)
    if call.function is len and (call.arguments[0] is value or (table and s.virtuals[table].parts[0] is number)):
        return True
    return any(_depends_on_length(s, operand, value, depth - 1) for operand in call.arguments)


def _repays_copy(s: Context, value: Value) -> bool:
    """The guard and the copy go through a whole list on every call, so a loop must read much of a long one."""
    length = len(s.witnesses.seen[value].value)

    def covers(steps: Value) -> bool:
        found = s.witnesses.of(steps)
        return len(found.value[:length]) * 8 >= length if found else _depends_on_length(s, steps, value)

    loops = [scope.steps for scope in s.scopes if scope.repeats]
    return bool(loops) and (length <= _CHEAPLY_COPIED or any(steps and covers(steps) for steps in loops))


def _keeps_most(part: object) -> bool:
    """Whether a slice that is constant only trims the ends, as in `data[1:]`."""
    if not isinstance(part, slice) or not all(type(n) is int for n in (part.start or 0, part.stop or 0)):
        return False
    return (part.start or 0) >= 0 and (part.stop is None or part.stop < 0)


def for_subscript(s: Context, value: Value, index: Value) -> Value | None:
    """A list to read in place of `value`. A slice of a tuple would be a tuple."""
    cls = types.class_of(value.type)
    if cls not in (list, tuple) or s.trusted or s.made_by(value, PACKED, make_list):
        return None
    is_worth_it = value in s.witnesses.seen and (value in s.heap.tables or _repays_copy(s, value))
    if not types.is_integer(index.type):
        is_slice = cls is list and isinstance(index.type, Record) and index.type.cls is slice
        return for_loop(s, value) if is_slice and (is_worth_it or _keeps_most(s.frozen(index))) else None
    if index.is_constant:
        return for_loop(s, value) if is_worth_it else None
    if is_worth_it and (table := on_entry(s, value)):
        return table
    items = s.items(value) if any(scope.repeats for scope in s.scopes) else None
    return s.new_list(items) if items and all(map(layouts.classes_of, items)) else None
