"""Keeps a function from telling the copy of a differentiated argument, which it works on, from the original.

The original may have a second name: another argument, a global, a closure, `self`, or another place in the argument.
Nothing searches for those. What comes from outside is compared with the originals where it is used, and the call is
refused if one is met that has parted from its copy.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.devices import is_array, shares_memory
from stadt.runtime.introspection import instance_dict, is_instance
from stadt.runtime.memory import owner
from stadt.runtime.structure import attributes_of, store_attribute

Contents = tuple[dict[Any, Any], dict[str, Any]]  # a container's items and its attributes
_SEQUENCES = (list, tuple, collections.deque)
_MOST_COMPARED, _LARGEST_COMPARED = 16, 4096
_originals: dict[int, Any] = {}  # by the identity of each copy, in the calls that are running
_ties: dict[int, Hashable] = {}  # likewise


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[Copies] = []


_running = _Running()


def original_of(value: Any) -> Any:
    """The object that `value` would be in a plain call."""
    while id(value) in _originals:
        value = _originals[id(value)]
    return value


def identity_of(value: Any) -> int:
    return id(original_of(value))


def tie_of(value: Any) -> Hashable:
    """Equal for the copies of an array or a container that stands twice in one argument."""
    return _ties.get(id(value), id(value))


def is_same(a: Any, b: Any) -> bool:
    return original_of(a) is original_of(b)


def other_name(value: Any, holder: Any) -> Any:
    """`holder`, or what it has in place of `value`, if that is `value` in a plain call. Otherwise `value`."""
    if id(value) not in _originals and not any(id(value) in copies.by_original for copies in _running.calls):
        return value
    is_container = is_instance(holder, (*_SEQUENCES, dict, set, frozenset))
    members = [member for member in (holder, *(holder if is_container else ())) if is_same(member, value)]
    return members[0] if members and not any(member is value for member in members) else value


def contents_of(container: Any) -> Contents:
    items = dict(enumerate(container)) if is_instance(container, _SEQUENCES) else {}
    return dict(dict.items(container)) if is_instance(container, dict) else items, attributes_of(container)


def refill(container: Any, contents: Contents) -> None:
    items, attributes = contents
    if is_instance(container, dict):
        container.clear()
        container.update(items)
    elif is_instance(container, (list, collections.deque)):
        container.clear()
        container.extend(items.values())
    for name in attributes_of(container).keys() - attributes.keys():
        object.__delattr__(container, name)
    for name, value in attributes.items():
        store_attribute(container, name, value)


def _differs(container: Any, before: Contents, exactly: bool = False) -> bool:
    return any(
        now.keys() != old.keys()
        or any(part is not old[key] and (exactly or not _stands_for(part, old[key])) for key, part in now.items())
        for now, old in zip(contents_of(container), before)
    )


def _stands_for(part: Any, old: Any) -> bool:
    """Storing a part's copy in its place is no change."""
    return is_same(part, old) or (is_instance(old, (float, complex)) and type(part) is type(old) and part == old)


@dataclass(eq=False)
class _Part:
    """An array or a container in a differentiated argument. A container has no copy while it is virtual."""

    argument: int
    original: Any
    copy: Any = None
    copied: Contents | None = None  # what the copy of a container held at first
    found: Any = None  # what the original held when it was first met
    is_held: bool = False  # compiled code refers to the original, and may read it at any time
    is_changed: bool = False  # in a way that comparing might not show, since it could be undone

    def meet(self) -> None:
        if self.found is None:
            self.found = self.original.copy() if is_array(self.original) else contents_of(self.original)

    def has_parted(self) -> bool:
        if self.is_changed or not is_array(self.original):
            is_altered = self.copied is not None and _differs(self.copy, self.copied)
            return self.is_changed or is_altered or _differs(self.original, self.found)
        return bool(self.found.tobytes() != self.original.tobytes() or self.found.tobytes() != self.copy.tobytes())

    def restore(self) -> bool:
        """Whether the original had changed."""
        if is_array(self.original):
            if is_changed := self.found.tobytes() != self.original.tobytes():
                self.original[...] = self.found
            return bool(is_changed)
        is_changed = _differs(self.original, self.found)
        if _differs(self.original, self.found, exactly=True):
            refill(self.original, self.found)
        return is_changed


def _keys(value: Any) -> Iterator[int]:
    """A view is found by its owner, and an instance also by its `__dict__`."""
    yield id(owner(value) if is_array(value) else value)
    if attributes := instance_dict(value):
        yield id(attributes)


def _names_of(original: Any) -> list[Any]:
    """Under another derivative an array is itself a copy, and the second names are those of what that was made from."""
    earlier = _originals.get(id(original)) if is_array(original) else None
    return [original] if earlier is None else [original, *_names_of(earlier)]


def _refusal() -> StadtError:
    return StadtError(
        "the function changes an array or object that a differentiated argument shares with another name: "
        "another argument, a global, a closure, self, or a second place in the same argument",
        "Pass a copy (copy.deepcopy), and link objects that must stay one inside the function.",
    )


class Copies:
    """Those of one call. Each original comes after its argument's position, and an array before its copy."""

    _holds_only_code = True

    def __init__(self, arrays: Iterable[tuple[int, Any, Any]], containers: Iterable[tuple[int, Any]]) -> None:
        self.containers = [_Part(*container) for container in containers]
        self.by_original: dict[int, list[_Part]] = {}
        self.by_copy: dict[int, _Part] = {}
        self.met: dict[_Part, None] = {}
        self.array_classes: tuple[type, ...] = (np.ndarray,)  # of what may be a view of an original
        self.small: list[_Part] | None = None  # those that `compare_originals` looks at
        self.named: list[Any] = []  # the copies that `original_of` knows
        for part in self.containers:
            self._enter(part)
        for argument, original, copy in arrays:
            self.array_classes += () if issubclass(type(original), self.array_classes) else (type(original),)
            self._enter(part := _Part(argument, original, copy))
            self._name(part)

    def _enter(self, part: _Part) -> None:
        names = () if is_instance(part.original, tuple) else _names_of(part.original)
        for key in {key for name in names for key in _keys(name)}:
            self.by_original.setdefault(key, []).append(part)

    def _name(self, part: _Part) -> None:
        if part.copy is not part.original:
            self.by_copy.update(dict.fromkeys(_keys(part.copy), part))
            self.named.append(part.copy)
            _originals[id(part.copy)] = part.original
            _ties[id(part.copy)] = id(self), part.argument, tie_of(part.original)

    def note(self, position: int, copy: Any) -> None:
        """The container at `position` has been given a copy."""
        part = self.containers[position]
        part.copy, part.copied = copy, contents_of(copy)
        self._name(part)

    def _originals_among(self, values: Iterable[Any]) -> list[_Part]:
        found: list[_Part] = []
        keys, arrays = self.by_original, self.array_classes
        for value in [value for value in values if id(value) in keys or issubclass(type(value), arrays)]:
            if not is_array(value):
                found += self.by_original.get(id(value), ())
            elif parts := self.by_original.get(id(value if value.base is None else owner(value))):
                pairs = ((part, name) for part in parts for name in _names_of(part.original))
                found += {part: None for part, name in pairs if name is value or shares_memory(name, value)}
        return found

    def _copy_of(self, value: Any) -> _Part | None:
        return self.by_copy.get(id(owner(value) if is_array(value) else value))

    def _meet(self, parts: Iterable[_Part], holds: bool) -> None:
        for part in parts:
            part.meet()
            part.is_held |= holds
            self.met[part] = None

    def meets_parted(self, values: Iterable[Any]) -> bool:
        """Whether a call that runs as it is, and can reach `values`, could see an original that has parted."""
        parts = self._originals_among(values)
        self._meet(parts, holds=False)
        return any(part.has_parted() for part in parts)

    def require_unparted(self, values: Iterable[Any]) -> None:
        if self.meets_parted(values):
            raise _refusal()

    def use(self, loaded: Sequence[Any], written: Sequence[Any], rewritten: Sequence[Any]) -> bool:
        """Compiled code is about to run. It has `loaded` these, and may undo its writes to those `rewritten`.

        Returns whether it must compare the arrays after each write.
        """
        touched = self._originals_among(loaded)
        self._meet(touched, holds=True)
        for value in written:
            if part := self._copy_of(value):
                self.change(part, may_be_undone=not is_array(value))
                touched.append(part)
        at_risk = [*self._originals_among(rewritten), *filter(None, map(self._copy_of, rewritten))] if rewritten else []
        for part in at_risk:
            part.is_changed |= not is_array(part.original)
        if any(part.is_held and part.has_parted() for part in touched):
            raise _refusal()
        return any(part.is_held for part in at_risk)

    def change(self, part: _Part, may_be_undone: bool) -> None:
        """A copy is about to be written to. Another place in the arguments that has the same original holds that."""
        part.is_changed |= may_be_undone
        if not part.is_held and len(self._originals_among([part.original])) > 1:
            self._meet([part], holds=True)


def note_copy(position: int, copy: Any) -> None:
    if _running.calls and position < len(_running.calls[-1].containers):
        _running.calls[-1].note(position, copy)


def compare_originals() -> None:
    """Refuse if one has changed since this was first called. Large ones are compared only when the call ends."""
    for copies in _running.calls[-1:]:
        if copies.small is None:
            parts = [*dict.fromkeys(part for parts in copies.by_original.values() for part in parts)]
            copies._meet(parts, holds=False)
            small = (part for part in parts if not is_array(part.original) or part.original.size <= _LARGEST_COMPARED)
            copies.small = [*small][:_MOST_COMPARED]
        if any(part.has_parted() for part in copies.small):
            raise _refusal()


def compare_held(*varied: Any) -> None:
    """The `varied` arrays have been given computed numbers, whose derivatives are new even if their values are not."""
    for copies in _running.calls:
        written = [*copies._originals_among(varied), *map(copies._copy_of, varied)]
        if any(part.is_held and (part in written or part.has_parted()) for part in copies.met):
            raise _refusal()


def begin(copies: Copies) -> None:
    _running.calls.append(copies)


def end(copies: Copies) -> bool:
    """Put the originals back, and say whether one parted from its copy. Inner calls that failed are ended too."""
    calls, has_parted = _running.calls, False
    while copies in calls:
        last = calls.pop()
        for key, parts in last.by_original.items() if last.containers else ():
            if len(parts) > 1 and not is_array(parts[0].original) and key == id(parts[0].original):
                last._meet(parts, holds=True)
        has_parted = any([part.is_held and part.has_parted() for part in last.met] + [p.restore() for p in last.met])
        for copy in last.named:
            _originals.pop(id(copy), None)
            _ties.pop(id(copy), None)
        last.by_original, last.by_copy, last.named = {}, {}, []
    return has_parted


def require_agreement(has_parted: bool) -> None:
    if has_parted:
        raise _refusal()
