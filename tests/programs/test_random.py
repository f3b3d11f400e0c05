import pytest
from random_limits import check_random_limits
from random_programs import EVERY_CONFIGURATION, check_random_program, some_configurations


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 7])
def test_every_way_of_differentiating_agrees(seed, tmp_path):
    check_random_program(seed, tmp_path, EVERY_CONFIGURATION, second_order=seed < 2)


@pytest.mark.parametrize("seed", [1, 4, 15, 17, 18, 24, 26, 35])
def test_zeros_ties_and_infinities_agree_with_high_precision(seed, tmp_path):
    assert check_random_limits(seed, tmp_path, some_configurations(seed, native=seed == 1))
