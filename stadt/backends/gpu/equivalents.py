"""What does each primitive's work on the GPU. A call that has no equivalent here is made on the host."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.backends.python.constants import Imported
from stadt.ir import types
from stadt.ir.nodes import Call, Value, constant
from stadt.rules.constants import plain_arange, plain_linspace
from stadt.rules.elementwise import plainly, plainly_untyped
from stadt.runtime import gpu
from stadt.runtime.slopes import product_if_used

# CuPy's functions that agree with NumPy's: their arrays, and after a semicolon the options that both take.
SIGNATURES = {
    "sum mean prod": "a; axis dtype * keepdims",
    "max min amax amin any all argmax argmin nanargmax nanargmin": "a; axis * keepdims",
    "cumsum cumprod": "a; axis dtype",
    "count_nonzero squeeze flip expand_dims argsort sort": "a; axis",
    "argpartition": "a; kth axis",
    "linalg.norm": "x; ord axis keepdims",
    "reshape broadcast_to": "a; shape",
    "ravel copy": "a; order",
    "transpose": "a; axes",
    "swapaxes": "a; axis1 axis2",
    "moveaxis": "a; source destination",
    "matrix_transpose real imag angle isposinf isneginf isreal iscomplex nonzero flatnonzero argwhere": "a;",
    "roll": "a; shift axis",
    "tile": "a; reps",
    "repeat": "a; repeats axis",
    "take take_along_axis": "a indices; axis",
    "diag diagflat triu tril": "a; k",
    "diagonal": "a; offset axis1 axis2",
    "rot90": "a; k axes",
    "convolve correlate": "a v; mode",
    "array": "a; dtype * order",
    "astype ascontiguousarray asfortranarray": "a; dtype",
    "round around": "a; decimals",
    "isclose": "a b; rtol atol equal_nan",
    "searchsorted": "a v; side",
    "where": "condition x y;",
    "matmul": "a b;",
    "zeros ones empty": "; shape dtype order",
    "zeros_like ones_like empty_like": "a; dtype order * shape",
    "eye": "; N M k dtype",
    "identity": "; n dtype",
    "tri": "; N M k dtype",
    "arange": "; start stop step * dtype",
    "linspace": "; start stop num endpoint",
    "fft.fft fft.ifft fft.rfft fft.irfft": "a; n axis norm",
    "fft.fftn fft.ifftn fft.fft2 fft.ifft2": "a; s axes norm",
    "fft.fftshift fft.ifftshift": "a; axes",
    "lib.stride_tricks.sliding_window_view": "x; window_shape axis",
}
SPECIAL = """
    erf erfc erfcx erfinv erfcinv expit logit log_expit gamma gammaln psi ndtr ndtri log_ndtr xlogy xlog1py entr
    rel_entr i0 i1 i0e i1e j0 j1
""".split()  # noqa: SIM905
MISSING_UFUNCS = {"spacing", "isnat", "vecdot", "matvec", "vecmat", "ldexp", "frexp", "modf", "divmod"}
REAL_UFUNCS = {"exp2", "log2", "log10", "rint", "fmax", "fmin", "float_power"}  # here, CuPy's are not used on complex
_NOTATION = {
    *(getattr(operator, f"__{name}__") for name in "add sub mul truediv floordiv mod pow neg pos abs invert".split()),  # noqa: SIM905
    *(getattr(operator, f"__{name}__") for name in "lt le gt ge eq ne and or xor lshift rshift matmul".split()),  # noqa: SIM905
    abs,
}
# stadt's own primitives, by name, since some are defined in later packages. Those with None run on CuPy as they are.
_OWN: dict[str, tuple[Any, str]] = {
    "shadows.unbroadcast": (None, "cotangent; shape"),
    "shadows.snapshot": (None, "value;"),
    "memory.fresh": (None, "value;"),
    "hooks.detached": (None, "value;"),
    "elementwise.with_value": (None, "equivalent value;"),
    "solving.solution": (None, "a b x;"),
    "einsum.relabelled": (None, "a; subscripts"),
    "einsum.fitted": (None, "a; shape"),
    "einsum.contract": (None, "a b; subscripts"),
    "reductions.root_with_flat_zero": (None, "square;"),
    "slopes.tanh_slope": (None, "x;"),
    "slopes.matmul_if_used": (gpu.matmul_if_used, "a b;"),
    "shadows.spread": (gpu.spread, "value; shape dtype"),
    "shadows.if_used": (gpu.if_used, "product factor;"),
    "shadows.cast": (gpu.cast, "value; dtype"),
    "matrices.half_triangle": (gpu.half_triangle, "a; lower"),
    "triangular_factors.lower_inverse": (gpu.inv, "a;"),
}
_OWN_WITH_MANY = {
    "conversions.pack": (gpu.pack, 0),
    "shapes.blank_join": (None, 1),
    "shadows.last_writes": (gpu.last_writes, 1),
}
_RENAMED = {
    "constants.plain_arange": "arange",
    "constants.plain_linspace": "linspace",
    "layout.windows": "lib.stride_tricks.sliding_window_view",
}
SOLVERS = {
    np.linalg.solve: (gpu.solve, "a b;"),
    np.linalg.inv: (gpu.inv, "a;"),
    np.linalg.cholesky: (gpu.cholesky, "a;"),
    np.linalg.eigvalsh: (gpu.eigvalsh, "a; UPLO"),
}
_TAKING_NUMBERS = (gpu.spread, gpu.if_used, gpu.pack, gpu.last_writes)
_BY_NAME = {name: signature for names, signature in SIGNATURES.items() for name in names.split()}


@dataclass(frozen=True)
class Equivalent:
    """`call` has the callee that CuPy's arrays need. `data` are the positions of the arguments that go to the GPU."""

    call: Call
    data: range
    takes_numbers: bool = False  # among its data, without their being made arrays
    is_notation: bool = False  # an operator, which gives a number for numbers


@functools.cache
def in_cupy(path: str) -> Imported:
    return Imported("cupy", "cp", path)


@functools.cache
def _in_special(name: str) -> Imported:
    return Imported("cupyx.scipy.special", "special", name)


def _numpy_names() -> Iterator[tuple[Any, str]]:
    for name in _BY_NAME:
        yield functools.reduce(getattr, name.split("."), np), name
        for cls in (np.ndarray, np.generic) if name not in ("sort", "real", "imag") else ():
            yield from [(getattr(cls, name), name)] if hasattr(cls, name) else []


_NUMPY_NAMES = dict(_numpy_names())


def _with(call: Call, callee: Any, positional: tuple[Value, ...], named: dict[str, Value]) -> Call:
    chosen = call.callee if callee is None else constant(callee)
    return replace(call, callee=chosen, arguments=(*positional, *named.values()), keywords=tuple(named))


def _fitted(call: Call, callee: Any, signature: str, takes_numbers: bool = False) -> Equivalent | None:
    data, options = (part.split() for part in signature.split(";"))
    most = len(data) + [*options, "*"].index("*")
    if not (len(data) <= len(call.positional) <= most and call.named.keys() <= set(options)):
        return None
    found = _with(call, callee, call.positional, call.named)
    return Equivalent(found, range(len(data)), takes_numbers or callee in _TAKING_NUMBERS)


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


def _by_name(call: Call, name: str) -> Equivalent | None:
    if call.function in (plain_arange, plain_linspace) and any(types.shape_of(v.type) for v in call.arguments):
        return None
    return _fitted(_respelled(call, name), in_cupy(name), _BY_NAME[name], name == "where")


def _ufunc(call: Call, ufunc: np.ufunc) -> Equivalent | None:
    name, is_complex = ufunc.__name__, any("c" in types.kinds_of(v.type) for v in call.arguments)
    if vars(np).get(name) is ufunc:
        callee = None if name in MISSING_UFUNCS or (is_complex and name in REAL_UFUNCS) else in_cupy(name)
    else:
        callee = _in_special(name) if name in SPECIAL and not is_complex else None
    return _fitted(call, callee, "x " * ufunc.nin + ";", takes_numbers=True) if callee else None


def _own(call: Call, name: str) -> Equivalent | None:
    if name in _OWN_WITH_MANY:
        callee, first = _OWN_WITH_MANY[name]
        found = _with(call, callee, call.positional, {})
        return Equivalent(found, range(first, len(call.arguments)), callee in _TAKING_NUMBERS)
    if name == "constants.real_sign":
        return _ufunc(call, np.sign)
    return _by_name(call, _RENAMED[name]) if name in _RENAMED else _fitted(call, *_OWN[name]) if name in _OWN else None


def _if_used(call: Call) -> Equivalent | None:
    a, b, multiply, *options = call.arguments
    inner = equivalent_of(replace(call, callee=multiply, arguments=(a, b, *options)))
    return inner and replace(inner, call=replace(call, arguments=(a, b, inner.call.callee, *options)))


def equivalent_of(call: Call) -> Equivalent | None:
    function = call.function
    if function in (plainly, plainly_untyped) and call.arguments[0].is_constant:
        return equivalent_of(replace(call, callee=call.arguments[0], arguments=call.arguments[1:]))
    if function is product_if_used:
        return _if_used(call)
    if function in _NOTATION:
        return Equivalent(call, range(len(call.arguments)), takes_numbers=True, is_notation=True)
    if function in _NUMPY_NAMES:
        return _by_name(call, _NUMPY_NAMES[function])
    if function in SOLVERS:
        return _fitted(call, *SOLVERS[function])
    if isinstance(function, np.ufunc):
        return _ufunc(call, function)
    if isinstance(function, type) and issubclass(function, np.generic) and len(call.arguments) == 1:
        return Equivalent(_with(call, gpu.cast, (*call.arguments, call.callee), {}), range(1))
    home = getattr(function, "__module__", None) or ""
    return _own(call, f"{home.rpartition('.')[2]}.{function.__name__}") if home.startswith("stadt.") else None
