"""Gauss-Seidel sweeps for Poisson's equation, one cell at a time: 50 x 50 cells, 20 sweeps.

The sweep is linear, so its reverse pass needs no saved values. The peers cannot afford a loop over
cells; they solve the recurrence along each row with one small matrix product.
"""

from typing import Any

import numpy as np

WRT = (0, 1)
SIZE, SWEEPS = 50, 20

# new[j] = 0.25 * (new[j - 1] + known[j]) along a row is new = ROW_SOLVE @ known.
ROW_SOLVE = np.linalg.inv(4.0 * np.eye(SIZE - 2) - np.eye(SIZE - 2, k=-1))


def inputs() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    u0, source, target = np.random.default_rng(0).uniform(size=(3, SIZE, SIZE))
    return u0.copy(), 0.01 * source, target.copy()


def numpy_loss(u0: np.ndarray, source: np.ndarray, target: np.ndarray) -> float:
    u = u0.copy()
    rows, cols = u.shape
    for _ in range(SWEEPS):
        for i in range(1, rows - 1):
            for j in range(1, cols - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j])
    return np.sum((u - target) ** 2)


def jax_loss(u0: Any, source: Any, target: Any) -> Any:
    import jax
    import jax.numpy as jnp

    def row(above: Any, known: Any) -> Any:
        new = ROW_SOLVE @ (above + known)
        return new, new

    def sweep(u: Any, _: None) -> Any:
        known = (u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]).at[:, 0].add(u[1:-1, 0])
        _, interior = jax.lax.scan(row, u[0, 1:-1], known)
        return u.at[1:-1, 1:-1].set(interior), None

    u, _ = jax.lax.scan(sweep, u0, length=SWEEPS)
    return jnp.sum((u - target) ** 2)


def torch_loss(u: Any, source: Any, target: Any) -> Any:
    import torch

    solve = torch.from_numpy(ROW_SOLVE)
    for _ in range(SWEEPS):
        known = u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]
        known[:, 0] += u[1:-1, 0]
        rows = [u[0, 1:-1]]
        for solved in known @ solve.T:
            rows.append(torch.addmv(solved, solve, rows[-1]))
        u = u.clone()
        u[1:-1, 1:-1] = torch.stack(rows[1:])
    return torch.nn.functional.mse_loss(u, target, reduction="sum")
