"""The disk cache of compiled kernels.

An entry is a folder named by the hash of the kernel's source and of every version that affects its
machine code, so it is never stale. It is built aside and renamed into place, and is loaded only if
each file matches its manifest. A cache that cannot be used costs only time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import platform
import shutil
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from stadt.backends.native.lowering import KernelSource

_SOURCE, _MANIFEST = "kernel.py", "manifest.json"
_MOST_ENTRIES = 1000
_loaded: dict[str, Callable[..., int]] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("STADT_CACHE_DIR") or platformdirs.user_cache_dir("stadt")) / "kernels"


@functools.cache
def _toolchain() -> str:
    from stadt.backends.native import arena, support

    linked = b"".join(Path(str(module.__file__)).read_bytes() for module in (arena, support))
    return repr(
        (sys.version, platform.machine(), np.__version__, support.versions(), hashlib.sha256(linked).hexdigest())
    )


def _checksums(entry: Path) -> dict[str, str]:
    files = sorted(path for path in entry.rglob("*") if path.is_file() and path.name != _MANIFEST)
    return {path.relative_to(entry).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def _is_private(folder: Path) -> bool:
    """Loading an entry runs it, so nobody else may be able to write there."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _is_whole(entry: Path, text: str) -> bool:
    try:
        is_ours = (entry / _SOURCE).read_text("utf-8") == text
        return is_ours and json.loads((entry / _MANIFEST).read_text("utf-8")) == _checksums(entry)
    except (OSError, ValueError):
        return False


def _compile(source: KernelSource, key: str, file: Path | None) -> Callable[..., int]:
    from stadt.backends.native.support import compile_kernel

    module: Any = types.ModuleType(f"stadt_kernel_{key}")  # Numba finds a cached function's globals by this name
    sys.modules[module.__name__] = module
    exec(compile(source.text, str(file or "<stadt kernel>"), "exec", dont_inherit=True), vars(module))
    return compile_kernel(module.kernel, source.signature, cache=file is not None)


def _evict(folder: Path) -> None:
    entries = list(folder.iterdir())
    if len(entries) > _MOST_ENTRIES:
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime)[: -_MOST_ENTRIES * 3 // 4]:
            shutil.rmtree(entry, ignore_errors=True)


def _through_disk(source: KernelSource, key: str) -> None:
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder):
        return
    entry = folder / key
    if _is_whole(entry, source.text):
        _loaded[key] = _compile(source, key, entry / _SOURCE)
        os.utime(entry)
        return
    shutil.rmtree(entry, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder, ignore_cleanup_errors=True) as aside:
        building = Path(aside) / key
        building.mkdir(mode=0o700)
        (building / _SOURCE).write_text(source.text, "utf-8")
        _loaded[key] = _compile(source, key, building / _SOURCE)
        (building / _MANIFEST).write_text(json.dumps(_checksums(building)), "utf-8")
        building.rename(entry)
    _evict(folder)


def load_kernel(source: KernelSource) -> Callable[..., int]:
    key = hashlib.sha256(repr((source.text, source.signature, _toolchain())).encode()).hexdigest()[:32]
    if key not in _loaded:
        with contextlib.suppress(OSError):
            _through_disk(source, key)
    if key not in _loaded:
        _loaded[key] = _compile(source, key, None)
    return _loaded[key]
