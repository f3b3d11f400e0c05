"""What a loss writes into its model, such as running statistics. It is kept, and from then on it is not trained.

A derivative leaves its argument as it was, so the loss is made to return its own copy too, and the two are compared.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.driver.variants import code_of
from stadt.optimize._calling import class_for
from stadt.runtime.devices import is_array
from stadt.runtime.structure import LEAF, Node, Skeleton, flatten
from stadt.specialise.heap.witnesses import python_function
from stadt.tree._layout import (
    Layout,
    Path,
    is_float,
    layout_of,
    parts_in,
    rebuilt,
    shaped_like,
    steps_of,
    with_own_settings,
)


class _WithModel:
    """As with a partial, errors are located at `func`."""

    def __init__(self, loss: Callable[..., Any]) -> None:
        self.func = loss

    def __call__(self, model: Any, /, *batch: Any) -> Any:
        return self.func(model, *batch), model


def with_model(loss: Callable[..., Any]) -> Any:
    """`loss`, returning its value and its first argument as it leaves it."""
    return class_for(_WithModel, code_of(python_function(loss)))(loss)


def own_copy(model: Any) -> Any:
    layout = with_own_settings(layout_of(model))
    return rebuilt(layout, [leaf.copy("K") if is_array(leaf) else leaf for leaf in layout.values])


def _differences(before: Any, after: Any) -> Any:
    """Which elements of a leaf have changed, or one answer for all of it."""
    if before is after:
        return np.False_
    if type(before) is not type(after):
        return np.True_
    if is_array(before) and (before.shape != after.shape or before.dtype != after.dtype):
        return np.True_
    if callable(before):  # one that refers to the model is copied with it
        return np.bool_(code_of(before) != code_of(after))
    if not is_array(before) and not isinstance(before, (int, float, complex, str, np.generic)):
        return np.True_
    differs = np.not_equal(before, after) if is_array(before) else np.bool_(before != after)
    return differs & ((before == before) | (after == after)) if differs.any() else np.False_  # a NaN may stay one


def written(before: Any, after: Any) -> dict[Path, Any]:
    """The places of `after` that differ from `before`, or that are new or gone, each with the elements that do."""
    (skeleton, *old), (other, *new) = flatten(before), flatten(after)
    pairs = zip([*old[0], *old[1]], [*new[0], *new[1]])
    if skeleton == other and not any(_differences(*pair).any() for pair in pairs):
        return {}
    had, has = ({place.path: place.value for place in layout_of(tree).places} for tree in (before, after))
    found = {
        path: _differences(had[path], has[path]) if path in had and path in has else np.True_ for path in had | has
    }
    return {path: mask for path, mask in found.items() if mask.any()}


@dataclass(frozen=True)
class Written:
    """A leaf that the loss has written to. Its other elements are trained once the loss is seen to depend on them."""

    changed: Any
    used: Any

    @property
    def held(self) -> Any:
        return self.changed | ~self.used


State = dict[Path, Written]


def updated(state: State, layout: Layout, gradient: Any, changes: dict[Path, Any]) -> State:
    """`state`, after a call of the loss that made these changes and had this gradient."""
    state = state | {path: Written(np.True_, np.False_) for path, mask in changes.items() if not np.ndim(mask)}
    for tie, leaf, parts in zip(layout.ties, layout.values, parts_in(layout, gradient, "the gradient")):
        if (path := layout.places[tie[0]].path) in state or path in changes:
            known = state.get(path, Written(np.False_, np.False_))
            if np.shape(known.changed) in ((), np.shape(leaf)) and not known.changed.all():
                used = known.used | (sum(map(abs, parts)) != 0)
                state[path] = Written(known.changed | changes.get(path, np.False_), used)
            else:
                state[path] = Written(np.True_, np.False_)
    return state


def without(state: State, layout: Layout, gradient: Any) -> Any:
    """The gradient, with 0 for what is held."""
    ties = [[layout.places[k].path for k in tie] for tie in layout.ties]
    held = {path: state[tie[0]].held for tie in ties if tie[0] in state for path in tie}
    slopes = layout_of(gradient)
    paths = [slopes.places[tie[0]].path for tie in slopes.ties]
    return rebuilt(
        slopes, [_chosen(held[path], 0, slope) if path in held else slope for path, slope in zip(paths, slopes.values)]
    )


def _chosen(mask: Any, first: Any, second: Any) -> Any:
    return shaped_like(np.where(mask, first, second), second)


def merged(state: State, moved: Any, after: Any) -> Any:
    """The model as the loss left it, with the trained numbers of `moved`, and with its ties."""
    trained, layout = layout_of(moved), layout_of(after)
    kept = {place.path: place.value for place in layout.places}
    values: dict[Path, Any] = {}
    for tie, leaf in zip(trained.ties, trained.values):
        paths = [trained.places[k].path for k in tie]
        if paths[0] in state and is_float(own := kept.get(paths[0])):
            held = state[paths[0]].held
            leaf = own if held.all() else _chosen(held, own, leaf)
        values |= dict.fromkeys(paths if paths[0] in kept else (), leaf)
    leaves = [[k] for k, place in enumerate(layout.places) if place.skeleton == LEAF]
    layout = replace(layout, skeleton=_linked_like(layout.skeleton, trained.skeleton), ties=leaves)
    return rebuilt(layout, [values.get(place.path, place.value) for place in layout.places if place.skeleton == LEAF])


def _linked_like(skeleton: Skeleton, model: Skeleton | None) -> Skeleton:
    """A derivative's copy has a container for each place, where the model may have one container in two."""
    if not isinstance(skeleton, Node):
        return skeleton
    if not isinstance(model, Node) or model.cls is not skeleton.cls:
        children = tuple(_linked_like(child, None) for child in skeleton.children)
        return replace(skeleton, children=children, serial=-skeleton.serial)
    parts = dict(zip(steps_of(model), model.children))
    children = tuple(_linked_like(child, parts.get(step)) for step, child in zip(steps_of(skeleton), skeleton.children))
    return replace(skeleton, children=children, serial=model.serial)
