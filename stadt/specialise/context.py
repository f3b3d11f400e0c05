"""What the parts of the specialiser share: the builder, the heap, the call stack, and a way to resolve a call."""

from __future__ import annotations

import abc
import types as python_types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stadt.errors import Location, StadtError
from stadt.ir import types
from stadt.ir.nodes import Block, Value
from stadt.ir.types import UNKNOWN, Const, Record, Type
from stadt.runtime.origins import is_ours
from stadt.runtime.pools.forms import Pool
from stadt.runtime.structure import is_heap_class
from stadt.specialise.builder import Builder, Keywords
from stadt.specialise.heap.facts import Path
from stadt.specialise.heap.locations import Heap
from stadt.specialise.heap.witnesses import Witness, Witnesses, is_code, is_literal
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.pools.state import Findings, Parts, Pools
from stadt.specialise.speculation import Speculation

Action = Callable[[], list[Value]]
Environment = dict[Value, Value]  # the typed value of each one in the source
LONGEST = 32  # containers of the user's that are longer than this are not looked into


class Trial(NamedTuple):
    """Where one began: the count of operations by then, the depth of its scope, and the length of that."""

    emitted: int
    depth: int
    position: int


@dataclass(frozen=True)
class Options:
    inline: bool = True  # the user's own functions; rules are always inlined
    outline: bool = True
    infer: bool = True  # off, every call in the function is dispatched at run time
    reads_arguments: bool = True  # look inside arguments, and compile again when what was seen changes
    passes_refusals: bool = False  # a refusal is a call that returns, so that `explain` sees the code after it
    speculates: bool = False  # the function may be a transaction
    pools: bool = False  # a transaction may keep objects in columns
    outlines_objects: bool = False  # a loop over Python's objects is outlined, so that it can be one that does
    callees_speculate: bool = False  # so may what it dispatches, which makes outlining worth more
    failed_trials: frozenset[Location] = frozenset()  # the calls of installed code that are not to be inlined


@dataclass(frozen=True)
class Frame:
    """The function whose body is being specialised."""

    running: tuple[python_types.CodeType, ...] = ()  # its code, after that of those it is inlined in
    call_site: Location | None = None
    must_resolve: bool = False  # this is the call being dispatched, so leaving it would not end
    trap: Value | None = None  # of the `try` that the next call is under
    skips_inference: bool = False
    receivers: tuple[tuple[python_types.CodeType, type | None], ...] = ()  # each code, and its first argument's class

    @property
    def is_in_rule(self) -> bool:
        return bool(self.running) and is_ours(self.running[-1].co_filename)


def look_up(values: Sequence[Value], environment: Environment) -> list[Value]:
    return [environment.get(value, value) for value in values]


class Context(Builder, abc.ABC):
    def __init__(self, options: Options, trusted: bool = False, findings: Findings | None = None) -> None:
        super().__init__()
        self.options = options
        self.trusted = trusted  # only rules are being inlined, so even untyped values are numbers
        self.derivatives = 1  # at least so many will be taken of what is being emitted
        self.ledger: object = None  # of the call that is being dispatched
        self.leaf_count: int | None = None  # in a gradient's entry point, so many parameters are differentiated
        self.witnesses = Witnesses()
        self.heap = Heap(self, self.witnesses)
        self.speculation = Speculation(self, self.witnesses, options.speculates)
        self.frame = Frame()
        self.has_pools, self.pools = findings is not None, Pools(findings or Findings())
        self.rebuilt: list[Value] = []  # in an entry point, the containers in its copies of arguments
        self.differentiated: dict[Path, Any] = {}  # in an entry point, the arguments that it works on copies of
        self.outlined: int | None = None  # the tag of the region that this function is, if it is one
        self.splits = 0  # how many blocks this function is the rest of
        self.consumers: list[Any] = []  # the loops whose generators are being run in place
        self.ranks: dict[Any, int] = {}  # the sizes and ints that have been pinned as numbers of axes
        self.positions: dict[Value, list[Any]] = {}  # constants that depend on where unrolled loops are
        self.unrolled = 0  # iterations of the user's loops
        self.storing_searches = 0  # the typed solvers whose functions store to objects
        self.has_outlined = False
        self.recursive: set[python_types.CodeType] = set()  # the functions whose calls of themselves are dispatched
        self.trials: dict[Location, Trial] = {}  # the calls of installed code that are inlined
        self.obstacle: StadtError | None = None
        self.is_stuck = False  # the call being dispatched led only to one that is no better known

    @property
    def is_pooling(self) -> bool:
        return self.has_pools and not self.trusted

    @contextmanager
    def entering(self, code: python_types.CodeType, receiver: type | None = None) -> Iterator[None]:
        before = self.location, self.frame
        skips_inference = not self.options.infer and not is_ours(code.co_filename)
        self.frame = Frame(
            (*self.frame.running, code),
            self.location,
            skips_inference=skips_inference,
            receivers=(*self.frame.receivers, (code, receiver)),
        )
        yield
        self.location, self.frame = before

    def located(self, location: Location) -> Location:
        return location.called_from(self.frame.call_site)

    def readable(self, value: Value, by_location: bool = False) -> Witness | None:
        """The object behind `value`, if it holds what it held on entry; `by_location`, apart from open locations."""
        is_sequence = issubclass(types.class_of(value.type) or object, (list, tuple, range))
        is_allowed = self.options.reads_arguments or (self.frame.must_resolve and not is_sequence)
        witness = self.witnesses.of(value) if is_allowed else None
        is_known = witness is not None and not self.pools.has_taken_over(witness) and self.heap.knows(witness)
        return witness if witness and is_known and (by_location or not self.heap.is_open(witness)) else None

    def rely_on(self, table: Mapping[str, Any], name: str) -> None:
        """Code has been compiled for what a module or class has under `name`, which a call here may have patched."""
        if self.heap.has_forgotten_all and not self.trusted:
            self.heap.checked_bindings().add(table, name)

    def class_member(self, cls: type, name: str, after: type | None = None) -> Any:
        """What `cls` inherits under `name`, or MISSING."""
        member = self.witnesses.class_member(cls, name, after)
        if hasattr(type(member), "__get__") and not self.frame.is_in_rule:
            for base in filter(is_heap_class, cls.__mro__):
                self.rely_on(vars(base), name)
        return member

    def pin(self, value: Value) -> Value:
        return self.witnesses.pin(value) if self.options.reads_arguments or self.frame.must_resolve else value

    def frozen(self, value: Value) -> Any:
        """The immutable object that `value` certainly is, or FAILED."""
        return _frozen(value.type)

    def fold(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        values = [self.frozen(value) for value in (*args, *keywords.values())]
        if any(value is FAILED for value in values):
            return None
        result = run_quietly(function, values[: len(args)], dict(zip(keywords, values[len(args) :])))
        return self.lift(result) if _is_immutable(result) else None

    def apply(self, function: Any, *args: Any, **keywords: Any) -> Value:
        return self.call(self.lift(function), [*map(self.lift, args)], {k: self.lift(v) for k, v in keywords.items()})

    @abc.abstractmethod
    def call(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
        """The call's result, resolved if it can be."""

    @abc.abstractmethod
    def resolve(self, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
        """The call's result, or None if too little is known. Nothing observable is emitted in that case."""

    @abc.abstractmethod
    def generic(self, callee: Value, args: Sequence[Value], keywords: Keywords, type_: Type = UNKNOWN) -> Value:
        """A call that is left to run time."""

    @abc.abstractmethod
    def move(self, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
        """A call that only stores and fetches references."""

    @abc.abstractmethod
    def inline_rule(self, rule: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        """None if the rule declines."""

    @abc.abstractmethod
    def are_transparent(self, values: Sequence[Value]) -> bool:
        """Whether a rule that is inlined on these would come out typed."""

    @abc.abstractmethod
    def items(self, value: Value) -> list[Value] | None:
        """What iterating over `value` gives, if that is known here."""

    @abc.abstractmethod
    def pool(self, value: Value, like: Pool | None) -> Parts | None:
        """The reference to an object's row, which it is given if it has none. A new container joins the pool `like`."""

    @abc.abstractmethod
    def give_identity(self, values: Sequence[Value]) -> None:
        """These objects cannot stay virtual. Each gets a row if it can, and otherwise becomes real."""

    @abc.abstractmethod
    def run(self, block: Block, environment: Environment) -> list[Value]:
        """Specialise `block` into the current scope, and return what it yields."""

    @abc.abstractmethod
    def branch(self, condition: Value, then: Action, otherwise: Action) -> list[Value]:
        """What the action that `condition` chooses yields."""


def _frozen(type_: Type) -> Any:
    if isinstance(type_, Const):
        return type_.value if is_code(type_.value) or _is_immutable(type_.value) else FAILED
    if not isinstance(type_, Record) or type_.cls not in (tuple, slice):
        return FAILED
    parts = [_frozen(item) for item in type_.items]
    return FAILED if any(part is FAILED for part in parts) else tuple(parts) if type_.cls is tuple else slice(*parts)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return len(value) <= LONGEST and all(map(_is_immutable, value))
    return is_literal(value) or value is None or isinstance(value, (np.dtype, type))
