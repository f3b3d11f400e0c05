"""`scipy.linalg`."""

from stadt.rules.scipy import _linalg_equations, _linalg_factors, _linalg_functions, _linalg_special, _linalg_systems  # noqa: F401
