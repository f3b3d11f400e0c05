"""The public names of what the rules cover, and of what they refuse on purpose."""

from __future__ import annotations

import enum
import functools
import importlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

import numpy as np

from stadt import rules
from stadt.errors import StadtError
from stadt.rules.import_paths import import_path
from stadt.rules.kinds import COMPOSITES, SAMPLES, Constant, Static, can_have_rule
from stadt.rules.references import OBSERVERS
from stadt.rules.suggestions import nearest_offer, offer_for, offer_for_own_function, path_of
from stadt.runtime.call_stack import calls_around
from stadt.runtime.introspection import has_name, is_instance, name_of
from stadt.runtime.origins import is_third_party
from stadt.runtime.subclasses import holds_subclass
from stadt.runtime.tables import kind_of, library_of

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

_SERIALISERS = ("pickle.dump", "pickle.dumps", "marshal.dump", "marshal.dumps", "struct.pack", "struct.pack_into")
_REASONS |= dict.fromkeys(_SERIALISERS, (_AS_BYTES[0], "Keep it a float, or pass it through stadt.stop_gradient."))
_FROM_TABLE = "Take the numbers out of the table first, with .to_numpy()"
_FROM_SUBCLASS = "Convert the subclass of ndarray first, with np.asarray, or .filled for a masked array"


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


def _describe_option(name: str, value: Any) -> str:
    if is_instance(value, (type, np.dtype)):
        return f"{name}={getattr(value, '__name__', value)}"
    return f"{name}={value!r}" if type(value) in (bool, int, str, type(None)) else f"{name}=..."


def _title(function: Any, args: Sequence[Any]) -> str:
    if name := public_name(function):
        return name
    if path := import_path(function, *args[:1]):
        return str(path)
    is_named = has_name(function) and not is_instance(function, np.vectorize)  # which borrows its function's name
    return name_of(function) if is_named else f"{type(function).__name__}.__call__"


def _is_other_kind_of_array(value: Any) -> bool:
    return kind_of(value) is not None or library_of(type(value)) is not None or holds_subclass([value])


def _remedy(function: Any, args: Sequence[Any], options: dict[str, Any]) -> str:
    calls = calls_around(sys._getframe())
    # The outermost is the call as it was written: a rule may since have taken the numbers out of its arguments.
    written = next((call for call in reversed(calls) if call.function is function), None)
    given = [*args, *(written.args if written else ())]
    is_in_package = any(call.site and is_third_party(call.site.file) for call in calls)
    if any(map(_is_other_kind_of_array, given)) and not is_in_package:
        advice = _FROM_SUBCLASS if holds_subclass(given) else _FROM_TABLE
        if written and not rules.has_rule(function) and (path := path_of(written)) and path.is_public:
            return f"{advice}, and {offer_for(path, written)}"
        return f"{advice}."
    if rules.has_rule(function) and _is_object_dtype(options.get("dtype")):
        return "Leave out the dtype, and convert the argument or the result with astype(object)."
    opening = "Its rule does not take these arguments. Change them" if rules.has_rule(function) else "Avoid it"
    offer = nearest_offer(calls, function) or offer_for_own_function()
    return f"{opening}, pass what goes into it through stadt.stop_gradient, or {offer}"


def _is_object_dtype(dtype: Any) -> bool:
    return dtype is object or (is_instance(dtype, (str, np.dtype)) and dtype in ("O", "object"))


def _uncompiled(generator: Any) -> StadtError:
    """Its frame is Python's own, and cannot be resumed in compiled form."""
    code = generator.gi_code
    return StadtError(
        f"the generator {code.co_qualname} ({code.co_filename}:{code.co_firstlineno}) can reach a "
        "differentiated value, but was made where it could not, and so was not compiled",
        "Call it inside the differentiated function, after that value is in place, or take all its items first, "
        "with list().",
    )


def missing_rule(function: Any, args: Sequence[Any], names: Sequence[str]) -> StadtError:
    """The refusal of a call. `names` are those of the last of its `args`."""
    if args and type(args[0]) is GeneratorType and getattr(function, "__objclass__", None) is GeneratorType:
        return _uncompiled(args[0])
    count = len(args) - len(names)
    title, options = _title(function, args), dict(zip(names, args[count:]))
    given = [*map(_describe, args[:count]), *itertools.starmap(_describe_option, options.items())]
    cause = f"there is no derivative rule for {title}({', '.join(given)}), and it is given a differentiated value"
    if title in _REASONS:
        return StadtError(f"{cause}: {_REASONS[title][0]}", _REASONS[title][1])
    return StadtError(cause, _remedy(function, args, options))


def missing_attribute(subject: Any, name: str) -> StadtError:
    return StadtError(
        f"there is no derivative rule for the attribute {name!r} of a {_describe(subject)}, "
        "and it is given a differentiated value",
        "Convert it with np.asarray, or pass it through stadt.stop_gradient.",
    )
