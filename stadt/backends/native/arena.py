"""Memory for kernels: chunks that are handed out in order and given back all at once.

Spare arenas are kept, since fresh pages cost more than the arithmetic that fills them.
"""

from __future__ import annotations

import ctypes

# The fields of a chunk's header. An arena's state starts with one, so it is the empty first chunk.
NEXT, SIZE, CURRENT, CURSOR, LIMIT = range(5)
CHUNK_HEADER, ALIGNMENT = 16, 64
_MOST_SPARES, _LARGEST_SPARE = 4, 1 << 28

State = ctypes.c_int64 * 5
_Header = ctypes.c_int64 * 2
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
_spares: list[ctypes.Array[ctypes.c_int64]] = []


class Arena:
    _holds_only_code = True

    def __init__(self) -> None:
        try:
            self.state = _spares.pop()
        except IndexError:
            self.state = State()
        self.address = ctypes.addressof(self.state)
        self.state[CURRENT], self.state[CURSOR], self.state[LIMIT] = self.address, 0, 0
        self.kept: list[object] = []  # arrays that the stacks in this arena point into

    def __del__(self) -> None:
        if _spares is None:  # Python is shutting down
            return
        chunks, chunk, size = [], self.state[NEXT], 0
        while chunk:
            chunks.append(chunk)
            chunk, more = _Header.from_address(chunk)
            size += more
        if size <= _LARGEST_SPARE and len(_spares) < _MOST_SPARES:
            _spares.append(self.state)
            return
        for chunk in chunks:
            _free(chunk)


def new_native_stack() -> list[int]:
    """A list of one address, the top's. Copying it is all that a replay needs."""
    return [0]
