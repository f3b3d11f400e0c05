"""SciPy's result, with `x` as a tree, and with error bars. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import scipy.optimize

from stadt.errors import StadtError
from stadt.optimize._covariance import ON_A_WALL, Covariance
from stadt.optimize._packing import Packing
from stadt.optimize._starts import warn_user

_ERROR_BARS = ("stderr", "cov", "names")
_MOST_NAMES_SHOWN = 8
FEW_PARAMETERS = 500  # up to which a covariance is cheap enough to compute unasked


class OptimizeResult(scipy.optimize.OptimizeResult):  # type: ignore[misc]
    """`stderr`, `cov` and `names` are computed now, or when one is first read, or also before a copy is made."""

    def __init__(
        self, found: Any, packing: Packing, estimate: Callable[[], Covariance], when: Literal["now", "read", "copied"]
    ) -> None:
        super().__init__(found, x=packing.tree(np.asarray(found["x"], float)))
        self.__dict__["_pending"] = packing, estimate, when
        if when == "now":
            self._compute_error_bars()

    def _compute_error_bars(self) -> None:
        packing, estimate, _ = self._pending
        covariance, names = estimate(), packing.names()
        matrix = np.zeros((len(names), len(names)))
        matrix[np.ix_(packing.is_free, packing.is_free)] = covariance.matrix
        self.update(stderr=packing.mirror(np.sqrt(np.diag(covariance.matrix))), cov=matrix, names=names)
        del self.__dict__["_pending"]
        if covariance.fault:
            _warn(covariance.fault, [name for name, v in zip(names, np.diag(matrix)) if not np.isfinite(v)])

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        self._compute_error_bars()
        return self[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (key in _ERROR_BARS and "_pending" in vars(self))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __dir__(self) -> list[str]:
        return sorted({*self, *_ERROR_BARS})

    def __repr__(self) -> str:
        """SciPy's own formatter fails on some trees, such as an empty dict."""
        shown = {
            key: repr(value) if isinstance(value, dict) else value for key, value in self.items() if key != "names"
        }
        shown.setdefault("stderr", "(computed when read)")
        return repr(scipy.optimize.OptimizeResult(shown))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is SciPy's own class, without the user's function, so it cannot compute anything later."""
        if "_pending" in vars(self) and self._pending[2] == "copied":
            self._compute_error_bars()
        return scipy.optimize.OptimizeResult, (dict(self),)


def _warn(fault: str, names: list[str]) -> None:
    shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
    remedy = " The data do not determine them all: freeze or remove one." if "singular" in fault else ""
    message = f"the covariance cannot be estimated, since {fault}. The standard errors of {shown} are not finite."
    if fault == ON_A_WALL:
        message = f"{fault} in {shown}, so there is no standard error for that. The others are those with it frozen."
    warn_user(message + remedy, scipy.optimize.OptimizeWarning)


def require_unchanged(now: float, then: float, precision: float) -> None:
    if not abs(now - then) <= 1e3 * precision * max(abs(then), 1e-3):
        raise StadtError(
            f"the error bars are computed when first read, and the function now gives {now} where it gave {then}",
            "Read result.stderr before changing its data, and keep random draws out of it.",
        )
