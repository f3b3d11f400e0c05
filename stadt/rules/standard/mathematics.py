"""What `math`, `cmath` and the methods of Python's numbers add to the elementwise table."""

from __future__ import annotations

import cmath
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stadt.rules import levels
from stadt.rules.elementwise import is_python_number
from stadt.rules.kinds import SAMPLES, Array, Products, composite, constant, elementwise, linear, sample
from stadt.rules.references import OBSERVERS

constant(math.ulp, cmath.isclose)
# `as_integer_ratio` is left out on purpose: a Fraction made from it would look exact and have no derivative.
OBSERVERS.update(dict.fromkeys([float.hex, float.__repr__, float.__format__, complex.__format__], str))


def polygamma(n: Array, x: Array) -> Array:
    """The derivative of order `n + 1` of the logarithm of the gamma function."""
    from scipy import special  # not at the top, where it would slow down `import stadt`

    return special.polygamma(n, x)[()]


@elementwise(polygamma, at=None)
def _polygamma(d: Array, out: Array, n: Array, x: Array) -> Products:
    return None, d * polygamma(n + 1, x)


@elementwise(math.gamma, at=(-1.3,))
def gamma(d: Array, out: Array, x: Array) -> Products:
    return (d * out * polygamma(0, x),)


@elementwise(math.lgamma, at=(0.7,))
def log_gamma(d: Array, out: Array, x: Array) -> Products:
    return (d * polygamma(0, x),)


SAMPLES[math.ldexp] = (sample(0.7, rest=(3,)),)


@elementwise(math.ldexp, at=None)
def ldexp(d: Array, out: Array, x: Array, i: int) -> Products:
    return math.ldexp(d, i), None


@elementwise(math.nextafter, at=(0.7, 3.0))
def nextafter(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, None


def whole_part(x: float) -> float:
    return math.modf(x)[1]


def fractional_part(x: float) -> float:
    return math.modf(x)[0]


def binary_exponent(x: float) -> int:
    return math.frexp(x)[1]


constant(whole_part, switching=levels.TRUNCATION)
constant(binary_exponent)


@elementwise(fractional_part, at=None, switching=levels.TRUNCATION)
def _fractional_part(d: Array, out: Array, x: Array) -> Products:
    return (d,)


@composite(math.modf, samples=sample(-2.7))
def modf(x: float, /) -> tuple[float, float]:
    return fractional_part(x), whole_part(x)


@composite(math.frexp, samples=sample(-2.7))
def frexp(x: float, /) -> tuple[float, int]:
    exponent = binary_exponent(x)
    return math.ldexp(x, -exponent), exponent


def exact_sum(terms: Array) -> float:
    return math.fsum(terms)


@linear(exact_sum, samples=())
def _exact_sum(g: Array, terms: Array) -> Products:
    return (np.full(np.shape(terms), g),)


def _vector(items: Iterable[Any]) -> Array:
    if isinstance(items, np.ndarray) and items.ndim == 1:
        return items
    return np.array([math.ldexp(item, 0) for item in items])  # unlike `float`, this rejects a string


@composite(math.fsum, samples=[sample((3,)), sample([0.3, 2, 0.8])])
def fsum(items: Iterable[Any], /) -> float:
    return exact_sum(_vector(items))


@composite(math.dist, samples=sample((3,), [0.3, 2, 0.8]))
def dist(p: Iterable[Any], q: Iterable[Any], /) -> float:
    first, second = _vector(p), _vector(q)
    if len(first) != len(second):
        raise ValueError("both points must have the same number of dimensions")
    length = 0.0
    for position in range(len(first)):
        length = math.hypot(length, float(first[position]) - float(second[position]))
    return length


if sys.version_info >= (3, 12):

    @composite(math.sumprod, samples=sample((3,), [0.3, 2, 0.8]))
    def sumprod(p: Iterable[Any], q: Iterable[Any], /) -> Any:
        total = 0
        for a, b in zip(p, q, strict=True):
            total = total + a * b
        return total


if sys.version_info >= (3, 13):

    @elementwise(math.fma, at=(0.3, 0.8, -1.1))
    def fma(d: Array, out: Array, x: Array, y: Array, z: Array) -> Products:
        return d * y, d * x, d


@composite(cmath.phase, samples=sample(0.3 + 0.8j))
def phase(z: complex, /) -> float:
    return float(np.angle(complex(z)))


@composite(cmath.polar, samples=sample(0.3 + 0.8j))
def polar(z: complex, /) -> tuple[float, float]:
    return abs(complex(z)), cmath.phase(z)


@composite(cmath.rect, samples=sample(0.3, 0.8))
def rect(r: float, phi: float, /) -> complex:
    return complex(float(r) * math.cos(phi), float(r) * math.sin(phi))


@composite(cmath.log, samples=sample(0.3 + 0.8j, 2.5))
def log_in_base(z: complex, base: complex, /) -> complex:
    return cmath.log(z) / cmath.log(base)


def _unary(function: Callable[[Any], Any], cls: type) -> Callable[..., Any]:
    def method(x: Any, /) -> Any:
        return function(cls(x))

    return method


def _binary(function: Callable[[Any, Any], Any], cls: type, reflected: bool) -> Callable[..., Any]:
    def method(x: Any, y: Any, /) -> Any:
        if not (isinstance(y, (float, cls)) or (is_python_number(y) and not isinstance(y, complex))):
            return NotImplemented
        return function(cls(y), cls(x)) if reflected else function(cls(x), cls(y))

    return method


def _declare_methods(cls: type, unary: str, binary: str) -> None:
    """Operators that are called by name, as in `map(x.__mul__, weights)`."""
    for name in unary.split():
        composite(getattr(cls, f"__{name}__"))(_unary(getattr(operator, name), cls))
    for name in binary.split():
        composite(getattr(cls, f"__{name}__"))(_binary(getattr(operator, name), cls, False))
        composite(getattr(cls, f"__r{name}__"))(_binary(getattr(operator, name), cls, True))


_declare_methods(float, "neg pos abs", "add sub mul truediv floordiv mod pow")
_declare_methods(complex, "neg pos abs", "add sub mul truediv pow")
composite(float.__float__)(_unary(operator.pos, float))
