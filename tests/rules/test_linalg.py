"""Linear algebra where samples do not reach: singular and tied matrices, dtypes, errors and aliasing."""

import numpy as np
import pytest
import scipy.linalg as sl
from checking import CONFIGURATIONS, check, check_program, normal, program, programs, score
from numpy import linalg as la

import stadt

ONE = {"configurations": CONFIGURATIONS[:1]}
ROTATION = la.qr(normal(4, 4))[0]
TIED = ROTATION @ np.diag([1.0, 1.0, 2.0, 4.0]) @ ROTATION.T
WEIGHTS = normal(4, 4, seed=3)
GENERAL = normal(3, 3, seed=1) + 4 * np.eye(3)


@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize("unit", [1.0, 1 + 0.5j])
def test_determinant_of_a_singular_matrix(rank, unit):
    singular = unit * normal(3, rank) @ normal(rank, 3, seed=1)
    check(lambda a: score(la.det(a)), np.stack([singular, unit * GENERAL / 4]), **ONE)


def test_third_derivative_of_a_determinant():
    def third(a):
        return stadt.grad(stadt.grad(stadt.grad(lambda t: la.det(a + t * GENERAL))))(0.0)

    np.testing.assert_allclose(third(np.eye(3)), 6 * la.det(GENERAL))
    with pytest.raises(stadt.StadtError, match="third derivative"):
        third(np.zeros((3, 3)))


@program(np.stack([np.ones((3, 3)), GENERAL]), **ONE)
def unused_log_determinant_of_a_singular_matrix(a):
    return la.slogdet(a).logabsdet[1]


@program(TIED, **ONE)
def values_with_ties_elsewhere(a):
    return la.eigh(a)[0][-1] * la.eigvalsh(a)[2] + la.svd(a)[1][0] * la.norm(a, 2)


@program(TIED, second_order=False, **ONE)
def vectors_with_ties_elsewhere(a):
    u, _, vh = la.svd(a)
    return score(la.eigh(a)[1][:, -1] ** 2) + score(u[:, 0] * vh[0])


@program(np.eye(3), second_order=False, **ONE)
def tied_values_from_a_call_that_also_gives_vectors(a):
    return np.sum(np.log(la.eigh(a)[0])) + np.sum(la.svd(a)[1])


@program(TIED, second_order=False, **ONE)
def symmetric_function_of_tied_values(a):
    return np.sum(np.exp(la.eigvalsh(a))) + la.norm(a, "nuc")


@program(np.eye(4), **ONE)
def whole_matrix_functions_at_ties(a):
    return np.sum(WEIGHTS * (sl.expm(a) + sl.sqrtm(a) + sl.polar(a)[0] + la.pinv(a)))


@program(normal(5, 2), **ONE)
def full_factorisation_whose_extra_columns_are_unused(a):
    u, s, vh = la.svd(a)
    return score(u[:, :2] @ vh) + score(s) + score(la.qr(a, "complete").Q[:, :2])


@program(normal(4, 2), normal(2, 3, seed=1), wrt=(0, 1), **ONE)
def pseudoinverse_of_constant_deficient_rank(left, right):
    return score(la.pinv(left @ right, 1e-10)) + score(la.lstsq(left @ right, np.arange(4.0), 1e-10)[0])


@program(normal(3), **ONE)
def integer_matrix_with_a_differentiated_right_side(b):
    a = np.array([[2, 1, 0], [1, 3, 1], [0, 1, 4]])
    return score([la.solve(a, b), sl.solve(a, b), la.lstsq(a, b)[0], la.solve([[2, 1], [0, b[0]]], [1, b[1]])])


@program(GENERAL * (1 + 0.2j), normal(3, 2), wrt=(0, 1), **ONE)
def factor_then_solve(a, b):
    both = sl.lu_factor(a[::-1])
    hermitian = [sl.cho_solve(sl.cho_factor(a, lower), b) for lower in (True, False)]
    return score([sl.lu_solve(both, b, trans) for trans in (0, 1, 2)]) + score(hermitian)


@program(np.eye(70) + normal(70, 70) / 50, **ONE)
def cholesky_large_enough_for_blocks(a):
    return score(la.cholesky(a))


@program(normal(2, 2), 0.7, wrt=(0, 1), **ONE)
def riccati_weights(root, r):
    a, b, q = np.array([[1.0, 0.1], [0.0, 1.0]]), np.array([[0.0], [0.1]]), root @ root.T + np.eye(2)
    return 0.01 * (np.trace(sl.solve_discrete_are(a, b, q, r)) + np.sum(sl.solve_continuous_are(a, b, q, r)))


@program(GENERAL, **ONE)
def rules_with_branches_inside_a_loop(a):
    for k in range(3):
        if a[0, 0] > 0:
            a = a + 0.01 * la.det(a) * la.matrix_power(la.pinv(a), k) / la.norm(a, 1)
    return score(a)


if np.lib.NumpyVersion(np.__version__) < "2.5.0":  # which has none

    @program(normal(2, 2), normal(3, seed=1), wrt=(0, 1), **ONE)
    def planar_cross_products(a, b):
        return score([np.cross(a[0], a[1]), np.cross(a, b[:2]), np.cross(a, b, axisc=0)])


@program(normal(3, 3), **ONE)
def einsum_diagonal_is_a_writable_view(a):
    b = a * 2
    np.einsum("ii->i", b)[:] *= a[0]
    return score(b)


@program(normal(2, 3), **ONE)
def einsum_with_labels_made_at_run_time(a):
    total = 0.0
    for axis in range(2):
        total += score(np.einsum(a, [0, 1], a, [0, 1], [axis])) + score(np.einsum(f"ij->{'ij'[axis]}", a))
    return total


@program(normal(20, 30), normal(1, 30, 9), wrt=(0, 1), **ONE)
def einsum_large_enough_for_blas(a, b):
    return score(np.einsum("ij,ijk,ij->ki", a, b, a, optimize=True) / 30)


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.parametrize("function", programs(globals()), ids=lambda function: function.__name__)
def test_program(function):
    check_program(function)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: np.sum(la.eigvals(a).real ** 2), np.array([[2.0, 1.0], [0.0, 2.0]])),
        (lambda a: np.sum(la.svd(a)[0]), TIED),
        (lambda a: np.sum(la.svd(a)[0]), normal(5, 2)),
    ],
)
def test_an_undetermined_factor_never_gives_a_number(function, a):
    with pytest.raises(stadt.StadtError, match=r"no derivative|arbitrary"):
        stadt.grad(function)(a)
    with pytest.raises(stadt.StadtError, match="no derivative"):
        stadt.jvp(function, (a,), (normal(*a.shape, seed=5),))


@pytest.mark.parametrize(
    ("shape", "order"), [((3,), p) for p in (0.5, 1, 2, 2.0, 3, np.inf)] + [((2, 2), p) for p in ("fro", "nuc", 1, 2)]
)
def test_every_norm_is_flat_at_zero(shape, order):
    assert not stadt.grad(lambda x: la.norm(x, order))(np.zeros(shape)).any()


def test_a_projection_may_drop_the_tied_values():
    def projected(a):
        w, v = la.eigh(a - 1.5 * np.eye(4))
        return score((v * np.maximum(w, 0)) @ v.T)

    stadt.check_grad(projected, TIED)


def test_a_zero_singular_value_is_not_dropped_from_a_product():
    def rebuilt(a):
        u, s, vh = la.svd(a)
        return np.sum((u * s) @ vh)

    np.testing.assert_allclose(stadt.grad(rebuilt, backend="numpy")(np.diag([2.0, 0.0])), np.ones((2, 2)))


def test_qr_of_dependent_columns_is_refused():
    with pytest.raises(stadt.StadtError, match="dependent"):
        stadt.grad(lambda a: np.sum(la.qr(a).R))(np.outer([1.0, 2.0, 3.0], [1.0, 0.3]))


CALLS = {
    "solve": lambda a: la.solve(a, a[0]),
    "slogdet": la.slogdet,
    "eigh": la.eigh,
    "eig": la.eig,
    "svd": lambda a: la.svd(a[:2]),
    "qr": la.qr,
    "lstsq": lambda a: la.lstsq(a[:, :2], a[0]),
    "det, cholesky, power": lambda a: (la.det(a), la.cholesky(a), la.matrix_power(a, 0), la.pinv(a)),
    "norms": lambda a: (la.norm(a[0], 3), la.norm(a, "nuc", keepdims=True), la.vector_norm(a), la.cond(a, 1)),
    "products": lambda a: (np.einsum("ii", a), np.einsum("i,i", a[0], [1, 2, 3]), np.kron(a, 2.0), np.vecdot(a, a)),
    "scipy scalars": lambda a: (sl.det(a), sl.norm(a), sl.norm(a[0]), sl.norm(a, 1), sl.norm(a, "fro")),
    "scipy factors": lambda a: (sl.lu(a), sl.qr(a), sl.eigh(a, driver="evd"), sl.cho_factor(a)[0], sl.eigvals(a)),
    "scipy others": lambda a: (sl.expm(a / 4), sl.block_diag(a, 1), sl.lstsq(a[:, :2], a[0]), sl.solve(a, a)),
}


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple):
        for part, wanted in zip(got, expected, strict=True):
            assert_same(part, wanted)
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, int])
def test_results_have_the_librarys_classes_and_dtypes(name, dtype):
    function, a = CALLS[name], GENERAL.astype(dtype)
    got, _ = stadt.jvp(lambda t, a: (t, function(a)), (1.0, a), (1.0, None if dtype is int else a))
    assert_same(got[1], function(a))


@pytest.mark.parametrize("name", CALLS)
def test_single_precision_gradients(name):
    function = CALLS[name]
    gradient = stadt.grad(lambda a: score(function(a)))
    single = gradient(GENERAL.astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, gradient(GENERAL), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["solve", "det", "slogdet", "eigh", "svd", "qr", "pinv", "cholesky"])
def test_empty_batches(name):
    function = (lambda a: la.solve(a, a)) if name == "solve" else getattr(la, name)
    assert stadt.grad(lambda a: score(function(a)))(np.zeros((0, 2, 2))).shape == (0, 2, 2)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: la.cholesky(-a), la.LinAlgError),
        (lambda a: la.eigh(a[:2])[0], la.LinAlgError),
        (lambda a: la.norm(a, 3), ValueError),
        (lambda a: np.einsum("ij,j->k", a, a[0]), ValueError),
        (lambda a: np.cross(a[0], a[0, :1]), ValueError),
        (lambda a: sl.det(a * np.inf), ValueError),
    ],
)
def test_errors_are_the_librarys(function, error):
    with pytest.raises(error) as caught:
        stadt.grad(lambda a: np.sum(function(a)))(GENERAL)
    assert not isinstance(caught.value, stadt.StadtError)
