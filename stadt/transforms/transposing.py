"""The transpose of a linear function, by reverse mode."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from stadt.driver.arguments import take_apart
from stadt.driver.settings import Settings
from stadt.driver.sweeps import reverse_sweep
from stadt.transforms.vectors import Array


def transposed(linear: Callable[[Array], Array], length: int, settings: Settings) -> Callable[[Array], Array]:
    """`linear` takes a vector of this length. It is called once, on ones, since zeros mark discarded elements."""
    point = np.ones(length)
    _, pullback = reverse_sweep(linear, take_apart((point,), (0,)), (point,), (), settings)
    return lambda vector: pullback(vector)[0]
