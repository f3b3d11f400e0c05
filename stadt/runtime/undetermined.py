"""The NaN that forward mode gives to a factor with no derivative. Its bits tell it from others, wherever it spreads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.errors import StadtError

_BITS = 0x7FFD_5A80_0000_0000  # all within the precision of a float32
_ALL_BUT_SIGN = (1 << 63) - 1
_UNDETERMINED = np.array(_BITS).view(np.float64)


def undetermined(like: Any) -> Any:
    """That NaN, in the real dtype of `like`."""
    return _UNDETERMINED.astype(like.real.dtype)[()]


def _is_undetermined(tangent: Any) -> bool:
    if not isinstance(tangent, (np.ndarray, np.generic, float, complex)) or not np.size(tangent):
        return False
    parts = np.asarray(tangent).real
    if parts.flat[0] == parts.flat[0] or not np.isnan(parts).all():
        return False
    return bool(np.any(parts.astype(np.float64).view(np.int64) & _ALL_BUT_SIGN == _BITS))


def require_determined(tangents: Sequence[Any]) -> None:
    """A result may hold such a factor beside other things, but is refused if nothing in it has a derivative."""
    if tangents and all(map(_is_undetermined, tangents)):
        raise StadtError(
            "the result has no derivative in forward mode: it uses a factor that is not unique, such as a vector of a "
            "repeated eigenvalue, or takes a second forward derivative of repeated eigenvalues or singular values",
            "Use the values alone or a function of the whole matrix, take second derivatives with hessian or hvp, "
            "or separate the values.",
        )
