"""Innermost loops as explicit vector code, with a mask for the last few elements and for branches.

LLVM's own vectoriser leaves a scalar remainder, which is much of a short row, and takes longer to
compile. It is still used for strided loops, and on processors with no masked loads.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from stadt.backends.llvm.instructions import Instructions, constant_text, type_of
from stadt.backends.loops import statements as st
from stadt.backends.loops.elementary import ELEMENTARY
from stadt.backends.loops.nesting import neutral, places_in
from stadt.backends.loops.terms import (
    BOOLEAN,
    BYTE,
    COMPLEX,
    INTEGER,
    Dtype,
    Expr,
    Load,
    Num,
    Op,
    Var,
    binary,
    select,
    slope,
)

_SHORT_BODY, _LONG_BODY, _MOST_COPIES = 12, 40, 4


def _is_lanewise(value: Expr) -> bool:
    if value.dtype == COMPLEX:
        return False
    if not isinstance(value, Op):
        return all(_is_lanewise(atom) for atoms in getattr(value, "terms", ()) for atom in atoms)
    return not value.name.startswith(("libm_", "floordiv", "mod")) and all(map(_is_lanewise, value.args))


def can_vectorise(loop: st.For) -> bool:
    statements = list(st.walk(loop.body))
    own = {target for statement in statements for target in st.targets_of(statement)}
    guarded = {place for s in statements if isinstance(s, st.If) for place in places_in(s.body)}

    def is_consecutive(place: Load) -> bool:
        stride = slope(place.index, loop.index)
        allowed = (1, -1) if place in guarded else (1, -1, 0)
        return stride is not None and stride.number in allowed and own.isdisjoint(place.variables)

    values = (operand for statement in statements for operand in st.operands_of(statement))
    return all(map(is_consecutive, places_in(loop.body))) and all(map(_is_lanewise, values))


class Vectors(Instructions):
    """While `lanes` is set, every value is a vector."""

    index: Var
    mask = ""  # empty if every lane is on
    wide: dict[Var, str]  # for a mutable variable, its address

    @contextmanager
    def _scalar(self) -> Iterator[None]:
        lanes, self.lanes = self.lanes, 0
        yield
        self.lanes = lanes

    def _splat(self, value: Expr) -> str:
        with self._scalar():
            scalar = self.typed(value)
        kind = self.kind(value.dtype)
        first = self.emit(f"insertelement {kind} poison, {scalar}, i32 0")
        return self.emit(f"shufflevector {kind} {first}, {kind} poison, <{self.lanes} x i32> zeroinitializer")

    def _counting(self, element: str, numbers: range) -> str:
        return f"<{', '.join(f'{element} {k}' for k in numbers)}>"

    def _reversed(self, kind: str, vector: str) -> str:
        order = self._counting("i32", range(self.lanes)[::-1])
        return self.emit(f"shufflevector {kind} {vector}, {kind} poison, <{self.lanes} x i32> {order}")

    def value(self, value: Expr) -> str:
        if not self.lanes or not isinstance(value, (Var, Load)):
            return super().value(value)
        if isinstance(value, Load):
            return self._splat(value) if self.index not in value.variables else self._access(value)
        if value in self.wide:
            return (
                self.emit(f"load {self.kind(value.dtype)}, ptr {self.wide[value]}")
                if value.is_mutable
                else self.wide[value]
            )
        if value is self.index:
            return self.emit(
                f"add {self.kind(INTEGER)} {self._splat(value)}, {self._counting('i64', range(self.lanes))}"
            )
        return self._splat(value)

    def set(self, target: Var | Load, found: str) -> None:
        if not self.lanes:
            super().set(target, found)
        elif isinstance(target, Load):
            self._access(target, found)
        elif not target.is_mutable:
            self.wide[target] = found
        else:
            kind = self.kind(target.dtype)
            if target not in self.wide:
                self.wide[target] = self.local(kind, 64)
            elif self.mask:
                found = self.emit(f"select {self.kind(BOOLEAN)} {self.mask}, {kind} {found}, {self.typed(target)}")
            self.lines.append(f"store {kind} {found}, ptr {self.wide[target]}")

    def _access(self, place: Load, stored: str = "") -> str:
        """A load, or with a value a store."""
        dtype = BYTE if place.dtype == BOOLEAN else place.dtype
        kind, flags, descends = self.kind(dtype), self.kind(BOOLEAN), slope(place.index, self.index) != Num(1)
        lowest = place.index - (self.lanes - 1) * descends
        with self._scalar():
            address = self.emit(f"getelementptr {type_of(dtype)}, {self.typed(place.pointer)}, {self.typed(lowest)}")
        mask = self._reversed(flags, self.mask) if self.mask and descends else self.mask
        note, size = f", !tbaa {self.module.region(place.pointer.region)}", dtype.itemsize
        if stored:
            stored = self.emit(f"zext {flags} {stored} to {kind}") if place.dtype == BOOLEAN else stored
            given = f"{kind} {self._reversed(kind, stored) if descends else stored}"
            masked = mask and self._masked(
                "store", "void", dtype, [given, f"ptr {address}", f"i32 {size}", f"{flags} {mask}"]
            )
            self.lines.append((masked or f"store {given}, ptr {address}, align {size}") + note)
            return ""
        arguments = [f"ptr {address}", f"i32 {size}", f"{flags} {mask}", f"{kind} zeroinitializer"]
        masked = mask and self._masked("load", kind, dtype, arguments)
        loaded = self.emit((masked or f"load {kind}, ptr {address}, align {size}") + note)
        loaded = self._reversed(kind, loaded) if descends else loaded
        return self.emit(f"icmp ne {kind} {loaded}, zeroinitializer") if place.dtype == BOOLEAN else loaded

    def _masked(self, name: str, result: str, dtype: Dtype, arguments: list[str]) -> str:
        return self.call_with(f"llvm.masked.{name}.{self.suffix(dtype)}.p0", result, arguments)

    def _lanewise(self, body: st.Body) -> None:
        for statement in body:
            match statement:
                case st.If(condition, inner):
                    outer, found = self.mask, self.value(condition)
                    self.mask = self.emit(f"and {self.kind(BOOLEAN)} {outer}, {found}") if outer else found
                    self._lanewise(inner)
                    self.mask = outer
                case st.Accumulate(target, "maximum" | "minimum" as name, value):
                    is_better = (value > target if name == "maximum" else value < target) | value.differs(value)
                    self.set(target, self.value(select(is_better, value, target)))
                case st.Accumulate(target, name, value):
                    self.set(target, self.value(Op(name, target.dtype, target, value)))
                case _:
                    assert isinstance(statement, (st.Assign, st.Store))
                    self.set(statement.target, self.value(statement.value))

    def _step(self, loop: st.For, done: Expr, is_masked: bool) -> None:
        """The lanes from `done` on."""
        remaining = binary("min", loop.count - done, self.lanes)
        with self._scalar():
            self.set(loop.index, self.value(loop.start + done))
            left = self.value(remaining) if is_masked else ""
        if is_masked:
            ones = self.emit(f"xor i64 {self.emit(f'shl i64 -1, {left}')}, -1")
            bits = self.emit(f"trunc i64 {ones} to i{self.lanes}")
            self.mask = self.emit(f"bitcast i{self.lanes} {bits} to {self.kind(BOOLEAN)}")
        self._lanewise(loop.body)
        self.mask = ""

    def _steps(self, loop: st.For, first: Expr, count: Expr, is_masked: bool) -> None:
        if count.is_at_most(_MOST_COPIES):
            for done in range(count.number):
                self._step(loop, (first + done) * self.lanes, is_masked)
            return
        lanes, k = self.lanes, Var(INTEGER)
        with self._scalar(), self.repeating(k, first, Num(1), count, ['!{!"llvm.loop.isvectorized", i32 1}']):
            self.lanes = lanes
            self._step(loop, k * lanes, is_masked)
            self.lanes = 0

    def _reduce(self, total: Var, operation: str) -> None:
        is_float, kind = total.dtype.kind == "f", type_of(total.dtype)
        start = [f"{kind} {constant_text(neutral(operation, total))}"] * (is_float and operation in ("add", "mul"))
        how = f"f{operation}" if is_float else {"maximum": "smax", "minimum": "smin"}.get(operation, operation)
        name = f"llvm.vector.reduce.{how}.{self.suffix(total.dtype)}"
        found, call = Var(total.dtype), self.call_with(name, kind, [*start, self.typed(total)])
        with self._scalar():
            self.set(found, self.emit(call.replace("call", "call reassoc", 1) if start else call))
            self.set(total, self.value(Op(operation, total.dtype, total, found)))

    def _lanes_for(self, loop: st.For, has_totals: bool) -> int:
        """Twice a register's worth hides the latency of a total, or of a polynomial."""
        widest = max([4, *(place.dtype.itemsize for place in places_in(loop.body))])
        values = (getattr(statement, "value", None) for statement in loop.body)
        has_polynomial = any(isinstance(value, Op) and value.name in ELEMENTARY for value in values)
        waits = (has_totals and len(loop.body) < _SHORT_BODY) or (has_polynomial and self.module.vector_bytes < 64)
        lanes = self.module.vector_bytes // widest * (2 if waits else 1)
        while loop.count.is_at_most(lanes // 2) and lanes > 8:
            lanes //= 2
        return int(lanes)

    def vector_loop(self, loop: st.For) -> None:
        totals = {
            s.target: s.operation for s in loop.body if isinstance(s, st.Accumulate) and isinstance(s.target, Var)
        }
        self.lanes, self.index, self.wide = self._lanes_for(loop, bool(totals)), loop.index, {}
        for total, operation in totals.items():
            self.set(total, self.value(neutral(operation, total)))

        def whole(count: Expr) -> Expr:
            return (
                Num(count.number // self.lanes) if count.number is not None else binary("floordiv", count, self.lanes)
            )

        full, begun = whole(loop.count), whole(loop.count + self.lanes - 1)
        if self.module.vector_bytes == 64 and full.number is None and sum(1 for _ in st.walk(loop.body)) > _LONG_BODY:
            self._steps(loop, Num(0), begun, is_masked=True)  # half the code, and a mask costs little here
        else:
            self._steps(loop, Num(0), full, is_masked=False)
            self._steps(loop, full, begun - full, is_masked=True)
        for total, operation in totals.items():
            self._reduce(total, operation)
        self.lanes = 0
