"""Source-transformation automatic differentiation for unmodified NumPy code."""

from stadt.api import grad, jvp, value_and_grad, vjp
from stadt.errors import StadtError

__version__ = "0.1.0"
