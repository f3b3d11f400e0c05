"""The LU factors of recent sparse solves, so that the reverse pass, a tangent or a later step need not factorise again.

A matrix is recognised by its contents. Its factors are dropped when the array that held its values is, or for room.
Whether they are found changes no result, since the same matrix is factorised in the same way.
"""

from __future__ import annotations

import weakref
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from stadt.rules.kinds import Array

_MOST_ENTRIES, _MOST_MATRICES = 4_000_000, 64  # of the factors besides the newest


@dataclass(frozen=True)
class _Kept:
    contents: tuple[Array, Array, Array]
    factors: Any
    owner: Any  # a weak reference, whose callback drops this


_kept: dict[tuple[int, int], _Kept] = {}


def _make_room() -> None:
    size = 0
    for count, (key, kept) in enumerate(reversed([*_kept.copy().items()])):
        size += kept.factors.nnz
        if size > _MOST_ENTRIES or count >= _MOST_MATRICES:
            _kept.pop(key, None)


def factors_of(values: Array, rows: Array, columns: Array, size: int) -> Any:
    """SuperLU's factors of the square matrix with these entries, or None if it is singular."""
    contents, key = (values, rows, columns), (size, zlib.crc32(np.ascontiguousarray(values).data))
    kept = _kept.get(key)
    if kept and kept.contents[0].dtype == values.dtype and all(map(np.array_equal, kept.contents, contents)):
        return kept.factors
    _make_room()
    try:
        factors = scipy.sparse.linalg.splu(sp.csc_array((values, (rows, columns)), (size, size)))
    except RuntimeError:
        return None
    forget = _kept.pop  # which still works while the interpreter shuts down
    owner = weakref.ref(values, lambda _: forget(key, None))
    _kept[key] = _Kept((values.copy(), rows.copy(), columns.copy()), factors, owner)
    return factors
