"""Marks for the compiler, which do nothing when they run."""

from __future__ import annotations

from stadt.errors import StadtError


def checkpointed(steps: range) -> range:
    """`steps`, for a `for` loop that the reverse pass runs again, a segment at a time, instead of saving its values."""
    if type(steps) is not range:
        raise StadtError(
            f"checkpointed takes a range, and got a {type(steps).__name__}",
            "Write `for t in checkpointed(range(len(items)))`, and index the items.",
        )
    return steps


def checkpoint_this_loop() -> None:
    """The same mark inside a body, for a loop that is compiled apart from the range that it runs over."""


def evaluated(*values: object) -> None:
    """Keeps a result that nothing reads. Its reverse pass alone would miss an error, such as shapes that differ."""


def release_segment() -> None:
    """No kernel spans this call, so the arrays that a segment saved are freed before the next one runs."""


def compared_exactly(name: str, parameter: object, other: object) -> None:
    """A library is about to test whether its parameter `name` has one special value."""


def is_reversed(value: object) -> bool:
    """Whether reverse mode differentiates `value`. It calls `was_reversed` in place of this where it does."""
    return False


def was_reversed(value: object) -> bool:
    return True
