"""The marks on a user's caches, which do nothing when they run, and what the front end knows of each."""

from __future__ import annotations

import dis
import enum
import sys
import traceback
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from stadt.errors import Location, StadtError
from stadt.runtime.origins import is_generated, users_lines

LOOSEST = 1e-4  # a wider tolerance is a dead band or a skin, within which the result is meant to stand still
EMPTY_IT = "Empty the cache before each gradient call, or make the object that holds it inside the function."
GO_AROUND_IT = "Compute the result without the cache, or choose it by a whole number in place of a differentiated one."
Seen = dict[Hashable, Any]
_MOST_REPEATS = 10_000


class Verdict(enum.Enum):
    NO_CACHE = enum.auto()
    BYPASS = enum.auto()
    BYPASS_ONCE = enum.auto()  # a miss also notes something else, such as the time, so it cannot be repeated at will
    REFUSE = enum.auto()  # a miss draws random numbers, or adds to what is there
    UNSURE = enum.auto()  # a hit uses a stored result, and nothing shows that a miss would give the same
    UP_TO_CALLERS = enum.auto()


class Site:
    """A test of sameness or a lookup, in the user's code."""

    _is_code = _holds_only_code = True
    __name__ = "cache_test"

    def verdict(self, lines: Sequence[Location]) -> Verdict:
        """`lines` are the site's own and then its callers', as far as they are known."""
        raise NotImplementedError

    def evident(self, lines: Sequence[Location]) -> Verdict | None:
        """What is known without a search of the whole program."""
        return None

    def verdict_now(self, seen: Seen) -> Verdict:
        if (verdict := self.verdict(())) is not Verdict.UP_TO_CALLERS:
            return verdict
        if (self, lines := tuple(running_lines())) not in seen:
            seen[self, lines] = self.verdict(lines)
        return Verdict(seen[self, lines])


class Test(Site):
    same: bool  # its outcome when the sides are the same
    path: tuple[str, ...] | None  # from its owner to the one key that a miss replaces, if there is such a key
    inputs: frozenset[str]  # the attributes that a miss computes its results from


class Lookup(Site):
    is_digest: bool  # the key may stand for numbers that it does not hold
    is_coarse: bool  # it names a level, whose points are meant to share one result
    is_fixed = False  # it is a constant, and what stands for the numbers has chosen the table


def running_lines() -> list[Location]:
    frames = ((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
    places = (Location(code.co_filename, line, code.co_name) for code, line in frames if is_generated(code.co_filename))
    return [line for place in places for line in users_lines(place)]


def count_repeat(seen: Seen, site: Site) -> None:
    """Misses that could feed themselves: a recursion would become exponential, and an iteration would not end."""
    seen[site, "repeats"] = count = seen.get((site, "repeats"), 0) + 1
    if count > _MOST_REPEATS:
        raise StadtError(
            "this cache keeps meeting equal keys that were computed in different ways, so their derivatives may "
            "differ, and computing each result again takes too long",
            GO_AROUND_IT,
        )


def compared(
    outcome: Any, site: Test, test: Any, owner: Any, tolerance: Any, inputs: Any, a: Any, b: Any, *sources: Any
) -> Any:
    """Marks the `outcome` of comparing `a` with `b`, which come from `sources` and from a key that `owner` keeps.

    `test` is the function that has compared them, if its name does not tell. A miss also uses the `inputs`.
    """
    return outcome


def suspected(site: Site, a: Any, b: Any) -> None:
    """Marks a step that may find out whether `a` and `b` are the same, or one is among the other's items."""


def recurring(outcome: Any, same: bool, first: Any, a: Any, b: Any) -> Any:
    """The same, for a key that a loop keeps in a variable. The result that goes with the `first` is a placeholder."""
    return outcome


def refreshed(site: Test, owner: Any, inputs: Any, *sources: Any) -> None:
    """Marks the store of a new key."""


def looking_up(site: Lookup, holder: Any, key: Any, *sources: Any) -> None:
    """Marks the lookup of a key that comes from `sources`, in a table that `holder` is or keeps."""


def indexing(site: Lookup, holder: Any, key: Any, *sources: Any) -> None:
    """The same, for a subscript of what may be a table that fills itself."""


def fills_itself(cls: type) -> bool:
    """Whether `cls` is a dict whose `__missing__` stores."""
    missing = getattr(cls, "__missing__", None) if issubclass(cls, dict) else None
    return isinstance(missing, types.FunctionType) and dis.opmap["STORE_SUBSCR"] in missing.__code__.co_code[::2]


def filled(site: Lookup, *sources: Any) -> None:
    """Marks the store of that key's entry."""


def digest(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Marks a call whose result is only a key, and so needs no derivative."""
    return function(*args, **keywords)
