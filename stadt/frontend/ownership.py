"""Closes a generator that only one loop or one `next` refers to, at the point where Python would drop it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import gast

from stadt.frontend import scopes
from stadt.frontend.frame import Frame
from stadt.frontend.syntax import Deferred, Node
from stadt.ir.nodes import NONE, Value, constant
from stadt.runtime import generators

_NEVER_GENERATORS = scopes.CONSUMERS | {"range", "super", "globals", "locals", "vars", "dir", "eval", "exec"}
_ADAPTERS = {adapter.__name__ for adapter in generators.ADAPTERS}


class Temporaries:
    """The results of the calls in an iterable, such as `steps(x)` in `zip(times, steps(x))`."""

    def __init__(self, frame: Frame, evaluate: Callable[[Frame, Node], Value]) -> None:
        self.frame, self.evaluate = frame, evaluate
        self.made: list[tuple[Value, ...]] = []  # each result, its callee, and the adapters that were given it

    def iterable(self, node: Node, adapters: tuple[Value, ...] = ()) -> Value:
        function = node.func if isinstance(node, gast.Call) else None
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        if function is None or name in _NEVER_GENERATORS:
            return self.evaluate(self.frame, node)
        callee, args = self.evaluate(self.frame, function), node.args
        if name in _ADAPTERS:
            inside = (*adapters, callee)
            args = [Deferred(partial(self.iterable, a, inside)) if isinstance(a, gast.Call) else a for a in args]
        call = gast.copy_location(gast.Call(Deferred(lambda: callee), args, node.keywords), node)
        result = self.evaluate(self.frame, call)
        if name not in _ADAPTERS:
            self.made.append((result, callee, *adapters))
        return result

    def drop(self) -> None:
        frame = self.frame
        for made in self.made:
            generator = frame.safe(generators.to_be_closed, *made)
            close = partial(frame.call, constant(generators.Generator.close), generator)
            frame.branch(frame.safe(operator.is_, generator, NONE), None, close)
