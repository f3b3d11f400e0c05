"""Find a water main's roughness, bore and fitting losses from a pump test, with standard errors.

The hydraulics are those of the `fluids` package, as it is installed.
"""

import argparse
import time

import fluids
import numpy as np
import scipy.optimize

import stadt
from stadt.optimize import least_squares

TRUTH = {"roughness_mm": 0.12, "bore_mm": 78.0, "fittings": 4.2}
GUESS = {"roughness_mm": 0.05, "bore_mm": 80.0, "fittings": 2.0}
LENGTH, DENSITY, VISCOSITY, NOISE = 40.0, 998.0, 1.0e-3, 0.02


def pressure_drop(pipe, flow):
    bore = pipe["bore_mm"] / 1000
    speed = flow / (np.pi * bore**2 / 4)
    reynolds = fluids.Reynolds(V=speed, D=bore, rho=DENSITY, mu=VISCOSITY)
    friction = fluids.friction_factor(Re=reynolds, eD=pipe["roughness_mm"] / pipe["bore_mm"])
    losses = fluids.K_from_f(fd=friction, L=LENGTH, D=bore) + pipe["fittings"]
    return fluids.dP_from_K(losses, rho=DENSITY, V=speed)


def residuals(pipe, flows, drops):
    """A gauge's error is in proportion to its reading."""
    return np.log(np.array([pressure_drop(pipe, flow) for flow in flows]) / drops)


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def compare_with_differences(pipe, flows, drops):
    x, unravel = stadt.tree.ravel(pipe)

    def misfit(x):
        return np.sum(residuals(unravel(x), flows, drops) ** 2)

    gradient = stadt.grad(lambda pipe: np.sum(residuals(pipe, flows, drops) ** 2))
    first, later = seconds(gradient, pipe), min(seconds(gradient, pipe) for _ in range(3))
    differences = min(seconds(scipy.optimize.approx_fprime, x, misfit) for _ in range(3))
    print(f"a gradient takes {1e3 * later:.2f} ms, after {first:.1f} s of compiling")
    print(f"finite differences take {1e3 * differences:.2f} ms")


def draw(pipe, flows, drops, file):
    import matplotlib.pyplot as plt

    plt.loglog(1e3 * flows, drops / flows**2, ".", label="measured")
    plt.loglog(1e3 * flows, [pressure_drop(pipe, flow) / flow**2 for flow in flows], label="fitted")
    plt.xlabel("flow (l/s)")
    plt.ylabel("pressure drop / flow² (Pa s²/m⁶)")
    plt.legend()
    plt.savefig(file)


def main(readings, plot):
    rng = np.random.default_rng(1)
    flows = np.concatenate([np.geomspace(2e-5, 1e-4, readings // 4), np.geomspace(3e-4, 5e-2, readings * 3 // 4)])
    drops = np.array([pressure_drop(TRUTH, flow) for flow in flows]) * rng.lognormal(0, NOISE, len(flows))

    fit = least_squares(residuals, GUESS, args=(flows, drops), bounds=(0, np.inf))

    print(f"{'':14}{'fitted':>9}   {'error':>8}{'true':>9}")
    for name, truth in TRUTH.items():
        print(f"{name:14}{fit.x[name]:9.4f} +-{fit.stderr[name]:8.4f}{truth:9.4f}")
    compare_with_differences(fit.x, flows, drops)
    if plot:
        draw(fit.x, flows, drops, plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=2000)
    parser.add_argument("--plot", metavar="FILE", help="save a picture of the fit")
    main(**vars(parser.parse_args()))
