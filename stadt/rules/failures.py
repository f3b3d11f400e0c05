"""When an operation on numbers certainly raises, so that typed code can go to a handler without an exception.

A test may miss a failure, which then ends the transaction that it is in. It must never claim one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_LARGEST_EXPONENT = 709.79  # a little above the logarithm of the largest float


@dataclass(frozen=True)
class Failure:
    error: type[Exception]
    test: Callable[..., Any]
    needs_python_numbers: bool = False  # NumPy's give a warning in place of the exception


def _is_negative(x: float) -> bool:
    return x < 0


def _is_not_positive(x: float) -> bool:
    return x <= 0


def _is_at_most_minus_one(x: float) -> bool:
    return x <= -1


def _is_beyond_one(x: float) -> bool:
    return abs(x) > 1


def _overflows_exp(x: float) -> bool:
    return _LARGEST_EXPONENT < x < math.inf


def _has_no_real_power(x: float, y: float) -> bool:
    return x <= 0 and x > -math.inf and abs(y) < math.inf and (y < 0 if x == 0 else y % 1 != 0)


def _divides_by_zero(x: float, y: float) -> bool:
    return y == 0


def is_out_of_range(array: Any, index: int) -> bool:
    return index >= len(array) or index < -len(array)


_DIVISIONS = (operator.truediv, operator.itruediv, operator.floordiv, operator.ifloordiv, operator.mod, operator.imod)
ON_REAL_NUMBERS: dict[Any, Failure] = {
    math.sqrt: Failure(ValueError, _is_negative),
    **dict.fromkeys((math.log, math.log2, math.log10), Failure(ValueError, _is_not_positive)),
    math.log1p: Failure(ValueError, _is_at_most_minus_one),
    **dict.fromkeys((math.asin, math.acos), Failure(ValueError, _is_beyond_one)),
    **dict.fromkeys((math.exp, math.expm1), Failure(OverflowError, _overflows_exp)),
    math.pow: Failure(ValueError, _has_no_real_power),
    **dict.fromkeys(_DIVISIONS, Failure(ZeroDivisionError, _divides_by_zero, needs_python_numbers=True)),
}
OUT_OF_RANGE = Failure(IndexError, is_out_of_range)
