"""Fit a predator-prey model to noisy counts, with standard errors.

The integrator is ordinary NumPy. The rates and the starting populations are all unknown.
"""

import argparse

import numpy as np

from stadt.optimize import least_squares

TRUTH = {"birth": 0.55, "predation": 0.028, "death": 0.8, "growth": 0.024, "start": np.array([33.0, 6.0])}
GUESS = {"birth": 0.6, "predation": 0.03, "death": 0.7, "growth": 0.02, "start": np.array([30.0, 5.0])}
NOISE, STEPS_A_YEAR = 0.1, 10


def rates(p, populations):
    hares, lynx = populations
    return np.array([(p["birth"] - p["predation"] * lynx) * hares, (p["growth"] * hares - p["death"]) * lynx])


def simulate(p, years):
    """Both populations after each Runge-Kutta step."""
    h = 1 / STEPS_A_YEAR
    path = np.empty((years * STEPS_A_YEAR + 1, 2))
    path[0] = y = p["start"]
    for step in range(1, len(path)):
        k1 = rates(p, y)
        k2 = rates(p, y + h / 2 * k1)
        k3 = rates(p, y + h / 2 * k2)
        k4 = rates(p, y + h * k3)
        path[step] = y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


def residuals(p, counts):
    """A count's error is in proportion to its size."""
    return np.log(simulate(p, len(counts) - 1)[::STEPS_A_YEAR] / counts)


def draw(path, counts, file):
    import matplotlib.pyplot as plt

    for k, animal in enumerate(["hares", "lynx"]):
        plt.plot(counts[:, k], "o", color=f"C{k}", label=f"{animal}, counted")
        plt.plot(np.arange(len(path)) / STEPS_A_YEAR, path[:, k], color=f"C{k}", label=f"{animal}, fitted")
    plt.xlabel("year")
    plt.ylabel("thousands")
    plt.legend()
    plt.savefig(file)


def main(years, plot, backend):
    exact = simulate(TRUTH, years)[::STEPS_A_YEAR]
    counts = exact * np.random.default_rng(1).lognormal(0, NOISE, exact.shape)

    fit = least_squares(residuals, GUESS, args=(counts,), bounds=(0, np.inf), backend=backend)

    print(f"{'':10}{'fitted':>9}   {'error':>8}{'true':>9}")
    columns = [np.hstack(list(values.values())) for values in (fit.x, fit.stderr, TRUTH)]
    for name, value, error, truth in zip(fit.names, *columns):
        print(f"{name:10}{value:9.4f} +-{error:8.4f}{truth:9.4f}")
    if plot:
        draw(simulate(fit.x, years), counts, plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=20)
    parser.add_argument("--plot", metavar="FILE", help="save a picture of the fit")
    parser.add_argument("--backend", default="auto")
    main(**vars(parser.parse_args()))
