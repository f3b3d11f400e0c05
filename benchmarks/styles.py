"""However a loop is written: value and gradient, against the plain function's value alone.

python benchmarks/styles.py [WORD ...]    the programs whose module or name has one of these words
"""

import copy
import sys
import time
from statistics import geometric_mean

import numpy as np
from programs import CASES, calls, containers, fields  # noqa: F401

import stadt

SECONDS = 0.5


def timed(function, arguments):
    """The programs change their arguments, so each call gets new ones."""
    given = arguments(np.random.default_rng(0))
    start = time.process_time()
    function(*given)
    return time.process_time() - start


def least_time(function, arguments):
    times, deadline = [], time.process_time() + SECONDS
    while len(times) < 3 or time.process_time() < deadline:
        times.append(timed(function, arguments))
    return min(times)


def require_right(function, derivative, arguments, wrt):
    """The value, and the slope along one direction by a central difference."""
    rng, positions = np.random.default_rng(1), np.atleast_1d(wrt)
    given = arguments(np.random.default_rng(0))
    start, rebuild = stadt.tree.ravel([given[k] for k in positions])
    direction = rng.normal(size=start.shape)

    def along(step):
        moved = dict(zip(positions, rebuild(start + step * direction)))
        return function(*(moved.get(k, value) for k, value in enumerate(copy.deepcopy(given))))

    value, gradient = derivative(*copy.deepcopy(given))
    slopes = [(along(step) - along(-step)) / (2 * step) for step in (1e-4, 1e-6, 1e-8)]
    found = stadt.tree.ravel(gradient)[0] @ direction
    if not np.isclose(value, along(0.0), rtol=1e-6) or not np.isclose(slopes, found, rtol=1e-4).any():
        raise SystemExit(f"{function.__name__} is wrong: the slope is {found}, and differences give {slopes}")


def main(words):
    ratios = []
    for function, arguments, wrt in CASES:
        if any(word in f"{function.__module__}.{function.__name__}" for word in words or [""]):
            derivative = stadt.value_and_grad(function, wrt)
            first, plain = timed(derivative, arguments), least_time(function, arguments)
            require_right(function, derivative, arguments, wrt)
            ratios.append(least_time(derivative, arguments) / plain)
            print(f"{function.__name__:46}{1e3 * plain:8.2f} ms{ratios[-1]:8.2f} x   first {first:5.1f} s", flush=True)
    print(f"{'geometric mean':57}{geometric_mean(ratios):8.2f} x")


if __name__ == "__main__":
    main(sys.argv[1:])
