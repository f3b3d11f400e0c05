"""What an error shows, and what `check_grad` and `source` tell a reader."""

import pickle

import numpy as np
import pytest
from checking import load_module
from IPython.core.formatters import DisplayFormatter

import stadt

MODEL = """from scipy.special import struve
def inner(x):
\tbreite = len("größe 幅") * struve(0, x) + x
\treturn breite
def loss(x):
    return 2 * inner(x)
"""


def test_an_error_points_at_the_call_and_shows_its_callers(tmp_path):
    model = load_module(tmp_path, MODEL)
    with pytest.raises(stadt.StadtError) as caught:
        stadt.grad(model.loss)(0.5)
    assert str(caught.value).splitlines()[1:5] == [
        '    breite = len("größe 幅") * struve(0, x) + x',
        " " * 31 + "^" * 12,
        f"  called from {model.__file__}:6, in loss",
        "    return 2 * inner(x)",
    ]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda w: np.sum(w * np.random.default_rng().normal(size=2)), "Seed its random numbers"),
        (lambda w: max(w[0], 3 * w[0]) + w[1], "1 to the left and 3 to the right"),
        (lambda w: np.sum(np.sqrt(w)), "check_finite=True"),
        (lambda w: np.sum(w * stadt.stop_gradient(w)), r"(?s)at w\[1\] is 1, .* give 2 \(1 of 2 .*stop_gradient"),
    ],
)
def test_check_grad_says_why(function, advice):
    with pytest.raises(stadt.StadtError, match=advice):
        stadt.check_grad(function, np.array([0.0, 1.0]))


def test_check_grad_does_not_pass_for_want_of_anything_to_check():
    with pytest.raises(stadt.StadtError, match="no floats"):
        stadt.check_grad(lambda w: np.sum(w), np.zeros(0))


def test_source_is_a_string_that_a_notebook_highlights():
    text = stadt.source(lambda x: x * x * (print("<b>") or 1), 0.5)
    shown, _ = DisplayFormatter().format(text)
    assert isinstance(text, str)
    assert shown["text/plain"] == text
    assert "&lt;b&gt;" in shown["text/html"]
    assert '<span style="color' in shown["text/html"]
