"""The older transforms of `scipy.fftpack`, in terms of those of `scipy.fft`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import scipy.fft
import scipy.fftpack

from stadt.rules.kinds import Array, composite, sample
from stadt.rules.linalg.fourier import LAST_TWO
from stadt.rules.samples import MATRIX


def _along_one(transform: Any) -> Callable[..., Array]:
    def rule(x: Array, n: Any = None, axis: int = -1, *, _transform: Any = transform) -> Array:
        return _transform(x, n, axis)

    return rule


def _along_many(transform: Any, default_axes: Any) -> Callable[..., Array]:
    def rule(x: Array, shape: Any = None, axes: Any = default_axes, *, _transform: Any = transform) -> Array:
        return _transform(x, shape, axes)

    return rule


def _real(transform: Any, unscaled: str) -> Callable[..., Array]:
    """Without a `norm`, neither direction is scaled."""

    def rule(
        x: Array, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, *,
        _transform: Any = transform, _unscaled: str = unscaled,
    ) -> Any:  # fmt: skip
        if norm is not None and norm != "ortho":
            return NotImplemented
        return _transform(x, type, n, axis, _unscaled if norm is None else norm)

    return rule


for _inverse in ("", "i"):
    _rules = {
        "fft": _along_one(getattr(scipy.fft, f"{_inverse}fft")),
        "fft2": _along_many(getattr(scipy.fft, f"{_inverse}fftn"), LAST_TWO),
        "fftn": _along_many(getattr(scipy.fft, f"{_inverse}fftn"), None),
        "dct": _real(getattr(scipy.fft, f"{_inverse}dct"), "forward" if _inverse else "backward"),
        "dst": _real(getattr(scipy.fft, f"{_inverse}dst"), "forward" if _inverse else "backward"),
    }
    for _name, _rule in _rules.items():
        composite(getattr(scipy.fftpack, _inverse + _name), samples=sample(MATRIX))(_rule)
