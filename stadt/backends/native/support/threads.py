"""A pool of threads that take the pieces of a large sweep.

The caller takes pieces too, and waits only for those that were begun. So a worker that is asleep,
busy or lost in a fork costs time and nothing else.
"""

from __future__ import annotations

import ctypes
import os
import sys

from stadt.backends.llvm.jit import address_of
from stadt.backends.loops.terms import ADDRESS, INT32, INTEGER, ONE, ZERO, Expr, Num, Pointer
from stadt.backends.loops.terms import address_of as moved
from stadt.backends.loops.writer import Writer
from stadt.backends.native.support.procedures import lasting_memory, procedure, symbol, word

_WANTED, _STARTED, _BUSY, _FUNCTION, _CONTEXT, _UNCLAIMED, _FINISHED, _WORKERS = range(8)
_LOCK, _ASLEEP = range(2)  # the fields of each worker
_MOST_THREADS, _PATIENCE = 8, 400


def _thread_count() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, _MOST_THREADS, int(limit) if limit.isdigit() else cores))


def symbols() -> dict[str, int]:
    pool = lasting_memory(_WORKERS + 2 * _MOST_THREADS)

    def reset() -> None:
        ctypes.memset(pool, 0, ctypes.sizeof(pool))
        pool[_WANTED] = _thread_count() - 1

    reset()
    if sys.platform == "win32":
        pause = ctypes.windll.kernel32.SwitchToThread
    else:
        pause = ctypes.CDLL(None).sched_yield
        os.register_at_fork(after_in_child=reset)
    return {"stadt.pool": ctypes.addressof(pool), "stadt.pause": address_of(pause)}


def _field(position: int) -> Expr:
    return moved(symbol("stadt.pool"), 8 * position)


def _read(w: Writer, position: int) -> Expr:
    return w.call("atomic.load", _field(position), returns=INTEGER)


def _swap(w: Writer, address: Expr, value: Expr) -> Expr:
    return w.call("atomic.swap", address, value, returns=INTEGER)


@procedure()
def take_pieces(w: Writer) -> None:
    """The job's fields are read after a claim, and stay as they are until its piece is finished."""
    pool = w.pointer(symbol("stadt.pool"))
    with w.forever():
        left = w.call("atomic.add", _field(_UNCLAIMED), -1, returns=INTEGER)
        w.leave_if(left <= 0)
        w.do(w.evaluate(word(pool, _FUNCTION)), word(pool, _CONTEXT), left - 1)
        w.call("atomic.add", _field(_FINISHED), 1, returns=INTEGER)


@procedure(ADDRESS)
def work(w: Writer, worker: Pointer) -> None:
    idle = w.evaluate(ZERO, is_mutable=True)
    with w.forever():
        with w.when(_read(w, _UNCLAIMED) > 0):
            w.do("stadt.take_pieces")
            w.assign(idle, 0)
        w.do("stadt.pause")
        w.assign(idle, idle + 1)
        with w.when(idle > _PATIENCE):
            _swap(w, moved(worker, 8 * _ASLEEP), ONE)
            w.call("PyThread_acquire_lock", word(worker, _LOCK), Num(1, INT32), returns=INT32)
            w.assign(idle, 0)


def _rouse_workers(w: Writer, pool: Pointer) -> None:
    wanted = w.evaluate(word(pool, _WANTED, INTEGER))
    with w.counting(wanted) as k:
        worker = w.pointer(moved(pool, (k * 2 + _WORKERS) * 8))
        with w.when(word(pool, _STARTED, INTEGER).equals(0), is_rare=True):
            w.assign(word(worker, _LOCK), lock := w.call("PyThread_allocate_lock"))
            with w.when(lock.differs(0)):
                w.call("PyThread_acquire_lock", lock, Num(1, INT32), returns=INT32)
                w.call("PyThread_start_new_thread", symbol("stadt.work"), worker, returns=INTEGER)
        with w.when(_swap(w, moved(worker, 8 * _ASLEEP), ZERO).equals(1)):
            w.do("PyThread_release_lock", word(worker, _LOCK))
    w.assign(word(pool, _STARTED, INTEGER), 1)


@procedure(ADDRESS, ADDRESS, INTEGER)
def parallel(w: Writer, function: Pointer, context: Pointer, pieces: Expr) -> None:
    pool, alone = w.pointer(symbol("stadt.pool")), w.evaluate(pieces, is_mutable=True)
    is_worthwhile = (pieces > 1) & (w.evaluate(word(pool, _WANTED, INTEGER)) > 0)
    with w.when(is_worthwhile), w.when(_swap(w, _field(_BUSY), ONE).equals(0)):
        w.assign(word(pool, _FUNCTION), function)
        w.assign(word(pool, _CONTEXT), context)
        _swap(w, _field(_FINISHED), ZERO)
        _swap(w, _field(_UNCLAIMED), pieces)
        _rouse_workers(w, pool)
        w.do("stadt.take_pieces")
        with w.forever():
            w.leave_if(_read(w, _FINISHED).equals(pieces))
            w.do("stadt.pause")
        _swap(w, _field(_BUSY), ZERO)
        w.assign(alone, 0)
    with w.counting(alone) as piece:
        w.do(function, context, piece)
