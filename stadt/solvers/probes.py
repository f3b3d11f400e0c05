"""A function's derivatives along a few directions, by which a solver's rule chooses its nodes or its steps.

Nothing that a probe finds enters a result. It only has to vary wherever the derivatives that are asked for do.
A *jet* has a row for the value and then one for each mixed derivative, with that of the highest order last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.references import LOOKUPS
from stadt.runtime.ledger import Ledger, is_inexact
from stadt.runtime.reach import neighbours
from stadt.runtime.shadows import accumulate
from stadt.solvers import probe_ledger

Field = Callable[[Any, Array], Array]  # from a place and a vector of states, to numbers
DECADES = 4  # numbers that differ by more get directions of their own
MOST_DIRECTIONS, _MOST_ENTRIES = 4, 5000
DORMANT = 1e-6


def _active_numbers(ledgers: Sequence[Ledger], roots: Iterable[Any]) -> list[Any]:
    pending, seen, found = list(roots), dict[int, Any](), []
    for item in pending:
        if id(item) not in seen:
            seen[id(item)] = item
            if not is_inexact(item):
                pending += neighbours(item)
            elif any(ledger.is_active(item) for ledger in ledgers):
                found.append(item)
    return found


class Direction:
    """A tangent for each of `numbers`, in a ledger that is replaced before it grows large."""

    _holds_only_code = True

    def __init__(self, numbers: Sequence[Any], tangents: Sequence[Array], takes_notes: bool) -> None:
        self._numbers, self.tangents, self._takes_notes = numbers, tangents, takes_notes
        self._renew()

    def _renew(self) -> None:
        self.ledger = probe_ledger(self._takes_notes)
        for number, tangent in zip(self._numbers, self.tangents):
            self.ledger.activate(number)[...] = tangent

    def tangent_of(self, number: Array) -> Array:
        return np.array(self.ledger.shadow(number))


def cleared(direction: Direction) -> Any:
    """The direction's ledger, with no notes."""
    if len(direction.ledger.shadows) > _MOST_ENTRIES + len(direction.tangents):
        direction._renew()
    direction.ledger.notes = []
    return direction.ledger


LOOKUPS.add(cleared)


def _with_tangent(field: Field, direction: Direction) -> Field:
    """`field` on jets of one more order. The next direction differentiates this like any other function."""

    def on_jets(place: Any, jet: Array) -> Array:
        ledger, y = cleared(direction), jet[0].copy()
        accumulate(ledger.activate(y), jet[1])
        value = ledger.call(field, place, y)
        return np.array([value, ledger.shadow(value)]).reshape(2, -1)

    return on_jets


def _groups(sizes: Array, most_apart: int) -> Array:
    """A label for each number. Along one direction a weak effect hides behind a strong one, so unlike ones part."""
    if len(sizes) <= most_apart:
        return np.arange(len(sizes))
    scales = np.where(sizes > 0, np.rint(np.log10(sizes + (sizes == 0)) / DECADES), -np.inf)
    return np.minimum(np.unique(scales, return_inverse=True)[1], MOST_DIRECTIONS - 1)


def _random_tangents(numbers: Sequence[Any], labels: Array, sizes: Array, seed: int) -> list[list[Array]]:
    """For each label, tangents in proportion to the numbers that have it."""
    rng, ends = np.random.default_rng(seed), np.cumsum([np.size(number) for number in numbers], dtype=int)
    weights = np.where(sizes > 0, sizes, 1) * rng.uniform(0.5, 1, len(sizes))

    def shaped(part: Array, number: Any) -> Array:
        return part.reshape(np.shape(number)) * (0.8 + 0.6j if np.iscomplexobj(number) else 1)

    chosen = (np.where(labels == label, weights, 0) for label in range(labels.max(initial=0) + 1))
    return [list(map(shaped, np.split(flat, ends[:-1]), numbers)) for flat in chosen]


class Probe:
    """Differentiates `field` as often as the derivatives that enclose it do, in the numbers that they vary."""

    _holds_only_code = True

    def __init__(self, field: Field, enclosing: Sequence[Any], start: Array = None, most_apart: int = 1) -> None:
        """`start` is the first state. Up to `most_apart` numbers are each varied alone."""
        ledgers = [ledger for ledger, _ in enclosing]
        self.field, self.order = field, max(len(ledgers), 1)
        self.numbers = numbers = _active_numbers(ledgers, [field, start])
        self.is_nested = any(hasattr(ledger, "notes") for ledger in ledgers)
        self.precision = max([np.finfo(np.result_type(x)).eps for x in [1.0, *numbers]])
        sizes = np.nan_to_num(np.concatenate([np.zeros(0), *(np.abs(np.ravel(x)) for x in numbers)]), posinf=0)
        self.may_be_tied = len(sizes) > 1
        self.has_dormant = bool(np.any(sizes < DORMANT))  # its effect may be anywhere, and the value would not show it
        if self.is_nested and self.order == 1:
            tangents = [[np.array(ledgers[0].shadow(number)) for number in numbers]]
        else:
            tangents = _random_tangents(numbers, _groups(sizes, most_apart), sizes, 0)
        self.directions = [Direction(numbers, parts, True) for parts in tangents]
        self._outer = [
            Direction(numbers, _random_tangents(numbers, np.zeros(len(sizes), int), sizes, seed)[0], False)
            for seed in range(1, self.order)
        ]
        self._on_jets = self.on_jets(field)

    def on_jets(self, field: Field) -> Field:
        """`field`, from the jets of a state to its own. It leaves the first direction's ledger with the notes."""
        fields = [_with_tangent(field, direction) for direction in self.directions]
        for outer in self._outer:
            fields = [_with_tangent(inner, outer) for inner in fields]

        def along_each(place: Any, jets: Array) -> Array:
            shape = (*(2,) * self.order, jets.shape[-1])
            found = np.array([along(place, jet.reshape(shape)) for along, jet in zip(fields, jets)])
            return found.reshape(*jets.shape[:2], -1)

        return along_each

    def first_jets(self, start: Array) -> Array:
        """A jet of `start` for each direction."""
        jets = np.zeros((len(self.directions), 2**self.order, len(start)), start.dtype)
        jets[:, 0], jets[:, 1] = start, [direction.tangent_of(start) for direction in self.directions]
        for position, outer in enumerate(self._outer):
            jets[:, 2 << position] = outer.tangent_of(start)
        return jets

    def __call__(self, place: Any, jets: Array) -> Array:
        return self._on_jets(place, jets)
