"""Makes the copy of the differentiated arguments that a function works on, and runs the function on it.

Callables in an argument are copied with it. After `self.rhs = self.linear`, or `self.rhs = lambda t: self.k * t`, they
would otherwise read the original's numbers, which are constants.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.driver.arguments import Trees
from stadt.driver.triage import through, through_class
from stadt.errors import StadtError
from stadt.rules.kinds import can_have_rule, composite
from stadt.rules.references import moves, observes, unbound_method
from stadt.runtime.copies import Copies, begin, contents_of, end, other_name, refill, require_agreement
from stadt.runtime.devices import is_array
from stadt.runtime.introspection import is_instance
from stadt.runtime.language import is_in
from stadt.runtime.ledger import Ledger, Target
from stadt.runtime.structure import Node, Skeleton, leaf_count

# Calls that look for an object by its identity, with the positions of that and of where they look.
_IDENTIFYING: dict[Any, tuple[int, int]] = {
    **dict.fromkeys((operator.is_, operator.is_not, operator.eq, operator.ne, is_in), (0, 1)),
    **dict.fromkeys((operator.getitem, operator.setitem, operator.delitem, operator.contains), (1, 0)),
    **dict.fromkeys((list.index, list.count, list.remove, tuple.index, tuple.count), (1, 0)),
    **dict.fromkeys((dict.get, dict.pop, dict.setdefault, set.add, set.remove, set.discard), (1, 0)),
}
_LINKING = (types.MethodType, types.FunctionType, functools.partial, np.vectorize)


def _containers(skeleton: Skeleton, tree: Any) -> Iterator[Any]:
    if isinstance(skeleton, Node):
        yield tree
        if any(isinstance(child, Node) for child in skeleton.children):
            items, attributes = contents_of(tree)
            parts = [*(items[key] for key in skeleton.keys), *(attributes.get(name) for name in skeleton.attributes)]
            for child, part in zip(skeleton.children, parts):
                yield from _containers(child, part)


def containers_in(trees: Trees, values: Sequence[Any]) -> list[Any]:
    """The containers in the differentiated arguments, in an order that their copies share."""
    return [part for k, skeleton in zip(trees.positions, trees.skeletons) for part in _containers(skeleton, values[k])]


def _cell_contents(cell: types.CellType) -> Any:
    return None if cell == types.CellType() else cell.cell_contents


def _relinked(value: Any, copies: dict[int, Any]) -> Any:
    """`value` with `copies` in place of what it refers to, or `value` itself if it refers to none of them."""
    if id(value) in copies or not is_instance(value, _LINKING):
        return copies.get(id(value), value)
    copies[id(value)] = value  # a recursive closure refers to itself
    parts = _referents(value)
    replaced = [_relinked(part, copies) for part in parts]
    if any(new is not old for new, old in zip(replaced, parts)):
        copies[id(value)] = _with_referents(value, replaced)
    return copies[id(value)]


def _referents(value: Any) -> list[Any]:
    if is_instance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, np.vectorize):
        return [value.pyfunc]
    return [*map(_cell_contents, value.__closure__ or ()), *(value.__defaults__ or ())]


def _with_referents(value: Any, parts: list[Any]) -> Any:
    if is_instance(value, types.MethodType):
        return types.MethodType(*parts)
    if isinstance(value, functools.partial):
        count = 1 + len(value.args)
        return functools.partial(parts[0], *parts[1:count], **dict(zip(value.keywords, parts[count:])))
    if isinstance(value, np.vectorize):
        return np.vectorize(parts[0], value.otypes, None, value.excluded, value.cache, value.signature)
    old = value.__closure__ or ()
    cells = tuple(cell if part is _cell_contents(cell) else types.CellType(part) for cell, part in zip(old, parts))
    function = types.FunctionType(value.__code__, value.__globals__, value.__name__, tuple(parts[len(old) :]), cells)
    function.__kwdefaults__, function.__dict__ = value.__kwdefaults__, value.__dict__
    return function


def _callables(trees: Trees) -> list[Any]:
    return [part for part in trees.fixed if is_instance(part, _LINKING) and _referents(part)]


def _copies(trees: Trees, leaves: Sequence[Any], originals: list[Any], rebuilt: list[Any]) -> dict[int, Any]:
    arrays = [(leaf, copy) for leaf, copy in zip(trees.leaves, leaves) if is_array(leaf)]
    return {id(original): copy for original, copy in (*arrays, *zip(originals, rebuilt))}


def has_links(trees: Trees, values: Sequence[Any]) -> bool:
    """Whether a callable in the differentiated arguments refers to a part of them."""
    callables = _callables(trees)
    if not callables:
        return False
    parts = {id(part) for part in (*containers_in(trees, values), *trees.leaves) if not is_instance(part, float)}
    seen = set(map(id, callables))
    for value in callables:
        for part in _referents(value):
            if id(part) in parts:
                return True
            if is_instance(part, _LINKING) and id(part) not in seen:
                seen.add(id(part))
                callables.append(part)
    return False


@moves
def relink(trees: Trees, values: Sequence[Any], leaves: Sequence[Any], rebuilt: Sequence[Any]) -> None:
    if not has_links(trees, values):
        return
    containers = containers_in(trees, rebuilt)
    copies = _copies(trees, leaves, containers_in(trees, values), containers)
    for container in containers:
        before = contents_of(container)
        items, attributes = ({key: _relinked(part, copies) for key, part in table.items()} for table in before)
        if all(new[key] is old[key] for new, old in zip((items, attributes), before) for key in old):
            continue
        if is_instance(container, tuple):
            raise StadtError(
                "a tuple in this argument holds a function that refers back to the argument", "Keep it in a list."
            )
        refill(container, (items, attributes))


@observes
def copies_of(trees: Trees, values: Sequence[Any], parts: Sequence[Any], rebuilt: Sequence[Any] = ()) -> Copies:
    """`parts` stand for the leaves and then the fixed parts. `rebuilt` are the arguments that hold them, if any do."""
    given = list(zip(trees.positions, trees.skeletons))
    owners = [k for k, skeleton in given for _ in range(leaf_count(skeleton))] + [-1] * len(trees.fixed)
    arrays = [found for found in zip(owners, (*trees.leaves, *trees.fixed), parts) if is_array(found[1])]
    copies = Copies(arrays, [(k, part) for k, skeleton in given for part in _containers(skeleton, values[k])])
    for position, container in enumerate(containers_in(trees, rebuilt) if rebuilt else ()):
        copies.note(position, container)
    return copies


@observes
def attach(ledger: Ledger, copies: Copies | None) -> None:
    ledger.copies = copies if copies and copies.by_original else None


def call_on(copies: Copies, function: Callable[..., Any], args: Sequence[Any]) -> Any:
    begin(copies)
    try:
        result = function(*args)
    except BaseException as error:  # which the parting may have caused, or left in another state
        require_agreement(end(copies) and isinstance(error, Exception) and not isinstance(error, StadtError))
        raise
    require_agreement(end(copies))
    return result


@composite(call_on)
def _call_on_inside_another(copies: Copies, function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Under a `try` all of the call would be dispatched. If it fails, the derivative around it ends these copies."""
    begin(copies)
    result = function(*args)
    require_agreement(end(copies))
    return result


def renaming(function: Any, args: tuple[Any, ...]) -> Target | None:
    """The target for a call that would tell a copy from its original, which is given the other name in its place."""
    unbound = unbound_method(function)
    callee, operands = (unbound, (function.__self__, *args)) if unbound else (function, args)
    places = _IDENTIFYING.get(callee) if can_have_rule(callee) and len(operands) > 1 else None
    if places is None or other_name(operands[places[0]], operands[places[1]]) is operands[places[0]]:
        return None
    return through(_call_renamed, (), callee, places) if not unbound else through_class(())


def _call_renamed(function: Any, places: tuple[int, int], *args: Any) -> Any:
    value, holder = places
    return function(*args[:value], other_name(args[value], args[holder]), *args[value + 1 :])


for _function in (begin, end, require_agreement, other_name):
    observes(_function)
