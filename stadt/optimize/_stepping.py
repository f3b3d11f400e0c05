"""One step of `fit`: the loss and its gradient, and then the optimiser, around what the loss writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.driver.arguments import location_of
from stadt.driver.settings import settings_from
from stadt.optimize._optimisers import Optimiser
from stadt.optimize._state import State, merged, own_copy, updated, with_model, without, written
from stadt.runtime.shadows import require_real_scalar
from stadt.runtime.structure import flatten
from stadt.transforms.derivative import Derivative, new_derivative
from stadt.transforms.pullbacks import with_pullback
from stadt.tree._layout import BadInput, Layout, describe, layout_of

_MOST_RESHAPINGS = 2  # of the model, each of which compiles the gradient again


class Stepper:
    """One of stadt's optimisers remembers the `state`, so that a later fit with it holds the same leaves."""

    def __init__(self, loss: Callable[..., Any], optimiser: Any, has_grad: bool, options: dict[str, Any]) -> None:
        self._loss, self._optimiser, self._has_written = loss, optimiser, False
        self.state: State = dict(optimiser._written) if isinstance(optimiser, Optimiser) else {}
        self._derivative: Derivative | None = None
        self._reshapings = 0
        if not has_grad:
            self._derivative = new_derivative(with_model(loss), 0, True, True, settings_from(options))
        elif type(loss) is Derivative and loss._wrt == 0 and loss._with_value and not loss._has_aux:
            self._derivative = new_derivative(with_model(loss.__wrapped__), 0, True, True, loss._settings)

    def _call(self, params: Any, arguments: tuple[Any, ...]) -> Any:
        if self._derivative is None:
            model = own_copy(params)
            value, gradient = getattr(self._loss, "_without_writes", self._loss)(model, *arguments)
            return (value, model), gradient
        if self._reshapings < _MOST_RESHAPINGS:
            return self._derivative(params, *arguments)
        # A pullback is not compiled for one structure, so it suits a model that keeps growing.
        function, settings = self._derivative.__wrapped__, self._derivative._settings
        both, pullback = with_pullback(function, (params, *arguments), {}, 0, settings)
        require_real_scalar(both[0])
        return both, pullback((1.0, None))

    def evaluate(self, params: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any, Any]:
        """The loss, its gradient in what is trained, and the model as the loss left it."""
        (value, after), gradient = self._call(params, arguments)
        changes = written(params, after)
        self._has_written = bool(changes)
        if changes or self.state:
            layout = layout_of(params)
            self._reshapings += len(layout.places) != sum(map(len, flatten(after)[1:]))
            self.state = updated(self.state, layout, gradient, changes)
            self._require_something_to_train(layout)
            gradient = without(self.state, layout, gradient)
        return value, gradient, after

    def step(self, params: Any, gradient: Any, after: Any) -> Any:
        if self.state and isinstance(self._optimiser, Optimiser):
            self._optimiser._written = self.state
        moved = self._optimiser.step(params, gradient)
        return merged(self.state, moved, after) if self._has_written or self.state else moved

    def _require_something_to_train(self, layout: Layout) -> None:
        paths = [layout.places[tie[0]].path for tie in layout.ties]
        if all(path in self.state and self.state[path].changed.all() for path in paths):
            raise BadInput(
                f"the loss writes to every parameter, such as {describe(paths[0])}, and what it writes is not trained",
                "Give the new value another name: w = p / norm, and not p /= norm.",
                location_of(self._loss),
            )
