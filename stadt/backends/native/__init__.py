"""The native back end: typed loops and slice arithmetic as scalar loops for Numba."""
