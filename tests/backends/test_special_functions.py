"""Kernels compute the functions of `scipy.special`, and their derivatives, without Python."""

import math

import numpy as np
import pytest
from checking import NATIVE, check, normal
from scipy import special

import stadt

INF, NAN = np.inf, np.nan
ROWS = np.array([[0.0, -50.0, -60.0], [900.0, 900.0, -INF], [-INF, -INF, -INF], [1.0, INF, 2.0], [NAN, 0.0, 1.0]])
WEIGHTS = np.array([[1.0, 2.0, 0.5], [2.0, -1.0, 3.0], [1.0, -2.0, 0.0], [1.0, 0.0, 2.0], [0.0, 3.0, -2.0]])


def sums(a, b):
    found = special.logsumexp(a, 1), special.logsumexp(a, 0, b, True), special.logsumexp(a, -1, b)
    return a[0, 0], (*found, special.logsumexp(a[0]), special.softmax(a, 1), special.log_softmax(a, 1))


def test_sums_in_log_space_have_scipys_values_at_the_extremes():
    with np.errstate(all="ignore"):
        found = stadt.grad(sums, has_aux=True, **NATIVE)(ROWS, WEIGHTS)[1]
        for ours, theirs in zip(found, sums(ROWS, WEIGHTS)[1], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)


def test_the_softmax_of_nothing_raises():
    with pytest.raises(ValueError, match="zero-size array"):
        stadt.grad(lambda x: sum(special.softmax(x * k).sum() for k in range(40)), **NATIVE)(np.zeros(0))


def filtering(logits, counts):
    belief, total = np.zeros(3), 0.0
    for k in counts:
        moves = special.softmax(logits * k, axis=1)
        belief = special.log_softmax(special.logsumexp(belief[:, None], b=moves, axis=0))
        rate = special.expit(special.logsumexp(belief * logits[0]))
        total += special.gammaln(k + 1) * special.digamma(rate + 1) + math.lgamma(k + rate) + math.gamma(rate + 1)
    return total


def test_a_loop_of_them_stays_in_one_kernel():
    args = normal(3, 3), np.array([1, 3, 2])
    check(filtering, *args, configurations=[NATIVE], second_order=False)
    report = str(stadt.explain(filtering, *args, **NATIVE))
    assert "1 of 1 loop native" in report
    assert "calls NumPy" not in report
