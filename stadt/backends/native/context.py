"""What the kernels of one function must agree on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stadt.analysis.aliases import Aliases
from stadt.ir.nodes import Operation, Value


@dataclass(frozen=True)
class Context:
    aliases: Aliases
    uses: Counter[Value]
    reads: Counter[Value]  # uses, other than for the shape
    exposed: set[Value]  # groups of arrays that Python must get as they are, not as copies
    stacks: dict[Value, int]  # the number of each native stack, and of its replays
    shared_stacks: set[int]  # those that outlive a kernel
    is_lowered: Callable[[Operation], bool]  # any other operation in a kernel is done by Python
    records: dict[int, Sequence[Value]] = field(default_factory=dict)  # for each stack, values that fit all it holds
    ordered: frozenset[Value] = frozenset()  # arrays whose memory order could be seen
    kept_in_order: frozenset[Value] = frozenset()  # groups of those that Python gets, and for which no copy would do
    has_big_integers: bool = False  # otherwise a kernel fails where an int outgrows a machine word
    callouts: dict[Operation, Callable[..., Any]] = field(default_factory=dict)

    def is_value(self, value: Value) -> bool:
        """Whether a copy of this array would do as well."""
        return not self.aliases.may_change(value) and self.aliases.group(value) not in self.exposed
