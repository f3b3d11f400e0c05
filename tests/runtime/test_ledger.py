import numpy as np
import pytest

from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import accumulate, take


@pytest.fixture
def ledger():
    return Ledger(None, None)


def test_views_share_their_owners_shadow(ledger):
    array = np.zeros((3, 4))
    ledger.activate(array[::-1, 1::2])[...] = 1.0
    assert ledger.is_active(array.T)
    np.testing.assert_array_equal(ledger.shadow(array), [[0, 1, 0, 1]] * 3)


def test_equal_floats_have_their_own_shadows(ledger):
    number = 1.5
    ledger.activate(number)
    assert ledger.is_active(number)
    assert not ledger.is_active(fresh(number))


def test_a_window_counts_each_element_as_often_as_it_shows_it(ledger):
    array = np.zeros(4)
    windows = ledger.shadow(np.lib.stride_tricks.sliding_window_view(array, 2))
    accumulate(windows, np.ones((3, 2)))
    np.testing.assert_array_equal(ledger.shadow(array), [1, 2, 2, 1])
    assert take(windows).sum() == 6
    assert not ledger.shadow(array).any()


def test_a_fresh_array_keeps_its_order_and_directions():
    view = np.arange(24.0).reshape(4, 6)[::-2, 1:4]
    copy = fresh(view)
    assert copy.strides == (-32, 8)
    assert not np.shares_memory(copy, view)
    np.testing.assert_array_equal(copy, view)
