"""Formulas for the distributions of counts.

A chance is a polynomial in `p`, or nearly, so it has a slope at the edge of the range, where its logarithm has none.
"""

from __future__ import annotations

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._families import VALUES, formula
from stadt.rules.scipy._limits import gamma_density, scaled_powers
from stadt.rules.scipy._parameters import without_slopes

# Logarithms of factorials cancel where counts are large, and SciPy's compiled code has none.
for _law in (stats.binom, stats.nbinom):
    _compiled = getattr(special._ufuncs, f"_{_law.name}_pmf", None)
    VALUES[type(_law), "pmf"] = _compiled and without_slopes(_compiled)


@formula(stats.poisson, "pmf")
def _poisson(k: Array, mu: Array) -> Array:
    return gamma_density(k + 1, mu)


def _log_ways(n: Array, k: Array) -> Array:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


@formula(stats.binom, "pmf")
def _binomial(k: Array, n: Array, p: Array) -> Array:
    return scaled_powers(_log_ways(n, k), p, k, n - k)


@formula(stats.binom, "logpmf")
def _log_binomial(k: Array, n: Array, p: Array) -> Array:
    return _log_ways(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p)


@formula(stats.binom, "cdf")
def _binomial_distribution(k: Array, n: Array, p: Array) -> Array:
    return special.betaincc(k + 1, n - k, p)


@formula(stats.binom, "sf")
def _binomial_survival(k: Array, n: Array, p: Array) -> Array:
    return special.betainc(k + 1, n - k, p)


@formula(stats.bernoulli, "pmf")
def _bernoulli(k: Array, p: Array) -> Array:
    return np.where(k == 1, p, 1 - p)


@formula(stats.bernoulli, "logpmf")
def _log_bernoulli(k: Array, p: Array) -> Array:
    return np.log(_bernoulli(k, p))


@formula(stats.bernoulli, "cdf")
def _bernoulli_distribution(k: Array, p: Array) -> Array:
    return 1 - p


@formula(stats.bernoulli, "sf")
def _bernoulli_survival(k: Array, p: Array) -> Array:
    return p


@formula(stats.geom, "pmf")
def _geometric(k: Array, p: Array) -> Array:
    return scaled_powers(0.0, p, 1.0, k - 1)


@formula(stats.geom, "sf")
def _geometric_survival(k: Array, p: Array) -> Array:
    return scaled_powers(0.0, p, 0.0, k)


@formula(stats.geom, "cdf")
def _geometric_distribution(k: Array, p: Array) -> Array:
    return special.betainc(1.0, k, p)


@formula(stats.nbinom, "pmf")
def _negative_binomial(k: Array, n: Array, p: Array) -> Array:
    return scaled_powers(_log_ways(n + k - 1, k), p, n, k)


@formula(stats.nbinom, "cdf")
def _negative_binomial_distribution(k: Array, n: Array, p: Array) -> Array:
    return special.betainc(n, k + 1, p)


@formula(stats.nbinom, "sf")
def _negative_binomial_survival(k: Array, n: Array, p: Array) -> Array:
    return special.betaincc(n, k + 1, p)
