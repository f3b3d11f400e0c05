"""Runs the sample call of every rule through both modes, at first and second order."""

import importlib
import types

import numpy as np
import pytest
from checking import check

from stadt import rules
from stadt.rules.kinds import SAMPLES

for library in list(rules._WAITING.values()):
    importlib.import_module(library)
rules.load_library_rules()


def realise(spec, rng):
    if isinstance(spec, list):
        return [realise(part, rng) for part in spec]
    return rng.uniform(0.2, 0.9, spec) if isinstance(spec, tuple) else spec


def score(result):
    """A curved function of every number in `result`, which depends on where each one is."""
    if isinstance(result, (tuple, list)):
        total = 0.0
        for position in range(len(result)):
            total = total + (position + 1) * score(result[position])
        return total
    flat = np.ravel(result)
    return np.sum(np.sin(0.3 * np.real(flat) + 0.2 * np.imag(flat) + np.arange(flat.size)))


def receiver_for(function, first):
    """The sample's first argument as something that has this method, or None if it cannot be."""
    owner = function.__objclass__
    if owner is np.ndarray:
        return np.asarray(first)
    if owner is np.generic:
        return np.asarray(first)[()] if np.ndim(first) == 0 else None
    return first if isinstance(first, owner) else None


def cases():
    for function, samples in SAMPLES.items():
        for number, sample in enumerate(samples):
            arrays = realise(list(sample.arrays), np.random.default_rng(number))
            if isinstance(function, types.MethodDescriptorType) and not sample.before:
                arrays[0] = receiver_for(function, arrays[0])
            home = getattr(function, "__module__", None) or ""
            name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "object")
            if arrays[0] is not None:
                yield pytest.param(function, arrays, sample, id=f"{home}.{name}-{number}".lstrip("."))


@pytest.mark.parametrize(("function", "arrays", "sample"), list(cases()))
def test_sample(function, arrays, sample):
    def program(arrays):
        result = function(*sample.before, *arrays, *sample.rest, **sample.keywords)
        return score(arrays[0] if result is None else result)

    check(program, tuple(arrays))
