"""Calls that no derivative may pass through. One that meets no differentiated value still runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from stadt.errors import StadtError
from stadt.runtime.ledger import Ledger
from stadt.specialise.calls.custom_rules import Rule


@dataclass(frozen=True)
class Refusal(Rule):
    cause: str
    remedy: str

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        raise StadtError(self.cause, self.remedy)

    reverse = forward
