"""The shapes and arrays from which many rules' sample calls are made."""

from __future__ import annotations

import numpy as np

MATRIX, CUBE = (2, 3), (2, 3, 4)
MASK = np.array([[True, False, True], [False, True, True]])

# These have distinct eigenvalues, no symmetry, and a positive definite matrix in either triangle.
SQUARE = np.array([[2.0, 0.3, -0.5], [0.7, 3.5, 0.2], [-0.1, 0.9, 5.0]])
COMPLEX = SQUARE + 1j * np.array([[0.2, -0.4, 0.1], [0.6, 0.3, 0.8], [-0.3, 0.5, -0.2]])
BATCH = np.stack([SQUARE, 0.7 * SQUARE.T + 0.2])
# Two of its eigenvalues are a complex pair.
SPIRAL = np.array([[0.5, -2.0, 0.3], [1.1, 0.2, 0.4], [0.6, -0.1, 3.0]])
