"""Makes the pickles in this folder. They were made once, by release 0.1.0 (commit 323f828), and must not be made again.

PYTHONPATH=<a checkout of that release> python tests/fitting/released/make.py

Each holds the objects, and beside them in plain numbers what that release went on to compute with them.
"""

import copy
import pickle
from pathlib import Path

import numpy as np

from stadt import optimize

FOLDER = Path(__file__).parent
TIMES = np.linspace(0.0, 2.0, 9)
SIGNAL = 2.0 * np.exp(-0.8 * TIMES) + 0.3 + 0.02 * np.cos(7.0 * TIMES)
START = {"shape": np.array([1.5, 0.5]), "floor": 0.25}
STEPS_BEFORE, STEPS_AFTER, RATES = 4, 5, 14


def residuals(params):
    return params["shape"][0] * np.exp(-params["shape"][1] * TIMES) + params["floor"] - SIGNAL


def loss(params):
    return np.sum(residuals(params) ** 2)


def train(params, optimiser, steps):
    return optimize.fit(loss, params, optimiser=optimiser, steps=steps, progress=False, backend="numpy")


def numbers(params):
    return [*params["shape"].tolist(), float(params["floor"])]


def schedules():
    made = {
        "cosine": optimize.cosine_decay(0.1, 10, 0.01),
        "linear": optimize.linear_decay(0.1, 10, 0.02),
        "exponential": optimize.exponential_decay(0.1, 0.5, every=3),
        "warmup": optimize.warmup(0.1, 4),
        "warmup_then_cosine": optimize.warmup(optimize.cosine_decay(0.1, 6), 3),
    }
    return {name: (schedule, [schedule(step) for step in range(RATES)]) for name, schedule in made.items()}


def training():
    optimisers = {
        "sgd": optimize.SGD(0.02),
        "nesterov": optimize.SGD(optimize.linear_decay(0.02, 8), 0.9, nesterov=True, weight_decay=0.1, clip_value=0.2),
        "adam": optimize.Adam(0.05, (0.8, 0.99), 1e-3, 0.1, frozen="floor"),
        "adamw": optimize.AdamW(
            optimize.warmup(optimize.cosine_decay(0.05, 6), 6),
            clip_norm=0.5,
            frozen={"shape": np.array([False, True]), "floor": False},
        ),
    }
    saved = {}
    for name, optimiser in optimisers.items():
        result = train(START, optimiser, STEPS_BEFORE)
        later = train(result.params, copy.deepcopy(optimiser), STEPS_AFTER)
        expected = {"class": type(optimiser).__name__, "params": numbers(result.params), "losses": list(result.losses)}
        expected |= {"later_params": numbers(later.params), "later_losses": later.losses}
        saved[name] = optimiser, result, expected
    return saved


def summary(result):
    numeric = np.hstack([numbers(result.x), numbers(result.stderr), result.cov.ravel(), result.fun]).tolist()
    return sorted(result.keys()), list(result.names), bool(result.success), numeric


def solutions():
    found = {
        "least_squares": optimize.least_squares(residuals, START, backend="numpy"),
        "minimize": optimize.minimize(loss, START, frozen="floor", backend="numpy"),
    }
    for result in found.values():
        assert result.stderr  # which is computed when first read
    return {name: (result, summary(result)) for name, result in found.items()}


if __name__ == "__main__":
    for make in (schedules, training, solutions):
        (FOLDER / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make()))
