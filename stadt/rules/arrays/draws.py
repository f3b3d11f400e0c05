"""Random draws, as a standard draw that is then shifted and scaled.

Each takes the same numbers from the stream as the plain call. The inner draw has no active argument,
so it runs as it is; where a shape parameter is active, that is what gets refused.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.rules.arrays.layout import common_shape
from stadt.rules.elementwise import plainly
from stadt.rules.kinds import Array, composite
from stadt.rules.references import OBSERVERS
from stadt.rules.standard.deferred import when_active


def _of_generators(name: str) -> list[Any]:
    """The method of both kinds of generator. `np.random.normal` and its kin are those of a `RandomState`."""
    return [getattr(cls, name) for cls in (np.random.Generator, np.random.RandomState) if hasattr(cls, name)]


def _size_for(size: Any, *parameters: Array) -> Any:
    """None asks for one Python float."""
    shape = common_shape(*parameters)
    if size is None:
        return shape if len(shape) > 0 else None
    wanted = (size,) if np.ndim(size) == 0 else tuple(size)
    if np.broadcast_shapes(shape, wanted) != wanted:
        raise ValueError("shape mismatch: the parameters cannot be broadcast to the size")
    return size


def _doubles(parameter: Array) -> Array:
    return float(parameter) if np.ndim(parameter) == 0 else np.asarray(parameter, float)


def _scale(scale: Array) -> Array:
    if np.any(np.less(scale, 0)):
        raise ValueError("scale < 0")
    return _doubles(scale)


@composite(*_of_generators("normal"))
def normal(self: Any, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Array:
    return _doubles(loc) + _scale(scale) * self.standard_normal(_size_for(size, loc, scale))


@composite(*_of_generators("lognormal"))
def lognormal(self: Any, mean: Array = 0.0, sigma: Array = 1.0, size: Any = None) -> Array:
    exponent = normal(self, mean, sigma, size)
    return np.exp(exponent) if isinstance(exponent, np.ndarray) else float(np.exp(exponent))


@composite(*_of_generators("uniform"))
def uniform(self: Any, low: Array = 0.0, high: Array = 1.0, size: Any = None) -> Array:
    width = _doubles(high) - _doubles(low)
    if not np.all(np.isfinite(width)):
        raise OverflowError("high - low range exceeds valid bounds")
    if isinstance(self, np.random.Generator) and np.any(width < 0):
        raise ValueError("high - low < 0")
    return _doubles(low) + width * self.random(_size_for(size, low, high))


@composite(*_of_generators("laplace"))
def laplace(self: Any, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Array:
    return _doubles(loc) + _scale(scale) * self.laplace(size=_size_for(size, loc, scale))


@composite(*_of_generators("logistic"))
def logistic(self: Any, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Array:
    return _doubles(loc) + _scale(scale) * self.logistic(size=_size_for(size, loc, scale))


@composite(*_of_generators("gumbel"))
def gumbel(self: Any, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Array:
    return _doubles(loc) + _scale(scale) * self.gumbel(size=_size_for(size, loc, scale))


@composite(*_of_generators("exponential"))
def exponential(self: Any, scale: Array = 1.0, size: Any = None) -> Array:
    return _scale(scale) * self.standard_exponential(_size_for(size, scale))


@composite(*_of_generators("rayleigh"))
def rayleigh(self: Any, scale: Array = 1.0, size: Any = None) -> Array:
    return _scale(scale) * self.rayleigh(size=_size_for(size, scale))


@composite(*_of_generators("gamma"))
def gamma(self: Any, shape: Array, scale: Array = 1.0, size: Any = None) -> Array:
    return _scale(scale) * self.standard_gamma(shape, _size_for(size, shape, scale))


@composite(*_of_generators("triangular"))
def triangular(self: Any, left: Array, mode: Array, right: Array, size: Any = None) -> Array:
    low, peak, high = _doubles(left), _doubles(mode), _doubles(right)
    if np.any(low > peak) or np.any(peak > high) or np.any(low == high):
        raise ValueError("the parameters must satisfy left <= mode <= right and left < right")
    share = self.random(_size_for(size, left, mode, right))
    is_rising = share * (high - low) <= peak - low
    reach = np.sqrt((high - low) * np.where(is_rising, share * (peak - low), (1 - share) * (high - peak)))
    drawn = np.where(is_rising, low + reach, high - reach)
    return drawn if drawn.ndim > 0 else float(drawn)


def _square_root(cov: Array, method: str, is_legacy: bool) -> Array:
    """The matrix by which NumPy multiplies a row of standard draws."""
    if method == "cholesky":
        return np.linalg.cholesky(cov).T
    if method == "eigh":
        w, v = np.linalg.eigh(cov)
        return (v * np.sqrt(np.abs(w))).T
    u, s, vh = np.linalg.svd(cov)
    return np.sqrt(s)[:, None] * vh if is_legacy else (u * np.sqrt(s)).T


def _check_normal(self: Any, mean: Array, cov: Array, **options: Any) -> None:
    """NumPy's own errors and warnings, from a call that draws nothing."""
    self.multivariate_normal(mean, cov, 0, **options)


OBSERVERS[_check_normal] = type(None)


@when_active(*_of_generators("multivariate_normal"))
def multivariate_normal(
    self: Any, mean: Array, cov: Array, size: Any = None, check_valid: str = "warn", tol: float = 1e-8, **options: Any
) -> Array:
    _check_normal(self, mean, cov, check_valid=check_valid, tol=tol, **options)
    centre = np.asarray(mean, float)
    batch = () if size is None else (size,) if np.ndim(size) == 0 else tuple(size)
    root = _square_root(np.asarray(cov, float), options.get("method", "svd"), not isinstance(self, np.random.Generator))
    return centre + self.standard_normal((*batch, len(centre))) @ root


@composite(*_of_generators("poisson"))
def poisson(self: Any, lam: Array = 1.0, size: Any = None) -> Array:
    """A count is constant, like every integer."""
    return self.poisson(plainly(np.array, lam), size)


@composite(*_of_generators("binomial"))
def binomial(self: Any, n: Array, p: Array, size: Any = None) -> Array:
    return self.binomial(plainly(np.array, n), plainly(np.array, p), size)


@composite(*_of_generators("negative_binomial"))
def negative_binomial(self: Any, n: Array, p: Array, size: Any = None) -> Array:
    return self.negative_binomial(plainly(np.array, n), plainly(np.array, p), size)


@composite(*_of_generators("geometric"))
def geometric(self: Any, p: Array, size: Any = None) -> Array:
    return self.geometric(plainly(np.array, p), size)


@composite(*_of_generators("multinomial"))
def multinomial(self: Any, n: Array, pvals: Array, size: Any = None) -> Array:
    return self.multinomial(n, plainly(np.array, pvals), size)


@composite(*_of_generators("choice"))
def choice(self: Any, a: Array, size: Any = None, replace: bool = True, p: Array = None) -> Array:
    chances = None if p is None else plainly(np.array, p)
    if np.ndim(a) == 0:
        return self.choice(operator.index(a), size, replace, chances)
    if np.ndim(a) > 1 and not isinstance(self, np.random.Generator):
        raise ValueError("a must be 1-dimensional")
    return np.take(a, self.choice(len(a), size, replace, chances), 0)


@composite(*_of_generators("permutation"))
def permutation(self: Any, x: Array) -> Any:
    return NotImplemented if np.ndim(x) == 0 else np.asarray(x)[self.permutation(len(x))]


@composite(*_of_generators("shuffle"))
def shuffle(self: Any, x: Any) -> None:
    order = self.permutation(len(x))
    x[:] = x[order] if isinstance(x, np.ndarray) else [x[position] for position in order]
