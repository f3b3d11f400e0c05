"""Finds the function that a command names, and arguments of the types that it is to be compiled for."""

from __future__ import annotations

import ast
import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import math
import re
import sys
from collections.abc import Iterable, Sequence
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
_TARGETS = "Give FILE.py:FUNCTION or MODULE:FUNCTION."
_LITERAL = re.compile(r"-?(0|[1-9]\d*)(\.\d*)?(e[-+]?\d+)?|True|False|None|'[^'\\]*'|\"[^\"\\]*\"")
_MOST_ELEMENTS, _MOST_LONG_AXES = 10**8, 4
SHORT, LONG = 3, 17  # for an axis of any length: quick to run, or too long for native code to unroll


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence and a space, or nothing if no word is close."""
    return "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(word, list(known), n=1))


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        close = suggestion(str(path), map(str, path.parent.glob("*.py")))
        raise StadtError(f"there is no file {path}", close or _TARGETS)
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.resolve().parents))
    sys.path.insert(0, str(path.resolve().parent))
    if packages and path.suffix == ".py":  # it may import its neighbours relatively
        sys.path.insert(0, str(packages[-1].parent))
        parts = [*(package.name for package in reversed(packages)), path.stem]
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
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
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            advice = (
                suggestion(name, own if found is module else dir(found))
                or f"It defines {', '.join(own) or 'no function'}."
            )
            raise StadtError(f"{module.__name__} has no {path}", advice)
        found = getattr(found, name)
    return found


def load_function(target: str) -> tuple[Any, ModuleType]:
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise StadtError(f"{target!r} names no function", _TARGETS)
    sys.path.insert(0, "")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not part of the listing
            is_file = place.endswith(".py") or Path(place).is_file()
            module = _import_file(Path(place)) if is_file else importlib.import_module(place)
    except StadtError:
        raise
    except (Exception, SystemExit) as error:
        raise StadtError(
            f"importing {place} raised {type(error).__name__}: {error}", "Check that Python can import it."
        ) from error
    function = _member(module, name)
    if not callable(function):
        raise StadtError(f"{name} is a {type(function).__name__}, not a function", _TARGETS)
    return function, module


def _value_of_type(text: str, rng: np.random.Generator, length: int) -> Any:
    """Floats are random, to keep clear of ties and kinks, and between 0 and 1, where most functions are defined."""
    if _LITERAL.fullmatch(text):
        return ast.literal_eval(text)
    match = _TYPE.fullmatch(text.replace(" ", ""))
    cls = match and (_SCALARS.get(match[1]) or _DTYPES.get(match[1]))
    if match is None or cls is None:
        raise StadtError(
            f"{text!r} is not a type",
            f"Use {', '.join([*_SCALARS, *_DTYPES])}, an array of one (f64[:], f32[:,3]), or a literal (10, 0.5).",
        )
    axes = [axis for axis in (match[2] or "").split(",") if axis]
    shape = [(length if len(axes) <= _MOST_LONG_AXES else SHORT) if axis == ":" else int(axis) for axis in axes]
    if math.prod(shape) > _MOST_ELEMENTS:
        raise StadtError(f"{text} is too large to make up", "Write : for each length, since the code is the same.")
    kind, (real, imaginary) = np.dtype(cls).kind, rng.uniform(0.2, 0.9, (2, *shape))
    values = np.array(real + 1j * imaginary if kind == "c" else real if kind == "f" else np.ones(shape), cls)
    return cls(values) if match[2] is None else values


def _value_for_annotation(annotation: Any, rng: np.random.Generator, length: int) -> Any:
    """None if it does not say enough. A bare array is taken to be a vector of float64."""
    text = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    text = text.strip("'\"").removeprefix("np.").removeprefix("numpy.").removeprefix("npt.")
    if text.startswith(("ndarray", "NDArray")):
        named = (name for name, cls in _DTYPES.items() if f".{cls.__name__}" in str(annotation).replace("[", "."))
        return _value_of_type(f"{next(named, 'f64')}[:]", rng, length)
    match = _TYPE.fullmatch(text.replace(" ", ""))
    return _value_of_type(text, rng, length) if match and match[1] in {*_SCALARS, *_DTYPES} else None


def example_arguments(
    function: Any, module: ModuleType, types: Sequence[str] | None, example: str | None, length: int
) -> tuple[Any, ...]:
    """Empty if nothing says what the types are."""
    rng = np.random.default_rng(0)
    if example:
        make = _member(module, example)
        if not callable(make) or any(p.default is p.empty for p in inspect.signature(make).parameters.values()):
            raise StadtError(f"{example} is not a function without parameters", "It must return a tuple of arguments.")
        with contextlib.redirect_stdout(sys.stderr):
            args = make()
        if not isinstance(args, tuple):
            raise StadtError(f"{example} returned a {type(args).__name__}", "It must return a tuple of arguments.")
    elif types:
        args = tuple(_value_of_type(text, rng, length) for text in types)
    else:
        parameters = inspect.signature(function).parameters.values() if callable(function) else ()
        values = [_value_for_annotation(p.annotation, rng, length) for p in parameters if p.default is p.empty]
        return () if any(value is None for value in values) else tuple(values)
    try:
        inspect.signature(function).bind(*args)
    except TypeError as error:
        raise StadtError(f"the arguments do not fit the function: {error}", "Give one for each parameter.") from error
    return args
