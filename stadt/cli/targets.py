"""Finds the function that a command names, and arguments of the types that it is to be compiled for."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from stadt.errors import StadtError

_DTYPES = {
    "f16": np.float16, "f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128,
    "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64, "u8": np.uint8,
}  # fmt: skip
_SCALARS: dict[str, Any] = {"float": float, "int": int, "bool": bool, "complex": complex}
_TYPE = re.compile(r"(\w+)(?:\[((?::|\d+)(?:,(?::|\d+))*|)\])?")
_SOME_LENGTH = 3  # any length but 1 compiles to the same code


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise StadtError(f"there is no file {path}", "Give FILE.py:FUNCTION or MODULE:FUNCTION.")
    sys.path.insert(0, str(path.resolve().parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _member(module: ModuleType, path: str) -> Any:
    found: Any = module
    for name in path.split("."):
        if not hasattr(found, name):
            close = difflib.get_close_matches(name, dir(found), n=1)
            raise StadtError(f"{module.__name__} has no {path}", f"Did you mean {close[0]}?" if close else "")
        found = getattr(found, name)
    return found


def load_function(target: str) -> tuple[Any, ModuleType]:
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise StadtError(f"{target!r} names no function", "Give FILE.py:FUNCTION or MODULE:FUNCTION.")
    sys.path.insert(0, "")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not part of the listing
            is_file = place.endswith(".py") or Path(place).is_file()
            module = _import_file(Path(place)) if is_file else importlib.import_module(place)
    except StadtError:
        raise
    except Exception as error:
        raise StadtError(
            f"importing {place} raised {type(error).__name__}: {error}", "Check that Python can run it."
        ) from error
    return _member(module, name), module


def value_of_type(text: str) -> Any:
    match = _TYPE.fullmatch(text.replace(" ", ""))
    cls = match and (_SCALARS.get(match[1]) or _DTYPES.get(match[1]))
    if match is None or cls is None:
        raise StadtError(
            f"{text!r} is not a type",
            f"Use {', '.join([*_SCALARS, *_DTYPES])}, or an array of one, such as f64[:] or f32[:,3].",
        )
    if match[2] is None:
        return cls(1)
    return np.ones([_SOME_LENGTH if axis == ":" else int(axis) for axis in match[2].split(",") if axis], cls)


def _value_for_annotation(annotation: Any) -> Any:
    """None if it does not say enough. A bare array is taken to be a vector of float64."""
    text = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    text = text.strip("'\"").removeprefix("np.").removeprefix("numpy.").removeprefix("npt.")
    if text.startswith(("ndarray", "NDArray")):
        named = (cls for cls in _DTYPES.values() if cls.__name__ in str(annotation))
        return np.ones(_SOME_LENGTH, next(named, np.float64))
    match = _TYPE.fullmatch(text.replace(" ", ""))
    return value_of_type(text) if match and match[1] in {*_SCALARS, *_DTYPES} else None


def example_arguments(
    function: Any, module: ModuleType, types: Sequence[str] | None, example: str | None
) -> tuple[Any, ...]:
    """Empty if nothing says what the types are."""
    if example:
        with contextlib.redirect_stdout(sys.stderr):
            args = _member(module, example)()
        if not isinstance(args, tuple):
            raise StadtError(f"{example} returned a {type(args).__name__}", "It must return a tuple of arguments.")
    elif types:
        args = tuple(map(value_of_type, types))
    else:
        parameters = inspect.signature(function).parameters.values() if callable(function) else ()
        values = [_value_for_annotation(p.annotation) for p in parameters if p.default is p.empty]
        return () if any(value is None for value in values) else tuple(values)
    try:
        inspect.signature(function).bind(*args)
    except TypeError as error:
        raise StadtError(f"the arguments do not fit the function: {error}", "Give one for each parameter.") from error
    return args
