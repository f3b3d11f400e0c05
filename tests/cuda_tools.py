"""Compiles CUDA source with NVRTC, which needs no GPU, and runs it on the CPU as C++."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile

COMPILER = shutil.which("c++")
_NVRTC = []  # CuPy's bindings, which are taken before a stand-in replaces it
# stadt's kernels have no barriers, so one thread may run after another. They run last to first, to show up any
# that depends on the order.
_HARNESS = """
{mathematics}
#define __global__
#define __device__ static inline
static struct {{ unsigned x; }} threadIdx, blockIdx, blockDim, gridDim;
static inline double __longlong_as_double(long long bits) {{ double x; __builtin_memcpy(&x, &bits, 8); return x; }}
{source}
extern "C" void choose(unsigned blocks, unsigned threads) {{ gridDim.x = blocks; blockDim.x = threads; }}
template <class... A> struct Launch {{
    template <void (*kernel)(A...)> static void run(A... args) {{
        for (blockIdx.x = gridDim.x; blockIdx.x--;) for (threadIdx.x = blockDim.x; threadIdx.x--;) kernel(args...);
    }}
}};
template <class... A> Launch<A...> launch_of(void (*)(A...));
{launchers}
"""
_LAUNCHER = 'extern "C" {{ void *run_{0} = (void *)&decltype(launch_of({0}))::run<{0}>; }}'
_OF_ONE = """
    fabs sqrt floor ceil trunc rint cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan
    asinh acosh atanh erf erfc
"""
_MATHEMATICS = "\n".join(  # reading math.h would take most of the compiler's time
    f'extern "C" {kind} {name}{suffix}({", ".join([kind] * count)});'
    for count, names in ((1, _OF_ONE), (2, "copysign hypot fmod atan2 pow"))
    for name in names.split()
    for kind, suffix in (("double", ""), ("float", "f"))
)


def load_nvrtc():
    from cupy_backends.cuda.libs import nvrtc

    _NVRTC[:] = [nvrtc]


@functools.cache
def compile_with_nvrtc(source, options=()):
    """The machine code for an H100. Any warning is a failure."""
    [nvrtc] = _NVRTC
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", *options])
    except nvrtc.NVRTCError:
        pass
    try:
        log = nvrtc.getProgramLog(program)
        assert not log.strip("\0\n "), f"{log}\n{source}"
        return nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def _library(source):
    launchers = "\n".join(map(_LAUNCHER.format, re.findall(r"__global__ void (\w+)", source)))
    text = _HARNESS.format(mathematics=_MATHEMATICS, source=source, launchers=launchers)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "kernel.so")
        command = [COMPILER, "-x", "c++", "-", "-shared", "-fPIC", "-ffp-contract=off", "-o", path]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, f"{done.stderr}\n{source}"
        return ctypes.CDLL(path)


def run_on_cpu(source, name, options, blocks, threads, arguments):
    assert compile_with_nvrtc(source, options)
    library = _library(source)
    library.choose(blocks, threads)
    ctypes.CFUNCTYPE(None, *map(type, arguments))(ctypes.c_void_p.in_dll(library, f"run_{name}").value)(*arguments)
