"""Arguments as trees: their float leaves, and the skeleton that rebuilds them.

Rebuilding never runs `__init__`, and only moves references.
"""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.devices import is_plain_array
from stadt.runtime.introspection import instance_dict, is_instance, stored_attribute
from stadt.runtime.ledger import is_inexact
from stadt.runtime.tables import Labelled, arrays_of, kind_of

_HEAP_TYPE = 1 << 9
_EMPTY = object()
_MOST_VISITS, _DEEPEST = 10_000, 150
_OPAQUE_PACKAGES = frozenset({"numpy", "cupy", "scipy", "pandas", "xarray", "logging", "pathlib", "threading", "stadt"})


@dataclass(frozen=True)
class Leaf:
    """A float or complex number, or an array of them."""


@dataclass(frozen=True)
class Fixed:
    """Anything that has no derivative."""

    is_left_out: bool = False  # a field that its class's registration does not choose, whatever it holds


@dataclass(frozen=True)
class Node:
    """A container: `keys` name its items, and then `attributes` name the rest of its children."""

    cls: type
    keys: tuple[Any, ...]
    attributes: tuple[str, ...]
    children: tuple[Skeleton, ...]
    factory: Any = None
    is_repeat: bool = False  # this mutable object has appeared before
    serial: int = 0  # counts distinct mutable objects from 1, so a repeat has the serial of its first appearance


@dataclass(frozen=True)
class Ancestor:
    """A reference back to the container `height` levels up."""

    height: int


Skeleton = Leaf | Fixed | Node | Ancestor
LEAF, FIXED, LEFT_OUT = Leaf(), Fixed(), Fixed(is_left_out=True)
_ITEMS_ARE_ATTRIBUTES = "__dict__"  # the factory of a dict that was given `self.__dict__ = self`
CHOSEN_FIELDS: dict[type, tuple[str, ...]] = {}  # filled by `stadt.tree.register`


def is_heap_class(cls: type) -> bool:
    """Whether `cls` was made at run time, as by a `class` statement, and so can be changed."""
    return bool(cls.__flags__ & _HEAP_TYPE)


@functools.cache
def slot_names(cls: type) -> tuple[str, ...]:
    """In the order of their declaration. A class's own dict has them sorted."""
    tables = [vars(base) for base in reversed(cls.__mro__) if is_heap_class(base)]
    names = ((name, table) for table in tables for name in (*table.get("__slots__", ()), *table))
    return tuple({name: None for name, table in names if type(table.get(name)) is types.MemberDescriptorType})


@functools.cache
def is_plain_class(cls: type) -> bool:
    """Whether instances hold nothing but attributes."""
    if cls is types.SimpleNamespace:
        return True
    if cls.__module__.partition(".")[0] in _OPAQUE_PACKAGES or issubclass(cls, enum.Enum):
        return False
    constructors = (vars(base).get("__new__") for base in cls.__mro__[:-1])
    in_python = all(is_heap_class(base) for base in cls.__mro__[:-1]) and not _has_fields_in_c(cls)
    return cls is not object and in_python and not any(isinstance(c, types.BuiltinFunctionType) for c in constructors)


def _has_fields_in_c(cls: type) -> bool:
    """A class that C makes at run time shows itself by instances that are larger than their slots."""
    members = (member for base in cls.__mro__ if "__slots__" in vars(base) for member in vars(base).values())
    pointers = sum(type(member) is types.MemberDescriptorType for member in members)
    pointers += (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > object.__basicsize__ + pointers * tuple.__itemsize__


def attributes_of(value: Any) -> dict[str, Any]:
    """What `value` stores, past any property or `__getattr__`."""
    cls: Any = type(value)
    slots = {name: held for name in slot_names(cls) if (held := stored_attribute(value, name, _EMPTY)) is not _EMPTY}
    return {**slots, **instance_dict(value)}


def contents_of(value: Any) -> tuple[dict[Any, Any], dict[str, Any]] | None:
    """The items and the attributes of a container, or None for anything else."""
    cls: type = type(value)
    items: dict[Any, Any] = {}
    if is_instance(value, dict):
        items = value
    elif is_instance(value, (list, tuple, collections.deque)):
        items = dict(enumerate(value))
    elif is_instance(value, type) or not is_plain_class(cls):
        return None
    attributes = {} if cls in (list, tuple, dict) or _is_own_dict(value) else attributes_of(value)
    if cls in CHOSEN_FIELDS:
        attributes = _chosen_first(cls, attributes)
    return items, attributes


def _is_own_dict(value: Any) -> bool:
    return is_instance(value, dict) and instance_dict(value) is value


def _factory_of(value: Any) -> Any:
    if is_instance(value, collections.deque):
        return value.maxlen
    if is_instance(value, collections.defaultdict):
        return value.default_factory
    return _ITEMS_ARE_ATTRIBUTES if _is_own_dict(value) else None


def _chosen_first(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    chosen = [name for name in CHOSEN_FIELDS[cls] if name not in getattr(cls, "_fields", ())]
    if missing := [name for name in chosen if name not in attributes]:
        raise StadtError(
            f"{cls.__name__} is registered with the field {missing[0]!r}, which this instance does not store",
            f"Register attributes, not properties. It has: {', '.join(attributes)}.",
        )
    return {name: attributes[name] for name in chosen} | attributes


def left_out(cls: type, items: Iterable[Any], attributes: Iterable[str]) -> list[bool]:
    """For each item and then each attribute, whether the class's registration passes over it."""
    names = [*(getattr(cls, "_fields", None) or [None for _ in items]), *attributes]
    return [cls in CHOSEN_FIELDS and name is not None and name not in CHOSEN_FIELDS[cls] for name in names]


def flatten(tree: Any, tables: bool = False) -> tuple[Skeleton, list[Any], list[Any]]:
    """The skeleton, the leaves and the fixed parts.

    With `tables`, the float columns of a table are leaves too, unless it is in an object: there it is a model's data.
    """
    leaves: list[Any] = []
    fixed: list[Any] = []
    return _flatten(tree, leaves, fixed, [], {}, tables), leaves, fixed


def _flatten(
    value: Any, leaves: list[Any], fixed: list[Any], path: list[int], seen: dict[int, list[int]], tables: bool = False
) -> Skeleton:
    if is_inexact(value):
        is_plain = type(value) in (float, complex) or is_plain_array(value)
        if not is_plain and type(value) is not np.asarray(value).dtype.type:
            raise StadtError(
                f"a {type(value).__name__} cannot be differentiated as an argument or a result, since it changes what "
                "operators mean",
                "Pass or return np.asarray(...) or float(...) of it.",
            )
        leaves.append(value)
        return LEAF
    is_mutable = not is_instance(value, tuple)
    if is_mutable and id(value) in path:  # a tuple does not exist until its items do, so it cannot close a cycle
        return Ancestor(len(path) - path.index(id(value)))
    if tables and kind_of(value) and any(map(is_inexact, arrays := arrays_of(value))):
        columns = tuple([_flatten(array, leaves, fixed, path, seen) for array in arrays])
        return Node(type(value), tuple(range(len(arrays))), (), columns, Labelled(value))
    if (contents := contents_of(value)) is None:
        fixed.append(value)
        return FIXED
    cls, (items, attributes) = type(value), contents
    record = seen.setdefault(id(value), [len(seen) + 1, 0]) if is_mutable else [0, 0]
    record[1] += 1
    serial, visits = record
    if visits > _MOST_VISITS or len(path) > _DEEPEST:
        raise StadtError(
            "this argument is a web or a long chain of linked objects, and a gradient mirrors it as a tree",
            "Pass the numbers alone, and build the linked objects inside the function.",
        )
    path.append(id(value))
    parts = (*items.values(), *attributes.values())
    if cls in CHOSEN_FIELDS:
        children = [
            _leave_out(part, fixed) if is_left_out else _flatten(part, leaves, fixed, path, seen)
            for part, is_left_out in zip(parts, left_out(cls, items, attributes))
        ]
    else:
        children = [_flatten(part, leaves, fixed, path, seen, tables and not attributes) for part in parts]
    path.pop()
    return Node(cls, tuple(items), tuple(attributes), tuple(children), _factory_of(value), visits > 1, serial)


def _leave_out(value: Any, fixed: list[Any]) -> Skeleton:
    fixed.append(value)
    return LEFT_OUT


def unflatten(skeleton: Skeleton, leaves: Iterable[Any], fixed: Iterable[Any] = (), linked: bool = False) -> Any:
    """The tree with these leaves. Without `fixed`, those parts become None, as in a gradient.

    A container that appeared twice is rebuilt as two, unless the tree is to stay `linked`.
    """
    return _unflatten(skeleton, iter(leaves), iter(fixed), [], {} if linked else None)


def _unflatten(
    skeleton: Skeleton, leaves: Iterator[Any], fixed: Iterator[Any], path: list[Any], built: dict[int, Any] | None
) -> Any:
    match skeleton:
        case Leaf():
            return next(leaves)
        case Fixed():
            return next(fixed, None)
        case Ancestor(height):
            return path[-height]
    if type(skeleton.factory) is Labelled:
        return skeleton.factory.around([_unflatten(child, leaves, fixed, path, built) for child in skeleton.children])
    cls: Any = skeleton.cls
    tree = None if issubclass(cls, tuple) else _empty(cls, skeleton.factory)
    first = tree if built is None or tree is None else built.setdefault(skeleton.serial, tree)
    path.append(first)
    children = [_unflatten(child, leaves, fixed, path, built) for child in skeleton.children]
    path.pop()
    if first is not tree:
        return first
    items = children[: len(skeleton.keys)]
    if tree is None:
        tree = tuple.__new__(cls, items)
    elif is_instance(tree, dict):
        base: Any = collections.OrderedDict if is_instance(tree, collections.OrderedDict) else dict
        for key, item in zip(skeleton.keys, items):
            base.__setitem__(tree, key, item)
    elif items:
        tree.extend(items)
    for name, child in zip(skeleton.attributes, children[len(items) :]):
        store_attribute(tree, name, child)
    return tree


def _empty(cls: Any, factory: Any) -> Any:
    if issubclass(cls, collections.deque):
        queue = collections.deque.__new__(cls)
        collections.deque.__init__(queue, (), factory)
        return queue
    base: Any = next((b for b in (dict, list, types.SimpleNamespace) if issubclass(cls, b)), object)
    tree = collections.OrderedDict.__new__(cls) if issubclass(cls, collections.OrderedDict) else base.__new__(cls)
    if type(factory) is str and factory == _ITEMS_ARE_ATTRIBUTES:
        object.__setattr__(tree, "__dict__", tree)
    elif factory is not None:
        tree.default_factory = factory
    return tree


def new_instance(cls: type) -> Any:
    return _empty(cls, None)


def store_attribute(instance: Any, name: str, value: Any) -> None:
    """Set an attribute past any property or `__setattr__`."""
    cls: Any = type(instance)
    if name in slot_names(cls):
        getattr(cls, name).__set__(instance, value)
    elif cls.__setattr__ is dict.__setitem__:  # its attributes are its items, as in a result of SciPy's
        instance[name] = value
    elif cls.__dictoffset__:
        instance_dict(instance)[name] = value
    else:
        raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")


def matching_leaves(skeleton: Skeleton, tree: Any, what: str) -> list[Any]:
    """The parts of a tangent or cotangent that stand where `skeleton` has leaves. None means zero."""
    if isinstance(skeleton, Leaf):
        return [tree]
    if not isinstance(skeleton, Node) or not leaf_count(skeleton):
        return []
    if tree is None:
        return [None] * leaf_count(skeleton)
    if (parts := matching_children(skeleton, tree)) is None:
        raise StadtError(
            f"the {what} does not have the structure of the {skeleton.cls.__name__} that it belongs to",
            "Give it the same keys, lengths and attributes, with None for zero.",
        )
    return [leaf for child, part in zip(skeleton.children, parts) for leaf in matching_leaves(child, part, what)]


def matching_children(node: Node, tree: Any) -> list[Any] | None:
    """The parts of `tree` that stand where `node` has children, or None if it has other keys, lengths or attributes."""
    if type(node.factory) is Labelled:
        return node.factory.parts_of(tree)
    if issubclass(node.cls, dict):
        fits = is_instance(tree, dict) and tree.keys() == set(node.keys)
    elif not node.keys:
        fits = True
    else:
        is_sequence = hasattr(tree, "__len__") and not is_instance(tree, (dict, str)) and getattr(tree, "ndim", 1) > 0
        fits = is_sequence and len(tree) == len(node.keys)
    attributes = attributes_of(tree) if node.attributes else {}
    if not fits or not attributes.keys() >= set(node.attributes):
        return None
    return [*(tree[key] for key in node.keys), *(attributes[name] for name in node.attributes)]


def leaf_count(skeleton: Skeleton) -> int:
    if isinstance(skeleton, Node):
        return sum(map(leaf_count, skeleton.children))
    return int(isinstance(skeleton, Leaf))
