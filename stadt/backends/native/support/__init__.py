"""The procedures that every kernel may call. They are written in the loop IR, and compiled once."""

from __future__ import annotations

import functools

from stadt.backends.llvm import jit
from stadt.backends.llvm.assembly import assembly
from stadt.backends.loops.statements import Procedure
from stadt.backends.native.support import arenas, interpreter, threads
from stadt.backends.native.support.procedures import PROCEDURES, built


@functools.cache
def load_support() -> None:
    symbols = {**arenas.symbols(), **interpreter.symbols(), **threads.symbols()}
    jit.load(assembly([Procedure(jit.ENTRY, (), []), *(built(name) for name in PROCEDURES)]), symbols)
