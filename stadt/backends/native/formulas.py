"""The elementwise operations that kernels compute themselves, a line for each.

Any other ufunc with an elementwise rule needs no line: it runs through its own C loop.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.loops.complexes import imag, real
from stadt.backends.loops.terms import FLOAT, Expr, Op, binary, select, unary
from stadt.backends.native import families
from stadt.backends.native.elementwise import ELEMENTWISE
from stadt.backends.native.families import arithmetic, bitwise, comparison, conversion, floating, library, predicate
from stadt.backends.native.registry import Formula, add_lowering
from stadt.backends.native.scalars import is_finite
from stadt.rules.constants import real_sign
from stadt.rules.elementwise import with_value
from stadt.rules.linalg.ties import quotient
from stadt.rules.reductions import root_with_flat_zero
from stadt.runtime.shadows import cast, if_used, snapshot
from stadt.runtime.slopes import tanh_slope

# Named alike in C, NumPy and `math`.
_GROWTHS = ("cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh")


def _computes(formula: Formula, *functions: Any, **facts: Any) -> None:
    add_lowering(replace(ELEMENTWISE, formula=replace(formula, **facts)), *functions)


def _exact(name: str) -> Formula:
    return floating(partial(unary, name))


def _modulus(z: Expr) -> Expr:
    return Op("modulus", FLOAT, z)


def _sign(x: Expr) -> Expr:
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x.equals(0), x.like(0), x)))


_conjugate: Callable[[Expr], Expr] = partial(unary, "conjugate")

_computes(arithmetic(operator.add), operator.add, np.add, takes_complex=True)
_computes(arithmetic(operator.sub), operator.sub, np.subtract, takes_complex=True)
_computes(families.PRODUCT, operator.mul, np.multiply, takes_complex=True)
_computes(arithmetic(operator.truediv), operator.truediv, np.divide, takes_complex=True, cost=2)
_computes(arithmetic(operator.neg), operator.neg, np.negative, takes_complex=True)
_computes(arithmetic(lambda x: x), operator.pos, np.positive, takes_complex=True)
_computes(arithmetic(lambda x: binary("mul", x, x)), np.square, takes_complex=True)
_computes(arithmetic(lambda x: x), np.conjugate, of_complex=_conjugate)
_computes(arithmetic(partial(unary, "abs")), abs, np.absolute, of_complex=_modulus)
_computes(arithmetic(lambda x, y: select((x > y) | x.differs(x), x, y)), np.maximum)
_computes(arithmetic(lambda x, y: select((x < y) | x.differs(x), x, y)), np.minimum)
_computes(arithmetic(lambda x, y: select((x > y) | y.differs(y), x, y)), np.fmax)
_computes(arithmetic(lambda x, y: select((x < y) | y.differs(y), x, y)), np.fmin)
_computes(arithmetic(_sign), real_sign)
_computes(families.POWER, operator.pow, ufunc=np.power)
_computes(families.POWER, np.power)
_computes(families.QUOTIENT, operator.floordiv, ufunc=np.floor_divide)
_computes(families.QUOTIENT, np.floor_divide)
_computes(families.REMAINDER, operator.mod, ufunc=np.remainder)
_computes(families.REMAINDER, np.remainder)

_computes(_exact("sqrt"), np.sqrt, cost=2)
_computes(_exact("sqrt"), math.sqrt, raises=True)
_computes(_exact("sqrt"), root_with_flat_zero)
_computes(_exact("abs"), np.fabs, math.fabs)
_computes(_exact("floor"), np.floor)
_computes(_exact("ceil"), np.ceil)
_computes(_exact("trunc"), np.trunc)
_computes(_exact("rint"), np.rint, np.round)
_computes(floating(partial(binary, "copysign"), operands=2), np.copysign, math.copysign)
_computes(floating(lambda x: x * (math.pi / 180)), np.deg2rad, math.radians)
_computes(floating(lambda x: x * (180 / math.pi)), np.rad2deg, math.degrees)
_computes(floating(lambda x: x.like(1) / x), np.reciprocal, cost=2)
_computes(floating(lambda _, x: x, operands=2), with_value)
_computes(floating(lambda x, y: select(x.equals(0), x.like(0), x / y), operands=2), quotient, cost=2)

for _name in (*_GROWTHS, *_ANGLES):
    _computes(library(_name, is_vectorised=_name in ("exp", "log", "tanh")), getattr(np, _name))
    if hasattr(math, _name):
        _computes(library(_name), getattr(math, _name), raises=_name not in ("tanh", "atan", "asinh"))
_computes(library("hypot", operands=2), np.hypot, math.hypot)
_computes(library("atan2", operands=2), np.arctan2, math.atan2)
_computes(library("fmod", operands=2), np.fmod)
_computes(library("fmod", operands=2), math.fmod, raises=True)
_computes(library("pow", operands=2), math.pow, raises=True)
_computes(library("erf"), math.erf)
_computes(library("erfc"), math.erfc)
_computes(library("lgamma"), math.lgamma, raises=True)
_computes(library("tgamma"), math.gamma, raises=True)
_computes(families.TANH_SLOPE, tanh_slope)

_computes(comparison("lt"), operator.lt, np.less)
_computes(comparison("le"), operator.le, np.less_equal)
_computes(comparison("gt"), operator.gt, np.greater)
_computes(comparison("ge"), operator.ge, np.greater_equal)
_computes(comparison("eq"), operator.eq, np.equal, takes_complex=True)
_computes(comparison("ne"), operator.ne, np.not_equal, takes_complex=True)
_computes(bitwise(operator.and_), operator.and_, np.logical_and, np.bitwise_and)
_computes(bitwise(operator.or_), operator.or_, np.logical_or, np.bitwise_or)
_computes(bitwise(partial(binary, "xor")), operator.xor, np.logical_xor, np.bitwise_xor)
_computes(families.negation(takes_axes=True), operator.invert, np.logical_not, np.invert)
_computes(families.negation(takes_axes=False), operator.not_)
_computes(predicate(lambda x: x.differs(x)), np.isnan, of_complex=lambda z: z.differs(z))
_computes(predicate(lambda x: x.differs(x)), math.isnan)
_computes(predicate(lambda x: unary("abs", x).equals(math.inf)), np.isinf, math.isinf)
_computes(predicate(is_finite), np.isfinite, math.isfinite)
_computes(families.SELECTION, np.where, takes_complex=True)
_computes(families.MASKED_PRODUCT, if_used, takes_complex=True)

_computes(families.rounding("trunc"), int, math.trunc)
_computes(families.rounding("floor"), math.floor)
_computes(families.rounding("ceil"), math.ceil)
_computes(families.rounding("rint"), round)
_computes(
    conversion(), float, np.float64, np.float32, np.complex128, operator.index, np.ndarray.astype, np.generic.item
)
_computes(conversion(makes_real=True), bool, cast)
_computes(conversion(), snapshot, np.array, copies_any_dtype=True)
_computes(conversion(options=0), np.generic.copy, copies_any_dtype=True)
_computes(conversion(only=("C", "K")), np.copy, copies_any_dtype=True)
_computes(conversion(only=("C",)), np.ndarray.copy, copies_any_dtype=True)

_computes(families.ONLY_COMPLEX, complex.conjugate, of_complex=_conjugate)
_computes(families.ONLY_COMPLEX, cmath.isnan, of_complex=lambda z: z.differs(z))
_computes(families.ONLY_COMPLEX, np.angle, of_complex=lambda z: Op("libm_atan2", FLOAT, imag(z), real(z)))
_computes(families.ONLY_COMPLEX, np.real, of_complex=real)
_computes(families.ONLY_COMPLEX, np.imag, of_complex=imag)
for _name in ("exp", "log", "sqrt", "sin", "cos", "sinh", "cosh", "tanh"):
    _computes(families.ONLY_COMPLEX, getattr(cmath, _name), ufunc=getattr(np, _name), raises=True)
