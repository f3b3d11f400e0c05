"""Parameter trees: any nesting of tuples, lists, dicts, dataclasses and plain objects.

An array or a mutable container that appears twice is tied: it counts once, and stays one object.
"""

from stadt.tree._conversions import f32, f64, to_cpu, to_gpu
from stadt.tree._loading import load_params
from stadt.tree._operations import children, leaves, map, params, register
from stadt.tree._vectors import ravel

__all__ = [
    "children", "f32", "f64", "leaves", "load_params", "map", "params", "ravel", "register", "to_cpu", "to_gpu",
]  # fmt: skip
