"""What release 0.1.0 (commit 323f828) pickled still opens, and goes on as it did there."""

import pickle

import pytest
from fitting.released.make import FOLDER, RATES, STEPS_AFTER, STEPS_BEFORE, loss, numbers, summary, train
from numpy.testing import assert_allclose

import stadt
from stadt import optimize

OPTIMISERS = ["sgd", "nesterov", "adam", "adamw"]


def opened(file, name):
    return pickle.loads((FOLDER / f"{file}.pickle").read_bytes())[name]


@pytest.mark.parametrize("name", ["cosine", "linear", "exponential", "warmup", "warmup_then_cosine"])
def test_a_schedule_gives_the_same_rates(name):
    schedule, rates = opened("schedules", name)
    assert_allclose([schedule(step) for step in range(RATES)], rates, rtol=1e-14)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser_and_its_result_are_whole(name):
    optimiser, result, expected = opened("training", name)
    assert type(optimiser) is getattr(optimize, expected["class"]) and type(result) is optimize.FitResult
    assert repr(optimiser) == f"<{expected['class']} after {STEPS_BEFORE} steps>"
    assert repr(result).startswith(f"<FitResult of {STEPS_BEFORE} steps")
    assert (numbers(result.params), result.losses) == (expected["params"], expected["losses"])
    for old, new in ((optimiser, type(optimiser)(0.1)), (result, optimize.FitResult(result.params, []))):
        assert not [attribute for attribute in dir(new) if not hasattr(old, attribute)]


@pytest.mark.parametrize("name", OPTIMISERS)
def test_fit_resumes(name):
    optimiser, result, expected = opened("training", name)
    later = train(result.params, optimiser, STEPS_AFTER)
    assert_allclose(later.losses, expected["later_losses"], rtol=1e-11)
    assert_allclose(numbers(later.params), expected["later_params"], rtol=1e-11)
    assert optimiser.steps == STEPS_BEFORE + STEPS_AFTER


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_loop_resumes_through_further_pickles(name):
    optimiser, result, expected = opened("training", name)
    params, gradient = result.params, stadt.grad(loss, backend="numpy")
    for _ in range(STEPS_AFTER):
        params = optimiser.step(params, gradient(params))
        optimiser = pickle.loads(pickle.dumps(optimiser))
    assert_allclose(numbers(params), expected["later_params"], rtol=1e-11)


@pytest.mark.parametrize("name", ["least_squares", "minimize"])
def test_a_solvers_result_is_whole(name):
    result, expected = opened("solutions", name)
    assert summary(result) == expected
