"""Times one value and gradient of a network's loss over shards: in this process, and on one and two workers."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import statistics
import time

import numpy as np
from distributed import Client

import stadt

SHARDS, ROWS, WIDTH, REPEATS = 4, 10_000, 256, 9


def loss(weights, shard):
    x, y = shard
    for w in weights:
        x = np.tanh(x @ w)
    return np.sum((x.sum(axis=1) - y) ** 2)


def seconds(function, weights):
    """The time that passes, and the CPU time of the busiest worker, which other load on the machine leaves alone."""

    def clocks():
        return function.client.run(time.process_time) if hasattr(function, "client") else {"": time.process_time()}

    before, began = clocks(), time.perf_counter()
    function(weights)
    return time.perf_counter() - began, max(after - before[worker] for worker, after in clocks().items())


def main():
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for _ in range(2)]
    shards = [(rng.normal(size=(ROWS, WIDTH)), rng.normal(size=ROWS)) for _ in range(SHARDS)]
    here = stadt.value_and_grad(loss)
    settings = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "set_as_default": False,
    }
    with Client(n_workers=1, **settings) as one, Client(n_workers=2, **settings) as two:
        functions = {
            "no cluster": lambda weights: [here(weights, shard) for shard in shards],
            "one worker": stadt.distributed.value_and_grad(loss, shards, one),
            "two workers": stadt.distributed.value_and_grad(loss, shards, two),
            "two workers, next to no data": stadt.distributed.value_and_grad(
                loss, [(x[:1], y[:1]) for x, y in shards], two
            ),
        }
        # They take turns, so that other load on the machine falls on all alike. The first round compiles.
        rounds = [[seconds(function, weights) for function in functions.values()] for _ in range(1 + REPEATS)]
    for name, times in zip(functions, zip(*rounds[1:])):
        wall, busiest = map(statistics.median, zip(*times))
        print(f"{name:30}{wall:.3f} s, with {busiest:.3f} s of CPU in the busiest process")


if __name__ == "__main__":
    main()
