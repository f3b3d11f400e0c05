"""What a worker runs. Only numbers come back: the user's classes here may be copies of the caller's."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stadt.api import jvp, value_and_grad
from stadt.distributed._randomness import borrowed
from stadt.driver.arguments import location_of
from stadt.optimize._state import with_model, written
from stadt.runtime.structure import CHOSEN_FIELDS, flatten
from stadt.tree._layout import BadInput, Layout, describe, layout_of, rebuilt


@dataclass(frozen=True)
class Job:
    """All that stays the same from call to call, so that a worker compiles once."""

    function: Callable[..., Any]
    options: dict[str, Any]
    template: Any  # the parameters, with placeholders for their numbers
    chosen_fields: dict[type, tuple[str, ...]]

    @functools.cached_property
    def layout(self) -> Layout:
        CHOSEN_FIELDS.update(self.chosen_fields)
        return layout_of(self.template)

    @functools.cached_property
    def derivative(self) -> Callable[..., Any]:
        return value_and_grad(self.function, **self.options)

    @functools.cached_property
    def derivative_with_model(self) -> Callable[..., Any]:
        return value_and_grad(with_model(self.function), has_aux=True, **self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.function, self.options, self.template, self.chosen_fields)


def run(task: Callable[..., list[Any]], states: bytes, *inputs: Any) -> tuple[list[Any], list[bytes | None]]:
    """The task's numbers, and where it left the generators that start from the pickled `states`."""
    from stadt.distributed._shipping import Transfer

    generators = [one for given in inputs if isinstance(given, Transfer) for one in given.generators]
    with borrowed(generators, pickle.loads(states)) as endings:
        numbers = task(*[given.contents if isinstance(given, Transfer) else given for given in inputs])
    return numbers, endings


def gradient_on(job: Job, values: list[Any], shard: Any) -> list[Any]:
    """The value, and then the gradient at each position."""
    value, gradient = job.derivative(rebuilt(job.layout, values), shard)
    return [value, *flatten(gradient)[1]]


def gradient_without_writes_on(job: Job, values: list[Any], shard: Any) -> list[Any]:
    """The same for `fit`, which promises to keep what the loss writes into the model."""
    params = rebuilt(job.layout, values)
    (value, after), gradient = job.derivative_with_model(params, shard)
    for path in written(params, after):
        raise BadInput(
            f"the loss writes to {describe(path)} in the model, and on a cluster each shard would write its own",
            "Leave the write out of this loss, and update that in fit's callback or after the fit.",
            location_of(job.function),
        )
    return [value, *flatten(gradient)[1]]


def product_on(job: Job, both: tuple[list[Any], list[Any]], shard: Any) -> list[Any]:
    """The same, of their derivative along a direction."""
    params, direction = rebuilt(job.layout, both[0]), rebuilt(job.layout, both[1], keep_others=False)
    _, (slope, product) = jvp(job.derivative, (params, shard), (direction, None), **job.options)
    return [slope, *flatten(product)[1]]
