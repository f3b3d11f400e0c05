"""The public names of what the rules cover, and of what they refuse on purpose."""

from __future__ import annotations

import enum
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt import rules
from stadt.errors import StadtError
from stadt.rules.kinds import COMPOSITES, SAMPLES, Constant, Static, can_have_rule
from stadt.rules.references import OBSERVERS
from stadt.runtime.subclasses import holds_subclass

# Modules, and after a colon classes, whose public members are listed.
NAMESPACES = """
    math cmath numpy numpy:ndarray numpy:ufunc numpy.lib.scimath numpy.lib.stride_tricks numpy.linalg numpy.fft
    numpy.random:Generator
    scipy.special scipy.linalg scipy.fft scipy.fftpack scipy.sparse scipy.sparse:csr_array scipy.sparse.linalg
    scipy.signal scipy.ndimage scipy.spatial.distance scipy.interpolate scipy.stats scipy.stats:rv_continuous
    scipy.stats:rv_discrete scipy.integrate scipy.optimize
""".split()  # noqa: SIM905

# A derivative exists, but a differentiated argument is refused: why, and what to do instead.
REFUSED = {
    "nditer nested_iters broadcast": (
        "its operands alias in ways that are not followed",
        "Loop over np.ndindex or np.broadcast_arrays.",
    ),
    "frompyfunc": ("its results are arrays of objects", "Use np.vectorize."),
    "ndarray.resize": ("it moves memory that other arrays may view", "Use np.resize or np.pad."),
}
_RAW_MEMORY = """
    frombuffer from_dlpack memmap ndarray record void save savez savez_compressed
    ndarray.byteswap ndarray.dump ndarray.dumps ndarray.getfield ndarray.setfield
    ndarray.tobytes ndarray.tofile ndarray.tostring
"""
_AS_BYTES = ("numbers would leave as bytes, without their derivative", "Pass the value through stadt.stop_gradient.")
_REASONS = {
    f"numpy.{name}": reason for names, reason in {**REFUSED, _RAW_MEMORY: _AS_BYTES}.items() for name in names.split()
}


class Status(enum.Enum):
    RULE = "rule"
    SOURCE = "compiled from source"
    CONSTANT = "constant"
    REFUSED = "refused"


@dataclass(frozen=True)
class Entry:
    namespace: str
    name: str
    status: Status
    reason: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}.{self.name}"


def _members(namespace: str) -> Iterator[tuple[str, Any]]:
    module, _, class_name = namespace.partition(":")
    owner = importlib.import_module(module)
    if class_name:
        names = [name for name in dir(getattr(owner, class_name)) if not name.startswith("_")]
        return ((name, getattr(getattr(owner, class_name), name)) for name in names)
    public = getattr(owner, "__all__", None) or [name for name in vars(owner) if not name.startswith("_")]
    # Through `vars`, since asking for a lazy or deprecated name would import or warn.
    return ((name, vars(owner)[name]) for name in sorted(set(public)) if name in vars(owner))


def _status(member: Any) -> Status | None:
    if not can_have_rule(member) or not callable(member):
        return None
    is_constant = isinstance(rules.primitive_for(member), (Constant, Static)) or member in OBSERVERS
    if is_constant and member not in COMPOSITES:
        return Status.CONSTANT
    return Status.RULE if rules.has_rule(member) else Status.SOURCE if member in SAMPLES else None


def entries() -> list[Entry]:
    """Everything that is covered or refused by name. This imports much of SciPy."""
    members = [(namespace.replace(":", "."), *member) for namespace in NAMESPACES for member in _members(namespace)]
    rules.load_library_rules()
    found = []
    for namespace, name, member in members:
        reason = _REASONS.get(f"{namespace}.{name}")
        status = Status.REFUSED if reason else _status(member)
        found += [Entry(namespace, name, status, reason[0] if reason else "")] if status else []
    return found


def as_markdown(found: Iterable[Entry]) -> str:
    """A row for each namespace of NumPy and SciPy. What the standard library has depends on Python's version."""
    columns = {Status.RULE: 0, Status.SOURCE: 0, Status.CONSTANT: 1, Status.REFUSED: 2}
    rows: dict[str, tuple[list[str], ...]] = {}
    for entry in found:
        if entry.namespace.startswith(("numpy", "scipy")):
            rows.setdefault(entry.namespace, ([], [], []))[columns[entry.status]].append(entry.name)
    lines = [[f"`{namespace}`", *map(", ".join, cells)] for namespace, cells in rows.items()]
    table = [["namespace", "differentiated", "constant", "refused"], ["---"] * 4, *lines]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)


def _lookup(path: str) -> Any:
    module, *attributes = path.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), attributes, sys.modules.get(module))


def public_name(function: Any) -> str | None:
    """An expression for `function` as a user would write it, if there is one."""
    name = getattr(function, "__name__", "")
    home = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    loaded = [namespace.replace(":", ".") for namespace in NAMESPACES if namespace.partition(":")[0] in sys.modules]
    qualified = f"{home}.{getattr(function, '__qualname__', name)}"
    paths = [*(f"{namespace}.{name}" for namespace in loaded), qualified.lstrip("_"), qualified]
    found = next((path for path in paths if _lookup(path) is function), None)
    return found and found.removeprefix("builtins.")


def _describe(value: Any) -> str:
    return f"{value.dtype} array" if type(value) is np.ndarray else type(value).__name__


def _remedy(function: Any, name: str | None, args: Sequence[Any]) -> str:
    homes = [str(getattr(function, "__module__", "")), *(type(value).__module__ for value in args)]
    if any(home.startswith("pandas") for home in homes):
        return "Take the numbers out of the table first, with .to_numpy()."
    if holds_subclass(args):
        return "Convert the subclass of ndarray first, with np.asarray, or .filled for a masked array."
    opening = "Its rule does not take these arguments. Change them" if rules.has_rule(function) else "Avoid it"
    is_public = name is not None and "._" not in name
    return (
        f"{opening}, pass what goes into it through stadt.stop_gradient, or give it a rule:\n"
        f"    @stadt.vjp_rule({name if is_public else 'function'})\n"
        "    def _(*args):\n"
        f"        return {name if is_public else 'function'}(*args), lambda g: (...,)  # a cotangent for each argument"
    )


def missing_rule(function: Any, args: Sequence[Any], names: Sequence[str]) -> StadtError:
    """The refusal of a call. `names` are those of the last of its `args`."""
    name = public_name(function)
    title = name or getattr(function, "__name__", None) or f"a {type(function).__name__} object"
    given = [*map(_describe, args[: len(args) - len(names)]), *(f"{keyword}=..." for keyword in names)]
    cause = f"there is no derivative rule for {title}({', '.join(given)}), and it is given a differentiated value"
    if name in _REASONS:
        return StadtError(f"{cause}: {_REASONS[name][0]}", _REASONS[name][1])
    return StadtError(cause, _remedy(function, name, args))


def missing_attribute(subject: Any, name: str) -> StadtError:
    return StadtError(
        f"there is no derivative rule for the attribute {name!r} of a {_describe(subject)}, "
        "and it is given a differentiated value",
        "Convert it with np.asarray, or pass it through stadt.stop_gradient.",
    )
