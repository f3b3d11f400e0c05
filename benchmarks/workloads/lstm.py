"""An LSTM with 16 hidden units, stepped by a Python loop over one sequence of 50 inputs."""

from typing import Any

import numpy as np

WRT = (0, 1, 2, 3)
STEPS, FEATURES, HIDDEN = 50, 8, 16


def inputs() -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    w_in = 0.3 * rng.standard_normal((4 * HIDDEN, FEATURES))
    w_rec = 0.3 * rng.standard_normal((4 * HIDDEN, HIDDEN))
    bias = 0.1 * rng.standard_normal(4 * HIDDEN)
    w_out = 0.3 * rng.standard_normal(HIDDEN)
    xs, ys = rng.standard_normal((STEPS, FEATURES)), rng.standard_normal(STEPS)
    return w_in, w_rec, bias, w_out, xs, ys


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1.0 / (1.0 + np.exp(-x))


def numpy_loss(
    w_in: np.ndarray, w_rec: np.ndarray, bias: np.ndarray, w_out: np.ndarray, xs: np.ndarray, ys: np.ndarray
) -> float:
    n = len(w_out)
    h = np.zeros(n)
    c = np.zeros(n)
    total = 0.0
    for t in range(len(xs)):
        z = w_in @ xs[t] + w_rec @ h + bias
        write, keep, read = sigmoid(z[:n]), sigmoid(z[n : 2 * n]), sigmoid(z[2 * n : 3 * n])
        c = keep * c + write * np.tanh(z[3 * n :])
        h = read * np.tanh(c)
        total += (w_out @ h - ys[t]) ** 2
    return total / len(xs)


autograd_loss = numpy_loss


def jax_loss(w_in: Any, w_rec: Any, bias: Any, w_out: Any, xs: Any, ys: Any) -> Any:
    import jax
    import jax.numpy as jnp

    def step(state: Any, drive: Any) -> Any:
        h, c = state
        z = drive + w_rec @ h
        write, keep, read = jnp.split(jax.nn.sigmoid(z[: 3 * HIDDEN]), 3)
        c = keep * c + write * jnp.tanh(z[3 * HIDDEN :])
        h = read * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros(HIDDEN)
    recomputed = jax.checkpoint(step, prevent_cse=False)
    _, hs = jax.lax.scan(recomputed, (zeros, zeros), xs @ w_in.T + bias)
    return jnp.mean((hs @ w_out - ys) ** 2)


def torch_loss(w_in: Any, w_rec: Any, bias: Any, w_out: Any, xs: Any, ys: Any) -> Any:
    """The built-in LSTM operator, whose gates come in another order."""
    import torch

    order = torch.arange(4 * HIDDEN).view(4, HIDDEN)[[0, 1, 3, 2]].ravel()
    weights = [w_in[order], w_rec[order], bias[order], bias.new_zeros(4 * HIDDEN)]
    zeros = xs.new_zeros(1, 1, HIDDEN)
    hs, _, _ = torch.lstm(xs[:, None], (zeros, zeros), weights, True, 1, 0.0, True, False, False)
    return torch.nn.functional.mse_loss(hs[:, 0] @ w_out, ys)
