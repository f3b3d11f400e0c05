"""Seeded random programs on state from outside, checked against plain Python in value, side effects and slope.

python tests/random_state.py FIRST COUNT [NATIVE_EVERY]
python tests/random_state.py show SEED
"""

import collections
import enum
import gc
import io
import math
import random
import sys
import tempfile
import traceback
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from checking import load_module, slope
from random_worlds import Writer

import stadt

JUDGED, UNJUDGED, REFUSED, FAILED = "judged", "next to a switch", "refused", "failed"
MODES = {"value_and_grad": 33, "jvp": 3, "vjp": 3, "second_order": 1}


@dataclass(frozen=True)
class Plan:
    """All that a seed decides, apart from the program's text and the numbers."""

    is_installed: bool
    is_warm: tuple[bool, bool]  # for each world, whether a plain call at the same point has gone before
    last_mode: str  # of a third call, in the first world again, unless it is `value_and_grad`

    @classmethod
    def of(cls, seed, writer):
        draw = random.Random(f"plan {seed}")
        warmth = 0.5 if "caches" in writer.features else 0.1
        is_warm = draw.random() < warmth, draw.random() < warmth
        return cls(draw.random() < 0.15, is_warm, draw.choices(list(MODES), list(MODES.values()))[0])


def parts_of(value):
    if isinstance(value, dict):
        return [part for k, pair in enumerate(value.items()) for part in zip((f" key {k}", f"[{pair[0]!r}]"), pair)]
    if isinstance(value, (list, tuple, collections.deque)):
        return [(f"[{k}]", item) for k, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        return [(".dtype", str(value.dtype)), *parts_of(np.atleast_1d(value).tolist())]
    if isinstance(value, io.StringIO):
        return [(".getvalue()", value.getvalue())]
    if isinstance(value, BaseException):
        return [(".args", value.args)]
    names = vars(value) if hasattr(value, "__dict__") else type(value).__slots__
    return [(f".{name}", getattr(value, name)) for name in names if hasattr(value, name)]


def describe(roots):
    """Rows of (path, class, content) for all that `roots` reach, and the objects by the path that first met them."""
    rows, paths, objects = [], {}, {}

    def visit(path, value):
        kind = type(value).__name__
        if value is None or isinstance(value, (str, int, float, np.generic, enum.Enum)):
            rows.append((path, kind, value))
        elif id(value) in paths:
            rows.append((path, kind, f"is {paths[id(value)]}"))
        else:
            arrays = [name for name, other in objects.items() if isinstance(other, np.ndarray)]
            shared = [name for name in arrays if kind == "ndarray" and np.shares_memory(value, objects[name])]
            rows.append((path, kind, f"overlaps {shared}" if shared else ""))
            if not isinstance(value, tuple):
                paths[id(value)], objects[path] = path, value
            for step, part in parts_of(value):
                visit(path + step, part)

    for name, root in roots.items():
        visit(name, root)
    return rows, objects


def is_close(got, expected):
    if isinstance(got, float) and isinstance(expected, float):
        return math.isclose(got, expected, rel_tol=1e-9, abs_tol=1e-9)
    return got == expected


def assert_same(got, expected):
    for row, wanted in zip([*got, ("the end",) * 3], [*expected, ("the end",) * 3]):
        assert all(map(is_close, row, wanted)), f"{row}, where plain Python has {wanted}"


class Watched(np.ndarray):
    """Notes writes to its own memory, also those that a program undoes."""

    def __array_finalize__(self, source):
        self.writes = source.writes if isinstance(source, Watched) and np.shares_memory(self, source) else []

    def __setitem__(self, index, value):
        self.writes.append(index)
        super().__setitem__(index, value)

    def __iadd__(self, other):
        """At a fixed point of the sum, no element shows the write."""
        self.writes.append(...)
        return super().__iadd__(other)


class World:
    """A fresh state for one call. There is one at a time, since it includes the module's globals."""

    def __init__(self, module, build, seed, is_warm, kind=np.ndarray):
        rng = np.random.default_rng(seed)
        self.module, self.x, self.s = module, rng.normal(size=3).view(kind).copy(), rng.normal()
        self.start = np.array(self.x)
        self.arguments = build(self.x, self.s, rng.normal)
        if is_warm:
            outcome(module.program, self.start.copy(), self.s, *self.arguments)
            self.start = np.array(self.x)

    def roots(self):
        scope = vars(self.module)
        names = self.module.program.__code__.co_varnames[2:]
        roots = dict(zip(names, self.arguments)) | {"Base.gain": self.module.Base.gain}
        roots |= {name: value for name, value in scope.items() if name.isupper() and name != "HOOKS"}
        closures = [value for value in scope.values() if isinstance(value, types.FunctionType) and value.__closure__]
        cells = {f.__name__: f.__closure__[0].cell_contents for f in closures if not hasattr(f, "__wrapped__")}
        return roots | {f"the cell of {name}": value for name, value in cells.items()}

    def has_second_name(self):
        objects = describe(self.roots())[1].values()
        return any(isinstance(other, np.ndarray) and np.shares_memory(other, self.x) for other in objects)

    def has_stale_cache(self):
        last = getattr(self.module, "LAST", None)
        return bool(getattr(self.module, "MEMO", None)) or bool(last and {"answer", "energy"} & set(vars(last)))

    def run(self, function, ignore_x):
        """The result, and the state: the objects that were there before come first, to pin their identities."""
        objects = describe(self.roots())[1]
        objects.pop("LAST.point", None)  # a cache that is bypassed stores an equal copy
        before = {f"(the old {path})": value for path, value in objects.items()}
        result = outcome(function, self.x, self.s, *self.arguments)
        if ignore_x:
            self.x[:] = self.start
        return result, describe(before | self.roots())[0]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def agreed(coarse, fine):
    """Differences at two steps disagree next to a switch, and are NaN next to a failure."""
    is_gentle = abs(fine) < 1e6  # or a step spans many waves
    return fine if is_gentle and np.isclose(coarse, fine, rtol=1e-6, atol=1e-7) else None


def curvature(function, step):
    """A second central difference of sixth order."""
    weights = {0: -245, 1: 270, 2: -27, 3: 2}
    return sum(w * (function(k * step) + function(-k * step)) for k, w in weights.items()) / (180 * step**2)


class Reference:
    """What plain Python does in one kind of world."""

    def __init__(self, module, build, seed, is_warm):
        self.program, self.name = module.program, build.__name__
        self.world = lambda kind=np.ndarray: World(module, build, seed, is_warm, kind)
        world = self.world(Watched)
        is_stale, self.has_second_name = world.has_stale_cache(), world.has_second_name()
        world.x.writes.clear()
        outcome(self.program, world.x, world.s, *world.arguments)
        self.is_shared_write = self.has_second_name and bool(world.x.writes or (world.x != world.start).any())
        self.may_refuse = is_stale or self.is_shared_write
        self.result, self.state = self.world().run(self.program, self.is_shared_write)
        # A second name is a constant. Once either name is written, only the slope in `s` has a plain meaning.
        rng = np.random.default_rng([*seed, 1])
        self.direction = rng.normal(size=3) * (not self.is_shared_write), rng.normal()

    def along(self, t):
        world = self.world()
        x = world.x if self.is_shared_write else world.x + t * self.direction[0]
        result = outcome(self.program, x, world.s + t * self.direction[1], *world.arguments)
        return math.nan if isinstance(result, Exception) else result

    def check(self, derivative):
        """`derivative` takes the direction, then the program's arguments. It gives value, slope and curvature."""
        world = self.world()
        result, state = world.run(lambda *arguments: derivative(self.direction, *arguments), self.is_shared_write)
        if isinstance(result, stadt.StadtError) and self.may_refuse:
            return REFUSED
        if isinstance(result, Exception) and type(result) is not type(self.result):
            raise result
        np.testing.assert_array_equal(world.x, world.start, "the wrt argument has changed")
        if isinstance(self.result, Exception):
            assert isinstance(result, Exception), f"it returns, where plain Python raises {self.result!r}"
            assert_same(describe({"error": result})[0], describe({"error": self.result})[0])
            assert_same(state, self.state)
            return JUDGED
        value, first, second = result
        assert value is None or is_close(float(value), float(self.result)), f"value {value}, not {self.result}"
        assert_same(state, self.state)
        expected = agreed(slope(self.along, 1e-4), slope(self.along, 3e-5))
        if expected is None:
            return UNJUDGED
        assert np.isclose(first, expected, rtol=1e-5, atol=1e-6), f"slope {first}, not {expected}"
        if second is not None:
            expected = agreed(curvature(self.along, 2e-3), curvature(self.along, 1e-3))
            if expected is None:
                return UNJUDGED
            assert np.isclose(second, expected, rtol=1e-5, atol=1e-6), f"curvature {second}, not {expected}"
        return JUDGED


def derivatives(program, **options):
    """Each mode as a function for `Reference.check`."""
    with_value, gradient = stadt.value_and_grad(program, (0, 1), **options), stadt.grad(program, (0, 1), **options)

    def dot(slopes, direction):
        return slopes[0] @ direction[0] + slopes[1] * direction[1]

    def pushed(function, direction, arguments):
        return stadt.jvp(function, arguments, (*direction, *[None] * len(arguments[2:])), **options)

    def value_and_grad(direction, *arguments):
        value, slopes = with_value(*arguments)
        return value, dot(slopes, direction), None

    def jvp(direction, *arguments):
        value, tangent = pushed(program, direction, arguments)
        return value, tangent or 0.0, None

    def vjp(direction, *arguments):
        value, pullback = stadt.vjp(program, *arguments, wrt=(0, 1), **options)
        pullback(3.0)  # which must leave nothing behind
        return value, dot(pullback(1.0), direction), None

    def second_order(direction, *arguments):
        slopes, tangents = pushed(gradient, direction, arguments)
        return None, dot(slopes, direction), dot(tangents, direction)

    return {mode.__name__: mode for mode in (value_and_grad, jvp, vjp, second_order)}


def check_seed(seed, folder, native=False, write=Writer):
    """Raises at any disagreement. Otherwise gives the worst verdict of the seed's calls."""
    writer = write(seed)
    plan = Plan.of(seed, writer)
    folder = Path(folder) / ("site-packages" if plan.is_installed else "source")
    folder.mkdir(exist_ok=True)
    module = load_module(folder, writer.text(), f"{write.__module__.strip('_')}_{seed}")
    modes = derivatives(module.program, backend="native" if native else "numpy")
    builds = module.first_world, module.second_world
    references = [Reference(module, builds[k], (seed, k), plan.is_warm[k]) for k in range(2)]
    calls = [(reference, "value_and_grad") for reference in references]
    calls += [(references[0], plan.last_mode)] * (plan.last_mode != "value_and_grad")
    verdicts = set()
    for reference, mode in calls:
        try:
            verdicts.add(reference.check(modes[mode]))
        except Exception as error:
            error.add_note(f"({mode} in {reference.name}{', native' * native}{', installed' * plan.is_installed})")
            raise
    return next(verdict for verdict in (REFUSED, UNJUDGED, JUDGED) if verdict in verdicts)


def show(write, seed):
    writer = write(seed)
    print(f"# {Plan.of(seed, writer)}\n{writer.text()}")


def main(write, first, count, native_every=0):
    gc.set_threshold(50_000, 20, 100)  # compiled code piles up, and each full collection would walk all of it
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            try:
                counts[check_seed(seed, folder, bool(native_every) and seed % native_every == 0, write)] += 1
            except Exception as error:
                counts[FAILED] += 1
                frames = 0 if isinstance(error, (AssertionError, stadt.StadtError)) else -2
                print(f"seed {seed}: {traceback.format_exc(frames, chain=False)}", flush=True)
    print(f"{count} programs:", ", ".join(f"{counts[v]} {v}" for v in (JUDGED, UNJUDGED, REFUSED, FAILED)))
    return counts[FAILED]


def command(write):
    return show(write, int(sys.argv[2])) if sys.argv[1] == "show" else bool(main(write, *map(int, sys.argv[1:])))


if __name__ == "__main__":
    sys.exit(command(Writer))
