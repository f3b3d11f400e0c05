"""Refuses a recursion before it overflows the thread's C stack.

Python 3.11 does not guard that stack, and a derivative takes more of it than the plain call. Later versions do.
"""

from __future__ import annotations

import ctypes
import sys
import threading

from stadt.errors import StadtError

_RESERVE = 1 << 18  # bytes, for the compiler and for what the deepest call runs; half of a smaller stack
_C_FRAME = 56  # where the thread state of Python 3.11 has `cframe`, which points into the C stack
_IS_UNGUARDED = sys.version_info < (3, 12) and sys.implementation.name == "cpython" and sys.maxsize > 2**32


def _bounds() -> tuple[int, int]:
    """The lowest address of this thread's stack and its size, or zeros if the system does not say."""
    lowest, size = ctypes.c_size_t(), ctypes.c_size_t()
    if sys.platform == "win32":
        ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(lowest), ctypes.byref(size))
        return lowest.value, size.value - lowest.value
    c = ctypes.CDLL(None)
    c.pthread_self.restype = ctypes.c_void_p
    thread, attributes = ctypes.c_void_p(c.pthread_self()), (ctypes.c_void_p * 32)()
    if sys.platform == "darwin":
        c.pthread_get_stackaddr_np.restype = c.pthread_get_stacksize_np.restype = ctypes.c_size_t
        size.value = c.pthread_get_stacksize_np(thread)
        lowest.value = c.pthread_get_stackaddr_np(thread) - size.value
    elif hasattr(c, "pthread_getattr_np") and not c.pthread_getattr_np(thread, attributes):
        c.pthread_attr_getstack(attributes, ctypes.byref(lowest), ctypes.byref(size))
        c.pthread_attr_destroy(attributes)
    return lowest.value, size.value


def _reserve() -> range:
    lowest, size = _bounds()
    return range(lowest, lowest + min(_RESERVE, size // 2))


class _Gauge(threading.local):
    def __init__(self) -> None:
        state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
        self.position = ctypes.c_size_t.from_address(state + _C_FRAME)
        self.reserve = _reserve()


_gauge = _Gauge() if _IS_UNGUARDED else None


def require_c_stack() -> None:
    if _gauge is None or _gauge.position.value not in _gauge.reserve:
        return
    _gauge.reserve = _reserve()  # the main thread's stack grows with its resource limit
    if _gauge.position.value in _gauge.reserve:
        raise StadtError(
            "this recursion is too deep for the stack of its thread",
            "Write it as a loop, or call it in a thread that was started after threading.stack_size(2**30).",
        )
