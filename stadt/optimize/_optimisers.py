"""First-order optimisers, with the update formulas of PyTorch's.

A step writes to no array, and changes the optimiser in one last assignment. So one that fails or is
interrupted leaves everything as it was, and a derivative can pass through it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from stadt.optimize._freezing import frozen_masks, rereadable
from stadt.optimize._schedules import Schedule, rate_at, require_number
from stadt.optimize._starts import check_start
from stadt.rules.references import moves, observes
from stadt.runtime.devices import is_array
from stadt.tree._layout import BadInput, Layout, Path, parts_in, rebuilt, shaped_like, summed
from stadt.tree._vectors import typed_layout

_T = TypeVar("_T")
Shapes = dict[str, tuple[int, ...]]


class Optimiser:
    """What every optimiser does around its formula: ties, freezing, clipping and the schedule."""

    _written: Mapping[Path, Any] = {}  # the leaves that `fit` has seen the loss write to, which may come and go

    def __init__(
        self,
        learning_rate: float | Schedule,
        weight_decay: float,
        clip_value: float | None,
        clip_norm: float | None,
        frozen: Any,
    ) -> None:
        require_number("learning_rate", 0 if callable(learning_rate) else learning_rate)
        require_number("weight_decay", weight_decay)
        require_number("clip_value", 0 if clip_value is None or clip_value == math.inf else clip_value)
        require_number("clip_norm", 0 if clip_norm is None or clip_norm == math.inf else clip_norm)
        self.learning_rate, self.frozen = learning_rate, rereadable(frozen)
        self._weight_decay, self._clip_value, self._clip_norm = weight_decay, clip_value, clip_norm
        self._state: tuple[int, Shapes, dict[str, Any]] = (0, {}, {})

    @property
    def steps(self) -> int:
        """How many steps it has taken."""
        return self._state[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.steps} steps>"

    def step(self, params: _T, gradient: Any) -> _T:
        """New parameters, one step on. A leaf whose gradient is None stays as it is."""
        steps, known, memories = self._state
        layout = typed_layout(params)
        shapes = _shapes(layout, known, self.frozen, self._written)
        rate = rate_at(self.learning_rate, steps)
        require_number(f"the learning rate at step {steps}", rate)
        masks = _with_written(frozen_masks(layout, self.frozen), layout, self._written)
        slopes = self._clipped(_slopes(layout, gradient, masks))
        values, memories = [], dict(memories)
        for name, leaf, slope, mask in zip(shapes, layout.values, slopes, masks):
            if slope is None:
                values.append(leaf)
                continue
            moved, memories[name] = self._update(_as_real(leaf), slope, memories.get(name), rate)
            moved = moved[0] + 1j * moved[1] if np.iscomplexobj(leaf) else moved
            values.append(shaped_like(np.where(mask, leaf, moved) if mask.any() else moved, leaf))
        result: _T = rebuilt(layout, values)
        self._state = steps + 1, shapes, memories
        return result

    def _clipped(self, slopes: list[Any]) -> list[Any]:
        if self._clip_value is not None:
            slopes = [
                None if slope is None else np.clip(slope, -self._clip_value, self._clip_value) for slope in slopes
            ]
        if self._clip_norm is None:
            return slopes
        # Squares are taken in float64, since it is the huge gradients that need clipping.
        norms = [np.linalg.norm(slope.astype(np.float64).ravel()) for slope in slopes if slope is not None]
        scale = float(self._clip_norm / (math.hypot(*[float(norm) for norm in norms]) + 1e-6))
        return slopes if scale >= 1 else [None if slope is None else slope * scale for slope in slopes]

    def _update(self, value: Any, slope: Any, memory: Any, rate: float) -> tuple[Any, Any]:
        """The next value of one real parameter, and what to remember. `memory` is None at first."""
        raise NotImplementedError


class SGD(Optimiser):
    """Gradient descent, with optional momentum."""

    def __init__(
        self,
        learning_rate: float | Schedule,
        momentum: float = 0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0,
        clip_value: float | None = None,
        clip_norm: float | None = None,
        frozen: Any = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay, clip_value, clip_norm, frozen)
        require_number("momentum", momentum)
        self._momentum, self._nesterov = momentum, nesterov

    def _update(self, value: Any, slope: Any, memory: Any, rate: float) -> tuple[Any, Any]:
        slope = slope if _is_off(self._weight_decay) else slope + self._weight_decay * value
        if _is_off(self._momentum):
            return value - rate * slope, None
        velocity = slope.copy() if memory is None else self._momentum * memory + slope
        return value - rate * (slope + self._momentum * velocity if self._nesterov else velocity), velocity


class Adam(Optimiser):
    """Adam. `weight_decay` is an L2 penalty, added to the gradient."""

    def __init__(
        self,
        learning_rate: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        clip_value: float | None = None,
        clip_norm: float | None = None,
        frozen: Any = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay, clip_value, clip_norm, frozen)
        if not isinstance(betas, (tuple, list)) or len(betas) != 2:
            raise BadInput(f"betas is {betas!r}", "Give a pair, such as (0.9, 0.999).")
        for beta in betas:
            require_number("one of betas", beta, below=1)
        require_number("eps", eps)
        self._betas, self._eps = betas, eps

    def _update(self, value: Any, slope: Any, memory: Any, rate: float) -> tuple[Any, Any]:
        slope = slope if _is_off(self._weight_decay) else slope + self._weight_decay * value
        return self._adapt(value, slope, memory, rate)

    def _adapt(self, value: Any, slope: Any, memory: Any, rate: float) -> tuple[Any, Any]:
        first, second = self._betas
        count, mean, square = (0, 0.0, 0.0) if memory is None else memory
        count = count + 1
        mean = first * mean + (1 - first) * slope
        square = second * square + (1 - second) * slope * slope
        # The least float keeps the root's slope finite where the gradient has always been 0.
        spread = np.sqrt(square + np.finfo(square.dtype).tiny) / math.sqrt(1 - second**count) + self._eps
        return value - float(rate / (1 - first**count)) * mean / spread, (count, mean, square)


class AdamW(Adam):
    """Adam, with `weight_decay` applied to the parameters directly."""

    def __init__(
        self,
        learning_rate: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        clip_value: float | None = None,
        clip_norm: float | None = None,
        frozen: Any = None,
    ) -> None:
        super().__init__(
            learning_rate, betas, eps, weight_decay, clip_value=clip_value, clip_norm=clip_norm, frozen=frozen
        )

    def _update(self, value: Any, slope: Any, memory: Any, rate: float) -> tuple[Any, Any]:
        return self._adapt(value * float(1 - rate * self._weight_decay), slope, memory, rate)


def _is_off(setting: Any) -> bool:
    """A float that is 0 may be one that is being differentiated, and its term then has a slope."""
    return isinstance(setting, int) and setting == 0


def _as_real(value: Any) -> Any:
    """Complex numbers move as two real ones. In float16, squares and `eps` would vanish."""
    value = value if is_array(value) else np.asarray(value)
    if np.iscomplexobj(value):
        return np.stack([value.real, value.imag])
    return value.astype(np.float32) if value.dtype == np.float16 else value


def _slopes(layout: Layout, gradient: Any, masks: list[Any]) -> list[Any]:
    """Each parameter's whole gradient as real numbers, with none for what is frozen."""
    parts = parts_in(layout, gradient, "the gradient")
    _require_gradient(layout, parts)
    slopes: list[Any] = []
    for leaf, own, mask in zip(layout.values, parts, masks):
        if not own or mask.all():
            slopes.append(None)
        else:
            total = summed([_in_dtype_of(leaf, part) for part in own])
            slopes.append(_as_real(np.where(mask, 0, total) if mask.any() else total))
    return slopes


def _in_dtype_of(leaf: Any, part: Any) -> Any:
    return part if is_array(part) and part.dtype == np.result_type(leaf) else np.asarray(part, np.result_type(leaf))


@observes
def _require_gradient(layout: Layout, parts: list[list[Any]]) -> None:
    remedy = "Pass what stadt.grad gives for these parameters. value_and_grad gives a pair, with it second."
    if not any(parts):
        raise BadInput("the gradient is None for every parameter", remedy)
    for k, leaf in enumerate(layout.values):
        for part in parts[k]:
            given = part if is_array(part) else np.array(part, dtype=object)
            name = f" of {layout.name(k)!r}" if layout.name(k) else ""
            if given.shape != np.shape(leaf):
                raise BadInput(f"the gradient{name} has shape {given.shape}, and not {np.shape(leaf)}", remedy)
            dtype = part.dtype if is_array(part) else np.asarray(part).dtype
            if not np.can_cast(dtype, np.result_type(leaf), "same_kind"):
                raise BadInput(f"the gradient{name} is {dtype}, and not {np.result_type(leaf)}", remedy)


@moves
def _with_written(masks: list[Any], layout: Layout, written: Mapping[Path, Any]) -> list[Any]:
    paths = [layout.places[tie[0]].path for tie in layout.ties] if written else []
    return [
        np.True_ if path in written and written[path].held.all() else mask for path, mask in zip(paths, masks)
    ] or masks


@moves
def _shapes(layout: Layout, known: Shapes, frozen: Any, written: Mapping[Path, Any]) -> Shapes:
    """Each parameter's shape under the key of its memory, checked against the steps before."""
    shapes = {repr(layout.places[tie[0]].path): np.shape(leaf) for tie, leaf in zip(layout.ties, layout.values)}
    if not known:
        check_start(layout, frozen, "params")
    elif shapes != known and (strays := {key for key, _ in shapes.items() ^ known.items()} - set(map(repr, written))):
        changed = [k for k, key in enumerate(shapes) if key in strays]
        what = f"{layout.name(changed[0]) or 'the array'!r} is new or has another shape" if changed else "some are gone"
        raise BadInput(
            f"these are not the parameters that this optimiser has been stepping: {what}",
            "Make a new optimiser for each model.",
        )
    return shapes
