"""Signals, forks, deep recursion and systems without native code, each in a process of its own."""

import sys
import textwrap

import pytest
from checking import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need fork, signals and prctl")

MODEL = """
import ctypes, gc, multiprocessing, os, signal, sys, threading, time
import numpy as np

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(300)
X = np.arange(100.0)

def cubes(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 3
    return total

def squares(x):
    total = 0.0
    for v in x:
        total += v * v
    return total

def refusal(compute):
    try:
        compute()
    except stadt.StadtError as error:
        return str(error)
    raise AssertionError("it was not refused")

def in_a_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0
"""
WITHOUT_LLVMLITE = 'sys.modules["llvmlite"] = None'
WITHOUT_ITS_LIBRARY = 'import llvmlite.utils; llvmlite.utils.get_library_name = lambda: "missing.so"'
DENY_EXECUTABLE_MEMORY = """
if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))):  # PR_SET_MDWE, from Linux 6.3
    sys.exit(print("unsupported"))
"""


@pytest.fixture
def run(tmp_path):
    def run(*parts):
        (tmp_path / "script.py").write_text("\n".join([MODEL, *map(textwrap.dedent, parts), "print('done')"]))
        if (last := run_python(tmp_path / "script.py", STADT_CACHE_DIR=str(tmp_path)).split()[-1]) == "unsupported":
            pytest.skip("this system cannot deny executable memory")
        assert last == "done"

    return run


def test_ctrl_c_inside_llvm(run):
    run("""
        import llvmlite.binding as llvm, stadt

        def interrupt():
            countdown[0] -= 1
            if countdown[0] == 0:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.02)

        countdown, interruptions = [0], 0
        stadt.grad(squares)(X)
        llvm.ffi.register_lock_callback(lambda: None, interrupt)
        for calls in range(2, 24, 3):
            gradient = stadt.grad(lambda x: calls * cubes(x[:40]), pipeline=["inline"] + ["dce"] * calls)
            sys.modules["stadt.backends.llvm.jit"]._tools().identity += "!"  # so that no cache answers
            try:
                countdown[0] = calls
                gradient(X)
            except KeyboardInterrupt:
                interruptions += 1
            countdown[0] = 0
            gc.collect()
            assert np.allclose(gradient(X)[:40], 3 * calls * X[:40] ** 2)
        assert interruptions > 4
    """)


def test_forks(run):
    run("""
        import stadt
        from stadt.backends.llvm import cache

        def settle(x):
            for _ in range(int(x[0]) + 2):
                x = x + 0.5 * x * x
            return np.sum(x)

        def linger(*args):
            began.set()
            time.sleep(0.3)

        def wait_once(cotangent):
            if threading.current_thread() is thread:
                linger()

        def fork_during(work, check):
            global thread
            began.clear()
            (thread := threading.Thread(target=work)).start()
            began.wait()
            assert in_a_child(check)
            thread.join()

        large, began = np.zeros(1 << 20), threading.Event()
        assert (stadt.grad(settle)(large) == 1).all()  # the kernels' threads have started
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all((found == 1).all() for found in pool.map(stadt.grad(settle), [large] * 2))
        cache.write = linger
        fork_during(lambda: stadt.grad(squares)(X), lambda: np.allclose(stadt.grad(cubes)(X), 3 * X**2))
        _, pullback = stadt.vjp(lambda x: stadt.hook(wait_once, x * x), 3.0, wrt=0)
        fork_during(lambda: pullback(5.0), lambda: pullback(1.0) == 6.0)
    """)


def test_deep_recursion_on_a_small_stack(run):
    run("""
        import stadt

        def balance(rate, months):
            return 1.0 if months == 0 else (1.0 + rate) * balance(rate, months - 1)

        def wide(rate, months, *rest):
            print(end="")  # so that it is not compiled as a loop
            return 1.0 if months == 0 else (1.0 + rate) * wide(rate, months - 1, *rest)

        def check():
            assert np.isclose(stadt.grad(balance)(0.0, 15_000), 15_000)
            assert np.isclose(stadt.jvp(balance, (0.0, 15_000), (1.0, None))[1], 15_000)
            assert np.isclose(stadt.vjp(balance, 0.0, 15_000, wrt=0)[1](1.0), 15_000)
            assert np.isclose(stadt.grad(stadt.grad(balance))(0.0, 500), 500 * 499)
            assert np.allclose(stadt.grad(cubes)(X), 3 * X**2)
            if sys.version_info < (3, 12):
                assert "too deep for the stack" in refusal(lambda: stadt.grad(wide)(0.0, 5000, *range(12)))

        from concurrent.futures import ThreadPoolExecutor

        sys.setrecursionlimit(15_100)
        threading.stack_size(1 << 18)
        ThreadPoolExecutor(1).submit(check).result()
        assert (sys.getrecursionlimit(), threading.stack_size()) == (15_100, 1 << 18)
    """)


@pytest.mark.parametrize(
    ("spoiling", "cause"),
    [
        (WITHOUT_LLVMLITE, "llvmlite cannot be loaded"),
        (WITHOUT_ITS_LIBRARY, "missing.so"),
        (DENY_EXECUTABLE_MEMORY, "no executable memory"),
    ],
    ids=["llvmlite", "library", "memory"],
)
def test_without_native_code(run, spoiling, cause):
    checks = f"""
        import stadt

        assert np.allclose(stadt.grad(cubes)(X), 3 * X**2)
        assert np.isclose(stadt.jvp(cubes, (X,), (X,))[1], 3 * cubes(X))
        message = refusal(lambda: stadt.grad(cubes, backend="native")(X))
        assert {cause!r} in message and "script.py:" in message
        report = stadt.explain(cubes, X)
        assert {cause!r} in report and "0 of 1 loop native, 0 refusals" in report
        assert "1 refusal" in stadt.explain(cubes, X, backend="native")
    """
    run(spoiling, checks)


def test_executable_memory_given_up_later(run):
    before = """
        import stadt

        gradient = stadt.grad(cubes)
        gradient(X)
    """
    after = """
        assert np.allclose(gradient(X), 3 * X**2) and np.allclose(gradient(X[::2]), 3 * X[::2] ** 2)
        assert np.allclose(stadt.grad(squares)(X), 2 * X)
    """
    run(before, DENY_EXECUTABLE_MEMORY, after)
