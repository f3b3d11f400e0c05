"""Fitting: SciPy's solvers with exact derivatives and error bars, and first-order training."""

from stadt.optimize import _nesting  # noqa: F401
from stadt.optimize._batches import minibatches
from stadt.optimize._least_squares import least_squares
from stadt.optimize._minimize import minimize
from stadt.optimize._optimisers import SGD, Adam, AdamW
from stadt.optimize._schedules import cosine_decay, exponential_decay, linear_decay, warmup
from stadt.optimize._training import FitResult, NonFiniteError, fit

__all__ = [
    "SGD", "Adam", "AdamW", "FitResult", "NonFiniteError", "cosine_decay", "exponential_decay", "fit",
    "least_squares", "linear_decay", "minibatches", "minimize", "warmup",
]  # fmt: skip
