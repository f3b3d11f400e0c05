"""A library's rules may be loaded while some of its functions are patched."""

from checking import run_python

SCRIPT = """
from unittest import mock
import numpy as np, scipy.special, scipy.spatial.distance, stadt

def loss(x):
    u = np.array([x, 1.0])
    return np.array([scipy.special.erf(x), scipy.special.expit(x), scipy.spatial.distance.sqeuclidean(u, 3 * u)])

with (
    mock.patch("scipy.special.erf", lambda x: x**3),
    mock.patch("scipy.special.expit", np.sin),
    mock.patch("scipy.spatial.distance.sqeuclidean", lambda u, v: u @ v),
):
    np.testing.assert_allclose(stadt.jacfwd(loss, backend="numpy")(0.5), [0.75, np.cos(0.5), 3.0])
expected = [2 / np.sqrt(np.pi) * np.exp(-0.25), 0.25 / np.cosh(0.25) ** 2, 4.0]
np.testing.assert_allclose(stadt.jacfwd(loss, backend="numpy")(0.5), expected)
print("right")
"""


def test_the_patch_and_then_the_original_are_differentiated(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert run_python(tmp_path / "script.py") == "right\n"
