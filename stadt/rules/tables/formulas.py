"""The formulas that are compiled for tables. They give the derivatives, and the library gives the values."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.kinds import Array


def copy_into(out: Array, values: Array) -> None:
    out[...] = values


def gather_into(out: Array, places: Array, source: Array, positions: Array) -> None:
    out[places] = np.ravel(source)[positions]


def fill_into(out: Array, places: Array, number: float) -> None:
    out[places] = number


def element(values: Array, position: int, cls: type) -> Any:
    return cls(values[position])


def pointwise_into(out: Array, function: Any, *operands: Array) -> None:
    out[...] = function(*operands)


def sums_into(out: Array, members: Array, groups: Array, weights: Array) -> None:
    out[...] = np.bincount(groups, members * weights, len(out))


def variances_into(out: Array, members: Array, groups: Array, counts: Array, divisors: Array) -> None:
    deviations = members - (np.bincount(groups, members, len(out)) / counts)[groups]
    out[...] = np.bincount(groups, deviations * deviations, len(out)) / divisors


def roots_into(out: Array, variances: Array, places: Array) -> None:
    out[places] = np.sqrt(variances[places])


def ranges_into(out: Array, function: Any, members: Array, starts: Array, stops: Array, factors: Array) -> None:
    for k in range(len(out)):
        out[k] = function(members[starts[k] : stops[k]]) * factors[k]


def running_into(out: Array, function: Any, members: Array, is_first: Array) -> None:
    """Accumulate `function` along each of the chains that lie end to end in `members`."""
    for k in range(len(members)):
        out[k] = members[k] if is_first[k] else function(out[k - 1], members[k])


def smoothed(values: Array, alpha: float, adjust: bool, ignore_na: bool) -> Array:
    """The exponentially weighted mean of a column, in which NaN is missing."""
    means = np.full(len(values), np.nan)
    mean, weight, has_started = 0.0, 0.0, False
    for k in range(len(values)):
        is_present = not np.isnan(values[k])
        if is_present or not ignore_na:
            weight = weight * (1 - alpha)
        if is_present:
            added = alpha if has_started and not adjust else 1.0
            mean = (weight * mean + added * values[k]) / (weight + added)
            weight, has_started = weight + added if adjust else 1.0, True
        if has_started:
            means[k] = mean
    return means


def pairwise_moments(values: Array, ddof: int, is_normalised: bool) -> Array:
    """The covariance or correlation of each pair of columns, over the rows that have both."""
    is_present = np.isfinite(values)
    present, filled = is_present.astype(float), np.where(is_present, values, 0.0)
    centred = (filled - filled.sum(axis=0) / np.maximum(present.sum(axis=0), 1.0)) * present
    counts, sums = np.maximum(present.T @ present, 1.0), centred.T @ present
    products = centred.T @ centred - sums * sums.T / counts
    if not is_normalised:
        return products / (counts - ddof)
    squares = (centred * centred).T @ present - sums * sums / counts
    return products / np.sqrt(squares * squares.T)
