"""The test programs for the language, and the rules' samples, on CuPy's arrays."""

import importlib

import pytest
from checking import programs, score
from gpu_checking import check_on_gpu, on_both

import stadt

MODULES = ["programs.test_language", "programs.test_mutation", "programs.test_objects", "specialise.test_typed_loops"]
FOR_NUMPY_ONLY = {
    "object_changed_by_a_loop",  # passes its argument to SciPy
    "duck_typing_and_records",  # asks an element for `__len__`, which one of CuPy's has
    "rows_are_read_under_try_as_they_are_written",  # is refused, for its use of CuPy's own iterator
}


def program_cases():
    found = (function for name in MODULES for function in programs(vars(importlib.import_module(name))))
    for k, function in enumerate(found):
        if function.__name__ not in FOR_NUMPY_ONLY:
            yield from on_both(function, is_quick=k % 5 == 0, name=function.__name__)


def sample_cases():
    for k, case in enumerate(importlib.import_module("rules.test_samples").cases()):
        *values, is_alias = case.values
        if not is_alias:
            yield from on_both(*values, is_quick=k % 40 == 0, name=case.id)


@pytest.mark.parametrize(("cupy", "function"), list(program_cases()), indirect=["cupy"])
def test_program(cupy, function):
    args, options = function.sample_arguments
    check_on_gpu(function, *args, wrt=options.get("wrt", (0,)))


@pytest.mark.parametrize(("cupy", "function", "arrays", "sample"), list(sample_cases()), indirect=["cupy"])
def test_sample(cupy, function, arrays, sample):
    def program(arrays):
        result = function(*sample.before, *arrays, *sample.rest, **sample.keywords)
        return score(arrays[0] if result is None else result)

    try:
        check_on_gpu(program, arrays, rtol=1e-7)
    except (TypeError, AttributeError, stadt.StadtError):
        with pytest.raises((TypeError, AttributeError, NotImplementedError)):
            function(*sample.before, *stadt.tree.to_gpu(arrays), *sample.rest, **sample.keywords)
        pytest.skip("the function itself does not take CuPy's arrays")
