"""Runs the sample calls of every rule in kernels, and holds values and derivatives to those of the NumPy back end.

Many samples share one compiled function. Each has a loop of its own, or else all of it is made native however little
that gains. Options are written as literals, since a lowering applies only where they are constants.
"""

import ast
import cmath
import contextlib
import copy
import math
import operator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from checking import leaves, load_module, random_like, score
from sampling import REAL_ONLY, cases, converted, in_complex, in_single, plain_value
from watching import kernels_run

import stadt
from stadt.backends.native import scipy_systems  # noqa: F401  (it would otherwise wait for the first kernel)
from stadt.backends.native.operations import LOWERINGS
from stadt.backends.native.partition import Partition
from stadt.backends.native.worth import FEW_PASSES
from stadt.ir.traverse import calls_in
from stadt.ops.derivatives import Elementwise, Sample
from stadt.ops.record import op_for
from stadt.rules.elementwise import with_value
from stadt.runtime import shadows

BATCH, TRIPS, LONG = 16, 2, 37  # a long array fills vector registers, and leaves some elements over


@dataclass(frozen=True)
class Case:
    name: str
    function: Any
    arrays: tuple[Any, ...]
    sample: Sample

    def result(self, arrays):
        result = self.function(*self.sample.before, *arrays, *self.sample.rest, **self.sample.keywords)
        return arrays[0] if result is None else result

    def __call__(self, arrays):
        return score(self.result(arrays))

    @property
    def op(self):
        return op_for(self.function)

    @property
    def is_primitive(self):
        return any(self.sample is sample for sample in self.op.samples)


def spelled(value, names):
    try:
        if repr(ast.literal_eval(repr(value))) == repr(value):
            return repr(value)
    except (ValueError, SyntaxError):
        pass
    names[name := f"given_{len(names)}"] = value
    return name


def terms_of(result, path):
    """For each number or array in `result`, an expression that weighs it by `{}`, and a weight."""
    if isinstance(result, (tuple, list)):
        return [term for k, part in enumerate(result) for term in terms_of(part, f"{path}[{k}]")]
    weight = np.random.default_rng(0).uniform(0.5, 1.5, np.shape(result))
    term, weight = (
        (f"np.real({path} * {{}})", weight * (1 + 0.5j)) if np.iscomplexobj(result) else (f"{path} * {{}}", weight)
    )
    return [(f"np.sum({term})", weight) if weight.ndim else (term, weight.item())]


def program_for(batch, folder, loops):
    """A function of the samples' arguments, which gives the total of their scores and each score, and its weights."""
    names, weights, loads, lines = {"np": np}, [], [], []
    for number, case in enumerate(batch):
        own = [f"a{number}_{k}" for k in range(len(case.arrays))]
        loads.append(f"{', '.join(own)}, = everything[{number}]")
        before, rest = ([spelled(value, names) for value in part] for part in (case.sample.before, case.sample.rest))
        named = [f"{key}={spelled(value, names)}" for key, value in case.sample.keywords.items()]
        steps = [f"result = {spelled(case.function, names)}({', '.join([*before, *own, *rest, *named])})"]
        steps.append(f"result = {own[0]} if result is None else result")
        for term, weight in terms_of(case.result(copy.deepcopy(case.arrays)), "result"):
            loads.append(f"w{len(weights)} = weights[{len(weights)}]")
            steps.append(f"scores[{number}] += {term.format(f'w{len(weights)}')}")
            weights.append(weight)
        lines += ["for _ in range(trips):", *(f"    {step}" for step in steps)] if loops else steps
    body = [*loads, f"scores = np.zeros({len(batch)})", *lines, "return scores.sum(), scores"]
    module = load_module(folder, "\n    ".join(["def program(everything, weights, trips):", *body]) + "\n")
    vars(module).update(names)
    return module.program, tuple(weights)


def in_reverse(program, args, backend):
    (_, scores), gradients = stadt.value_and_grad(program, has_aux=True, backend=backend)(*args)
    return scores, gradients


def forwards(program, args, backend):
    (_, scores), (_, tangents) = stadt.jvp(program, args, (random_like(args[0], 1), None, None), backend=backend)
    return scores, tangents


def lowered_in(kernels):
    calls = ((kernel.task.context, call) for kernel in kernels for call in calls_in(kernel.task.run))
    return {call.op for context, call in calls if context.is_lowered(call)}


@contextlib.contextmanager
def everything_native():
    def does_anything(partition, run):
        return any(call.function is not shadows.new_stack for call in calls_in(run))

    with mock.patch.dict(FEW_PASSES, {True: -1}), mock.patch.object(Partition, "_is_worthwhile", does_anything):
        yield


def check_batch(batch, folder, mode=in_reverse, tolerance=1e-11, loops=False):
    """Returns the operations that were done in machine code."""
    program, weights = program_for(batch, folder, loops)
    args = tuple(case.arrays for case in batch), weights, TRIPS
    expected = mode(program, copy.deepcopy(args), "numpy")
    with kernels_run() as kernels, contextlib.nullcontext() if loops else everything_native():
        found = mode(program, copy.deepcopy(args), "native")
    for case, *parts in zip(batch, *found, *expected, strict=True):
        for got, wanted in zip(leaves(parts[:2]), leaves(parts[2:]), strict=True):
            assert np.result_type(got) == np.result_type(wanted), case.name
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=case.name)
    return lowered_in(kernels)


def batches(chosen, *marks):
    """The samples of one function stay together."""
    found = [[]]
    for case in chosen:
        found += [[]] * (len(found[-1]) >= BATCH and found[-1][-1].function is not case.function)
        found[-1].append(case)
    return [pytest.param(batch, id=f"{batch[0].name}..{batch[-1].name}", marks=marks) for batch in found]


def lengthened(case):
    ramp = np.linspace(0.97, 1.03, LONG)
    return replace(case, arrays=tuple(a * ramp if type(a) is float else a for a in case.arrays))


def in_other_dtype(chosen, convert):
    """Those that the library itself accepts so."""
    changed = (replace(case, arrays=converted(case.arrays, convert)) for case in chosen)
    return [case for case in changed if np.isfinite(plain_value(case, case.arrays))]


ALL = [Case(case.id, *case.values[:3]) for case in cases()]
PRIMITIVE = [case for case in ALL if case.is_primitive and case.function is case.op.function]
OTHERS = [case for case in ALL if not (case.is_primitive and case.function is case.op.function)]
ON_NUMBERS = [c for c in PRIMITIVE if isinstance(c.op.rule, Elementwise) and not any(map(np.ndim, c.arrays))]
ON_LONG_ARRAYS = [c for c in map(lengthened, ON_NUMBERS) if np.isfinite(plain_value(c, c.arrays))]
LOWERED = [case for case in (*PRIMITIVE, *ON_LONG_ARRAYS) if case.op in LOWERINGS]
# By default: each sample of an operation with a lowering, and the first of one that NumPy does for the kernel.
ESSENTIAL = [case for case in PRIMITIVE if case.op in LOWERINGS or case.sample is case.op.samples[0]]
FURTHER = [case for case in PRIMITIVE if not (case.op in LOWERINGS or case.sample is case.op.samples[0])]
# The samples of these are optimised away, or have options that no lowering takes.
SAMPLED = {case.op for case in LOWERED} - {*map(op_for, (np.copy, np.ndarray.copy, np.ndarray.item, np.roll))}
EXHAUSTIVE = pytest.mark.exhaustive


@pytest.mark.parametrize("batch", [*batches(ESSENTIAL), *batches(FURTHER, EXHAUSTIVE)])
def test_primitives(batch, tmp_path):
    lowered = check_batch(batch, tmp_path)
    assert {case.op for case in batch} & SAMPLED <= lowered


@pytest.mark.parametrize(
    "batch",
    [
        *batches([case for case in ON_LONG_ARRAYS if case.op in LOWERINGS]),
        *batches([case for case in ON_LONG_ARRAYS if case.op not in LOWERINGS], EXHAUSTIVE),
    ],
)
def test_elementwise_on_long_arrays(batch, tmp_path):
    assert check_batch(batch, tmp_path)


@pytest.mark.parametrize("batch", batches([case for case in PRIMITIVE if case.op in LOWERINGS], EXHAUSTIVE))
def test_in_a_loop(batch, tmp_path):
    assert check_batch(batch, tmp_path, loops=True)


@pytest.mark.parametrize("batch", batches(OTHERS, EXHAUSTIVE))
def test_composites_and_other_spellings(batch, tmp_path):
    check_batch(batch, tmp_path, tolerance=1e-9, loops=True)


@pytest.mark.parametrize("batch", batches(LOWERED, EXHAUSTIVE))
def test_forward_mode(batch, tmp_path):
    assert check_batch(batch, tmp_path, forwards)


@pytest.mark.parametrize("batch", batches(in_other_dtype(LOWERED, in_single), EXHAUSTIVE))
def test_single_precision(batch, tmp_path):
    assert check_batch(batch, tmp_path, tolerance=2e-5)


@pytest.mark.parametrize(
    "batch",
    batches(in_other_dtype([c for c in LOWERED if c.function.__name__ not in REAL_ONLY], in_complex), EXHAUSTIVE),
)
def test_complex_numbers(batch, tmp_path):
    assert check_batch(batch, tmp_path)


# Operations that have a lowering which no sample reaches: most have no derivative, or only derivatives use them.


def comparisons(x, v):
    w, tests = v[::-1], (x < 0.4, x <= 0.3, x > 0.2, x >= 0.5, x == 0.3, x != 0.3, not x > 1)
    named = np.less(v, w), np.less_equal(v, w), np.greater(v, w), np.greater_equal(v, w), np.equal(v, w)
    return x * np.array(tests), v * np.array([*named, np.not_equal(v, w)])


def logic(x, v):
    a, b = v > 0.4, v < 0.7
    bitwise = a & b, a | b, a ^ b, ~a, np.bitwise_and(a, b), np.bitwise_or(a, b), np.bitwise_xor(a, b), np.invert(a)
    logical = np.logical_and(a, b), np.logical_or(a, b), np.logical_xor(a, b), np.logical_not(a)
    return v * np.array([*bitwise, *logical]), x * np.array([np.any(a), np.all(a), bool(x)])


def special_values(x, v):
    odd = np.where(v > 0.7, np.inf, np.where(v < 0.4, np.nan, v))
    tests = math.isnan(odd[0]), math.isinf(odd[1]), math.isfinite(odd[2])
    return v * np.array([np.isnan(odd), np.isinf(odd), np.isfinite(odd)]), x * np.array(tests)


def roundings(x, v):
    y, w = x * -25, v * 25 - 12
    whole = int(y), round(y), math.floor(y), math.ceil(y), math.trunc(y), operator.index(np.argmax(v)), np.argmin(v)
    steps = np.floor(w), np.ceil(w), np.trunc(w), np.rint(w), np.round(w), np.sign(w), np.floor_divide(w, 3), w // 2
    return x * np.array(whole), v * np.array(steps), np.float32(x)


def new_arrays(x, v):
    n, blank, other = len(v), np.empty(np.shape(v)), np.empty_like(v)
    blank[:], other[:] = x, 2.0
    filled = np.zeros(n) + np.ones(np.size(v)) + np.zeros_like(v) + np.ones_like(v) + np.arange(n) + blank * other
    return np.concatenate([v, filled]), np.eye(n, 2) * x, np.identity(n) * v


def copies(x, v):
    first, second = np.copy(v), v.copy()
    first[0], second[1] = x, v[2].item()
    return np.roll(first, 2) * second


def cubes(v):
    return np.sum(v**3)


def dispatched(x, v):
    """Its arguments' derivatives pass through the ledger."""
    return (np.add if x > 0 else np.subtract)(x, v)


def internals(x, v):
    low, high = v[: len(v) - LONG + 2]
    mixed = [1]
    for k in range(len(v)):
        mixed.append(k if k % 2 else 0.5)
    inert = cmath.isnan(complex(len(v), 1.0)) + mixed[len(v) - 1]
    return with_value(low, high.copy()), x * inert, stadt.grad(cubes)(v), dispatched(x * x, v * x)


def writes(x, v):
    w, rows, total = v * x, np.array([0, 2, 0]), np.array(x)
    for k in range(1, len(v), 2):
        w[k] -= w[k - 1] * v[range(len(v))[k - 1]]
    w[1:3] += w[:2]
    w -= np.tanh(v)
    w += v[::-1]
    total += x * x
    np.add.at(w, rows, v[rows])
    w[w > 0.5] = x
    w[rows] = v[:3] * x
    return w, total * total


def searches(x, v):
    few, table, count = v[:4], v[::-7], len(v)
    bins = (few * 4).astype(int)
    places = np.argsort(few), np.searchsorted(table, few), np.digitize(few, table), np.flatnonzero(few), bins
    counts = np.count_nonzero(bins), (count << 2 >> 1).bit_length(), np.nonzero(few)[0][1]
    tests = np.allclose(few, x), np.isclose(x, 0.3), math.isclose(x, 0.3), np.array_equal(few, few[::-1])
    running = np.maximum.accumulate(few) + np.interp(few, table, table * x) + np.linspace(x, 1.0, 4)
    return few * np.array(places), x * np.array([*counts, *tests]), running, np.meshgrid(few, table)[0] @ np.tri(4)


def factors(x, v):
    a = np.outer(v[:3], v[:3]) + np.eye(3) * (1 + x)
    return np.linalg.slogdet(a)[1], np.linalg.det(a), np.linalg.cholesky(a), scipy.linalg.solve(a, v[:3])


def special_functions(x, v):
    density = scipy.stats.multivariate_normal.logpdf(v[:2], v[2:4], np.eye(2) + x)
    return scipy.special.logsumexp(v[:3], b=v[3:6]), scipy.special.psi(x), density


UNSAMPLED = [
    Case(function.__name__, function, (0.3, np.linspace(0.2, 0.9, LONG)[::-1].copy()), Sample((), (), {}, ()))
    for function in (
        comparisons,
        logic,
        special_values,
        roundings,
        new_arrays,
        copies,
        internals,
        writes,
        searches,
        factors,
        special_functions,
    )
]


def test_every_other_lowering(tmp_path):
    lowered = check_batch(UNSAMPLED, tmp_path)
    assert sorted(record.name for record in LOWERINGS.keys() - SAMPLED - lowered) == []
