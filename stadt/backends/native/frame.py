"""What each IR value is inside a kernel, where new arrays get their memory, and how a kernel fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stadt.backends.loops.statements import Allocate, Fail, Statement, targets_of
from stadt.backends.loops.terms import (
    ADDRESS,
    FALSE,
    FLOAT,
    INTEGER,
    NULL,
    ONE,
    Dtype,
    Expr,
    Num,
    Op,
    Pointer,
    Var,
    address_of,
    converted,
    product,
)
from stadt.backends.loops.writer import Scope, Writer
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Computed, Order, Shape, Source, Stored, Tensor
from stadt.backends.native.context import Context
from stadt.backends.native.ranges import steps_of
from stadt.backends.native.support.interpreter import FIRST_SLOT, TUPLE_ITEMS
from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import Call, Value

RAISED, MISSED = 0, -1  # failures: Python has set an exception; this variant does not fit its inputs
OUTSIDE = "outside"  # the region of all arrays that other code can reach
_CHEAP, _LONGEST_FORMULA = 3, 48


@dataclass(frozen=True)
class Failure:
    """A check in a kernel. `explain` makes the exception from the numbers that the kernel reports."""

    explain: Callable[..., BaseException]
    are_floats: tuple[bool, ...]
    location: Location | None


@dataclass(frozen=True)
class Handle:
    """A Python object that only Python will look into."""

    address: Expr


@dataclass
class Links:
    """What a kernel refers to outside itself. The first object is its handler of failures."""

    objects: list[Any] = field(default_factory=lambda: [None])
    symbols: dict[str, int] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)


class Frame(Writer):
    has_ufunc_loops = True  # whether its code can call NumPy's

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.aliases, self.links = context, context.aliases, Links()
        self.root, self.setup = self.scope, Scope(self.prologue.known.new_child())  # setup runs once inputs fit
        self.objects, self.state = Pointer(ADDRESS, "objects", "bookkeeping"), Pointer(ADDRESS, "state", "bookkeeping")
        self.scratch, self.scratch_owner = Var(ADDRESS, "scratch"), Var(ADDRESS, "scratch_owner")
        self.memory, self.kept = Var(ADDRESS, "memory"), Var(ADDRESS, "kept")  # an arena and a list, for the stacks
        self.slots = 0
        self.values: dict[Value, Any] = {}
        self.classes: dict[Value, Expr] = {}  # which of its possible classes a scalar has, where that varies
        self.orders: dict[Tensor, Order] = {}  # NumPy's, where it could be seen and may differ from the kernel's
        self.big: set[Expr] = set()  # variables that may stand for an int object
        self.pending: dict[Value, int] = {}  # formulas of this block, with the uses that they have left
        self.originals: dict[Value, Expr] = {}  # each input, as the object that it was given as
        self.lengths: dict[types.Dimension, Expr] = {}  # of the inputs
        self.outermost: set[Var] = set()  # set once, outside every loop and branch
        self.carried: list[Pointer] = []  # arrays that enclosing loops hold from earlier iterations
        self.allocations: dict[Pointer, Allocate] = {}
        self.lasting: set[Pointer] = set()  # a stack points into them
        self.pinned: set[Pointer] = set()  # Python has a view of them
        self.nullable: set[Pointer] = set()  # set in only one arm of a branch
        self.hot: set[Pointer] = set()  # written in a loop
        self.arrived: set[Pointer] = set()  # at a merge
        self.depth = 0  # of the user's loops
        self.tangled: set[object] = set()
        self.inputs_are_apart = False
        self.quieting: list[Call] = []  # the contexts that Python would be in

    def add(self, statement: Statement) -> None:
        super().add(statement)
        if self.scope in (self.root, self.prologue):
            self.outermost.update(target for target in targets_of(statement) if not target.is_mutable)

    def held(self, thing: Any) -> Expr:
        """The address of an object that lives as long as the kernel."""
        objects = self.links.objects
        position = next((k for k in range(1, len(objects)) if objects[k] is thing), len(objects))
        objects[position : position + 1] = [thing]
        return self.objects[TUPLE_ITEMS + position]

    def new_slot(self) -> Expr:
        self.slots += 1
        return address_of(self.state, 8 * (FIRST_SLOT + self.slots - 1))

    def owned(self, reference: Expr) -> Expr:
        """Take on a new reference, which is null if Python raised, until this line runs again or the kernel ends."""
        self.do("stadt.keep", self.new_slot(), reference)
        self.add(Fail(reference.equals(0), RAISED))
        return reference

    def rule_out(self, condition: Expr) -> None:
        """The rest of this block need not check it."""
        self.scope.known["checked", condition] = condition

    def fail_if(self, condition: Expr, explain: Callable[..., BaseException], *numbers: Expr) -> None:
        if condition != FALSE and ("checked", condition) not in self.scope.known:
            self.rule_out(condition)
            are_floats = tuple(number.dtype.kind == "f" for number in numbers)
            self.links.failures.append(Failure(explain, are_floats, self.location))
            words = (
                Op("bits", INTEGER, converted(n, FLOAT)) if f else converted(n, INTEGER)
                for n, f in zip(numbers, are_floats)
            )
            self.add(Fail(condition, len(self.links.failures), tuple(words)))

    def get(self, value: Value) -> Any:
        if value.is_constant:
            return known_as(value.constant)
        if value in self.pending:
            self.pending[value] -= 1
        return self.values[value]

    def stored(self, value: Value) -> Stored:
        if isinstance(self.values[value], Computed):
            here, source = self.location, self.aliases.order.definition.get(value)
            self.location = (source and source.location) or here  # a formula belongs to the line that wrote it
            formula = self.values[value]
            self.values[value] = array = self.store(formula, value)
            self.orders.update({array: self.orders[formula]} if formula in self.orders else {})
            self.location = here
        self.pending.pop(value, None)
        found: Stored = self.values[value]
        return found

    def concrete(self, value: Value) -> Any:
        return self.stored(value) if isinstance(value.type, types.Array) else self.get(value)

    def store(self, source: Tensor, value: Value | None = None, inner: int | None = None) -> Stored:
        result = self.allocate(
            source.dtype, source.shape, value, inner=arrays.inner_axis(source) if inner is None else inner
        )
        arrays.fill(self, result, source)
        return result

    def dense(self, source: Source, dtype: Dtype) -> Stored:
        """`source` in C order and in this dtype, to be read at once."""
        if isinstance(source, Stored) and source.dtype == dtype and arrays.is_dense(self, source):
            return source
        result = self.allocate(dtype, () if isinstance(source, Expr) else source.shape)
        arrays.fill(self, result, source)
        return result

    def flattened(self, array: Stored) -> Stored:
        """Its elements along one axis, to be read at once."""
        if len(array.shape) == 1:
            return array
        return self.dense(array, array.dtype).view([product(array.shape)], [ONE])

    def define(self, value: Value, formula: Computed) -> None:
        """Keep a formula if evaluating it again costs less than a pass over memory, and nobody needs the array."""
        self.values[value], uses = formula, self.context.reads[value]
        streams = {array.pointer for _, array in formula.reads if array.shape == formula.shape}
        is_cheap = formula.cost <= _CHEAP and len(streams) <= 1 and not arrays.is_small(formula.shape)
        has_identity = self.aliases.is_written(value) or self.aliases.group(value) in self.context.exposed
        if has_identity or formula.cost > _LONGEST_FORMULA or (uses > 1 and formula.cost and not is_cheap):
            self.stored(value)
        else:
            self.pending[value] = uses

    def settle(self, is_spoiled: Callable[[Value, Stored], bool], needed: Iterable[Value] = ()) -> None:
        """Store the formulas that are still wanted, if they are `needed` or read something that is about to change."""
        wanted = set(needed)
        for value, left in list(self.pending.items()):
            if left <= 0:
                del self.pending[value]
            elif value in wanted or any(is_spoiled(*read) for read in self.values[value].reads):
                self.stored(value)

    def region_of(self, value: Value | None) -> object:
        group = value and self.aliases.group(value)
        is_outside = value is not None and (group in self.aliases.shared or not isinstance(value.type, types.Array))
        return OUTSIDE if is_outside and not self.inputs_are_apart else group

    def new_pointer(self, value: Value, arrivals: Sequence[Pointer] = ()) -> Pointer:
        """For an array that lies in memory allocated elsewhere."""
        pointer = Pointer(types.dtype_of(value.type), value.name, self.region_of(value))
        pointer.is_tangled, pointer.arrivals = pointer.region in self.tangled, list(arrivals)
        return pointer

    def allocate(
        self, dtype: Dtype, shape: Shape, value: Value | None = None, is_object: bool = False, inner: int = -1
    ) -> Stored:
        """Memory for `value`, or for a temporary that no other value will come to share."""
        pointer = Pointer(dtype, value.name if value else None, self.region_of(value), is_fresh=True)
        is_exposed = is_object or (value is not None and self.aliases.group(value) in self.context.exposed)
        holders = tuple(held for held in self.carried if held.region == pointer.region)
        allocation = Allocate(pointer, shape, holders, Var(ADDRESS, "owner") if is_exposed else None)
        self.allocations[pointer] = allocation
        self.add(allocation)
        inner = -1 if is_exposed or (value is not None and self.aliases.is_written(value)) else inner
        return Stored(pointer, shape, arrays.dense_strides(shape, inner), owner=allocation.owner or NULL)

    def new_array(self, value: Value, shape: Shape, inner: int = -1) -> Stored:
        self.values[value] = result = self.allocate(types.dtype_of(value.type), shape, value, inner=inner)
        return result


def known_as(constant: Any) -> Any:
    """What a constant is inside a kernel."""
    if isinstance(constant, range):
        return steps_of(constant)
    is_number = type(constant) in types.NUMBER_CLASSES and np.dtype(type(constant)).char not in "FG"
    return Num(constant, np.dtype(type(constant))) if is_number else constant
