"""The variables of all the user's modules, for code that may find any of them by a computed name.

They lead to every package that the script uses, so they are not walked. A census tells which stores reach them.
"""

from __future__ import annotations

from typing import Any

from stadt.runtime.census import Census
from stadt.runtime.ledger import Ledger
from stadt.runtime.packages import users_modules

SCRIPT = object()  # stands for them in a walk


def stored_in_script(ledger: Ledger) -> list[Any]:
    """What this call has stored to under them. Each call takes its own census, which keeps the user's data alive."""

    def look_up(wanted: set[int]) -> list[Any]:
        stores = ledger.stores
        if stores.script is None or stores.script.is_outgrown:
            stores.script = Census(users_modules(), None)
        return stores.script.look_up(wanted)

    return [*ledger.stores.found_by("__main__", look_up, ledger.is_active, ledger.active).values()]
