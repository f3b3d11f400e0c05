"""Facts about arithmetic that the simplifier uses."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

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
