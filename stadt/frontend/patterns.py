"""Lowers `match` patterns to tests and assignments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

import gast

from stadt.frontend.expressions import evaluate
from stadt.frontend.frame import Frame
from stadt.frontend.syntax import Node
from stadt.ir.nodes import FALSE, TRUE, Value, constant
from stadt.runtime import language, patterns

Step = Callable[[], Value]


def all_of(frame: Frame, steps: Sequence[Step]) -> Value:
    if not steps:
        return TRUE
    return frame.branch(frame.call(bool, steps[0]()), lambda: all_of(frame, steps[1:]), lambda: FALSE)


def matches(frame: Frame, pattern: Node, subject: Value) -> Value:
    """Whether `subject` matches, binding the pattern's names on the way."""
    match pattern:
        case gast.MatchValue():
            return frame.call(operator.eq, subject, evaluate(frame, pattern.value))
        case gast.MatchSingleton():
            return frame.call(operator.is_, subject, constant(pattern.value))
        case gast.MatchOr():
            found = FALSE
            for option in pattern.patterns:
                found = frame.branch(
                    found, lambda: TRUE, partial(all_of, frame, [partial(matches, frame, option, subject)])
                )
            return found
        case gast.MatchSequence():
            return _sequence(frame, pattern.patterns, subject)
        case gast.MatchMapping():
            return _mapping(frame, pattern, subject)
        case gast.MatchClass():
            return _instance(frame, pattern, subject)
    inner = [partial(matches, frame, pattern.pattern, subject)] if getattr(pattern, "pattern", None) else []
    return all_of(frame, [*inner, lambda: _capture(frame, pattern.name, subject)])


def _capture(frame: Frame, name: str | None, value: Value) -> Value:
    if name is not None:
        frame.store(name, value)
    return TRUE


def _sequence(frame: Frame, parts: list[Node], subject: Value) -> Value:
    stars = [k for k, part in enumerate(parts) if isinstance(part, gast.MatchStar)]

    def has_length() -> Value:
        least = constant(len(parts) - len(stars))
        return frame.call(operator.ge if stars else operator.eq, frame.call(len, subject), least)

    def items_match() -> Value:
        items = frame.call(list, subject)
        if stars:
            items = frame.call(language.unpack_starred, items, constant(stars[0]), constant(len(parts) - stars[0] - 1))
        values = [frame.call(operator.getitem, items, constant(k)) for k in range(len(parts))]
        return all_of(frame, [partial(matches, frame, part, value) for part, value in zip(parts, values)])

    return all_of(frame, [lambda: frame.call(patterns.is_sequence, subject), has_length, items_match])


def _field(frame: Frame, pattern: Node, fetch: Step) -> Value:
    value = fetch()
    present = partial(frame.call, operator.is_not, value, constant(language.MISSING))
    return all_of(frame, [present, partial(matches, frame, pattern, value)])


def _mapping(frame: Frame, pattern: Node, subject: Value) -> Value:
    keys = [evaluate(frame, key) for key in pattern.keys]

    def entry(key: Value) -> Value:
        return frame.call(frame.call(getattr, subject, constant("get")), key, constant(language.MISSING))

    def rest() -> Value:
        others = frame.call(patterns.other_entries, subject, frame.safe(language.make_tuple, *keys))
        return _capture(frame, pattern.rest, others)

    entries = [partial(_field, frame, part, partial(entry, key)) for key, part in zip(keys, pattern.patterns)]
    return all_of(
        frame, [lambda: frame.call(patterns.is_mapping, subject), *entries, *([rest] if pattern.rest else [])]
    )


def _instance(frame: Frame, pattern: Node, subject: Value) -> Value:
    cls, missing = evaluate(frame, pattern.cls), constant(language.MISSING)
    fetches = [
        *(
            partial(frame.call, patterns.positional_field, subject, cls, constant(k), missing)
            for k in range(len(pattern.patterns))
        ),
        *(partial(frame.call, getattr, subject, constant(name), missing) for name in pattern.kwd_attrs),
    ]
    fields = [
        partial(_field, frame, part, fetch) for part, fetch in zip([*pattern.patterns, *pattern.kwd_patterns], fetches)
    ]
    return all_of(frame, [lambda: frame.call(isinstance, subject, cls), *fields])
