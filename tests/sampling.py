"""The sample calls of the rules, with real arguments."""

import copy
import types
import warnings

import numpy as np
import pytest

import stadt
from stadt.ops.record import op_for
from stadt.rules import catalogue
from stadt.rules.kinds import COMPOSITES, SAMPLES
from stadt.runtime.structure import flatten, unflatten

catalogue.entries()  # loads the rules for SciPy
# With complex numbers, stadt refuses the first three and last two. The rest have a part or order that is arbitrary.
REAL_ONLY = {"ive", "jve", "yve", "svd", "qr", "unique_values", "boxcox_llf", "yeojohnson_llf"}


def realise(spec, rng):
    if isinstance(spec, list):
        return [realise(part, rng) for part in spec]
    return rng.uniform(0.2, 0.9, spec) if isinstance(spec, tuple) else spec


def receiver_for(function, first):
    """The sample's first argument as something that has this method, or None if it cannot be."""
    owner = function.__objclass__
    if owner is np.ndarray:
        return np.asarray(first)
    if owner is np.generic:
        return np.asarray(first)[()] if np.ndim(first) == 0 else None
    return first if isinstance(first, owner) else None


def cases():
    """Each sample, and whether another name for the same rule has had it already."""
    seen = set()
    for function, samples in SAMPLES.items():
        for number, sample in enumerate(samples):
            arrays = realise(list(sample.arrays), np.random.default_rng(number))
            if isinstance(function, types.MethodDescriptorType) and not sample.before:
                arrays[0] = receiver_for(function, arrays[0])
            home = getattr(function, "__module__", None) or ""
            name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "object")
            if arrays[0] is not None:
                key = id(sample), op_for(function).rule, COMPOSITES.get(function), isinstance(function, np.ufunc)
                is_alias = key in seen and stadt.rules.has_rule(function)
                seen.add(key)
                yield pytest.param(function, tuple(arrays), sample, is_alias, id=f"{home}.{name}-{number}".lstrip("."))


def converted(arrays, convert):
    skeleton, parts, fixed = flatten(arrays)
    return unflatten(skeleton, [convert(part) for part in parts], fixed)


def in_single(part):
    return np.array(part, np.complex64 if np.iscomplexobj(part) else np.float32)[()]


def in_complex(part):
    return part + 0.1j * np.cos(5 * np.real(part))


def plain_value(program, arrays):
    """NaN unless the library itself accepts these arguments."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return program(copy.deepcopy(arrays))
        except (TypeError, ValueError, AttributeError, RuntimeError, Warning):
            return np.nan
