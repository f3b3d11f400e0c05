"""Recover a plate's conductivity map from noisy thermometers.

The simulation is ordinary NumPy. stadt gives L-BFGS its exact gradient in all 1,024 unknowns.
"""

import argparse
import time

import numpy as np
from scipy.optimize import minimize

from stadt import differentiate

DT, READ_EVERY, NOISE, SMOOTHING = 0.08, 10, 0.002, 4.0


def simulate(conductivity, start, reads):
    """Thermometer readings as heat spreads through an insulated plate."""
    across = 0.5 * (conductivity[:, 1:] + conductivity[:, :-1])
    down = 0.5 * (conductivity[1:] + conductivity[:-1])
    temperature = start.copy()
    readings = np.zeros((reads, *start[1::3, 1::3].shape))
    for step in range(reads * READ_EVERY):
        flow_across = DT * across * (temperature[:, 1:] - temperature[:, :-1])
        flow_down = DT * down * (temperature[1:] - temperature[:-1])
        temperature[:, :-1] += flow_across
        temperature[:, 1:] -= flow_across
        temperature[:-1] += flow_down
        temperature[1:] -= flow_down
        if (step + 1) % READ_EVERY == 0:
            readings[step // READ_EVERY] = temperature[1::3, 1::3]
    return readings


@differentiate
def misfit(log_conductivity, starts, measured):
    total = 0.0
    for k in range(len(starts)):
        predicted = simulate(np.exp(log_conductivity), starts[k], measured.shape[1])
        total += np.sum(((predicted - measured[k]) / NOISE) ** 2)
    roughness = np.sum(np.diff(log_conductivity, axis=0) ** 2) + np.sum(np.diff(log_conductivity, axis=1) ** 2)
    return 0.5 * total + 0.5 * SMOOTHING**2 * roughness


def make_problem(size):
    """A plate with a conducting spot and an insulating one, heated in three patterns."""
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]

    def spot(across, down, radius):
        return np.exp(-((x - across) ** 2 + (y - down) ** 2) / radius**2)

    truth = 1.0 + 0.9 * spot(0.3, 0.35, 0.17) - 0.6 * spot(0.7, 0.65, 0.2)
    starts = np.array([np.cos(3 * np.pi * x), np.cos(3 * np.pi * y), np.cos(4 * np.pi * x) * np.cos(4 * np.pi * y)])
    measured = np.array([simulate(truth, start, 20) for start in starts])
    return truth, starts, measured + np.random.default_rng(0).normal(0, NOISE, measured.shape)


def draw(*maps):
    shades = " .:-=+*#%@"
    for rows in zip(*(field[::2] for field in maps)):
        print("    ".join("".join(shades[int(np.clip((v - 0.3) * 6, 0, 9))] for v in row) for row in rows))


def main(size=32, iterations=100):
    truth, starts, measured = make_problem(size)

    def error(flat):
        return np.linalg.norm(np.exp(flat) - truth.ravel()) / np.linalg.norm(truth)

    def objective(flat):
        value, gradient = misfit.value_and_grad(flat.reshape(truth.shape), starts, measured)
        return value, gradient.ravel()

    history = []

    def report(intermediate_result):
        history.append(intermediate_result.fun)
        if len(history) % 10 == 0:
            wrong = error(intermediate_result.x)
            print(f"iteration {len(history):3}: misfit {history[-1]:8.1f}, map error {wrong:.1%}", flush=True)

    guess = np.zeros(truth.size)
    print("compiling the gradient...", flush=True)
    began = time.perf_counter()
    objective(guess)
    compiled = time.perf_counter()
    bounds = [(-2.0, 1.1)] * truth.size  # the explicit scheme is stable below 1 / (4 * DT)
    fit = minimize(
        objective, guess, jac=True, method="L-BFGS-B", bounds=bounds, callback=report, options={"maxiter": iterations}
    )
    fitted = time.perf_counter()
    misfit(fit.x.reshape(truth.shape), starts, measured)
    by_differences = (time.perf_counter() - fitted) * (truth.size + 1) * fit.nfev

    print(f"\n{'true conductivity':{size + 4}}recovered")
    draw(truth, np.exp(fit.x).reshape(truth.shape))
    print(f"\nmap error: {error(fit.x):.1%} (a uniform plate is {error(guess):.1%} off)")
    print(f"time: {compiled - began:.1f} s to compile, {fitted - compiled:.1f} s for {fit.nfev} gradients")
    print(f"finite differences would take about {by_differences:.0f} s ({truth.size + 1} simulations a gradient)")
    print(f"time saved: {by_differences - (fitted - began):.0f} s")
    return error(fit.x)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32, help="cells along each side")
    parser.add_argument("--iterations", type=int, default=100)
    main(**vars(parser.parse_args()))
