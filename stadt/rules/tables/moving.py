"""Calls that only move numbers, whatever their values are, and calls whose results have no derivative."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MappingView
from typing import Any, NoReturn

import numpy as np

from stadt.rules.objects import AUGMENTED
from stadt.rules.tables.calls import Call, Handler, Rewrite, fits, wrapper
from stadt.rules.tables.leaves import (
    Label,
    Tree,
    are_alike,
    flattened,
    held_by,
    holding,
    is_discrete,
    is_integer,
    is_real,
)
from stadt.rules.tables.plans import AS_LABELS, NOT_FOLLOWED, Plan
from stadt.runtime.memory import owner
from stadt.runtime.tables import Kind, kind_of, library_of

_AUGMENTED = {name for name, _ in AUGMENTED.values()}


def as_it_is(call: Call) -> Plan:
    """For a result that is constant, or that only refers to the arguments."""
    return Plan(call, call.run())


def is_given_active(call: Call) -> bool:
    """Besides its subject."""
    return any(map(call.is_active, Tree((call.args[1:], call.keywords)).leaves))


def _may_hide_floats(call: Call, result: Tree) -> bool:
    """pandas turns a whole number into an integer, where that lets a column keep its dtype."""
    return any(map(is_integer, result.leaves)) and is_given_active(call)


def if_discrete(call: Call) -> Plan:
    """For a function that is not listed. A method is safe if it answers with whole numbers, text or dates."""
    if call.is_in_place or not (kind_of(call.subject) or held_by(call.subject)):
        refusing(call)
    plan = Plan(call)
    given = plan.take_apart((call.args, call.keywords)).leaves
    result, known = plan.run(), [leaf for leaf in given if type(leaf) is Label]
    are_safe = (is_discrete(leaf) or any(are_alike(label, leaf) for label in known) for leaf in result.leaves)
    return plan if plan.result is not None and all(are_safe) and not _may_hide_floats(call, result) else refusing(call)


def rounding(call: Call) -> Plan:
    """Given some columns, it leaves the others as they are."""
    return as_it_is(call) if is_integer(call.options().get("decimals", 0)) else refusing(call)


def refusing(call: Call) -> NoReturn:
    raise call.refusal("there is no derivative rule for it")


def constructing(call: Call) -> NoReturn:
    """Only a subclass's `__init__` is called by itself."""
    base = next(cls.__name__ for cls in type(call.subject).__mro__ if library_of(cls))
    raise call.refusal(f"a subclass of {base} cannot be built from them", f"Build a plain {base}.")


def _listed(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    def read(value: Any) -> Any:
        return list(value) if _is_lazy(value) else value

    return function(*[read(value) for value in args], **{name: read(value) for name, value in keywords.items()})


def _is_lazy(value: Any) -> bool:
    return issubclass(type(value), (Iterator, MappingView))


def _in_floats(leaf: Any) -> Any:
    """pandas 2 would round a tag to 0, to keep a column of integers as it is."""
    return leaf.astype(float) if type(leaf) is np.ndarray and is_integer(leaf) else leaf


def moving(call: Call, is_exact: bool = True) -> Plan | Rewrite:
    """Unless it `is_exact`, some numbers may be replaced by constants, according to their values."""
    if any(map(_is_lazy, (*call.args, *call.keywords.values()))):
        return Rewrite((_listed, call.function, call.args, call.keywords))
    if call.is_in_place:
        return changing(call)
    plan = Plan(call)
    arguments = plan.take_apart((call.args, call.keywords))
    result = plan.run()
    wanted = plan.are_new(result.leaves)
    is_plain = not any(wanted) and all(is_real(leaf) or is_discrete(leaf) for leaf in result.leaves)
    if is_plain and not _may_hide_floats(call, result):
        return plan
    args, keywords = plan.tagged(arguments, _in_floats) if call.name in ("where", "mask") else plan.tagged(arguments)
    if not plan.sources:
        return plan
    probed = plan.matched(result, plan.probe(call.function, *args, **keywords), wanted)
    return _deliver(plan, result, wanted, probed, is_exact)


def _deliver(plan: Plan, result: Tree, wanted: list[bool], probed: Any, is_exact: bool = True) -> Plan:
    values = result.floats(wanted)
    probed = np.where(np.isnan(values), np.nan, probed)
    if not is_exact:
        probed = np.where(plan.values(probed) == values, probed, values)
    is_followed = plan.positions(probed) >= 0
    if not np.all(is_followed | np.isnan(values) | np.isclose(probed, values, rtol=1e-6, atol=0.0)):
        raise plan.call.refusal(NOT_FOLLOWED)
    return plan.deliver(result, wanted, plan.fetched(probed), is_followed)


def replacing(call: Call) -> Plan | Rewrite:
    if call.is_in_place or is_given_active(call):
        problem = "is not followed in place" if call.is_in_place else "cannot search for them or put them in"
        raise call.refusal(problem, "Assign the result of .mask(condition, value).")
    return moving(call, is_exact=False)


def _own_copy(value: Any) -> Any:
    """One that a probe may write to. The tables of pandas keep memory that is no leaf."""
    if tables := held_by(value):
        return holding(value, {name: _own_copy(table) for name, table in tables.items()})
    return value.copy(deep=True)


def changing(call: Call) -> Plan:
    """For a call that moves numbers into its subject, or about in it, and returns none."""
    plan = Plan(call)
    before = plan.take_apart(call.subject)
    # The tree also keeps pandas from warning of a write to a table that nothing refers to.
    tagged = Tree(_own_copy(plan.tagged(before, _in_floats)), like=before)
    tags = {_place(leaf): np.copy(tag) for leaf, tag in zip(before.leaves, tagged.leaves) if call.is_active(leaf)}
    args, keywords = plan.tagged(plan.take_apart((call.args[1:], call.keywords)))
    after, plan.checks = plan.run(is_in_place=True), False
    plan.probe(call.function, tagged.value, *args, **keywords)

    own = {id(owner(leaf)) for leaf in before.leaves if type(leaf) is np.ndarray}

    def has_changed(leaf: Any, tag: Any, is_new: bool) -> bool:
        if type(leaf) is not np.ndarray or not is_real(leaf) or id(owner(leaf)) not in own:
            return is_new
        return _place(leaf) not in tags or not np.array_equal(tags[_place(leaf)], tag, equal_nan=True)

    wanted = [*map(has_changed, after.leaves, Tree(tagged.value, like=after).leaves, plan.are_new(after.leaves))]
    return _deliver(plan, after, wanted, plan.matched(after, tagged.value, wanted))


def _place(leaf: Any) -> Any:
    return (leaf.ctypes.data, leaf.shape, leaf.strides) if type(leaf) is np.ndarray else id(leaf)


def pop(function: Any, table: Any, key: Any) -> Any:
    column = table[key]
    del table[key]
    return column


@wrapper(moving)
def _all_items(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    return list(function(*args, **keywords))


def iterate(function: Any, /, *args: Any, **keywords: Any) -> Iterator[Any]:
    return iter(_all_items(function, args, keywords))


def _adopting(wrapping: Call) -> Plan:
    call, equivalent = wrapping.wrapped(), wrapping.args[-1]
    plan, is_in_place = Plan(call), call.is_in_place or call.name in _AUGMENTED
    plan.take_apart((call.args, call.keywords))
    result = plan.run(is_in_place)
    if kind_of(equivalent) in (Kind.ARRAY, Kind.VARIABLE):
        equivalent = equivalent.transpose(*result.value.dims)
    wanted = [*map(is_real, result.leaves)] if is_in_place else plan.are_new(result.leaves)
    own = [(leaf, is_wanted) for leaf, is_wanted in zip(result.leaves, wanted) if type(leaf) is not Label]
    given = [leaf for leaf in Tree(equivalent, like=result).leaves if type(leaf) is not Label]
    if [np.shape(leaf) for leaf, _ in own] != [*map(np.shape, given)]:
        raise call.refusal(NOT_FOLLOWED)
    for (leaf, _), other in zip(own, given):
        if not is_real(leaf) and (call.is_active(other) or not is_discrete(leaf)):
            raise plan.unreal(leaf)
    tags = [plan.tag(leaf) if call.is_active(leaf) else leaf for leaf, (_, is_wanted) in zip(given, own) if is_wanted]
    return _deliver(plan, result, wanted, flattened(tags))


@wrapper(_adopting)
def _with_derivative_of(function: Any, args: tuple[Any, ...], keywords: dict[str, Any], equivalent: Any) -> Any:
    return function(*args, **keywords)


def _by_equivalent(equivalent: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    options = {name: value for name, value in keywords.items() if name != "inplace"}
    return _with_derivative_of(function, args, keywords, equivalent(*args, **options))


def derivative_of(equivalent: Callable[..., Any]) -> Handler:
    """The result is the library's, and has the derivative of the `equivalent`, which is compiled.

    That gives the same numbers in the same places, under any labels. Its signature names the options that it handles.
    """

    def handler(call: Call) -> Rewrite:
        if not fits(equivalent, call.args, {k: v for k, v in call.keywords.items() if k != "inplace"}):
            call.run()  # which may have an error of its own
            raise call.refusal(NOT_FOLLOWED)
        return Rewrite((_by_equivalent, equivalent, call.function, call.args, call.keywords))

    return handler


def grouping(call: Call) -> Plan | Rewrite:
    """For a call that makes groups or windows. It may not choose them by active numbers."""
    keys = Tree([value for name, value in call.options().items() if name in ("by", "group")]).leaves
    if kind_of(call.subject) in (Kind.FRAME, Kind.DATASET):
        names = [getattr(key, "key", key) for key in keys if type(key) is not np.ndarray]
        keys += Tree([call.subject[name] for name in names if type(name) in (str, int) and name in call.subject]).leaves
    if is_given_active(call) or any(map(call.is_active, keys)):
        raise call.refusal(*AS_LABELS)
    return moving(call)
