"""Densities of the multivariate distributions of `scipy.stats`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._limits import scaled_power
from stadt.rules.standard.deferred import derivative_of, held, pinned, plainly, when_active
from stadt.runtime.language import refuse

_Normal: Any = type(stats.multivariate_normal)
_FrozenNormal: Any = type(stats.multivariate_normal())
_Student: Any = type(stats.multivariate_t)
_InverseWishart: Any = type(stats.invwishart)
_FrozenInverseWishart: Any = type(stats.invwishart(1, 1))
_Dirichlet: Any = type(stats.dirichlet)
_Multinomial: Any = type(stats.multinomial)


def _dimension(mean: Any, cov: Any) -> int:
    return int(np.size(mean)) if mean is not None else 1 if np.ndim(cov) == 0 else len(cov)


def _whitened(x: Array, mean: Any, cov: Any) -> tuple[Array, Array, int]:
    """The squared Mahalanobis distances, half the log-determinant, and the dimension."""
    if isinstance(cov, stats.Covariance):
        cov = cov.covariance
    size = _dimension(mean, cov)
    spread, points = np.asarray(cov, float), np.asarray(x, float)
    # Like SciPy, this reads only the lower triangle.
    factor = np.linalg.cholesky(spread if spread.ndim == 2 else np.eye(size) * spread)
    if points.ndim < 2:
        points = points.reshape(-1, size)
    offsets = points + np.zeros(size) if mean is None else points - np.asarray(mean)
    white = np.linalg.solve(factor, offsets.reshape(-1, size).T)
    squares = np.squeeze(np.sum(white * white, 0).reshape(offsets.shape[:-1]))
    return squares, np.sum(np.log(np.diagonal(factor))), size


def _require_full_rank(allow_singular: bool, cov: Any) -> None:
    if allow_singular and np.ndim(cov) == 2 and np.linalg.matrix_rank(cov, hermitian=True) < len(cov):
        refuse("a normal density with a singular covariance has no derivative", "Add to its diagonal.")


@derivative_of(_Normal.logpdf)
def log_normal(law: Any, x: Array, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    plainly(_require_full_rank, allow_singular, cov)
    squares, log_volume, size = _whitened(x, mean, cov)
    return -0.5 * (squares + size * math.log(math.tau)) - log_volume


@derivative_of(_Normal.pdf)
def normal(law: Any, x: Array, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    return np.exp(log_normal(law, x, mean, cov, allow_singular))


@derivative_of(_FrozenNormal.logpdf)
def log_frozen_normal(law: Any, x: Array) -> Array:
    return log_normal(law, x, law.mean, law.cov, law.allow_singular)


@derivative_of(_FrozenNormal.pdf)
def frozen_normal(law: Any, x: Array) -> Array:
    return np.exp(log_frozen_normal(law, x))


class NormalDensity:
    """Stands in for a frozen normal with active parameters, whose factorisation would have no derivative."""

    def __init__(self, mean: Array, cov: Array, allow_singular: bool) -> None:
        self.mean, self.cov, self.allow_singular, self.dim = mean, cov, allow_singular, len(mean)

    def logpdf(self, x: Array) -> Array:
        return stats.multivariate_normal.logpdf(x, self.mean, self.cov, self.allow_singular)

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))

    def cdf(self, x: Array, *, lower_limit: Array = None) -> Array:
        return stats.multivariate_normal.cdf(x, self.mean, self.cov, self.allow_singular, lower_limit=lower_limit)

    def logcdf(self, x: Array, *, lower_limit: Array = None) -> Array:
        return np.log(self.cdf(x, lower_limit=lower_limit))

    def entropy(self) -> Array:
        return 0.5 * self.dim - self.logpdf(self.mean)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(
            f"there is no derivative rule for {name} of a multivariate normal with differentiated parameters",
            "Use its pdf, logpdf, cdf, logcdf or entropy. To draw from it, multiply by the Cholesky factor.",
        )


@when_active(_Normal.__call__)
def freeze_normal(
    law: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
) -> NormalDensity:
    size = plainly(law, mean, cov, allow_singular, seed).dim
    spread = np.array(cov.covariance if isinstance(cov, stats.Covariance) else cov, float)
    centre = np.zeros(size) + (0.0 if mean is None else np.ravel(mean))
    return NormalDensity(centre, spread if spread.ndim == 2 else np.eye(size) * spread, allow_singular)


@derivative_of(_Student.logpdf)
def log_student(law: Any, x: Array, loc: Any = None, shape: Any = 1, df: Any = 1) -> Array:
    squares, log_volume, size = _whitened(x, loc, shape)
    if df == np.inf:
        return log_normal(law, x, loc, shape)
    half = 0.5 * (df + size)
    constant = special.gammaln(half) - special.gammaln(0.5 * df) - 0.5 * size * np.log(df * math.pi)
    return constant - log_volume - half * np.log1p(squares / df)


def _log_determinants(factors: Array) -> Array:
    return 2 * np.sum(np.log(np.diagonal(factors, 0, -2, -1)), -1)


@derivative_of(_InverseWishart.logpdf)
def log_inverse_wishart(law: Any, x: Array, df: Any, scale: Any) -> Array:
    """A number or a vector stands for a diagonal matrix, and several matrices lie along the last axis."""
    spread, given = np.asarray(1.0 if scale is None else scale, float), np.asarray(x, float)
    root = np.linalg.cholesky(spread if spread.ndim == 2 else np.diag(np.ravel(spread)))
    size, freedom = len(root), len(root) if df is None else df
    matrices = np.eye(size) * given if given.ndim < 2 and size > 1 else given
    factors = np.linalg.cholesky(np.moveaxis(np.reshape(matrices, (size, size, -1)), -1, 0))
    ratios = np.linalg.solve(factors, root)
    constant = freedom * (_log_determinants(root) - size * math.log(2)) - 2 * special.multigammaln(freedom / 2, size)
    varying = (freedom + size + 1) * _log_determinants(factors) + np.sum(ratios * ratios, (-2, -1))
    return np.squeeze(0.5 * (constant - varying))


@derivative_of(_FrozenInverseWishart.logpdf)
def log_frozen_inverse_wishart(law: Any, x: Array) -> Array:
    return log_inverse_wishart(law, x, law.df, law.scale)


def _product_of_powers(log_factor: Array, x: Array, k: Array) -> Array:
    """`exp(log_factor) * prod(x**k)` over the last axis, with its slope where a number is 0."""
    at_zero = x == 0
    log = log_factor + np.sum(special.xlogy(k, np.where(at_zero, 1, x)), -1)
    vanishing = scaled_power(log[..., None] / np.shape(x)[-1], np.where(at_zero, x, 1), k)
    return np.prod(vanishing, -1)


def _dirichlet_terms(x: Array, alpha: Array) -> tuple[Array, Array, Array]:
    weights, shares = np.asarray(alpha), np.asarray(x)
    if len(shares) < len(weights):
        shares = np.concatenate([shares, 1 - np.sum(shares, 0, keepdims=True)])
    return special.gammaln(np.sum(weights)) - np.sum(special.gammaln(weights)), shares.T, weights - 1.0


@derivative_of(_Dirichlet.logpdf)
def log_dirichlet(law: Any, x: Array, alpha: Array) -> Array:
    constant, shares, powers = _dirichlet_terms(x, alpha)
    return np.squeeze(constant + np.sum(special.xlogy(powers, shares), -1).T)


@derivative_of(_Dirichlet.pdf)
def dirichlet(law: Any, x: Array, alpha: Array) -> Array:
    return np.squeeze(_product_of_powers(*_dirichlet_terms(x, alpha)).T)


def _multinomial_terms(x: Array, n: Array, p: Array) -> tuple[Array, Array, Array]:
    """As SciPy documents, the last probability is whatever the others leave, unless they differ only by rounding."""
    counts, given, last = np.asarray(x, int), np.asarray(p)[..., :-1], held(p)[..., -1:]
    left = 1 - np.sum(given, -1, keepdims=True)
    left = pinned(left, np.where(np.abs(held(left) - last) < 1e-14, last, held(left)))
    log_ways = special.gammaln(np.asarray(n, int) + 1) - np.sum(special.gammaln(counts + 1), -1)
    return log_ways, np.concatenate([given, left], -1), counts


@derivative_of(_Multinomial.logpmf)
def log_multinomial(law: Any, x: Array, n: Array, p: Array) -> Array:
    log_ways, chances, counts = _multinomial_terms(x, n, p)
    return log_ways + np.sum(special.xlogy(counts, chances), -1)


@derivative_of(_Multinomial.pmf)
def multinomial(law: Any, x: Array, n: Array, p: Array) -> Array:
    log_ways, chances, counts = _multinomial_terms(x, n, p)
    is_possible = (np.sum(counts, -1) == n) & np.all(counts >= 0, -1)
    return np.where(is_possible, _product_of_powers(log_ways, chances, counts), 0)


@derivative_of(stats.gaussian_kde.logpdf)
def log_kernel_density(self: Any, x: Array) -> Array:
    points = np.atleast_2d(x)
    points = points if len(points) == self.d else points.T
    offsets = points.T[:, None] - self.dataset.T
    squares, log_volume, size = _whitened(offsets, None, np.atleast_2d(self.covariance))
    exponents = -0.5 * np.reshape(squares, offsets.shape[:2])
    return special.logsumexp(exponents, 1, self.weights) - log_volume - 0.5 * size * math.log(math.tau)


@derivative_of(stats.gaussian_kde.evaluate)
def kernel_density(self: Any, points: Array) -> Array:
    return np.exp(log_kernel_density(self, points))
