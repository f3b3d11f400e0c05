"""What makes native code worth its compile time. It imports no back end, so that small functions load none."""

from __future__ import annotations

from collections.abc import Sequence

from stadt.ir import types
from stadt.ir.nodes import Call, Effect, If, Loop, Operation
from stadt.ir.traverse import blocks_of, is_one_of, walk
from stadt.ops.traits import Trait
from stadt.rules.linalg.expansions import RARELY_RUN

FEW_TRIPS = 16  # under "auto", loops on scalars that are this short are not worth loading a compiler for
FEW_PASSES = {False: 7, True: 3}  # over arrays, which NumPy makes about as fast; fewer with backend="native"
MOST_PASSES = 600  # outside loops, beyond which compiling would seldom be repaid
MOST_ARRAYS = 64  # given to such code: each way in which they overlap takes another variant


def is_pass(call: Call) -> bool:
    has_axes = any(types.shape_of(value.type) for value in (*call.results, *call.arguments[-1:]))
    return has_axes and call.effect in (Effect.PURE, Effect.WRITE) and not call.has(Trait.MEASURES)


def is_rare(operation: Operation) -> bool:
    """Whether it is a branch that is seldom taken, and long."""
    inside = (inner for block in blocks_of(operation) for inner in block.operations)
    return isinstance(operation, If) and any(isinstance(call, Call) and is_one_of(call, RARELY_RUN) for call in inside)


def could_gain(operations: Sequence[Operation], everything: bool) -> bool:
    found = list(walk(operations))
    passes = sum(isinstance(operation, Call) and is_pass(operation) for operation in found)
    return passes > FEW_PASSES[everything] or any(isinstance(operation, Loop) for operation in found)
