"""Results that hold differentiated numbers where a tree cannot reach them, as a sparse matrix does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stadt.errors import StadtError
from stadt.runtime.ledger import Ledger
from stadt.runtime.reach import reaches_active
from stadt.runtime.structure import FIXED, LEAF, Fixed, Node, Skeleton, flatten, matching_leaves
from stadt.runtime.tables import LIBRARIES

_NUMERIC_PACKAGES = ("numpy", "scipy", *LIBRARIES)


def _is_opaque(ledger: Ledger, part: Any) -> bool:
    return type(part).__module__.partition(".")[0] in _NUMERIC_PACKAGES and reaches_active(ledger, [part])


def _marked(skeleton: Skeleton, are_opaque: Iterator[bool]) -> Skeleton:
    if isinstance(skeleton, Node):
        return replace(skeleton, children=tuple([_marked(child, are_opaque) for child in skeleton.children]))
    return LEAF if isinstance(skeleton, Fixed) and next(are_opaque) else FIXED


def opaque_parts(ledger: Ledger, result: Any) -> Skeleton | None:
    """The result's skeleton, with leaves for such parts alone."""
    skeleton, _, fixed = flatten(result, True)
    are_opaque = [_is_opaque(ledger, part) for part in fixed]
    return _marked(skeleton, iter(are_opaque)) if any(are_opaque) else None


def require_unasked(opaque: Skeleton | None, *cotangent: Any) -> None:
    """With no cotangent, every part of the result is asked for."""
    if opaque is None:
        return
    if not cotangent or any(part is not None for part in matching_leaves(opaque, cotangent[0], "cotangent")):
        raise StadtError(
            "the result holds differentiated numbers inside a pandas or SciPy object, which has no derivative",
            "Return its array: np.asarray(series), or matrix.data or matrix.toarray().",
        )
