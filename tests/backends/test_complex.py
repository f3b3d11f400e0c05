"""Complex numbers in kernels."""

import cmath
import itertools
import operator
import sys

import numpy as np
import pytest

import stadt

RNG = np.random.default_rng(0)
Z = RNG.normal(size=20) + 1j * RNG.normal(size=20)
PARTS = [0.0, -0.0, 1.5, -2.0, 1e200, np.inf, np.nan]
EDGES = np.array([complex(x, y) for x, y in itertools.product(PARTS, repeat=2)])


def assert_all_native(function, *args):
    report = stadt.explain(function, *args)
    assert "native: this loop" in report and "not native" not in report and "calls NumPy" not in report, report


def schroedinger(psi, potential):
    psi = psi.copy()
    for _ in range(20):
        psi[1:-1] += 0.05j * (psi[2:] + psi[:-2] - 2 * psi[1:-1])
        psi *= np.exp(-0.1j * (potential + psi.real**2 + psi.imag**2))
    return np.sum(np.abs(psi) ** 2 * potential) + np.vdot(psi[1:], psi[:-1]).real


def ladder(z, omega):
    impedance = 50.0 + 0j
    for k in range(len(z)):
        branch = z[k] + 1j * omega[k]
        impedance = 1 / (1 / impedance + 1 / branch) + cmath.exp(-0.1j * omega[k])
        impedance = impedance.conjugate() if abs(impedance) > 2 else -(impedance**2)
    return abs(impedance)


def layers(z, depth):
    total = np.eye(2, dtype=complex)
    for k in range(len(z)):
        phase = 0.2 * np.sqrt(z[k]) * depth[k]
        total = total @ np.array([[np.cos(phase), 1j * np.sin(phase)], [1j * np.sin(phase), np.cos(phase)]])
    return np.abs(total).sum()


def written_through_parts(z, x):
    z = z.copy()
    for k in range(1, len(z)):
        z.imag[k] = z.real[k - 1] * x[k]
        z.real[k:] += 0.1 * z[k].imag
    return np.sum(z * z[::-1]).real


@pytest.mark.parametrize("function", [schroedinger, ladder, layers, written_through_parts])
def test_complex_loops_are_native_and_right(function):
    x = RNG.uniform(0.5, 1.5, len(Z))
    if function is ladder and sys.version_info >= (3, 14):  # where Python and NumPy divide a real number differently
        assert "1 of 1 loop native" in str(stadt.explain(function, 0.3 * Z, x))
    else:
        assert_all_native(function, 0.3 * Z, x)
    value, gradients = stadt.value_and_grad(function, (0, 1))(0.3 * Z, x)
    assert value == pytest.approx(function(0.3 * Z, x), rel=1e-12)
    for found, expected in zip(gradients, stadt.grad(function, (0, 1), backend="numpy")(0.3 * Z, x)):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    stadt.check_grad(function, 0.3 * Z, x, wrt=(0, 1))


def test_a_total_that_starts_real_keeps_its_class():
    def total(scale, z):
        found = 0.0
        for item in z:
            if item.real > 0:
                found = found + item
        return scale, found

    for z in (Z, -np.abs(Z) + 0j):
        _, found = stadt.grad(total, has_aux=True, backend="native")(1.0, z)
        assert found == pytest.approx(total(1.0, z)[1]) and type(found) is type(total(1.0, z)[1])


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv, operator.eq])
def test_infinities_nans_and_zeros_are_as_in_numpy(operation):
    def table(scale, z):
        found = np.zeros((len(z), len(z)), complex)
        for i in range(len(z)):
            for j in range(len(z)):
                found[i, j] = operation(z[i], z[j])
        return scale, found

    with np.errstate(all="ignore"):
        found, expected = stadt.grad(table, has_aux=True)(1.0, EDGES)[1].view(float), table(1.0, EDGES)[1].view(float)
    np.testing.assert_allclose(found, expected, rtol=1e-15)
    assert np.array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_a_real_operand_gives_the_zero_that_python_does(operation):
    def sides(scale, x, z, count):
        left = right = 1j
        for _ in range(count):
            left, right = operation(x, z), operation(z, x)
        return scale, (left, right)

    for x, z in itertools.product([2.0, -2.0], [complex(3, 0.0), complex(3, -0.0), complex(-3, 0.0), 1 + 1j]):
        assert repr(stadt.grad(sides, has_aux=True)(1.0, x, z, 1)[1]) == repr(sides(1.0, x, z, 1)[1])


@pytest.mark.parametrize(
    ("operation", "z", "error"),
    [
        (lambda z: 1 / z, 0j, ZeroDivisionError),
        (lambda z: z**-2, 0j, ZeroDivisionError),
        (cmath.exp, 800 + 1j, OverflowError),
        (cmath.log, 0j, ValueError),
        (abs, 1.7e308 + 1.7e308j, OverflowError),
    ],
)
def test_pythons_own_complex_numbers_raise(operation, z, error):
    def repeated(scale, z, count):
        total = 0j
        for _ in range(count):
            total += operation(z)
        return scale * total.real

    assert_all_native(repeated, 1.0, z, 1)
    with pytest.raises(error):
        stadt.grad(repeated)(1.0, z, 1)


def test_a_field_of_a_record_array_is_read_at_its_own_stride():
    records = np.zeros(len(Z), [("weight", float), ("z", complex)])
    records["z"] = Z
    x = np.linspace(0.5, 1.5, len(Z))
    np.testing.assert_allclose(stadt.grad(ladder, 1)(records["z"], x), stadt.grad(ladder, 1, backend="numpy")(Z, x))


def test_a_long_sum_is_shared_among_threads():
    def power(z, gain):
        return np.sum(np.abs(gain * z + 1) ** 2 * z).imag

    z = np.resize(Z, 400_000)
    found, expected = (stadt.grad(power, 1, backend=backend)(z, 0.5 + 1j) for backend in ("native", "numpy"))
    assert found == pytest.approx(expected, rel=1e-11)
