"""Incomplete gamma and beta functions, and others of the hypergeometric family."""

from __future__ import annotations

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products, elementwise, sample
from stadt.rules.scipy._fractions import beta_slope, gamma_slope, student_log_density, student_slope
from stadt.rules.scipy._limits import beta_density, gamma_density
from stadt.rules.scipy._parameters import in_last_argument
from stadt.rules.standard.deferred import derivative_of


def _inverse_slope(slope: Array, density: Array) -> Array:
    """Of a quantile in a shape. One at an end of the support stays there."""
    return -slope / np.where(slope == 0, 1, density)


@elementwise(special.gammainc, at=(1.5, 0.7))
def gammainc(d: Array, out: Array, a: Array, x: Array) -> Products:
    return d * gamma_slope(a, x), d * gamma_density(a, x)


@elementwise(special.gammaincc, at=(1.5, 3.7))
def gammaincc(d: Array, out: Array, a: Array, x: Array) -> Products:
    return gammainc(-d, out, a, x)


@elementwise(special.gammaincinv, at=(1.5, 0.7))
def gammaincinv(d: Array, out: Array, a: Array, y: Array) -> Products:
    density = gamma_density(a, out)
    return d * _inverse_slope(gamma_slope(a, out), density), d / density


@elementwise(special.gammainccinv, at=(1.5, 0.7))
def gammainccinv(d: Array, out: Array, a: Array, y: Array) -> Products:
    in_shape, in_level = gammaincinv(d, out, a, y)
    return in_shape, -in_level


@elementwise(special.chdtr, at=(3.0, 7.5))
def chdtr(d: Array, out: Array, df: Array, x: Array) -> Products:
    return gammainc(d * 0.5, out, df / 2, x / 2)


@elementwise(special.chdtrc, at=(3.0, 7.5))
def chdtrc(d: Array, out: Array, df: Array, x: Array) -> Products:
    return gammainc(d * -0.5, out, df / 2, x / 2)


@elementwise(special.chdtri, at=(3.0, 0.7))
def chdtri(d: Array, out: Array, df: Array, p: Array) -> Products:
    in_shape, in_level = gammaincinv(d, out / 2, df / 2, p)
    return in_shape, -2 * in_level


@elementwise(special.pdtr, at=(3.5, 0.7))
def poisson_distribution(d: Array, out: Array, k: Array, m: Array) -> Products:
    return None, -d * gamma_density(np.floor(k) + 1, m)


@elementwise(special.pdtrc, at=(3.5, 0.7))
def poisson_survival(d: Array, out: Array, k: Array, m: Array) -> Products:
    return None, d * gamma_density(np.floor(k) + 1, m)


@elementwise(special.betainc, at=(1.5, 2.5, 0.7))
def betainc(d: Array, out: Array, a: Array, b: Array, x: Array) -> Products:
    return d * beta_slope(a, b, x, in_first=True), d * beta_slope(a, b, x, in_first=False), d * beta_density(a, b, x)


@elementwise(special.betaincc, at=(1.5, 2.5, 0.2))
def betaincc(d: Array, out: Array, a: Array, b: Array, x: Array) -> Products:
    return betainc(-d, out, a, b, x)


@elementwise(special.betaincinv, at=(1.5, 2.5, 0.7))
def betaincinv(d: Array, out: Array, a: Array, b: Array, y: Array) -> Products:
    in_a, in_b, density = betainc(1.0, y, a, b, out)
    return d * _inverse_slope(in_a, density), d * _inverse_slope(in_b, density), d / density


@elementwise(special.betainccinv, at=(1.5, 2.5, 0.7))
def betainccinv(d: Array, out: Array, a: Array, b: Array, y: Array) -> Products:
    in_a, in_b, in_level = betaincinv(d, out, a, b, y)
    return in_a, in_b, -in_level


@derivative_of(special.fdtr, samples=sample(3.5, 4.5, 0.7))
def fisher_distribution(dfn: Array, dfd: Array, x: Array, /) -> Array:
    endless = np.isinf(x)
    scaled = np.multiply(dfn, np.where(endless, 1, x))
    return np.where(endless, 1, special.betainc(np.divide(dfn, 2), np.divide(dfd, 2), scaled / (scaled + dfd)))


@derivative_of(special.fdtrc, samples=sample(3.5, 4.5, 0.7))
def fisher_survival(dfn: Array, dfd: Array, x: Array, /) -> Array:
    endless = np.isinf(x)
    scaled = np.multiply(dfn, np.where(endless, 1, x))
    return np.where(endless, 0, special.betainc(np.divide(dfd, 2), np.divide(dfn, 2), dfd / (scaled + dfd)))


@elementwise(special.stdtr, at=(3.5, 0.7))
def stdtr(d: Array, out: Array, df: Array, t: Array) -> Products:
    return d * student_slope(df, t), d * np.exp(student_log_density(t, df))


@elementwise(special.stdtrit, at=(3.5, 0.97))
def stdtrit(d: Array, out: Array, df: Array, p: Array) -> Products:
    log_density = student_log_density(out, df)
    return d * _inverse_slope(student_slope(df, out), np.exp(log_density)), d * np.exp(-log_density)


@in_last_argument(special.hyp0f1, (1.5, 0.7), "parameter")
def hyp0f1(d: Array, out: Array, v: Array, z: Array) -> Products:
    return None, d * hyp0f1(v + 1, z) / v


@in_last_argument(special.hyp1f1, (1.5, 2.5, 0.7), "parameters")
def hyp1f1(d: Array, out: Array, a: Array, b: Array, x: Array) -> Products:
    return None, None, d * a * hyp1f1(a + 1, b + 1, x) / b


@in_last_argument(special.hyp2f1, (1.5, 0.5, 2.5, 0.3), "parameters")
def hyp2f1(d: Array, out: Array, a: Array, b: Array, c: Array, z: Array) -> Products:
    return None, None, None, d * a * b * hyp2f1(a + 1, b + 1, c + 1, z) / c


@elementwise(special.ellipk, at=(0.3,))
def ellipk(d: Array, out: Array, m: Array) -> Products:
    """The usual formula, in terms of both integrals, is 0 / 0 at 0."""
    return (d * (np.pi / 8) * hyp2f1(1.5, 1.5, 2.0, m),)


@elementwise(special.ellipe, at=(0.3,))
def ellipe(d: Array, out: Array, m: Array) -> Products:
    return (d * (-np.pi / 8) * hyp2f1(0.5, 1.5, 2.0, m),)
