"""NumPy's assertions, which only look at their arguments. It is loaded once `numpy.testing` is."""

from __future__ import annotations

from numpy import testing

from stadt.rules.references import OBSERVERS

_ASSERTIONS = (
    testing.assert_, testing.assert_allclose, testing.assert_almost_equal, testing.assert_approx_equal,
    testing.assert_array_almost_equal, testing.assert_array_equal, testing.assert_array_less, testing.assert_equal,
)  # fmt: skip
OBSERVERS.update(dict.fromkeys(_ASSERTIONS, type(None)))
