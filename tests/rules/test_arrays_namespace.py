"""Every public callable of NumPy is covered, declared constant, or listed here with a reason."""

import numpy as np
import pytest

from stadt import rules
from stadt.rules.references import OBSERVERS

# A derivative exists, but a differentiated argument is refused.
REFUSED = {
    "np.matrix changes the meaning of operators": "matrix asmatrix bmat",
    "its edges and densities have no rule in several dimensions": "histogram2d histogramdd",
    "its operands are buffers that alias in ways that are not followed": "nditer nested_iters broadcast",
    "its results are object arrays": "frompyfunc",
    "it decides between a view and a copy from flags such as ownership": "require",
    "it reallocates memory that other arrays may view": "ndarray.resize",
}
# These would let a number out as bytes, from where it could return without its derivative.
RAW_MEMORY = """
    frombuffer from_dlpack memmap ndarray recarray record void save savetxt savez savez_compressed
    ndarray.byteswap ndarray.dump ndarray.dumps ndarray.getfield ndarray.setfield ndarray.setflags
    ndarray.tobytes ndarray.tofile ndarray.tostring
"""
# These take no floating-point data, so they run as they are.
NO_FLOAT_ARGUMENTS = """
    busday_count busday_offset busdaycalendar is_busday isnat datetime64 timedelta64 datetime_as_string
    datetime_data bytes_ str_ object_ character complexfloating flexible floating generic inexact integer
    number signedinteger unsignedinteger flatiter ufunc typename mintypecode mask_indices ndindex
    load loadtxt genfromtxt fromfile fromregex fromstring errstate geterr seterr geterrcall seterrcall
    getbufsize setbufsize printoptions get_printoptions set_printoptions get_include info show_config
    show_runtime test __array_namespace_info__
"""
# These are written in Python, and compiled from their source like the user's code.
FROM_SOURCE = "einsum_path poly1d vectorize row_stack"

LISTED = " ".join([*REFUSED.values(), RAW_MEMORY, NO_FLOAT_ARGUMENTS, FROM_SOURCE]).split()
PUBLIC = {
    **{name: getattr(np, name) for name in np.__all__},
    **{f"ndarray.{name}": member for name, member in vars(np.ndarray).items() if name[0] != "_"},
    **{f"ufunc.{name}": getattr(np.ufunc, name) for name in ("reduce", "accumulate", "outer", "at", "reduceat")},
}


def is_known(function):
    return bool(rules.primitive_for(function) or rules.composite_for(function) or function in OBSERVERS)


def test_every_callable_is_accounted_for():
    unknown = {name for name, member in PUBLIC.items() if callable(member) and not is_known(member)}
    assert sorted(unknown - set(LISTED)) == []


@pytest.mark.parametrize("names", REFUSED.values())
def test_nothing_listed_as_refused_has_a_rule(names):
    assert not any(is_known(PUBLIC[name]) for name in names.split())
