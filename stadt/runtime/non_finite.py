"""Follows each NaN and infinity from the operation that made it, for `check_finite`.

Nothing is raised on the way, so one that is discarded, like a mask of `-inf`, does no harm. Only if one reaches
a result is its origin looked up. As in the ledger, a number is known by identity and an array by its buffer.
"""

from __future__ import annotations

import cmath
import enum
import itertools
import threading
import traceback
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.errors import Location, StadtError
from stadt.runtime.devices import is_array, to_host
from stadt.runtime.ledger import is_inexact
from stadt.runtime.memory import owner
from stadt.runtime.origins import chain_of, is_generated, is_library, users_lines
from stadt.runtime.structure import flatten

_MOST_TRACKED = 100_000
_LONGEST_CHAIN = 12
_NUMBERS = (int, float, complex, np.number, np.ndarray)


class Kind(enum.Enum):
    NAN = "a NaN"
    INFINITY = "an infinity"

    def find(self, value: Any) -> Any:
        return to_host(np.isnan(value) if self is Kind.NAN else np.isinf(value))


@dataclass(frozen=True)
class Site:
    """An operation of the compiled code."""

    location: Location | None
    is_derivative: bool
    _is_code = _holds_only_code = True

    def as_reached(self) -> Site:
        """The same, in the user's lines. Code that was dispatched has them only in the frames that are running."""
        lines = users_lines(self.location)
        frames = (frame for frame, _ in traceback.walk_stack(None) if is_generated(frame.f_code.co_filename))
        for frame in itertools.islice(frames, 1, _LONGEST_CHAIN):
            lines += users_lines(Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        own = list(itertools.dropwhile(lambda line: is_library(line.file), lines)) or lines
        return Site(chain_of(list(dict.fromkeys(own))), self.is_derivative)


@dataclass(frozen=True)
class Origin:
    site: Site
    kind: Kind
    is_computed: bool  # from other numbers; otherwise it was given, in the data or as a constant
    spoilt_at: Site | None = None  # where the infinity became a NaN


Origins = dict[Kind, Origin]


class _Tracked(threading.local):
    def __init__(self) -> None:
        self.entries: dict[int, tuple[Any, Origins]] = {}

    def get(self, value: Any) -> Origins:
        key = owner(value) if is_array(value) else value
        held, origins = self.entries.get(id(key), (None, {}))
        return origins if (held() if isinstance(held, weakref.ref) else held) is key else {}

    def set(self, value: Any, origins: Origins) -> None:
        if len(self.entries) > _MOST_TRACKED:
            self.entries = dict(list(self.entries.items())[_MOST_TRACKED // 2 :])
        key = owner(value) if is_array(value) else value
        self.entries.pop(id(key), None)
        self.entries[id(key)] = weakref.ref(key) if is_array(key) else key, origins


_tracked = _Tracked()


def _is_spoilt(value: Any) -> bool:
    if type(value) in (float, np.float64):
        return not cmath.isfinite(value)
    return is_inexact(value) and not np.isfinite(value).all()


def _inherited(site: Site, kind: Kind, where: Any, arguments: Sequence[Any]) -> Origin | None:
    """The likeliest origin among the arguments that hold `kind`, at the elements `where` if they line up."""
    found = []
    for argument in filter(is_inexact, arguments):
        holds = kind.find(argument)
        if (holds & where if np.shape(holds) == np.shape(where) else holds).any():
            found.append(_tracked.get(argument).get(kind) or Origin(site.as_reached(), kind, is_computed=False))
    return max(found, key=lambda origin: origin.is_computed, default=None)


def _origin(site: Site, kind: Kind, where: Any, arguments: Sequence[Any]) -> Origin:
    if origin := _inherited(site, kind, where, arguments):
        return origin
    infinity = _inherited(site, Kind.INFINITY, where, arguments) if kind is Kind.NAN else None
    if infinity and infinity.is_computed:
        return replace(infinity, spoilt_at=site.as_reached())
    return Origin(site.as_reached(), kind, any(isinstance(a, _NUMBERS) or is_array(a) for a in arguments))


def note_result(site: Site, result: Any, *arguments: Any) -> None:
    for part in filter(_is_spoilt, result if isinstance(result, tuple) else (result,)):
        places = {kind: kind.find(part) for kind in Kind}
        _tracked.set(part, {kind: _origin(site, kind, at, arguments) for kind, at in places.items() if at.any()})


def note_call(site: Site, result: Any, *arguments: Any) -> None:
    """The result may be something that was there before, or that the callee has reported already."""
    if _is_spoilt(result) and not _tracked.get(result):
        note_result(site, result, *arguments)


def note_taken(result: Any, shadow: Any) -> None:
    """The shadow has been zeroed since, so only what is on record can tell."""
    if _is_spoilt(result):
        _tracked.set(result, _tracked.get(shadow))


def _has_cancelled(target: Any, value: Any) -> bool:
    """Whether adding `value` in place met an infinity of the other sign."""
    is_aligned = np.shape(value) in ((), np.shape(target))
    return is_aligned and bool(np.any(Kind.NAN.find(target) & Kind.INFINITY.find(value)))


def note_write(site: Site, target: Any, value: Any) -> None:
    if _is_spoilt(value) and is_inexact(target):
        origins = dict(_tracked.get(target))
        for kind in Kind:
            origin = _inherited(site, kind, True, [value])
            if origin and (origin.is_computed or kind not in origins):
                origins[kind] = origin
        if Kind.NAN not in origins and Kind.INFINITY in origins and _has_cancelled(target, value):
            origins[Kind.NAN] = replace(origins[Kind.INFINITY], spoilt_at=site.as_reached())
        _tracked.set(target, origins)


def _explanation(origin: Origin) -> tuple[str, str]:
    if not origin.is_computed:
        return f"this line brings in {origin.kind.value}, from a constant or from the data", "Mask or replace it there."
    cause = f"{'the derivative of ' if origin.site.is_derivative else ''}this line first made {origin.kind.value}"
    if (later := origin.spoilt_at) and later.location:
        place = f"{later.location.file}:{later.location.line}"
        cause += f", which became a NaN {'in the derivative of' if later.is_derivative else 'at'} {place}"
    if origin.site.is_derivative:
        return cause, "Its slope is infinite or undefined here, as that of sqrt is at 0. Keep away from that point."
    return cause, "Keep its arguments in range, or use a stable form such as np.logaddexp or np.log1p."


def require_finite(tree: Any, what: str) -> None:
    for leaf in filter(_is_spoilt, flatten(tree)[1]):
        kind = Kind.NAN if np.isnan(leaf).any() else Kind.INFINITY
        origins = _tracked.get(leaf)
        origin = origins.get(kind) or next(iter(origins.values()), None)
        if origin is None:
            raise StadtError(f"the {what} holds {kind.value}", "No operation made it, so look at the arguments.")
        cause, remedy = _explanation(origin)
        raise StadtError(f"the {what} holds {kind.value}: {cause}", remedy, origin.site.location)
