"""`einsum`, as views, sums and products of two arrays. Its plan is made while compiling."""

from __future__ import annotations

import itertools
import string
from typing import Any

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.batching import batches
from stadt.rules.kinds import Array, Memory, Products, Shape, composite, constant, linear, sample, static
from stadt.rules.products import conjugated
from stadt.rules.shapes import gathered_back, numbered
from stadt.runtime.slopes import product_if_used

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's integer labels
_WORTH_BLAS = 1 << 16  # the product of two sizes above which planning a matrix product pays

Preparation = tuple[str, tuple[int, ...]]  # the subscripts of a view, or "" for none, and the axes to sum
Step = tuple[int, int, str]  # two positions, and their product's subscripts; the product is appended


def relabelled(a: Array, subscripts: str) -> Array:
    """A view of `a` with its axes permuted and its diagonals taken."""
    return np.einsum(subscripts, a)


@linear(relabelled, samples=sample((2, 3, 2), rest=("iji->ji",)), memory=Memory.VIEW, traits=Trait.MOVES_AXES)
def relabelled_back(g: Array, a: Array, subscripts: str) -> Products:
    return gathered_back(g, a, relabelled(numbered(a), subscripts))


def fitted(a: Array, shape: tuple[int, ...]) -> Array:
    """`a` in `shape`, by summing axes down to length 1 and stretching axes up from it."""
    if np.shape(a) == shape:
        return a
    summed = np.sum(a, tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)
    return np.broadcast_to(summed, shape).copy()


@linear(fitted, samples=sample((2, 1), rest=((1, 3),)), shape=Shape.GIVEN, memory=Memory.EITHER)
def fitted_back(g: Array, a: Array, shape: tuple[int, ...]) -> Products:
    return (fitted(g, np.shape(a)),)


def contract(a: Array, b: Array, subscripts: str) -> Array:
    """`einsum` of two arrays, where each label is in at least two of the three terms, once."""
    result = np.einsum(subscripts, a, b, optimize=np.size(a) * np.size(b) > _WORTH_BLAS)
    return result if result.ndim else result[()]


def transposed_subscripts(subscripts: str) -> tuple[str, str]:
    a, b, out = subscripts.replace("->", ",").split(",")
    return f"{out},{b}->{a}", f"{a},{out}->{b}"


@linear(contract, samples=sample((2, 3), (1, 4), rest=("ij,jk->ki",)), operands=2, mixes=True)
def contracted_back(g: Array, a: Array, b: Array, subscripts: str) -> Products:
    to_a, to_b = transposed_subscripts(subscripts)
    return (
        fitted(contract(g, conjugated(b), to_a), np.shape(a)),
        fitted(contract(conjugated(a), g, to_b), np.shape(b)),
    )


def _with_batch_label(subscripts: str, first: bool, second: bool) -> str:
    label = next(letter for letter in map(chr, (*range(65, 91), *range(97, 123))) if letter not in subscripts)
    a, b, out = subscripts.replace("->", ",").split(",")
    return f"{label * first}{a},{label * second}{b}->{label}{out}"


static(_with_batch_label)


@batches(contract, jointly=True)
def _contract_batch(batched: tuple[bool, bool], a: Array, b: Array, subscripts: str) -> Array:
    return contract(a, b, _with_batch_label(subscripts, batched[0], batched[1]))


@batches(product_if_used, jointly=True)
def _contract_if_used_batch(batched: tuple[bool, ...], a: Array, b: Array, multiply: Any, *options: Any) -> Any:
    if multiply is not contract:
        return NotImplemented
    return product_if_used(a, b, contract, _with_batch_label(options[0], batched[0], batched[1]))


def _explicit(subscripts: str, ranks: tuple[int, ...]) -> tuple[list[str], str]:
    """Each operand's labels and the result's, with no ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if inputs.count(label) == 1)
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    spare = "".join(label for label in _LETTERS if label not in subscripts)[: max(hidden)]
    expanded = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden)]
    return expanded, output.replace("...", spare)


def _distinct(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _steps(terms: list[str], output: str) -> tuple[Step, ...]:
    """Lengths are not known yet, so each step takes the pair whose product has the fewest axes."""
    pending, steps = dict(enumerate(terms)), list[Step]()

    def product(pair: tuple[int, int]) -> str:
        needed = output + "".join(term for position, term in pending.items() if position not in pair)
        return "".join(label for label in _distinct(pending[pair[0]] + pending[pair[1]]) if label in needed)

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        return len(product(pair)), len(set(pending[pair[0]] + pending[pair[1]]))

    while len(pending) > 1:
        first, second = min(itertools.combinations(pending, 2), key=cost)
        labels = product((first, second)) if len(pending) > 2 else output
        steps.append((first, second, f"{pending.pop(first)},{pending.pop(second)}->{labels}"))
        pending[len(terms) + len(steps) - 1] = labels
    return tuple(steps)


def plan(subscripts: str, optimizes: bool, *ranks: int) -> tuple[tuple[Preparation, ...], tuple[Step, ...]]:
    np.einsum(subscripts, *(np.ones((1,) * rank) for rank in ranks), optimize=optimizes)  # NumPy's errors
    terms, output = _explicit(subscripts, ranks)
    preparations, reduced = [], []
    for position, term in enumerate(terms):
        needed = output + "".join(terms[:position] + terms[position + 1 :])
        kept = "".join(label for label in _distinct(term) if label in needed) if len(terms) > 1 else output
        view = kept + "".join(label for label in _distinct(term) if label not in kept)
        preparations.append(("" if view == term else f"{term}->{view}", tuple(range(len(kept), len(view)))))
        reduced.append(kept)
    return tuple(preparations), _steps(reduced, output)


def spelled(count: int, *sublists: Any) -> str:
    """The subscripts that `count` lists of integer labels, and perhaps the result's, stand for."""
    if not all(label is ... or 0 <= label < len(_LETTERS) for labels in sublists for label in labels):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
    terms = ["".join("..." if label is ... else _LETTERS[label] for label in labels) for labels in sublists]
    return "->".join([",".join(terms[:count]), *terms[count:]])


constant(transposed_subscripts, plan, spelled)


@composite(
    np.einsum,
    samples=[
        sample((2, 2, 3), before=("iij",)),
        sample((2, 1, 3), (4, 3), before=("...i,...i",)),
        sample(np.array([[1 + 2j, 0.5], [-1j, 0.3]]), (2, 3), (1,), 0.3, before=("ii,ij,j,->j",)),
    ],
)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Any:
    if not isinstance(operands[0], str):
        count = len(operands) // 2
        subscripts = spelled(count, *operands[1::2], *operands[2 * count :])
        return np.einsum(subscripts, *operands[: 2 * count : 2], optimize=optimize, dtype=dtype)
    arrays = [np.asarray(operand) for operand in operands[1:]]
    if dtype is not None and not np.can_cast(np.result_type(*arrays), dtype):
        return NotImplemented
    dtype = np.result_type(*arrays) if dtype is None else np.dtype(dtype)
    preparations, steps = plan(operands[0], optimize is not False, *[array.ndim for array in arrays])
    parts = []
    for array, (view, summed) in zip(arrays, preparations):
        part = array if array.dtype == dtype else array.astype(dtype)
        part = part if view == "" else relabelled(part, view)
        parts.append(part if len(summed) == 0 else np.sum(part, summed, dtype))
    for first, second, subscripts in steps:
        parts.append(contract(parts[first], parts[second], subscripts))
    return parts[-1][()] if len(arrays) == 1 and np.ndim(parts[-1]) == 0 else parts[-1]
