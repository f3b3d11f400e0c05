"""Loads and stores one field of a row, whatever it holds. A field has a column for each number of each option."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import NONE, Value
from stadt.ir.types import Array
from stadt.runtime.packing import CODED, LARGEST_EXACT
from stadt.runtime.pools.forms import (
    INDEX,
    Column,
    Form,
    Number,
    Opaque,
    Option,
    Part,
    Pool,
    Reference,
    Row,
    Text,
    array_kind,
    option_of,
)
from stadt.runtime.transactions import abandon
from stadt.specialise.context import Context
from stadt.specialise.heap import layouts
from stadt.specialise.pools import choices, columns
from stadt.specialise.pools.state import Direct, Parts


def columns_of(column: Column, form: Form) -> Iterator[tuple[Column, np.dtype[Any]]]:
    if len(form) > 1:
        yield (*column, Part.TAG), INDEX
    for option in form:
        own = (*column, option.kind)
        if isinstance(option, Row):
            for k, inner in enumerate(option.fields):
                yield from columns_of((*own, k), inner)
        elif isinstance(option, Number):
            yield own, option.dtype
            yield from [((*own, Part.CODE), INDEX)] if len(option.classes) > 1 else ()
        elif isinstance(option, (Text, Reference)):
            yield own, INDEX


def form_of(s: Context, pool: Pool, key: Hashable) -> Form:
    """As it stands, now that code is to depend on it."""
    pool = pool.found
    if key not in pool.forms:
        s.pools.schema.widen(pool, key, ())
    s.pools.findings.survey()
    s.pools.schema.used.add((pool.found, key))
    return pool.found.forms.get(key, ())


def _direct(s: Context, value: Value, like: Form) -> Option:
    if not isinstance(value.type, Array):
        number = Number(layouts.classes_of(value))
        is_coded = len(number.kind[1]) == 1 and number.classes <= {*CODED}  # type: ignore[index]
        return number if len(number.classes) == 1 or is_coded else Opaque()
    dtype, lengths = value.type.dtype, columns.lengths_of(value)
    if not lengths:
        return Opaque()
    option: Reference = option_of(like, array_kind(dtype, len(lengths)))
    option = option or Reference(Pool(np.ndarray, dtype=dtype, lengths=lengths))
    s.pools.schema.widen_lengths(option.pool, lengths)
    return option


def _described(s: Context, value: Value, like: Form) -> Form:
    parts = choices.take_apart(s, value, like)
    if parts is None:
        return (Opaque(),)
    form: Form = ()
    for kind, option in parts.options.items():
        if isinstance(option, Direct):
            option = _direct(s, parts.values[kind, 0], (*like, *form))
        elif isinstance(option, Row):
            similar = enumerate((option_of(like, kind) or option).fields)
            option = replace(option, fields=tuple(_described(s, parts.values[kind, k], f) for k, f in similar))
        form = s.pools.schema.join(form, (option,))
    return form


def admit(s: Context, pool: Pool, key: Hashable, value: Value) -> None:
    """Widen a field so that it can hold `value`."""
    if key not in pool.found.forms:
        s.pools.schema.widen(pool, key, ())
        s.pools.findings.survey()
    s.pools.schema.widen(pool, key, _described(s, value, pool.found.forms.get(key, ())))


def _write_number(s: Context, column: Column, option: Number, row: Value, number: Value) -> None:
    if option.dtype.kind == "f" and (np.int64 in layouts.classes_of(number) or not layouts.is_small(s, number)):
        is_exact = s.apply(operator.lt, s.apply(abs, s.apply(float, number)), float(LARGEST_EXACT))
        [code] = layouts.Numbers(option.classes).codes_of(s, number)
        columns.require(s, s.apply(operator.or_, is_exact, s.apply(operator.ge, code, CODED.index(float))))
    s.apply(operator.setitem, s.pools.column(column, option.dtype), row, number)
    for code in layouts.Numbers(option.classes).codes_of(s, number):
        columns.write(s, (*column, Part.CODE), row, code)


def _write(s: Context, column: Column, form: Form, row: Value, value: Value) -> Value:
    if choices.is_choice(s, value):
        return choices.split(s, value, lambda option: _write(s, column, form, row, option))
    parts = choices.take_apart(s, value, form)
    if s.scope.raised or value.is_undefined:
        return NONE
    narrow = _direct(s, value, form) if parts and isinstance(parts.only, Direct) else parts.only if parts else Opaque()
    option, own = option_of(form, narrow.kind), (*column, narrow.kind)
    if len(form) > 1:
        columns.write(s, (*column, Part.TAG), row, np.int64(s.pools.schema.tag(narrow.kind)))
    if parts and isinstance(option, Row):
        for k, inner in enumerate(option.fields):
            _write(s, (*own, k), inner, row, parts.values[option.kind, k])
    elif isinstance(option, Number):
        _write_number(s, own, option, row, value)
    elif parts and isinstance(option, Reference) and isinstance(parts.only, Direct):
        columns.write(s, own, row, columns.copy_into(s, option.pool, value))
    elif parts and isinstance(option, (Text, Reference)):
        columns.write(s, own, row, parts.row)
    return NONE


def store(s: Context, pool: Pool, key: Hashable, row: Value, value: Value) -> Value:
    admit(s, pool, key, value)
    form = form_of(s, pool, key)
    return _write(s, (pool.found, key), form, row, value)


def read_number(s: Context, column: Column, option: Number, row: Value) -> Value:
    buffers = [s.pools.column(column, option.dtype)]
    buffers += [s.pools.column((*column, Part.CODE))] if len(option.classes) > 1 else []
    number = layouts.Numbers(option.classes).load(s, buffers, row, None)
    s.small.difference_update([number] if types.is_integer(number.type) else [])
    return number


def _read(s: Context, column: Column, form: Form, row: Value) -> Value:
    options: dict[Hashable, Any] = {}
    values: dict[Hashable, Value] = {Part.TAG: columns.read(s, (*column, Part.TAG), row)} if len(form) > 1 else {}
    for option in form:
        kind, own = option.kind, (*column, option.kind)
        options[kind] = Direct(kind) if isinstance(option, Number) else option
        if isinstance(option, Row):
            values |= {(kind, k): _read(s, (*own, k), inner, row) for k, inner in enumerate(option.fields)}
        elif isinstance(option, Number):
            values[kind, 0] = read_number(s, own, option, row)
        elif isinstance(option, (Text, Reference)):
            values[kind, 0] = columns.read(s, own, row)
    if len(form) > 1 or not isinstance(form[0], Reference) or form[0].pool.lengths is None:
        return choices.put_together(s, Parts(options, values))
    return columns.array_at(s, form[0].pool, values[form[0].kind, 0])


def load(s: Context, pool: Pool, key: Hashable, row: Value) -> Value:
    """Nothing can be in a field that nothing has been stored to."""
    form = form_of(s, pool, key)
    return _read(s, (pool.found, key), form, row) if form and not s.scope.raised else s.apply(abandon)


def note_write(s: Context, pool: Pool, key: Hashable) -> None:
    columns.require_unstaged(s)
    if not s.pools.is_filling:
        pool.found.written_keys.add(key)
