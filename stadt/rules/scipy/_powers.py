"""The Box-Cox and Yeo-Johnson transforms and the power means, which are smooth where the power becomes a logarithm.

SciPy's values lose their digits near that power, so they are not compared with those here.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array, from_source, sample
from stadt.rules.scipy._limits import generalised_log
from stadt.rules.standard.deferred import held, pinned, plainly, require_constant, when_active

_MIXED = np.array([-1.2, 0.4, 2.0])

from_source(stats.boxcox, samples=sample((3,), 0.0))


def _folded(x: Array, power: Array) -> tuple[Array, Array]:
    """The sign of each number, with 1 for 0, and the power for its side."""
    return np.where(x < 0, -1.0, 1.0), np.where(x < 0, 2 - power, power)


@when_active(stats.yeojohnson, samples=sample(_MIXED, 0.0))
def yeojohnson(x: Array, lmbda: Any = None) -> Any:
    data = np.asarray(x)
    if lmbda is None and data.size:
        best = stats.yeojohnson_normmax(data)
        return yeojohnson(data, best), best
    value = plainly(stats.yeojohnson, x, lmbda)
    sign, power = _folded(data, 0.0 if lmbda is None else lmbda)
    return pinned(sign * special.boxcox1p(sign * data, power), value)


def _require_real(value: Array, *given: Array) -> None:
    if np.iscomplexobj(value):
        require_constant("the arguments of a likelihood that is complex", given)


def _present(nan_policy: str, *arrays: Array) -> Array:
    """Which observations count."""
    return ~(np.isnan(sum(arrays)) & (nan_policy == "omit"))


def _mean(x: Array, weights: Array, axis: Any) -> Array:
    return np.sum(x * weights, axis, keepdims=True) / np.sum(weights, axis, keepdims=True)


def _log_variance(x: Array, present: Array, axis: Any) -> Array:
    deviations = x - _mean(x, present, axis)
    return np.log(_mean(deviations * deviations, present, axis))


def _likelihood(power: Array, logs: Array, log_variance: Array, present: Array, axis: Any, value: Array) -> Array:
    total = np.sum(((power - 1) * logs - log_variance / 2) * present, axis)
    return pinned(np.reshape(total, np.shape(value)), value)


@when_active(stats.boxcox_llf, samples=sample(0.7, (4,)))
def boxcox_llf(lmb: Array, data: Array, **options: Any) -> Array:
    value = plainly(stats.boxcox_llf, lmb, data, **options)
    _require_real(value, lmb, data)
    axis, present = options.get("axis", 0), _present(options.get("nan_policy", ""), held(data))
    logs = np.log(np.where(present, data, 1.0))
    # Measured from the datum with the largest power, nothing overflows.
    sign = -1 if lmb < 0 else 1
    origin = sign * np.max(np.where(present, sign * held(logs), -np.inf), axis, keepdims=True, initial=-np.inf)
    offsets = np.where(present, logs - origin, 0)
    spread = _log_variance(offsets * special.exprel(lmb * offsets), present, axis) + 2 * lmb * origin
    return _likelihood(lmb, logs, spread, present, axis, value)


@when_active(stats.yeojohnson_llf, samples=sample(2.0, _MIXED))
def yeojohnson_llf(lmb: Array, data: Array, **options: Any) -> Array:
    value = plainly(stats.yeojohnson_llf, lmb, data, **options)
    _require_real(value, lmb, data)
    axis, present = options.get("axis", 0), _present(options.get("nan_policy", ""), held(data))
    x = np.where(present, data, 0.0)
    sign, power = _folded(x, lmb)
    spread = _log_variance(sign * special.boxcox1p(sign * x, power), present, axis)
    return _likelihood(lmb, sign * np.log1p(sign * x), spread, present, axis, value)


def _mean_by_definition(x: Array, p: Any, weights: Array, axis: Any) -> Array:
    """For complex numbers, and a mean of 0. With a negative power, that leaves 0 in proportion to the least number."""
    if p == 0:
        require_constant("the power of a geometric mean that is 0 or complex", p)
        return np.exp(_mean(np.log(x), weights, axis))
    if p > 0 or np.iscomplexobj(x):
        return _mean(x**p, weights, axis) ** (1 / p)
    least = np.min(x, axis, keepdims=True)
    ratios = np.where(x == 0, 1, least / np.where(x == 0, 1, x))
    return least * _mean(ratios**-p, weights, axis) ** (1 / p)


def _power_mean(value: Array, a: Array, p: Any, axis: Any, weights: Array, nan_policy: str) -> Array:
    shares = 1.0 if weights is None else np.asarray(weights)
    present = _present(nan_policy, held(a), held(shares))
    x, shares = np.where(present, a, 1.0), np.where(present, shares, 0.0)
    centre = np.reshape(value, np.sum(present, axis, keepdims=True).shape)
    if np.iscomplexobj(x) or np.any(centre == 0):
        mean = _mean_by_definition(x, p, shares, axis)
    else:
        mean = centre * np.exp(generalised_log(_mean(special.boxcox(x / centre, p), shares, axis), p))
    return pinned(np.reshape(mean, np.shape(value)), value)


@when_active(stats.pmean, samples=sample((2, 3), rest=(1.5,), axis=1))
def pmean(a: Array, p: Any, *, axis: Any = 0, weights: Array = None, **options: Any) -> Array:
    value = plainly(stats.pmean, a, p, axis=axis, weights=weights, **options)
    return _power_mean(value, a, p, axis, weights, options.get("nan_policy", ""))


@when_active(stats.hmean, samples=sample((3,), weights=np.array([1.0, 0.0, 2.0])))
def hmean(a: Array, axis: Any = 0, dtype: Any = None, *, weights: Array = None, **options: Any) -> Array:
    value = plainly(stats.hmean, a, axis, dtype, weights=weights, **options)
    return _power_mean(value, a, -1.0, axis, weights, options.get("nan_policy", ""))
