"""The default cluster: a scheduler in this process, and workers that are programs of their own.

Workers made by `multiprocessing` would import the user's script, and so need a `__main__` guard in it.
"""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

from distributed import Client, LocalCluster, wait

from stadt.errors import StadtError

_LOOPBACK = "127.0.0.1"
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_MOST_RESTARTS = 5  # of each worker, with no finished call between them
_PATIENCE = 0.25  # seconds between looks at the workers
_WORKER = """
import asyncio, logging, os, sys, threading
from distributed import Worker

def end_with_parent():
    os.read(0, 1)
    os._exit(0)

async def serve(scheduler, host, folder):
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    worker = await Worker(
        scheduler, host=host, dashboard_address=f"{host}:0", nthreads=1, memory_limit=0, local_directory=folder
    )
    await worker.finished()

threading.Thread(target=end_with_parent, daemon=True).start()
asyncio.run(serve(*sys.argv[1:]))
"""


class LocalWorkers:
    def __init__(self, count: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._restarts = 0
        with contextlib.ExitStack() as cleanup:
            self._folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stadt-"))
            self._cluster = cleanup.enter_context(_scheduler_alone())
            self.client = Client(self._cluster, set_as_default=False)
            cleanup.callback(self.client.close)
            cleanup.callback(self._stop_workers)
            self._processes += [self._started() for _ in range(count)]
            while len(self.client.nthreads()) < count:
                self._revive()
                time.sleep(0.05)
            self.close = cleanup.pop_all().close

    def _started(self) -> subprocess.Popen[bytes]:
        """In a session of its own, so that Ctrl-C stops a fit and not the cluster."""
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        return subprocess.Popen(
            [sys.executable, "-u", "-P", "-c", _WORKER, self._cluster.scheduler_address, _LOOPBACK, self._folder],
            stdin=subprocess.PIPE,
            env={**dict.fromkeys(_THREAD_LIMITS, "1"), **os.environ, "PYTHONPATH": path},
            start_new_session=True,
        )

    def _revive(self) -> None:
        """Replace the workers that have died."""
        for k, process in enumerate(self._processes):
            if process.poll() is not None:
                if self._restarts >= _MOST_RESTARTS * len(self._processes):
                    raise StadtError(
                        f"the local workers keep dying, the last with status {process.returncode}",
                        "Call the function on one shard without a cluster, and watch its memory.",
                    )
                _end(process)
                self._processes[k], self._restarts = self._started(), self._restarts + 1

    def wait_for(self, futures: list[Any]) -> None:
        while True:
            self._revive()
            with contextlib.suppress(TimeoutError), self.client.as_current():
                wait(futures, _PATIENCE)
                break
        self._restarts = 0

    def _stop_workers(self) -> None:
        for process in self._processes:
            _end(process)


def _scheduler_alone() -> Any:
    return LocalCluster(
        n_workers=0,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard": False},
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:  # closes its pipe, and waits for it
        process.kill()
