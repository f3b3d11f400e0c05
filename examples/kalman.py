"""Learn a tracker's drag and noise levels by maximising its Kalman filter's likelihood.

A puck is pushed at random, and only its position is measured. Some measurements are missing.
"""

import argparse
from dataclasses import asdict, dataclass

import numpy as np

from stadt.optimize import minimize

SEEN = np.array([1.0, 0.0])


@dataclass
class Puck:
    drag: float
    push: float
    noise: float

    def transition(self):
        return np.array([[1.0, 1.0], [0.0, 1.0 - self.drag]])


def run_filter(puck, readings):
    """The log-likelihood of the readings, and the estimate of position and velocity after each."""
    move, pushes = puck.transition(), np.diag([0.0, puck.push**2])
    mean, cov = np.zeros(2), np.eye(2)
    estimates = np.empty((len(readings), 2))
    log_likelihood = 0.0
    for t, reading in enumerate(readings):
        mean = move @ mean
        cov = move @ cov @ move.T + pushes
        if not np.isnan(reading):
            surprise = reading - SEEN @ mean
            variance = SEEN @ cov @ SEEN + puck.noise**2
            gain = cov @ SEEN / variance
            mean = mean + gain * surprise
            cov = cov - np.outer(gain, gain) * variance
            log_likelihood -= 0.5 * (np.log(2 * np.pi * variance) + surprise**2 / variance)
        estimates[t] = mean
    return log_likelihood, estimates


def cost(puck, readings):
    if puck.push <= 0 or puck.noise <= 0:
        return np.inf
    return -run_filter(puck, readings)[0]


def simulate(puck, length):
    rng = np.random.default_rng(0)
    states = np.zeros((length, 2))
    for t in range(1, length):
        states[t] = puck.transition() @ states[t - 1] + [0.0, rng.normal(0, puck.push)]
    readings = states[:, 0] + rng.normal(0, puck.noise, length)
    readings[rng.random(length) < 0.1] = np.nan
    return states, readings


def draw(states, estimates, file):
    import matplotlib.pyplot as plt

    plt.plot(states[:150, 1], label="true, and never measured")
    plt.plot(estimates[:150, 1], label="filtered")
    plt.xlabel("step")
    plt.ylabel("velocity")
    plt.legend()
    plt.savefig(file)


def main(length, plot, backend):
    truth = Puck(drag=0.1, push=0.3, noise=0.5)
    states, readings = simulate(truth, length)

    fit = minimize(cost, Puck(drag=0.5, push=1.0, noise=1.0), args=(readings,), method="L-BFGS-B", backend=backend)

    print(f"log-likelihood {-fit.fun:.3f} after {fit.nfev} gradients, and {-cost(truth, readings):.3f} at the truth")
    print(f"{'':10}{'fitted':>9}   {'error':>8}{'true':>9}")
    for name, value in asdict(truth).items():
        print(f"{name:10}{getattr(fit.x, name):9.4f} +-{getattr(fit.stderr, name):8.4f}{value:9.4f}")
    if plot:
        draw(states, run_filter(fit.x, readings)[1], plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=1000)
    parser.add_argument("--plot", metavar="FILE", help="save a picture of the estimated velocity")
    parser.add_argument("--backend", default="auto")
    main(**vars(parser.parse_args()))
