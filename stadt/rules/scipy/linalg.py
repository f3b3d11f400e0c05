"""`scipy.linalg`."""

from stadt.rules.scipy import (  # noqa: F401
    _linalg_equations,
    _linalg_factors,
    _linalg_functions,
    _linalg_schur,
    _linalg_special,
    _linalg_systems,
)
