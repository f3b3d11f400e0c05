"""A scalar function of the free vector, with its derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.api import hessian, hvp, jvp, value_and_grad
from stadt.driver.arguments import location_of
from stadt.optimize._calling import to_scalar
from stadt.optimize._packing import Packing, Vector, as_scalar
from stadt.tree._layout import BadInput


class Objective:
    """The user's function returns the value alone."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], packing: Packing, options: dict[str, Any]) -> None:
        self._function, self._args, self._packing, self._options = to_scalar(f, packing), args, packing, options
        self._both, self._product, self._hessian = (
            transform(self._function, **options) for transform in (value_and_grad, hvp, hessian)
        )

    def value(self, free: Vector) -> Any:
        return self._function(free.copy(), *self._args)

    def value_and_gradient(self, free: Vector) -> tuple[Any, Vector]:
        value, gradient = self._both(free, *self._args)
        return value, gradient

    def product(self, free: Vector, direction: Vector) -> Vector:
        """The Hessian times `direction`."""
        return self._product(free, direction, *self._args)

    def hessian(self, free: Vector) -> Any:
        return self._hessian(free, *self._args)


class WithOwnGradient(Objective):
    """The user's function returns the value and a gradient tree. Second derivatives are that gradient's."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], packing: Packing, options: dict[str, Any]) -> None:
        self._function, self._args, self._packing, self._options = f, args, packing, options

    def value(self, free: Vector) -> Any:
        return self.value_and_gradient(free)[0]

    def value_and_gradient(self, free: Vector) -> tuple[Any, Vector]:
        both, where = self._function(self._packing.tree(free), *self._args), location_of(self._function)
        if not isinstance(both, (tuple, list)) or len(both) != 2:
            raise BadInput("with jac=True the function must return (value, gradient)", "Or leave jac to stadt.", where)
        return as_scalar(both[0], where), self._packing.gradient(both[1])

    def product(self, free: Vector, direction: Vector) -> Vector:
        params, tangent = self._packing.tree(free), self._packing.mirror(direction)
        if on_cluster := getattr(self._function, "_hessian_product", None):
            return self._packing.gradient(on_cluster(params, tangent))
        primals, tangents = (params, *self._args), (tangent, *[None] * len(self._args))
        return self._packing.gradient(jvp(self._function, primals, tangents, **self._options)[1][1])

    def hessian(self, free: Vector) -> Any:
        return np.stack([self.product(free, unit) for unit in np.eye(len(free))])
