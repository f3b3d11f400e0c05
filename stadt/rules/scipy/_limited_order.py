"""A fixed number of Newton steps from a solution makes only so many of its derivatives right."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.kinds import Array, Products, elementwise
from stadt.runtime.language import refuse
from stadt.runtime.memory import fresh

NEWTON_STEPS = 2


def slope_of_identity(x: Array, order: Any) -> Array:
    if order > NEWTON_STEPS:
        refuse(
            f"a solver's result has derivatives only up to order {NEWTON_STEPS}",
            "Write the iteration in Python, which can be differentiated to any order.",
        )
    return fresh(x) if order == 0 else np.full_like(x, order == 1)[()]


@elementwise(slope_of_identity, at=None)
def _slope_of_identity(d: Array, out: Array, x: Array, order: Any) -> Products:
    return d * slope_of_identity(x, order + 1), None


def to_limited_order(x: Array) -> Array:
    """`x`, whose derivatives are refused from the first order that the steps have not made right."""
    return slope_of_identity(x, 0)
