"""Checks a program's derivatives on CuPy's arrays against those on NumPy's."""

import copy

import numpy as np
import pytest
from checking import leaves, random_like

import stadt
from stadt.runtime.devices import is_array, is_on_gpu, to_host
from stadt.tree import to_gpu


def on_both(*values, is_quick, name=None):
    """Parameters that start with `cupy`. What is not quick runs on the stand-in only under `-m exhaustive`."""
    marks = {"stand_in": [] if is_quick else [pytest.mark.exhaustive], "device": [pytest.mark.gpu]}
    return [pytest.param(where, *values, marks=marks[where], id=name and f"{where}-{name}") for where in marks]


def assert_same(found, expected, rtol):
    """Leaf by leaf: an array is on the GPU, and has the dtype and the values of NumPy's."""
    pairs = list(zip(leaves(found), leaves(expected), strict=True))
    for got, wanted in pairs:
        assert is_on_gpu(got) or not is_array(wanted) or not wanted.ndim
        assert np.result_type(to_host(got)) == np.result_type(wanted)
        assert np.shape(got) == np.shape(wanted)
        limit = max(rtol, 300 * np.finfo(np.result_type(wanted)).eps)
        scale = np.max(np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)), initial=1)
        np.testing.assert_allclose(to_host(got), wanted, rtol=limit, atol=limit * scale)
    return len(pairs)


def check_on_gpu(function, *args, wrt=(0,), modes=("reverse", "forward"), rtol=1e-9, **options):
    direction = random_like(tuple(args[k] for k in wrt), 1)
    tangents = tuple(dict(zip(wrt, direction)).get(k) for k in range(len(args)))

    def results(mode, move, **options):
        given, along = move(copy.deepcopy(args)), move(tangents)
        if mode == "reverse":
            return stadt.value_and_grad(function, wrt, **options)(*given)
        return stadt.jvp(
            function if mode == "forward" else stadt.grad(function, wrt, **options), given, along, **options
        )

    for mode in modes:
        assert assert_same(results(mode, to_gpu, **options), results(mode, lambda tree: tree, backend="numpy"), rtol)
