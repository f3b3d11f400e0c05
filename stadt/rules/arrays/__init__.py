"""The wider NumPy namespace, mostly as composites of the core rules."""

from stadt.rules.arrays import (  # noqa: F401
    aliases,
    calculus,
    callbacks,
    draws,
    editing,
    grids,
    layout,
    missing,
    options,
    ordering,
    padding,
    pointwise,
    poly1d,
    polynomials,
    protocols,
    shortcuts,
    statistics,
    ufuncs,
    unaffected,
)
