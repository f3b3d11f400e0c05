"""Compiles LLVM modules for this processor, and links them into the process, where they stay.

Every call into llvmlite is uninterrupted: an exception there would free LLVM's objects twice, or out of order.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

from stadt.backends.llvm import cache
from stadt.errors import StadtError
from stadt.runtime.process import uninterrupted

ENTRY = "stadt.entry"
_EXTERNAL = re.compile(r'^(?:declare \w+ )?@"(Py\w+)"', re.MULTILINE)


class _Toolchain:
    def __init__(self) -> None:
        import llvmlite
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        self.llvm, self.triple = llvm, llvm.get_process_triple()
        self.identity = repr((llvmlite.__version__, self.triple, processor, features))
        self.vector_bytes = 64 if "+avx512bw" in features else 32 if "+avx2" in features else 0
        self.machine = llvm.Target.from_triple(self.triple).create_target_machine(processor, features, opt=2, jit=True)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # idle threads run its code until the process ends
        self.addresses: dict[str, int] = {}

    def compiled(self, text: str) -> bytes:
        with self.llvm.create_context() as context, self.llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = self.triple, str(self.machine.target_data)
            module.verify()
            self._optimise(module)
            return bytes(self.machine.emit_object(module))

    def _optimise(self, module: Any) -> None:
        options = self.llvm.create_pipeline_tuning_options(speed_level=2)
        options.slp_vectorization = False
        passes = self.llvm.create_pass_builder(self.machine, options)
        passes.getModulePassManager().run(module, passes)

    def link(self, code: bytes, name: str) -> int:
        self.engine.add_object_file(self.llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        return int(self.engine.get_function_address(name))


@functools.cache
def _toolchain() -> _Toolchain | str:
    """Or why there is none."""
    try:
        return _Toolchain()
    except Exception as error:  # a broken library raises OSError, and one that may not make callbacks MemoryError
        return f"llvmlite cannot be loaded ({type(error).__name__}: {error})"


def _tools() -> _Toolchain:
    tools = _toolchain()
    assert isinstance(tools, _Toolchain), tools
    return tools


def _obstacle() -> str | None:
    if isinstance(tools := _toolchain(), str):
        return tools
    try:
        tools.llvm.check_jit_execution()
    except OSError as error:
        return f"the system grants no executable memory ({os.strerror(error.errno or 0)})"
    return None


def obstacle() -> str | None:
    """Why no machine code can be loaded now, or None. A process may give up executable memory at any time."""
    return uninterrupted(_obstacle)


def refusal(obstacle: str) -> StadtError:
    return StadtError(f"native code cannot run here: {obstacle}", 'Use backend="numpy".')


def vector_bytes() -> int:
    return _tools().vector_bytes


def address_of(function: Any) -> int:
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


def load(text: str, symbols: Mapping[str, int]) -> int:
    """The address of the module's ENTRY. Python's own functions are found without being named in `symbols`."""
    return uninterrupted(_load, text, symbols)


def _load(text: str, symbols: Mapping[str, int]) -> int:
    tools = _tools()
    key = hashlib.sha256((tools.identity + text).encode()).hexdigest()[:40]
    if key not in tools.addresses:
        pythons = {name: address_of(ctypes.pythonapi[name]) for name in _EXTERNAL.findall(text)}
        for name, address in {**pythons, **symbols}.items():
            tools.llvm.add_symbol(name, address)
        name = f"{ENTRY}.{key}"
        if (code := cache.read(key)) is None:
            code = tools.compiled(text.replace(ENTRY, name))
            cache.write(key, code)
        tools.addresses[key] = tools.link(code, name)
    return tools.addresses[key]
