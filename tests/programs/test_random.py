import pytest
from random_programs import check_random_program


@pytest.mark.parametrize("seed", range(60))
def test_every_way_of_differentiating_agrees(seed, tmp_path):
    check_random_program(seed, tmp_path, native=seed % 12 == 0)
