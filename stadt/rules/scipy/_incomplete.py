"""Incomplete gamma and beta functions, and others of the hypergeometric family."""

from __future__ import annotations

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, Products, elementwise, sample
from stadt.rules.scipy._fractions import beta_tails, chi_square_tails, gamma_tails, student_log_density, student_tails
from stadt.rules.scipy._limits import beta_density, gamma_density
from stadt.rules.scipy._parameters import in_every_argument, in_last_argument
from stadt.rules.standard.deferred import derivative_of


@in_every_argument(special.gammainc, (1.5, 0.7), gamma_tails, 0)
def gammainc(d: Array, out: Array, a: Array, x: Array) -> Products:
    return None, d * gamma_density(a, x)


@in_every_argument(special.gammaincc, (1.5, 0.7), gamma_tails, 1)
def gammaincc(d: Array, out: Array, a: Array, x: Array) -> Products:
    return None, -d * gamma_density(a, x)


@in_last_argument(special.gammaincinv, (1.5, 0.7), "shape")
def gammaincinv(d: Array, out: Array, a: Array, y: Array) -> Products:
    return None, d / gamma_density(a, out)


@in_last_argument(special.gammainccinv, (1.5, 0.7), "shape")
def gammainccinv(d: Array, out: Array, a: Array, y: Array) -> Products:
    return None, -d / gamma_density(a, out)


@in_every_argument(special.chdtr, (3.0, 7.5), chi_square_tails, 0)
def chdtr(d: Array, out: Array, df: Array, x: Array) -> Products:
    return None, d * 0.5 * gamma_density(df / 2, x / 2)


@in_every_argument(special.chdtrc, (3.0, 7.5), chi_square_tails, 1)
def chdtrc(d: Array, out: Array, df: Array, x: Array) -> Products:
    return None, d * -0.5 * gamma_density(df / 2, x / 2)


@elementwise(special.pdtr, at=(3.5, 0.7))
def poisson_distribution(d: Array, out: Array, k: Array, m: Array) -> Products:
    return None, -d * gamma_density(np.floor(k) + 1, m)


@elementwise(special.pdtrc, at=(3.5, 0.7))
def poisson_survival(d: Array, out: Array, k: Array, m: Array) -> Products:
    return None, d * gamma_density(np.floor(k) + 1, m)


@in_every_argument(special.betainc, (1.5, 2.5, 0.7), beta_tails, 0)
def betainc(d: Array, out: Array, a: Array, b: Array, x: Array) -> Products:
    return None, None, d * beta_density(a, b, x)


@in_every_argument(special.betaincc, (1.5, 2.5, 0.7), beta_tails, 1)
def betaincc(d: Array, out: Array, a: Array, b: Array, x: Array) -> Products:
    return None, None, -d * beta_density(a, b, x)


@in_last_argument(special.betaincinv, (1.5, 2.5, 0.7), "shapes")
def betaincinv(d: Array, out: Array, a: Array, b: Array, y: Array) -> Products:
    return None, None, d / beta_density(a, b, out)


@in_last_argument(special.betainccinv, (1.5, 2.5, 0.7), "shapes")
def betainccinv(d: Array, out: Array, a: Array, b: Array, y: Array) -> Products:
    return None, None, -d / beta_density(a, b, out)


@in_last_argument(special.chdtri, (3.0, 0.7), "degrees of freedom")
def chdtri(d: Array, out: Array, df: Array, p: Array) -> Products:
    return None, -2 * d / gamma_density(df / 2, out / 2)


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


@in_every_argument(special.stdtr, (3.5, 0.7), student_tails, 0)
def stdtr(d: Array, out: Array, df: Array, t: Array) -> Products:
    return None, d * np.exp(student_log_density(t, df))


@in_last_argument(special.stdtrit, (3.5, 0.7), "degrees of freedom")
def stdtrit(d: Array, out: Array, df: Array, p: Array) -> Products:
    return None, d * np.exp(-student_log_density(out, df))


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
