"""What kernels call, in Numba's terms. Importing this imports Numba."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from stadt.backends.native.arena import ALIGNMENT, CHUNK_HEADER, CURRENT, CURSOR, LIMIT, NEXT, SIZE

_raw_malloc = types.ExternalFunction("PyMem_RawMalloc", types.intp(types.intp))
_SMALLEST_CHUNK, _LARGEST_DOUBLING = 1 << 16, 1 << 26


@intrinsic  # type: ignore[untyped-decorator]
def pointer(typing: Any, address: Any, cls: Any) -> Any:
    """A pointer has no bounds, no negative indices and no reference count, so loops over it vectorise."""
    result = types.CPointer(cls.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, cls), generate


@intrinsic  # type: ignore[untyped-decorator]
def address_of(typing: Any, memory: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_array = isinstance(memory, types.Array)
        data = context.make_array(memory)(context, builder, args[0]).data if is_array else args[0]
        return builder.ptrtoint(data, context.get_value_type(types.int64))

    return types.int64(memory), generate


@intrinsic  # type: ignore[untyped-decorator]
def select(typing: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    common = typing.unify_types(types.unliteral(then), types.unliteral(otherwise))
    return common(types.boolean, common, common), lambda context, builder, signature, args: builder.select(*args)


@intrinsic  # type: ignore[untyped-decorator]
def outside(typing: Any, index: Any, length: Any) -> Any:
    """One unsigned comparison checks both ends."""
    signature = types.boolean(types.int64, types.int64)
    return signature, lambda context, builder, signature, args: builder.icmp_unsigned(">=", *args)


@intrinsic  # type: ignore[untyped-decorator]
def add_in_any_order(typing: Any, total: Any, term: Any) -> Any:
    """Only a sum's own additions may be reordered. The user's arithmetic stays strict."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda context, builder, signature, args: builder.fadd(*args, flags=["reassoc"])


@intrinsic  # type: ignore[untyped-decorator]
def return_if(typing: Any, condition: Any, status: Any, report: Any, first: Any, second: Any) -> Any:
    """Report two numbers and leave the kernel. Numba's passes are slow on branches, and do not see this one."""
    numbers = [types.float64 if isinstance(number, types.Float) else types.int64 for number in (first, second)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with builder.if_then(args[0], likely=False):
            for position, number in enumerate(args[3:]):
                slot = builder.add(args[2], args[2].type(8 * position))
                builder.store(number, builder.inttoptr(slot, number.type.as_pointer()))
            context.call_conv.return_value(builder, args[1])

    return types.none(types.boolean, types.int64, types.int64, *numbers), generate


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def _move_to_next_chunk(arena: int, needed: int) -> None:
    state = pointer(arena, np.int64)
    last = pointer(state[CURRENT], np.int64)
    chunk = last[NEXT]
    if chunk == 0 or pointer(chunk, np.int64)[SIZE] < needed:
        size = max(needed, _SMALLEST_CHUNK, min(2 * last[SIZE], _LARGEST_DOUBLING))
        chunk = _raw_malloc(size + CHUNK_HEADER)
        if chunk == 0:
            raise MemoryError
        header = pointer(chunk, np.int64)
        header[NEXT], header[SIZE] = last[NEXT], size
        last[NEXT] = chunk
    state[CURRENT], state[CURSOR] = chunk, chunk + CHUNK_HEADER
    state[LIMIT] = state[CURSOR] + pointer(chunk, np.int64)[SIZE]


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def allocate(arena: int, size: int) -> int:
    """The address of `size` bytes, which the 8 bytes before it record."""
    state = pointer(arena, np.int64)
    needed = size + 2 * ALIGNMENT
    if state[CURSOR] + needed > state[LIMIT]:
        _move_to_next_chunk(arena, needed)
    spare = ALIGNMENT - 1 if size >= 4 * ALIGNMENT else 7
    address: int = (state[CURSOR] + 8 + spare) & ~spare
    state[CURSOR] = address + size
    pointer(address, np.int64)[-1] = size
    return address


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def reuse(arena: int, buffer: int, size: int) -> int:
    """`allocate`, from the memory that this buffer had before if there is room."""
    state = pointer(buffer, np.int64)
    if state[1] <= size:
        state[1] = max(size + 8, 2 * state[1])
        state[0] = allocate(arena, state[1])
    address: int = state[0]
    pointer(address, np.int64)[-1] = size
    return address


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def swap_if(condition: bool, first: int, second: int) -> None:
    if condition:
        a, b = pointer(first, np.int64), pointer(second, np.int64)
        a[0], a[1], b[0], b[1] = b[0], b[1], a[0], a[1]


def versions() -> tuple[str, ...]:
    return numba.__version__, llvmlite.__version__, llvmlite.binding.get_host_cpu_name()


def compile_kernel(function: Any, parameters: Sequence[tuple[str, int | None]], cache: bool) -> Callable[..., int]:
    scalars = [numba.from_dtype(np.dtype(name)) for name, _ in parameters]
    signature = tuple(
        scalar if rank is None else types.Array(scalar, rank, "A", readonly=True, aligned=False)
        for scalar, (_, rank) in zip(scalars, parameters)
    )
    compiled: Callable[..., int] = numba.njit(
        types.int64(*signature), cache=cache, error_model="numpy", nogil=True, no_cfunc_wrapper=True
    )(function)
    return compiled
