"""Which elements `frozen=` holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stadt.rules.references import moves
from stadt.runtime.devices import is_array
from stadt.runtime.structure import LEFT_OUT, contents_of
from stadt.tree._layout import BadInput, Layout, Path, Place, describe, layout_of, name_of

_MOST_NAMES_SHOWN = 12
_HOW = "Give names such as 'layers[0].w', '*.b' or 'w[2]', or a tree of True and False."


@moves
def frozen_masks(layout: Layout, frozen: Any) -> list[Any]:
    """For each selected leaf, a boolean array that broadcasts to it. Freezing one place of a tie freezes all."""
    masks = frozen_places(layout, frozen)
    return [np.logical_or.reduce(np.broadcast_arrays(*(masks[k] for k in tie))) for tie in layout.ties]


def rereadable(frozen: Any) -> Any:
    return list(frozen) if isinstance(frozen, Iterator) else frozen


def frozen_places(layout: Layout, frozen: Any) -> list[Any]:
    masks: list[Any] = [np.False_] * len(layout.places)
    spellings = [] if frozen is None else [_words(name_of(place.path)) for place in layout.places]
    for name, mask in _entries(frozen):
        is_leaf = _words(name) in spellings  # then "a" does not also mean the key "a.b"
        hits = [
            (k, None if is_leaf and own != _words(name) else _selection(place, own, name, mask))
            for k, (place, own) in enumerate(zip(layout.places, spellings))
        ]
        if all(found is None for _, found in hits):
            names = [name_of(place.path) for place in layout.places if place.path and place.skeleton != LEFT_OUT]
            shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
            raise BadInput(
                f"frozen names {name!r}, and there is no such parameter",
                f"The leaves are: {shown}." if names else "Give positions in the array, or a boolean mask.",
            )
        masks = [masks[k] if found is None else masks[k] | found for k, found in hits]
    return masks


def _entries(frozen: Any) -> list[tuple[Any, Any]]:
    """Names, each with the mask that it gives to what it names."""
    if frozen is None:
        return []
    if _is_name(frozen):
        return [(frozen, np.True_)]
    if isinstance(frozen, Iterable) and not isinstance(frozen, dict) and getattr(frozen, "ndim", 1) == 1:
        frozen = frozen if contents_of(frozen) else list(frozen)
        if all(map(_is_name, frozen)):
            return [(name, np.True_) for name in frozen]
    places = [place for place in layout_of(frozen).places if place.value is not None and place.skeleton != LEFT_OUT]
    entries = [(name_of(place.path), np.asarray(place.value)) for place in places if _is_mask(place.value)]
    if (places and not entries) or any(
        np.ndim(place.value) and not _is_mask(place.value) and place.value.dtype.kind == "f" for place in places
    ):
        raise BadInput(f"frozen={frozen!r} is not understood", _HOW)
    return entries


def _is_name(value: Any) -> bool:
    return isinstance(value, (str, int, np.integer)) and not isinstance(value, bool)


def _is_mask(value: Any) -> bool:
    return isinstance(value, (bool, np.bool_)) or (is_array(value) and value.dtype == bool)


def _words(name: Any) -> list[str]:
    """`a[0].b`, `a.0.b` and `['a'][0]['b']` are the same."""
    return [word.strip() for word in re.findall(r"""[^.,\[\]'"]+""", str(name))]


def _selection(place: Place, own: list[str], name: Any, mask: Any) -> Any:
    """The elements of this leaf that `name` and `mask` choose, or None if it is not named."""
    wanted = _words(name)
    pattern = "".join(re.escape(word).replace(r"\*", ".*") + r"\." for word in wanted)
    shape = place.value.shape if is_array(place.value) else ()
    if re.match(pattern, "".join(f"{word}." for word in own)):
        return _fitted(mask, shape, place.path)
    index = wanted[len(own) :]
    if wanted[: len(own)] != own or len(index) > len(shape) or not all(re.fullmatch(r"-?\d+", i) for i in index):
        return None
    if not all(-length <= int(i) < length for i, length in zip(index, shape)):
        return None
    chosen = np.zeros(shape, bool)
    chosen[tuple(map(int, index))] = _fitted(mask, shape[len(index) :], place.path)
    return chosen


def _fitted(mask: Any, shape: tuple[int, ...], path: Path) -> Any:
    if mask.shape not in ((), shape):
        raise BadInput(
            f"frozen has a mask of shape {mask.shape} at {describe(path)}, for a leaf of shape {shape}", _HOW
        )
    return mask
