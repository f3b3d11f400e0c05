"""The spellings of the operations that ask about an array."""

from __future__ import annotations

from stadt.ops.record import spellings_with
from stadt.ops.traits import Trait

MEASURES = spellings_with(Trait.MEASURES)
LAYOUT_QUERIES = spellings_with(Trait.SEES_LAYOUT)
IDENTITY_QUERIES = spellings_with(Trait.SEES_IDENTITY)
