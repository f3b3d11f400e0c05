"""Random draws whose results have a known type. Each only advances its generator, so it counts as an observer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState)
# What each of these makes of a seed that is an integer or None.
SEEDED: dict[Any, type] = {np.random.default_rng: np.random.Generator, np.random.RandomState: np.random.RandomState}


@dataclass(frozen=True)
class Draw:
    parameters: dict[str, Any]  # those before `size`, each with a valid value
    options: tuple[str, ...] = ()  # those after it that do not change the type
    takes_lengths: bool = False  # as separate arguments, in place of `size`


_LOCATED = Draw({"loc": 0.0, "scale": 1.0})
DRAWS: dict[str, Draw] = {
    **dict.fromkeys(
        ["random", "random_sample", "standard_normal", "standard_exponential", "standard_cauchy"], Draw({})
    ),
    **dict.fromkeys(["rand", "randn"], Draw({}, takes_lengths=True)),
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], _LOCATED),
    **dict.fromkeys(["exponential", "rayleigh"], Draw({"scale": 1.0})),
    **dict.fromkeys(["standard_t", "chisquare"], Draw({"df": 1.0})),
    "uniform": Draw({"low": 0.0, "high": 1.0}),
    "lognormal": Draw({"mean": 0.0, "sigma": 1.0}),
    "beta": Draw({"a": 1.0, "b": 1.0}),
    "gamma": Draw({"shape": 1.0, "scale": 1.0}),
    "standard_gamma": Draw({"shape": 1.0}),
    "integers": Draw({"low": 0, "high": 2}, ("endpoint",)),
    "randint": Draw({"low": 0, "high": 2}),
    "poisson": Draw({"lam": 1.0}),
    "binomial": Draw({"n": 1, "p": 0.5}),
    "choice": Draw({"a": 2}, ("replace", "p")),
}
FROM_POPULATION = ("choice", "permutation")  # these have a known type if the population is given by its size


METHODS = frozenset(
    getattr(cls, name) for cls in GENERATORS for name in (*DRAWS, *FROM_POPULATION) if hasattr(cls, name)
)


def sample_of(cls: type, name: str, size: Any) -> Any:
    """A draw from a generator that nobody else has."""
    scratch = next(make for make, made in SEEDED.items() if made is cls)(0)
    draw = DRAWS[name]
    lengths = (size or ()) if draw.takes_lengths else (size,)
    return getattr(scratch, name)(*draw.parameters.values(), *lengths)
