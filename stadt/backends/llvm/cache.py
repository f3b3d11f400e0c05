"""The disk cache of machine code.

An entry is one file, named by the hash of a module's text and of the compiler and processor, so it is
never stale. It is written aside and renamed into place, and is loaded only if it matches its checksum.
A cache that cannot be used costs only time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

LARGEST_SIZE = 1 << 27
_CHECKSUM_LENGTH = 32
_OUR_NAME = re.compile(r"[0-9a-f]{40}|unfinished-\w{8}")


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("STADT_CACHE_DIR") or platformdirs.user_cache_dir("stadt")) / "kernels"


def _is_private(status: os.stat_result) -> bool:
    """Loading an entry runs it, so nobody else may be able to write there."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    entry = cache_folder() / key
    try:
        with entry.open("rb") as file:
            is_trusted = _is_private(entry.parent.stat()) and _is_private(os.fstat(file.fileno()))
            checksum, code = file.read(_CHECKSUM_LENGTH), file.read()
    except OSError:
        return None
    if not is_trusted or checksum != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return code


def write(key: str, code: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            return
        handle, aside = tempfile.mkstemp(prefix="unfinished-", dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(aside, folder / key)
        finally:
            Path(aside).unlink(missing_ok=True)
        shrink_to(LARGEST_SIZE)


def entries() -> dict[Path, os.stat_result]:
    """From the most recently used to the least. The folder may be one in which the user keeps other things."""
    found = {}
    with contextlib.suppress(OSError):
        for path in (path for path in cache_folder().iterdir() if _OUR_NAME.fullmatch(path.name)):
            with contextlib.suppress(OSError):  # another process may be removing it
                found[path] = path.lstat()
    return dict(sorted(found.items(), key=lambda item: -item[1].st_mtime))


def shrink_to(size: int) -> None:
    """Removes the least recently used entries."""
    for path, status in entries().items():
        if (size := size - max(status.st_size, 1)) < 0:
            path.unlink(missing_ok=True)
