"""Writes a sweep as a CUDA kernel.

No kernel has a barrier, shared memory or an atomic operation. In a reduction each thread stores its own partial
result, and a second step combines those, so the order of the additions depends on the sizes alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stadt.backends.gpu.formulas import DIVISIONS, Cuda, Labels, c_type
from stadt.backends.loops import statements as st
from stadt.backends.loops.nesting import neutral
from stadt.backends.loops.terms import AXES, Expr, Load, Op, Pointer, Var, product
from stadt.runtime.origins import users_lines

Axis = tuple[Var, Expr]
_THREAD = "const long long thread = blockIdx.x * (long long)blockDim.x + threadIdx.x;"
_EACH_ITEM = "for (long long item = thread; item < {}; item += gridDim.x * (long long)blockDim.x)"


def reduced_axes(statement: st.Statement, rank: int) -> frozenset[Var]:
    """Those of its sweep along which it combines values into one element of an array."""
    if isinstance(statement, st.Accumulate) and statement.repeats:
        return frozenset(AXES[:rank]) - statement.target.variables
    return frozenset()


def can_share_kernel(first: st.Sweep, second: st.Sweep) -> bool:
    """A kernel's threads are laid out for one set of reduced axes."""
    found = {reduced_axes(statement, len(first.shape)) for statement in st.walk([first, second])}
    return len(found - {frozenset()}) <= 1


@dataclass(frozen=True)
class Partial:
    """What a thread has combined so far, and the array in which it leaves that."""

    statement: st.Accumulate
    running: Var
    stored: Pointer

    @property
    def joining(self) -> str:
        return "add" if self.statement.operation == "sub" else self.statement.operation


def _braced(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def _comment(statement: st.Statement) -> str:
    lines = users_lines(statement.location)
    return f"  // {ascii(os.path.basename(lines[0].file))[1:-1]}:{lines[0].line}" if lines else ""


class Layout:
    """How a sweep's points are shared among threads. An item is a point of the kept axes, and one of `parts`."""

    def __init__(self, sweep: st.Sweep) -> None:
        self.sweep, rank = sweep, len(sweep.shape)
        combining = [s for s in st.walk(sweep.body) if isinstance(s, st.Accumulate)]
        self.totals = [self._partial(s) for s in combining if isinstance(s.target, Var)]
        self.reductions = [self._partial(s) for s in combining if isinstance(s.target, Load) and reduced_axes(s, rank)]
        along = reduced_axes(self.reductions[0].statement, rank) if self.reductions else frozenset()
        axes: list[Axis] = list(zip(AXES, sweep.shape))
        self.kept, self.reduced = [a for a in axes if a[0] not in along], [a for a in axes if a[0] in along]
        self.runs_along_rows = bool(axes) and axes[-1][0] in along
        self.parts = Var(AXES[0].dtype, "parts")

    def _partial(self, statement: st.Accumulate) -> Partial:
        dtype = statement.target.dtype
        return Partial(statement, Var(dtype, "running", is_mutable=True), Pointer(dtype, "partial"))

    @property
    def kept_count(self) -> Expr:
        return product(length for _, length in self.kept)

    @property
    def reduced_count(self) -> Expr:
        return product(length for _, length in self.reduced)

    @property
    def items(self) -> Expr:
        return self.kept_count * self.parts if self.reduced else self.kept_count


class KernelWriter:
    """`derived` are numbers on the GPU that each kernel computes again for itself, in order of definition."""

    def __init__(self, labels: Labels, derived: Mapping[Var, Expr]) -> None:
        self.c, self.derived = Cuda(labels), derived
        self.definitions: list[str] = []

    def source(self) -> str:
        text = "\n\n".join(self.definitions)
        helpers = [
            f"__device__ long long {name}(long long a, long long b) {body}"
            for name, body in DIVISIONS.items()
            if f"{name}(" in text
        ]
        return "\n\n".join([*helpers, text]) + "\n"

    def _declared(self, variable: Var, value: str) -> str:
        return f"{'const ' * (not variable.is_mutable)}{c_type(variable.dtype)} {self.c(variable)} = {value};"

    def _combined(self, target: Expr, operation: str, value: Expr) -> str:
        return f"{self.c(target)} = {self.c(Op(operation, target.dtype, target, value))};"

    def _started(self, partials: Sequence[Partial]) -> list[str]:
        return [self._declared(p.running, self.c(neutral(p.joining, p.running))) for p in partials]

    def _statements(self, body: st.Body, running: Mapping[st.Statement, Var], declared: set[Var]) -> Iterator[str]:
        for statement in body:
            match statement:
                case st.If(condition, inner, []):
                    yield from _braced(f"if ({self.c(condition)})", self._statements(inner, running, declared))
                case st.Accumulate(target, operation, value):
                    yield self._combined(running.get(statement, target), operation, value) + _comment(statement)
                case st.Assign(variable, value) if variable not in declared:
                    declared.add(variable)
                    yield self._declared(variable, self.c(value))
                case st.Assign(target, value) | st.Store(target, value):
                    yield f"{self.c(target)} = {self.c(value)};" + _comment(statement) * isinstance(target, Load)
                case _:
                    raise AssertionError(f"a CUDA kernel cannot hold {statement}")

    def _indices(self, axes: Sequence[Axis], position: str, used: set[Var]) -> Iterator[str]:
        for k, (axis, length) in enumerate(axes):
            quotient = position + "".join(f" / {self.c.operand(later)}" for _, later in axes[:k:-1])
            if axis in used:
                yield self._declared(axis, f"{quotient} % {self.c.operand(length)}" if k else quotient)

    def _define(self, name: str, lines: Sequence[str], used: set[Var]) -> list[Var]:
        """Returns its parameters."""
        again = []
        for variable, value in reversed(list(self.derived.items())):
            if variable in used:
                again.append(self._declared(variable, self.c(value)))
                used = used | value.variables
        parameters = sorted(used - {*AXES, *self.derived}, key=lambda v: (not isinstance(v, Pointer), v.serial))
        listed = ", ".join(
            f"{c_type(v.element)}* {self.c(v)}" if isinstance(v, Pointer) else f"{c_type(v.dtype)} {self.c(v)}"
            for v in parameters
        )
        head = f'extern "C" __global__ void {name}({listed})'
        self.definitions.append("\n".join(_braced(head, [_THREAD, *again[::-1], *lines])))
        return parameters

    def _over_one_part(self, layout: Layout, body: list[str], used: set[Var]) -> list[str]:
        """Neighbouring threads take neighbouring elements, whichever kind of axis is last."""
        kept, parts, count = map(self.c.operand, (layout.kept_count, layout.parts, layout.reduced_count))
        by_rows = f"item / {parts}", f"item % {parts}"
        place, part = by_rows if layout.runs_along_rows else (f"item % {kept}", f"item / {kept}")
        inner = [*self._indices(layout.reduced, "step", used), *body]
        return [
            f"const long long place = {place}, part = {part};",
            *self._indices(layout.kept, "place", used),
            *self._started(layout.reductions),
            *_braced(f"for (long long step = part; step < {count}; step += {parts})", inner),
            *(f"{self.c(p.stored)}[part * {kept} + place] = {self.c(p.running)};" for p in layout.reductions),
        ]

    def sweep(self, name: str, layout: Layout) -> list[Var]:
        partials, touched = [*layout.totals, *layout.reductions], set[Var]()
        running: dict[st.Statement, Var] = {p.statement: p.running for p in partials}
        for statement in st.walk(layout.sweep.body):
            own = [statement.value] if statement in running else [*st.operands_of(statement), st.written_by(statement)]  # type: ignore[attr-defined]
            touched.update(*(part.variables for part in own if part is not None))
        body = list(self._statements(layout.sweep.body, running, declared := set[Var]()))
        if layout.reduced:
            body = self._over_one_part(layout, body, touched)
        else:
            body = [*self._indices(layout.kept, "item", touched), *body]
        lines = [
            *self._started(layout.totals),
            *_braced(_EACH_ITEM.format(self.c(layout.items)), body),
            *(f"{self.c(p.stored)}[thread] = {self.c(p.running)};" for p in layout.totals),
        ]
        sizes = touched.union(layout.items.variables, *(length.variables for length in layout.sweep.shape))
        return self._define(name, lines, (sizes | {p.stored for p in partials}) - declared)

    def joining(self, name: str, layout: Layout) -> list[Var]:
        """The second step of the reductions along axes."""
        part, used = Var(layout.parts.dtype, "part"), {layout.parts}.union(*(n.variables for _, n in layout.kept))
        body, k, kept = list[str](), self.c(part), self.c.operand(layout.kept_count)
        for partial in layout.reductions:
            target, found = partial.statement.target, Var(partial.running.dtype, "found")
            used |= {partial.stored, *target.variables}
            step = [
                self._declared(found, f"{self.c(partial.stored)}[{k} * {kept} + item]"),
                self._combined(partial.running, partial.joining, found),
            ]
            body += [
                self._declared(partial.running, self.c(target)),
                *_braced(f"for (long long {k} = 0; {k} < {self.c(layout.parts)}; {k}++)", step),
                f"{self.c(target)} = {self.c(partial.running)};",
            ]
        lines = _braced(_EACH_ITEM.format(kept), [*self._indices(layout.kept, "item", used), *body])
        return self._define(name, lines, used)
