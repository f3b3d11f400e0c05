"""Files that compiled code opens. It drops them later than Python would, so what it wrote to them is flushed."""

from __future__ import annotations

import codecs
import io
import os
import pathlib
import weakref
from types import MethodType
from typing import Any

from stadt.runtime.ledger import Ledger

_OPENERS = frozenset(map(id, (open, os.fdopen, codecs.open, pathlib.Path.open)))


def opens_a_file(function: Any) -> bool:
    return id(function.__func__ if type(function) is MethodType else function) in _OPENERS


def note_file(ledger: Ledger, opened: Any) -> None:
    file = getattr(opened, "stream", opened)
    if isinstance(file, io.IOBase) and file.writable():
        ledger.files.append(weakref.ref(file))


def flush_files(ledger: Ledger) -> None:
    still_open = [file for reference in ledger.files if (file := reference()) is not None and _is_open(file)]
    ledger.files = [weakref.ref(file) for file in still_open]
    for file in still_open:
        file.flush()


def _is_open(file: Any) -> bool:
    is_detached = getattr(file, "buffer", file) is None or getattr(file, "raw", file) is None
    return not is_detached and not file.closed
