import pytest
from random_arrays import check_random_arrays


@pytest.mark.parametrize("seed", [1, 2, 9, 30, 37])
def test_kernels_agree_with_numpy(seed, tmp_path):
    check_random_arrays(seed, tmp_path)
