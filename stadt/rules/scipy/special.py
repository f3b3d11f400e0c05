"""`scipy.special`: the gamma, beta, error, logistic and entropy families."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from stadt.rules import elementwise as basic
from stadt.rules.kinds import SAMPLES, Array, Products, Shape, composite, constant, elementwise, sample
from stadt.rules.scipy import _bessel, _elliptic, _incomplete, _integrals, _log_sums, _orthogonal  # noqa: F401
from stadt.rules.scipy._limits import real_part
from stadt.rules.standard.deferred import derivative_of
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
    left = real_part(x) < 0.5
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
    """It is smooth at the poles of `gamma(a + b)`, where digamma is reflected."""
    at_pole = (out == 0) & (a + b <= 0)
    mirror = _only(at_pole, 1 - a - b)
    gammas = special.gamma(_only(at_pole, a)) * special.gamma(_only(at_pole, b)) * special.gamma(mirror)
    residue = np.where(at_pole, gammas * np.cos(np.pi * (a + b)), 0)
    both = special.digamma(np.where(at_pole, mirror, a + b))
    return d * (out * (special.digamma(a) - both) + residue), d * (out * (special.digamma(b) - both) + residue)


def _is_whole(x: Array) -> Array:
    return x == np.floor(x)


@elementwise(special.poch, at=(0.7, 1.8))
def rising_factorial(d: Array, out: Array, z: Array, m: Array) -> Products:
    """At a pole of `gamma(z)` digamma is reflected, and the cotangent meets a zero or cancels."""
    crosses = (z <= 0) & (z + m > 0)
    cancels = (z <= 0) & (z + m <= 0) & _is_whole(z) & _is_whole(m)
    top, bottom = np.where(cancels, 1 - z - m, z + m), np.where(crosses | cancels, 1 - z, z)
    mirrored = special.digamma(top) - special.digamma(bottom)
    residue = special.gamma(_only(crosses, z + m)) * special.gamma(_only(crosses, 1 - z)) * np.cos(np.pi * z)
    return d * (out * mirrored + np.where(crosses, residue, 0)), d * out * special.digamma(z + m)


def _times_digamma(out: Array, n: Array, x: Array) -> Array:
    """A binomial coefficient with `gamma(x)` below, times `digamma(x)`, whose poles meet its zeros."""
    left = (x <= 0) & (n > -1)
    residue = special.beta(_only(left, n + 1), _only(left, 1 - x)) * np.cos(np.pi * x)
    return out * special.digamma(np.where(left, 1 - x, x)) - np.where(left, residue, 0)


@elementwise(special.binom, at=(4.7, 1.8))
def binomial(d: Array, out: Array, n: Array, k: Array) -> Products:
    rest = _times_digamma(out, n, n - k + 1.0)
    return d * (out * special.digamma(n + 1) - rest), d * (rest - _times_digamma(out, n, k + 1.0))


_FAR = 12  # from here on, the series below is exact to rounding


def _asymptotic_slope(u: Array) -> Array:
    """The sum of `(2k - 1)!! u**k` from `k = 1`. It takes over far out, where the two terms of a slope cancel."""
    tail = 1 + 13 * u * (1 + 15 * u * (1 + 17 * u * (1 + 19 * u * (1 + 21 * u * (1 + 23 * u)))))
    return u * (1 + 3 * u * (1 + 5 * u * (1 + 7 * u * (1 + 9 * u * (1 + 11 * u * tail)))))


@elementwise(special.erfcx, at=(0.3,))
def erfcx(d: Array, out: Array, x: Array) -> Products:
    far = (real_part(x) >= 0) & (np.abs(x) > _FAR)
    series = _asymptotic_slope(-0.5 * (1 / _only(far, x)) ** 2)
    return (d * np.where(far, series * (2 / _ROOT_PI), 2 * _unless(far, x) * out - 2 / _ROOT_PI),)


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
    far = np.abs(np.real(x)) - np.abs(np.imag(x)) > _FAR
    return (d * np.where(far, -_asymptotic_slope(0.5 * (1 / _only(far, x)) ** 2), 1 - 2 * _unless(far, x) * out),)


@derivative_of(special.voigt_profile, samples=sample((3,), 0.8, 0.4))
def voigt_profile(x: Array, sigma: Array, gamma: Array, /) -> Array:
    """Far out, as everywhere when `sigma` is 0, it is a Lorentzian with corrections."""
    z, width = np.asarray(x) + 1j * np.asarray(gamma), np.multiply(sigma, math.sqrt(2))
    far = (np.abs(z) > _FAR * width) & (np.imag(z) > 0)
    wings = 1j * (1 + _asymptotic_slope(0.5 * (width / _only(far, z)) ** 2)) / (np.pi * _only(far, z))
    core = special.wofz(z / _unless(far, width)) / (_unless(far, width) * _ROOT_PI)
    return np.real(np.where(np.isinf(x), 0, np.where(far, wings, core)))


@elementwise(special.ndtr, at=(0.3,))
def normal_distribution(d: Array, out: Array, x: Array) -> Products:
    return (d * np.exp(-0.5 * x * x) / _ROOT_TAU,)


def _normal_hazard(x: Array) -> Array:
    """The density over the distribution function, which both underflow in the left tail."""
    right = real_part(x) > 0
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
        """No term overflows, and none cancels in a derivative."""
        right = np.greater(x, 0)
        falling = np.where(right, np.negative(x), x)
        return basic.with_value(np.where(right, x, 0) + np.log1p(np.exp(falling)), np.logaddexp(0, x))


@derivative_of(special.diric, samples=sample(np.array([0.0, 0.4, math.tau]), rest=(4,)))
def dirichlet_kernel(x: Array, n: Array) -> Array:
    """As a ratio of sinc functions about the nearest peak, where that of sines is 0 / 0."""
    peak = np.rint(np.divide(x, math.tau))
    turns = np.divide(x, math.tau) - peak
    return (1 - 2 * (peak * np.subtract(n, 1) % 2)) * np.sinc(np.multiply(n, turns)) / np.sinc(turns)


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
    near = np.abs(x) < 0.1
    u, far = np.where(near, x, 0), _unless(near, x)
    tail = 1 / 840 + u * (1 / 5760 + u * (1 / 45360 + u * (1 / 403200 + u / 3991680)))
    series = 1 / 2 + u * (1 / 3 + u * (1 / 8 + u * (1 / 30 + u * (1 / 144 + u * tail))))
    return np.where(near, series, (np.exp(far) - special.exprel(far)) / far)


@elementwise(special.exprel, at=(0.0,))
def exprel(d: Array, out: Array, x: Array) -> Products:
    return (d * _exprel_slope(x),)


def _slope_in_power(log: Array, power: Array) -> Array:
    """Of the Box-Cox transform, which is `-1 / power` where the power of a number vanishes."""
    vanishes = np.isinf(log) & (np.sign(log) * power < 0)
    finite = _unless(vanishes, log)
    return np.where(vanishes, 1 / _only(vanishes, power) ** 2, finite * finite * _exprel_slope(power * finite))


@elementwise(special.boxcox, at=(0.3, 0.8))
def box_cox(d: Array, out: Array, x: Array, power: Array) -> Products:
    return d * np.power(x, power - 1.0), d * _slope_in_power(np.log(x), power)


@elementwise(special.boxcox1p, at=(0.3, 0.0))
def box_cox_1p(d: Array, out: Array, x: Array, power: Array) -> Products:
    return d * np.power(1 + x, power - 1.0), d * _slope_in_power(np.log1p(x), power)


def _inverse_slopes(d: Array, x: Array, log: Array, power: Array) -> Products:
    in_y = d * np.power(x, 1.0 - power)
    return in_y, -in_y * _slope_in_power(np.where((x == 0) & (power <= 0), 0, log), power)


@elementwise(special.inv_boxcox, at=(0.3, 0.8))
def inverse_box_cox(d: Array, out: Array, y: Array, power: Array) -> Products:
    return _inverse_slopes(d, out, np.log(out), power)


@elementwise(special.inv_boxcox1p, at=(0.3, 0.8))
def inverse_box_cox_1p(d: Array, out: Array, y: Array, power: Array) -> Products:
    return _inverse_slopes(d, 1 + out, np.log1p(out), power)


@elementwise(special.exp10, at=(0.3,))
def exp10(d: Array, out: Array, x: Array) -> Products:
    return (d * math.log(10) * out,)


@elementwise(special.sindg, at=(20.0,))
def sine_of_degrees(d: Array, out: Array, x: Array) -> Products:
    return (d * (math.pi / 180) * special.cosdg(x),)


@elementwise(special.cosdg, at=(20.0,))
def cosine_of_degrees(d: Array, out: Array, x: Array) -> Products:
    return (d * (-math.pi / 180) * special.sindg(x),)


@elementwise(special.cosm1, at=(0.3,))
def cosm1(d: Array, out: Array, x: Array) -> Products:
    return (-d * np.sin(x),)


@elementwise(special.powm1, at=(0.3, 0.8))
def power_less_one(d: Array, out: Array, x: Array, y: Array) -> Products:
    return basic.power(d, out + 1, x, y)
