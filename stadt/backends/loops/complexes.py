"""Operations on complex numbers in terms of their parts, by the formulas that NumPy and Python use."""

from __future__ import annotations

from stadt.backends.loops.terms import COMPLEX, FLOAT, Expr, Num, Op, converted, select, unary

_WHOLE = ("real", "imag", "complex", "select", "rarely")  # these need no arithmetic


def real(z: Expr) -> Expr:
    return Op("real", FLOAT, z) if z.number is None else Num(z.number.real, FLOAT)


def imag(z: Expr) -> Expr:
    return Op("imag", FLOAT, z) if z.number is None else Num(z.number.imag, FLOAT)


def from_parts(x: Expr, y: Expr) -> Expr:
    return Op("complex", COMPLEX, x, y)


def is_complex_arithmetic(value: Op) -> bool:
    return value.name not in _WHOLE and any(part.dtype == COMPLEX for part in (value, *value.args))


def _quotient(z: Expr, w: Expr) -> Expr:
    """Smith's method, which overflows only where the result does. Dividing by 0 divides each part by it."""
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    is_wide = unary("abs", c) >= unary("abs", d)
    large, small = select(is_wide, c, d), select(is_wide, d, c)
    ratio = small / large
    scale = large + small * ratio
    x, y = select(is_wide, a + b * ratio, a * ratio + b), select(is_wide, b - a * ratio, b * ratio - a)
    return select(large.equals(0) & small.equals(0), from_parts(a / 0, b / 0), from_parts(x / scale, y / scale))


def in_parts(value: Op) -> Expr:
    """Its operands are used several times, so they should be variables."""
    z, w = value.args[0], value.args[min(1, len(value.args) - 1)]
    if z.dtype != COMPLEX:
        return from_parts(converted(z, FLOAT), Num(0, FLOAT))
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    if value.name == "multiply_add":
        return z * w + value.args[2]
    if value.name == "div":
        return _quotient(z, w)
    forms = {
        "add": from_parts(a + c, b + d),
        "sub": from_parts(a - c, b - d),
        "mul": from_parts(a * c - b * d, a * d + b * c),
        "neg": from_parts(-a, -b),
        "conjugate": from_parts(a, -b),
        "modulus": Op("libm_hypot", FLOAT, a, b),
        "eq": a.equals(c) & b.equals(d),
        "ne": a.differs(c) | b.differs(d),
    }
    return converted(a, value.dtype) if value.name == "convert" else forms[value.name]
