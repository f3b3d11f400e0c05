"""Facts about arithmetic that the optimiser uses."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.rules.conversions import is_laid_out, pack
from stadt.rules.shapes import memory_order
from stadt.runtime.memory import fresh, overlaps_itself
from stadt.runtime.shadows import if_used, spread

# Positions at which a number leaves the other operand as it is.
IDENTITIES: dict[Any, tuple[tuple[int, int], ...]] = {
    operator.mul: ((0, 1), (1, 1)),
    operator.add: ((0, 0), (1, 0)),
    operator.sub: ((1, 0),),
    operator.truediv: ((1, 1),),
    operator.pow: ((1, 1),),
    np.power: ((1, 1),),
}
# These mean the same as the operator once either operand is NumPy's.
OPERATOR_FORMS: dict[Any, Any] = {np.divide: operator.truediv, np.power: operator.pow}
# These turn a zero into an infinity.
SINGULAR = (operator.truediv, np.divide, operator.pow, np.power, np.log)
MEASURES = (len, np.shape, np.size)  # these read no element
LAYOUT_QUERIES = (memory_order, np.isfortran, is_laid_out)
# These can tell an array from a copy or a view of it.
IDENTITY_QUERIES = (
    operator.is_, operator.is_not, id, np.shares_memory, np.may_share_memory, overlaps_itself, fresh, *LAYOUT_QUERIES,
)  # fmt: skip
_EXACT = frozenset({
    operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.and_, operator.or_,
    operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, operator.invert, abs, float, bool,
    np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.sqrt, np.absolute, np.maximum, np.minimum,
    np.where, np.rint, np.floor, np.roll, np.zeros, np.ones, np.shape, np.size, len, spread, pack, if_used,
})  # fmt: skip


def is_exact(function: Any, options: Sequence[Any]) -> bool:
    """Whether a call is cheap, and gives the same bits however it is compiled.

    `options` has each argument after the first if it is constant, and otherwise whether it is a plain index.
    """
    if function is operator.getitem:
        return options[0] is not False
    is_square = function in (operator.pow, np.power) and type(options[0]) in (int, float) and options[0] in (1, 2)
    return is_square or function in _EXACT
