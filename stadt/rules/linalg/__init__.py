"""`numpy.linalg`, `numpy.fft` and the tensor products."""

from stadt.rules.linalg import (  # noqa: F401
    determinants,
    eigenvalues,
    einsum,
    expansions,
    fourier,
    norms,
    singular_values,
    solving,
    tensors,
    triangular_factors,
)
