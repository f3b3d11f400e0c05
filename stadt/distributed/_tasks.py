"""What a worker runs. Only numbers come back: the user's classes here may be copies of the caller's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stadt.api import jvp, value_and_grad
from stadt.runtime.structure import CHOSEN_FIELDS, flatten
from stadt.tree._layout import Layout, layout_of, rebuilt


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

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.function, self.options, self.template, self.chosen_fields)


def run(task: Callable[..., list[Any]], *inputs: Any) -> list[Any]:
    from stadt.distributed._shipping import Parcel

    return task(*[given.contents if isinstance(given, Parcel) else given for given in inputs])


def gradient_on(job: Job, values: list[Any], shard: Any) -> list[Any]:
    """The value, and then the gradient at each position."""
    value, gradient = job.derivative(rebuilt(job.layout, values), shard)
    return [value, *flatten(gradient)[1]]


def product_on(job: Job, both: tuple[list[Any], list[Any]], shard: Any) -> list[Any]:
    """The same, of their derivative along a direction."""
    params, direction = rebuilt(job.layout, both[0]), rebuilt(job.layout, both[1], keep_others=False)
    _, (slope, product) = jvp(job.derivative, (params, shard), (direction, None), **job.options)
    return [slope, *flatten(product)[1]]
