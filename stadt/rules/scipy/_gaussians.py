"""Typed equivalents of the multivariate normal's density.

SciPy squeezes its result, so they take only the calls whose lengths are known not to be 1.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import stats

from stadt.rules import methods
from stadt.rules.kinds import Array, static
from stadt.rules.methods import Equivalent, is_certain, is_wide
from stadt.rules.references import OBSERVERS
from stadt.rules.scipy._hooks import is_unpatched
from stadt.rules.scipy._spellings import is_clearly_definite

_Normal: Any = type(stats.multivariate_normal)
_FrozenNormal: Any = type(stats.multivariate_normal())
_Factorised: Any = type(stats.multivariate_normal().cov_object)
_STEPS = ("_process_parameters", "_process_parameters_psd", "_process_quantiles", "_logpdf")
_LOG_TAU = math.log(math.tau)


def _are_real(*arrays: Array) -> bool:
    return all(np.asarray(array).dtype.kind in "iuf" for array in arrays)


static(_are_real)


def _keeps_its_axes(x: Array) -> bool:
    return np.ndim(x) == 1 or (np.ndim(x) == 2 and is_wide(x, 0))


def _require_accepted(mean: Array, cov: Array) -> None:
    """It raises SciPy's own error."""
    stats.multivariate_normal(mean, cov)


OBSERVERS[_require_accepted] = type(None)


def _from_distances(is_log: bool, white: Array, log_determinant: Array) -> Array:
    log = -0.5 * (white.shape[-1] * _LOG_TAU + log_determinant + np.sum(white * white, -1))
    return log if is_log else np.exp(log)


def _density(is_log: bool, law: Any, x: Array, mean: Array = None, cov: Array = 1, allow_singular: Any = False) -> Any:
    is_vector = np.ndim(cov) > 0 if mean is None else np.ndim(mean) == 1
    if not (is_vector and np.ndim(cov) < 3 and _keeps_its_axes(x) and is_certain(not allow_singular)):
        return NotImplemented
    has_several = (mean is not None and is_wide(mean, 0)) or (np.ndim(cov) > 0 and is_wide(cov, 0))
    if not (has_several and _are_real(x, cov, 0 if mean is None else mean)):
        return NotImplemented
    centre, spread = np.zeros(len(cov)) if mean is None else np.asarray(mean, float), np.asarray(cov, float)
    size = len(centre)
    matrix = spread if spread.ndim == 2 else np.diag(spread) if spread.ndim else spread * np.eye(size)
    if not (size > 0 and len(matrix) == size and matrix.shape[1] == size and is_clearly_definite(matrix)):
        _require_accepted(centre, spread)
    offsets = x - centre
    if spread.ndim < 2:
        return _from_distances(is_log, offsets / np.sqrt(spread), np.sum(np.log(spread) + np.zeros(size)))
    factor = np.linalg.cholesky(spread)  # like SciPy, it reads only the lower triangle
    return _from_distances(is_log, offsets @ np.linalg.inv(factor).T, 2 * np.sum(np.log(np.diag(factor))))


def _frozen_density(is_log: bool, frozen: Any, x: Array) -> Any:
    if not (_keeps_its_axes(x) and _are_real(x)):
        return NotImplemented
    return _from_distances(is_log, (x - frozen.mean) @ frozen.cov_object._LP, frozen.cov_object._log_pdet)


def _equivalent(is_log: bool, law: Any) -> Equivalent | None:
    is_as_made = type(law) is _Normal and all(is_unpatched(law, name) for name in _STEPS)
    return Equivalent(_density, (is_log,), _STEPS, ()) if is_as_made else None


def _frozen_equivalent(is_log: bool, frozen: Any) -> Equivalent | None:
    if type(frozen) is not _FrozenNormal or not is_unpatched(frozen, "logpdf") or not _equivalent(True, frozen._dist):
        return None
    spread = frozen.cov_object
    if type(spread) is not _Factorised or not {"_LP", "_log_pdet"} <= vars(spread).keys():
        return None
    steps = (f"_dist.{name}.__func__" for name in _STEPS[2:])
    settings = "dim", "cov_object.__class__", "cov_object._rank", *steps
    return Equivalent(_frozen_density, (is_log,), ("logpdf",), settings) if spread._rank == frozen.dim > 1 else None


for _name in ("pdf", "logpdf"):
    methods.EQUIVALENTS[getattr(_Normal, _name)] = functools.partial(_equivalent, _name == "logpdf")
    methods.EQUIVALENTS[getattr(_FrozenNormal, _name)] = functools.partial(_frozen_equivalent, _name == "logpdf")
