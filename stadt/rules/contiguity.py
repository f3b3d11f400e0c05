"""Which functions give arrays in C order, and which can tell where an array's memory is."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.rules.conversions import is_laid_out, pack
from stadt.rules.kinds import PRIMITIVES, Constant
from stadt.rules.shapes import blank_join, memory_order
from stadt.runtime.memory import overlaps_itself
from stadt.runtime.shadows import spread

# Each with the most positional arguments that it can have with no `order` among them.
_IN_ORDER = ((np.zeros, 2), (np.ones, 2), (np.empty, 2), (np.eye, 4), (np.identity, 2), (spread, 3))
_KEEPING_ORDER = (np.zeros_like, np.ones_like, np.empty_like, np.copy, np.array)
_SEEING_MEMORY = (
    operator.is_, operator.is_not, id, getattr, np.shares_memory, np.may_share_memory, is_laid_out, memory_order,
    overlaps_itself,
)  # fmt: skip


def _is_among(function: Any, functions: Sequence[Any]) -> bool:
    return any(function is other for other in functions)


def is_made_in_order(function: Any, count: int, keywords: Sequence[str], counting_copies: bool) -> bool:
    if counting_copies and function is np.ndarray.copy and count == 1:
        return True
    fits = any(function is maker and count - len(keywords) <= most for maker, most in _IN_ORDER)
    return fits and "order" not in keywords


def keeps_order(function: Any, count: int) -> bool:
    return _is_among(function, (pack, blank_join)) or (count == 1 and _is_among(function, _KEEPING_ORDER))


def reshapes(function: Any) -> bool:
    """Whether it gives a view in C order of any array that is in C order."""
    return _is_among(function, (np.reshape, np.ravel, np.ndarray.ravel))


def selects(function: Any) -> bool:
    """Whether it may give a view of a small part."""
    return _is_among(function, (np.diag, np.diagonal, np.ndarray.diagonal))


def gives_new_parts(function: Any) -> bool:
    """Whether the arrays in the tuple that it returns have no derivative, and share memory with nothing."""
    shares = _is_among(function, (np.ix_, np.diag_indices, np.diag_indices_from))
    return isinstance(PRIMITIVES.get(function), Constant) and not shares


def is_subscript(function: Any) -> bool:
    return function is operator.getitem


def sees_memory(function: Any) -> bool:
    return _is_among(function, _SEEING_MEMORY)
