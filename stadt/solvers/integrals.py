"""`quad` and its kin, which integrate a function over fixed or nested ranges."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers import typed_integrals
from stadt.solvers.callbacks import typed_where_possible
from stadt.solvers.quadrature import Effort, checked, effort_for, first_use, integral


def _arguments(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _with_derivative(integrand: Any, a: Any, b: Any, points: Any, value: Array, error: Array) -> Array:
    return checked(lambda effort: integral(integrand, a, b, points, effort), effort_for(1), value, error)


@typed_where_possible(integrate.quad, typed_integrals.quad)
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    *,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    rest = _arguments(args)

    def integrand(x: float, state: Array) -> Any:
        return complex(func(x, *rest)) if complex_func else float(func(x, *rest))

    first_use(integrand, a, b)
    options = rest, full_output, epsabs, epsrel, limit, points
    value, error, *report = plainly(integrate.quad, func, a, b, *options, complex_func=complex_func)
    return _with_derivative(integrand, a, b, points, value, error), error, *report


@when_active(integrate.quad_vec)
def quad_vec(f: Any, a: Any, b: Any, *options: Any, args: Any = (), **named: Any) -> tuple[Any, ...]:
    rest, points = _arguments(args), options[6] if len(options) > 6 else named.get("points")

    def integrand(x: float, state: Array) -> Array:
        return np.array(f(x, *rest))

    first_use(integrand, a, b)
    value, error, *report = plainly(integrate.quad_vec, f, a, b, *options, args=args, **named)
    return _with_derivative(integrand, a, b, points, value, error), error, *report


def _iterated(func: Any, ranges: list[Any], opts: list[Any], args: tuple[Any, ...], effort: Effort) -> Array:
    """The last range is the outermost. Each range and each set of options may depend on the variables outside it."""
    low, high = ranges[-1](*args) if callable(ranges[-1]) else ranges[-1]
    options = opts[-1](*args) if callable(opts[-1]) else opts[-1]
    if options.get("weight") is not None:
        refuse("there is no derivative rule for nquad with a weight", "Multiply the integrand by the weight.")

    def integrand(x: float, state: Array) -> Array:
        return (
            float(func(x, *args))
            if len(ranges) == 1
            else _iterated(func, ranges[:-1], opts[:-1], (x, *args), effort)[0]
        )

    return integral(integrand, low, high, options.get("points"), effort)


def _first_use_within(func: Any, ranges: list[Any], args: tuple[Any, ...]) -> None:
    if not ranges:
        func(*args)
        return
    low, high = ranges[-1](*args) if callable(ranges[-1]) else ranges[-1]
    first_use(lambda x, state: _first_use_within(func, ranges[:-1], (x, *args)), low, high)


@when_active(integrate.nquad)
def nquad(func: Any, ranges: Any, args: Any = None, opts: Any = None, full_output: bool = False) -> tuple[Any, ...]:
    limits, rest = list(ranges), () if args is None else tuple(args)
    each = [opts or {}] * len(limits) if opts is None or isinstance(opts, dict) else list(opts)
    _first_use_within(func, limits, rest)
    value, error, *report = plainly(integrate.nquad, func, ranges, args, opts, full_output)
    effort = effort_for(len(limits))
    return checked(lambda effort: _iterated(func, limits, each, rest, effort), effort, value, error), error, *report
