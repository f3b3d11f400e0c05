"""How NumPy's joining functions treat a list of any number of arrays that have one rank.

Each rule takes that rank and the `axis` argument. It gives the place of the new axis, or END_TO_END, or
None for a call that must see the arrays one by one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.runtime.language import Marker

END_TO_END = Marker("END_TO_END")  # along the arrays' own first axis

RULES: dict[Any, Callable[[int, int | None], int | Marker | None]] = {
    np.stack: lambda rank, axis: (axis or 0) % (rank + 1) if -rank - 1 <= (axis or 0) <= rank else None,
    np.concatenate: lambda rank, axis: END_TO_END if rank and axis in (None, 0, -rank) else None,
    np.vstack: lambda rank, axis: None if axis is not None or not rank else 0 if rank == 1 else END_TO_END,
    np.hstack: lambda rank, axis: None if axis is not None or rank > 1 else END_TO_END if rank else 0,
    np.column_stack: lambda rank, axis: 1 if axis is None and rank == 1 else None,
}
