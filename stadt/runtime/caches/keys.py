"""Caches that compare their argument with a key that they keep."""

from __future__ import annotations

import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.caches.marks import EMPTY_IT, GO_AROUND_IT, LOOSEST, Seen, Site, Test, Verdict, count_repeat
from stadt.runtime.caches.provenance import DEEPEST, Provenance, agree, names_a_point, numbers_in
from stadt.runtime.structure import contents_of

_ROUNDING, _LARGEST_COPIED = 1e-14, 1000
_EQUALITIES = frozenset({"array_equal", "array_equiv", "allclose", "isclose", "eq", "equal"})
_NO_CACHE = "If this is no cache, compare a stadt.stop_gradient copy."


@dataclass
class _Miss:
    """The latest one of a cache, in this call."""

    owner: Any
    sources: Provenance
    inputs: list[Any]
    key: Provenance | None = None  # that it stored, once that is known
    _holds_only_code = True


def is_equality(test: Any) -> bool:
    """One that is written in Python has marks of its own."""
    home = getattr(test, "__module__", None) or "numpy"
    return getattr(test, "__name__", None) in _EQUALITIES and home.partition(".")[0] in ("numpy", "math", "_operator")


def is_tie(test: Any, same: bool, outcome: Any, side: Any) -> bool:
    is_truth = isinstance(outcome, (bool, np.bool_)) or (type(outcome) is np.ndarray and outcome.dtype == bool)
    return is_truth and (test is None or is_equality(test)) and bool(np.any(outcome == same)) and names_a_point(side)


def _fields(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, types.FunctionType) or type(holder).__name__ == "Namespace":
        return dict(vars(holder))
    items, attributes = contents_of(holder) or ({}, {})
    return {**items, **attributes} if isinstance(holder, dict) and len(items) < _LARGEST_COPIED else attributes


def _key_of(site: Test, owner: Any) -> Provenance:
    for name in site.path or ():
        if isinstance(owner, types.CellType):
            owner = None if owner == types.CellType() else owner.cell_contents
        else:
            owner = _fields(owner).get(name)
    return Provenance(owner)


def _named(holder: Any, names: frozenset[str], depth: int = DEEPEST) -> Iterator[Any]:
    fields = _fields(holder)
    for value in (fields[name] for name in sorted(names) if name in fields) if depth else ():
        yield value
        yield from _named(value, names, depth - 1)


def _inputs(site: Test, owner: Any, inputs: tuple[Any, ...]) -> list[Any]:
    """The numbers beside the key that a miss would use now."""
    values = [*inputs, *(value for holder in (owner, *inputs) for value in _named(holder, site.inputs))]
    numbers = [value for value in values if isinstance(value, (int, float, np.number, np.ndarray))]
    return [np.array(number) for number in numbers if np.size(number) <= _LARGEST_COPIED]


def note_miss(seen: Seen, site: Test, owner: Any, inputs: tuple[Any, ...], *sources: Any) -> None:
    seen[id(owner), site.path or site] = _Miss(owner, Provenance(*sources), _inputs(site, owner, inputs))


def note_refreshed(seen: Seen, site: Test, owner: Any, inputs: tuple[Any, ...], *sources: Any) -> None:
    note_miss(seen, site, owner, inputs, *sources)
    seen[id(owner), site.path].key = _key_of(site, owner)


def doubts(seen: Seen, site: Test, owner: Any, a: Any, b: Any, *sources: Any) -> list[Any]:
    """What must be constant for a hit to have the right derivative."""
    miss = seen.get((id(owner), site.path or site))
    if miss is None:
        return [a, b, *sources]
    if numbers_in(a) and Provenance(a).is_same(Provenance(b)):
        return []
    if site.path is None or owner is None or miss.sources.is_opaque:
        return [a, b, *sources, *miss.sources.numbers]
    miss.key = miss.key or _key_of(site, owner)
    if not miss.key.is_same(_key_of(site, owner)):
        return [a, b, *sources]
    return [*miss.sources.doubts(Provenance(*sources))]


def _is_tight(tolerance: Any, value: Any) -> bool:
    if tolerance is None or np.all(tolerance <= LOOSEST):
        return True
    return any(np.all(tolerance <= LOOSEST * np.max(abs(number))) for number in numbers_in(value) if np.size(number))


def _flat(side: Any) -> Any:
    return np.concatenate([[], *map(np.ravel, numbers_in(side, True))])


def _are_apart(a: Any, b: Any) -> bool:
    first, second = _flat(a), _flat(b)
    return first.shape == second.shape and not agree(first, second, _ROUNDING)


def _has_moved_on(seen: Seen, site: Test, owner: Any, inputs: tuple[Any, ...]) -> bool:
    """Whether a miss would now give other numbers, so that what is kept is the state of an event, and no cache."""
    if owner is None or (miss := seen.get((id(owner), site.path))) is None:
        return False
    now = _inputs(site, owner, inputs)
    return len(now) == len(miss.inputs) and not all(map(np.array_equal, now, miss.inputs))


def _stored_result(is_own: bool) -> StadtError:
    whose = "for an equal value, whose derivative may differ" if is_own else "earlier, which has no derivative"
    advice = f"{GO_AROUND_IT if is_own else EMPTY_IT} {_NO_CACHE}"
    return StadtError(f"this test chooses a result that was stored {whose}", advice)


def is_among(a: Any, b: Any) -> bool:
    """Whether each number of the smaller is in the other, where it is another object."""
    few, many = sorted((_flat(a), _flat(b)), key=len)
    are_one = {*Provenance(a).identities} & {*Provenance(b).identities}
    if are_one or not len(few):
        return False
    return agree(few, many, _ROUNDING) if len(few) == len(many) else bool(np.isin(few, many).all())


def require_no_cache(seen: Seen, site: Site, active_sides: int) -> None:
    if active_sides and site.verdict_now(seen) is Verdict.UNSURE:
        raise _stored_result(active_sides == 2)


def must_miss(
    seen: Seen, site: Test, owner: Any, outcome: Any, tolerance: Any, inputs: Any, a: Any, b: Any, active_sides: int
) -> bool:
    """Whether a hit that is in doubt is to go as a miss. Two active sides were both computed by this call."""
    if not names_a_point(a) or not _is_tight(tolerance, a) or _has_moved_on(seen, site, owner, inputs):
        return False
    is_own = active_sides == 2
    if is_own and (id(owner), site.path or site) in seen and np.ndim(outcome) == 0 and _are_apart(a, b):
        return False  # they are apart, so the points nearby share this result too
    verdict = site.verdict_now(seen)
    if verdict is Verdict.REFUSE and not is_own and np.all(outcome == site.same):
        raise StadtError(
            "this test finds what an earlier call stored, which has no derivative, "
            "and computing it again would draw random numbers or add to what is there",
            EMPTY_IT,
        )
    is_repeat = is_own and verdict in (Verdict.BYPASS_ONCE, Verdict.REFUSE) and np.all(outcome == site.same)
    if verdict is Verdict.UNSURE or is_repeat:
        raise _stored_result(is_own)
    if verdict is Verdict.BYPASS and is_own:
        count_repeat(seen, site)
    return verdict in (Verdict.BYPASS, Verdict.BYPASS_ONCE)


def is_first_use(seen: Seen, instance: Any, name: str) -> bool:
    is_first = (id(instance), name) not in seen
    seen[id(instance), name] = instance
    return is_first
