"""Finds raw pointers into memory that holds differentiated values. No reference leads from one to its array.

A pointer that C has kept cannot be found at all. So code that may have one is taken to reach every array from outside
that differentiated values have been written to.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from stadt.errors import StadtError
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import address
from stadt.runtime.origins import is_fixed_module
from stadt.runtime.packages import is_compiled_function, is_extension, package_named

C_DATA: type = ctypes.Array.__mro__[1]  # what all of ctypes' objects inherit, which has no public name
_WORD = ctypes.sizeof(ctypes.c_void_p)
_LARGEST_SEARCHED = 1 << 12  # bytes of a structure or an array
_C_FUNCTION: type = ctypes.CFUNCTYPE(None).__mro__[1]
# The C library, Python, BLAS and OpenMP, none of which keeps the address of an array.
_SYSTEM_LIBRARY = re.compile(
    r"lib(m|c|dl|pthread|System|system_[mc])[-.]|ld-musl|msvcrt|ucrt"
    r"|(lib)?python|lib((scipy_)?openblas|blis|mkl_|[gi]?omp)"
)
_PLAIN = frozenset({list, tuple, dict, type, types.FunctionType, types.CellType, types.ModuleType})
_FUNCTIONS = (types.BuiltinFunctionType, types.MethodDescriptorType)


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


def _is_system_library(path: str) -> bool:
    """A library with no name is the process itself."""
    return path in ("None", "<None>") or bool(_SYSTEM_LIBRARY.match(os.path.basename(path)))


@functools.lru_cache(maxsize=1024)
def _is_in_system_library(function: int) -> bool:
    """As `erf` and `rand` are. They know nothing of the user's arrays."""
    found = (ctypes.c_char_p * 4)()  # the library's path comes first
    locate = None if sys.platform == "win32" else getattr(ctypes.CDLL(None), "dladdr", None)
    return bool(
        locate and locate(ctypes.c_void_p(function), found) and _is_system_library(os.fsdecode(found[0] or b""))
    )


def may_keep_pointers(item: Any) -> bool:
    """Whether one of the objects of ctypes or cffi is a function in C, or a library of them, that may have one."""
    if issubclass(type(item), _C_FUNCTION):
        kept = item._objects.values() if type(item._objects) is dict else ()
        is_callback = any(type(part).__name__ == "CThunkObject" for part in kept)
        return not is_callback and not _is_in_system_library(ctypes.c_size_t.from_buffer(item).value)
    if issubclass(type(item), ctypes.CDLL):
        return not _is_system_library(str(item._name))
    if type(item).__module__ != "_cffi_backend":
        return False
    ffi = sys.modules["_cffi_backend"].FFI()
    if not isinstance(item, ffi.CData):
        is_library = type(item).__name__ in ("Lib", "CLibrary")  # only its text has its name
        return is_library and not _is_system_library(repr(item).split("'")[1])
    return ffi.typeof(item).kind == "function" and not _is_in_system_library(int(ffi.cast("uintptr_t", item)))


def extension_named(name: object) -> dict[str, Any] | None:
    """The globals of an extension module, unless it is fixed."""
    variables = getattr(sys.modules.get(name), "__dict__", {}) if type(name) is str else {}
    return variables if is_extension(variables) and not is_fixed_module(variables) else None


def _extension_of(item: Any, is_function: bool) -> dict[str, Any] | None:
    """That of a function, or of the first of an object's classes to have one."""
    cls: Any = type(item)
    if cls.__name__ == "fortran":  # f2py's routines do not say
        return {}
    if is_function:
        return extension_named((item.__objclass__ if cls is types.MethodDescriptorType else item).__module__)
    return next(filter(None, (extension_named(base.__module__) for base in cls.__mro__)), None)


def _is_arrows_view(item: Any) -> bool:
    """Arrow's columns of floats share the memory of the arrays that they were made from."""
    is_data = hasattr(type(item), "__arrow_c_array__") or hasattr(type(item), "__arrow_c_stream__")
    return is_data and any(word in str(getattr(item, "schema", None) or item.type) for word in ("float", "double"))


def _may_use_kept_pointer(item: Any, is_any_borrowed: bool) -> bool:
    """A large package keeps arrays in its objects. Its functions in C are helpers to its Python, as NumPy's are."""
    cls: type = type(item)
    if is_foreign(cls):
        return may_keep_pointers(item)
    is_function = cls in _FUNCTIONS or is_compiled_function(cls)
    if (extension := _extension_of(item, is_function)) is None:
        return False
    package = str(extension.get("__package__") or "").partition(".")[0]
    if is_any_borrowed or not package:
        return True
    if is_function:
        return not package_named(package).has_many_functions
    return package != "pandas" and (package != "pyarrow" or _is_arrows_view(item))


def may_have_kept_pointer(ledger: Ledger, items: Iterable[Any]) -> bool:
    """Whether code among these objects may read or write differentiated values through a pointer that it has kept."""
    if not ledger.stores.has_overwritten(ledger.is_active):
        return False
    is_any_borrowed = ledger.stores.has_overwritten_borrowed
    return any(_may_use_kept_pointer(item, is_any_borrowed) for item in items if type(item) not in _PLAIN)


def kept_pointer(name: str) -> StadtError:
    return StadtError(
        f"{name} is compiled code, and may have kept a pointer to an array that differentiated values were written to",
        "If it uses that array, call it in a function that takes the values as an argument, and give that a rule with "
        "stadt.vjp_rule. If not, call it before the write, or write to a new array.",
    )
