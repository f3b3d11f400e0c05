"""Where the values of one untyped function come from, and which places outside it they name."""

from __future__ import annotations

import builtins
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stadt.ir.nodes import NONE, UNDEFINED, Block, Call, Function, If, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, merges, walk
from stadt.runtime import language, traps

ANY_ITEM, FIXED_ITEM = "[*]", "[]"
ATTRIBUTES = "__dict__"  # the name of those whose own names are not known
PARAMETER = "$"  # tells `x` from `self.x`
_SIZES = frozenset({"len", "shape", "size", "ndim", "dtype", "type", "isinstance", "__class__", "hasattr", "range"})
INEQUALITIES = frozenset({"lt", "le", "gt", "ge"})
_CHOICES = frozenset({*INEQUALITIES, "sign", "argmax", "argmin", "argsort", "searchsorted", "digitize"})
_ITERATING = frozenset({"iter", "advance", "enumerate", "reversed", "zip", "items", "values", "keys"})
_COPYING = frozenset({
    "copy", "deepcopy", "array", "asarray", "asanyarray", "float", "tuple", "list", "astype", "atleast_1d", "ravel",
})  # fmt: skip
GROWING = frozenset({"append", "extend", "add", "update", "setitem", "store_cell", "insert", "appendleft"})


@dataclass(frozen=True, eq=False)
class Step:
    """A call as the user wrote it. `name` is that of the operator, function or method."""

    call: Call
    callee: Value
    name: str
    receiver: Value | None  # of a method, unless it is a module
    args: tuple[Value, ...]
    named: dict[str, Value]
    trap: Value | None

    @property
    def operands(self) -> tuple[Value, ...]:
        """The receiver and the positional arguments, so that `x.max()` reads as `np.max(x)` does."""
        return self.args if self.receiver is None else (self.receiver, *self.args)

    @property
    def inputs(self) -> tuple[Value, ...]:
        return *self.operands, *self.named.values()

    @property
    def is_syntax(self) -> bool:
        return self.callee.is_constant


@dataclass(frozen=True)
class Place:
    """What is reached from `root` by attributes and subscripts."""

    root: Value
    path: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        own = tuple(part for part in self.path if part not in (ANY_ITEM, FIXED_ITEM))
        return own or (f"{PARAMETER}{self.root.name}",)

    @property
    def name(self) -> str:
        return self.names[-1]

    @property
    def is_named(self) -> bool:
        """Whether it is more than a parameter, or an item of one."""
        return any(part not in (ANY_ITEM, FIXED_ITEM) for part in self.path)

    def is_alike(self, other: Place) -> bool:
        """Whether the two differ in their subscripts at most."""
        return self.root is other.root and self.names == other.names

    def then(self, part: str) -> Place:
        is_attribute = self.path[-1:] == (ATTRIBUTES,) and part != ANY_ITEM
        return Place(self.root, (*self.path[: -1 if is_attribute else None], part))


def part_for(index: Value) -> str:
    if not index.is_constant:
        return ANY_ITEM
    return index.constant if isinstance(index.constant, str) else FIXED_ITEM


class Flow:
    def __init__(self, function: Function, is_module: Callable[[str], bool]) -> None:
        self.function, self._is_module = function, is_module
        self.parameters = function.body.parameters[2:]
        self.steps: dict[Value, Step] = {}
        self.arrivals: dict[Value, tuple[Value, ...]] = {}
        self.regions: dict[Value, If | Loop] = {}  # what defines each merged value and each loop's item
        self.parents: dict[Operation, tuple[Operation | None, Block]] = {}
        self.order: dict[Operation, int] = {}
        self._added: defaultdict[Value, list[Step]] = defaultdict(list)  # what is put into each object, cell and trap
        self._places: dict[Value, Place | None] = {}
        self._deciders: dict[Value, frozenset[Value]] = {}
        self._histories: dict[Value, list[Value]] = {}
        self._plain: dict[Value, Value] = {}
        self._numbers: dict[Value, int] = {}
        self._forms: dict[Hashable, int] = {}
        self._read(function.body, None)

    def _read(self, block: Block, region: Operation | None) -> None:
        for operation in block.operations:
            self.parents[operation], self.order[operation] = (region, block), len(self.order)
            if isinstance(operation, Call):
                step = self.steps[operation.result] = self._step(operation)
                if step.name in GROWING and step.operands and (step.name != "add" or step.receiver):
                    self._added[step.operands[0]].append(step)
                if step.trap:
                    self._added[step.trap].append(step)
            elif isinstance(operation, (If, Loop)):
                self.arrivals.update(merges(operation))
                own = operation.body.parameters if isinstance(operation, Loop) else ()
                self.regions.update(dict.fromkeys((*operation.results, *own), operation))
                for inner in blocks_of(operation):
                    self._read(inner, operation)

    def _step(self, call: Call) -> Step:
        callee, args, trap = call.callee, call.positional, None
        if callee.holds(traps.attempt):
            trap, callee, args = args[0], args[1], args[2:]
        if callee.holds(language.apply):
            callee, args = args[0], args[1:]
        name, receiver, fetch = callee.name or "", None, self.steps.get(callee)
        if callee.is_constant:
            name = getattr(callee.constant, "__name__", "")
        elif fetch and fetch.is_syntax and fetch.name in ("getattr", "load_global", "load_cell"):
            name = fetch.args[1].constant if fetch.args[1].is_constant else ""
            receiver = fetch.args[0] if fetch.name == "getattr" and not self._names_module(fetch.args[0]) else None
        return Step(call, callee, name, receiver, args, call.named, trap)

    def _names_module(self, value: Value) -> bool:
        step = self.steps.get(value)
        if step and step.callee.holds(language.import_module):
            return True
        if step and step.callee.holds(getattr):
            is_inner = step.args[1].is_constant and step.args[1].constant in ("linalg", "random", "testing")
            return is_inner and self._names_module(step.args[0])
        return step is not None and step.callee.holds(language.load_global) and self._is_module(step.args[1].constant)

    def calls_a_value(self, step: Step) -> bool:
        """Whether its callee may be any function: it is no builtin, no module's member, and no method of a number."""
        fetch = self.steps.get(self.plain(step.callee))
        if fetch and fetch.callee.holds(language.load_global):
            return not hasattr(builtins, step.name)
        if fetch and fetch.callee.holds(getattr) and step.name:
            is_method = any(hasattr(cls, step.name) for cls in (np.ndarray, list, dict, set, str))
            return step.receiver is not None and not is_method
        return True

    def bound(self, step: Step) -> dict[Value, Value]:
        """What a call of this function gives each of its parameters."""
        own = [parameter for parameter in self.parameters if not (parameter.name or "").endswith("_cell")]
        is_method = step.receiver is not None and len(step.inputs) <= len(own)
        given = dict(zip(own, step.operands if is_method else step.args))
        return given | {parameter: step.named[parameter.name] for parameter in own if parameter.name in step.named}

    def steps_in(self, operations: Iterable[Operation]) -> Iterator[Step]:
        return (self.steps[operation.result] for operation in walk(operations) if isinstance(operation, Call))

    def around(self, operation: Operation) -> Iterator[tuple[Operation | None, Block]]:
        """Each block that holds `operation`, innermost first, with the region that it belongs to."""
        inner: Operation | None = operation
        while inner is not None:
            yield self.parents[inner]
            inner = self.parents[inner][0]

    def is_visible(self, value: Value, user: Operation) -> bool:
        blocks = [block for _, block in self.around(user)]
        if any(value in block.parameters for block in blocks):
            return True
        maker = self.steps[value].call if value in self.steps else self.regions.get(value)
        if maker is None or value not in maker.results or self.order[maker] >= self.order[user]:
            return False
        return self.parents[maker][1] in blocks and all(region is not maker for region, _ in self.around(user))

    def plain(self, value: Value) -> Value:
        """`value`, seen through a variable that has one value, but is captured or is assigned under `try`."""
        return self._plain.get(value) or self._plain.setdefault(value, self._see_through(value))

    def _see_through(self, value: Value) -> Value:
        step = self.steps.get(value)
        if step and step.callee.holds(language.load_cell) and step.args[0] in self.steps:
            stores = self._added[step.args[0]]
            is_earlier = len(stores) == 1 and self.order[stores[0].call] < self.order[step.call]
            return self.plain(stores[0].args[1]) if is_earlier else value
        if step and step.callee.holds(operator.getitem) and (item := self._unpacked(*step.args)):
            return self.plain(item)
        defined = [arrival for arrival in self.arrivals.get(value, ()) if not arrival.is_undefined]
        return self.plain(defined[0]) if len(defined) == 1 and isinstance(self.regions[value], If) else value

    def _unpacked(self, items: Value, position: Value) -> Value | None:
        """`x`, for `a` in `a, b = x, y`."""
        step = self.steps.get(items)
        display = self.steps.get(step.args[0]) if step and step.callee.holds(language.unpack) else None
        if display and display.callee.holds(language.make_tuple) and position.is_constant:
            return display.args[position.constant] if position.constant < len(display.args) else None
        return None

    def uncopied(self, value: Value) -> Value:
        step = self.steps.get(value := self.plain(value))
        return self.uncopied(step.operands[0]) if step and step.name in _COPYING and step.operands else value

    def number(self, value: Value) -> int:
        """Equal for values that are spelled alike."""
        value = self.plain(value)
        if value not in self._numbers:
            step = self.steps.get(value)
            form: Hashable = value
            if value.is_constant:
                form = repr(value.constant) if isinstance(value.constant, (str, int, float)) else id(value.constant)
            elif step and (step.args or not step.is_syntax):
                form = tuple(map(self.number, (step.callee, *step.args, *step.named.values())))
            self._numbers[value] = self._forms.setdefault(form, len(self._forms))
        return self._numbers[value]

    def place(self, value: Value) -> Place | None:
        """None for a value that the function has computed."""
        value = self.plain(value)
        if value not in self._places:
            self._places[value] = self._place(value)
        return self._places[value]

    def _iterated(self, value: Value) -> Value | None:
        """What `value` is an item of, seen through `zip` and `enumerate`."""
        region, step = self.regions.get(value := self.plain(value)), self.steps.get(value)
        if isinstance(region, Loop) and value is region.body.parameters[0]:
            return region.iterable
        inner = self.steps.get(step.args[0]) if step and step.is_syntax and step.args else None
        if step is None or inner is None or (step.name, inner.name) not in (("advance", "iter"), ("getitem", "unpack")):
            return None
        if step.name == "advance":
            return inner.args[0]
        pairs, position = self.steps.get(self._iterated(inner.args[0]) or UNDEFINED), step.args[1].constant
        if pairs is None or not pairs.args or pairs.name not in ("zip", "enumerate"):
            return None
        return pairs.args[min(position, len(pairs.args) - 1)] if pairs.name == "zip" or position else NONE

    def _place(self, value: Value) -> Place | None:
        if value in self.function.body.parameters:
            return Place(value)
        if iterable := self._iterated(value):
            return (whole := self.place(iterable)) and whole.then(ANY_ITEM)
        step = self.steps.get(value)
        if step is None or not step.operands:
            return None
        first, *rest = step.operands
        whole = self.place(first)
        if step.name == "getattr" and rest:
            return self.attribute(first, rest[0])
        if step.name in ("getitem", "get", "load_global", "load_cell") and rest:
            return whole and whole.then(part_for(rest[0]))
        if step.name in _ITERATING:
            return whole and whole.then(ANY_ITEM)
        if step.name == "vars":
            return whole and whole.then(ATTRIBUTES)
        return whole if step.name == "unpack" else None

    def attribute(self, owner: Value, name: Value) -> Place | None:
        """An object that a call has returned may be from outside too."""
        whole = self.place(owner)
        is_data = name.is_constant and name.constant in ("T", "real", "imag", "flat", "data")
        if whole is None and is_data:
            return None
        whole = whole or Place(self.plain(owner))
        return whole.then(part_for(name)) if name.is_constant else whole.then(ATTRIBUTES).then(ANY_ITEM)

    def is_discrete(self, value: Value) -> bool:
        """Whether `value` stays as it is when the numbers that it comes from move a little."""
        step = self.steps.get(value := self.plain(value))
        if step is None:
            return value.is_constant or value.is_undefined
        if step.callee.holds(getattr):
            return step.args[1].is_constant and step.args[1].constant in _SIZES
        return (
            step.name in _SIZES
            or step.name in _CHOICES
            or (step.callee.holds(operator.getitem) and self.is_discrete(step.args[0]))
        )

    def inputs(self, value: Value) -> list[Value]:
        """What `value` is made of directly, with whatever is put into it later."""
        added = [part for step in self._added.get(value, ()) for part in step.inputs]
        if self.plain(value) is not value:
            return [self.plain(value), *added]
        if iterable := self._iterated(value):
            return [iterable, *added]
        if step := self.steps.get(value):
            view = self.steps.get(step.operands[-1]) if step.name in ("sub", "difference") and step.operands else None
            return [*(step.inputs[:1] if view and view.name in ("keys", "set") else step.inputs), *added]
        return list(self.arrivals.get(value, ()))

    def _back(self, values: Iterable[Value], inputs: Callable[[Value], Iterable[Value]]) -> list[Value]:
        found = list(dict.fromkeys(values))
        seen = set(found)
        for value in found:
            for part in inputs(value):
                if part not in seen:
                    seen.add(part)
                    found.append(part)
        return found

    def history(self, value: Value) -> list[Value]:
        """`value` and all that its numbers come from, up to places outside."""

        def inputs(part: Value) -> list[Value]:
            if self.is_discrete(part) or self.place(part):
                return []
            step = self.steps.get(part)
            is_closure = step is not None and step.callee.holds(language.make_function)
            local = [step.callee] if step and not step.receiver and not self.place(step.callee) else []
            return [*self.inputs(part)[2 if is_closure else 0 :], *local]

        if value not in self._histories:
            self._histories[value] = [part for part in self._back([value], inputs) if not self.is_discrete(part)]
        return self._histories[value]

    def places_in(self, value: Value) -> list[Place]:
        return [place for part in self.history(value) if (place := self.place(part))]

    def sources(self, value: Value, user: Operation) -> list[Value]:
        """What `value` is computed from, as far as `user` can see: places outside, and the variables of its loops."""
        varying = {v for region, block in self.around(user) if isinstance(region, Loop) for v in block.parameters}

        def is_source(part: Value) -> bool:
            is_seen = self.place(part) is not None or part in varying
            return is_seen and self.is_visible(part, user)

        parts = self._back([value], lambda part: () if self.is_discrete(part) or is_source(part) else self.inputs(part))
        namespace = self.function.body.parameters[0]
        return [part for part in parts if is_source(part) and not self.is_discrete(part) and part is not namespace]

    def deciders(self, value: Value) -> frozenset[Value]:
        """All that `value` depends on, by way of branches and exceptions too."""

        def inputs(part: Value) -> list[Value]:
            region = self.regions.get(part)
            attempts = [step.call.result for step in self._added.get(part, ()) if step.trap is part]
            return [*self.inputs(part), *attempts, *([region.condition] if isinstance(region, If) else [])]

        if value not in self._deciders:
            self._deciders[value] = frozenset(self._back([value], inputs))
        return self._deciders[value]
