"""Source-transformation automatic differentiation for unmodified NumPy code."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from stadt._decorator import differentiate
from stadt.api import (
    check_grad,
    checkpoint,
    elementwise_grad,
    explain,
    grad,
    hessian,
    hvp,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    jvp_rule,
    source,
    value_and_grad,
    value_and_jacobian,
    vjp,
    vjp_rule,
    vmap,
)
from stadt.errors import StadtError
from stadt.runtime.marks import checkpointed
from stadt.transforms.hooks import hook, stop_gradient
from stadt.transforms.roots import root

__all__ = [
    "StadtError",
    "check_grad",
    "checkpoint",
    "checkpointed",
    "differentiate",
    "elementwise_grad",
    "explain",
    "grad",
    "hessian",
    "hook",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "jvp_rule",
    "root",
    "source",
    "stop_gradient",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "vjp_rule",
    "vmap",
]
__version__ = "0.1.0"

_SUBMODULES = ("distributed", "optimize", "tree")


def __getattr__(name: str) -> _ModuleType:
    """`import stadt` alone gives the public submodules, and loads each when it is first used."""
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES})
