"""What makes native code worth its compile time. It imports no back end, so that small functions load none."""

from __future__ import annotations

from collections.abc import Sequence

from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Loop, Operation
from stadt.ir.traverse import walk
from stadt.rules.algebra import MEASURES

FEW_TRIPS = 16  # under "auto", loops on scalars that are this short are not worth loading a compiler for
FEW_PASSES = {False: 7, True: 3}  # over arrays, which NumPy makes about as fast; fewer with backend="native"
MOST_PASSES = 600  # outside loops, beyond which compiling would seldom be repaid


def is_pass(call: Call) -> bool:
    has_axes = any(types.shape_of(value.type) for value in (*call.results, *call.arguments[-1:]))
    return has_axes and call.effect in (Effect.PURE, Effect.WRITE) and not any(map(call.callee.holds, MEASURES))


def could_gain(operations: Sequence[Operation], everything: bool) -> bool:
    found = list(walk(operations))
    passes = sum(isinstance(operation, Call) and is_pass(operation) for operation in found)
    return passes > FEW_PASSES[everything] or any(isinstance(operation, Loop) for operation in found)
