"""The functions of `statistics` that compute in exact fractions, which have no derivative."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

from stadt.rules.kinds import Array, Products, composite, elementwise, sample
from stadt.rules.reductions import root_with_flat_zero
from stadt.rules.standard.deferred import pinned, plainly, when_active

_DATA = sample([0.3, 2, 0.8])


def _with_value(equivalent: Array, function: Any, *args: Any) -> Any:
    return pinned(equivalent, plainly(function, *args))


def _spread(items: list[Any], centre: Any, lost: int) -> Array:
    values = np.array(items)
    count = max(len(items), 1)  # too few items are the real function's to complain about
    deviations = values - (np.sum(values) / count if centre is None else centre)
    return np.sum(deviations * deviations) / max(count - lost, 1)


@when_active(statistics.mean, samples=_DATA)
def mean(data: Iterable[Any]) -> Any:
    items = list(data)
    return _with_value(sum(items) / max(len(items), 1), statistics.mean, items)


@when_active(statistics.variance, samples=sample((3,), 0.4))
def variance(data: Iterable[Any], xbar: Any = None) -> Any:
    items = list(data)
    return _with_value(_spread(items, xbar, 1), statistics.variance, items, xbar)


@when_active(statistics.pvariance, samples=_DATA)
def population_variance(data: Iterable[Any], mu: Any = None) -> Any:
    items = list(data)
    return _with_value(_spread(items, mu, 0), statistics.pvariance, items, mu)


@when_active(statistics.stdev, samples=_DATA)
def deviation(data: Iterable[Any], xbar: Any = None) -> Any:
    items = list(data)
    return _with_value(root_with_flat_zero(_spread(items, xbar, 1)), statistics.stdev, items, xbar)


@when_active(statistics.pstdev, samples=_DATA)
def population_deviation(data: Iterable[Any], mu: Any = None) -> Any:
    items = list(data)
    return _with_value(root_with_flat_zero(_spread(items, mu, 0)), statistics.pstdev, items, mu)


@when_active(statistics.harmonic_mean, samples=sample((3,), (3,)))
def harmonic_mean(data: Iterable[Any], weights: Any = None) -> Any:
    items = list(data)
    shares = [1] * len(items) if weights is None else list(weights)
    value = float(plainly(statistics.harmonic_mean, items, shares))
    values = np.array(items, float)
    least = values[np.argmin(values)]  # measured by it, the mean keeps its slope where it is 0
    ratios = np.where(values == 0, 1, least / np.where(values == 0, 1, values))
    return pinned(least * np.sum(shares) / np.sum(ratios * np.array(shares)), value)


@when_active(statistics.NormalDist.from_samples.__func__)  # type: ignore[attr-defined]
def from_samples(cls: Any, data: Iterable[Any]) -> Any:
    items = list(data)
    return cls(statistics.mean(items), statistics.stdev(items))


def normal_quantile(p: float) -> float:
    return statistics.NormalDist().inv_cdf(p)


@elementwise(normal_quantile, at=(0.3,))
def _normal_quantile(d: Array, out: Array, p: Array) -> Products:
    return (d * math.sqrt(math.tau) * np.exp(0.5 * out * out),)


@composite(statistics.NormalDist.inv_cdf)
def inverse_cdf(self: Any, p: float) -> Any:
    return self.mean + self.stdev * normal_quantile(p)
