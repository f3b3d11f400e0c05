"""Memory for kernels. An arena hands out chunks in order, holds growing stacks, and is given back all at once.

A capsule owns each arena. Spare ones are kept, since fresh pages cost more than the arithmetic that fills them.
"""

from __future__ import annotations

import ctypes
import mmap
import sys

from stadt.backends.llvm.jit import address_of
from stadt.backends.loops.terms import (
    ADDRESS,
    INT32,
    INTEGER,
    NULL,
    ZERO,
    Expr,
    Num,
    Pointer,
    binary,
    converted,
    select,
)
from stadt.backends.loops.terms import address_of as moved
from stadt.backends.loops.writer import Writer
from stadt.backends.native.support.procedures import lasting_memory, procedure, return_if, symbol, word

# An arena begins like a chunk, so it is the empty first one. A stack is a node in a second list.
_NEXT, _SIZE, _CURRENT, _CURSOR, _LIMIT, _TOTAL, _STACKS = range(7)
STACK_BASE, STACK_ROOM = 1, 2
_LINE, _SMALLEST_CHUNK, _LARGEST_STEP, _HUGE_PAGE = 64, 1 << 12, 1 << 26, 1 << 21
_SPARES, _LARGEST_SPARE = 4, 1 << 28
_HUGE_PAGES: int | None = getattr(mmap, "MADV_HUGEPAGE", None) if sys.platform == "linux" else None


def symbols() -> dict[str, int]:
    advice = {} if _HUGE_PAGES is None else {"madvise": address_of(ctypes.CDLL(None).madvise)}
    return {"stadt.spare_arenas": ctypes.addressof(lasting_memory(_SPARES)), **advice}


def _number(record: Pointer, position: int) -> Expr:
    return word(record, position, INTEGER)


def _zeroed(w: Writer, words: int) -> Pointer:
    return w.pointer(w.call("PyMem_RawCalloc", words, 8))


def _out_of_memory(w: Writer, address: Expr) -> None:
    return_if(w, address.equals(0), NULL)


def _ask_for_huge_pages(w: Writer, address: Expr, size: Expr) -> None:
    if _HUGE_PAGES is not None:
        with w.when(size >= 2 * _HUGE_PAGE):
            before = w.let(converted(address, INTEGER) & (mmap.PAGESIZE - 1))
            w.call("madvise", moved(address, -before), size + before, Num(_HUGE_PAGES, INT32), returns=INT32)


@procedure()
def open_arena(w: Writer) -> Expr:
    """A capsule, or null with MemoryError set."""
    found = w.evaluate(NULL, is_mutable=True)
    with w.counting(Num(_SPARES)) as k:
        w.assign(found, w.call("atomic.swap", moved(symbol("stadt.spare_arenas"), k * 8), NULL))
        w.leave_if(found.differs(0))
    with w.when(found.equals(0)):
        w.assign(found, _zeroed(w, _STACKS + 1))
    with w.when(found.equals(0)):
        return_if(w, found.equals(0), w.call("PyErr_NoMemory"))
    arena = w.pointer(found)
    for position, value in ((_CURRENT, arena), (_CURSOR, ZERO), (_LIMIT, ZERO)):
        w.assign(word(arena, position, value.dtype), value)
    return w.call("PyCapsule_New", arena, NULL, symbol("stadt.close_arena"))


def _free_list(w: Writer, first: Expr, has_bases: bool) -> None:
    link = w.evaluate(first, is_mutable=True)
    with w.forever():
        w.leave_if(link.equals(0))
        node = w.pointer(link)
        w.assign(link, word(node, _NEXT))
        for address in (word(node, STACK_BASE), node)[not has_bases :]:
            w.do("PyMem_RawFree", address)


@procedure(ADDRESS)
def close_arena(w: Writer, capsule: Pointer) -> None:
    """The newest spare comes first, since it is the likeliest to be in a cache. The oldest is freed."""
    left = w.evaluate(w.call("PyCapsule_GetPointer", capsule, NULL), is_mutable=True)
    with w.when(_number(w.pointer(left), _TOTAL) <= _LARGEST_SPARE), w.counting(Num(_SPARES)) as k:
        w.assign(left, w.call("atomic.swap", moved(symbol("stadt.spare_arenas"), k * 8), left))
        w.leave_if(left.equals(0))
    with w.when(left.differs(0)):
        arena = w.pointer(left)
        _free_list(w, word(arena, _STACKS), has_bases=True)
        _free_list(w, arena, has_bases=False)


def _move_to_next_chunk(w: Writer, arena: Pointer, needed: Expr) -> None:
    last = w.pointer(word(arena, _CURRENT))
    chunk, room = w.evaluate(word(last, _NEXT), is_mutable=True), w.evaluate(ZERO, is_mutable=True)
    with w.when(chunk.differs(0)):
        w.assign(room, _number(w.pointer(chunk), _SIZE))
    with w.when(room < needed):
        total = w.evaluate(_number(arena, _TOTAL))
        step = binary("min", binary("floordiv", total, 4) + _SMALLEST_CHUNK, _LARGEST_STEP)
        w.assign(room, binary("max", needed, step))
        new = w.pointer(w.call("PyMem_RawMalloc", room + _LINE))
        _out_of_memory(w, new)
        _ask_for_huge_pages(w, new, room)
        for record, position, value in (
            (new, _NEXT, chunk), (new, _SIZE, room), (last, _NEXT, new), (arena, _TOTAL, total + room),
        ):  # fmt: skip
            w.assign(word(record, position, value.dtype), value)
        w.assign(chunk, new)
    start = w.let(converted(chunk, INTEGER)) + _LINE
    for position, value in ((_CURRENT, chunk), (_CURSOR, start), (_LIMIT, start + room)):
        w.assign(word(arena, position, value.dtype), value)


@procedure(ADDRESS, INTEGER)
def allocate(w: Writer, arena: Pointer, size: Expr) -> Expr:
    """Null if there is no memory. Large arrays are staggered, or their elements would share cache sets."""
    padded = size + w.let(select(size >= _SMALLEST_CHUNK, Num(5 * _LINE), 0))
    spare = w.let(select(size >= 4 * _LINE, Num(_LINE - 1), 7))
    with w.when(w.evaluate(_number(arena, _CURSOR)) + padded + _LINE > _number(arena, _LIMIT), is_rare=True):
        _move_to_next_chunk(w, arena, padded + _LINE)
    start = w.let((w.evaluate(_number(arena, _CURSOR)) + spare) & (-spare - 1))
    w.assign(word(arena, _CURSOR, INTEGER), start + padded)
    return converted(start, ADDRESS)


@procedure(ADDRESS, INTEGER)
def stack(w: Writer, arena: Pointer, number: Expr) -> Expr:
    """The node of one of the arena's stacks."""
    link = w.evaluate(moved(arena, 8 * _STACKS), is_mutable=True)
    with w.counting(number + 1):
        holder = w.pointer(link)
        with w.when(word(holder, _NEXT).equals(0)):
            w.assign(word(holder, _NEXT), _zeroed(w, STACK_ROOM + 1))
        w.assign(link, word(holder, _NEXT))
        _out_of_memory(w, link)
    return link


@procedure(ADDRESS, ADDRESS, INTEGER)
def grow(w: Writer, arena: Pointer, node: Pointer, needed: Expr) -> Expr:
    """The stack's new base."""
    room = w.let(needed + binary("floordiv", needed, 4) + _SMALLEST_CHUNK)
    base = w.call("PyMem_RawRealloc", word(node, STACK_BASE), room)
    _out_of_memory(w, base)
    _ask_for_huge_pages(w, base, room)
    total = w.evaluate(_number(arena, _TOTAL)) + room - w.evaluate(_number(node, STACK_ROOM))
    for record, position, value in ((arena, _TOTAL, total), (node, STACK_BASE, base), (node, STACK_ROOM, room)):
        w.assign(word(record, position, value.dtype), value)
    return base
