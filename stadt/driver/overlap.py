"""Catches changes to a part of a differentiated argument that has a second name.

That name may be another argument, a global, a closure or `self`. The function sees a copy of the
differentiated argument, so a change would not reach both names, as it does in a plain call.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.driver.arguments import Trees
from stadt.errors import StadtError
from stadt.rules.references import observes
from stadt.runtime.devices import is_array, is_on_gpu
from stadt.runtime.memory import owner
from stadt.runtime.mentions import Mentions
from stadt.runtime.structure import Node, Skeleton, attributes_of, leaf_count, store_attribute
from stadt.runtime.twins import note_twins

Contents = tuple[dict[Any, Any], dict[str, Any]]  # a container's items and its attributes
_SEQUENCES = (list, tuple, collections.deque)


@dataclass(frozen=True)
class Watch:
    """Each shared part and each copy of one, with what it held on entry."""

    arrays: list[tuple[Any, Any]]
    containers: list[tuple[Any, Contents]]
    originals: dict[int, Any]  # by the identity of each copy


def contents_of(container: Any) -> Contents:
    items = dict(enumerate(container)) if isinstance(container, _SEQUENCES) else {}
    return dict(dict.items(container)) if isinstance(container, dict) else items, attributes_of(container)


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


@observes
def keep_ties(trees: Trees, values: Sequence[Any], copies: Sequence[Any], rebuilt: Sequence[Any], keeper: Any) -> None:
    """Tell `stadt.tree` which copies are of one part of one argument. `rebuilt` is empty if containers dissolve."""
    pairs = zip(trees.leaves, copies)
    for k, skeleton in zip(trees.positions, trees.skeletons):
        note_twins([pair for pair in itertools.islice(pairs, leaf_count(skeleton)) if is_array(pair[0])])
        if rebuilt:
            note_twins(zip(_containers(skeleton, values[k]), _containers(skeleton, rebuilt[k])), keeper)


def _share(a: Any, b: Any) -> bool:
    """On a GPU the exact answer would take a wait."""
    return np.may_share_memory(a, b) if is_on_gpu(a) else np.shares_memory(a, b)


def _shared_arrays(arrays: list[Any], others: list[Any]) -> set[int]:
    by_owner = collections.defaultdict(list)
    for array in (*arrays, *others):
        by_owner[id(owner(array))].append(array)
    return {id(array) for array in arrays if sum(_share(array, other) for other in by_owner[id(owner(array))]) > 1}


@observes
def watch(
    function: Any, trees: Trees, values: Sequence[Any], copies: Sequence[Any], rebuilt: Sequence[Any] | None = None
) -> Watch | None:
    """`copies` stand for the leaves and then the fixed parts. `rebuilt` are the arguments that hold them."""
    parts, containers = [*trees.leaves, *trees.fixed], containers_in(trees, values)
    arrays = [(part, copy) for part, copy in zip(parts, copies) if is_array(part)]
    if not arrays and not containers:
        return None
    others = [value for position, value in enumerate(values) if position not in trees.positions]
    others += [part for part in trees.fixed if not is_array(part)]
    mentions = Mentions([function, *others], map(type, containers))
    named = [item for item in mentions.found.values() if is_array(item)]
    shared = _shared_arrays([array for array, _ in arrays], named)
    counts = collections.Counter(id(container) for container in containers if not isinstance(container, tuple))
    shared |= {key for key, count in counts.items() if count > 1 or key in mentions.found}
    twins = list(zip(containers, containers if rebuilt is None else containers_in(trees, rebuilt)))

    def watched(pairs: list[tuple[Any, Any]]) -> list[Any]:
        """A name that the search gave up on can still be caught changing the original."""
        kept = [original for original, _ in pairs if id(original) in shared or not mentions.is_complete]
        return kept + [copy for original, copy in pairs if id(original) in shared and copy is not original]

    if not shared and mentions.is_complete:
        return None
    return Watch(
        [(array, array.copy()) for array in watched(arrays)],
        [(container, contents_of(container)) for container in watched(twins)],
        {id(copy): original for original, copy in (*zip(parts, copies), *twins)},
    )


def _differ(now: Contents, before: Contents, originals: dict[int, Any]) -> bool:
    return any(
        new.keys() != old.keys()
        or any(part is not old[key] and originals.get(id(part), part) is not old[key] for key, part in new.items())
        for new, old in zip(now, before)
    )


def refill(container: Any, contents: Contents) -> None:
    items, attributes = contents
    if isinstance(container, dict):
        container.clear()
        container.update(items)
    elif isinstance(container, (list, collections.deque)):
        container.clear()
        container.extend(items.values())
    for name in attributes_of(container).keys() - attributes.keys():
        object.__delattr__(container, name)
    for name, value in attributes.items():
        store_attribute(container, name, value)


@observes
def restore(watched: Watch) -> bool:
    """Put everything back, and say whether it had changed. Storing a part's copy in its place is no change."""
    written = [(array, before) for array, before in watched.arrays if array.tobytes() != before.tobytes()]
    changed = any(_differ(contents_of(part), before, watched.originals) for part, before in watched.containers)
    for array, before in written:
        array[...] = before
    for container, contents in watched.containers:
        if _differ(contents_of(container), contents, {}):
            refill(container, contents)
    return bool(written) or changed


def call_watching(watched: Watch, function: Callable[..., Any], args: Sequence[Any]) -> Any:
    try:
        result = function(*args)
    finally:
        changed = restore(watched)
    if changed:
        raise StadtError(
            "the function changes an array or object that a differentiated argument shares with another name: "
            "another argument, a global, a closure, self, or a second place in the same argument",
            "Pass a copy (copy.deepcopy), and link objects that must stay one inside the function.",
        )
    return result
