"""`vmap`. Its meaning is a loop and a stack; a staged function is batched instead."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.driver.arguments import location_of
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Array
from stadt.passes.batching import batched
from stadt.passes.looping import EMPTY, UNEVEN, batch_type, refuse_if
from stadt.rules.references import moves, observes
from stadt.runtime.structure import LEAF, Fixed, Leaf, Node, Skeleton, attributes_of, flatten, leaf_count, unflatten
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.staged_jacobians import spread_along
from stadt.transforms.staging import in_own_memory, optimised, splice, stage
from stadt.transforms.transformed import Keywords, Recipe
from stadt.transforms.virtual_trees import Tree, rebuild, take_apart

_NUMBERS = (bool, int, float, complex, np.generic, np.ndarray)
_LENGTHS = "the mapped axes have different lengths", "Give each mapped argument the same number of elements."


@dataclass(frozen=True)
class _Axes:
    """Axes for each child of a container."""

    children: tuple[tuple[Any, Axes], ...]


Axes = int | None | _Axes


@observes
def axes_from(given: Any) -> Axes:
    if given is None or (isinstance(given, (int, np.integer)) and not isinstance(given, bool)):
        return None if given is None else int(given)
    if not isinstance(flatten(given)[0], Node):
        raise StadtError(f"the axis {given!r} is not understood", "Give an int, None, or a tree of those.")
    items = given if isinstance(given, dict) else dict(enumerate(given)) if isinstance(given, (list, tuple)) else None
    return _Axes(
        tuple((key, axes_from(part)) for key, part in (attributes_of(given) if items is None else items).items())
    )


def _for_children(axes: Axes, keys: Sequence[Any], what: str) -> list[Axes]:
    if not isinstance(axes, _Axes):
        return [axes] * len(keys)
    if (given := dict(axes.children)).keys() != set(keys):
        raise StadtError(
            f"{what} has entries for {list(given)}, where the values have {list(keys)}",
            "Give one axis for all, or one for each.",
        )
    return [given[key] for key in keys]


@observes
def _for_parts(axes: Axes, skeleton: Skeleton, what: str) -> list[int | None]:
    if isinstance(skeleton, Node):
        children = _for_children(axes, (*skeleton.keys, *skeleton.attributes), what)
        return [axis for pair in zip(children, skeleton.children) for axis in _for_parts(*pair, what)]
    if isinstance(axes, _Axes):
        raise StadtError(f"{what} has a tree of axes for what is not a container", "Give it an int or None.")
    return [axes] * isinstance(skeleton, Leaf)


def _as_parts(skeleton: Skeleton, leaves: Iterator[Any], fixed: Iterator[Any], parts: list[Any]) -> Skeleton:
    """Integer arrays are mapped too, so here everything in a container counts as a leaf."""
    if isinstance(skeleton, Node):
        children = tuple([_as_parts(child, leaves, fixed, parts) for child in skeleton.children])
        return replace(skeleton, children=children, is_repeat=False)
    if isinstance(skeleton, (Leaf, Fixed)):
        parts.append(next(leaves if isinstance(skeleton, Leaf) else fixed))
        return LEAF
    return skeleton


def _joined(skeleton: Skeleton, leaves: Sequence[Any], fixed: Sequence[Any]) -> tuple[Skeleton, list[Any]]:
    parts: list[Any] = []
    return _as_parts(skeleton, iter(leaves), iter(fixed), parts), parts


@moves
def _parts_of(tree: Any) -> tuple[Skeleton, list[Any]]:
    return (LEAF, [tree]) if isinstance(tree, np.ndarray) else _joined(*flatten(tree))


@dataclass(frozen=True)
class _Argument:
    position: int
    skeleton: Skeleton
    parts: list[Any]
    axes: list[int | None]


def _checked_axis(part: Any, axis: int | None, is_keyword: bool) -> int | None:
    is_sized = isinstance(part, np.ndarray) and part.ndim > 0
    if axis is None or (not is_sized and (is_keyword or part is None or isinstance(part, str) or callable(part))):
        return None
    if not is_sized or not -part.ndim <= axis < part.ndim:
        found = f"an array of shape {part.shape}" if isinstance(part, np.ndarray) else f"a {type(part).__name__}"
        raise StadtError(
            f"vmap cannot map over axis {axis} of {found}",
            "Give it None in in_axes, or pass an array. A list is a tree, whose items are each mapped.",
        )
    return axis


@moves
def _mapped_arguments(in_axes: Axes, args: tuple[Any, ...], keywords: Keywords) -> tuple[list[_Argument], int]:
    """The arguments that have a mapped part, and the batch's length."""
    found = []
    for position, axes in enumerate([*_for_children(in_axes, range(len(args)), "in_axes"), *[0] * len(keywords)]):
        if axes is not None:
            skeleton, parts = _parts_of((*args, *keywords.values())[position])
            given = zip(parts, _for_parts(axes, skeleton, "in_axes"))
            checked = [_checked_axis(part, axis, position >= len(args)) for part, axis in given]
            found += [_Argument(position, skeleton, parts, checked)] * any(axis is not None for axis in checked)
    lengths = {part.shape[axis] for each in found for part, axis in zip(each.parts, each.axes) if axis is not None}
    if not lengths:
        raise StadtError("vmap has no array to map over", "Give some argument an axis in in_axes.")
    if len(lengths) > 1:
        raise StadtError(f"{_LENGTHS[0]}: {', '.join(map(str, sorted(lengths)))}", _LENGTHS[1])
    if lengths == {0}:
        raise StadtError(*EMPTY)
    return found, lengths.pop()


def _element(part: Any, axis: int | None, position: int) -> Any:
    return part if axis is None else part[position] if axis == 0 else np.moveaxis(part, axis, 0)[position]


def _kept(part: Any) -> Any:
    """The next element may write to the same memory."""
    return np.array(part) if isinstance(part, np.ndarray) else part


@observes
def _are_stacked(parts: list[Any], axis: int | None) -> bool:
    """Otherwise they must all be the same."""
    if axis is not None and all(isinstance(part, _NUMBERS) for part in parts):
        if len({np.shape(part) for part in parts}) > 1:
            raise StadtError(*UNEVEN)
        if not -np.ndim(parts[0]) - 1 <= axis <= np.ndim(parts[0]):
            raise StadtError(f"a result of shape {np.shape(parts[0])} has no place for axis {axis}", "Change out_axes.")
        return True
    is_number = isinstance(parts[0], _NUMBERS)
    if not all(part is parts[0] or np.array_equal(part, parts[0], equal_nan=is_number) for part in parts):
        raise StadtError(
            "a result that is not stacked differs between the elements of the batch",
            "Return numbers or arrays, and give each an axis in out_axes.",
        )
    return False


@observes
def _require_one_structure(skeletons: list[Skeleton]) -> None:
    if any(skeleton != skeletons[0] for skeleton in skeletons):
        raise StadtError("the function's result has different structures for different elements", "Return one.")


@observes
def _require_finite(stacks: list[Any], function: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in flatten(stacks)[1]):
        remedy = "To find the line that made it, give check_finite=True to grad or jvp of the function."
        raise StadtError("the batch's result holds a NaN or an infinity", remedy, location_of(function))


def _stacked(parts: list[Any], axis: int | None) -> Any:
    if not _are_stacked(parts, axis):
        return parts[0]
    return np.array(parts) if axis == 0 else np.moveaxis(np.array(parts), 0, axis or 0)


@dataclass(frozen=True)
class Mapped(Recipe):
    in_axes: Axes
    out_axes: Axes

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        mapped, count = _mapped_arguments(self.in_axes, args, keywords)
        values, skeletons, results = [*args, *keywords.values()], [], []
        for position in range(count):
            for each in mapped:
                elements = [_element(part, axis, position) for part, axis in zip(each.parts, each.axes)]
                values[each.position] = unflatten(each.skeleton, elements)
            skeleton, parts = _parts_of(function(*values[: len(args)], **dict(zip(keywords, values[len(args) :]))))
            skeletons.append(skeleton)
            results.append([_kept(part) for part in parts])
        _require_one_structure(skeletons)
        axes = _for_parts(self.out_axes, skeletons[0], "out_axes")
        stacks = [_stacked([row[k] for row in results], axes[k]) for k in range(len(axes))]
        if self.settings.check_finite:
            _require_finite(stacks, function)
        return unflatten(skeletons[0], stacks)

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        values, batches = [*args, *keywords.values()], dict[Value, Value]()
        by_argument = run_quietly(_for_children, (self.in_axes, range(len(args)), ""), {})
        given = [] if by_argument is FAILED else [*by_argument, *[0] * len(keywords)]
        trees = {
            k: _elements(s, values[k], axes, k >= len(args), batches)
            for k, axes in enumerate(given)
            if axes is not None
        }
        if not batches or None in trees.values():
            return None
        count, *others = [s.apply(len, batch) for batch in batches.values()]
        for other in others:
            refuse_if(s, s.apply(operator.ne, other, count), *_LENGTHS)
        chosen = {position: tree for position, tree in trees.items() if tree}
        staged = stage(s, function, values, tuple(keywords), chosen, list(batches), may_copy=False)
        length = count if count.is_constant else Value(count.type)
        seeds = {element: Value(batch_type(length, element.type)) for element in batches}
        found = staged and batched(staged.function, seeds, length)
        if staged is None or found is None:
            return None
        arguments = {seeds[element]: batch for element, batch in batches.items()} | {length: count}
        yields = splice(s, optimised(s, found[0]), arguments)
        result = take_apart(s, staged.value(s, yields))
        varying, taken = {v for v, is_batch in zip(yields, found[1]) if is_batch}, set(batches.values())
        return result and self._stacks(s, result, varying, taken, count)

    def _stacks(
        self, s: Specialiser, result: Tree, batches: set[Value], taken: set[Value], count: Value
    ) -> Value | None:
        skeleton, parts = _joined(result.skeleton, result.leaves, result.fixed)
        axes, stacks = run_quietly(_for_parts, (self.out_axes, skeleton, ""), {}), []
        for part, axis in zip(parts, [] if axes is FAILED else axes):
            if axis is None or not types.is_numeric(part.type):
                stacks += [] if part in batches else [part]
                continue
            batch = part if part in batches else spread_along(s, part, count)
            batch, rank = in_own_memory(s, batch, batch, taken), len(types.shape_of(batch.type))
            stacks += [s.apply(np.moveaxis, batch, 0, axis) if axis else batch] if -rank <= axis < rank else []
        return rebuild(s, skeleton, stacks) if len(stacks) == leaf_count(skeleton) else None


def _elements(s: Specialiser, value: Value, axes: Axes, is_keyword: bool, batches: dict[Value, Value]) -> Tree | None:
    """An argument with an element in place of each mapped array. `batches` learns what each is an element of."""
    tree = take_apart(s, value)
    if tree is None:
        return None
    skeleton, parts = _joined(tree.skeleton, tree.leaves, tree.fixed)
    found = run_quietly(_for_parts, (axes, skeleton, ""), {})
    if found is FAILED:
        return None
    for position, (part, axis) in enumerate(zip(parts, found)):
        rank = len(types.shape_of(part.type))
        if axis is None or (not rank and (is_keyword or part.holds(None) or types.class_of(part.type) is str)):
            continue
        if not -rank <= axis < rank:
            return None
        batch = s.apply(np.moveaxis, part, axis, 0) if axis % rank else part
        dtype, shape = types.dtype_of(batch.type), types.shape_of(batch.type)[1:]
        parts[position] = Value(Array(dtype, shape) if shape else types.scalar(dtype.type), part.name)
        batches[parts[position]] = batch
    remaining = iter(parts)
    return _split(tree.skeleton, remaining, Tree(tree.skeleton))


def _split(skeleton: Skeleton, parts: Iterator[Value], tree: Tree) -> Tree:
    """Undo `_joined`."""
    if isinstance(skeleton, Node):
        for child in skeleton.children:
            _split(child, parts, tree)
    else:
        (tree.leaves if isinstance(skeleton, Leaf) else tree.fixed).append(next(parts))
    return tree
