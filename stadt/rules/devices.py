"""Moving arrays between the host and a GPU. A cotangent goes back to where its value was."""

from __future__ import annotations

from stadt.rules.kinds import Array, Memory, Products, Shape, linear, static
from stadt.runtime.devices import beside, is_array, new_on_device, to_device, to_host

static(is_array)


@linear(to_device, to_host, samples=(), shape=Shape.AXES, memory=Memory.EITHER)
@linear(new_on_device, samples=(), shape=Shape.AXES)
def moved(g: Array, value: Array) -> Products:
    return (beside(g, value),)


@linear(beside, samples=(), shape=Shape.AXES, memory=Memory.EITHER)
def moved_beside(g: Array, value: Array, other: Array) -> Products:
    return (beside(g, value),)
