"""Builds one variant of a kernel: a C function that Python calls with the inputs, and that checks them itself."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stadt.backends.llvm.jit import ENTRY
from stadt.backends.loops import statements as st
from stadt.backends.loops.facts import Facts
from stadt.backends.loops.fusion import fuse
from stadt.backends.loops.listing import listing
from stadt.backends.loops.nesting import write_loops
from stadt.backends.loops.pruning import prune
from stadt.backends.loops.stencils import gather_stencils
from stadt.backends.loops.terms import ADDRESS, INTEGER, NULL, ZERO, Expr, Num, Op, Pointer, Var, table
from stadt.backends.native.arrays import Stored
from stadt.backends.native.boxing import results_tuple
from stadt.backends.native.buffers import provide_memory, share_buffers
from stadt.backends.native.context import Context
from stadt.backends.native.frame import MISSED, RAISED, Links
from stadt.backends.native.locking import let_threads_run
from stadt.backends.native.lowering import Lowering
from stadt.backends.native.merging import Doubts
from stadt.backends.native.stacks import Stack
from stadt.backends.native.support.interpreter import FIRST_SLOT, TUPLE_ITEMS
from stadt.backends.native.unboxing import Inputs
from stadt.ir import types
from stadt.ir.listing import Listing
from stadt.ir.nodes import Effect, Operation, Value
from stadt.ir.traverse import calls_in
from stadt.runtime.shadows import pop


@dataclass(frozen=True)
class Task:
    """What a kernel does. If it has shared stacks, it takes their memory ahead of `inputs`."""

    run: tuple[Operation, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    context: Context

    @functools.cached_property
    def has_shared_stacks(self) -> bool:
        return any(value in self.context.stacks for value in self.inputs)


def name_equal_lengths_alike(body: st.Body, facts: Facts) -> None:
    for statement in list(st.walk(body)) if facts.equal else ():
        if isinstance(statement, (st.Sweep, st.Allocate)):
            statement.shape = tuple(map(facts.normal, statement.shape))
        if isinstance(statement, st.Sweep):
            statement.body = st.with_replaced(statement.body, facts.equal)
            if corner := statement.corner:
                statement.corner = facts.normal(corner[0]), tuple(map(facts.normal, corner[1])), corner[2]  # type: ignore[assignment]


class Variant:
    """With `examples` of the inputs it assumes what it can about them, and with `fixes_sizes` their small lengths."""

    def __init__(self, task: Task, examples: Sequence[Any] | None, fixes_sizes: bool) -> None:
        self.task, doubts = task, Doubts()
        self.arguments, self.result = Pointer(ADDRESS, "arguments", "bookkeeping"), Var(ADDRESS, "result", True)
        while True:
            known = len(doubts)
            self.frame = Lowering(task.context, task.run, doubts)
            self._lower(examples or [None] * len(task.inputs), fixes_sizes)
            if len(doubts) == known:
                break
        self.body = self.frame.root.statements
        name_equal_lengths_alike(self.body, self.frame.facts)
        gather_stencils(self.body)
        fuse(self.body)
        prune(self.body, [self.result])
        share_buffers(self.frame, self.body)
        write_loops(self.body)

    def _lower(self, examples: Sequence[Any], fixes_sizes: bool) -> None:
        frame, task, calls = self.frame, self.task, list(calls_in(self.task.run))
        written = {frame.aliases.group(call.arguments[0]) for call in calls if call.effect is Effect.WRITE}
        reader, tops = Inputs(frame, fixes_sizes, written, task.has_shared_stacks), dict[Value, Pointer]()
        frame.location = next((operation.location for operation in task.run if operation.location), None)
        with frame.inside(frame.prologue):
            for position, (value, example) in enumerate(zip(task.inputs, examples), task.has_shared_stacks):
                if value in task.context.stacks:
                    tops[value] = frame.pointer(frame.call("PyByteArray_AsString", self.arguments[position]))
                else:
                    frame.originals[value] = frame.evaluate(self.arguments[position], value.name)
                    reader.bind(value, frame.originals[value], example)
            fetching = (c for c in calls if (c.function is pop and c.arguments[0] in tops) or _unpacks(c))
            reader.separate(
                not any(frame.aliases.group(v) in frame.aliases.shared for c in fetching for v in c.results)
            )
        self.given = [found.array.owner for found in reader.arrays]
        frame.stacks.update({value: Stack(frame, task.context.stacks[value], top[0]) for value, top in tops.items()})
        if frame.run(task.run):
            for value, top in tops.items():
                frame.assign(top[0], frame.stacks[value].top)
            frame.assign(self.result, results_tuple(frame, task.outputs))

    @property
    def links(self) -> Links:
        return self.frame.links

    def listing(self, name: str) -> Listing:
        """It leaves out how inputs are read and results are made objects."""
        frame, facts = self.frame, self.frame.facts
        last = max((k for k, s in enumerate(self.body) if getattr(s, "function", None) == "stadt.hold"), default=None)
        derived = [
            s
            for s in frame.prologue.statements
            if isinstance(s, st.Assign) and s.target in frame.prologue.known.values()
        ]
        results = [part for value in self.task.outputs for part in _first_parts(frame.values.get(value))]
        body = [*derived, *self.body[:last], st.Return(table(*results))]
        prune(body, [variable for condition in facts.assumed for variable in condition.variables])
        touched = st.Footprint(body)
        used = touched.uses.union(*(condition.variables for condition in facts.assumed)) - touched.defines
        inputs = [target for s in frame.prologue.statements for target in st.targets_of(s) if target in used]
        return listing(name, inputs, facts.assumed, body)

    def _open_arenas(self, used: set[Var]) -> None:
        frame, is_shared = self.frame, self.task.has_shared_stacks
        if used & {frame.scratch, frame.scratch_owner} or (frame.memory in used and not is_shared):
            frame.assign(frame.scratch_owner, frame.owned(frame.call("stadt.open_arena")))
            frame.assign(frame.scratch, frame.call("PyCapsule_GetPointer", frame.scratch_owner, NULL))
            frame.assign(frame.memory, frame.scratch) if not is_shared else None
        if not is_shared:
            frame.assign(frame.kept, frame.owned(frame.call("PyList_New", 0)) if frame.kept in used else NULL)
            return
        frame.assign(frame.kept, self.arguments[0])
        with frame.when(frame.call("PyList_Size", frame.kept, returns=INTEGER).equals(0)):
            self._keep(frame.owned(frame.call("stadt.open_arena")))
        frame.assign(
            frame.memory, frame.call("PyCapsule_GetPointer", frame.call("PyList_GetItem", frame.kept, 0), NULL)
        )
        for array in self.given if frame.lasting else ():
            self._keep(array)

    def _keep(self, reference: Expr) -> None:
        status = self.frame.call("stadt.remember", self.frame.state, self.frame.kept, reference, returns=INTEGER)
        self.frame.add(st.Fail(status.differs(0), RAISED))

    def _cleanup(self, failure: Sequence[Var]) -> None:
        frame = self.frame
        frame.do("stadt.hold", frame.state)
        with frame.when(failure[0].equals(MISSED)):
            frame.do("PyErr_Clear")
            frame.assign(self.result, frame.held(NotImplemented))
            frame.do("Py_IncRef", self.result)
        with frame.when(failure[0] > RAISED):
            frame.do("stadt.report", frame.objects[TUPLE_ITEMS], *failure)
        frame.do("stadt.leave", frame.state, frame.slots)
        frame.add(st.Return(self.result))

    def procedure(self) -> st.Procedure:
        frame, failure = self.frame, tuple(Var(INTEGER, is_mutable=True) for _ in range(3))
        provide_memory(frame, self.body)
        let_threads_run(self.body, frame.state)
        guards = [st.Fail(~condition, MISSED) for condition in frame.facts.assumed]
        with frame.inside() as opening:
            self._open_arenas(st.Footprint([*frame.setup.statements, *self.body]).uses)
        with frame.inside() as cleanup:
            self._cleanup(failure)
        with frame.inside() as start:
            frame.assign(frame.state, Op("local", ADDRESS, Num(8 * (FIRST_SLOT + frame.slots))))
            with frame.counting(Num(FIRST_SLOT + frame.slots)) as k:
                frame.assign(frame.state[k], NULL)
            frame.move([self.result, *failure], [NULL, ZERO, ZERO, ZERO])
        sections = start.statements, frame.prologue.statements, guards, opening.statements, frame.setup.statements
        body = [*(statement for section in sections for statement in section), *self.body]
        return st.Procedure(ENTRY, (frame.objects, self.arguments, Var(INTEGER)), body, cleanup.statements, failure)


def _first_parts(found: Any) -> list[Expr]:
    if isinstance(found, tuple):
        return [part for item in found for part in _first_parts(item)]
    return [found.pointer] if isinstance(found, Stored) else [found] if isinstance(found, Expr) else []


def _holds_arrays(type_: types.Type) -> bool:
    return isinstance(type_, types.Record) and any(isinstance(t, types.Array) or _holds_arrays(t) for t in type_.items)


def _unpacks(call: Any) -> bool:
    return call.function is operator.getitem and _holds_arrays(call.arguments[0].type)
