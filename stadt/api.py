"""The transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stadt.driver.arguments import Wrt, check_wrt, mirrored, observes, place, take_apart
from stadt.driver.derivative import entry_point, new_derivative
from stadt.driver.settings import settings_from
from stadt.driver.sweeps import forward_sweep, reverse_sweep
from stadt.errors import StadtError

observes(settings_from)
observes(place)
observes(check_wrt)


@observes
def _require_callable(f: Any) -> None:
    if not callable(f):
        raise StadtError(
            f"expected a function, and got a {type(f).__name__}", "Pass the function, not its result."
        )


def grad(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the gradient of `f`, or `(gradient, aux)` with `has_aux`."""
    _require_callable(f)
    return new_derivative(f, wrt, has_aux, False, settings_from(options))


def value_and_grad(
    f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any
) -> Callable[..., Any]:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    _require_callable(f)
    return new_derivative(f, wrt, has_aux, True, settings_from(options))


@entry_point
def vjp(
    f: Callable[..., Any], *args: Any, wrt: Wrt | None = None, **options: Any
) -> tuple[Any, Callable[[Any], Any]]:
    """`f(*args)`, and a function from a cotangent of it to the cotangents of what `wrt` selects.

    With `wrt=None` the pullback returns a tuple with an entry for each argument. It may be called many times.
    """
    _require_callable(f)
    selection = tuple(range(len(args))) if wrt is None else wrt
    check_wrt(selection)
    placement = place(f, selection, len(args), ())
    values = (*args, *placement.defaults.values())
    trees = take_apart(values, placement.positions, wrt is not None)
    value, pull = reverse_sweep(f, trees, values, tuple(placement.defaults), settings_from(options))

    def pullback(cotangent: Any) -> Any:
        return mirrored(
            trees, _pull_back(f, pull, cotangent), placement.positions, isinstance(selection, tuple)
        )

    return value, pullback


@entry_point
def _pull_back(f: Any, pull: Callable[[Any], Any], cotangent: Any) -> Any:
    return pull(cotangent)


@entry_point
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], **options: Any
) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative along `tangents`, where None means zero."""
    _require_callable(f)
    if (
        not isinstance(primals, (tuple, list))
        or not isinstance(tangents, (tuple, list))
        or len(primals) != len(tangents)
    ):
        raise StadtError("primals and tangents must be tuples of one length", "Write jvp(f, (x,), (dx,)).")
    trees = take_apart(primals, tuple([k for k in range(len(primals)) if tangents[k] is not None]))
    return forward_sweep(f, trees, primals, tangents, settings_from(options))
