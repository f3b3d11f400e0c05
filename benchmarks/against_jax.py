"""Value and gradient of plain NumPy under stadt, beside the same model rewritten for jitted JAX.

Needs `pip install jax`. The two are timed in turn in one process, and their gradients must agree.
"""

import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

import stadt

jax.config.update("jax_enable_x64", True)
STEPS, ROUNDS = 100, 15


def diffuse(start, rate):
    u = start.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return np.sum(u * u)


def diffuse_in_jax(start, rate):
    def step(u, _):
        change = rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
        return u + jnp.pad(change, 1), None

    u, _ = jax.lax.scan(step, start, length=STEPS)
    return jnp.sum(u * u)


def volatility(weights, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = weights[0] + weights[1] * r * r + weights[2] * variance
    return total


def volatility_in_jax(weights, returns):
    def step(variance, r):
        return weights[0] + weights[1] * r * r + weights[2] * variance, variance

    _, variances = jax.lax.scan(step, 1.0, returns)
    return jnp.sum(jnp.log(variances) + returns**2 / variances)


def network(layers, x):
    for weights in layers:
        x = np.tanh(x @ weights)
    return np.mean(x * x)


def network_in_jax(layers, x):
    for weights in layers:
        x = jnp.tanh(x @ weights)
    return jnp.mean(x * x)


def models():
    rng = np.random.default_rng(0)
    yield "stencil, 128 x 128, 100 steps", diffuse, diffuse_in_jax, (rng.uniform(size=(128, 128)), 0.2), (0, 1)
    yield (
        "recurrence, 10,000 steps",
        volatility,
        volatility_in_jax,
        (np.array([0.1, 0.1, 0.8]), rng.normal(size=10**4)),
        0,
    )
    layers = [rng.normal(size=(256, 256)) / 16 for _ in range(3)]
    yield "three dense layers of 256", network, network_in_jax, (layers, rng.normal(size=(128, 256))), 0


def seconds(function, args):
    began = time.perf_counter()
    for _ in range(10):
        jax.block_until_ready(function(*args))
    return time.perf_counter() - began


def main():
    print(f"{'model':32}{'time / JAX':>12}{'first call':>12}")
    for name, plain, rewritten, args, wrt in models():
        ours, theirs = stadt.value_and_grad(plain, wrt), jax.jit(jax.value_and_grad(rewritten, wrt))
        on_device = jax.device_put(args)
        began = time.perf_counter()
        found = ours(*args)
        first_call = time.perf_counter() - began
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(theirs(*on_device)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-12)
        ratio = statistics.median(seconds(ours, args) / seconds(theirs, on_device) for _ in range(ROUNDS))
        print(f"{name:32}{ratio:12.2f}{first_call:11.1f}s")


if __name__ == "__main__":
    main()
