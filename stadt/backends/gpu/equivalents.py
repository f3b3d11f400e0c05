"""What does each primitive's work on the GPU. A call that has no equivalent here is made on the host."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.backends.python.constants import Imported
from stadt.ir import types
from stadt.ir.nodes import Call, Value, constant
from stadt.ops.record import Op, op
from stadt.rules.arrays.layout import windows
from stadt.rules.constants import plain_arange, plain_linspace, real_sign
from stadt.rules.conversions import pack
from stadt.rules.elementwise import plainly, plainly_untyped, with_value
from stadt.rules.indexing import add_at
from stadt.rules.kinds import with_method
from stadt.rules.linalg import einsum
from stadt.rules.linalg.matrices import half_triangle
from stadt.rules.linalg.solving import solution
from stadt.rules.linalg.triangular_factors import lower_inverse
from stadt.rules.reductions import recurrence, root_with_flat_zero
from stadt.rules.shapes import blank_join
from stadt.runtime import gpu, shadows, slopes
from stadt.runtime.memory import fresh

SPECIAL = """
    erf erfc erfcx erfinv erfcinv expit logit log_expit gamma gammaln psi ndtr ndtri log_ndtr xlogy xlog1py entr
    rel_entr i0 i1 i0e i1e j0 j1
""".split()  # noqa: SIM905
MISSING_UFUNCS = {"spacing", "isnat", "vecdot", "matvec", "vecmat", "ldexp", "frexp", "modf", "divmod"}
REAL_UFUNCS = {"exp2", "log2", "log10", "rint", "fmax", "fmin", "float_power"}  # here, CuPy's are not used on complex


@dataclass(frozen=True)
class Equivalent:
    """`call` has the callee that CuPy's arrays need. `data` are the positions of the arguments that go to the GPU."""

    call: Call
    data: range
    takes_numbers: bool = False  # among its data, without their being made arrays
    is_notation: bool = False  # an operator, which gives a number for numbers
    waits: str = ""


@dataclass(frozen=True)
class Lowering:
    equivalent: Callable[[Call], Equivalent | None] = lambda call: None
    writer: Any = None  # makes the write where CuPy's own syntax would not do what NumPy's does
    fuses: bool = False  # it may be part of a kernel, as all elementwise work may
    waits: str = ""  # why the host has to wait for it, with a place for its name


LOWERINGS: dict[Op, Lowering] = {}
SIGNATURES: dict[str, str] = {}  # of the functions that the table takes from CuPy, by name
_ON_HOST = Lowering()


@functools.cache
def in_cupy(path: str) -> Imported:
    return Imported("cupy", "cp", path)


@functools.cache
def _in_special(name: str) -> Imported:
    return Imported("cupyx.scipy.special", "special", name)


def _with(call: Call, callee: Any, positional: tuple[Value, ...], named: dict[str, Value]) -> Call:
    chosen = call.callee if callee is None else constant(callee)
    return replace(call, callee=chosen, arguments=(*positional, *named.values()), keywords=tuple(named))


def _fitted(call: Call, callee: Any, signature: str, takes_numbers: bool = False) -> Equivalent | None:
    data, options = (part.split() for part in signature.split(";"))
    most = len(data) + [*options, "*"].index("*")
    if not (len(data) <= len(call.positional) <= most and call.named.keys() <= set(options)):
        return None
    found = _with(call, callee, call.positional, call.named)
    return Equivalent(found, range(len(data)), takes_numbers)


def _respelled(call: Call, name: str) -> Call:
    """CuPy's sorts are all stable, its `take` wraps, and its functions have no defaults of a method's."""
    named = call.named
    if name in ("sort", "argsort"):
        return _with(call, None, call.positional[:2], {key: named[key] for key in named.keys() - {"kind", "stable"}})
    if name == "take" and "mode" in named and named["mode"].is_constant and named["mode"].constant != "clip":
        del named["mode"]
    if name == "take_along_axis" and len(call.arguments) == 2:
        named["axis"] = constant(-1)
    if name == "copy" and call.function is not np.copy and len(call.arguments) == 1:
        named["order"] = constant("C")
    return _with(call, None, call.positional, named)


def _ufunc(call: Call, ufunc: np.ufunc) -> Equivalent | None:
    name, is_complex = ufunc.__name__, any("c" in types.kinds_of(v.type) for v in call.arguments)
    if vars(np).get(name) is ufunc:
        callee = None if name in MISSING_UFUNCS or (is_complex and name in REAL_UFUNCS) else in_cupy(name)
    else:
        callee = _in_special(name) if name in SPECIAL and not is_complex else None
    return _fitted(call, callee, "x " * ufunc.nin + ";", takes_numbers=True) if callee else None


def _if_used(call: Call) -> Equivalent | None:
    a, b, multiply, *options = call.arguments
    inner = equivalent_of(replace(call, callee=multiply, arguments=(a, b, *options)))
    return inner and replace(inner, call=replace(call, arguments=(a, b, inner.call.callee, *options)))


def _unwrapped(call: Call) -> Equivalent | None:
    function, *arguments = call.arguments
    return equivalent_of(replace(call, callee=function, arguments=tuple(arguments))) if function.is_constant else None


def _notation(call: Call) -> Equivalent:
    return Equivalent(call, range(len(call.arguments)), takes_numbers=True, is_notation=True)


def _with_many(callee: Any, first: int, call: Call) -> Equivalent:
    return Equivalent(_with(call, callee, call.positional, {}), range(first, len(call.arguments)), callee is not None)


def _by_name(name: str, call: Call) -> Equivalent | None:
    return _fitted(_respelled(call, name), in_cupy(name), SIGNATURES[name], name == "where")


def _between_numbers(name: str, call: Call) -> Equivalent | None:
    return None if any(types.shape_of(value.type) for value in call.arguments) else _by_name(name, call)


def lowers(function: Any, equivalent: Callable[[Call], Equivalent | None], **fields: Any) -> None:
    LOWERINGS[op(function)] = Lowering(equivalent, **fields)


def like_numpy(names: str, signature: str, **fields: Any) -> None:
    """CuPy's functions that agree with NumPy's: their arrays, and after a semicolon the options that both take."""
    for name in names.split():
        SIGNATURES[name] = signature
        function = functools.reduce(getattr, name.split("."), np)
        for spelling in with_method(function) if "." not in name and name != "sort" else [function]:
            lowers(spelling, functools.partial(_by_name, name), **fields)


def by_helper(function: Any, helper: Any, signature: str, takes_numbers: bool = False, **fields: Any) -> None:
    lowers(function, lambda call: _fitted(call, helper, signature, takes_numbers), **fields)


def as_it_is(function: Any, signature: str, **fields: Any) -> None:
    """A primitive whose own Python runs on CuPy's arrays."""
    by_helper(function, None, signature, **fields)


def lowering_of(call: Call) -> Lowering:
    return LOWERINGS.get(call.op, _ON_HOST)


def equivalent_of(call: Call) -> Equivalent | None:
    function = call.function
    if lowering := LOWERINGS.get(call.op):
        found = lowering.equivalent(call)
        return replace(found, waits=lowering.waits) if found and lowering.waits else found
    if isinstance(function, np.ufunc):
        return _ufunc(call, function)
    if isinstance(function, type) and issubclass(function, np.generic) and len(call.arguments) == 1:
        return Equivalent(_with(call, gpu.cast, (*call.arguments, call.callee), {}), range(1))
    is_ours = (getattr(function, "__module__", None) or "").startswith("stadt.")
    return _fitted(call, None, "value;") if is_ours and call.op.name == "detached" else None  # it is in a later package


_LENGTH, _FAILURE = "for the length of the result of {}", "for {} to report whether it failed"

like_numpy("sum mean prod", "a; axis dtype * keepdims", fuses=True)
like_numpy("max min any all", "a; axis * keepdims", fuses=True)
like_numpy("argmax argmin nanargmax nanargmin", "a; axis * keepdims")
like_numpy("cumsum cumprod", "a; axis dtype")
like_numpy("count_nonzero squeeze argsort sort", "a; axis")
like_numpy("flip expand_dims", "a; axis", fuses=True)
like_numpy("argpartition", "a; kth axis")
like_numpy("linalg.norm", "x; ord axis keepdims", fuses=True)
like_numpy("reshape broadcast_to", "a; shape")
like_numpy("ravel copy", "a; order")
like_numpy("transpose", "a; axes", fuses=True)
like_numpy("swapaxes", "a; axis1 axis2", fuses=True)
like_numpy("moveaxis", "a; source destination", fuses=True)
like_numpy("matrix_transpose", "a;", fuses=True)
like_numpy("real imag angle isposinf isneginf isreal iscomplex", "a;")
like_numpy("nonzero flatnonzero argwhere", "a;", waits=_LENGTH)
like_numpy("roll", "a; shift axis", fuses=True)
like_numpy("tile", "a; reps")
like_numpy("repeat", "a; repeats axis")
like_numpy("take take_along_axis", "a indices; axis")
like_numpy("diag diagflat triu tril", "a; k")
like_numpy("diagonal", "a; offset axis1 axis2")
like_numpy("rot90", "a; k axes")
like_numpy("convolve correlate", "a v; mode")
like_numpy("array", "a; dtype * order")
like_numpy("astype ascontiguousarray asfortranarray", "a; dtype")
like_numpy("round", "a; decimals")
like_numpy("isclose", "a b; rtol atol equal_nan")
like_numpy("searchsorted", "a v; side")
like_numpy("where", "condition x y;")
like_numpy("matmul", "a b;")
like_numpy("zeros ones empty", "; shape dtype order", fuses=True)
like_numpy("zeros_like ones_like empty_like", "a; dtype order * shape", fuses=True)
like_numpy("eye tri", "; N M k dtype")
like_numpy("identity", "; n dtype")
like_numpy("arange", "; start stop step * dtype")
like_numpy("linspace", "; start stop num endpoint")
like_numpy("fft.fft fft.ifft fft.rfft fft.irfft", "a; n axis norm")
like_numpy("fft.fftn fft.ifftn fft.fft2 fft.ifft2", "a; s axes norm")
like_numpy("fft.fftshift fft.ifftshift", "a; axes")
like_numpy("lib.stride_tricks.sliding_window_view", "x; window_shape axis")

_OPERATORS = "add sub mul truediv floordiv mod pow neg pos abs invert lt le gt ge eq ne and or xor lshift rshift matmul"
for _name in _OPERATORS.split():
    lowers(getattr(operator, f"__{_name}__"), _notation)

by_helper(np.linalg.solve, gpu.solve, "a b;", waits=_FAILURE)
by_helper(np.linalg.inv, gpu.inv, "a;", waits=_FAILURE)
by_helper(np.linalg.cholesky, gpu.cholesky, "a;", waits=_FAILURE)
by_helper(np.linalg.eigvalsh, gpu.eigvalsh, "a; UPLO", waits=_FAILURE)
by_helper(lower_inverse, gpu.inv, "a;", waits=_FAILURE)
by_helper(half_triangle, gpu.half_triangle, "a; lower")
by_helper(slopes.matmul_if_used, gpu.matmul_if_used, "a b;")
by_helper(shadows.spread, gpu.spread, "value; shape dtype", takes_numbers=True, fuses=True)
by_helper(shadows.if_used, gpu.if_used, "product factor;", takes_numbers=True)
by_helper(shadows.cast, gpu.cast, "value; dtype")

as_it_is(shadows.unbroadcast, "cotangent; shape", fuses=True)
as_it_is(shadows.snapshot, "value;")
as_it_is(fresh, "value;")
as_it_is(with_value, "equivalent value;")
as_it_is(solution, "a b x;")
as_it_is(einsum.relabelled, "a; subscripts")
as_it_is(einsum.fitted, "a; shape")
as_it_is(einsum.contract, "a b; subscripts")
as_it_is(recurrence, "factors terms;", waits="for {} to choose its method")
as_it_is(root_with_flat_zero, "square;")
as_it_is(slopes.tanh_slope, "x;")

lowers(pack, functools.partial(_with_many, gpu.pack, 0))
lowers(blank_join, functools.partial(_with_many, None, 1), fuses=True)
lowers(shadows.last_writes, functools.partial(_with_many, gpu.last_writes, 1))
lowers(plain_arange, functools.partial(_between_numbers, "arange"))
lowers(plain_linspace, functools.partial(_between_numbers, "linspace"))
lowers(windows, functools.partial(_by_name, "lib.stride_tricks.sliding_window_view"))
lowers(real_sign, lambda call: _ufunc(call, np.sign))
lowers(slopes.product_if_used, _if_used)
lowers(plainly, _unwrapped)
lowers(plainly_untyped, _unwrapped)

LOWERINGS[op(operator.setitem)] = Lowering(writer=gpu.assign)
LOWERINGS[op(add_at)] = Lowering(writer=gpu.add_at)
LOWERINGS[op(shadows.add_into)] = Lowering(writer=gpu.add_into)
LOWERINGS[op(shadows.subtract_from)] = Lowering(writer=gpu.subtract_from)
LOWERINGS[op(shadows.accumulate)] = Lowering(writer=gpu.accumulate)
