import pytest
from random_programs import EVERY_CONFIGURATION, check_random_program


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 7])
def test_every_way_of_differentiating_agrees(seed, tmp_path):
    check_random_program(seed, tmp_path, EVERY_CONFIGURATION, second_order=seed < 2)
