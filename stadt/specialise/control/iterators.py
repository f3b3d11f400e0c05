"""Iterators that are read once, where they are made, and so need never exist.

Such a call stays *pending*. Its loop then subscripts what it runs over, or else runs the generator that
it stands for with the loop's body in place of each `yield`.
"""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import traverse, types
from stadt.ir.nodes import NONE, Block, Call, Effect, Loop, Operation, Value, constant
from stadt.ir.types import UNKNOWN, Record
from stadt.rules.standard import pooled
from stadt.runtime import language
from stadt.runtime.generators import to_be_closed
from stadt.runtime.packing import require_equal_lengths
from stadt.runtime.pools.forms import DICTS, SEQUENCES, TABLES
from stadt.specialise import sizes
from stadt.specialise.builder import PENDING, Keywords
from stadt.specialise.calls import inlining
from stadt.specialise.context import Context, Environment
from stadt.specialise.control import streams
from stadt.specialise.heap import containers, packed_lists, tables
from stadt.specialise.pools import choices, filling
from stadt.specialise.pools.sequences import Sequence as Items
from stadt.specialise.pools.tables import Table

Stream = tuple[Value, Sequence[Value], Keywords]  # a generator function and its arguments
_VIEWS = (dict.items, dict.values, dict.keys)
# The rules of these are generators that read their iterable once.
_FUSING_RULES = (
    filter, itertools.accumulate, itertools.count, itertools.starmap, itertools.takewhile, itertools.dropwhile,
    itertools.filterfalse,
)  # fmt: skip
_ADAPTERS = (zip, enumerate, iter, map, itertools.pairwise, itertools.islice, *_FUSING_RULES)
_EAGER = (itertools.product, itertools.combinations, itertools.combinations_with_replacement)
_SOURCES = (*_ADAPTERS, *_EAGER, *_VIEWS, reversed, np.ndindex, np.ndenumerate)
# The rule of each has one loop over the argument at this position.
_CONSUMERS: dict[Any, int] = {
    **dict.fromkeys([list, tuple, sum, math.prod, min, max, language.unpack], 0),
    **dict.fromkeys([list.extend, functools.reduce], 1),
}
_LISTING = (sorted, set, collections.deque, np.fromiter)  # they begin by reading all of their first argument
_DEEPEST = _MOST_UNROLLED = 8


def _is_among(callee: Value, functions: Sequence[Any]) -> bool:
    return callee.is_constant and any(callee.constant is function for function in functions)


def code_of(s: Context, callee: Value) -> CodeType | None:
    if virtual := s.made_by(callee, language.make_function):
        return virtual.parts[0].constant  # type: ignore[no-any-return]
    witness = s.witnesses.of(callee) if types.class_of(callee.type) is FunctionType else None
    return witness.value.__code__ if witness and not rules.has_rule(witness.value) else None


def spelled_out(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Stream:
    """The same call without a bound method, or `*` and `**` arguments that are known."""
    if (
        callee.holds(language.apply)
        and len(args) == 3
        and not s.frame.skips_inference
        and _may_make_iterator(s, args[0])
    ):
        positional, named = s.items(args[1]), containers.entries(s, args[2])
        if positional is not None and named is not None and all(isinstance(name, str) for name in named):
            callee, args, keywords = args[0], positional, named
    if (method := s.made_by(callee, MethodType)) and _may_make_iterator(s, callee):
        return method.parts[0], [method.parts[1], *args], keywords
    return callee, args, keywords


def _may_make_iterator(s: Context, callee: Value) -> bool:
    if method := s.made_by(callee, MethodType):
        callee = method.parts[0]
    code = code_of(s, callee)
    return bool(code.co_flags & inspect.CO_GENERATOR) if code else _is_among(callee, _SOURCES)


def respelled(s: Context, value: Value) -> Value:
    """A pending call with `*` arguments, which an outlined loop may now be able to see."""
    found = s.made_by(value, PENDING)
    if found is None or not found.parts[0].holds(language.apply):
        return value
    return pending(s, *spelled_out(s, found.parts[0], found.parts[1:], {}))


def can_wait(s: Context, call: Stream, result: Value, block: Block, environment: Environment) -> bool:
    callee, args, _ = call
    if callee.holds(language.apply) and not s.frame.skips_inference:
        return (
            _is_among(args[0], _SOURCES)
            and (s.is_pooling or isinstance(_reader(result, block), Loop))
            and is_read_once(s, result, block, environment)
        )
    if s.frame.skips_inference or not _may_make_iterator(s, callee) or not is_read_once(s, result, block, environment):
        return False
    return _is_among(callee, _SOURCES) or (s.options.inline and inlining.can_fuse(s, callee))


def _reader(value: Value, block: Block) -> Operation | None:
    """The one operation that uses `value`, if that is in `block` and uses it once."""
    readers = [op for op in block.operations if value in traverse.operands_of(op)]
    closing = [op for op in readers if isinstance(op, Call) and op.function is to_be_closed]
    readers = [op for op in readers if op not in closing]
    return readers[0] if readers and traverse.use_counts(block)[value] == 1 + len(closing) else None


def is_read_once(s: Context, value: Value, block: Block, environment: Environment) -> bool:
    """Whether `value` goes only to a loop or a builtin that drains it, directly or through adapters."""
    reader = _reader(value, block)
    if not isinstance(reader, Call):
        return isinstance(reader, Loop) and reader.iterable is value
    callee = environment.get(reader.callee, reader.callee)
    if _is_among(callee, [*_CONSUMERS]):
        return reader.positional[_CONSUMERS[callee.constant] :][:1] == (value,)
    if s.is_pooling and _is_among(callee, _LISTING):
        return reader.positional[:1] == (value,)
    code = code_of(s, callee)
    passes_on = _is_among(callee, (*_ADAPTERS, streams.counted)) or (code is not None and code.co_name == "<genexpr>")
    return passes_on and value in reader.positional and is_read_once(s, reader.result, block, environment)


def _transposed(s: Context, rows: Value) -> Value | None:
    """`zip(*rows)`. Tuples cannot change, so all their columns can be made at once."""
    if not _is_listed(s, rows) or types.class_of(rows.type) is not list:
        return None
    if isinstance(s.apply(operator.getitem, rows, 0).type, Record):
        return s.inline_rule(pooled.columns_of_tuples, [rows], {})
    return s.virtual(PENDING, UNKNOWN, [constant(pooled.columns_of_lists), rows])


def pending(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    if callee.holds(iter) and len(args) == 1 and not keywords and s.made_by(args[0], PENDING):
        return args[0]
    if s.is_pooling and callee.holds(language.apply) and args[0].holds(zip) and containers.known_keys(s, args[2]) == []:
        return _transposed(s, args[1]) or s.virtual(PENDING, UNKNOWN, [callee, *args], keywords)
    return s.virtual(PENDING, UNKNOWN, [callee, *args], keywords)


def choice_in(s: Context, value: Value) -> Value | None:
    """The first choice that a loop over `value` would read."""
    found = s.made_by(value, PENDING)
    if found is None or not _is_among(found.parts[0], _SOURCES):
        return value if choices.is_choice(s, value) else None
    return next(filter(None, (choice_in(s, part) for part in found.parts[1:])), None)


def with_option(s: Context, value: Value, choice: Value, option: Value) -> Value:
    if found := s.made_by(value, PENDING):
        return s.virtual(
            PENDING, UNKNOWN, [with_option(s, part, choice, option) for part in found.parts], found.entries
        )
    return option if value is choice else value


def made(s: Context, value: Value) -> Value:
    """`value`, which if it was pending is now a real iterator."""
    found = s.made_by(value, PENDING)
    if found is None:
        return value
    callee, *args = [made(s, part) for part in found.parts]
    if _is_among(callee, (*_SOURCES, language.apply)):
        return s.call(callee, args, found.entries)
    found.parts = [callee, *args]
    s.realise([value])
    del s.virtuals[value]
    if not all(types.is_numeric(v.type) or s.witnesses.of(v) is not None for v in args):
        s.heap.forget_all()
    return value


def call(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    """Any call in the program, some of whose arguments may be pending."""
    if s.is_pooling and _is_among(callee, _LISTING) and args and s.made_by(args[0], PENDING):
        args = [call(s, constant(list), args[:1], {}), *args[1:]]
    position = _CONSUMERS[callee.constant] if _is_among(callee, [*_CONSUMERS]) else len(args)
    if position < len(args) and (drained := _drain(s, callee.constant, args, keywords, position)):
        return drained
    return s.call(callee, args if callee.holds(to_be_closed) else [made(s, value) for value in args], keywords)


def _drain(s: Context, function: Any, args: Sequence[Value], keywords: Keywords, position: int) -> Value | None:
    source, rule = args[position], rules.composite_for(function)
    if rule is None or s.frame.skips_inference or (function in (min, max) and len(args) > 1):
        return None
    if function in (list, tuple, list.extend) and (length := sizes.short_length(s, source)) is not None:
        rows = s.record([s.apply(operator.getitem, source, k) for k in range(length)])
        return s.call(constant(function), [*args[:position], rows, *args[position + 1 :]], keywords)
    if function is list.extend and types.class_of(args[0].type) is not list:
        return None
    is_typed = s.made_by(source, PENDING) and (is_indexable(s, source) or stream_for(s, source))
    is_summary = packed_lists.is_packed(s, source) and function not in (list, tuple, list.extend, language.unpack)
    return s.inline_rule(rule, args, keywords) if is_typed or is_summary else None


def is_counted(value: Value) -> bool:
    return types.class_of(value.type) is range or bool(types.shape_of(value.type))


def is_packed(s: Context, value: Value) -> bool:
    return packed_lists.is_packed(s, tables.for_loop(s, value) or value)


def is_pooled(s: Context, value: Value) -> bool:
    """Whether a loop over a container should go through its row."""
    cls = types.class_of(value.type)
    if not s.is_pooling or cls not in (*SEQUENCES, str, *TABLES):
        return False
    if cls is str:
        return filling.has_letters(s, value)
    if choices.is_held(s, value) or not filling.can_be_pooled(s, value):
        return choices.is_held(s, value)
    if cls is set or (filling.origin_of(s, value), cls) in s.pools.schema.sites:
        return True
    if found := s.virtuals.get(value):
        return (
            cls is list
            and len(found.parts) > _MOST_UNROLLED
            and all(map(s.virtuals.get, found.parts))
            and not found.layout
        )
    if tables.could_copy(s, value):
        return False
    is_long = cls is not dict and len(s.witnesses.seen[value].value) > _MOST_UNROLLED
    return is_long or containers.known_keys(s, value) is None


def _is_text(value: Value) -> bool:
    return value.is_constant and type(value.constant) is str and len(value.constant) <= containers.LONGEST


def _adapted(s: Context, callee: Value, args: list[Value], keywords: Keywords, is_outermost: bool) -> list[Value]:
    """What an adapter subscripts, or nothing if it is not one that can."""
    if callee.holds(zip):
        strict = s.frozen(s.pin(keywords["strict"])) if "strict" in keywords else False
        return args if keywords.keys() <= {"strict"} and (strict is False or (strict is True and is_outermost)) else []
    if callee.holds(enumerate):
        start = [*args[1:], *keywords.values()]
        fits = keywords.keys() <= {"start"} and len(start) < 2 and all(map(_is_int, start))
        return args[:1] if fits else []
    if len(args) != 1 or keywords:
        return []
    inner = s.made_by(args[0], PENDING)
    is_reversible = types.class_of(args[0].type) is not set if inner is None else _is_among(inner.parts[0], _VIEWS)
    return args if callee.holds(iter) or (callee.holds(reversed) and is_reversible) else []


def _is_int(value: Value) -> bool:
    return types.class_of(value.type) is int


def is_indexable(s: Context, value: Value, is_outermost: bool = True) -> bool:
    found = s.made_by(value, PENDING)
    if found is None:
        simple = is_counted(value) or _is_text(value) or is_pooled(s, value) or is_packed(s, value)
        return simple or containers.known_keys(s, value) is not None
    callee, *args = found.parts
    if _is_among(callee, _VIEWS):
        cls = types.class_of(args[0].type) if len(args) == 1 and not found.entries else None
        is_pooled_dict = cls in DICTS and is_pooled(s, args[0])
        return is_pooled_dict or (cls is dict and containers.known_keys(s, args[0]) is not None)
    sources = _adapted(s, callee, args, found.entries, is_outermost)
    inner = is_outermost and not callee.holds(zip)
    return bool(sources) and all(is_indexable(s, source, inner) for source in sources)


@dataclass
class Indexed:
    """An iterable as a length and a function of the position."""

    length: Value
    item: Callable[[Value], Value]
    sources: list[Value]
    must_agree: list[Value] = field(default_factory=list)  # the lengths of a strict `zip`
    may_grow: bool = False  # it is a list itself, so its loop can follow a change of its length

    def finish(self, s: Context) -> None:
        """What happens once it is exhausted."""
        if len({v.type if v.is_constant or getattr(v.type, "size", None) else v for v in self.must_agree}) > 1:
            s.emit(require_equal_lengths, self.must_agree, Effect.OBSERVE, NONE.type)


def has_length(s: Context, items: Value, length: Value) -> bool:
    """Whether a list is certainly as long as it was."""
    if packed_lists.count_of(s, tables.for_loop(s, items) or items) is length:
        return True
    keys = containers.known_keys(s, items)
    return keys is not None and length.is_constant and len(keys) == length.constant


def _shortest(s: Context, lengths: list[Value]) -> Value:
    def shorter(a: Value, b: Value) -> Value:
        if a.type == b.type and getattr(a.type, "size", None):
            return a
        least = s.apply(min, a, b)
        if least not in (a, b):
            s.minima[least] = a, b
        return least

    return functools.reduce(shorter, lengths)


def _sequence(s: Context, value: Value) -> Indexed:
    if is_pooled(s, value):
        table = None if types.class_of(value.type) in (*SEQUENCES, str) else Table(s, value)
        items = table.order if table else Items.of(s, value)
        s.pools.swept.add(items.pool)
        return Indexed(items.length(), table.key_at if table else items.get, [value], may_grow=items.pool.cls is list)
    if _is_text(value) or types.class_of(value.type) is dict:
        keys = [*map(constant, value.constant)] if _is_text(value) else s.items(value) or []
        return Indexed(constant(len(keys)), lambda k: keys[k.constant], [s.record(keys)])
    if is_packed(s, value) and s.virtuals[tables.for_loop(s, value) or value].layout.is_filled:
        s.positive.add(s.apply(len, value))

    def item(position: Value) -> Value:
        held = tables.for_loop(s, value) or value
        if packed_lists.count_of(s, held) is length:
            return packed_lists.item_at(s, held, position)
        return s.apply(operator.getitem, value, position)

    length = s.apply(len, value)
    return Indexed(length, item, [value])


def indexed(s: Context, value: Value) -> Indexed:
    found = s.made_by(value, PENDING)
    if found is None:
        return _sequence(s, value)
    callee, *args = found.parts
    if callee.holds(zip):
        parts = [indexed(s, source) for source in args]
        lengths = [part.length for part in parts]
        strict = "strict" in found.entries and s.frozen(s.pin(found.entries["strict"]))
        sources = [source for part in parts for source in part.sources]
        return Indexed(_shortest(s, lengths), lambda k: s.record([p.item(k) for p in parts]), sources, lengths * strict)
    inner = indexed(s, args[0])
    start = [*args[1:], *found.entries.values()]

    def item(k: Value) -> Value:
        if callee.holds(reversed):
            return inner.item(s.apply(operator.sub, s.apply(operator.sub, inner.length, 1), k))
        if callee.holds(enumerate):
            return s.record([s.apply(operator.add, start[0], k) if start else k, inner.item(k)])
        if callee.holds(iter) or callee.holds(dict.keys):
            return inner.item(k)
        entry = s.apply(operator.getitem, args[0], inner.item(k))
        return entry if callee.holds(dict.values) else s.record([inner.item(k), entry])

    return Indexed(inner.length, item, inner.sources, inner.must_agree)


def _pool(s: Context, value: Value) -> Value:
    """What `itertools` keeps of an iterable that it reads at once."""
    if len(types.shape_of(value.type)) == 1:
        return s.apply(np.copy, value)
    if _is_listed(s, value):
        return s.apply(list, value)
    return value if is_counted(value) else s.record(s.items(value) or [])


def _is_listed(s: Context, value: Value) -> bool:
    return s.is_pooling and types.class_of(value.type) is list and (is_pooled(s, value) or is_packed(s, value))


def _combinatorial(s: Context, callee: Value, args: list[Value], keywords: Keywords) -> Callable[[], Stream] | None:
    if callee.holds(itertools.product):
        times = s.frozen(s.pin(keywords["repeat"])) if "repeat" in keywords else 1
        known = all(
            is_counted(value) or _is_listed(s, value) or containers.known_keys(s, value) is not None for value in args
        )
        if not known or keywords.keys() - {"repeat"} or type(times) is not int or not 0 <= times * len(args) < _DEEPEST:
            return None
        return lambda: (constant(streams.crossed), [s.record([_pool(s, value) for value in args] * times)], {})
    is_plain = len(args) == 2 and not keywords and (is_counted(args[0]) or _is_listed(s, args[0]))
    count = s.frozen(s.pin(args[1])) if is_plain else None
    if type(count) is not int or not 0 <= count < _DEEPEST:
        return None
    options = map(constant, (count, 0, int(callee.holds(itertools.combinations))))
    return lambda: (constant(streams.chosen), [_pool(s, args[0]), *options], {})


def _standard(s: Context, callee: Value, args: list[Value]) -> tuple[Any, list[Value]] | None:
    if callee.holds(np.ndindex):
        shape = (s.items(args[0]) or [NONE]) if len(args) == 1 and isinstance(args[0].type, Record) else args
        fits = len(shape) < _DEEPEST and all(types.is_integer(length.type) for length in shape)
        return (streams.positions, [s.record(shape)]) if fits else None
    if len(args) == 1:
        if callee.holds(np.ndenumerate):
            return (streams.elements, args) if 0 < len(types.shape_of(args[0].type)) < _DEEPEST else None
        rule = {enumerate: streams.counted, itertools.pairwise: streams.paired}.get(callee.constant)
        return (rule, args) if rule else None
    if len(args) != 2:
        return None
    if callee.holds(zip) and any(map(is_counted, args)):
        return streams.zipped_after if is_counted(args[0]) else streams.zipped_before, args
    if _is_among(callee, (enumerate, itertools.islice)) and _is_int(args[1]):
        return streams.counted if callee.holds(enumerate) else streams.first_few, args
    return (streams.mapped, args) if callee.holds(map) and not args[0].holds(next) else None


def generator_in(s: Context, value: Value) -> Stream | None:
    """The call of a generator function that `value` stands for, even if that is running already."""
    found = s.made_by(value, PENDING)
    is_generator = found and code_of(s, found.parts[0]) and not _is_among(found.parts[0], (*_SOURCES, language.apply))
    return (found.parts[0], found.parts[1:], dict(found.entries)) if found and is_generator else None


def stream_for(s: Context, value: Value) -> Callable[[], Stream] | None:
    """The generator that a pending iterator stands for, if all that it reads can be fused or subscripted too."""
    found = s.made_by(value, PENDING)
    if found is None or not s.options.inline:
        return None
    (callee, *args), keywords = found.parts, dict(found.entries)
    if callee.holds(language.apply):
        return None
    if not _is_among(callee, _SOURCES):
        depth = s.frame.running.count(code_of(s, callee))
        is_ours = callee.is_constant and callee.constant.__module__ == streams.__name__
        return (lambda: (callee, args, keywords)) if depth <= (_DEEPEST if is_ours else 0) else None
    if _is_among(callee, _EAGER):
        return _combinatorial(s, callee, args, keywords)
    if callee.holds(enumerate) and "start" in keywords and len(args) == 1:
        args.append(keywords.pop("start"))
    fusing = (rules.composite_for(callee.constant), args) if _is_among(callee, _FUSING_RULES) else None
    rule = fusing or (None if keywords else _standard(s, callee, args))
    last = args[-1] if _is_among(callee, (map, *_FUSING_RULES)) and not callee.holds(itertools.accumulate) else None
    read = [v for v in args if s.made_by(v, PENDING) or v is (last or args[0])]
    if _is_among(callee, (np.ndindex, itertools.count)):
        read = []
    if rule is None or not all(is_indexable(s, source) or stream_for(s, source) for source in read):
        return None
    return lambda: (constant(rule[0]), rule[1], keywords)
