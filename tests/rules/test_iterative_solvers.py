"""Iterative solvers against differences of the dense solution, from starts that leave them nothing to do."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import linalg

import stadt

P = np.array([0.7, 1.3])
DIRECTION = np.array([1.0, -0.4])
TABLE = np.random.default_rng(0).normal(size=(2, 160, 160))


def slope(function, step=1e-5):
    return (function(P + step * DIRECTION) - function(P - step * DIRECTION)) / (2 * step)


def reverse(function, *args):
    return stadt.grad(function, backend="numpy")(P, *args) @ DIRECTION


def forward(function, *args):
    return stadt.jvp(function, (P, *args), (DIRECTION, *[None] * len(args)), backend="numpy")[1]


def rod(p, n, drift=0.0):
    return sp.diags_array(
        [-(1 + drift), 2 + p[0] * np.linspace(1, 2, n), -1.0], offsets=[-1, 0, 1], shape=(n, n)
    ).tocsr()


def load(p, n):
    return np.sin(p[1] * np.arange(n) / n) + 1


def energy(x):
    return np.real(np.vdot(x, x * np.linspace(1, 2, len(x))))


def dense_solution(p, n, drift):
    return np.linalg.solve(rod(p, n, drift).toarray(), load(p, n))


def from_a_start(p, solver, start, drift):
    options = {} if solver is linalg.minres else {"atol": 0.0}
    return energy(solver(rod(p, len(start), drift), load(p, len(start)), x0=start, **options)[0])


@pytest.mark.parametrize("name", "cg minres cgs bicg bicgstab gmres lgmres gcrotmk qmr tfqmr".split())
def test_a_start_at_the_solution(name):
    drift = 0.0 if name in ("cg", "minres") else 0.3
    for n in (6, 130):
        got = reverse(from_a_start, getattr(linalg, name), dense_solution(P, n, drift), drift)
        assert got == pytest.approx(slope(lambda p, n=n: energy(dense_solution(p, n, drift))), rel=1e-7)


def test_a_zero_right_side_at_second_order():
    def program(p):
        return np.sum(linalg.cg(np.diag(p), np.ones(2) * (p[1] - P[1]))[0])

    product = stadt.hvp(program, backend="numpy")(P, np.array([0.0, 1.0]))
    np.testing.assert_allclose(product, [-1 / P[0] ** 2, -2 / P[1] ** 2], rtol=1e-12)


def test_a_complex_operator_that_closes_over_a_loop_variable():
    def program(p):
        u = np.linspace(0, 1, 120) + 0j
        for dt in (0.1, 1.0):
            step = linalg.LinearOperator((120, 120), lambda v: v + 1j * dt * p[0] * np.roll(v, 1), dtype=complex)
            u = linalg.gmres(step, u * p[1], x0=u, rtol=1e-13)[0]
        return energy(u + 1)

    assert reverse(program) == pytest.approx(slope(program), rel=1e-7)


def test_a_preconditioner_and_a_callback():
    def program(p, iterates):
        matrix = rod(p, 130, 0.3).tocsc()
        incomplete = linalg.LinearOperator(matrix.shape, linalg.spilu(matrix).solve, dtype=float)
        return energy(
            linalg.lgmres(matrix, load(p, 130), M=incomplete, rtol=1e-12, atol=0.0, callback=iterates.append)[0]
        )

    plain, differentiated = [], []
    program(P, plain)
    assert forward(program, differentiated) == pytest.approx(slope(lambda p: program(p, [])), rel=1e-7)
    assert len(differentiated) == len(plain) > 0


def test_a_singular_system_keeps_the_mean_of_its_start():
    def ring(p, n):
        differences = (np.roll(np.eye(n), 1, 1) - np.eye(n)) * load(p, n)[:, None]
        return differences.T @ differences, np.cos(2 * np.pi * np.arange(n) / n) * p[0] / n

    def program(p, n):
        return energy(linalg.cg(*ring(p, n), x0=np.full(n, p[1]), rtol=1e-9)[0])

    for n in (7, 110):
        expected = slope(lambda p, n=n: energy(np.linalg.lstsq(*ring(p, n), 1e-10)[0] + p[1]))
        assert reverse(program, n) == pytest.approx(expected, rel=1e-6)


def test_a_search_that_is_cut_short_is_the_sum_of_its_steps():
    def program(p, solver):
        return energy(solver(rod(p, 40).toarray() - 2.5 * np.eye(40), load(p, 40), maxiter=1)[0])

    assert reverse(program, linalg.cg) == pytest.approx(slope(lambda p: program(p, linalg.cg)), rel=1e-7)
    with pytest.raises(stadt.StadtError, match="before it converged"):
        reverse(program, linalg.gmres)


def fitted(p, solver, shape, damping):
    matrix = TABLE[0, : shape[0], : shape[1]] + p[0] * TABLE[1, : shape[0], : shape[1]]
    report = solver(matrix, load(p, shape[0]), damping * p[1], 1e-14, 1e-14, x0=load(p, shape[1]))
    return energy(report[0]) + (report[3] if shape[0] > shape[1] else 0.0)


@pytest.mark.parametrize(
    ("solver", "shape", "damping"),
    [(linalg.lsqr, (9, 4), 0.0), (linalg.lsqr, (4, 9), 0.0), (linalg.lsmr, (9, 4), 1.0), (linalg.lsqr, (40, 160), 0.0)],
)
def test_least_squares(solver, shape, damping):
    expected = slope(lambda p: fitted(p, solver, shape, damping))
    assert reverse(fitted, solver, shape, damping) == pytest.approx(expected, rel=1e-6)


def condition_number(p):
    return linalg.lsqr(np.diag(p), np.ones(2))[6]


def last_iterate(p):
    kept = np.zeros(2)
    linalg.cg(np.diag(p), np.ones(2), callback=lambda x: np.copyto(kept, x))
    return kept[0]


@pytest.mark.parametrize("mode", [reverse, forward])
@pytest.mark.parametrize(("program", "cause"), [(condition_number, "acond"), (last_iterate, "kept while a solver")])
def test_the_steps_are_not_constants(program, cause, mode):
    with pytest.raises(stadt.StadtError, match=f"test_iterative_solvers.py.*{cause}"):
        mode(program)


def test_eigenpairs_from_a_start_at_the_solution():
    start = np.linalg.eigh(rod(P, 30).toarray())[1][:, :2]

    def lowest(p, solver):
        values, vectors = solver(rod(p, 30) + sp.diags_array(load(p, 30) - load(P, 30)))
        return values[0] + vectors[3, 1] ** 2

    expected = slope(lambda p: lowest(p, lambda matrix: np.linalg.eigh(matrix.toarray())))
    for solver in (lambda m: linalg.lobpcg(m, start, largest=False), lambda m: linalg.eigsh(m, 2, which="SA")):
        assert reverse(lowest, solver) == pytest.approx(expected, rel=1e-6)


def test_singular_triplets():
    def truncated(p):
        u, s, vh = linalg.svds(TABLE[0, :9, :6] + p[0] * TABLE[1, :9, :6], 2, v0=np.ones(6))
        return ((u * s) @ vh)[1, 2]

    assert reverse(truncated) == pytest.approx(slope(truncated), rel=1e-6)


def test_an_exponential_whose_series_ends_early():
    matrix, vector = TABLE[0, :5, :5], TABLE[1, 0, :5]
    assert reverse(lambda p: linalg.expm_multiply(matrix * (p[0] - P[0]), vector)[1]) == pytest.approx(
        matrix[1] @ vector
    )
    at_rest = reverse(lambda p: linalg.expm_multiply(matrix, vector * (p[0] - P[0]), 0, 2, 3)[2, 1])
    assert at_rest == pytest.approx(scipy.linalg.expm(2 * matrix)[1] @ vector, rel=1e-10)
