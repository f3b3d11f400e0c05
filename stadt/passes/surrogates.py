"""Drops the marks that steer a derivative, once the last derivative has been taken.

What a value was pinned to is then dead code, and what is left are plain copies, which kernels can make.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Call, Function, Operation, Pullback, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import calls_in, is_one_of, rewrite, walk
from stadt.passes.copies import drop_copies
from stadt.rules.standard.deferred import pinned
from stadt.rules.stopping import detached


def without_surrogates(function: Function) -> Function:
    """A pullback keeps its marks, since it can still be differentiated in its cotangent.

    No pass that shares or simplifies may follow: the ledger needs each of these copies to be an object of its own.
    """
    marks = {call for call in calls_in(function.body.operations) if is_one_of(call, (pinned, detached))}
    marks.difference_update(walk(op for op in function.body.operations if isinstance(op, Pullback)))
    if not marks:
        return function
    aliases = Aliases(function)

    def as_copy(call: Operation) -> list[Operation]:
        if not isinstance(call, Call) or call not in marks:
            return [call]
        value, result = call.arguments[-1], call.result
        if isinstance(value.type, types.Scalar) and isinstance(result.type, types.Scalar):
            is_real = types.kinds_of(value.type) == {"f"} and value.type.classes <= result.type.classes
            return [replace(call, callee=constant(operator.mul), arguments=(value, constant(1))) if is_real else call]
        is_alike = isinstance(value.type, types.Array) and value.type == result.type
        if not is_alike or (call.function is detached and aliases.has_identity(result)):  # its strides could show
            return [call]
        return [replace(call, callee=constant(np.copy), arguments=(value,))]

    return drop_copies(prune(rewrite(function, as_copy)))
