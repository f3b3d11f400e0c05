"""The ledger, which finds the derivative of a number that lives in memory.

A float's shadow is found by identity and an array's by its owning buffer, so code that only moves
references needs no rule. The ledger keeps its keys alive, and records no operations.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.devices import cp, is_on_gpu
from stadt.runtime.language import apply
from stadt.runtime.memory import address, extent, holder, view_like
from stadt.runtime.traps import Trap, spring, sprung

if TYPE_CHECKING:
    from stadt.runtime.copies import Copies

Array = Any
Target = Callable[..., Any]
Dispatcher = Callable[["Ledger", Any, tuple[Any, ...], dict[str, Any], bool], Target]

_INEXACT = (float, complex, np.inexact)


def no_pullback() -> None:
    """The pullback of a call that met no active number."""


class Ledger:
    """The shadows of one derivative call."""

    def __init__(self, dispatcher: Dispatcher, idle: Any) -> None:
        self.dispatcher = dispatcher
        self.idle = idle  # what a call that did nothing returns in this mode
        self.shadows: dict[int, tuple[Any, Array, int]] = {}
        self.buffers: dict[int, tuple[Array, Array, int]] = {}
        self.active: set[int] = set()
        self.cached: dict[int, tuple[Any, dict[Any, Any]]] = {}  # each `lru_cache`, and what stands in for its table
        self.keeping: dict[Any, bool] = {}  # what the dispatcher has found out about classes during this call
        self.files: list[Any] = []  # weak references to those that this call has opened for writing
        self.calls = 0  # of compiled code
        self.copies: Copies | None = None  # of the differentiated arguments, if they have arrays or containers
        self.large_saves = 0  # that transactions have made, to be able to put arrays back
        self.on_device = False  # it has met a CuPy array, so the arrays that this call creates belong on the GPU

    def shadow(self, value: Any) -> Array:
        return (self.shadows.get(id(value)) or self.enter(value))[1]

    def activate(self, value: Any, *sources: Array) -> Array:
        """The shadow of `value`, which is now active. Given `sources`, it is so only if one of them is."""
        _, shadow, key = self.shadows.get(id(value)) or self.enter(value)
        if not sources or any(map(self.is_active, sources)):
            if not key and issubclass(type(value), np.ndarray) and value.dtype.kind in "OV":
                raise StadtError(
                    "an array of objects or records cannot hold differentiated values", "Use a float array, or a list."
                )
            self.active.add(key)
        return shadow

    def is_active(self, value: Any) -> bool:
        if issubclass(type(value), np.ndarray) and value.base is not None:
            value = holder(value)
        elif self.on_device and is_on_gpu(value):
            value = value.data.mem
        return id(value) in self.active

    def enter(self, value: Any) -> tuple[Any, Array, int]:
        if not is_inexact(value):
            if is_on_gpu(value):
                return value, cp.zeros(value.shape), 0
            return value, np.zeros(value.shape if issubclass(type(value), np.ndarray) else ()), 0
        entry: tuple[Any, Array, int]
        if issubclass(type(value), np.ndarray):
            root = value if value.base is None else holder(value)
            if id(root) not in self.buffers:
                whole = root if isinstance(root, np.ndarray) else np.frombuffer(root, np.uint8)
                before, size = extent(whole)
                self.buffers[id(root)] = whole, np.zeros(size, np.uint8), before
            whole, memory, offset = self.buffers[id(root)]
            if value is not whole:
                offset += address(value) - address(whole)
            entry = value, view_like(value, memory, offset), id(root)
        elif issubclass(type(value), _INEXACT):
            entry = value, np.zeros((), type(value)), id(value)
        else:
            entry = self._enter_on_device(value)
        self.shadows[id(value)] = entry
        return entry

    def _enter_on_device(self, array: Array) -> tuple[Any, Array, int]:
        """CuPy keeps one object for each allocation, which all its views share."""
        self.on_device, root = True, array.data.mem
        offset, (before, size) = address(array) - root.ptr, extent(array)
        if size and not before <= offset <= root.size - size + before:
            raise StadtError("this CuPy array borrows memory whose size is not known", "Pass a copy of it.")
        if id(root) not in self.buffers:
            self.buffers[id(root)] = root, cp.zeros(root.size, np.uint8), 0
        return array, view_like(array, self.buffers[id(root)][1], offset), id(root)

    def results_of(self, cached: Any) -> dict[Any, Any]:
        return self.cached.setdefault(id(cached), (cached, {}))[1]

    def every_shadow(self) -> list[Array]:
        return [shadow for _, shadow, _ in self.shadows.values()]

    def target(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool) -> Target:
        return self.dispatcher(self, function, args, keywords, trapped)

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Run the derivative of `function`, compiled for the types that the arguments have now."""
        while function is apply:
            function, args, keywords = args[0], (*args[1],), {**args[2]}
        target = self.dispatcher(self, function, args, keywords, False)
        if keywords or not 0 < len(args) < 4 or type(target) is not FunctionType:
            return run_target(target, self, None, function, (*args, *keywords.values()))
        if len(args) == 1:  # as `run_target` would, but a frame fewer makes a recursion a tenth quicker
            return target(self, None, function, args[0])
        if len(args) == 2:
            return target(self, None, function, args[0], args[1])
        return target(self, None, function, args[0], args[1], args[2])

    def attempt(self, trap: Trap, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """`call` under a `try`. A callee that fails part-way still hands back its pullback."""
        if sprung(trap):
            return self.idle
        if function is apply:
            return self.attempt(trap, args[0], *args[1], **args[2])
        try:
            target = self.target(function, args, keywords, True)
            return run_target(target, self, trap, function, (*args, *keywords.values()))
        except BaseException as error:
            spring(trap, error)
            return self.idle


def run_target(target: Target, ledger: Ledger, trap: Trap | None, function: Any, values: tuple[Any, ...]) -> Any:
    """Call `target` without using the C stack, as Python 3.11 does only for a plain function and no `*`."""
    run = getattr(target, "plain_function", target)
    match values:
        case ():
            return run(ledger, trap, function)
        case (a,):
            return run(ledger, trap, function, a)
        case a, b:
            return run(ledger, trap, function, a, b)
        case a, b, c:
            return run(ledger, trap, function, a, b, c)
        case a, b, c, d:
            return run(ledger, trap, function, a, b, c, d)
        case a, b, c, d, e:
            return run(ledger, trap, function, a, b, c, d, e)
        case a, b, c, d, e, f:
            return run(ledger, trap, function, a, b, c, d, e, f)
        case a, b, c, d, e, f, g:
            return run(ledger, trap, function, a, b, c, d, e, f, g)
        case a, b, c, d, e, f, g, h:
            return run(ledger, trap, function, a, b, c, d, e, f, g, h)
    return run(ledger, trap, function, *values)


def is_inexact(value: Any) -> bool:
    if issubclass(type(value), np.ndarray):
        return value.dtype.kind in "fc"
    return issubclass(type(value), _INEXACT) or (is_on_gpu(value) and value.dtype.kind in "fc")
