"""A stand-in for CuPy that computes with NumPy on the CPU. It exercises stadt's code, and is no test of a GPU.

It has only the names of the installed CuPy, and takes only the arguments that their signatures do. It also has
CuPy's differences from NumPy: no implicit conversions, 0-d arrays for numbers, views of single elements, index arrays
that wrap, no set winner among repeated writes, real atomic additions, and solvers that fail silently.
"""

import contextlib
import ctypes
import functools
import inspect
import operator
import sys
import types

import numpy as np
import scipy.special
from cuda_tools import run_on_cpu

events = []  # "download", "upload", "wait", "launch", and the name of each function called
_errors = ["ignore"]
_CREATORS = "zeros ones empty full eye identity tri arange linspace logspace hanning hamming indices".split()
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
_TAKING_NUMBERS = ("where", "isclose", "result_type", "shape", "ndim", "size", "iscomplexobj", "isrealobj")
_COUNTING = ("nonzero", "flatnonzero", "argwhere", "unique")


class Memory:
    def __init__(self, size):
        self.bytes = np.full(size + 16, 0xFF, np.uint8)  # NaN, for what is read before it is written
        self.ptr, self.size = self.bytes.ctypes.data, size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + operator.index(offset))


def _host(value):
    """An operand as NumPy takes it."""
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(map(_host, value))
    return value._host if isinstance(value, ndarray) else value


def _arrays_in(values):
    for value in values:
        yield from _arrays_in(value) if type(value) in (list, tuple) else [value] * isinstance(value, ndarray)


def _has_arrays(values):
    return bool(list(_arrays_in(values)))


def _device(result, given=()):
    """A result of NumPy's, as a view of one of the arrays `given` if it is one."""
    if isinstance(result, (tuple, list)):
        parts = [_device(part, given) for part in result]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    for array in _arrays_in(given) if isinstance(result, np.ndarray) else ():
        if result is array._host:
            return array
        if 0 <= (offset := result.ctypes.data - array.data.mem.ptr) < array.data.mem.size:
            view = ndarray(result.shape, result.dtype, MemoryPointer(array.data.mem, offset), result.strides)
            view.base = array if array.base is None else array.base
            return view
    dense = np.array(result, order="K")
    copy = ndarray(dense.shape, dense.dtype, MemoryPointer(Memory(dense.nbytes), 0), dense.strides)
    copy._host[...] = dense
    return copy


def _index(array, index):
    """With its arrays wrapped into range, and whether it has any."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for k, part in enumerate(parts):
        if isinstance(part, (np.ndarray, list)):
            events.append("upload")
        parts[k] = part._host if isinstance(part, ndarray) else np.asarray(part) if isinstance(part, list) else part
    is_fancy = any(isinstance(part, np.ndarray) for part in parts)
    return (*parts, *[...] * (not is_fancy and not any(part is ... for part in parts))), is_fancy


def _has_mask(index):
    return any(isinstance(part, np.ndarray) and part.dtype == bool for part in index)


class ndarray:
    __module__, __hash__, __array_priority__ = "cupy", None, 100
    __slots__ = ("__weakref__", "_host", "base", "data")

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        if np.dtype(dtype).char not in "?bhilqBHILQefdFD":
            raise ValueError(f"Unsupported dtype {dtype}")
        self.data, self.base = memptr or MemoryPointer(Memory(np.empty(shape, dtype).nbytes), 0), None
        self._host = np.ndarray(shape, dtype, self.data.mem.bytes, self.data.ptr - self.data.mem.ptr, strides)

    def get(self, stream=None, order="C"):
        events.append("download")
        return self._host.copy(order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self._host[...] = value._host if isinstance(value, ndarray) else value

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *inputs, **keywords):
        found = getattr(sys.modules["cupy"], function.__name__, None)
        found = found or getattr(sys.modules["cupyx.scipy.special"], function.__name__, None)
        if function.__name__ in ("greater", "greater_equal", "less", "less_equal", "equal", "not_equal"):
            inputs = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs]
        return NotImplemented if found is None else getattr(found, method)(*inputs, **keywords)

    def __array_function__(self, function, classes, args, keywords):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy"))
        found = getattr(module, function.__name__, function)
        return NotImplemented if found is function or np.ndarray in classes else found(*args, **keywords)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index):
        index, _ = _index(self, index)
        events.extend(["wait"] * _has_mask(index))
        return _device(self._host[index], [self])

    def __setitem__(self, index, value):
        index, is_fancy = _index(self, index)
        if not is_fancy:
            target = self._host[index]
            if not isinstance(value, ndarray):
                return _device(target, [self]).fill(value)
            if target.ctypes.data != value.data.ptr and np.shares_memory(target, value._host):
                raise RuntimeError("the result of a copy between overlapping arrays is undefined")
            target[...] = value._host
            return None
        value = value._host if isinstance(value, ndarray) else np.asarray(value)
        events.extend(["wait"] * (_has_mask(index) and value.ndim > 0))
        places = np.arange(self.size).reshape(self.shape)[index]
        value = value.reshape(value.shape[max(value.ndim - places.ndim, 0) :])
        self._host.flat[np.ravel(places)[::-1]] = np.broadcast_to(value, places.shape).ravel()[::-1]  # the first wins

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return repr(self.get())


def _operator(function, is_reflected=False, in_place=False):
    def method(self, *others):
        if any(getattr(other, "__array_ufunc__", 0) is None for other in others):
            return NotImplemented
        if any(isinstance(other, (list, tuple, str, type(None))) for other in others):
            raise TypeError(f"Unsupported type {type(others[0])}")
        operands = (*others, self) if is_reflected else (self, *others)
        return _run(function, operands, {"out": self} if in_place else {})

    return method


def _run(function, args, keywords):
    events.append(function.__name__)
    with np.errstate(all="ignore"):
        result = function(*map(_host, args), **{name: _host(value) for name, value in keywords.items()})
    return _device(result, [*args, *keywords.values()])


for _name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_host.{_name}")))
for _name in ("T", "mT", "real", "imag"):
    setattr(ndarray, _name, property(lambda self, name=_name: _device(getattr(self._host, name), [self])))
for _cls in (bool, int, float, complex):
    setattr(ndarray, f"__{_cls.__name__}__", lambda self, cls=_cls: cls(self.get()))
for _pair in """
    add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power matmul:matmul
    and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift rshift:right_shift
""".split():
    _name, _function = _pair.split(":")[0], getattr(np, _pair.split(":")[1])
    setattr(ndarray, f"__{_name}__", _operator(_function))
    setattr(ndarray, f"__r{_name}__", _operator(_function, is_reflected=True))
    setattr(ndarray, f"__i{_name}__", _operator(_function, in_place=True))
for _pair in """
    lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal neg:negative pos:positive abs:absolute
    invert:invert
""".split():
    setattr(ndarray, f"__{_pair.split(':')[0]}__", _operator(getattr(np, _pair.split(":")[1])))


class ufunc:
    __module__ = "cupy._core._kernel"

    def __init__(self, function, real):
        self._function, self._real, self.__name__ = function, real, f"cupy_{function.__name__}"

    def __call__(self, *args, **keywords):
        if any(isinstance(value, (list, tuple)) for value in args):
            raise TypeError("Unsupported type <class 'list'>")
        is_complex = any(np.iscomplexobj(_host(value)) for value in args)
        if is_complex and not any("D" in loop for loop in getattr(self._real, "types", "D")):
            raise TypeError(f"Wrong type of arguments for {self.__name__}")
        out = keywords.get("out")
        return _run(self._function, args, keywords | ({"out": out[0]} if type(out) is tuple else {}))

    def at(self, a, indices, b):
        if self._function not in (np.add, np.maximum, np.minimum) or a.dtype.char not in "ilLIfd":
            raise TypeError(f"{self.__name__}.at does not support {a.dtype}")
        b = b._host if isinstance(b, ndarray) else b
        with np.errstate(all="ignore"):
            self._function.at(a._host, _index(a, indices)[0], np.asarray(b).astype(a.dtype))

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        if self._function not in (np.add, np.multiply):
            raise NotImplementedError(f"`{self.__name__}.reduce` is not supported yet")
        return _run(self._function.reduce, [array, axis, dtype, out, keepdims], {})


def _converted(function, args, keywords):
    first = args[0]
    if not _has_arrays([first]):
        events.extend(["upload"] * bool(np.ndim(first)))
        return _device(function(np.array(first), *args[1:], **keywords))
    if not isinstance(first, ndarray) and not all(_has_arrays([part]) for part in first):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")
    return _run(function, args, keywords)


def _solved(function, args, keywords):
    if function is np.linalg.solve and args[1].ndim > 1 and args[0].shape[:-1] != args[1].shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K) for multidimensional b")
    events.extend(["wait"] * (_errors[-1] == "raise"))
    try:
        return _run(function, args, keywords)
    except np.linalg.LinAlgError:
        if _errors[-1] == "raise":
            raise
        return args[-1] * np.nan


def _function(real, function):
    name = function.__name__
    try:
        signature = inspect.signature(real)
    except ValueError:
        signature = None

    def call(*args, **keywords):
        if signature is not None:
            signature.bind(*args, **keywords)
        if name in _CONVERTERS:
            return _converted(function, args, keywords)
        if name in _CREATORS and _has_arrays([*args[: 1 if name == "full" else None], *keywords.values()]):
            raise TypeError("'ndarray' object cannot be interpreted as an integer")
        if name not in (*_CREATORS, *_TAKING_NUMBERS, "einsum") and not _has_arrays(args[:1]):
            raise TypeError(f"{name} needs a cupy.ndarray, not {type(args[0])}")
        events.extend(["wait"] * (name in _COUNTING))
        if name == "empty":
            return ndarray(*args, **keywords)
        if name == "take":
            keywords["mode"] = "wrap"
        return (_solved if function.__module__ == "numpy.linalg" else _run)(function, args, keywords)

    # Its own code object, as each of CuPy's functions has, in a file that counts as installed.
    code = call.__code__.replace(co_name=name, co_qualname=name, co_filename=f"/site-packages/cupy/{name}.py")
    return _named(types.FunctionType(code, call.__globals__, name, None, call.__closure__), name)


def _named(function, name):
    function.__module__, function.__qualname__ = "cupy", name
    return function


def _module(real, ours):
    module = types.ModuleType(real.__name__)
    for name, theirs in vars(real).items():
        found = vars(ours).get(name)
        if isinstance(found, np.ufunc):
            setattr(module, name, ufunc(found, theirs))
        elif found is theirs and not name.startswith("_"):
            setattr(module, name, found)
        elif callable(found) and not isinstance(found, type) and hasattr(found, "__name__"):
            setattr(module, name, _function(theirs, found))
    return module


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, options

    def __call__(self, grid, block, args):
        if not all(type(n) is int and 0 < n < 1 << 31 for n in (*grid, *block)):
            raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        if not all(isinstance(value, (ndarray, np.generic)) for value in args):
            raise TypeError("the size of a Python number is not the kernel's to choose")
        events.append("launch")
        words = [
            ctypes.c_void_p(v.data.ptr) if isinstance(v, ndarray) else np.ctypeslib.as_ctypes_type(v.dtype)(v.item())
            for v in args
        ]
        run_on_cpu(self.code, self.name, self.options, *grid, *block, words)


@contextlib.contextmanager
def errstate(*, linalg):
    _errors.append(linalg)
    try:
        yield
    finally:
        _errors.pop()


def get_array_module(*args):
    return sys.modules["cupy"] if _has_arrays(args) else np


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def scatter_add(a, slices, value):
    sys.modules["cupy"].add.at(a, slices, value)


@functools.cache
def modules():
    """By name, to be put in `sys.modules`."""
    import cupy as real
    import cupyx.scipy.special

    pairs = [
        (real, np), (real.linalg, np.linalg), (real.fft, np.fft), (real.lib, np.lib),
        (real.lib.stride_tricks, np.lib.stride_tricks), (cupyx.scipy.special, scipy.special),
    ]  # fmt: skip
    found = {theirs.__name__: _module(theirs, ours) for theirs, ours in pairs}
    found |= {name: types.ModuleType(name) for name in ("cupyx", "cupyx.scipy")}
    for name, module in found.items():
        parent, _, child = name.rpartition(".")
        setattr(found[parent], child, module) if parent else None
    for name, method in vars(np.ndarray).items():
        if not name.startswith("_") and hasattr(real.ndarray, name) and callable(method) and name not in vars(ndarray):
            setattr(ndarray, name, _function(getattr(real.ndarray, name), _unbound(method)))
    runtime = types.SimpleNamespace(getDeviceCount=lambda: 1, CUDARuntimeError=real.cuda.runtime.CUDARuntimeError)
    own = (ndarray, ufunc, RawKernel, get_array_module, asnumpy)
    vars(found["cupy"]).update({part.__name__: part for part in own}, cuda=types.SimpleNamespace(runtime=runtime))
    vars(found["cupyx"]).update(errstate=errstate, scatter_add=scatter_add)
    return found


def _unbound(method):
    return functools.wraps(method)(lambda *args, **keywords: method(*args, **keywords))
