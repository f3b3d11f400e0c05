"""Whether a matrix is singular to rounding, whatever the units of its rows and columns."""

from __future__ import annotations

import numpy as np

from stadt.rules.kinds import Array

DOUBLE = float(np.finfo(float).eps)


def balanced(matrix: Array) -> tuple[Array, Array, Array]:
    """`rows[:, None] * matrix * columns`, whose rows and columns all reach about 1, and those two scales."""
    scaled, rows, columns = matrix, np.ones(len(matrix)), np.ones(matrix.shape[1])
    for _ in range(12):
        sizes = np.abs(scaled)
        by_row, by_column = (np.sqrt(np.where(s > 0, s, 1)) for s in (sizes.max(1, initial=0), sizes.max(0, initial=0)))
        if np.all(np.abs(np.log2(np.concatenate([by_row, by_column]))) < 1):
            break
        scaled, rows, columns = scaled / by_row[:, None] / by_column, rows / by_row, columns / by_column
    return scaled, rows, columns


def regular_inverse(matrix: Array, precision: float = DOUBLE) -> Array | None:
    """The inverse, unless errors of this relative size could make the matrix singular."""
    if not np.all(np.isfinite(matrix)):
        return None
    scaled, rows, columns = balanced(matrix)
    if np.linalg.slogdet(scaled)[0] == 0:
        return None
    inverse = np.linalg.inv(scaled)
    condition = np.abs(scaled).sum(0).max(initial=0) * np.abs(inverse).sum(0).max(initial=0)
    return columns[:, None] * inverse * rows if condition * precision < 0.1 else None
