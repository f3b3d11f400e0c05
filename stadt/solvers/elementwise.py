"""The solvers of `scipy.optimize.elementwise`. Each element is a problem of its own, and may fail alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.solvers import undefined
from stadt.solvers.derivatives import gradient_at
from stadt.solvers.implicit import implicit_root, with_solution
from stadt.solvers.trail import searched

Function = Callable[[Array], Array]


def _listed(args: Any) -> tuple[Any, ...]:
    return tuple(args) if plainly(np.iterable, args) else (args,)


def _use_once(f: Any, start: Any, args: Any) -> None:
    """What it computes on first use, and keeps, must be computed with its derivative."""
    with np.errstate(all="ignore"):
        f(*np.broadcast_arrays(held(start) * 1.0, *_listed(args)))


def _on_chosen(f: Any, args: Any, is_chosen: Array) -> Function:
    chosen = [np.broadcast_to(np.asarray(arg), is_chosen.shape)[is_chosen] for arg in _listed(args)]
    return lambda x: np.asarray(f(x, *chosen), float)


def _placed(solved: Array, is_solved: Array, reported: Any, *sources: Any) -> Any:
    reason = "the solver failed for an element, which so has no derivative", "Choose the elements by .success."
    whole = np.zeros(is_solved.shape)
    whole[is_solved] = solved
    if not is_solved.all():
        whole = np.where(is_solved, whole, undefined(held(reported), reason, *sources))
    return pinned(whole[()], reported)


def _rule(solver: Any, condition: Callable[[Function], Function]) -> Callable[..., Any]:
    def rule(f: Any, init: Any, /, *, args: Any = (), **options: Any) -> Any:
        _use_once(f, init[len(init) // 2], args)
        result = searched(solver, (f, init), {**options, "args": args}, options.get("callback"))
        is_solved = np.asarray(result["status"] != -1) & np.isfinite(result["x"]) & np.isfinite(result["f_x"])
        is_solved = np.asarray(is_solved)
        function, x = _on_chosen(f, args, is_solved), held(result["x"])[is_solved].astype(float)
        x = implicit_root(condition(function), x, True) if len(x) else x
        values = function(x.copy()) if len(x) else x
        fields = {name: _placed(new, is_solved, result[name], f, args) for name, new in (("x", x), ("f_x", values))}
        return with_solution(result, fields, f, init, args)

    return rule


def _slope(function: Function) -> Function:
    return lambda x: gradient_at(lambda at: np.sum(function(at)), x)


when_active(elementwise.find_root)(_rule(elementwise.find_root, lambda function: function))
when_active(elementwise.find_minimum)(_rule(elementwise.find_minimum, _slope))


def _bracketing(solver: Any) -> Callable[..., Any]:
    def rule(f: Any, *rest: Any, **options: Any) -> Any:
        _use_once(f, rest[0] if rest else options.get("xl0", options.get("xm0")), options.get("args", ()))
        return with_solution(plainly(solver, f, *rest, **options), {}, f, rest, options)

    return rule


for _solver in (elementwise.bracket_root, elementwise.bracket_minimum):
    when_active(_solver)(_bracketing(_solver))
