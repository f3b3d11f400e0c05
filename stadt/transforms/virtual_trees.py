"""Trees whose structure is known while compiling: `runtime.structure`, for values of the IR."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import NONE, Value, constant
from stadt.ir.types import Instance, Record
from stadt.rules.references import is_record_class
from stadt.runtime import structure
from stadt.runtime.structure import FIXED, LEAF, Fixed, Leaf, Node, Skeleton
from stadt.specialise.builder import Scope
from stadt.specialise.heap import containers
from stadt.specialise.heap.facts import Attribute, HasKeys, HasLength, known
from stadt.specialise.specialiser import Specialiser

_MOST_PARTS = 200


@final
@dataclass
class Tree:
    skeleton: Skeleton = FIXED
    leaves: list[Value] = field(default_factory=list)
    fixed: list[Value] = field(default_factory=list)


def _attributes(s: Specialiser, value: Value, cls: type) -> dict[Any, Value] | None:
    if made := s.made_by(value, structure.new_instance):
        return dict(made.entries)
    witness = s.readable(value)
    if witness is None or not all(hasattr(witness.value, name) for name in structure.slot_names(cls)):
        return None
    if hasattr(witness.value, "__dict__"):
        s.witnesses.assume(HasKeys(Attribute(witness.path, "__dict__"), tuple(vars(witness.value))))
    names = structure.attributes_of(witness.value)
    if any(hasattr(type(getattr(cls, name, None)), "__set__") for name in {*names} - {*structure.slot_names(cls)}):
        return None  # a property hides what the instance holds
    return {name: s.witnesses.attribute(value, name, s.location) for name in names}


def _children(s: Specialiser, value: Value) -> dict[Any, Value] | None:
    cls: Any = types.class_of(value.type)
    if cls not in (dict, list, tuple):  # `tree.register` may choose other children, now or later
        s.witnesses.assume(HasLength(known(structure.CHOSEN_FIELDS), len(structure.CHOSEN_FIELDS)))
    if cls is None or not structure.CHOSEN_FIELDS.keys().isdisjoint(cls.__mro__):
        return None
    if cls is dict:
        return containers.entries(s, value)
    if cls in (list, tuple) or (is_record_class(cls) and not cls.__dictoffset__):
        items = s.items(value)
        return None if items is None else dict(enumerate(items))
    return _attributes(s, value, cls) if structure.is_plain_class(cls) else None


def is_fixed(value: Value) -> bool:
    cls: Any = types.class_of(value.type)
    if types.is_numeric(value.type):
        return not types.is_inexact(value.type)
    if cls is None or issubclass(cls, (dict, list, tuple, np.ndarray, np.generic, float, complex)):
        return False
    return issubclass(cls, type) or not (structure.is_plain_class(cls) or issubclass(cls, collections.deque))


def is_owned(s: Specialiser, value: Value, owner: Scope) -> bool:
    return value in s.virtuals and s.virtuals[value].owner is owner


def _take_apart(s: Specialiser, value: Value, tree: Tree, seen: list[Any], owner: Scope | None) -> Skeleton | None:
    if types.is_numeric(value.type) and types.is_inexact(value.type):
        tree.leaves.append(value)
        return LEAF
    if is_fixed(value) or (owner is not None and not isinstance(value.type, Record) and not is_owned(s, value, owner)):
        tree.fixed.append(value)
        return FIXED
    witness, cls = s.witnesses.of(value), types.class_of(value.type)
    identity = witness.value if witness else value
    is_repeat = not isinstance(value.type, Record) and any(identity is earlier for earlier in seen)
    seen.append(identity)
    children = None if is_repeat or len(seen) + len(tree.leaves) > _MOST_PARTS else _children(s, value)
    if children is None or cls is None:
        return None
    skeletons = []
    for child in children.values():
        if (skeleton := _take_apart(s, child, tree, seen, owner)) is None:
            return None
        skeletons.append(skeleton)
    has_items = issubclass(cls, (dict, list, tuple))
    return Node(cls, tuple(children) * has_items, tuple(children) * (not has_items), tuple(skeletons))


def take_apart(s: Specialiser, value: Value, owner: Scope | None = None) -> Tree | None:
    """None if some part is not known, or if a container appears twice.

    With an `owner`, a container that was made elsewhere counts as fixed, so that it keeps its identity.
    """
    tree = Tree()
    skeleton = _take_apart(s, value, tree, [], owner)
    return None if skeleton is None else Tree(skeleton, tree.leaves, tree.fixed)


def rebuild(s: Specialiser, skeleton: Skeleton, leaves: Iterable[Value], fixed: Iterable[Value] = ()) -> Value:
    """Without `fixed`, those parts become None."""
    return _rebuild(s, skeleton, iter(leaves), iter(fixed))


def _rebuild(s: Specialiser, skeleton: Skeleton, leaves: Iterator[Value], fixed: Iterator[Value]) -> Value:
    if not isinstance(skeleton, Node):
        return next(fixed, NONE) if isinstance(skeleton, Fixed) else next(leaves)
    parts = [_rebuild(s, child, leaves, fixed) for child in skeleton.children]
    if skeleton.cls is list:
        return s.new_list(parts)
    if skeleton.cls is dict:
        return s.new_dict(dict(zip(skeleton.keys, parts)))
    if issubclass(skeleton.cls, tuple):
        return s.record(parts, skeleton.cls)
    entries = dict(zip(skeleton.attributes, parts))
    return s.virtual(structure.new_instance, Instance(skeleton.cls), [constant(skeleton.cls)], entries)


def matching(s: Specialiser, skeleton: Skeleton, value: Value) -> list[Value] | None:
    """The parts of a tangent that stand where `skeleton` has leaves, with None for zero."""
    if value.holds(None) or not structure.leaf_count(skeleton):
        return [NONE] * structure.leaf_count(skeleton)
    if isinstance(skeleton, Leaf):
        return [value]
    assert isinstance(skeleton, Node)
    children, keys = _children(s, value), (*skeleton.keys, *skeleton.attributes)
    if children is None or children.keys() != set(keys):
        return None
    parts = [matching(s, child, children[key]) for key, child in zip(keys, skeleton.children)]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]
