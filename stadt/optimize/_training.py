"""The training loop."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Callable, Container, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.api import _require_callable
from stadt.driver.arguments import location_of
from stadt.driver.settings import settings_from
from stadt.errors import StadtError
from stadt.optimize._optimisers import Adam, Optimiser
from stadt.optimize._starts import check_start
from stadt.optimize._stepping import Stepper
from stadt.runtime.structure import flatten
from stadt.tree._layout import BadInput, Path, layout_of, name_of
from stadt.tree._vectors import typed_layout


@dataclass
class FitResult:
    """`params` after the last step, and the loss before each step."""

    params: Any
    losses: list[float]

    def __repr__(self) -> str:
        last = f", last loss {self.losses[-1]:.6g}" if self.losses else ""
        return f"<FitResult of {len(self.losses)} steps{last}>"


class NonFiniteError(StadtError):
    """A fit met a NaN or an infinity. `params` are the last that gave none, and `losses` lead up to it."""

    params: Any
    losses: list[float]


def fit(
    loss: Callable[..., Any],
    params: Any,
    batches: Iterable[Any] | None = None,
    optimiser: Optimiser | None = None,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    callback: Callable[[FitResult], object] | None = None,
    progress: bool | None = None,
    has_grad: bool = False,
    **options: Any,
) -> FitResult:
    """Take a step on `loss(params, batch)` for each batch, or on `loss(params)` if there are none.

    It ends after `steps` steps or `epochs` passes over `batches`, whichever is first; with neither, after
    one pass. `callback(result)` runs after each step, and may raise StopIteration. With `has_grad`, `loss`
    returns `(value, gradient)`. A NaN or an infinity raises NonFiniteError. That, Ctrl-C and any other
    exception carry the last good parameters as `.params`, and the `.losses` so far.

    What the loss writes into the model, such as running statistics, is kept and is not trained. `params` itself
    is never changed.
    """
    _require_callable(loss)
    optimiser = Adam() if optimiser is None else optimiser
    _check_plan(batches, optimiser, steps, epochs, options)
    stepper = Stepper(loss, optimiser, has_grad or returns_gradient(loss), options)
    layout = typed_layout(params)
    if not layout.values:
        check_start(layout, None, "params")
    params = layout.tree
    result, last_good, is_on_trial = FitResult(params, []), params, False
    try:
        with _progress_bar(_total(batches, steps, epochs), progress) as bar:
            for arguments in itertools.islice(_arguments(batches, steps, epochs), steps):
                is_on_trial = True
                value, gradient, after = stepper.evaluate(result.params, arguments)
                _require_finite(loss, len(result.losses), {"the loss": value, "the gradient": gradient})
                last_good, is_on_trial = result.params, False
                moved = stepper.step(result.params, gradient, after)
                _require_finite(loss, len(result.losses), {"the new value": moved}, stepper.state)
                result.params = moved
                result.losses.append(float(value))
                bar.set_postfix_str(f"loss {result.losses[-1]:.4g}", refresh=False)
                bar.update()
                if callback is not None and _asks_to_stop(callback, result):
                    break
    except BaseException as error:
        has_failed = is_on_trial and isinstance(error, Exception)
        _attach(error, last_good if has_failed else result.params, result.losses)
        raise
    return result


def returns_gradient(function: Any) -> bool:
    """Whether this is one of stadt's own functions that give a value and a gradient."""
    return type(function).__module__.startswith("stadt.") and getattr(function, "_with_value", False)


def _check_plan(batches: Any, optimiser: Any, steps: Any, epochs: Any, options: dict[str, Any]) -> None:
    if "optimizer" in options:
        raise TypeError("fit() spells that keyword optimiser")
    settings_from(options)
    usage = "Write fit(loss, params, batches, Adam(0.01), epochs=10), or fit(loss, params, optimiser=..., steps=100)."
    if batches is not None and not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise BadInput(f"batches is a {type(batches).__name__}, which cannot be iterated over", usage)
    is_data = isinstance(batches, tuple) and all(hasattr(part, "shape") for part in batches)
    if is_data or isinstance(batches, (dict, str)) or hasattr(batches, "columns"):
        raise BadInput(
            f"batches is a {type(batches).__name__} that looks like the data itself",
            "Pass [data] to use it all in each step, or stadt.optimize.minibatches(data, size).",
        )
    if isinstance(optimiser, type) or not hasattr(optimiser, "step"):
        raise BadInput(f"optimiser is {optimiser!r}, and not an instance with a step method", usage)
    for name, count in (("steps", steps), ("epochs", epochs)):
        if count is not None and (not isinstance(count, (int, np.integer)) or count < 0):
            raise BadInput(f"{name} is {count!r}", "Give an int that is not negative.")
    if batches is None and steps is None and epochs is None:
        raise BadInput("with no batches, fit needs to be told how many steps to take", usage)
    if isinstance(batches, Iterator) and epochs is not None and epochs > 1:
        raise BadInput(
            f"batches is an iterator, which can be read once, and epochs is {epochs}",
            "Pass a list, or stadt.optimize.minibatches(data, size).",
        )


def _progress_bar(total: int | None, progress: bool | None) -> Any:
    from tqdm import tqdm

    hidden = None if progress is None else not progress  # None hides it unless stderr is a terminal
    columns, rows = shutil.get_terminal_size()  # left to itself, tqdm draws nothing on a terminal that reports no size
    return tqdm(total=total, disable=hidden, unit="step", ncols=columns - 1, nrows=rows)


def _total(batches: Any, steps: int | None, epochs: int | None) -> int | None:
    length = 1 if batches is None else len(batches) if isinstance(batches, Sized) else None
    if length is None or (epochs is None and steps is not None):
        return steps
    total = length * (1 if epochs is None else epochs)
    return total if steps is None else min(total, steps)


def _arguments(batches: Any, steps: int | None, epochs: int | None) -> Iterator[tuple[Any, ...]]:
    """What follows the parameters in each call of the loss."""
    taken = 0
    for _ in range(epochs) if epochs is not None else range(1) if steps is None else itertools.count():
        before = taken
        for arguments in [()] if batches is None else zip(batches):
            taken += 1
            yield arguments
        if taken == before:
            raise BadInput(
                f"batches ran out after {taken} steps" if taken else "batches is empty",
                "Pass something that can be read again, such as a list, or stadt.optimize.minibatches(data, size).",
            )


def _asks_to_stop(callback: Callable[[FitResult], object], result: FitResult) -> bool:
    try:
        callback(result)
    except StopIteration:
        return True
    return False


def _require_finite(loss: Any, step: int, trees: dict[str, Any], state: Container[Path] = ()) -> None:
    """What the loss keeps in its `state` may be infinite, as a running minimum is at first."""
    for what, tree in trees.items():
        if all(np.isfinite(leaf).all() for leaf in flatten(tree)[1]):
            continue
        layout = layout_of(tree)
        for tie, leaf in zip(layout.ties, layout.values):
            if not np.isfinite(leaf).all() and (layout.places[tie[0]].path not in state or np.isnan(leaf).any()):
                name = name_of(layout.places[tie[0]].path)
                first = (
                    "Check the data and the starting parameters" if step == 0 else "Lower the learning rate, or clip"
                )
                raise NonFiniteError(
                    f"{what}{f' of {name!r}' if name else ''} is {'NaN' if np.isnan(leaf).any() else 'infinite'} "
                    f"at step {step}",
                    f"{first}. fit(..., check_finite=True) names the line that makes it.",
                    location_of(getattr(loss, "__wrapped__", loss)),
                )


def _attach(error: BaseException, params: Any, losses: list[float]) -> None:
    vars(error).update(params=params, losses=losses)
    if losses:
        error.add_note(
            f"fit stopped after {len(losses)} steps. The last good parameters are this exception's .params "
            "(at a prompt, sys.last_value.params)."
        )
