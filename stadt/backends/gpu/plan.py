"""One variant of fused code: its CUDA kernels, and the Python that checks the inputs and launches them.

It goes through the native back end's lowering, stencils and fusion, and parts from it once the sweeps are final.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stadt.backends.gpu.cuda import KernelWriter, Layout, can_share_kernel
from stadt.backends.gpu.formulas import Labels, Python
from stadt.backends.gpu.inputs import DeviceInputs
from stadt.backends.loops import statements as st
from stadt.backends.loops.fusion import fuse
from stadt.backends.loops.pruning import prune
from stadt.backends.loops.stencils import gather_stencils
from stadt.backends.loops.terms import ZERO, Expr, Load, Pointer, Var, converted
from stadt.backends.native.arrays import Stored, dense_strides, fill
from stadt.backends.native.lowering import Lowering
from stadt.backends.native.merging import Doubts
from stadt.backends.native.variants import Task, name_equal_lengths_alike
from stadt.ir import types
from stadt.ir.nodes import Effect, Value
from stadt.ir.traverse import calls_in
from stadt.ir.types import Array, Const, Record, Type

_JOINERS = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min", "or": "any", "and": "all"}


@dataclass(frozen=True)
class GpuTask(Task):
    on_gpu: frozenset[Value]  # of its inputs and outputs


class _Lowering(Lowering):
    has_ufunc_loops = False


class Plan:
    """`examples` has an `Example` for each array, and the value or None for each other input."""

    def __init__(self, name: str, task: GpuTask, examples: Sequence[Any]) -> None:
        self.name, self.task, self.frame = name, task, _Lowering(task.context, task.run, Doubts())
        self.labels, self.derived = Labels(), dict[Var, Expr]()
        self.python, self.writer = Python(self.labels), KernelWriter(self.labels, self.derived)
        self.parameters = [self.labels[Var(ZERO.dtype, value.name or "input")] for value in task.inputs]
        self.kernels: list[str] = []
        self._on_host: set[Var] = set()
        self._lines: list[str] = []
        self._read_inputs(examples)
        self.frame.run(task.run)
        self._returned: set[Pointer] = set()
        results = [self._result(value) for value in task.outputs]
        body = self._optimised(results)
        self._write_host(body, results)

    def _read_inputs(self, examples: Sequence[Any]) -> None:
        frame, task = self.frame, self.task
        writes = (call for call in calls_in(task.run) if call.effect is Effect.WRITE)
        self.reader = reader = DeviceInputs(frame, {frame.aliases.group(call.arguments[0]) for call in writes})
        with frame.inside(frame.prologue):
            for value, source, example in zip(task.inputs, self.parameters, examples):
                if isinstance(value.type, Array):
                    frame.values[value] = reader.array_on_gpu(source, value, example)
                elif value in task.on_gpu:
                    frame.values[value] = number = Var(types.dtype_of(value.type), value.name)
                    self.derived[number] = reader.number_on_gpu(source, value)
                else:
                    frame.values[value] = reader.on_host(source, value.type, value.name, example)
            reader.separate(may_part=True)

    def _result(self, value: Value) -> Any:
        """What is on the GPU comes back as a whole new array, without axes if it is a number."""
        frame, found = self.frame, self.frame.concrete(value)
        if value not in self.task.on_gpu:
            return found
        if isinstance(found, Stored) and found.pointer not in self._returned:
            made = frame.allocations.get(found.pointer)
            if made and (found.shape, found.strides, found.offset) == (made.shape, dense_strides(made.shape), ZERO):
                self._returned.add(found.pointer)
                return found.pointer
        copy = frame.allocate(types.dtype_of(value.type), getattr(found, "shape", ()))
        fill(frame, copy, found)
        return copy.pointer

    def _straightened(self, body: st.Body) -> Iterator[st.Statement]:
        """The only branch is on whether a sum must also undo a stretched axis. If so, CuPy does the whole run."""
        for statement in body:
            if isinstance(statement, st.If):
                yield from (st.Fail(~statement.condition, 0), *statement.body)
            else:
                yield statement

    def _optimised(self, results: Sequence[Any]) -> st.Body:
        body = list(self._straightened(self.frame.root.statements))
        name_equal_lengths_alike(body, self.frame.facts)
        checks: st.Body = [statement for statement in body if isinstance(statement, st.Fail)]
        body = [statement for statement in body if not isinstance(statement, st.Fail)]  # all are made before any launch
        gather_stencils(body)
        fuse(body, can_share_kernel)
        body = [*self.frame.prologue.statements, *body, *checks]
        prune(body, [variable for part in (*results, *self.frame.facts.assumed) for variable in _variables(part)])
        return body

    def _is_for_host(self, statement: st.Statement) -> bool:
        is_whole = isinstance(statement, st.Assign) and statement.target.dtype.kind in "ib"
        return is_whole and not statement.target.is_mutable and statement.value.variables <= self._on_host  # type: ignore[attr-defined]

    def _write_host(self, body: st.Body, results: Sequence[Any]) -> None:
        python, sources, assumed = self.python, self.reader.sources, self.frame.facts.assumed
        self._on_host = {variable for variable in sources if variable.dtype.kind in "ib"}
        self.labels.update({variable: source for variable, source in sources.items() if isinstance(variable, Pointer)})
        integers, work = list[str](), list[st.Statement]()
        for statement in body:
            if isinstance(statement, st.Assign) and self._is_for_host(statement):
                self._on_host.add(statement.target)
                integers.append(f"{python(statement.target)} = {python(statement.value)}")
            elif not isinstance(statement, st.Fail):
                work.append(statement)
        for statement in work:
            self._do(statement)
        checks = [statement.condition for statement in body if isinstance(statement, st.Fail)]
        used = st.Footprint(body).uses.union(*map(_variables, (*results, *assumed)))
        read = [f"{python(v)} = {source}" for v, source in sources.items() if v in used and not isinstance(v, Pointer)]
        returned = [self._returned_text(found, value.type) for found, value in zip(results, self.task.outputs)]
        lines = [
            *read,
            *integers,
            *(f"if not {python.operand(condition)}: return NotImplemented" for condition in assumed),
            *(f"if {python(condition)}: return unfused({', '.join(self.parameters)})" for condition in checks),
            *self._lines,
            f"return {', '.join(returned) or None}",
        ]
        self.host = "\n    ".join([f"def {self.name}({', '.join(self.parameters)}):", *lines]) + "\n"

    def _returned_text(self, found: Any, type_: Type) -> str:
        if isinstance(type_, Const):
            return repr(type_.value)
        if isinstance(type_, Record):
            parts = "".join(f"{self._returned_text(*pair)}, " for pair in zip(found, type_.items))
            return f"{'slice' * (type_.cls is slice)}({parts})"
        return self.python(found if isinstance(found, Pointer) else converted(found, types.dtype_of(type_)))

    def _allocate(self, pointer: Pointer, lengths: Sequence[str]) -> None:
        shape = "".join(f"{length}, " for length in lengths).rstrip()
        self._lines.append(f"{self.labels[pointer]} = cp.empty(({shape}), np.{pointer.element})")

    def _do(self, statement: st.Statement) -> None:
        match statement:
            case st.Allocate(pointer, shape):
                self._allocate(pointer, [*map(self.python, shape)])
            case st.Sweep():
                self._sweep(Layout(statement))
            case st.Assign(variable, Load() as place):  # kept in a place of its own, since the array may change
                self._allocate(cell := Pointer(variable.dtype, variable.hint), ())
                self._sweep(Layout(st.Sweep((), [st.Store(cell[0], place)])))
                self.derived[variable] = cell[0]
            case st.Assign(variable, value):
                self.derived[variable] = value
            case _:
                self._sweep(Layout(st.Sweep((), [statement])))

    def _launch(self, count: Expr, parameters: Sequence[Var]) -> None:
        given = (self.labels[v] if isinstance(v, Pointer) else f"np.{v.dtype}({self.labels[v]})" for v in parameters)
        self._lines.append(f"launch({self.kernels[-1]}, {self.python(count)}, {', '.join(given)})")

    def _new_kernel(self) -> str:
        self.kernels.append(f"{self.name}_kernel{len(self.kernels) + 1}")
        return self.kernels[-1]

    def _sweep(self, layout: Layout) -> None:
        python, kept = self.python, self.python(layout.kept_count)
        if layout.reduced:
            sizes = f"{kept}, {python(layout.reduced_count)}, {layout.runs_along_rows}"
            self._lines.append(f"{python(layout.parts)} = count_parts({sizes})")
        for partial in layout.reductions:
            self._allocate(partial.stored, [python(layout.items)])
        for partial in layout.totals:
            self._allocate(partial.stored, [f"count_threads({python(layout.items)})"])
        self._launch(layout.items, self.writer.sweep(self._new_kernel(), layout))
        if layout.reduced:
            self._launch(layout.kept_count, self.writer.joining(self._new_kernel(), layout))
        for partial in layout.totals:  # each starts from the neutral number, and only this sweep adds to it
            stored, total = self.labels[partial.stored], partial.statement.target
            assert isinstance(total, Var)
            self._lines.append(f"{stored} = {stored}.{_JOINERS[partial.joining]}()")
            self.derived[total] = partial.stored[0]


def _variables(found: Any) -> frozenset[Var]:
    if isinstance(found, tuple):
        return frozenset().union(*map(_variables, found))
    return found.variables if isinstance(found, Expr) else frozenset()
