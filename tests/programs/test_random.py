from operator import setitem

import pytest
import random_containers
from checking import load_module
from random_limits import check_random_limits
from random_programs import EVERY_CONFIGURATION, check_random_program, some_configurations
from random_state import JUDGED, REFUSED, Reference, check_seed, derivatives

import stadt


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 7])
def test_every_way_of_differentiating_agrees(seed, tmp_path):
    check_random_program(seed, tmp_path, EVERY_CONFIGURATION, second_order=seed < 2)


@pytest.mark.parametrize("seed", [1, 4, 15, 17, 18, 24, 26, 35])
def test_zeros_ties_and_infinities_agree_with_high_precision(seed, tmp_path):
    assert check_random_limits(seed, tmp_path, some_configurations(seed, native=seed == 1))


@pytest.mark.parametrize("seed", range(24))
def test_state_from_outside_ends_as_in_plain_python(seed, tmp_path):
    assert check_seed(seed, tmp_path, native=seed % 10 == 0) in (JUDGED, REFUSED)


@pytest.mark.parametrize("seed", [1, 2, 3, 5])
def test_containers_end_as_in_plain_python(seed, tmp_path):
    assert check_seed(seed, tmp_path, write=random_containers.Writer) == JUDGED


LOGGED_STORE = """
class Base:
    gain = 0.7

def program(x, s, a, log):
    a.row *= s
    log.extend(["first", 2])
    return a.row @ x

def world(x, s, draw):
    a = Base()
    a.row = draw(size=3)
    return a, []
"""


def refuse(*_):
    raise stadt.StadtError("without cause")


FAULTS = {
    "value": lambda found, a, log: setitem(found, 0, found[0] + 1e-6),
    "slope": lambda found, a, log: setitem(found, 1, found[1] + 1e-3),
    "curvature": lambda found, a, log: setitem(found, 2, 99.0),
    "'float', 0.0": lambda found, a, log: a.row.fill(0.0),
    "is .the old a..row": lambda found, a, log: setattr(a, "row", a.row.copy()),
    "'str', 'first'": lambda found, a, log: log.reverse(),
    "'float', 2.0": lambda found, a, log: setitem(log, 1, 2.0),
    "without cause": refuse,
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_the_check_of_state_notices_a_fault(complaint, tmp_path):
    module = load_module(tmp_path, LOGGED_STORE)
    reference = Reference(module, module.world, (0, 0), is_warm=False)
    right = derivatives(module.program, backend="numpy")["value_and_grad"]

    def faulty(direction, x, s, a, log):
        found = list(right(direction, x, s, a, log))
        FAULTS[complaint](found, a, log)
        return found

    assert reference.check(right) == JUDGED
    with pytest.raises((AssertionError, stadt.StadtError), match=complaint):
        reference.check(faulty)
