"""CuPy's functions, which share the rules of their NumPy counterparts, and moves between the host and a GPU."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from stadt.rules.kinds import SAMPLES, Array, Memory, Products, Shape, can_have_rule, has_rule, linear, static
from stadt.rules.references import OBSERVERS
from stadt.runtime.devices import beside, is_array, is_on_gpu, new_on_device, runs_on_gpu, to_device, to_host

# CuPy's versions of these give an array on the GPU whatever they are given.
CREATORS = """
    zeros ones empty full eye identity tri arange linspace logspace array indices hanning hamming blackman bartlett
    zeros_like ones_like empty_like full_like
""".split()  # noqa: SIM905
CONVERTERS = ("asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
_SCIPY = ("special", "linalg", "fft", "signal", "ndimage", "spatial.distance")
_NUMPY = ("", ".linalg", ".fft", ".lib.stride_tricks")

static(is_array)
OBSERVERS.update({runs_on_gpu: type(None), is_on_gpu: bool})


@linear(to_device, to_host, samples=(), shape=Shape.AXES, memory=Memory.EITHER)
@linear(new_on_device, samples=(), shape=Shape.AXES)
def moved(g: Array, value: Array) -> Products:
    """A cotangent goes back to where its value was."""
    return (beside(g, value),)


@linear(beside, samples=(), shape=Shape.AXES, memory=Memory.EITHER)
def moved_beside(g: Array, value: Array, other: Array) -> Products:
    return (beside(g, value),)


def _as_numpy(a: Array) -> Array:
    return to_host(np.asarray(a))


def _scatter_add(a: Array, slices: Any, value: Array) -> None:
    np.add.at(a, slices, value)


def _pairs(modules: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    cupy = sys.modules["cupy"]
    yield from ((cupy.ndarray, np.ndarray), (cupy.ufunc, np.ufunc))
    for module in filter(None, modules):
        name = module.__name__.replace("cupyx.", "", 1).replace("cupy", "numpy", 1)
        yield module, importlib.import_module(name)


@functools.lru_cache(maxsize=1)
def _counterparts(modules: tuple[Any, ...]) -> dict[Any, Any]:
    from stadt.rules import load_library_rules

    pairs, cupy = list(_pairs(modules)), sys.modules["cupy"]
    load_library_rules()
    found: dict[Any, Any] = {cupy.asnumpy: _as_numpy, cupy.ndarray.get: _as_numpy}
    found |= {sys.modules["cupyx"].scatter_add: _scatter_add} if "cupyx" in sys.modules else {}
    for theirs, ours in pairs:
        # Through `vars` of a module, since asking for a lazy or deprecated name would import or warn.
        members = [(name, getattr(theirs, name, None)) for name in dir(theirs)] if isinstance(theirs, type) else None
        for name, function in members or list(vars(theirs).items()):
            counterpart = getattr(ours, name, None) if members else vars(ours).get(name)
            is_covered = (
                callable(counterpart)
                and can_have_rule(counterpart)
                and (has_rule(counterpart) or counterpart in SAMPLES)
            )
            if is_covered and function is not counterpart and callable(function) and can_have_rule(function):
                found.setdefault(function, counterpart)
    return found | {cupy.ndarray.__setitem__: operator.setitem}


def counterpart_of(function: Any) -> Any:
    """What stands for one of CuPy's functions while compiling, or None."""
    if sys.modules.get("cupy") is None or not can_have_rule(function):
        return None
    names = [*(f"cupy{part}" for part in _NUMPY), *(f"cupyx.scipy.{part}" for part in _SCIPY)]
    return _counterparts(tuple(map(sys.modules.get, names))).get(function)
