"""Shuffled batches of rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stadt.tree._layout import BadInput


class Minibatches:
    def __init__(self, data: Any, rows: int, size: int, rng: np.random.Generator | None) -> None:
        self._data, self._rows, self._size, self._rng = data, rows, size, rng

    def __len__(self) -> int:
        return -(-self._rows // self._size)

    def __iter__(self) -> Iterator[Any]:
        order = np.arange(self._rows) if self._rng is None else self._rng.permutation(self._rows)
        for start in range(0, self._rows, self._size):
            yield _rows_of(self._data, order[start : start + self._size])


def minibatches(data: Any, size: int, *, shuffle: bool = True, seed: Any = None) -> Minibatches:
    """Batches of `size` rows of an array, or of a tuple, list or dict of them, shuffled anew on each pass.

    Each has the structure of `data`, and the last may be short. `seed` goes to `np.random.default_rng`.
    """
    if not isinstance(size, (int, np.integer)) or size < 1:
        raise BadInput(f"size is {size!r}", "Give an int of at least 1.")
    lengths = list(_lengths(data))
    if len(set(lengths)) != 1 or not lengths[0]:
        raise BadInput(f"the arrays in data have {lengths} rows", "Give arrays with one number of rows, at least 1.")
    return Minibatches(data, lengths[0], size, np.random.default_rng(seed) if shuffle else None)


def _lengths(data: Any) -> Iterator[int]:
    if isinstance(data, (tuple, list, dict)):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _lengths(part)
    elif getattr(data, "shape", ()):
        yield data.shape[0]
    else:
        raise BadInput(f"data holds a {type(data).__name__}, which has no rows", "Pass arrays, as in (x, y).")


def _rows_of(data: Any, rows: Any) -> Any:
    """Data is no parameter tree: a DataFrame, a sparse matrix or a memory map must be cut too."""
    if isinstance(data, dict):
        return {key: _rows_of(part, rows) for key, part in data.items()}
    if isinstance(data, (tuple, list)):
        return getattr(data, "_make", type(data))([_rows_of(part, rows) for part in data])
    return getattr(data, "iloc", data)[rows]
