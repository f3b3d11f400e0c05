"""Checks a program's derivatives against finite differences of the plain function."""

import copy
import importlib.util
import os
import subprocess
import sys
import tracemalloc

import numpy as np

import stadt
from stadt.driver import compiler
from stadt.runtime.structure import flatten, unflatten

# Every program is also run with no optimisation, and with every call dispatched at run time.
compiler._OWN_FAULTS = ()  # which would otherwise show only as slow code

CONFIGURATIONS = ({"backend": "numpy"}, {"backend": "numpy", "pipeline": "O0"}, {"backend": "numpy", "_infer": False})
NATIVE = {"backend": "native"}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def leaves(tree):
    return flatten(tree)[1]


def random_like(tree, seed):
    """A direction: `tree`'s structure, with None where nothing varies."""
    rng = np.random.default_rng(seed)
    skeleton, parts, _ = flatten(tree)

    def draw(part):
        step = rng.normal(size=np.shape(part))
        step = step + 1j * rng.normal(size=np.shape(part)) if np.iscomplexobj(part) else step
        return step.astype(part.dtype) if isinstance(part, np.ndarray) else type(part)(step)

    return unflatten(skeleton, [draw(part) for part in parts])


def moved(tree, direction, distance):
    skeleton, parts, fixed = flatten(copy.deepcopy(tree))
    for position, step in enumerate(leaves(direction)):
        parts[position] += distance * step
    return unflatten(skeleton, parts, fixed)


def dot(a, b):
    return sum(float(np.sum(np.real(np.conj(x) * y))) for x, y in zip(leaves(a), leaves(b), strict=True))


def score(result):
    """A curved function of every number in `result`, which depends on where each one is."""
    if isinstance(result, (tuple, list)):
        total = 0.0
        for position in range(len(result)):
            total = total + (position + 1) * score(result[position])
        return total
    flat = np.ravel(result)
    return np.sum(np.sin(0.3 * np.real(flat) + 0.2 * np.imag(flat) + np.arange(flat.size)))


def slope(function, step=1e-3):
    """A central difference of sixth order."""
    weights = {1: 45, 2: -9, 3: 1}
    return sum(w * (function(k * step) - function(-k * step)) for k, w in weights.items()) / (60 * step)


def check(function, *args, wrt=(0,), configurations=CONFIGURATIONS, second_order=True, rtol=1e-6, step=1e-4):
    """Value, gradient and tangent in each configuration; both second derivatives in the first."""
    varied = tuple(args[k] for k in wrt)

    def arguments(parts=varied):
        given = dict(zip(wrt, parts))
        return copy.deepcopy(tuple(given.get(k, value) for k, value in enumerate(args)))

    def tangents(direction):
        return tuple(dict(zip(wrt, direction)).get(k) for k in range(len(args)))

    def close(got, expected):
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol * (1e-2 + 1e-4 * abs(value)))

    u, v = random_like(varied, 1), random_like(varied, 2)
    value = function(*arguments())
    expected = slope(lambda t: function(*arguments(moved(varied, u, t))), step)
    for options in configurations:
        got, gradient = stadt.value_and_grad(function, wrt, **options)(*arguments())
        np.testing.assert_allclose(got, value, rtol=rtol * 1e-5, atol=rtol * 1e-7)
        close(dot(gradient, u), expected)
        got, tangent = stadt.jvp(function, arguments(), tangents(u), **options)
        np.testing.assert_allclose(got, value, rtol=rtol * 1e-5, atol=rtol * 1e-7)
        close(tangent or 0.0, expected)
    if second_order:
        options = configurations[0]
        gradient = stadt.grad(function, wrt, **options)
        curvature = slope(lambda t: dot(gradient(*arguments(moved(varied, v, t))), u), step)
        close(dot(stadt.jvp(gradient, arguments(), tangents(v), **options)[1], u), curvature)
        close(dot(stadt.vjp(gradient, *arguments(), wrt=wrt, **options)[1](v), u), curvature)


def peak_bytes(function, *args):
    """Of a second call, once the first has compiled what it needs."""
    function(*args)
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def programs(namespace):
    """The functions in a test module that `program` has marked."""
    return [value for value in namespace.values() if hasattr(value, "sample_arguments")]


def program(*args, **options):
    """Mark a function as a test program, with the arguments and options for `check`."""

    def mark(function):
        function.sample_arguments = args, options
        return function

    return mark


def check_program(function, **overrides):
    args, options = function.sample_arguments
    check(function, *args, **{**options, **overrides})


def load_module(folder, text, name="model"):
    """Import `text`, or bytes, from a file."""
    path = folder / f"{name}.py"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_python(*arguments, **environment):
    """A new process, which must succeed. Returns what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
