"""Declares operations, each with one kind of rule, and the equivalents of other functions.

A rule is plain NumPy that goes through the front end like a user's code. Its signature says which
arguments it handles: a call that does not fit is refused if it meets an active number. Each carries
a sample call, which one test runs through every mode and back end.

Each function given to a primitive's declaration is an operation of its own. `op(f, g)` makes them spellings of one.
The `facts` are other fields of the records. Those given to `op` hold for that operation alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from stadt.ops.derivatives import Array as Array
from stadt.ops.derivatives import Constant as Constant
from stadt.ops.derivatives import Elementwise as Elementwise
from stadt.ops.derivatives import General as General
from stadt.ops.derivatives import Linear as Linear
from stadt.ops.derivatives import Memory as Memory
from stadt.ops.derivatives import Primitive as Primitive
from stadt.ops.derivatives import Products as Products
from stadt.ops.derivatives import Sample as Sample
from stadt.ops.derivatives import Shape as Shape
from stadt.ops.derivatives import Static as Static
from stadt.ops.derivatives import Write as Write
from stadt.ops.record import can_have_rule as can_have_rule
from stadt.ops.record import op as op
from stadt.ops.record import op_for
from stadt.ops.traits import Singularity

_F = TypeVar("_F", bound=Callable[..., Any])

# These belong to a spelling and not to its operation, since each spelling has its own signature.
COMPOSITES: dict[Any, Callable[..., Any]] = {}
DISPATCHED: dict[Any, Callable[..., Any]] = {}
SAMPLES: dict[Any, tuple[Sample, ...]] = {}
_SINGULARITIES: dict[Callable[..., Any], Any] = {}


def sample(*arrays: Any, before: tuple[Any, ...] = (), rest: tuple[Any, ...] = (), **keywords: Any) -> Sample:
    """The call `function(*before, *arrays, *rest, **keywords)`."""
    return Sample(arrays, rest, keywords, before)


def has_rule(function: Any) -> bool:
    return op_for(function).rule is not None or (can_have_rule(function) and function in COMPOSITES)


def _note_samples(functions: Iterable[Any], samples: Any) -> tuple[Sample, ...]:
    given = (samples,) if isinstance(samples, Sample) else tuple(samples)
    for function in functions:
        SAMPLES[function] = SAMPLES.get(function, ()) + given
    return given


def _primitive(
    functions: tuple[Any, ...], samples: Any, facts: dict[str, Any], make: Callable[[Any], Primitive]
) -> Callable[[_F], _F]:
    def register(rule: _F) -> _F:
        for function in functions:
            record = op(function, rule=make(rule), **facts)
            record.samples += _note_samples(record.spellings, samples)
        return rule

    return register


def _equivalent(table: dict[Any, Any], functions: tuple[Any, ...], samples: Any) -> Callable[[_F], _F]:
    def register(rule: _F) -> _F:
        table.update(dict.fromkeys(functions, rule))
        _note_samples(functions, samples)
        return rule

    return register


def elementwise(*functions: Any, at: tuple[Any, ...] | None, selects: bool = False, **facts: Any) -> Callable[[_F], _F]:
    """`at` is a point where the function is smooth. A rule that is used again brings its `singularity` with it."""

    def register(rule: _F) -> _F:
        known = {"singularity": _SINGULARITIES.setdefault(rule, facts.get("singularity", Singularity.UNKNOWN))} | facts
        return _primitive(functions, Sample(at) if at else (), known, lambda rule: Elementwise(rule, selects))(rule)

    return register


def linear(
    *functions: Any,
    samples: Any,
    operands: int | None = 1,
    shape: Shape = Shape.RANK,
    memory: Memory = Memory.NEW,
    mixes: bool = False,
    **facts: Any,
) -> Callable[[_F], _F]:
    return _primitive(functions, samples, facts, lambda rule: Linear(rule, operands, shape, memory, mixes))


def general(
    *functions: Any,
    tangent: Callable[..., Array],
    samples: Any,
    operands: int = 1,
    shape: Shape = Shape.RANK,
    selects: bool = False,
    saturates: bool = False,
    **facts: Any,
) -> Callable[[_F], _F]:
    """Decorates the pullback."""
    return _primitive(
        functions, samples, facts, lambda rule: General(tangent, rule, operands, shape, selects, saturates)
    )


def write(*functions: Any, overwrites: bool = False, **facts: Any) -> Callable[[_F], _F]:
    return _primitive(functions, (), facts, lambda rule: Write(rule, overwrites))


def composite(*functions: Any, samples: Any = ()) -> Callable[[_F], _F]:
    """An equivalent in simpler functions. It returns NotImplemented, before any effect, for what it cannot do.

    A function may have a primitive rule too, which then takes the calls that fit it.
    """
    return _equivalent(COMPOSITES, functions, samples)


def when_dispatched(*functions: Any) -> Callable[[_F], _F]:
    """A composite that comes before the other rules, in a dispatched call or one on a trimmed array."""
    return _equivalent(DISPATCHED, functions, ())


def constant(*functions: Any, shape: Shape = Shape.RANK, reads_values: bool = True, **facts: Any) -> None:
    for function in functions:
        op(function, rule=Constant(shape, reads_values), **facts)


def static(*functions: Any) -> None:
    for function in functions:
        op(function, rule=Static())


def with_method(function: Any) -> tuple[Any, ...]:
    """A NumPy function, and the methods of arrays and scalars that have its name."""
    methods = (getattr(cls, function.__name__, None) for cls in (np.ndarray, np.generic))
    return function, *filter(callable, methods)


def from_source(*functions: Any, samples: Any) -> None:
    """A library's Python that is known to compile as it is. This declares no rule, only samples to prove it."""
    SAMPLES.update(dict.fromkeys(functions, (samples,) if isinstance(samples, Sample) else tuple(samples)))
