"""Every public callable of NumPy is accounted for, and what is missing is refused with a way out."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy
from checking import load_module, run_python
from scipy import special

import stadt
from stadt.rules import catalogue
from stadt.rules.catalogue import Status

PAGE = (Path(__file__).parents[2] / "docs" / "rules.md").read_text("utf-8")
ENTRIES = {entry.full_name: entry for entry in catalogue.entries()}
# These take no floating-point data, so they run as they are.
NO_FLOAT_ARGUMENTS = """
    busday_count busday_offset busdaycalendar is_busday isnat datetime64 timedelta64 datetime_as_string
    datetime_data bytes_ str_ object_ character complexfloating flexible floating generic inexact integer
    number signedinteger unsignedinteger flatiter ufunc typename mintypecode mask_indices ndindex
    load loadtxt genfromtxt fromfile fromregex fromstring errstate geterr seterr geterrcall seterrcall
    getbufsize setbufsize printoptions get_printoptions set_printoptions get_include info show_config
    show_runtime test __array_namespace_info__ ndarray.setflags ufunc.resolve_dtypes linalg.LinAlgError
"""
# These are classes, make one, or are deprecated, and are compiled from their source.
FROM_SOURCE = "poly1d vectorize row_stack matrix asmatrix bmat recarray"


def public_callables():
    for module in (np, np.linalg, np.fft, np.emath, np.lib.stride_tricks):
        names = getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]
        yield from (f"{module.__name__}.{name}" for name in names if callable(getattr(module, name)))
    for cls in (np.ndarray, np.ufunc):
        names = (name for name, member in vars(cls).items() if name[0] != "_" and callable(member))
        yield from (f"numpy.{cls.__name__}.{name}" for name in names)


def test_every_callable_is_accounted_for():
    excused = {f"numpy.{name}" for name in (NO_FLOAT_ARGUMENTS + FROM_SOURCE).split()}
    assert sorted(set(public_callables()) - ENTRIES.keys() - excused) == []


def test_few_differentiable_callables_are_refused():
    refused = [name for names in catalogue.REFUSED for name in names.split()]
    assert len(refused) <= 15
    assert all(ENTRIES[f"numpy.{name}"].status is Status.REFUSED for name in refused)


def test_the_table_in_the_manual_is_current():
    versions = [".".join(library.__version__.split(".")[:2]) for library in (np, scipy)]
    if "NumPy {} and SciPy {}".format(*versions) not in PAGE:
        pytest.skip("the table is for other versions, whose functions differ")
    assert PAGE.endswith(catalogue.as_markdown(ENTRIES.values()))


def test_a_missing_rule_names_the_function_and_the_line_and_shows_a_rule(tmp_path):
    model = load_module(tmp_path, "from scipy.special import struve\ndef loss(x):\n    return 1 + struve(0, x)\n")
    with pytest.raises(stadt.StadtError) as caught:
        stadt.grad(model.loss)(0.5)
    message = str(caught.value)
    assert "model.py:3: there is no derivative rule for scipy.special.struve(int, float)" in message
    assert "@stadt.vjp_rule(scipy.special.struve)" in message


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: sum(np.nditer(x)), "np.ndindex"),
        (lambda x: np.frombuffer(x.tobytes())[0], "stop_gradient"),
        (lambda x: pickle.loads(pickle.dumps(x))[0], "Keep it a float"),
        (lambda x: special.erf(x, order="F")[0], "does not take these arguments"),
        (lambda x: np.vectorize(float)(np.ma.array(x, mask=[0, 1]))[0], "filled"),
    ],
)
def test_a_refusal_has_advice_of_its_own(function, advice):
    with pytest.raises(stadt.StadtError, match=advice):
        stadt.grad(function)(np.array([1.0, 2.0]))


def test_the_rule_in_the_manual_works(tmp_path):
    (tmp_path / "page.py").write_text(PAGE.partition("```python")[2].partition("```")[0], "utf-8")
    run_python(tmp_path / "page.py")
