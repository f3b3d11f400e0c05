"""`scipy.special`: the gamma, beta, error, logistic and entropy families, and sums in log space."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from stadt.rules import elementwise as basic
from stadt.rules.kinds import SAMPLES, Array, Products, Shape, composite, constant, elementwise, general, sample
from stadt.rules.reductions import with_axes
from stadt.rules.scipy import _bessel, _incomplete, _integrals, _orthogonal  # noqa: F401
from stadt.rules.standard.deferred import derivative_of, held
from stadt.rules.standard.mathematics import polygamma

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)

constant(special.gammasgn, shape=Shape.BROADCAST)
elementwise(special.erf, at=(0.3 + 0.8j,))(basic.erf)
elementwise(special.erfc, at=(0.3,))(basic.erfc)
elementwise(special.log1p, at=(0.3,))(basic.log1p)
elementwise(special.expm1, at=(0.3,))(basic.expm1)
elementwise(special.exp2, at=(0.3,))(basic.exp2)
elementwise(special.cbrt, at=(0.3,))(basic.cbrt)


def _unless(condition: Array, x: Array) -> Array:
    """`x`, with a harmless 1 where its value will not be used."""
    return np.where(condition, 1, x)


def _only(condition: Array, x: Array) -> Array:
    return np.where(condition, x, 1)


@elementwise(special.gamma, at=(-1.3,))
def gamma(d: Array, out: Array, x: Array) -> Products:
    return (d * out * special.digamma(x),)


@elementwise(special.gammaln, special.loggamma, at=(0.7,))
def log_gamma(d: Array, out: Array, x: Array) -> Products:
    return (d * special.digamma(x),)


@elementwise(special.rgamma, at=(-2.0,))
def reciprocal_gamma(d: Array, out: Array, x: Array) -> Products:
    """It is smooth at the poles of gamma, as the reflection formula shows."""
    left = np.real(x) < 0.5
    mirror = _only(left, 1 - x)
    reflected = special.gamma(mirror) * np.cos(np.pi * x) - out * special.digamma(mirror)
    return (d * np.where(left, reflected, -out * special.digamma(_unless(left, x))),)


def complex_polygamma(n: int, z: Array) -> Array:
    """SciPy has none. The recurrence moves `z` to where the asymptotic series is exact to rounding."""
    shift = 20 + int(np.max(-np.real(z), initial=0, where=np.isfinite(z)))
    far = np.asarray(z, complex) + shift
    total = far**-n / n + far ** -(n + 1) / 2 + sum((far - k) ** -(n + 1) for k in range(1, shift + 1))
    for k in range(2, 16, 2):
        total += special.bernoulli(k)[k] * special.poch(n + 1, k - 1) / math.factorial(k) * far ** -(n + k)
    return np.asarray(-((-1) ** n) * math.factorial(n) * total, np.result_type(z))[()]


@elementwise(complex_polygamma, at=None)
def _complex_polygamma(d: Array, out: Array, n: int, z: Array) -> Products:
    return None, d * complex_polygamma(n + 1, z)


@elementwise(special.digamma, at=(0.7,))
def digamma(d: Array, out: Array, x: Array) -> Products:
    return (d * (complex_polygamma(1, x) if np.iscomplexobj(x) else polygamma(1, x)),)


SAMPLES[special.polygamma] = (sample(0.7, before=(2,)),)


@elementwise(special.polygamma, at=None)
def any_polygamma(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * polygamma(n + 1, x)


@derivative_of(special.multigammaln, samples=sample(2.7, rest=(3,)))
def multivariate_log_gamma(a: Array, d: int) -> Array:
    terms = special.gammaln(np.asarray(a)[..., None] - np.arange(d) / 2)
    return np.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi)


@elementwise(special.betaln, at=(0.7, 1.8))
def log_beta(d: Array, out: Array, a: Array, b: Array) -> Products:
    both = special.digamma(a + b)
    return d * (special.digamma(a) - both), d * (special.digamma(b) - both)


@elementwise(special.beta, at=(0.7, 1.8))
def beta(d: Array, out: Array, a: Array, b: Array) -> Products:
    return log_beta(d * out, out, a, b)


@elementwise(special.poch, at=(0.7, 1.8))
def rising_factorial(d: Array, out: Array, z: Array, m: Array) -> Products:
    top = special.digamma(z + m)
    return d * out * (top - special.digamma(z)), d * out * top


@elementwise(special.binom, at=(4.7, 1.8))
def binomial(d: Array, out: Array, n: Array, k: Array) -> Products:
    rest = special.digamma(n - k + 1)
    return d * out * (special.digamma(n + 1) - rest), d * out * (rest - special.digamma(k + 1))


@elementwise(special.erfcx, at=(0.3,))
def erfcx(d: Array, out: Array, x: Array) -> Products:
    """Far out the two terms of the slope cancel, and the asymptotic series takes over."""
    far = (np.real(x) > 0) & (np.abs(x) > 100)
    u = 1 / _only(far, x) ** 2
    series = -u * (1 - u * (1.5 - u * (3.75 - u * 13.125))) / _ROOT_PI
    return (d * np.where(far, series, 2 * x * out - 2 / _ROOT_PI),)


@elementwise(special.erfi, at=(0.3,))
def erfi(d: Array, out: Array, x: Array) -> Products:
    return (d * (2 / _ROOT_PI) * np.exp(x * x),)


@elementwise(special.erfinv, at=(0.3,))
def erfinv(d: Array, out: Array, y: Array) -> Products:
    return (d * (_ROOT_PI / 2) * np.exp(out * out),)


@elementwise(special.erfcinv, at=(0.3,))
def erfcinv(d: Array, out: Array, y: Array) -> Products:
    return (d * (-_ROOT_PI / 2) * np.exp(out * out),)


@elementwise(special.wofz, at=(0.3 + 0.8j,))
def faddeeva(d: Array, out: Array, z: Array) -> Products:
    return (d * 1j * -erfcx(1, out, -1j * z)[0],)


@elementwise(special.dawsn, at=(0.3,))
def dawson(d: Array, out: Array, x: Array) -> Products:
    return (d * (1 - 2 * x * out),)


@derivative_of(special.voigt_profile, samples=sample((3,), 0.8, 0.4))
def voigt_profile(x: Array, sigma: Array, gamma: Array, /) -> Array:
    width = np.multiply(sigma, math.sqrt(2))
    return np.real(special.wofz((np.asarray(x) + 1j * np.asarray(gamma)) / width)) / (width * _ROOT_PI)


@elementwise(special.ndtr, at=(0.3,), selects=True)
def normal_distribution(d: Array, out: Array, x: Array) -> Products:
    return (d * np.exp(-0.5 * x * x) / _ROOT_TAU,)


def _normal_hazard(x: Array) -> Array:
    """The density over the distribution function, which both underflow in the left tail."""
    right = np.real(x) > 0
    upper = _only(right, x)
    in_tail = (2 / _ROOT_TAU) / special.erfcx(_unless(right, x) / -math.sqrt(2))
    return np.where(right, np.exp(-0.5 * upper * upper) / (_ROOT_TAU * special.ndtr(upper)), in_tail)


@elementwise(special.log_ndtr, at=(-40.0,))
@elementwise(special.log_ndtr, at=(0.3,))
def log_normal_distribution(d: Array, out: Array, x: Array) -> Products:
    return (d * _normal_hazard(x),)


@elementwise(special.ndtri, at=(0.3,))
def normal_quantile(d: Array, out: Array, p: Array) -> Products:
    return (d * _ROOT_TAU * np.exp(0.5 * out * out),)


@elementwise(special.ndtri_exp, at=(-0.3,))
def normal_quantile_of_log(d: Array, out: Array, y: Array) -> Products:
    return (d / _normal_hazard(out),)


@elementwise(special.owens_t, at=(0.3, 0.8))
def owens_t(d: Array, out: Array, h: Array, a: Array) -> Products:
    in_h = np.exp(-0.5 * h * h) * special.erf(a * h / math.sqrt(2)) / (-2 * _ROOT_TAU)
    return d * in_h, d * np.exp(-0.5 * h * h * (1 + a * a)) / (math.tau * (1 + a * a))


@elementwise(special.expit, at=(0.3,))
def logistic(d: Array, out: Array, x: Array) -> Products:
    """`1 - out` would round to zero long before the slope does."""
    return (d * out * special.expit(-x),)


@elementwise(special.log_expit, at=(0.3,))
def log_logistic(d: Array, out: Array, x: Array) -> Products:
    return (d * special.expit(-x),)


@elementwise(special.logit, at=(0.3,))
def logit(d: Array, out: Array, p: Array) -> Products:
    return (np.divide(d, p * (1 - p)),)


if hasattr(special, "softplus"):

    @composite(special.softplus, samples=sample((3,)))
    def softplus(x: Array) -> Array:
        return np.logaddexp(0, x)


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, with 0 for 0 / 0."""
    return x / _unless((x == 0) & (y == 0), y)


@elementwise(special.xlogy, at=(0.3, 0.8), selects=True)
def xlogy(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * np.log(y), d * _ratio(x, y)


@elementwise(special.xlog1py, at=(0.3, 0.8), selects=True)
def xlog1py(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * np.log1p(y), d * _ratio(x, 1 + y)


@elementwise(special.entr, at=(0.3,))
def entropy(d: Array, out: Array, x: Array) -> Products:
    return (-d * (np.log(x) + 1),)


@elementwise(special.rel_entr, at=(0.3, 0.8), selects=True)
def relative_entropy(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * (np.log(_ratio(x, y)) + 1), -d * _ratio(x, y)


@elementwise(special.kl_div, at=(0.3, 0.8), selects=True)
def divergence(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * np.log(_ratio(x, y)), d * (1 - _ratio(x, y))


@elementwise(special.huber, at=(0.3, -0.8))
def huber(d: Array, out: Array, delta: Array, r: Array) -> Products:
    inner = np.abs(r) <= delta
    return d * np.where(inner, 0, np.abs(r) - delta), d * np.where(inner, r, delta * np.sign(r))


@elementwise(special.pseudo_huber, at=(0.3, -0.8))
def pseudo_huber(d: Array, out: Array, delta: Array, r: Array) -> Products:
    length = np.hypot(delta, r)
    excess = r * r / (length + delta)  # length - delta, without the cancellation
    return d * excess * excess / length, d * delta * r / length


def _exprel_slope(x: Array) -> Array:
    near = np.abs(x) < 0.01
    far = _unless(near, x)
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return np.where(near, series, (np.exp(far) - special.exprel(far)) / far)


@elementwise(special.exprel, at=(0.0,))
def exprel(d: Array, out: Array, x: Array) -> Products:
    return (d * _exprel_slope(x),)


def _box_cox_slopes(d: Array, log: Array, power: Array) -> Products:
    return d * np.exp((power - 1) * log), d * log * log * _exprel_slope(power * log)


@elementwise(special.boxcox, at=(0.3, 0.8))
def box_cox(d: Array, out: Array, x: Array, power: Array) -> Products:
    return _box_cox_slopes(d, np.log(x), power)


@elementwise(special.boxcox1p, at=(0.3, 0.0))
def box_cox_1p(d: Array, out: Array, x: Array, power: Array) -> Products:
    return _box_cox_slopes(d, np.log1p(x), power)


@elementwise(special.inv_boxcox, at=(0.3, 0.8))
def inverse_box_cox(d: Array, out: Array, y: Array, power: Array) -> Products:
    in_x, in_power = _box_cox_slopes(1, np.log(out), power)
    return d / in_x, -d * in_power / in_x


@elementwise(special.inv_boxcox1p, at=(0.3, 0.8))
def inverse_box_cox_1p(d: Array, out: Array, y: Array, power: Array) -> Products:
    return inverse_box_cox(d, out + 1, y, power)


@elementwise(special.exp10, at=(0.3,))
def exp10(d: Array, out: Array, x: Array) -> Products:
    return (d * math.log(10) * out,)


@elementwise(special.cosm1, at=(0.3,))
def cosm1(d: Array, out: Array, x: Array) -> Products:
    return (-d * np.sin(x),)


@elementwise(special.powm1, at=(0.3, 0.8))
def power_less_one(d: Array, out: Array, x: Array, y: Array) -> Products:
    return basic.power(d, out + 1, x, y)


def _shares(out: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """Each term's share of the sum; all are 0 when there is nothing to share."""
    return np.exp(a - with_axes(np.where(out == -np.inf, 0, out), axis, keepdims))


def _weighted(weights: Array, d: Array) -> Array:
    """A term of `-inf` may come with any tangent."""
    return weights * np.where(weights == 0, 0, d)


def _log_sum_tangent(d: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(_weighted(_shares(out, a, axis, keepdims), d), axis, keepdims=keepdims)


_AXES = [sample((2, 3)), sample((2, 3), axis=1)]


@general(special.logsumexp, tangent=_log_sum_tangent, samples=_AXES, shape=Shape.AXES, selects=True)
def log_sum(g: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Products:
    return (with_axes(g, axis, keepdims) * np.conjugate(_shares(out, a, axis, keepdims)),)


@derivative_of(special.logsumexp, samples=sample((2, 3), axis=0, b=np.array([1.0, -2.0, 0.5]), return_sign=True))
def weighted_log_sum(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    weights = np.asarray(1.0 if b is None else b)
    terms = np.asarray(a) + np.zeros(weights.shape)
    largest = np.max(np.where(weights == 0, -np.inf, np.real(held(terms))), axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    overflows = (weights == 0) & (np.real(terms) - shift > 700)
    total = np.sum(weights * np.exp(np.where(overflows, 0, terms - shift)), axis, keepdims=keepdims)
    size = np.abs(total) if return_sign else total
    result = np.log(_unless(size == 0, size)) + np.reshape(shift, np.shape(total))
    return (result, np.sign(total)) if return_sign else result


def _softmax_tangent(d: Array, out: Array, x: Array, axis: Any = None) -> Array:
    weighted = _weighted(out, d)
    return weighted - out * np.sum(weighted, axis, keepdims=True)


@general(special.softmax, tangent=_softmax_tangent, samples=_AXES, shape=Shape.AXES, selects=True)
def softmax(g: Array, out: Array, x: Array, axis: Any = None) -> Products:
    return (_softmax_tangent(g, np.conjugate(out), x, axis),)


def _log_softmax_tangent(d: Array, out: Array, x: Array, axis: Any = None) -> Array:
    return d - np.sum(_weighted(np.exp(out), d), axis, keepdims=True)


@general(special.log_softmax, tangent=_log_softmax_tangent, samples=_AXES, shape=Shape.AXES, selects=True)
def log_softmax(g: Array, out: Array, x: Array, axis: Any = None) -> Products:
    return (g - np.conjugate(np.exp(out)) * np.sum(g, axis, keepdims=True),)
