"""Rules for the stand-in frame of a call that reads its caller's variables."""

from __future__ import annotations

from typing import Any

from stadt.rules.kinds import composite, when_dispatched
from stadt.rules.references import moves, observes
from stadt.runtime import frames

observes(frames.named_variables)
moves(frames.from_frame)


@composite(frames.is_constant)
def left_to_run_time(*values: Any) -> Any:
    return NotImplemented


@when_dispatched(frames.is_constant)
def meets_an_active_number(*values: Any) -> bool:
    """A call that meets none is never compiled."""
    return False
