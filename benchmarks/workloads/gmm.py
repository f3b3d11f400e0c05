"""The log posterior of a Gaussian mixture: 10 dimensions, 25 components, 1000 points.

The objective is that of ADBench and GradBench, less its constant terms. Component k has the
precision Q.T @ Q, where Q has exp(log_diag[k]) on its diagonal and lower[k] below it.
"""

from typing import Any

import numpy as np

WRT = (0, 1, 2, 3)
DIM, COMPONENTS, POINTS = 10, 25, 1000
WISHART_GAMMA, WISHART_M = 1.0, 2.0

# Row i marks the place of lower[:, i] in a flattened Q: a scatter as a matrix product.
PLACES = np.eye(DIM * DIM)[np.flatnonzero(np.tri(DIM, k=-1))]


def inputs() -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    alpha = rng.standard_normal(COMPONENTS)
    means = rng.uniform(size=(COMPONENTS, DIM))
    log_diag = 0.3 * rng.standard_normal((COMPONENTS, DIM))
    lower = 0.3 * rng.standard_normal((COMPONENTS, DIM * (DIM - 1) // 2))
    return alpha, means, log_diag, lower, rng.standard_normal((POINTS, DIM))


def logsumexp(x: np.ndarray) -> np.ndarray:
    top = np.max(x, axis=0)
    return top + np.log(np.sum(np.exp(x - top), axis=0))


def log_prior(q: Any, log_diag: Any) -> Any:
    return WISHART_M * log_diag.sum() - 0.5 * WISHART_GAMMA**2 * (q**2).sum()


def numpy_loss(alpha: np.ndarray, means: np.ndarray, log_diag: np.ndarray, lower: np.ndarray, x: np.ndarray) -> float:
    k, d = means.shape
    rows, cols = np.tril_indices(d, -1)
    q = np.zeros((k, d, d))
    q[:, rows, cols] = lower
    q[:, np.arange(d), np.arange(d)] = np.exp(log_diag)
    z = (x - means[:, None, :]) @ q.transpose(0, 2, 1)
    scores = (alpha + np.sum(log_diag, axis=1))[:, None] - 0.5 * np.sum(z**2, axis=2)
    return np.sum(logsumexp(scores)) - len(x) * logsumexp(alpha) + log_prior(q, log_diag)


def autograd_loss(alpha: Any, means: Any, log_diag: Any, lower: Any, x: Any) -> Any:
    q = np.reshape(lower @ PLACES, (-1, DIM, DIM)) + np.exp(log_diag)[:, None] * np.eye(DIM)
    z = np.reshape(np.reshape(q, (-1, DIM)) @ x.T, (COMPONENTS, DIM, -1)) - q @ means[:, :, None]
    scores = (alpha + np.sum(log_diag, axis=1))[:, None] - 0.5 * np.sum(z * z, axis=1)
    return np.sum(logsumexp(scores)) - len(x) * logsumexp(alpha) + log_prior(q, log_diag)


def jax_loss(alpha: Any, means: Any, log_diag: Any, lower: Any, x: Any) -> Any:
    """One large product, Q x - Q mean, in place of 25 small ones."""
    import jax
    import jax.numpy as jnp

    q = (lower @ PLACES).reshape(-1, DIM, DIM) + jnp.exp(log_diag)[:, None] * jnp.eye(DIM)
    z = (q.reshape(-1, DIM) @ x.T).reshape(COMPONENTS, DIM, -1) - q @ means[:, :, None]
    scores = (alpha + log_diag.sum(1))[:, None] - 0.5 * (z * z).sum(1)
    fit = jax.nn.logsumexp(scores, 0).sum() - len(x) * jax.nn.logsumexp(alpha)
    return fit + log_prior(q, log_diag)


def torch_loss(alpha: Any, means: Any, log_diag: Any, lower: Any, x: Any) -> Any:
    import torch

    q = (lower @ torch.as_tensor(PLACES)).view(-1, DIM, DIM) + log_diag.exp().diag_embed()
    shift = (q @ means[:, :, None]).view(-1, 1)
    z = torch.addmm(shift, q.view(-1, DIM), x.T, beta=-1.0).view(COMPONENTS, DIM, -1)
    scores = (alpha + log_diag.sum(1))[:, None] - 0.5 * (z * z).sum(1)
    return scores.logsumexp(0).sum() - len(x) * alpha.logsumexp(0) + log_prior(q, log_diag)
