"""Inside a differentiated function, a fit is differentiated as the solution. SciPy is imported only then."""

from __future__ import annotations

from typing import Any

from stadt.optimize._least_squares import least_squares
from stadt.optimize._minimize import minimize
from stadt.rules.standard.deferred import when_active


@when_active(minimize)
def _nested_minimize(*args: Any, **keywords: Any) -> Any:
    from stadt.optimize._solution import minimum

    return minimum(minimize, args, keywords)


@when_active(least_squares)
def _nested_least_squares(*args: Any, **keywords: Any) -> Any:
    from stadt.optimize._solution import least_sum_of_squares

    return least_sum_of_squares(least_squares, args, keywords)
