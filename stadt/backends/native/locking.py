"""Lets other Python threads run while a kernel does anything long.

The lock is given up only outside loops. A call to Python inside one takes it, and then it stays held.
"""

from __future__ import annotations

from stadt.backends.loops import statements as st
from stadt.backends.loops.terms import Expr

_BRIEF = 256  # iterations
_NEED_LOCK = ("Py", "numpy.", "stadt.keep", "stadt.view", "stadt.new_tuple")


def _calls(statement: st.Statement, *prefixes: str) -> bool:
    return isinstance(statement, st.Invoke) and str(statement.function).startswith(prefixes)


def _is_long(statement: st.Statement) -> bool:
    if isinstance(statement, st.For):
        return not statement.count.is_at_most(_BRIEF) or any(map(_is_long, st.walk(statement.body)))
    return _calls(statement, "ufunc.", "stadt.checked_loop") or isinstance(statement, (st.While, st.Parallel))


def let_threads_run(body: st.Body, state: Expr, is_held: bool | None = True) -> bool | None:
    """Returns whether the lock is held afterwards, or None if that depends on the path."""
    written: st.Body = []
    for statement in body:
        if isinstance(statement, st.If):
            then, otherwise = (let_threads_run(arm, state, is_held) for arm in st.bodies_of(statement))
            is_held = then if then is otherwise else None
        elif _is_long(statement) or st.bodies_of(statement):
            if _is_long(statement) and is_held is not False:
                written.append(st.Invoke(None, "stadt.release", (state,)))
                is_held = False
            is_held = is_held or (None if any(_calls(s, "stadt.hold") for s in st.walk([statement])) else is_held)
        elif _calls(statement, "stadt.hold", *_NEED_LOCK):
            written += [st.Invoke(None, "stadt.hold", (state,))] * (not is_held and not _calls(statement, "stadt.hold"))
            is_held = True
        written.append(statement)
    body[:] = written
    return is_held
