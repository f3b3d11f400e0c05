"""Which calls give arrays in C order, and which can tell where an array's memory is."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.ops.record import op_for
from stadt.ops.traits import Trait
from stadt.rules.kinds import Constant


def is_made_in_order(function: Any, count: int, keywords: Sequence[str], counting_copies: bool) -> bool:
    if counting_copies and function is np.ndarray.copy and count == 1:
        return True
    most = op_for(function).c_order_arguments
    return most is not None and count - len(keywords) <= most and "order" not in keywords


def keeps_order(function: Any, count: int) -> bool:
    return op_for(function).has(Trait.JOINS | Trait.KEEPS_ORDER if count == 1 else Trait.JOINS)


def reshapes(function: Any) -> bool:
    return op_for(function).has(Trait.RESHAPES)


def selects(function: Any) -> bool:
    return op_for(function).has(Trait.SELECTS_FEW)


def gives_new_parts(function: Any) -> bool:
    """Whether the arrays in the tuple that it returns have no derivative, and share memory with nothing."""
    record = op_for(function)
    return isinstance(record.rule, Constant) and not record.has(Trait.SHARES_PARTS)


def is_subscript(function: Any) -> bool:
    return function is operator.getitem


def sees_memory(function: Any) -> bool:
    record = op_for(function)
    return function is getattr or (record.has(Trait.SEES_IDENTITY) and not record.has(Trait.CONVERTS))
