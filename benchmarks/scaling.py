"""Time and memory of the gradient of n element reads and writes, which must both be linear in n."""

import time
import tracemalloc

import numpy as np

import stadt


def recurrence(x):
    h = np.zeros(len(x))
    for t in range(1, len(x)):
        h[t] = 0.5 * h[t - 1] * x[t] + x[t - 1]
    return np.sum(h)


def main():
    print(f"{'back end':10}{'n':>10}{'ns per element':>16}{'peak bytes per element':>24}")
    for backend in ("numpy", "native"):
        gradient = stadt.grad(recurrence, backend=backend)
        gradient(np.ones(3))
        for n in (10**5, 10**6):
            x = np.full(n, 0.5)
            tracemalloc.start()
            gradient(x)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            times = []
            for _ in range(3):
                began = time.perf_counter()
                gradient(x)
                times.append(time.perf_counter() - began)
            print(f"{backend:10}{n:10}{min(times) / n * 1e9:16.1f}{peak / n:24.1f}")


if __name__ == "__main__":
    main()
