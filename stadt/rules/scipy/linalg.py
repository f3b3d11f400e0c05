"""`scipy.linalg`. No rule takes the `overwrite_*` flags, whose effect on the input is not specified."""

from stadt.rules.scipy import _linalg_equations, _linalg_factors, _linalg_functions, _linalg_special, _linalg_systems  # noqa: F401
