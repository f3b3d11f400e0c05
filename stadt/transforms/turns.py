"""The calls of one pullback take turns, since they all work in the shadows that its forward pass made."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable
from typing import Any

from stadt.errors import StadtError
from stadt.rules.references import moves, observes
from stadt.runtime.ledger import Ledger
from stadt.specialise.calls.custom_rules import Rule, set_rule


class _Turn:
    def __init__(self) -> None:
        self.lock, self.is_taken = threading.RLock(), False


@moves
class Turns:
    _holds_only_code = True

    def __init__(self) -> None:
        self.by_process: dict[int, _Turn] = {}  # a fork may leave behind the thread whose turn it is
        self.was_cut_short = False


@observes
def _turn_in_this_process(turns: Turns) -> _Turn:
    return turns.by_process.get(process := os.getpid()) or turns.by_process.setdefault(process, _Turn())


def _take(turns: Turns, call: Callable[..., Any], pull: Callable[[Any], Any], cotangent: Any) -> Any:
    turn = _turn_in_this_process(turns)
    with turn.lock:
        if turn.is_taken:
            raise StadtError("this pullback was called while it was running", "Call vjp again, for a second pullback.")
        try:
            turn.is_taken = True
            if turns.was_cut_short:
                call(pull, None)  # only a whole run leaves every shadow zero
            turns.was_cut_short = True
            result = call(pull, cotangent)
            turns.was_cut_short = False
        finally:
            turn.is_taken = False
    return result


def in_turn(turns: Turns, pull: Callable[[Any], Any], cotangent: Any) -> Any:
    return _take(turns, operator.call, pull, cotangent)


class _InsideAnother(Rule):
    """The lock stays out of compiled code, where a `with` would keep the pullback's loops from going native."""

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return _take(args[0], ledger.call, args[1], args[2])

    reverse = forward


set_rule(in_turn, _InsideAnother())
