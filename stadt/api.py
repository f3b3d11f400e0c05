"""The transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from stadt.driver.arguments import Wrt, check_wrt, mirrored, moves, observes, place, take_apart
from stadt.driver.checking import compare_with_differences
from stadt.driver.derivative import entry_point, new_derivative
from stadt.driver.inspection import stage_text
from stadt.driver.settings import Settings, settings_from
from stadt.driver.steering import announces_rule
from stadt.driver.sweeps import forward_sweep, reverse_sweep
from stadt.errors import StadtError
from stadt.transforms.jacobians import AlongVector, Jacobian, Mode
from stadt.transforms.transformed import Transformed
from stadt.transforms.user_rules import register

_F = TypeVar("_F", bound=Callable[..., Any])
observes(settings_from)
observes(place)
observes(check_wrt)


@observes
def _require_callable(f: Any) -> None:
    if not callable(f):
        raise StadtError(f"expected a function, and got a {type(f).__name__}", "Pass the function, not its result.")


def grad(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the gradient of `f`, or `(gradient, aux)` with `has_aux`."""
    _require_callable(f)
    return new_derivative(f, wrt, has_aux, False, settings_from(options))


def value_and_grad(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    _require_callable(f)
    return new_derivative(f, wrt, has_aux, True, settings_from(options))


def vjp(f: Callable[..., Any], *args: Any, wrt: Wrt | None = None, **options: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`f(*args)`, and a function from a cotangent of it to the cotangents of what `wrt` selects.

    With `wrt=None` the pullback returns a tuple with an entry for each argument. It may be called many times.
    """
    _require_callable(f)
    return _vjp(f, args, {}, wrt, settings_from(options))


@entry_point
def _vjp(
    f: Any, args: tuple[Any, ...], keywords: dict[str, Any], wrt: Wrt | None, settings: Settings
) -> tuple[Any, Callable[[Any], Any]]:
    selection = tuple(range(len(args))) if wrt is None else wrt
    check_wrt(selection)
    placement = place(f, selection, len(args), tuple(keywords))
    values = (*args, *keywords.values(), *placement.defaults.values())
    trees = take_apart(values, placement.positions, wrt is not None)
    value, pull = reverse_sweep(f, trees, values, (*keywords, *placement.defaults), settings)

    def pullback(cotangent: Any) -> Any:
        cotangents = _pull_back(f, pull, cotangent)
        return mirrored(trees, cotangents, placement.positions, isinstance(selection, tuple))

    return value, pullback


@entry_point
def _pull_back(f: Any, pull: Callable[[Any], Any], cotangent: Any) -> Any:
    return pull(cotangent)


@entry_point
def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative along `tangents`, where None means zero."""
    _require_callable(f)
    if (
        not isinstance(primals, (tuple, list))
        or not isinstance(tangents, (tuple, list))
        or len(primals) != len(tangents)
    ):
        raise StadtError("primals and tangents must be tuples of one length", "Write jvp(f, (x,), (dx,)).")
    trees = take_apart(primals, tuple([k for k in range(len(primals)) if tangents[k] is not None]))
    return forward_sweep(f, trees, primals, tangents, (), settings_from(options))


@moves
def _jacobian(name: str, f: Any, mode: Mode, wrt: Wrt, has_aux: bool, options: dict[str, Any]) -> Transformed:
    _require_callable(f)
    check_wrt(wrt)
    with_value = name == "value_and_jacobian"
    return Transformed(f, Jacobian(name, settings_from(options), mode, wrt, bool(has_aux), with_value))


def jacrev(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the Jacobian of `f`, row by row. Its shape is `out.shape + in.shape`."""
    return _jacobian("jacrev", f, "reverse", wrt, has_aux, options)


def jacfwd(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the Jacobian of `f`, column by column. Its shape is `out.shape + in.shape`."""
    return _jacobian("jacfwd", f, "forward", wrt, has_aux, options)


def jacobian(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """`jacfwd` or `jacrev`, whichever has fewer directions to follow."""
    return _jacobian("jacobian", f, "cheaper", wrt, has_aux, options)


def value_and_jacobian(
    f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any
) -> Callable[..., Any]:
    """A function that returns `(value, jacobian)`, or `((value, aux), jacobian)` with `has_aux`."""
    return _jacobian("value_and_jacobian", f, "cheaper", wrt, has_aux, options)


def hessian(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the second derivatives of `f`. Their shape is `out.shape + in.shape + in.shape`."""
    return jacfwd(jacrev(f, wrt, has_aux, **options), wrt, has_aux, **options)


@moves
def hvp(f: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A function `(x, v, *rest)` that returns the Hessian of `f` at `x` times `v`, as SciPy's `hessp` does."""
    return Transformed(grad(f, **options), AlongVector("jvp", settings_from(options)))


def _registering(f: Any, kind: str) -> Callable[[_F], _F]:
    _require_callable(f)

    def decorate(rule: _F) -> _F:
        _require_callable(rule)
        register(f, kind, rule)
        return rule

    return decorate


def vjp_rule(f: Callable[..., Any]) -> Callable[[_F], _F]:
    """Decorates `rule(*args) -> (value, pullback)`. The pullback returns a tuple, with an entry for each argument."""
    return _registering(f, "vjp")


def jvp_rule(f: Callable[..., Any]) -> Callable[[_F], _F]:
    """Decorates `rule(primals, tangents) -> (value, tangent)`."""
    return _registering(f, "jvp")


announces_rule(vjp_rule, jvp_rule)


@entry_point
def source(f: Callable[..., Any], *args: Any, wrt: Wrt = 0, stage: str = "python", **options: Any) -> str:
    """The text of a compiler stage for these argument types. With no arguments, the adjoint for any types."""
    _require_callable(f)
    return stage_text(new_derivative(f, wrt, False, True, settings_from(options)), args, {}, stage)


def check_grad(f: Callable[..., Any], *args: Any, wrt: Wrt = 0, rtol: float | None = None) -> None:
    """Compare the gradient with finite differences. A mismatch raises, and names the worst element."""
    _require_callable(f)
    compare_with_differences(new_derivative(f, wrt, False, False, Settings()), args, rtol)
