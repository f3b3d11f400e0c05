"""The transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from stadt import rules, solvers
from stadt.driver.arguments import Wrt, check_wrt
from stadt.driver.settings import Settings, settings_from
from stadt.errors import StadtError
from stadt.inspect.checking import compare_with_differences
from stadt.inspect.stages import stage_text
from stadt.rules.references import moves, observes
from stadt.specialise.calls.custom_rules import announces_rule
from stadt.transforms.checkpoints import Recomputed
from stadt.transforms.derivative import entry_point, new_derivative
from stadt.transforms.jacobians import Jacobian, Mode
from stadt.transforms.mapping import Mapped, axes_from
from stadt.transforms.nesting import dissolves
from stadt.transforms.products import AlongVector, Summed, Tangent
from stadt.transforms.pullbacks import with_pullback
from stadt.transforms.sparsity import SparseJacobian
from stadt.transforms.transformed import Transformed
from stadt.transforms.user_rules import register

_F = TypeVar("_F", bound=Callable[..., Any])
observes(settings_from)
rules.add_solvers(solvers, solvers.MODULES)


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
    return with_pullback(f, args, {}, wrt, settings_from(options))


@moves
def _jvp_of(f: Any, **options: Any) -> Transformed:
    _require_callable(f)
    return Transformed(f, Tangent("jvp", settings_from(options)))


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative along `tangents`, where None means zero."""
    pair: tuple[Any, Any] = _jvp_of(f, **options)(primals, tangents)
    return pair


@moves
def _jacobian(name: str, f: Any, mode: Mode, wrt: Wrt, has_aux: bool, options: dict[str, Any]) -> Callable[..., Any]:
    _require_callable(f)
    check_wrt(wrt)
    settings = settings_from({name: value for name, value in options.items() if name != "sparsity"})
    recipe = Jacobian(name, settings, mode, wrt, bool(has_aux), name == "value_and_jacobian")
    return Transformed(f, recipe) if options.get("sparsity") is None else SparseJacobian(f, recipe, options["sparsity"])


def jacrev(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the Jacobian of `f`, row by row. Its shape is `out.shape + in.shape`."""
    return _jacobian("jacrev", f, "reverse", wrt, has_aux, options)


def jacfwd(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the Jacobian of `f`, column by column. Its shape is `out.shape + in.shape`."""
    return _jacobian("jacfwd", f, "forward", wrt, has_aux, options)


def jacobian(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """`jacfwd` or `jacrev`, whichever has fewer directions. With `sparsity=pattern` it returns a sparse array."""
    return _jacobian("jacobian", f, "cheaper", wrt, has_aux, options)


def value_and_jacobian(
    f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any
) -> Callable[..., Any]:
    """A function that returns `(value, jacobian)`, or `((value, aux), jacobian)` with `has_aux`."""
    return _jacobian("value_and_jacobian", f, "cheaper", wrt, has_aux, options)


@moves
def hessian(f: Callable[..., Any], wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Callable[..., Any]:
    """A function that returns the second derivatives of `f`. Their shape is `out.shape + in.shape + in.shape`."""
    plain = {name: value for name, value in options.items() if name != "sparsity"}
    first = jacrev if options.get("sparsity") is None else grad
    return jacfwd(first(f, wrt, has_aux, **plain), wrt, has_aux, **options)


@moves
def hvp(f: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A function `(x, v, *rest)` that returns the Hessian of `f` at `x` times `v`, as SciPy's `hessp` does."""
    return Transformed(grad(f, **options), AlongVector("jvp", settings_from(options)))


@moves
def elementwise_grad(f: Callable[..., Any], wrt: Wrt = 0, **options: Any) -> Callable[..., Any]:
    """A function that returns the slope at every element of an elementwise `f`: the gradient of its sum."""
    _require_callable(f)
    return grad(Transformed(f, Summed("sum", settings_from(options))), wrt, **options)


@moves
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, **options: Any) -> Callable[..., Any]:
    """`f` over a batch axis. An axis is an int, None for what is not mapped, or a tree of those."""
    _require_callable(f)
    return Transformed(f, Mapped("vmap", settings_from(options), axes_from(in_axes), axes_from(out_axes)))


@moves
def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, which the reverse pass runs again instead of saving its values. Side effects in it are refused."""
    _require_callable(f)
    return Transformed(f, Recomputed("checkpoint", Settings()))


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
dissolves(grad, value_and_grad, jacrev, jacfwd, jacobian, value_and_jacobian, hessian, hvp, elementwise_grad, vmap)
dissolves(_jvp_of, checkpoint)


@entry_point
def source(f: Callable[..., Any], *args: Any, wrt: Wrt = 0, stage: str = "python", **options: Any) -> str:
    """The text of a compiler stage for these argument types. With no arguments, the adjoint for any types."""
    _require_callable(f)
    return stage_text(new_derivative(f, wrt, False, True, settings_from(options)), args, {}, stage)


@entry_point
def explain(f: Callable[..., Any], *args: Any, wrt: Wrt = 0, **options: Any) -> str:
    """A report by line: what is native, dispatched, saved or refused, and where a derivative stops.

    If the gradient dispatches any call, `f` is run once, with the side effects of one call.
    """
    from stadt.inspect.explaining import report

    _require_callable(f)
    has_aux = options.pop("has_aux", False)
    return report(new_derivative(f, wrt, has_aux, True, settings_from(options)), args, {})


def check_grad(f: Callable[..., Any], *args: Any, wrt: Wrt = 0, rtol: float | None = None) -> None:
    """Compare the gradient with finite differences. A mismatch raises, and names the worst element."""
    _require_callable(f)
    compare_with_differences(new_derivative(f, wrt, False, False, Settings()), args, rtol)
