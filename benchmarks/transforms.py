"""Hessians, their products and Jacobians beside jitted JAX; per-example gradients; and checkpoints.

Needs `pip install jax`. Rivals are timed in turn in one process, by CPU time, and their results must agree.
Name sections to run only those: `python benchmarks/transforms.py jax examples checkpoints`.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import stadt

ROUNDS, STEPS = 9, 500
RNG = np.random.default_rng(0)


def rosenbrock(x, xp=np):
    return xp.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logistic(w, features, labels, xp=np):
    return xp.sum(xp.log1p(xp.exp(-labels * (features @ w)))) + 0.1 * w @ w


def network(layers, x, xp=np):
    for weights in layers:
        x = xp.tanh(x @ weights)
    return x


def network_loss(layers, x, xp=np):
    return xp.mean(network(layers, x, xp) ** 2)


def of_input(x, layers, xp=np):
    return network(layers, x, xp)


def peaks(p, t, xp=np):
    return p[0] * xp.exp(-p[1] * t) + p[2] * xp.exp(-(((t - p[3]) / p[4]) ** 2)) + p[5] * xp.sin(p[6] * t + p[7])


def predation(p):
    prey, hunters, path = 1.0, 0.5, np.zeros(STEPS)
    for step in range(STEPS):
        met = prey * hunters
        prey, hunters = prey + 0.01 * (p[0] * prey - p[1] * met), hunters + 0.01 * (p[2] * met - p[3] * hunters)
        path[step] = prey
    return path


def steering(controls):
    angle, x, y = 0.0, 0.0, 0.0
    for turn in controls:
        angle += 0.01 * turn
        x, y = x + 0.01 * np.cos(angle), y + 0.01 * np.sin(angle)
    return np.array([x, y, angle])


def cases(jax):
    """Each with its name, stadt's function, JAX's and the arguments."""
    jnp = jax.numpy

    def in_jax(f):
        return lambda *args: f(*args, xp=jnp)

    def product(f):
        return lambda x, v, *rest: jax.jvp(lambda y: jax.grad(in_jax(f))(y, *rest), (x,), (v,))[1]

    def predation_in_jax(p):
        def step(state, _):
            prey, hunters = state
            met = prey * hunters
            prey, hunters = prey + 0.01 * (p[0] * prey - p[1] * met), hunters + 0.01 * (p[2] * met - p[3] * hunters)
            return (prey, hunters), prey

        return jax.lax.scan(step, (1.0, 0.5), length=STEPS)[1]

    def steering_in_jax(controls):
        angles = 0.01 * jnp.cumsum(controls)
        return jnp.array([0.01 * jnp.sum(jnp.cos(angles)), 0.01 * jnp.sum(jnp.sin(angles)), angles[-1]])

    normal = RNG.normal
    data = normal(size=50), normal(size=(2000, 50)) / 7, np.sign(normal(size=2000))
    layers, along = ([normal(size=(128, 128)) / 11 for _ in range(3)] for _ in range(2))
    funnel = [normal(size=(784, 128)) / 28, normal(size=(128, 10)) / 11]
    for name, f, args in [
        ("Rosenbrock, 200", rosenbrock, (normal(size=200),)),
        ("logistic, 2000 x 50", logistic, data),
    ]:
        yield f"Hessian: {name}", stadt.hessian(f), jax.hessian(in_jax(f)), args
    for name, f, args in [
        ("Rosenbrock, 10,000", rosenbrock, tuple(normal(size=(2, 10**4)))),
        ("three layers of 128", network_loss, (layers, along, normal(size=(64, 128)))),
    ]:
        yield f"product: {name}", stadt.hvp(f), product(f), args
    curve = RNG.uniform(1, 2, 8), np.linspace(0, 5, 5000)
    yield "tall: curve, 5000 x 8", stadt.jacobian(peaks), jax.jacfwd(in_jax(peaks)), curve
    yield "tall: ODE loop, 500 x 4", stadt.jacobian(predation), jax.jacfwd(predation_in_jax), (RNG.uniform(1, 2, 4),)
    yield "wide: network, 10 x 784", stadt.jacobian(of_input), jax.jacrev(in_jax(of_input)), (normal(size=784), funnel)
    yield "wide: control loop, 3 x 1000", stadt.jacobian(steering), jax.jacrev(steering_in_jax), (normal(size=1000),)


def seconds(call, repeats):
    began = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - began) / repeats


def in_turn(first, second):
    """The least time of each."""
    repeats = max(1, int(0.02 / max(seconds(first, 2), seconds(second, 2))))
    return [min(times) for times in zip(*((seconds(first, repeats), seconds(second, repeats)) for _ in range(ROUNDS)))]


def against_jax():
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576")
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    print(f"{'':32}{'stadt, µs':>12}{'JAX, µs':>12}{'ratio':>8}")
    ratios = []
    for name, ours, rewritten, args in cases(jax):
        theirs, on_device = jax.jit(rewritten), jax.device_put(args)
        for a, b in zip(jax.tree.leaves(ours(*args)), jax.tree.leaves(theirs(*on_device)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-10)
        mine, rival = in_turn(lambda: ours(*args), lambda: jax.block_until_ready(theirs(*on_device)))  # noqa: B023
        ratios.append(mine / rival)
        print(f"{name:32}{mine * 1e6:12.0f}{rival * 1e6:12.0f}{ratios[-1]:8.2f}")
    print(f"{'geometric mean':56}{statistics.geometric_mean(ratios):8.2f}")


def example_loss(layers, x, label):
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    scores = x @ layers[-1][0] + layers[-1][1]
    return np.log(np.sum(np.exp(scores))) - scores[label]


def per_example():
    layers = [(RNG.normal(size=(m, n)) / m**0.5, np.zeros(n)) for m, n in [(10, 16), (16, 16), (16, 4)]]
    xs, labels = RNG.normal(size=(256, 10)), RNG.integers(4, size=256)
    gradient = stadt.grad(example_loss, backend="numpy")
    mapped = stadt.vmap(gradient, (None, 0, 0), backend="numpy")

    def loop():
        return [gradient(layers, x, label) for x, label in zip(xs, labels)]

    np.testing.assert_allclose(mapped(layers, xs, labels)[0][0], [each[0][0] for each in loop()], atol=1e-12)
    batched, looped = in_turn(lambda: mapped(layers, xs, labels), loop)
    print(
        f"per-example gradients: vmap {batched * 1e6:.0f} µs, loop {looped * 1e6:.0f} µs, {looped / batched:.1f} times"
    )


def react(start, steps, wrap):
    u = start.copy()
    for _ in wrap(range(steps)):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.001 * u[1:-1] * u[1:-1]
    return np.sum(u * u)


def unmarked(steps):
    return steps


def peak_megabytes():
    """Of resident memory, which counts native code's too. It needs Linux."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def one_checkpoint_run(backend, kind):
    """In a process of its own, since the peak of resident memory never falls."""
    gradient, start = stadt.grad(react, backend=backend), RNG.uniform(size=10**4)
    wrap = stadt.checkpointed if kind == "checkpointed" else unmarked
    gradient(start, 4, wrap)
    before = peak_megabytes()
    least = min(seconds(lambda: gradient(start, 10**4, wrap), 1) for _ in range(3))
    grown = peak_megabytes() - before
    print(f"{backend:8}{kind:14}{least:8.2f} s{grown:8.0f} MB   sum {gradient(start, 10**4, wrap).sum():.12g}")


def checkpoints():
    for backend in ("numpy", "native"):
        for kind in ("saved", "checkpointed"):
            subprocess.run([sys.executable, __file__, "one", backend, kind], check=True)


if __name__ == "__main__":
    sections = {"jax": against_jax, "examples": per_example, "checkpoints": checkpoints}
    if sys.argv[1:2] == ["one"]:
        one_checkpoint_run(*sys.argv[2:])
    else:
        for section in sys.argv[1:] or sections:
            sections[section]()
