"""The operation that stops a derivative."""

from __future__ import annotations

from typing import Any

from stadt.rules.batching import as_it_is, batches
from stadt.rules.kinds import Shape, constant
from stadt.runtime.memory import fresh


def detached(value: Any) -> Any:
    """A copy that has no derivative."""
    return fresh(value)


constant(detached, shape=Shape.AXES)
batches(detached)(as_it_is)
