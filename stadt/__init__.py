"""Source-transformation automatic differentiation for unmodified NumPy code."""

from stadt._decorator import differentiate
from stadt.api import check_grad, grad, jvp, source, value_and_grad, vjp
from stadt.errors import StadtError

__all__ = ["StadtError", "check_grad", "differentiate", "grad", "jvp", "source", "value_and_grad", "vjp"]
__version__ = "0.1.0"
