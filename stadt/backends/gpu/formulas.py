"""Expressions of the loop IR as text: CUDA C++ for kernels, and Python for the integers that the host works out."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Mapping
from typing import ClassVar

from stadt.backends.loops.terms import AXES, Dtype, Expr, Load, Op, Sum, Var

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_C_TYPES = {"float64": "double", "float32": "float", "int64": "long long", "bool": "bool"}
# Rounded down, and 0 for a divisor of 0, as in NumPy.
DIVISIONS = {
    "floor_mod": "{ if (b == 0 || b == -1) return 0; long long r = a % b; return r != 0 && (r ^ b) < 0 ? r + b : r; }",
    "floor_div": "{ return b == 0 || b == -1 ? a * b : a / b - (a % b != 0 && (a ^ b) < 0); }",
}


def c_type(dtype: Dtype) -> str:
    return _C_TYPES[dtype.name]


class Labels(dict[Var, str]):
    """A name ends in a number, so it is no keyword or function of either language."""

    def __missing__(self, variable: Var) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", variable.hint or "").strip("_").lstrip("0123456789") or "t"
        self[variable] = stem if variable in AXES else f"{stem}_{len(self)}"
        return self[variable]


class _Language:
    templates: ClassVar[Mapping[str, str]]

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def number(self, value: Expr) -> str:
        raise NotImplementedError

    def operation(self, value: Op, args: list[str]) -> str:
        if value.name in _INFIX:
            return f"({args[0]} {_INFIX[value.name]} {args[1]})"
        return self.templates[value.name].format(*args)

    def _polynomial(self, value: Sum) -> str:
        text = ""
        for atoms, factor in sorted(value.terms.items(), key=lambda term: (not term[0], term[1] < 0)):
            factors = [str(abs(factor))] * (abs(factor) > 1 or not atoms) + [*map(self.operand, atoms)]
            text += f" {'+' if factor > 0 else '-'} {' * '.join(factors)}"
        return f"({text[3:] if text[1] == '+' else '-' + text[3:]})"

    def operand(self, value: Expr) -> str:
        if isinstance(value, Var):
            return self.labels[value]
        if isinstance(value, Load):
            return f"{self.labels[value.pointer]}[{self(value.index)}]"
        if isinstance(value, Sum):
            return self._polynomial(value)
        if isinstance(value, Op):
            return self.operation(value, [*map(self.operand, value.args)])
        text = self.number(value)
        return f"({text})" if text.startswith("-") else text

    def __call__(self, value: Expr) -> str:
        """Any text that starts with a bracket is wholly inside it."""
        text = self.operand(value)
        return text[1:-1] if text.startswith("(") else text


class Python(_Language):
    templates: ClassVar = {
        "not": "(not {})", "neg": "(-{})", "abs": "abs({})", "min": "min({}, {})", "max": "max({}, {})",
        "select": "({1} if {0} else {2})",
        "floordiv": "({0} // {1} if {1} else 0)", "mod": "({0} % {1} if {1} else 0)",
    }  # fmt: skip

    def number(self, value: Expr) -> str:
        return repr(value.number) if math.isfinite(value.number) else f"float('{value.number}')"

    def operation(self, value: Op, args: list[str]) -> str:
        if value.name == "convert":
            return f"{'float' if value.dtype.kind == 'f' else 'int'}({args[0]})"
        if value.name == "floordiv" and value.args[1].number:
            return f"({args[0]} // {args[1]})"
        return super().operation(value, args)


class Cuda(_Language):
    templates: ClassVar = {
        "not": "(!{})", "neg": "(-{})", "abs": "({0} < 0 ? -{0} : {0})",
        "select": "({} ? {} : {})", "rarely": "({} ? {} : {})",
        "min": "({0} < {1} ? {0} : {1})", "max": "({0} > {1} ? {0} : {1})",
        "minimum": "({0} < {1} || {0} != {0} ? {0} : {1})", "maximum": "({0} > {1} || {0} != {0} ? {0} : {1})",
        "floordiv": "floor_div({}, {})", "mod": "floor_mod({}, {})",
    }  # fmt: skip

    def number(self, value: Expr) -> str:
        if value.dtype.kind != "f":
            return str(value.number).lower() if value.dtype.kind == "b" else f"{value.number}LL"
        if math.isfinite(value.number):
            return repr(value.number) + "f" * (value.dtype.itemsize == 4)
        [bits] = struct.unpack("q", struct.pack("d", value.number))
        return f"(({c_type(value.dtype)})__longlong_as_double({bits}LL))"

    def operation(self, value: Op, args: list[str]) -> str:
        name = "fabs" if value.name == "abs" and value.dtype.kind == "f" else value.name
        if name == "convert":
            return f"(({c_type(value.dtype)}){args[0]})"
        if name in _INFIX or name in self.templates:
            return super().operation(value, args)
        function = name.removeprefix("libm_").removeprefix("vector_") + "f" * (value.dtype.itemsize == 4)
        return f"{function}({', '.join(map(self, value.args))})"
