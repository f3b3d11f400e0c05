"""`@differentiate`: the function as written, with its derivatives as attributes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

from stadt.api import _require_callable
from stadt.driver.arguments import Wrt
from stadt.driver.settings import Settings, settings_from
from stadt.inspect.stages import stage_text
from stadt.runtime.stack import room
from stadt.transforms.derivative import new_derivative
from stadt.transforms.pullbacks import with_pullback
from stadt.transforms.transformed import name_taken_by


class Differentiable:
    """Calling it runs the function itself. `grad`, `value_and_grad`, `vjp` and `source` take the same arguments."""

    __qualname__: str

    def __init__(self, function: Callable[..., Any], wrt: Wrt, has_aux: bool, settings: Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func, self._wrt, self._has_aux, self._settings = function, wrt, has_aux, settings
        self.grad = new_derivative(self, wrt, has_aux, False, settings)
        self.value_and_grad = new_derivative(self, wrt, has_aux, True, settings)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.py_func(*args, **keywords)

    def vjp(self, /, *args: Any, **keywords: Any) -> tuple[Any, Callable[[Any], Any]]:
        return with_pullback(self.py_func, args, keywords, self._wrt, self._settings)

    def source(self, /, *args: Any, **keywords: Any) -> str:
        with room:
            return stage_text(self.value_and_grad, args, keywords, "python")

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else BoundDifferentiable(self, instance)

    @functools.cached_property
    def _as_method(self) -> Differentiable:
        """The same, with positions counted as a caller counts them, after `self`."""
        parts = self._wrt if isinstance(self._wrt, tuple) else (self._wrt,)
        shifted = tuple(part if isinstance(part, str) or part < 0 else part + 1 for part in parts)
        return Differentiable(
            self.py_func, shifted if isinstance(self._wrt, tuple) else shifted[0], self._has_aux, self._settings
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where the decorator has taken the function's name, as a function is pickled."""
        recipe = self.py_func, self._wrt, self._has_aux, self._settings
        return name_taken_by(self, self.py_func) or (Differentiable, recipe)

    def __repr__(self) -> str:
        return f"<differentiable {self.py_func!r}>"


class BoundDifferentiable:
    def __init__(self, function: Differentiable, instance: Any) -> None:
        self.__func__, self.__self__ = function, instance

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.__func__.py_func(self.__self__, *args, **keywords)

    def grad(self, /, *args: Any, **keywords: Any) -> Any:
        return self.__func__._as_method.grad(self.__self__, *args, **keywords)

    def value_and_grad(self, /, *args: Any, **keywords: Any) -> Any:
        return self.__func__._as_method.value_and_grad(self.__self__, *args, **keywords)

    def vjp(self, /, *args: Any, **keywords: Any) -> tuple[Any, Callable[[Any], Any]]:
        method: Differentiable = self.__func__._as_method
        return method.vjp(self.__self__, *args, **keywords)

    def source(self, /, *args: Any, **keywords: Any) -> str:
        method: Differentiable = self.__func__._as_method
        return method.source(self.__self__, *args, **keywords)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(functools.partial(self.__func__.py_func, self.__self__))

    @property
    def __name__(self) -> str:
        return self.__func__.py_func.__name__

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.__func__.__doc__


@overload
def differentiate(f: Callable[..., Any], *, wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Differentiable: ...
@overload
def differentiate(
    *, wrt: Wrt = 0, has_aux: bool = False, **options: Any
) -> Callable[[Callable[..., Any]], Differentiable]: ...
def differentiate(f: Callable[..., Any] | None = None, *, wrt: Wrt = 0, has_aux: bool = False, **options: Any) -> Any:
    """Give a function or method `.grad`, `.value_and_grad`, `.vjp` and `.source`. They compile when first called."""
    settings = settings_from(options)

    def decorate(function: Callable[..., Any]) -> Differentiable:
        _require_callable(function)
        return Differentiable(function, wrt, has_aux, settings)

    return decorate if f is None else decorate(f)
