"""Specialises loops: unrolled over known containers, counted over ranges and arrays, or else by iterator.

A loop that starts with values of unknown type is outlined, so that it is dispatched once and not at
every operation.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from stadt.errors import Location
from stadt.ir import traverse, types
from stadt.ir.nodes import FALSE, NONE, TRUE, UNDEFINED, Block, Call, Effect, Loop, Value, constant
from stadt.ir.types import UNKNOWN, Array, Dimension, Record, Type, Unknown
from stadt.runtime import language, traps
from stadt.runtime.generators import to_be_closed
from stadt.runtime.origins import is_ours
from stadt.specialise import containers, regions
from stadt.specialise.builder import Keywords, Scope

if TYPE_CHECKING:
    from stadt.specialise.regions import Environment
    from stadt.specialise.specialiser import Specialiser

Body = Callable[[Value, list[Value]], list[Value]]  # from the item and the carried values to stop and carried
_ADAPTERS = (zip, enumerate, reversed)
_VIEWS = (dict.items, dict.values)
_MOST_OPERATIONS, _MOST_ROUNDS = 10_000, 8


@dataclass(frozen=True, eq=False)
class Outlined:
    """A loop as a function of its inputs. It has no plain form, so it is always dispatched."""

    loop: Loop
    inputs: tuple[Value, ...]
    known: Environment
    running: tuple[Any, ...]
    call_site: Location | None
    __name__ = "loop"
    _is_code = _holds_only_code = True

    def specialise(self, s: Specialiser, args: Sequence[Value]) -> Value:
        s.outlined, s.running, s.call_site = self.loop, list(self.running), self.call_site
        s.location = self.loop.location and s.located(self.loop.location)
        for source, value in zip(self.inputs, args):
            value.name = None if value.is_constant else source.name
        return s.record(run_loop(s, self.loop, self.known | dict(zip(self.inputs, args))))


def feeding_loops(block: Block) -> set[Value]:
    """Results that only the next loop consumes, directly or through other such calls."""
    feeding = {op.iterable for op in block.operations if isinstance(op, Loop) and op.iterable is not None}
    if not feeding:
        return set()
    uses: Counter[Value] = traverse.use_counts(block)
    uses.subtract(op.arguments[0] for op in block.operations if isinstance(op, Call) and op.function is to_be_closed)
    for operation in reversed(block.operations):
        if isinstance(operation, Call) and operation.result in feeding and uses[operation.result] == 1:
            feeding.update(operation.positional)
    return {value for value in feeding if uses[value] == 1}


def adapter(s: Specialiser, callee: Value, args: list[Value], keywords: Keywords) -> Value | None:
    """`zip`, `enumerate`, `reversed` or a dict's view, as something that a loop can subscript."""
    if (method := s.made_by(callee, MethodType)) and not args and not keywords:
        view, mapping = method.parts
        keys = s.items(mapping) if any(map(view.holds, (dict.items, dict.values, dict.keys))) else None
        if keys is None or types.class_of(mapping.type) is not dict:
            return None
        if view.holds(dict.keys):
            return s.record(keys)
        return s.virtual(view.constant, UNKNOWN, [mapping], dict(enumerate(keys)))
    if not any(callee.holds(function) for function in _ADAPTERS):
        return None
    sources = args if callee.holds(zip) else args[:1]
    allowed = {"start"} if callee.holds(enumerate) and len(args) == 1 else set()
    fits = bool(sources) and keywords.keys() <= allowed and len(args) <= len(sources) + callee.holds(enumerate)
    if not fits or not all(_is_indexable(s, source) for source in sources):
        return None
    return s.virtual(callee.constant, UNKNOWN, args, keywords)


def _is_indexable(s: Specialiser, value: Value) -> bool:
    cls = types.class_of(value.type)
    if s.made_by(value, *_ADAPTERS, *_VIEWS) or cls is range or types.shape_of(value.type):
        return True
    return cls is not dict and containers.known_keys(s, value) is not None


def _sources(s: Specialiser, value: Value) -> Iterator[Value]:
    if found := s.made_by(value, *_ADAPTERS):
        for part in found.parts if found.maker is zip else found.parts[:1]:
            yield from _sources(s, part)
    else:
        yield value


def _length(s: Specialiser, value: Value) -> Value:
    views = {source: s.made_by(source, *_VIEWS) for source in _sources(s, value)}
    lengths = [constant(len(view.entries)) if view else s.apply(len, source) for source, view in views.items()]
    return lengths[0] if len(lengths) == 1 else s.apply(min, *lengths)


def _item(s: Specialiser, value: Value, position: Value, lengths: dict[Value, Value]) -> Value:
    if view := s.made_by(value, *_VIEWS):
        key = view.entries[position.constant]
        item = s.apply(operator.getitem, view.parts[0], key)
        return item if view.maker is dict.values else s.record([key, item])
    found = s.made_by(value, *_ADAPTERS)
    if found is None:
        return s.apply(operator.getitem, value, position)
    if found.maker is zip:
        return s.record([_item(s, part, position, lengths) for part in found.parts])
    source, *start = [*found.parts, *found.entries.values()]
    if found.maker is reversed:
        last = s.apply(operator.sub, lengths.get(source) or _length(s, source), 1)
        return _item(s, source, s.apply(operator.sub, last, position), lengths)
    return s.record(
        [s.apply(operator.add, start[0], position) if start else position, _item(s, source, position, lengths)]
    )


def _touches_containers(s: Specialiser, values: Sequence[Value]) -> bool:
    def is_container(value: Value) -> bool:
        if isinstance(value.type, Record):
            return not types.is_inert(value.type) and value.type.cls is tuple
        witness = s.readable(value)
        return bool(
            s.made_by(value, language.make_list, language.make_dict) or (witness and type(witness.value) is list)
        )

    return any(map(is_container, values))


def _unrolled_length(s: Specialiser, iterable: Value, used: Sequence[Value]) -> int | None:
    """Unrolling is for loops whose types depend on the position. Others stay loops."""
    sources = list(_sources(s, iterable))
    if s.emitted > _MOST_OPERATIONS or not all(_is_indexable(s, source) for source in sources):
        return None
    over_container = any(types.class_of(source.type) not in (range, np.ndarray) for source in sources)
    in_rule = s.location is not None and is_ours(s.location.file)
    if not (over_container or in_rule or s.trusted or _touches_containers(s, used)):
        return None
    length = _length(s, iterable)
    return length.constant if length.is_constant and (over_container or length.constant <= 16) else None


def run_loop(s: Specialiser, loop: Loop, environment: Environment) -> list[Value]:
    carried = regions.look_up(loop.initial, environment)
    free = traverse.free_values((loop,))
    used = regions.look_up(free, environment)
    location = s.location

    def body(item: Value, values: list[Value]) -> list[Value]:
        for parameter, value in zip(loop.body.parameters, (item, *values)):
            if (
                value.name is None
                and not value.is_constant
                and not value.is_undefined
                and not (location and is_ours(location.file) and s.trusted)
            ):
                value.name = parameter.name
            environment[parameter] = value
        yields = regions.run(s, loop.body, environment)
        s.location = location
        return yields

    iterable = None if loop.iterable is None else environment.get(loop.iterable, loop.iterable)
    if iterable is not None and types.class_of(iterable.type) is dict and (keys := s.items(iterable)) is not None:
        iterable = s.record(keys)
    if iterable is not None and (count := _unrolled_length(s, iterable, used)) is not None:
        return _unroll(s, iterable, count, carried, body)
    if _should_outline(s, loop, used):
        return _outline(s, loop, dict(zip(free, used)))
    if iterable is None or types.class_of(iterable.type) is range:
        return _repeat(s, iterable, carried, body)
    if all(
        types.class_of(source.type) in (range, np.ndarray) and _is_indexable(s, source)
        for source in _sources(s, iterable)
    ):
        source = iterable
        return _repeat(
            s, s.apply(range, _length(s, source)), carried, lambda k, values: body(_item(s, source, k, {}), values)
        )
    return _drain(s, s.apply(iter, iterable), carried, body)


def _unroll(s: Specialiser, iterable: Value, count: int, carried: list[Value], body: Body) -> list[Value]:
    lists = {v: s.apply(len, v) for v in _sources(s, iterable) if types.class_of(v.type) is list}
    stop = FALSE
    for position in range(count + 1):
        if stop.is_constant and stop.constant:
            break

        def proceed(position: int = position, carried: list[Value] = carried) -> list[Value]:
            changed = [v for v, n in lists.items() if len(containers.known_keys(s, v) or ()) != n.constant]
            if iterable in changed:
                rest = s.apply(language.iterate_from, iterable, position)
                return [TRUE, *_drain(s, rest, carried, body)]
            for value in changed:
                s.apply(language.require_length, value, lists[value])
            return (
                body(_item(s, iterable, constant(position), lists), carried) if position < count else [TRUE, *carried]
            )

        stop, *carried = regions.branch(s, stop, lambda carried=carried: [TRUE, *carried], proceed)  # type: ignore[misc]
        if s.scope.raised:
            break
    return carried


def _drain(s: Specialiser, iterator: Value, carried: list[Value], body: Body) -> list[Value]:
    def step(_: Value, values: list[Value]) -> list[Value]:
        item = s.apply(language.advance, iterator)
        ended = s.apply(operator.is_, item, language.EXHAUSTED)
        return regions.branch(s, ended, lambda: [TRUE, *values], lambda: body(item, values))

    return _repeat(s, None, carried, step)


def _should_outline(s: Specialiser, loop: Loop, used: list[Value]) -> bool:
    if not s.options.outline or s.trusted or loop is s.outlined:
        return False
    unknown = [v for value in used for v in _sources(s, value) if isinstance(v.type, Unknown)]
    return bool(unknown) and not any(call.function is traps.attempt for call in traverse.calls_in([loop]))


def _outline(s: Specialiser, loop: Loop, used: Environment) -> list[Value]:
    known = {source: value for source, value in used.items() if value.is_constant or value.is_undefined}
    inputs = {source: value for source, value in used.items() if source not in known}
    results = s.generic(
        constant(Outlined(loop, tuple(inputs), known, tuple(s.running), s.call_site)), list(inputs.values()), {}
    )
    return [s.emit(operator.getitem, [results, constant(k)], Effect.LOOKUP) for k in range(len(loop.results))]


@dataclass
class _Slot:
    """One carried value. A tuple is carried as its items for as long as the body yields one like it."""

    initial: Value
    type: Type
    parts: list[_Slot] | None
    own_sizes: set[Dimension]

    @staticmethod
    def of(s: Specialiser, value: Value) -> _Slot:
        parts = regions.record_parts(s, value)
        type_ = types.widen(value.type) if types.is_numeric(value.type) else value.type
        return _Slot(value, type_, None if parts is None else [_Slot.of(s, part) for part in parts], set())

    def enter(self, s: Specialiser, leaves: list[tuple[_Slot, Value]]) -> Value:
        if self.parts is not None and isinstance(self.type, Record):
            return s.record([part.enter(s, leaves) for part in self.parts], self.type.cls)
        value = Value(self.type)
        if not (value.is_constant or value.is_undefined):
            leaves.append((self, value))
        return value

    def absorb(self, s: Specialiser, value: Value, yields: dict[int, Value], give_up: bool) -> bool:
        """Widen to admit `value`, and say whether that changed anything."""
        if self.parts is not None:
            parts = [UNDEFINED] * len(self.parts) if value.is_undefined else regions.record_parts(s, value)
            if parts is not None and isinstance(types.join(self.type, value.type), Record):
                return any([slot.absorb(s, part, yields, give_up) for slot, part in zip(self.parts, parts)])
            self.parts = None
            return True
        yields[id(self)] = value
        joined = types.join(self.type, value.type)
        if isinstance(joined, Array) and isinstance(self.type, Array):
            pairs = zip(self.type.shape, joined.shape)
            shape = tuple(
                old if old in self.own_sizes and types.is_wide(old) == types.is_wide(new) else new for old, new in pairs
            )
            self.own_sizes |= {new for old, new in zip(self.type.shape, shape) if old != new}
            joined = Array(joined.dtype, shape)
        changed = joined != self.type
        self.type = UNKNOWN if changed and give_up else joined
        return changed


def _repeat(s: Specialiser, iterable: Value | None, carried: list[Value], body: Body) -> list[Value]:
    """Specialise the body until the types that it yields are those that it took."""
    slots, location, rounds = [_Slot.of(s, value) for value in carried], s.location, 0
    while True:
        rounds += 1
        was_clean, realised = s.heap_is_clean, len(s.realised)
        leaves: list[tuple[_Slot, Value]] = []
        yields: dict[int, Value] = {}
        item = Value(types.INT) if iterable is not None else NONE
        with s.inside(Scope()) as scope:
            stop, *outputs = body(item, [slot.enter(s, leaves) for slot in slots])
            changed = any([slot.absorb(s, value, yields, rounds > _MOST_ROUNDS) for slot, value in zip(slots, outputs)])
        initial = [regions.filled(s, slot.initial, slot.type) for slot, _ in leaves] if not changed else []
        s.realise(initial)
        if not changed:
            ends = [TRUE if stop.is_undefined else stop, *(yields[id(slot)] for slot, _ in leaves)]
            wanted = [UNKNOWN, *(slot.type for slot, _ in leaves)]
            block = regions.close(s, scope, ends, wanted, [item, *(value for _, value in leaves)])
            if was_clean == s.heap_is_clean and not any(owner in s.scopes for owner in s.realised[realised:]):
                break
    results: list[tuple[_Slot, Value]] = []
    values = [slot.enter(s, results) for slot in slots]
    s.append(Loop(tuple(value for _, value in results), iterable, tuple(initial), block, location))
    runs_once = iterable is None
    return [last if runs_once and last.is_constant else value for value, last in zip(values, outputs)]
