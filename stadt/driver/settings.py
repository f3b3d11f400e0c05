"""The options that every transform takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from stadt.errors import StadtError
from stadt.passes.pipelines import INLINE, LEVELS, RECOMPUTE, REWIND, pass_names
from stadt.specialise.context import Options

BACKENDS = ("auto", "numpy", "native", "cupy")


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    passes: tuple[str, ...] = LEVELS["O2"]
    infer: bool = True  # tests turn this off, to run every call through the dispatcher
    check_finite: bool = False
    is_nested: bool = False  # what is compiled will itself be differentiated
    allows_transactions: bool = True
    passes_refusals: bool = False  # for `explain`, which shows the code after one

    @property
    def can_be_staged(self) -> bool:
        """Whether a transform with these settings may be compiled as part of its caller."""
        return self.infer and not self.check_finite

    @property
    def recomputing_price(self) -> float | None:
        """What an operation costs, if saving its result costs 1. In a fused loop that is little."""
        return None if RECOMPUTE not in self.passes else 1 / 2 if self.backend == "numpy" else 1 / 32

    @property
    def rewinds(self) -> bool:
        return REWIND in self.passes

    def for_specialiser(self, reads_arguments: bool, speculates: bool = False) -> Options:
        """An outer derivative could not follow a transaction, and `check_finite` would note its steps twice."""
        is_allowed = self.allows_transactions and self.can_be_staged and not self.is_nested
        return Options(
            speculates=speculates and is_allowed,
            pools=self.backend != "cupy" and INLINE in self.passes and reads_arguments,
            callees_speculate=is_allowed,
            inline=INLINE in self.passes,
            outline=self.infer,
            infer=self.infer,
            reads_arguments=reads_arguments,
            passes_refusals=self.passes_refusals,
        )


def settings_from(options: dict[str, Any]) -> Settings:
    unknown = options.keys() - {"backend", "pipeline", "check_finite", "_infer"}
    if unknown:
        raise TypeError(f"unexpected option {min(unknown)!r}; the options are backend, pipeline and check_finite")
    backend = options.get("backend", "auto")
    if backend not in BACKENDS:
        raise StadtError(f"there is no back end {backend!r}", f"Use one of {', '.join(BACKENDS)}.")
    check_finite = bool(options.get("check_finite"))
    backend = "numpy" if check_finite else backend  # a kernel would hide its operations
    return Settings(backend, pass_names(options.get("pipeline", "O2")), options.get("_infer", True), check_finite)
