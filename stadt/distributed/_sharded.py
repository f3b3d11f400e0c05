"""A sum over shards, and its gradient.

Each shard is the result of a task that the scheduler keeps. So it goes to its worker once, and Dask
puts it on another if that worker dies. Dask is imported only once it is known to be there.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from stadt.api import _require_callable
from stadt.distributed._randomness import Generator, Loan, give_dask_its_own_generator
from stadt.distributed._tasks import Job, gradient_on, gradient_without_writes_on, product_on, run
from stadt.driver.settings import settings_from
from stadt.errors import StadtError
from stadt.optimize._refusal import Refusal
from stadt.runtime.devices import is_array
from stadt.runtime.structure import CHOSEN_FIELDS, Node, Skeleton, unflatten
from stadt.specialise.calls.custom_rules import set_rule
from stadt.tree._layout import BadInput, Layout, layout_of, rebuilt, shaped_like
from stadt.tree._vectors import typed_layout


def value_and_grad(f: Callable[..., Any], shards: Iterable[Any], client: Any = None, **options: Any) -> ShardedSum:
    """A function of `params` that returns the sum of `f(params, shard)` over `shards`, and its gradient.

    Without a Dask `client` it starts a worker process for each core or shard, whichever is fewer. They end
    with `close()`, a `with` block, or the function itself. A shard may be a Dask future or delayed value.
    """
    _require_callable(f)
    settings_from(options)
    if not isinstance(shards, Iterable) or isinstance(shards, (Mapping, str)) or hasattr(shards, "columns"):
        raise BadInput(f"shards is a {type(shards).__name__}", "Pass a list, with the data for one call of f in each.")
    if not (shards := list(shards)):
        raise BadInput("there are no shards", "Pass a list, with the data for one call of f in each.")
    if importlib.util.find_spec("distributed") is None:
        raise StadtError("stadt.distributed needs Dask, which is missing", "Run pip install 'stadt[distributed]'.")
    if client is not None and not hasattr(client, "nthreads"):
        raise BadInput(f"client is a {type(client).__name__}", "Pass a dask.distributed.Client, or None.")
    return ShardedSum(f, shards, client, options)


class ShardedSum:
    """Call it with the parameters. The sums are taken in the order of the shards, whatever the cluster."""

    _with_value = True

    def __init__(self, f: Callable[..., Any], shards: list[Any], client: Any, options: dict[str, Any]) -> None:
        from stadt.distributed._local import LocalWorkers
        from stadt.distributed._shipping import packed

        packed(f, "the function")  # a refusal should not have to wait for a cluster
        give_dask_its_own_generator()
        self.__wrapped__, self._options, self._lock = f, options, threading.Lock()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._local = LocalWorkers(min(len(shards), cores)) if client is None else None
        self._stop = weakref.finalize(self, self._local.close if self._local else lambda: None)
        self.client = self._local.client if self._local else client
        self._job: tuple[bytes, Any] = b"", None
        self._drawing, self._shard_generators = threading.Lock(), list[list[Generator]]()
        self._shards = self._spread(shards)

    def _spread(self, shards: list[Any]) -> list[Any]:
        """Workers take the shards in turn. Left to Dask, one that is slow to start may get none."""
        from dask.delayed import Delayed
        from distributed import Future, wait

        from stadt.distributed._shipping import packed

        threads = self.client.nthreads()
        workers = [worker for k in range(max(threads.values(), default=0)) for worker in threads if k < threads[worker]]
        futures, dealt = list[Any](), list[Any]()
        for k, shard in enumerate(shards):
            if isinstance(shard, (Future, Delayed)):
                futures.append(shard if isinstance(shard, Future) else self.client.compute(shard))
                self._shard_generators.append([])
            else:
                place = {"workers": workers[k % len(workers)], "allow_other_workers": True} if workers else {}
                transfer, generators = packed(shard, f"shard {k}")
                futures.append(self._sent(transfer, **place))
                self._shard_generators.append(generators)
                dealt += futures[-1:] if workers else []
        if dealt:  # the names are then dropped: if all workers died at once, Dask would wait for those for ever
            with self.client.as_current():
                (self._local.wait_for if self._local else wait)(dealt)
            self.client.sync(self.client.scheduler.set_restrictions, worker={future.key: None for future in dealt})
        return futures

    def _sent(self, transfer: bytes, **place: Any) -> Any:
        from stadt.distributed._shipping import Transfer

        with warnings.catch_warnings():  # scattering, as the warning advises, would lose the data with its worker
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(Transfer, transfer, pure=False, **place)

    def __call__(self, params: Any) -> tuple[Any, Any]:
        layout = typed_layout(params)
        return self._summed(gradient_on, layout, layout.values)

    def _without_writes(self, params: Any) -> tuple[Any, Any]:
        layout = typed_layout(params)
        return self._summed(gradient_without_writes_on, layout, layout.values)

    def _hessian_product(self, params: Any, direction: Any) -> Any:
        layout = typed_layout(params)
        return self._summed(product_on, layout, (layout.values, layout_of(direction).values))[1]

    def _summed(self, task: Callable[..., list[Any]], layout: Layout, numbers: Any) -> tuple[Any, Any]:
        if not self._stop.alive:
            raise StadtError("this function has been closed", "Call stadt.distributed.value_and_grad again.")
        job, generators = self._job_for(layout)
        reach = [[*generators, *own] for own in self._shard_generators]
        with self._drawing if any(reach) else contextlib.nullcontext():  # two threads must not borrow one state
            first, *others = self._on_shards(task, job, numbers, Loan(reach))
        totals = first
        for other in others:
            totals = [total + part for total, part in zip(totals, other, strict=True)]
        gradient = [shaped_like(total, part) for total, part in zip(totals[1:], first[1:])]
        return totals[0], unflatten(layout.skeleton, gradient)

    def _on_shards(self, task: Callable[..., list[Any]], job: Any, numbers: Any, loan: Loan) -> list[list[Any]]:
        from stadt.distributed._shipping import packed

        sent = self._sent(packed(numbers, "the parameters").data)
        futures = [
            self.client.submit(run, task, pickle.dumps(loan.states(k)), job, sent, shard, pure=False)
            for k, shard in enumerate(self._shards)
        ]
        try:
            if self._local is not None:
                self._local.wait_for(futures)
            results = self.client.gather(futures)
        finally:
            for future in (sent, *futures):
                future.release()
        loan.settle([endings for _, endings in results])
        return [found for found, _ in results]

    def _job_for(self, layout: Layout) -> tuple[Any, list[Generator]]:
        """It is packed on every call, so that a changed global or callee takes effect, and sent if it differs."""
        from stadt.distributed._shipping import packed

        template = rebuilt(layout, [np.zeros(()) if is_array(leaf) else 0.0 for leaf in layout.values])
        chosen = {cls: CHOSEN_FIELDS[cls] for cls in _classes(layout.skeleton) if cls in CHOSEN_FIELDS}
        transfer, generators = packed(Job(self.__wrapped__, self._options, template, chosen), "the function")
        with self._lock:
            if transfer != self._job[0]:
                self._job = transfer, self._sent(transfer)
            return self._job[1], generators

    def close(self) -> None:
        """Free the shards, and stop the cluster unless it is the caller's."""
        self._shards, self._job = [], (b"", None)
        self._stop()

    def __enter__(self) -> ShardedSum:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a function that runs on a cluster cannot be pickled; pickle its parameters")


set_rule(
    ShardedSum.__call__,
    Refusal(
        "a function that runs on a cluster cannot be differentiated further here",
        "Use the gradient that it returns, or hand it to stadt.optimize.minimize or fit.",
    ),
)


def _classes(skeleton: Skeleton) -> list[type]:
    if not isinstance(skeleton, Node):
        return []
    return [skeleton.cls, *(cls for child in skeleton.children for cls in _classes(child))]
