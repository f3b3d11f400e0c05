"""Generated kernels against NumPy. On the stand-in, each is compiled by NVRTC and then run on the CPU as C++."""

import numpy as np
import pytest
from checking import load_module, normal
from gpu_checking import assert_same, check_on_gpu
from random_arrays import Writer, arguments

import stadt
from stadt.tree import f32, to_cpu, to_gpu

GRID, ROW = normal(19, 23), normal(23, seed=1)


def chain(x, w):
    return np.sum(np.tanh(x * w + 1) ** 2 * np.exp(-np.abs(x)) / np.sqrt(1 + w * w))


def library(x, w):
    return np.mean(np.arctan2(x, w) + np.hypot(x, w) * np.log1p(x * x) + np.abs(x) ** w + x % 0.7 - np.floor(3 * x) * x)


def softmax_of_rows(x, w):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return np.sum(w * e / e.sum(axis=1, keepdims=True))


def sums_both_ways(x, w):
    y = np.sin(x * w)
    return np.sum(y.sum(0) ** 2) + np.sum(y.mean(1) ** 3) + y.sum() * np.linalg.norm(y)


def middle_axis(x, w):
    cube = np.cos(x[:, :, None] * w[:5])
    return np.sum(cube.sum(1) ** 2) + np.sum(cube.min(axis=(0, 2)) * w) + np.sum(np.prod(1 + 0.1 * cube, 2))


def stencil(x, w):
    u = x.copy()
    for _ in range(3):
        u[1:-1, 1:-1] += 0.1 * w[0] * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return np.sum(u * u)


def overlapping_slices(x, w):
    u = np.sin(x)
    u[1:] += u[:-1] * w
    u[:, ::-1] = u * u
    u[::2, 3] -= np.roll(u, 2, 0)[::2, 4]
    return np.sum(u.T[2:] * x.T[:-2])


def masks_and_ties(x, w):
    y = np.where((x > 0) & (w < 1), np.log(x), np.maximum(np.round(x), 0) * x)
    return np.sum(y * y) + np.max(x - x + w) + np.sum(x * (x > w).any(0))


def single_elements(x, w):
    u = x * w
    corner = u[0, 0]
    u[0, 0] = corner * u[-1, -1]
    u *= corner
    return np.sum(u * u) + corner


def views_across_a_product(x, w):
    u = np.cos(x) * w
    inner = u[1:, ::2].T
    inner *= 2
    return np.sum(np.tanh(inner @ x[1:] + w))


def joined(x, w):
    return np.sum(np.concatenate([x * w, np.sin(x[:3])]) ** 2 * w)


PROGRAMS = [
    chain, library, softmax_of_rows, sums_both_ways, middle_axis, stencil, overlapping_slices, masks_and_ties,
    single_elements, views_across_a_product, joined,
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:invalid value encountered in log")
@pytest.mark.parametrize(("function", "convert"), [*((f, tuple) for f in PROGRAMS), *((f, f32) for f in PROGRAMS[:4])])
def test_fused_code_agrees_with_numpy(cupy, function, convert):
    args = convert((GRID, ROW))
    assert "__global__" in stadt.source(function, *to_gpu(args), wrt=(0, 1), stage="cuda")
    check_on_gpu(function, *args, wrt=(0, 1))


@pytest.mark.parametrize("function", [chain, stencil])
def test_second_order(cupy, function):
    check_on_gpu(function, GRID, ROW, wrt=(0, 1), modes=["forward over reverse"])


@pytest.mark.parametrize("seed", [0, 1])
def test_random_programs(cupy, seed, tmp_path):
    program = load_module(tmp_path, Writer(seed).text(), f"on_gpu_{seed}").program
    check_on_gpu(program, *arguments(seed, (18, 21), np.array), wrt=(0, 1, 2), modes=["reverse"])


@pytest.mark.parametrize("shape", [(700, 400), (3, 9000), (9000, 3), (0, 4), (2, 2)])
def test_reductions_of_any_size(cupy, shape):
    def f(x, w):
        y = np.sin(x * w)
        return np.sum(y.sum(1) ** 2) + np.sum(np.cos(y))

    check_on_gpu(f, normal(*shape), normal(shape[1]), wrt=(0, 1), modes=["reverse"])


def test_one_function_takes_every_layout_and_overlap(cupy):
    def f(w, target, source):
        target[1:] += w * np.sin(source[:-1])
        return np.sum(target * source)

    on_gpu, on_host = stadt.value_and_grad(f), stadt.value_and_grad(f, backend="numpy")
    for views in [
        lambda a: (a[:9], a[9:18]),
        lambda a: (a[:9, :9].T, a[9:18, 17::-2]),
        lambda a: (a[:9], a[:9]),
        lambda a: (a[1:10], a[:9]),
    ]:
        ours, theirs = to_gpu(GRID), GRID.copy()
        assert_same([on_gpu(0.3, *views(ours)), ours], [on_host(0.3, *views(theirs)), theirs], 1e-12)


def test_a_nan_reaches_a_maximum(cupy):
    x = GRID.copy()
    x[3, 4] = np.nan
    found = to_cpu(stadt.vjp(lambda x: (np.max(2 * x), np.max(3 * x, axis=1)), to_gpu(x))[0])
    assert np.isnan(found[0])
    assert np.flatnonzero(np.isnan(found[1])).tolist() == [3]


def test_a_mismatch_of_shapes_is_raised_before_anything_is_written(cupy):
    def f(x, out, other):
        out += np.sin(x) * other
        return np.sum(out * out)

    out = cupy.zeros(23)
    with pytest.raises(ValueError, match="broadcast"):
        stadt.grad(f)(to_gpu(ROW), out, cupy.ones(5))
    assert not to_cpu(out).any()


@pytest.mark.parametrize(("function", "most"), [(chain, 6), (stencil, 30)])
def test_few_launches_and_no_waiting(stand_in, function, most):
    gradient, args = stadt.grad(function), to_gpu((GRID, ROW))
    stand_in.events.clear()
    gradient(*args)
    assert 0 < stand_in.events.count("launch") <= len(stand_in.events) <= most
    assert not {"download", "upload", "wait"} & set(stand_in.events)


def test_new_sizes_use_the_same_kernels(stand_in, monkeypatch):
    gradient = stadt.grad(softmax_of_rows)
    gradient(*to_gpu((GRID, ROW)))
    monkeypatch.setattr(stand_in.RawKernel, "__init__", None)
    args = normal(40, 7), normal(7)
    assert assert_same(gradient(*to_gpu(args)), gradient(*args), 1e-12)


def test_the_numpy_back_end_generates_no_kernel(stand_in):
    check_on_gpu(chain, GRID, ROW, backend="numpy")
    assert "launch" not in stand_in.events


def test_names_and_files_that_are_not_c(cupy, tmp_path):
    text = "import numpy as np\ndef f(double, größe):\n  thread = np.exp(double)\n  return np.sum(thread * größe)\n"
    check_on_gpu(load_module(tmp_path, text, "a b\né\\").f, ROW, ROW, wrt=(0, 1), modes=["reverse"])
