"""`check_finite` blames the line marked `# here`, and objects to nothing that stays inside the function."""

import inspect

import numpy as np
import pytest
from checking import CONFIGURATIONS
from scipy.special import logsumexp

import stadt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([0.0, 1.0, 2.0])
DATA = np.array([1.0, np.nan, 3.0])


def logarithm(x):
    y = x - 1
    z = np.log(y)  # here
    return np.sum(z * 2)


def slope_of_a_root(x):
    y = x * x
    z = np.sqrt(y + x)  # here
    return np.sum(z)


def overflow_that_becomes_a_nan(x):
    e = np.exp(500 * x)  # here
    return np.sum(e / np.sum(e))


def infinities_that_cancel_in_place(x):
    e = np.exp(500 * x)  # here
    total = np.zeros(3)
    total += e
    total -= e
    return np.sum(np.sin(total))


def after_a_mask(x):
    scores = np.where(x > 0, x, -np.inf)
    weights = np.exp(scores - logsumexp(scores))
    return np.sum(weights * scores)  # here


def after_a_discarded_nan(x):
    safe = np.where(x > 1, np.log(x - 1), 0)
    return np.sum(safe + np.arcsin(x))  # here


def in_a_loop(x):
    h = np.ones(6)
    for t in range(1, 6):
        previous = h[t - 1] - x[1] / 2
        h[t] = np.sqrt(previous)  # here
    return np.sum(h)


def backward_through_a_list(x):
    kept = []
    for value in x:
        kept.append(value**0.5)  # here
    return sum(kept)


def in_a_callee(x):
    def spread(y):
        return 1 / y  # here

    return np.sum(spread(x) + 1)


def in_the_data(x):
    y = 2 * x
    return np.sum(y - DATA)  # here


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if "# here" in line)


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=["O2", "O0", "dispatched"])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (logarithm, "value holds a NaN: this line first made a NaN"),
        (slope_of_a_root, "gradient holds .*: the derivative of this line"),
        (overflow_that_becomes_a_nan, "made an infinity, which became a NaN at"),
        (infinities_that_cancel_in_place, "made an infinity, which became a NaN at"),
        (after_a_mask, "first made a NaN"),
        (after_a_discarded_nan, "first made a NaN"),
        (in_a_loop, "first made a NaN"),
        (backward_through_a_list, "derivative of this line first made an infinity"),
        (in_a_callee, "made an infinity"),
        (in_the_data, "brings in a NaN"),
    ],
    ids=lambda part: getattr(part, "__name__", ""),
)
def test_the_first_bad_line_is_named(function, cause, options):
    with pytest.raises(stadt.StadtError, match=rf"test_check_finite.py:{marked_line(function)}: .*{cause}"):
        stadt.grad(function, check_finite=True, **options)(X)


@pytest.mark.parametrize("function", [logarithm, slope_of_a_root])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: stadt.vjp(f, X, check_finite=True)[1](1.0),
        lambda f: stadt.jvp(f, (X,), (np.ones(3),), check_finite=True),
        lambda f: stadt.jacobian(f, check_finite=True)(X),
        lambda f: stadt.hessian(f, check_finite=True)(X),
        lambda f: stadt.differentiate(f, check_finite=True).value_and_grad(X),
    ],
    ids=["vjp", "jvp", "jacobian", "hessian", "decorator"],
)
def test_in_every_transform(transform, function):
    with pytest.raises(stadt.StadtError, match=f"test_check_finite.py:{marked_line(function)}: "):
        transform(function)


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=["O2", "O0", "dispatched"])
def test_a_mask_is_no_fault_and_the_function_runs_once(options):
    def attention(x, calls):
        calls.append(1)
        scores = np.where(np.tri(3, dtype=bool), np.outer(x, x), -np.inf)
        return np.sum(logsumexp(scores, axis=1)) + np.nansum(x * DATA), scores

    calls = []
    gradient, scores = stadt.grad(attention, has_aux=True, check_finite=True, **options)(X, calls)
    assert calls == [1]
    assert np.isinf(scores).any()
    np.testing.assert_array_equal(gradient, stadt.grad(attention, has_aux=True, **options)(X, [])[0])
