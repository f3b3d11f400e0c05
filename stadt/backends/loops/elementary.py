"""`exp`, `log` and `tanh` without branches or tables, so that a loop that uses them still vectorises.

`exp` and `log` are within 1 ulp and `tanh` within 3, and all give NumPy's zeros, infinities and NaNs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stadt.backends.loops.statements import Assign
from stadt.backends.loops.terms import FLOAT, INT32, INTEGER, SINGLE, Dtype, Expr, Num, Op, Var, binary, select, unary
from stadt.backends.loops.writer import Writer


@dataclass(frozen=True)
class _Format:
    integer: Dtype
    fraction_bits: int
    bias: int
    ln2_high: float  # short enough that its product with any exponent is exact
    ln2_low: float
    exp_degree: int
    log_terms: int


_FORMATS = {
    FLOAT: _Format(INTEGER, 52, 1023, 0.6931471803691238, 1.9082149292705877e-10, 12, 10),
    SINGLE: _Format(INT32, 23, 127, 0.693145751953125, 1.4286068203094173e-06, 7, 4),
}


def _multiply_add(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    return Op("multiply_add", a.dtype, a, a.like(b), a.like(c))


def _horner(w: Writer, x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = w.let(_multiply_add(total, x, coefficient))
    return total


def _polynomial(w: Writer, x: Expr, coefficients: Sequence[float]) -> Expr:
    """As two chains, of the even and of the odd powers, which the processor runs side by side."""
    square = w.let(x * x)
    return w.let(_multiply_add(_horner(w, square, coefficients[1::2]), x, _horner(w, square, coefficients[::2])))


def _exp_series(degree: int) -> list[float]:
    """`(exp(r) - 1 - r) / r**2` where `|r| <= ln(2) / 2`: its Taylor series, economised by Chebyshev polynomials."""
    reach, series = 0.35, [1 / math.factorial(n + 2) for n in range(degree + 6)]
    while (n := len(series) - 1) > degree:
        top = series.pop()
        for k in range(1, n // 2 + 1):
            series[n - 2 * k] -= top * (-reach * reach / 4) ** k * math.comb(n - k, k) * n / (n - k)
    return series


def _bits(x: Expr, dtype: Dtype) -> Expr:
    return Op("bits", dtype, x)


def _power_of_two(k: Expr, dtype: Dtype) -> Expr:
    form = _FORMATS[dtype]
    return _bits(binary("shl", k + form.bias, form.fraction_bits), dtype)


def _reduced(w: Writer, x: Expr) -> tuple[Expr, Expr]:
    """An integer k and a small p, with `exp(x) = 2**k * (1 + p)`."""
    form = _FORMATS[x.dtype]
    rounder = x.like(1.5 * 2**form.fraction_bits)  # adding it leaves the nearest integer in the low bits
    shifted = w.let(_multiply_add(x, 1 / math.log(2), rounder))
    whole = w.let(shifted - rounder)
    r = w.let(_multiply_add(whole, -form.ln2_low, w.let(_multiply_add(whole, -form.ln2_high, x))))
    first, *rest = _exp_series(form.exp_degree - 2)
    series = w.let(_multiply_add(_polynomial(w, r, rest), r, first))  # the largest term is rounded once
    k = binary("sub", _bits(shifted, form.integer), _bits(rounder, form.integer))
    return w.let(k), w.let(_multiply_add(w.let(r * r), series, r))


def _exp(w: Writer, x: Expr) -> Expr:
    form = _FORMATS[x.dtype]
    limit = x.like((form.bias + form.fraction_bits + 4) * math.log(2))
    capped = w.let(select(x > limit, limit, x))
    k, p = _reduced(w, w.let(select(capped < -limit.number, x.like(-limit.number), capped)))
    half = w.let(binary("shr", k, 1))  # two steps reach the subnormal numbers and infinity
    return (p + 1) * _power_of_two(half, x.dtype) * _power_of_two(binary("sub", k, half), x.dtype)


def _tanh(w: Writer, x: Expr) -> Expr:
    size = w.let(unary("abs", x))
    k, p = _reduced(w, w.let(select(size > 20, x.like(20), size) * 2))
    scale = w.let(_power_of_two(k, x.dtype))
    grown = w.let(_multiply_add(scale, p, scale - 1))
    return binary("copysign", grown / (grown + 2), x)


def _log(w: Writer, x: Expr) -> Expr:
    """With x = 2**k * (1 + f) and s = f / (2 + f), the logarithm of 1 + f is 2 artanh(s)."""
    form, dtype = _FORMATS[x.dtype], x.dtype
    is_subnormal = w.let(x < 2.0 ** (1 - form.bias))
    bits = w.let(_bits(select(is_subnormal, x * 2.0**form.fraction_bits, x), form.integer))
    exponent = w.let(
        binary("shr", binary("sub", bits, _bits(x.like(math.sqrt(0.5)), form.integer)), form.fraction_bits)
    )
    f = w.let(_bits(binary("sub", bits, binary("shl", exponent, form.fraction_bits)), dtype) - 1)
    narrow = exponent if form.integer == INT32 else Op("convert", INT32, exponent)
    k = w.let(Op("convert", dtype, narrow) - select(is_subnormal, Num(form.fraction_bits, dtype), 0))
    s = w.let(f / (f + 2))
    square, half = w.let(s * s), w.let(f * f * 0.5)
    rest = square * _polynomial(w, square, [2 / (2 * n + 3) for n in range(form.log_terms)])
    small = w.let(_multiply_add(s, half + rest, k * form.ln2_low))
    found = w.let(_multiply_add(k, form.ln2_high, f - (half - small)))
    edge = select(x.equals(0), x.like(-math.inf), select(x < 0, x.like(math.nan), x))
    return select((x > 0) & (x < math.inf), found, edge)


ELEMENTARY: dict[str, Callable[[Writer, Expr], Expr]] = {"vector_exp": _exp, "vector_log": _log, "vector_tanh": _tanh}


@functools.cache
def expanded(name: str, dtype: Dtype) -> tuple[Var, list[tuple[Var, Expr]], Expr]:
    """The function's parameter, the assignments that it makes, and its result."""
    writer, x = Writer(), Var(dtype)
    result = ELEMENTARY[name](writer, x)
    return x, [(step.target, step.value) for step in writer.scope.statements if isinstance(step, Assign)], result
