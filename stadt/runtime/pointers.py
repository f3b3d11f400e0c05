"""Finds raw pointers into memory that holds differentiated values. No reference leads from one to its array."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import address

C_DATA: type = ctypes.Array.__mro__[1]  # what all of ctypes' objects inherit, which has no public name
_WORD = ctypes.sizeof(ctypes.c_void_p)
_LARGEST_SEARCHED = 1 << 12  # bytes of a structure or an array


@functools.lru_cache(maxsize=1024)
def is_foreign(cls: type) -> bool:
    return any(base.__module__ in ("ctypes", "_ctypes", "_cffi_backend") for base in cls.__mro__)


def could_follow_pointers(met: dict[int, Any]) -> bool:
    """Whether any of these objects, which are given by identity, could take an int for an address."""
    return id(ctypes) in met or any(map(is_foreign, map(type, met.values())))


def _addresses(item: Any) -> Iterator[int]:
    """Every word that may be one."""
    if type(item) is int:
        yield item
    elif issubclass(type(item), C_DATA):
        data: Any = item
        yield ctypes.addressof(data)
        words = min(ctypes.sizeof(data), _LARGEST_SEARCHED) // _WORD
        yield from (ctypes.c_size_t * words).from_address(ctypes.addressof(data))
    elif type(item).__module__ == "_cffi_backend":
        ffi = sys.modules["_cffi_backend"].FFI()
        if isinstance(item, ffi.CData) and ffi.typeof(item).kind in ("pointer", "array"):
            yield int(ffi.cast("uintptr_t", item))


def point_at_active(ledger: Ledger, items: Iterable[Any]) -> bool:
    spans = [
        range(start := address(whole) - before, start + len(shadow))
        for key, (whole, shadow, before) in ledger.buffers.items()
        if key in ledger.active and hasattr(whole, "__array_interface__")
    ]
    return bool(spans) and any(found in span for item in items for found in _addresses(item) for span in spans)
