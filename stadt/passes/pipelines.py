"""The passes by name, and the levels `O0`, `O1` and `O2`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stadt.errors import StadtError
from stadt.ir.nodes import Function
from stadt.ir.pruning import prune
from stadt.ir.verifier import verify
from stadt.passes.copies import drop_copies
from stadt.passes.folding import fold_constants
from stadt.passes.sharing import share_subexpressions
from stadt.passes.simplifying import simplify
from stadt.passes.sinking import sink_into_branches
from stadt.passes.snapshots import share_snapshots

INLINE = "inline"  # done by the specialiser, since a callee's types come from its call
RECOMPUTE, REWIND = "recompute", "rewind"  # these change what reverse mode saves
IDIOMS = "idioms"  # done last, on what is left to NumPy
_ELSEWHERE = (INLINE, RECOMPUTE, REWIND, IDIOMS)
PASSES: dict[str, Callable[[Function], Function]] = {
    "fold": fold_constants,
    "simplify": simplify,
    "cse": share_subexpressions,
    "copies": drop_copies,
    "snapshots": share_snapshots,
    "sink": sink_into_branches,
    "dce": prune,
}
LEVELS: dict[str, tuple[str, ...]] = {
    "O0": (),
    "O1": (INLINE, "fold", "dce"),
    "O2": (INLINE, "fold", "simplify", "dce", "cse", "copies", "snapshots", "sink", "dce", REWIND, RECOMPUTE, IDIOMS),
}


def pass_names(pipeline: str | Sequence[str]) -> tuple[str, ...]:
    names = (
        LEVELS.get(pipeline)
        if isinstance(pipeline, str)
        else tuple(pipeline)
        if isinstance(pipeline, Sequence)
        else None
    )
    if names is None or not all(name in _ELSEWHERE or name in PASSES for name in names):
        raise StadtError(
            f"there is no pipeline {pipeline!r}",
            f"Use one of {', '.join(LEVELS)}, or a list drawn from {', '.join([*_ELSEWHERE, *PASSES])}.",
        )
    return names


def optimise(function: Function, names: Sequence[str]) -> Function:
    for name in names:
        if name in PASSES:
            function = PASSES[name](function)
    return verify(function, unsaved=True)
