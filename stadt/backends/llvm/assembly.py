"""Procedures of the loop IR as the text of an LLVM module."""

from __future__ import annotations

from collections.abc import Iterable

from stadt.backends.llvm.instructions import RARELY, Module, type_of
from stadt.backends.llvm.vectors import Vectors, can_vectorise
from stadt.backends.loops import statements as st
from stadt.backends.loops.terms import ADDRESS, Expr, Load, Op, Pointer, table, word_positions

_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
_ATOMICS = {"atomic.add": "add", "atomic.swap": "xchg"}


class _Function(Vectors):
    def __init__(self, module: Module, procedure: st.Procedure) -> None:
        super().__init__(module)
        self.procedure = procedure
        self.values.update({parameter: self.name() for parameter in procedure.parameters})

    def text(self, prefix: str = "") -> str:
        procedure = self.procedure
        parameters = ", ".join(map(self.typed, procedure.parameters))
        returned = [s.value for s in st.walk([*procedure.body, *procedure.cleanup]) if isinstance(s, st.Return)]
        self.block(procedure.body)
        self.jump("%cleanup", "%cleanup")
        self.block(procedure.cleanup)
        result = type_of(returned[0].dtype) if returned else "void"
        header = f'define {prefix} {result} @"{procedure.name}"({parameters}) {_ATTRIBUTES} {{'
        return "\n".join([header, *self.entry, *self.lines, "unreachable" if returned else "ret void", "}"])

    def block(self, body: Iterable[st.Statement]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Assign(target, value) | st.Store(target, value):
                self.set(target, self.value(value))
            case st.Accumulate(target, "add" | "mul" as name, value) if target.dtype.kind == "f":
                self.set(target, self.emit(f"f{name} reassoc nsz {self.typed(target)}, {self.value(value)}"))
            case st.Accumulate(target, name, value):
                self.set(target, self.value(Op(name, target.dtype, target, value)))
            case st.Invoke():
                self._invoke(statement)
            case st.Fail(condition, number, values):
                failure = self.procedure.failure
                self._if(st.If(condition, [*map(st.Assign, failure, (failure[0].like(number), *values))]), "%cleanup")
            case st.If():
                self._if(statement)
            case st.For(index, start, step, count, body, st.Style.UNROLLED):
                for done in range(count.number):
                    self.set(index, self.value(start + step * done))
                    self.block(body)
            case st.For():
                self._for(statement)
            case st.While(body):
                top = self.name()
                self.exits.append(self.name())
                self.jump(top, top)
                self.block(body)
                self.jump(top, self.exits.pop())
            case st.Break():
                self.jump(self.exits[-1], self.name())
            case st.Return(value):
                self.lines += f"ret {self.typed(value)}", f"{self.name()[1:]}:"
            case _:
                assert isinstance(statement, st.Parallel)
                self._parallel(statement)

    def _invoke(self, call: st.Invoke) -> None:
        result, args = type_of(call.target.dtype) if call.target else "void", call.arguments
        if isinstance(call.function, Expr):
            text = f"call {result} {self.value(call.function)}({', '.join(map(self.typed, args))})"
        elif call.function in _ATOMICS:
            text = f"atomicrmw {_ATOMICS[call.function]} {self.typed(args[0])}, {self.typed(args[1])} seq_cst"
        elif call.function == "atomic.load":
            text = f"load atomic {result}, {self.typed(args[0])} seq_cst, align 8"
        else:
            text = self.call(call.function, result, args)
        if call.target is None:
            self.lines.append(text)
        else:
            self.set(call.target, self.emit(text))

    def _if(self, region: st.If, leaving: str | None = None) -> None:
        then, otherwise, after = self.name(), self.name(), self.name()
        self.branch(self.value(region.condition), then, otherwise, f", {RARELY}" * bool(region.is_rare or leaving))
        self.block(region.body)
        self.jump(leaving or after, otherwise)
        self.block(region.otherwise)
        self.jump(after, after)

    def _for(self, loop: st.For) -> None:
        hints = []
        if loop.style is st.Style.VECTOR:
            if self.module.vector_bytes and can_vectorise(loop):
                return self.vector_loop(loop)
            group = self.module.note("distinct !{}")
            self.access_group, hints = (
                f", !llvm.access.group {group}",
                [f'!{{!"llvm.loop.parallel_accesses", {group}}}'],
            )
        with self.repeating(loop.index, loop.start, loop.step, loop.count, hints):
            self.block(loop.body)
        self.access_group = ""
        return None

    def _parallel(self, region: st.Parallel) -> None:
        footprint = st.Footprint([region])
        captured = sorted(footprint.uses - footprint.defines, key=repr)
        context = Pointer(ADDRESS, "context")
        loads = [
            st.Assign(v, Load(context, region.index.like(8 * k // v.dtype.itemsize), v.dtype))
            for k, v in zip(word_positions(v.dtype for v in captured), captured)
        ]
        piece = st.Procedure(f"piece.{len(self.module.definitions)}", (context, region.index), [*loads, *region.body])
        self.module.definitions.append(_Function(self.module, piece).text("internal"))
        args = f'ptr @"{piece.name}", {self.typed(table(*captured))}, {self.typed(region.count)}'
        self.module.declarations["stadt.parallel"] = 'declare void @"stadt.parallel"(ptr, ptr, i64) nounwind'
        self.lines.append(f'call void @"stadt.parallel"({args})')


def assembly(procedures: Iterable[st.Procedure], vector_bytes: int = 0) -> str:
    """`vector_bytes` is the size of the processor's vectors, if it has masked loads."""
    module, defined = Module(vector_bytes), set[str]()
    for procedure in procedures:
        module.definitions.append(_Function(module, procedure).text())
        defined.add(procedure.name)
    declarations = (text for name, text in module.declarations.items() if name not in defined)
    return "\n".join([*declarations, *module.definitions, *(f"!{k} = {m}" for k, m in enumerate(module.metadata))])
