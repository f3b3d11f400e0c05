"""The steps that give a library's result its derivative.

A tag is a float that names one active number. Tags rise in the order of the leaves, and are exact in single precision.
They are too small and too regular for data to be taken for one. NaN is missing, so it keeps its value
and has no derivative.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.rules.kinds import Array
from stadt.rules.tables import formulas
from stadt.rules.tables.calls import Call
from stadt.rules.tables.leaves import Label, Tree, are_alike, held_by, is_discrete, is_integer, is_number, is_real
from stadt.runtime.memory import overlaps_itself, owner
from stadt.runtime.reach import reaches_active
from stadt.runtime.tables import arrays_of

_UNIT, _FIRST = 2.0**-120, 9_000_001
_AGREEMENT = 1e-5  # of the largest number. The libraries' running sums lose far more than rounding
NOT_FOLLOWED = "there is no derivative rule for it with these arguments"
AS_LABELS = (
    "its labels or its order depend on them",
    "Labels have no derivative. Keep these numbers in a column, or pass the keys through stadt.stop_gradient.",
)
_IN_FLOATS = "Keep them in plain floats: convert the other columns or operands first, with .astype(float)."
_IN_PARTS = "Keep complex numbers in NumPy arrays, and put their .real and .imag in columns of their own."
_IN_SECONDS = "Count time in floats: take .dt.total_seconds() of a duration, or divide it by np.timedelta64(1, 's')."
_BY_DTYPE = {"c": _IN_PARTS, "m": _IN_SECONDS, "M": _IN_SECONDS}


def _memory(array: Array) -> int:
    return id(owner(array))


def _writable(array: Array) -> Array:
    """pandas lends its memory as read-only views."""
    view = array.view()
    view.flags.writeable = True
    return view


def _is_strided(array: Array) -> bool:
    """A broadcast or a sliding window cannot be written to."""
    return overlaps_itself(array) or not owner(array).flags.writeable or not isinstance(array.base, np.ndarray | None)


def _largest(numbers: Array) -> Any:
    return np.max(np.abs(numbers), initial=0.0, where=np.isfinite(numbers))


def _run_of(positions: Array) -> Any:
    """A slice where that will do, since it is far quicker."""
    is_run = positions[-1] - positions[0] == len(positions) - 1 and bool(np.all(positions[1:] > positions[:-1]))
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


class Plan:
    """The `formulas` run first, then `settle`, then the `deliveries`. Each is a function and its arguments."""

    def __init__(self, call: Call, result: Any = None) -> None:
        self.call, self.result = call, result
        self.formulas: list[tuple[Any, ...]] = []
        self.deliveries: list[tuple[Any, ...]] = []
        self.sources: list[Any] = []  # what the tags name
        self.checks = True  # the sources still have their values, so the formulas can be checked
        self._starts = [0]
        self._given: list[Any] = []
        self._settling: list[tuple[Array, Array, Array]] = []
        self._scalars: dict[int, int] = {}  # for a leaf of the result, the delivery that makes it

    # Arguments

    def take_apart(self, value: Any) -> Tree:
        """For arguments, which are refused if they have an active number that no tag could name."""
        tree = Tree(value)
        self._given += tree.leaves
        for leaf in tree.leaves:
            if type(leaf) is Label:
                if self.call.is_active(leaf.value):
                    raise self.call.refusal(*AS_LABELS)
            elif issubclass(type(leaf), (np.ndarray, np.generic, float, complex)):
                if not is_real(leaf) and self.call.is_active(leaf):
                    remedy = _IN_PARTS if np.iscomplexobj(leaf) else "Pass np.asarray of it, in floats."
                    raise self.call.refusal("only plain real numbers are followed through tables", remedy)
            elif not is_discrete(leaf) and any(reaches_active(ledger, [leaf]) for ledger in self.call.ledgers):
                if issubclass(type(leaf), (types.FunctionType, types.MethodType)):
                    problem = "cannot follow a function that reads them"
                    raise self.call.refusal(problem, "Call it first, and pass its result.")
                raise self.call.refusal(f"cannot follow those in a {type(leaf).__name__}", "Pass a list or an array.")
        return tree

    @property
    def count(self) -> int:
        """Of the tags so far."""
        return self._starts[-1]

    def tags(self, start: int, count: int) -> Array:
        return np.arange(_FIRST + start, _FIRST + start + count) * _UNIT

    def tag_numbered(self, number: int) -> float:
        return (_FIRST + number) * _UNIT

    def add_source(self, source: Any) -> None:
        self.sources.append(source)
        self._starts.append(self.count + np.size(source))

    def tag(self, leaf: Any) -> Any:
        tags = np.where(np.isnan(leaf), np.nan, self.tags(self.count, np.size(leaf)).reshape(np.shape(leaf)))
        self.add_source(leaf)
        return tags if type(leaf) is np.ndarray else float(tags) if type(leaf) is float else tags[()]

    def tagged(self, tree: Tree, otherwise: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        """The value, with tags for its active numbers."""
        is_active = self.call.is_active
        return tree.rebuilt([self.tag(leaf) if is_active(leaf) else otherwise(leaf) for leaf in tree.leaves])

    def run(self, is_in_place: bool = False) -> Tree:
        """Make the call. What is to get a derivative is its result, or its subject if it works in place."""
        for ledger in self.call.ledgers if is_in_place else ():
            ledger.note_store(None)
        self.result, self._is_in_place = self.call.run(), is_in_place
        return Tree(self.call.subject if is_in_place else self.result)

    def probe(self, function: Any, *args: Any, **keywords: Any) -> Any:
        """Run the library on tags, once it has accepted the real arguments."""
        try:
            return function(*args, **keywords)
        except StadtError:
            raise
        except Exception as error:
            raise self.call.refusal(f"where it puts them cannot be found out ({type(error).__name__})") from error

    # Formulas

    def positions(self, probed: Array) -> Array:
        """The number of each tag, and -1 for a constant."""
        with np.errstate(all="ignore"):
            scaled = probed * (1 / _UNIT)
            numbers = scaled.astype(np.intp)
        is_tag = (numbers == scaled) & (numbers >= _FIRST) & (numbers < _FIRST + self.count)
        return np.where(is_tag, numbers - _FIRST, -1)

    def _by_source(self, positions: Array) -> list[tuple[Any, Array, Array]]:
        """Each source, the places in `positions` that name it, and its own positions for those."""
        places = np.flatnonzero(positions >= 0)
        named = positions[places]
        if len(self.sources) == 1 or not len(places):
            return [(self.sources[0], places, named)] if len(places) else []
        sources = np.searchsorted(self._starts, named, side="right") - 1
        order = np.argsort(sources, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(sources[order])) + 1)
        return [(self.sources[k := sources[run[0]]], places[run], named[run] - self._starts[k]) for run in runs]

    def values(self, probed: Array) -> Array:
        """The numbers that a flat array of tags and constants stands for."""
        values = probed.copy()
        for source, places, positions in self._by_source(self.positions(probed)):
            values[places] = np.ravel(source)[positions]
        return values

    def fetched(self, probed: Array) -> Array:
        """The same, with their derivatives, once the formulas have run."""
        found = self._by_source(self.positions(probed))
        out = self.new(probed.copy()) if found else probed
        for source, places, positions in found:
            if type(source) is np.ndarray:
                self.formulas.append((formulas.gather_into, out, _run_of(places), source, _run_of(positions)))
            else:
                self.formulas.append((formulas.fill_into, out, places, source))
        return out

    def new(self, array: Array) -> Array:
        """Memory that nothing else has seen is about to become active. Saying so keeps constant data known as such."""
        if len(self.call.ledgers) == 1:
            self.call.ledgers[0].activate(array)
        return array

    def computed(self, formula: Callable[..., None], size: int, *args: Any) -> Array:
        self.formulas.append((formula, out := self.new(np.zeros(size)), *args))
        return out

    # Results

    def are_new(self, leaves: Sequence[Any]) -> list[bool]:
        """Which are floats that the call has made. A view or a reference has the derivative of what it shows."""
        old = {_memory(leaf) if type(leaf) is np.ndarray else id(leaf) for leaf in self._given}
        return [
            is_real(leaf) and (_memory(leaf) if type(leaf) is np.ndarray else id(leaf)) not in old for leaf in leaves
        ]

    def matched(self, result: Tree, probe: Any, wanted: Sequence[bool]) -> Array:
        """What the probe has in place of the `wanted` leaves, as one flat array. The rest must agree."""
        tree = Tree(probe, like=result)
        probed = tree.leaves
        if len(probed) != len(result.leaves):
            raise self.call.refusal(*AS_LABELS)
        for leaf, other, is_wanted in zip(result.leaves, probed, wanted):
            if is_wanted and not (is_number(other) and np.shape(other) == np.shape(leaf)):
                raise self.call.refusal(*AS_LABELS)
            if is_integer(leaf) and is_real(other) and (self.positions(np.asarray(other, float)) >= 0).any():
                raise self.unreal(leaf)  # pandas keeps a column of integers so, if what it is given happens to be whole
            if not is_real(leaf) and not are_alike(leaf, other):
                raise self.call.refusal(*AS_LABELS) if type(leaf) is Label else self.unreal(leaf)
        return tree.floats(wanted)

    def unreal(self, leaf: Any) -> StadtError:
        return self.call.refusal(
            f"its result holds them as {getattr(leaf, 'dtype', type(leaf).__name__)}, which has no derivative here",
            _BY_DTYPE.get(getattr(getattr(leaf, "dtype", None), "kind", ""), _IN_FLOATS),
        )

    def deliver(self, result: Tree, wanted: Sequence[bool], flat: Array, is_followed: Array) -> Plan:
        """`flat` will have the derivatives of the `wanted` leaves, end to end, and their values where `is_followed`."""
        self._settling.append((flat, result.floats(wanted), is_followed))
        spans, start = {}, 0
        for k in np.flatnonzero(wanted).tolist():
            span = slice(start, start := start + np.size(result.leaves[k]))
            if is_followed[span].any() or self.call.is_active(result.leaves[k]):
                spans[k] = span
        is_fresh = not self._is_in_place
        self._tree = result = self._set_apart(result, spans) if is_fresh else result
        for k, span in spans.items():
            if type(leaf := result.leaves[k]) is np.ndarray:
                out = self.new(_writable(leaf)) if is_fresh else _writable(leaf)
                self.deliveries.append((formulas.copy_into, out, flat[span].reshape(leaf.shape)))
            else:
                self._scalars[k] = len(self.deliveries)
                self.deliveries.append((formulas.element, flat, span.start, type(leaf)))
        return self

    def _set_apart(self, result: Tree, followed: dict[int, slice]) -> Tree:
        """Memory is active as a whole, so constant columns that shared it could no longer serve as keys."""
        arrays = {k: leaf for k, leaf in enumerate(result.leaves) if type(leaf) is np.ndarray}
        constant = {_memory(array) for k, array in arrays.items() if k not in followed}
        shared = {
            k for k, array in arrays.items() if k in followed and (_memory(array) in constant or _is_strided(array))
        }
        if shared:
            self.result = result.rebuilt([leaf.copy() if k in shared else leaf for k, leaf in enumerate(result.leaves)])
        return Tree(self.result, like=result) if shared else result

    def overwrite(self, out: Array, formula: Callable[..., None], *args: Any) -> Plan:
        """For a new array of the result's, which one formula gives whole."""
        out = self.new(_writable(out))
        self.formulas.append((formula, out, *args))
        self._settling.append((out, out.copy(), np.True_))
        return self

    def settle(self) -> None:
        """Put the library's values in place of the formulas', which must have been the same function."""
        for out, values, is_followed in self._settling:
            is_checked = is_followed & np.isfinite(values) & (out != values)
            if self.checks and is_checked.any():
                scale = max(map(_largest, [values, *self.sources]))
                tolerance = max(_AGREEMENT, 1e3 * np.finfo(values.dtype).eps) * scale
                if not np.all(np.abs(out - values)[is_checked] <= tolerance):
                    raise self.call.refusal(NOT_FOLLOWED)
            out[...] = values

    def finish(self, delivered: Sequence[Any]) -> Any:
        """A float has its derivative by its identity, so the result is given those that were `delivered`."""
        if not self._scalars:
            return self.result
        tree, scalars = self._tree, self._scalars
        made = tree.rebuilt([delivered[scalars[k]] if k in scalars else leaf for k, leaf in enumerate(tree.leaves)])
        if not self._is_in_place:
            return made
        for old, new in zip(*(arrays_of(next(iter(held_by(value).values()), value)) for value in (tree.value, made))):
            if old.dtype == object:
                _writable(old)[...] = new
        return self.result
