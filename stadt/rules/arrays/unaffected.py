"""More functions whose results carry no derivative."""

from __future__ import annotations

import numpy as np

from stadt.rules.kinds import Shape, constant, static

constant(np.bitwise_count, shape=Shape.BROADCAST)
constant(np.longlong, np.ulonglong, shape=Shape.AXES)
constant(np.packbits, np.unpackbits, np.broadcast_shapes, np.binary_repr, np.base_repr)
constant(
    np.array_str, np.array_repr, np.format_float_positional, np.format_float_scientific, np.min_scalar_type,
    np.common_type, np.iterable, shape=Shape.UNKNOWN,
)  # fmt: skip
static(np.isdtype)
