"""Parameters as SciPy sees them: one float64 vector of the elements that are free to move.

The *full* vector has every element, in the order of `tree.ravel`, and a complex one as its real and
imaginary parts. The *free* vector leaves out those that are held.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.errors import Location
from stadt.optimize._freezing import frozen_masks, rereadable
from stadt.optimize._starts import check_start
from stadt.optimize._unpacking import Unpacking
from stadt.rules.references import observes
from stadt.runtime.structure import LEAF, LEFT_OUT, contents_of
from stadt.tree._layout import BadInput, Layout, layout_of, parts_in, rebuilt, shaped_like, summed, with_own_settings
from stadt.tree._vectors import typed_layout

Vector = Any


def start_layout(x0: Any) -> Layout:
    """As in SciPy, a flat list or tuple of numbers is a vector, and so is a pandas Series."""
    is_flat = type(x0) in (list, tuple) and all(isinstance(item, numbers.Number) for item in x0)
    is_array_like = hasattr(x0, "__array__") and not isinstance(x0, np.generic) and contents_of(x0) is None
    return typed_layout(np.asarray(x0) if is_flat or is_array_like else x0)


def _as_reals(value: Any, leaf: Any) -> Vector:
    wide = np.array(np.broadcast_to(value, np.shape(leaf)), complex if np.iscomplexobj(leaf) else float, order="C")
    return wide.ravel().view(float)


class Packing:
    def __init__(self, layout: Layout, frozen: Any) -> None:
        frozen = rereadable(frozen)
        check_start(layout, frozen, "x0")
        layout = self.layout = with_own_settings(layout)
        self.start = self.joined(layout.values)
        self.is_free = ~self.spread(frozen_masks(layout, frozen)).astype(bool)
        self.tree = Unpacking(layout, self.start, self.is_free)
        self.precision = max(np.finfo(np.result_type(leaf)).eps for leaf in layout.values)
        if not np.isfinite(self.start[self.is_free]).all():
            name = self.names()[np.flatnonzero(self.is_free & ~np.isfinite(self.start))[0]]
            raise BadInput(f"{name} in x0 is not finite", "Start from finite numbers.")

    @property
    def is_plain(self) -> bool:
        """Whether the free vector is just what the user's function takes."""
        leaf = self.layout.values[0]
        is_vector = type(leaf) is np.ndarray and leaf.ndim == 1 and leaf.dtype == np.float64
        return self.layout.skeleton == LEAF and is_vector and bool(self.is_free.all())

    def joined(self, values: Sequence[Any]) -> Vector:
        """A full vector from a value for each leaf."""
        return np.concatenate([_as_reals(value, leaf) for value, leaf in zip(values, self.layout.values)])

    def spread(self, settings: Sequence[Any]) -> Vector:
        """The same, from settings that hold for both parts of a complex number."""
        pairs = zip(settings, self.layout.values)
        return np.concatenate([np.repeat(_as_reals(s, leaf.real), 1 + np.iscomplexobj(leaf)) for s, leaf in pairs])

    def hold(self, which: Vector, values: Vector) -> None:
        self.start, self.is_free = np.where(which, values, self.start), self.is_free & ~which
        self.tree = Unpacking(self.layout, self.start, self.is_free)

    def mirror(self, free: Vector) -> Any:
        """A tree like a gradient, with 0 for what is held. Tied leaves stay tied."""
        vector = np.zeros_like(self.start)
        vector[self.is_free] = free
        values = []
        for leaf, stretch in zip(self.layout.values, self.tree.stretches):
            numbers = vector[stretch.offset : stretch.offset + stretch.length]
            values.append(
                shaped_like(numbers.view(complex if stretch.is_complex else float).reshape(stretch.shape), leaf)
            )
        return rebuilt(self.layout, values, keep_others=False)

    def gradient(self, tree: Any) -> Vector:
        """The free vector of a gradient, with the parts of each tied leaf summed."""
        parts = parts_in(self.layout, tree, "the gradient")
        for k, (leaf, own) in enumerate(zip(self.layout.values, parts)):
            if own and np.shape(own[0]) != np.shape(leaf):
                raise BadInput(
                    f"the gradient of {self.layout.name(k) or 'x'} has shape {np.shape(own[0])}, not {np.shape(leaf)}",
                    "Return a gradient with the structure of x0.",
                )
        return self.joined([summed(own) if own else 0.0 for own in parts])[self.is_free]

    def names(self) -> list[str]:
        """What each element of the full vector is called."""
        return [
            f"{self.layout.name(k) or 'x'}{list(index) if index else ''}{part}"
            for k, leaf in enumerate(self.layout.values)
            for index in np.ndindex(np.shape(leaf))
            for part in ((".real", ".imag") if np.iscomplexobj(leaf) else ("",))
        ]


def as_vector(result: Any) -> Vector:
    """Residuals or constraints, in any structure, as one real vector. The usual ones keep their types in sight."""
    if type(result) in (list, tuple, dict) and len(result):
        return np.concatenate([_part_as_vector(part) for part in (result.values() if type(result) is dict else result)])
    return _part_as_vector(result)


def _part_as_vector(part: Any) -> Vector:
    if isinstance(part, (np.ndarray, np.number, float, int, complex)):
        return _numbers_as_vector(part)
    return np.concatenate([_numbers_as_vector(numbers) for numbers in _numbers_in(part)])


def _numbers_as_vector(numbers: Any) -> Vector:
    flat = np.ravel(numbers)
    real = np.stack([flat.real, flat.imag], axis=1).ravel() if np.iscomplexobj(flat) else flat
    return np.asarray(real, np.float64)


def as_scalar(result: Any, where: Location | None) -> Any:
    """SciPy takes an array of one element for a number."""
    if isinstance(result, (float, int, np.floating, np.integer)):
        return result
    _require_one_number(result, where)
    return result.ravel()[0]


@observes
def _require_one_number(result: Any, where: Location | None) -> None:
    if not isinstance(result, np.ndarray) or result.size != 1 or result.dtype.kind not in "fiu":
        kind = f"{result.dtype} of shape {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
        raise BadInput(
            f"the function must return one real number, and returned: {kind}",
            "Sum it. For residuals use least_squares, and for (value, gradient) pass jac=True.",
            where,
        )


@observes
def _numbers_in(result: Any) -> list[Any]:
    parts = [place.value for place in layout_of(result).places if place.skeleton != LEFT_OUT]
    strays = [part for part in parts if np.asarray(part).dtype.kind not in "biufc"]
    if strays or not parts:
        found = "None" if strays and strays[0] is None else f"a {type(strays[0]).__name__}" if strays else "nothing"
        raise BadInput(f"the function returned {found} where numbers belong", "Return an array, or a list of them.")
    return parts
