"""Smooth functions of a spectrum, at ties and near them. The references are differences of the plain function."""

import math

import numpy as np
import pytest
import scipy.linalg as sl
from checking import normal
from numpy import linalg as la

import stadt

NUMPY = {"backend": "numpy"}
TURN, SPIN = (sl.expm(np.cross(np.eye(3), axis)) for axis in ([0.7, -0.2, 0.4], [0.3, 0.5, -0.4]))
UNITARY = la.qr(normal(3, 3) + 1j * normal(3, 3, seed=1)).Q
DATA, MASS = normal(4, 3, seed=2), np.diag([2.0, 1.0, 3.0]) + 0.2

TIES = [np.eye(3), np.diag([1.0, 1.0, 2.0])]
SYMMETRIC = TIES + [TURN @ np.diag([1, 1 + gap, 2]) @ TURN.T for gap in (0, 1e-14, 1e-11, 1e-8, 1e-5, 1e-3, 0.5)]
HERMITIAN = [UNITARY @ np.diag([1, 1 + gap, 2]) @ UNITARY.conj().T for gap in (0, 1e-10, 0.5)]
DEFORMED = TIES + [matrix @ SPIN for matrix in SYMMETRIC]
INVERTED = [TURN @ np.diag([2.0, 2.0, -1.0])]
DEFICIENT = [np.zeros((3, 3)), np.diag([1.0, 2.0, 0.0]), np.ones((4, 2)), np.ones((2, 4)), np.eye(4, 2)]


def reading(matrix):
    """A function of every element that is not linear."""
    weights = np.cos(np.arange(matrix.size)).reshape(matrix.shape)
    return np.sum(np.sin(weights * matrix.real + 0.3) + weights * matrix.imag)


def direction(a, seed):
    real = normal(*a.shape, seed=seed) / 2
    return real + 0.5j * normal(*a.shape, seed=seed + 1) if np.iscomplexobj(a) else real


def dot(a, b):
    return np.sum(a * b.conj()).real


def slope(f, a, d, step=1e-3):
    return (8 * (f(a + step * d) - f(a - step * d)) - f(a + 2 * step * d) + f(a - 2 * step * d)) / (12 * step)


def derivative(f, mode, **options):
    """A function of a point and two directions."""
    options |= NUMPY
    gradient = stadt.grad(f, **options)

    def tangent(a, d):
        return stadt.jvp(f, (a,), (d,), **options)[1]

    hvp, hessian = stadt.hvp(f, **options), stadt.hessian(f, **options)
    of_gradient, of_tangent = stadt.grad(lambda a, d: dot(gradient(a), d), **options), stadt.grad(tangent, **options)
    return {
        "reverse": lambda a, d, e: dot(gradient(a), d),
        "forward": lambda a, d, e: tangent(a, d),
        "hvp": lambda a, d, e: dot(hvp(a, d), e),
        "hessian": lambda a, d, e: d.ravel() @ hessian(a).reshape(a.size, -1) @ e.ravel(),
        "grad of grad": lambda a, d, e: dot(of_gradient(a, d), e),
        "grad of jvp": lambda a, d, e: dot(of_tangent(a, d), e),
        "jvp of jvp": lambda a, d, e: stadt.jvp(tangent, (a, d), (e, None), **options)[1],
    }[mode]


def curvature(f, a, d, e):
    return slope(lambda b: slope(f, b, d), a, e)


def check(f, points, mode, tolerance=2e-7, **options):
    found = derivative(f, mode, **options)
    for point in points:
        a = point.astype(np.result_type(point, float))
        d, e = direction(a, 3), direction(a, 5)
        expected = slope(f, a, d) if mode in ("reverse", "forward") else curvature(f, a, d, e)
        assert found(point, d.astype(point.dtype), e) == pytest.approx(expected, rel=tolerance, abs=tolerance), point


def free_energy(hamiltonian):
    return -np.log(np.sum(np.exp(-la.eigvalsh(hamiltonian))))


def hencky(c):
    return np.sum(np.log(la.eigh(c).eigenvalues) ** 2)


def ogden(f):
    a, b, c = la.svd(f, compute_uv=False)
    volume = a * b * c
    return (a**2.5 + b**2.5 + c**2.5) * volume ** (-2.5 / 3) + (volume - 1) ** 2 + a * b + b * c + a * c


def even_in_singular_values(a):
    return np.sum(np.cosh(sl.svdvals(a)))


def generalised_levels(a):
    return np.sum(np.log(sl.eigvalsh(MASS, a)) ** 2)


def logarithm(a):
    w, v = la.eigh(a)
    return reading((v * np.log(w)) @ v.conj().T)


def whitened(a):
    w, v = la.eigh(a)
    order = np.argsort(w)[::-1]
    half = v[:, order] / w[order] ** 0.25
    return reading(DATA @ (half @ half.T) @ (v @ la.inv(np.diag(w)) @ v.T))


def density_matrix(a):
    w, v = sl.eigh(a)
    p = np.exp(-a[2, 2] * (w - w.min()))
    return reading(np.einsum("ij,j,kj->ik", v, p / p.sum(), v)) + p @ np.diag(v.T @ MASS @ v) / p.sum()


def likelihood(a):
    w, v = la.eigh(a)
    return np.sum((DATA @ v) ** 2 / w + np.log(w))


def propagated(a):
    w, v = la.eigh(a)
    amplitudes = v.conj().T @ DATA[0]
    return reading(v @ (np.exp(-1j * w) * amplitudes)) + np.abs(amplitudes) ** 2 @ np.exp(w)


def outer_products(a):
    w, v = la.eigh(a)
    total = np.eye(3)
    for k in range(3):
        total += a[2, 2] * math.log(w[k]) * np.outer(v[:, k], v[:, k])
    return reading(total)


def sum_over_modes(a):
    w, v = la.eigh(a)
    total = 0.0
    for value, vector in zip(w, v.T):
        total += (vector @ DATA[0]) ** 2 / value
    return total


def clipped_in_place(a):
    w, v = la.eigh(a)
    w[w > 1.7] = 1.7
    return reading(la.multi_dot([v, np.diag(np.log(w)), la.inv(v)]))


def projected(a):
    w, v = la.eigh(a)
    low = w < 1.7
    return reading(v[:, :2] @ v[:, :2].T + v[:, low] @ np.diag(w[low] ** 2) @ v[:, low].T)


def stacked(a):
    w, v = la.eigh(a)
    return reading((v * np.log(w)[..., None, :]) @ v.mT + v @ (np.sqrt(w)[..., None] * np.eye(3)) @ v.mT)


def generalised(a):
    w, v = sl.eigh(MASS, a)
    return reading((v * np.sqrt(w)) @ v.T)


def corotational(f):
    u, _, vt = la.svd(f)
    signs = np.eye(3)
    signs[2, 2] = la.det(u) * la.det(vt)
    rotation = u @ signs @ vt
    return np.sum((f - rotation) ** 2) + reading(rotation)


def kabsch(f):
    u, _, vt = sl.svd(f)
    rotation = vt.T @ u.T
    if la.det(rotation) < 0:
        vt[-1, :] *= -1
        rotation = vt.T @ u.T
    return reading(rotation)


def ridge(a):
    u, s, vt = la.svd(a, full_matrices=False)
    return reading((u * (s / (s * s + 0.5))) @ vt)


def thresholded(a):
    u, s, vt = la.svd(a)
    return reading(u[:, : len(s)] @ np.diag(np.maximum(s - 0.4, 0)) @ vt[: len(s)])


def truncated_inverse(a):
    return reading(la.pinv(a, 0.3))


def top_state_and_free_energy(a):
    w, v = la.eigh(a)
    return reading(v[:, np.argsort(-w)][:, 0] ** 2) + np.sum(np.exp(w))


PAIRS = [la.cholesky(MASS) @ matrix @ la.cholesky(MASS).T for matrix in SYMMETRIC]
CASES = [
    (free_energy, SYMMETRIC + HERMITIAN, ["hvp"]),
    (free_energy, SYMMETRIC, ["hessian", "grad of grad", "grad of jvp"]),
    (hencky, SYMMETRIC, ["grad of grad"]),
    (ogden, DEFORMED, ["hessian", "grad of grad"]),
    (even_in_singular_values, DEFICIENT, ["hvp", "grad of grad"]),
    (generalised_levels, PAIRS, ["hvp"]),
    (logarithm, SYMMETRIC, ["forward", "hessian", "grad of grad"]),
    (logarithm, HERMITIAN, ["hvp"]),
    (whitened, SYMMETRIC, ["reverse"]),
    (density_matrix, SYMMETRIC, ["reverse"]),
    (likelihood, SYMMETRIC, ["reverse"]),
    (propagated, SYMMETRIC + HERMITIAN, ["reverse"]),
    (outer_products, SYMMETRIC, ["reverse"]),
    (sum_over_modes, SYMMETRIC, ["forward"]),
    (clipped_in_place, SYMMETRIC, ["reverse"]),
    (projected, SYMMETRIC[1:], ["reverse"]),
    (stacked, [np.stack(SYMMETRIC)], ["reverse"]),
    (generalised, PAIRS, ["reverse"]),
    (corotational, DEFORMED + INVERTED, ["hvp"]),
    (kabsch, DEFORMED + INVERTED, ["reverse"]),
    (ridge, DEFORMED + DEFICIENT, ["hvp"]),
    (ridge, [matrix @ UNITARY for matrix in HERMITIAN], ["forward"]),
    (thresholded, DEFORMED + DEFICIENT, ["reverse"]),
    (truncated_inverse, [np.diag([2.0, 2.0, 0.1]), np.diag([2.0, 1.0, 0.0])], ["hvp"]),
    (top_state_and_free_energy, SYMMETRIC[1:], ["reverse", "forward"]),
]


@pytest.mark.parametrize(
    ("f", "points", "mode"),
    [pytest.param(f, points, mode, id=f"{f.__name__}-{mode}") for f, points, modes in CASES for mode in modes],
)
def test_smooth_functions_have_their_true_derivatives(f, points, mode):
    check(f, points, mode)


@pytest.mark.parametrize(("f", "mode"), [(logarithm, "reverse"), (hencky, "hvp")])
def test_single_precision(f, mode):
    check(f, [matrix.astype(np.float32) for matrix in SYMMETRIC], mode, tolerance=2e-4)


@pytest.mark.parametrize(("f", "mode"), [(logarithm, "reverse"), (free_energy, "hvp")])
def test_without_optimisation(f, mode):
    check(f, SYMMETRIC, mode, pipeline="O0")


def test_the_value_is_the_plain_one():
    both = stadt.value_and_grad(kabsch, **NUMPY)
    assert [both(a)[0] for a in DEFORMED + INVERTED] == [kabsch(a) for a in DEFORMED + INVERTED]


def test_a_stiffness_is_linear_in_its_direction():
    hvp, d, e = stadt.hvp(free_energy, **NUMPY), direction(TIES[1], 1), direction(TIES[1], 2)
    found = stadt.grad(lambda d: dot(hvp(TIES[1], d), e), **NUMPY)(d)
    np.testing.assert_allclose(found, hvp(TIES[1], e), atol=1e-12)


def _logarithms(w):
    return np.array([math.log(value) for value in w])


def scaled_out_of_sight(a):
    w, v = la.eigh(a)
    return ((v * _logarithms(w)) @ v.T)[0, 1]


def scaled_by_another_call(a):
    v = la.eigh(a).eigenvectors
    return ((v * np.log(la.eigvalsh(a))) @ v.T)[0, 1]


def sqrtm(a):
    w, v = la.eigh(a)
    return (v * np.sqrt(w)) @ v.T


def half_of_a_tie(a):
    v = la.eigh(a).eigenvectors[:, :1]
    return reading(v @ v.T)


def weighted_unevenly(a):
    w, v = la.eigh(a)
    return reading((v * np.log(w) * np.array([1, 2, 3])) @ v.T)


@pytest.mark.parametrize("f", [scaled_out_of_sight, scaled_by_another_call, weighted_unevenly])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_no_term_is_lost_in_silence(f, mode):
    check(f, SYMMETRIC[-1:], mode)
    for a in (np.diag([1.0, 1.0, 3.0]), TURN @ np.diag([1, 1 + 1e-12, 2]) @ TURN.T):
        with pytest.raises(stadt.StadtError, match="no derivative"):
            derivative(f, mode)(a, direction(a, 1), None)


@pytest.mark.parametrize(
    ("f", "a", "mode"),
    [
        (lambda a: la.eigvalsh(a)[0], TIES[1], "hvp"),
        (lambda a: la.eigvalsh(a)[0], TIES[1], "grad of grad"),
        (half_of_a_tie, TIES[1], "reverse"),
        (half_of_a_tie, TIES[1], "forward"),
        (free_energy, TIES[1], "jvp of jvp"),
        (lambda a: np.sum(np.exp(la.eigvals(a))).real, TIES[0], "grad of grad"),
        (lambda a: stadt.grad(hencky)(a)[1, 0], TIES[1], "hvp"),
        (lambda a: stadt.grad(lambda b: sqrtm(b)[0, 1])(a)[1, 0], TIES[1], "hvp"),
    ],
)
def test_kinks_and_orders_with_no_rule_are_refused(f, a, mode):
    with pytest.raises(stadt.StadtError, match=r"no (second )?derivative"):
        derivative(f, mode)(a, direction(a, 1), direction(a, 2))
