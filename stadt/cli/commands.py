"""What each command does. A docstring here is its line in the help."""

from __future__ import annotations

import argparse
import contextlib
import difflib
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from stadt.backends.llvm.cache import LARGEST_SIZE, cache_folder, entries, shrink_to
from stadt.cli.exporting import standalone_module
from stadt.cli.page import side_by_side
from stadt.cli.targets import LONG, SHORT, example_arguments, load_function, suggestion
from stadt.driver.arguments import Wrt
from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.inspect.checking import compare_with_differences
from stadt.inspect.explaining import report
from stadt.inspect.stages import stage_text
from stadt.ir.listing import Listing, highlighted
from stadt.passes.pipelines import LEVELS, pass_names
from stadt.rules import catalogue
from stadt.runtime.stack import room
from stadt.transforms.derivative import Derivative, new_derivative

_NOTE_COLOURS = {
    "refused": 31, "refused if reached": 31, "native": 32, "not native": 33, "dispatched": 33, "derivative stops": 35,
    "fused": 32, "transfer": 33, "waits": 33,
}  # fmt: skip
_NOTE = re.compile(rf"(?<=  )({'|'.join(_NOTE_COLOURS)})(?=:)")


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _print(text: str, language: str = "python") -> None:
    sys.stdout.write(highlighted(text, "terminal", language) if _wants_colour() else text)


def _write(file: str, text: str, target: str) -> None:
    path, source = Path(file), Path(target.rpartition(":")[0])
    if path.exists() and source.exists() and path.samefile(source):
        raise StadtError(f"{file} is the file that defines the function", "Choose another name for the output.")
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise StadtError(f"{file} cannot be written: {error.strerror}", "Choose another place.") from error
    print(f"wrote {file}", file=sys.stderr)


def _requested(flags: argparse.Namespace) -> tuple[Derivative, tuple[Any, ...]]:
    """The gradient and the arguments that the flags describe. A decorator's choices are the defaults."""
    function, module = load_function(flags.target)
    args = example_arguments(function, module, flags.args, flags.example, LONG if flags.run is show else SHORT)
    names = [part for group in flags.wrt or () for part in group.split(",") if part]
    parts = tuple(int(name) if name.lstrip("-").isdigit() else name for name in names)
    declared: Wrt = getattr(function, "_wrt", 0)
    wrt = parts[0] if len(parts) == 1 else parts or declared
    settings = getattr(function, "_settings", Settings())
    if flags.pipeline is not None:
        pipeline = flags.pipeline if flags.pipeline in LEVELS else flags.pipeline.split(",")
        settings = replace(settings, passes=pass_names(pipeline))
    settings = replace(settings, backend=getattr(flags, "backend", None) or settings.backend, check_finite=False)
    return new_derivative(function, wrt, getattr(function, "_has_aux", False), True, settings), args


def _require_arguments(flags: argparse.Namespace, args: tuple[Any, ...]) -> None:
    if not args:
        raise StadtError(
            f"{flags.command} needs the arguments of {flags.target}",
            "Give their types with --args, name a function that returns them with --example, or annotate them.",
        )


def _listing(derivative: Derivative, args: tuple[Any, ...], stage: str, passes: tuple[str, ...]) -> Listing:
    settings = replace(derivative._settings, passes=passes)
    with room:
        chosen = new_derivative(derivative._function, derivative._wrt, derivative._has_aux, True, settings)
        return stage_text(chosen, args, {}, stage)


def _difference(derivative: Derivative, args: tuple[Any, ...], stage: str, name: str) -> str:
    passes = derivative._settings.passes
    before = _listing(derivative, args, stage, tuple(other for other in passes if other != name))
    after = _listing(derivative, args, stage, passes if name in passes else (*passes, name))
    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"without {name}", f"with {name}")
    return "".join(lines) or f"{name} changes nothing here\n"


def show(flags: argparse.Namespace) -> None:
    """print a function's adjoint, or another stage of the compiler"""
    derivative, args = _requested(flags)
    if name := getattr(flags, "pass"):
        return _print(_difference(derivative, args, flags.stage, name), "diff")
    listing = _listing(derivative, args, flags.stage, derivative._settings.passes)
    if flags.html:
        heading = "adjoint" if flags.stage == "python" else f"stage: {flags.stage}"
        return _write(flags.html, side_by_side(derivative._target, listing, flags.target, heading), flags.target)
    return _print(listing, listing.language)


def _coloured(note: re.Match[str]) -> str:
    return f"\x1b[{_NOTE_COLOURS[note[0]]}m{note[0]}\x1b[0m"


def explain(flags: argparse.Namespace) -> None:
    """report by line what is native, saved or refused, and where a derivative stops"""
    derivative, args = _requested(flags)
    _require_arguments(flags, args)
    with room, contextlib.redirect_stdout(sys.stderr):
        text = report(derivative, args, {}).rstrip()
    print(_NOTE.sub(_coloured, text) if _wants_colour() else text)


def check(flags: argparse.Namespace) -> None:
    """compare a gradient with finite differences, and fail if they differ"""
    derivative, args = _requested(flags)
    _require_arguments(flags, args)
    with contextlib.redirect_stdout(sys.stderr):
        agreement = compare_with_differences(derivative, args, flags.rtol)
    print(agreement)


def export(flags: argparse.Namespace) -> None:
    """write a gradient as a module that runs without stadt"""
    derivative, args = _requested(flags)
    _require_arguments(flags, args)
    with room:
        text = standalone_module(derivative, args)
    return _write(flags.output, text, flags.target) if flags.output else _print(text)


def rules(flags: argparse.Namespace) -> None:
    """list the functions of NumPy and SciPy that are covered"""
    everything, wanted = catalogue.entries(), flags.name.lower()
    wanted = f"numpy.{wanted.removeprefix('np.')}" if wanted.startswith("np.") else wanted
    found = [entry for entry in everything if wanted in entry.full_name.lower()]
    if not found:
        raise StadtError(
            f"no rule has {flags.name!r} in its name",
            suggestion(wanted.rpartition(".")[2], [entry.name for entry in everything])
            + "A function that is written in Python needs no rule; give any other one with @stadt.vjp_rule.",
        )
    if flags.markdown:
        return print(catalogue.as_markdown(found), end="")
    width = max(len(entry.full_name) for entry in found)
    for entry in found:
        print(f"{entry.full_name:{width}}  {entry.status.value}{f': {entry.reason}' if entry.reason else ''}")
    return None


def cache(flags: argparse.Namespace) -> None:
    """say where native code is kept and how large it is, or clear it"""
    folder = cache_folder()
    if flags.action == "clear":
        try:
            shrink_to(0)
        except OSError as error:
            raise StadtError(f"{folder} cannot be cleared: {error.strerror}", "Check its permissions.") from error
    sizes = [status.st_size for status in entries().values()]
    print(f"folder   {folder}\nkernels  {len(sizes)}")
    print(f"size     {sum(sizes) / 2**20:.2f} MiB of at most {LARGEST_SIZE / 2**20:.0f} MiB")
