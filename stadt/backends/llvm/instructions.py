"""Expressions of the loop IR as LLVM instructions. No arithmetic here is allowed to be rearranged."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stadt.backends.loops.complexes import in_parts, is_complex_arithmetic
from stadt.backends.loops.elementary import ELEMENTARY, expanded
from stadt.backends.loops.terms import (
    ADDRESS,
    BOOLEAN,
    BYTE,
    COMPLEX,
    FLOAT,
    Dtype,
    Expr,
    Load,
    Num,
    Op,
    Sum,
    Var,
    word_positions,
)

_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "xor": "xor", "shl": "shl"}
_INTRINSICS = {
    "abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint",
    "copysign": "copysign", "maximum": "maximum", "minimum": "minimum", "multiply_add": "fmuladd",
    "max": "smax", "min": "smin",
}  # fmt: skip
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}
_INTEGER_TESTS = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge", "eq": "eq", "ne": "ne", "outside": "uge"}
_FEW_TRIPS = 3  # LLVM may unroll no longer loop, which would take time to compile and seldom repay it
_KIND = re.compile(r"^<.*?>|^\w+")
RARELY = '!prof !{!"branch_weights", i32 1, i32 100000}'


def type_of(dtype: Dtype) -> str:
    if dtype == COMPLEX:
        return "{double, double}"
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "ptr" if dtype == ADDRESS else "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def constant_text(value: Expr) -> str:
    if value.dtype == COMPLEX:
        x, y = (constant_text(Num(part, FLOAT)) for part in (value.number.real, value.number.imag))
        return f"{{double {x}, double {y}}}"
    if value.dtype.kind == "f":
        return f"0x{struct.pack('>d', value.number).hex()}"
    half = 1 << (8 * value.dtype.itemsize - 1)
    return "null" if value.dtype == ADDRESS else str((value.number + half) % (2 * half) - half)


class Module:
    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.metadata: list[str] = ['!{!"regions"}']
        self.regions: dict[object, str] = {}

    def note(self, text: str) -> str:
        """A metadata node, in which `SELF` stands for its own name."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(text.replace("SELF", name))
        return name

    def region(self, region: object) -> str:
        """To LLVM each region is a type of its own, so it knows that two never alias."""
        if region not in self.regions:
            kind = self.note(f'!{{!"region {len(self.regions)}", !0, i64 0}}')
            self.regions[region] = self.note(f"!{{{kind}, {kind}, i64 0}}")
        return self.regions[region]


class Instructions:
    """The text of one function, as it grows."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.values: dict[Var, str] = {}  # for a mutable variable, its address
        self.access_group = ""
        self.count = self.lanes = 0
        self.exits: list[str] = []

    def kind(self, dtype: Dtype) -> str:
        return f"<{self.lanes} x {type_of(dtype)}>" if self.lanes else type_of(dtype)

    def suffix(self, dtype: Dtype) -> str:
        """As in the name of an intrinsic."""
        element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
        return f"v{self.lanes}{element}" if self.lanes else element

    def jump(self, target: str, following: str) -> None:
        self.lines += f"br label {target}", f"{following[1:]}:"

    def branch(self, condition: str, then: str, otherwise: str, note: str = "") -> None:
        self.lines += f"br i1 {condition}, label {then}, label {otherwise}{note}", f"{then[1:]}:"

    @contextmanager
    def repeating(self, index: Var, start: Expr, step: Expr, count: Expr, hints: Sequence[str]) -> Iterator[None]:
        first, stride, times = map(self.value, (start, step, count))
        before, top, bottom, after, following = (self.name() for _ in range(5))
        self.branch(self.emit(f"icmp sgt i64 {times}, 0"), before, after)
        self.jump(top, top)
        done = self.emit(f"phi i64 [0, {before}], [{following}, {bottom}]")
        self.set(index, self.emit(f"add nsw i64 {first}, {self.emit(f'mul nsw i64 {done}, {stride}')}"))
        self.exits.append(after)
        yield
        self.exits.pop()
        self.jump(bottom, bottom)
        self.lines.append(f"{following} = add nuw nsw i64 {done}, 1")
        hints = [*hints, *['!{!"llvm.loop.unroll.disable"}'] * (not count.is_at_most(_FEW_TRIPS))]
        note = self.module.note(f"distinct !{{{', '.join(['SELF', *hints])}}}")
        self.branch(self.emit(f"icmp eq i64 {following}, {times}"), after, top, f", !llvm.loop {note}")

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def local(self, kind: str, alignment: int = 8) -> str:
        name = self.name()
        self.entry.append(f"{name} = alloca {kind}, align {alignment}")
        return name

    def cell(self, variable: Var) -> str:
        if variable not in self.values:
            self.values[variable] = self.local(type_of(variable.dtype))
        return self.values[variable]

    def typed(self, value: Expr) -> str:
        return f"{self.kind(value.dtype)} {self.value(value)}"

    def value(self, value: Expr) -> str:
        if isinstance(value, Var):
            is_direct = not value.is_mutable
            return (
                self.values[value] if is_direct else self.emit(f"load {type_of(value.dtype)}, ptr {self.cell(value)}")
            )
        if isinstance(value, Sum):
            return self._polynomial(value)
        if isinstance(value, Load):
            kind, where = self._place(value)
            loaded = self.emit(f"load {kind}, {where}")
            return self.emit(f"icmp ne i8 {loaded}, 0") if value.dtype == BOOLEAN else loaded
        if isinstance(value, Op):
            return self._operation(value)
        return f"splat ({type_of(value.dtype)} {constant_text(value)})" if self.lanes else constant_text(value)

    def set(self, target: Var | Load, found: str) -> None:
        if isinstance(target, Load):
            found = self.emit(f"zext i1 {found} to i8") if target.dtype == BOOLEAN else found
            kind, where = self._place(target)
            self.lines.append(f"store {kind} {found}, {where}")
        elif target.is_mutable:
            self.lines.append(f"store {type_of(target.dtype)} {found}, ptr {self.cell(target)}")
        else:
            self.values[target] = found

    def _place(self, place: Load) -> tuple[str, str]:
        kind = type_of(BYTE if place.dtype == BOOLEAN else place.dtype)
        address = self.emit(f"getelementptr inbounds {kind}, {self.typed(place.pointer)}, {self.typed(place.index)}")
        return kind, f"ptr {address}, !tbaa {self.module.region(place.pointer.region)}{self.access_group}"

    def _polynomial(self, value: Sum) -> str:
        total, kind = "", self.kind(value.dtype)
        for atoms, factor in value.terms.items():
            term, *others = [*[self.value(value.like(factor))] * (factor != 1 or not atoms), *map(self.value, atoms)]
            for other in others:
                term = self.emit(f"mul {kind} {term}, {other}")
            total = self.emit(f"add {kind} {total}, {term}") if total else term
        return total

    def call(self, name: str, result: str, args: Sequence[Expr], attributes: str = "") -> str:
        return self.call_with(name, result, [*map(self.typed, args)], attributes)

    def call_with(self, name: str, result: str, typed: Sequence[str], attributes: str = "") -> str:
        kinds = ", ".join(_KIND.findall(argument)[0] for argument in typed)
        self.module.declarations[name] = f'declare {result} @"{name}"({kinds}) nounwind {attributes}'
        return f'call {result} @"{name}"({", ".join(typed)})'

    def _operation(self, value: Op) -> str:
        name, args, kind = value.name, value.args, self.kind(value.dtype)
        is_float = bool(args) and args[0].dtype.kind == "f"
        if name.startswith("symbol:"):
            self.module.declarations.setdefault(name[7:], f'@"{name[7:]}" = external global i8')
            return f'@"{name[7:]}"'
        if name == "local":
            return self.local(f"[{args[0].number} x i8]", 64 if args[0].number >= 64 else 8)
        if name == "table":
            return self._table(args)
        if is_complex_arithmetic(value):
            return self.value(in_parts(Op(name, value.dtype, *map(self._as_variable, args))))
        if name == "convert":
            return self._conversion(args[0], value.dtype)
        if name in ("floordiv", "mod"):
            return self._division(name, *map(self.value, args))
        if name in ("maximum", "minimum") and not is_float:
            name = name[:3]
        if name in _INTRINSICS and (is_float or name != "abs"):
            return self.emit(self.call(f"llvm.{_INTRINSICS[name]}.{self.suffix(value.dtype)}", kind, args))
        if name in ELEMENTARY:
            return self._elementary(name, args[0])
        if name.startswith("libm_"):
            function = name.removeprefix("libm_") + "f" * (kind == "float")
            return self.emit(self.call(function, kind, args, "willreturn memory(none)"))
        return self.emit(self._instruction(name, kind, args, is_float))

    def _instruction(self, name: str, kind: str, args: Sequence[Expr], is_float: bool) -> str:
        first, *rest = map(self.value, args)
        own = f"{self.kind(args[0].dtype)} {first}"
        if name in _INTEGER_TESTS:
            return f"{f'fcmp {_FLOAT_TESTS[name]}' if is_float else f'icmp {_INTEGER_TESTS[name]}'} {own}, {rest[0]}"
        if name in _ARITHMETIC or name == "div":
            return f"{'f' * is_float}{name} {own}, {rest[0]}"
        if name in ("select", "rarely"):
            note = f", {RARELY}" if name == "rarely" and not self.lanes else ""
            return f"select {own}, {kind} {rest[0]}, {kind} {rest[1]}{note}"
        if name == "complex":
            return f"insertvalue {kind} {self.emit(f'insertvalue {kind} poison, {own}, 0')}, double {rest[0]}, 1"
        if name in ("real", "imag"):
            return f"extractvalue {own}, {int(name == 'imag')}"
        if name == "abs":
            return self.call_with(f"llvm.abs.{self.suffix(args[0].dtype)}", kind, [own, "i1 false"])
        others = {
            "neg": f"fneg {own}" if is_float else f"sub {kind} zeroinitializer, {first}",
            "not": f"xor {own}, {self.value(args[0].like(-1))}",
            "bits": f"bitcast {own} to {kind}",
            "shr": f"ashr {own}, {''.join(rest)}",
            "offset": f"getelementptr i8, {own}, i64 {''.join(rest)}",
        }
        return others[name]

    def _as_variable(self, value: Expr) -> Expr:
        self.set(variable := Var(value.dtype), self.value(value))
        return variable

    def _elementary(self, name: str, argument: Expr) -> str:
        parameter, steps, result = expanded(name, argument.dtype)
        for target, value in ((parameter, argument), *steps):
            self.set(target, self.value(value))
        return self.value(result)

    def _table(self, items: Sequence[Expr]) -> str:
        *positions, size = word_positions(item.dtype for item in items)
        found = self.local(f"[{size + 1} x i64]")
        for position, item in zip(positions, items):
            stored = f"i8 {self.emit(f'zext {self.typed(item)} to i8')}" if item.dtype == BOOLEAN else self.typed(item)
            self.lines.append(f"store {stored}, ptr {self.emit(f'getelementptr i64, ptr {found}, i64 {position}')}")
        return found

    def _conversion(self, value: Expr, dtype: Dtype) -> str:
        source, sign = value.dtype, "s" if value.dtype.kind == "i" else "u"
        if ADDRESS in (source, dtype):
            how = "ptrtoint" if source == ADDRESS else "inttoptr"
        elif dtype.kind == "f":
            how = f"{sign}itofp" if source.kind != "f" else "fpext" if source.itemsize < dtype.itemsize else "fptrunc"
        elif source.kind == "f":
            return self.emit(
                f"freeze {self.kind(dtype)} {self.emit(f'fptosi {self.typed(value)} to {self.kind(dtype)}')}"
            )
        elif type_of(source) == type_of(dtype):
            return self.value(value)
        else:
            how = "trunc" if source.itemsize > dtype.itemsize else "sext" if sign == "s" else "zext"
        return self.emit(f"{how} {self.typed(value)} to {self.kind(dtype)}")

    def _division(self, name: str, a: str, b: str) -> str:
        """Rounded down. Dividing by 0 gives 0, and by -1 wraps, where the processor would trap."""
        emit = self.emit
        if b.isdigit() and int(b).bit_count() == 1:
            return emit(f"and i64 {a}, {int(b) - 1}" if name == "mod" else f"ashr i64 {a}, {int(b).bit_length() - 1}")
        traps = emit(f"or i1 {emit(f'icmp eq i64 {b}, 0')}, {emit(f'icmp eq i64 {b}, -1')}")
        safe = emit(f"select i1 {traps}, i64 1, i64 {b}")
        rest = emit(f"srem i64 {a}, {safe}")
        opposed = emit(f"icmp slt i64 {emit(f'xor i64 {rest}, {b}')}, 0")
        overshot = emit(f"and i1 {opposed}, {emit(f'icmp ne i64 {rest}, 0')}")
        if name == "mod":
            return emit(f"add i64 {rest}, {emit(f'select i1 {overshot}, i64 {b}, i64 0')}")
        floor = emit(f"add i64 {emit(f'sdiv i64 {a}, {safe}')}, {emit(f'sext i1 {overshot} to i64')}")
        return emit(f"select i1 {traps}, i64 {emit(f'mul i64 {a}, {b}')}, i64 {floor}")
