"""Data-parallel gradients on a Dask cluster. Dask is an optional extra: `stadt[distributed]`."""

from stadt.distributed._sharded import value_and_grad

__all__ = ["value_and_grad"]
