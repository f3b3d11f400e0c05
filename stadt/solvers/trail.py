"""What a callback or an objective keeps of a solver's steps. It would pass for a constant, so it is marked."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.standard.deferred import plainly
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import is_inexact
from stadt.runtime.memory import owner
from stadt.runtime.reach import neighbours
from stadt.solvers import undefine

_LONGEST_WALK = 50_000
_KEPT = (
    "the result depends on a number that was kept while a solver searched, and its steps have no derivative",
    "Compute it from the solver's result, or pass it through stadt.stop_gradient.",
)


def _numbers_in_reach(roots: Any) -> list[Any] | None:
    pending, seen, numbers = [roots], {}, []
    for item in pending:
        if id(item) not in seen:
            seen[id(item)] = item
            if is_instance(item, (float, complex, np.generic, np.ndarray)) and is_inexact(item):
                numbers.append(item)
            elif not is_instance(item, (int, str)):
                pending += neighbours(item)
        if len(pending) > _LONGEST_WALK:
            return None
    return numbers


def _whole(number: Any) -> Any:
    return owner(number) if isinstance(number, np.ndarray) else number


def _snapshot(roots: Any) -> dict[int, tuple[Any, Any]] | None:
    numbers = _numbers_in_reach(roots)
    wholes = {id(whole): whole for whole in map(_whole, numbers or ())}
    return None if numbers is None else {key: (whole, _contents(whole)) for key, whole in wholes.items()}


def _contents(whole: Any) -> Any:
    return whole.copy() if type(whole) is np.ndarray and whole.flags.writeable and is_inexact(whole) else None


def _changes(roots: Any, before: dict[int, tuple[Any, Any]] | None) -> list[tuple[Any, Any]]:
    """Each number or array that is new or was written to, and an index of the elements that were."""
    if before is None:
        return []
    changes = [(number, ...) for number in _numbers_in_reach(roots) or () if id(_whole(number)) not in before]
    for whole, old in before.values():
        if old is not None and np.any(written := (whole != old) & ~(np.isnan(whole) & np.isnan(old))):
            changes.append((whole, written))
    return changes


def searched(solver: Any, args: tuple[Any, ...], keywords: dict[str, Any], keepers: Any) -> Any:
    """The plain call. A derivative through what `keepers`, the user's functions, keep from it is refused."""
    before = plainly(_snapshot, keepers)
    result = plainly(solver, *args, **keywords)
    undefine(plainly(_changes, keepers, before), _KEPT, args, keywords)
    return result


def functions_in(call: dict[str, Any]) -> list[Any]:
    """With the extra arguments that they are given."""
    return [value for name, value in call.items() if callable(value) or name == "args"]
