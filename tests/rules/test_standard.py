"""Programs that use the builtins and the standard library on active numbers."""

import bisect
import cmath
import collections
import contextlib
import copy
import dataclasses
import fractions
import functools
import heapq
import itertools
import math
import operator
import random
import statistics
import sys
import types
import typing

import numpy as np
import pytest
from checking import CONFIGURATIONS, check_program, program, programs

import stadt

X = np.array([0.7, 1.3, 0.4, 2.1, 0.9])
# For programs that compile much of a library's source.
QUICKLY = {"configurations": CONFIGURATIONS[:1], "second_order": False}


def score(items):
    total = 0.0
    for position, item in enumerate(items):
        total = total + math.sin(0.3 * item + position)
    return total


class Point(typing.NamedTuple):
    x: float
    y: float = 2.0


class Vector(collections.namedtuple("Vector", "x y")):
    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)


@dataclasses.dataclass
class Body:
    mass: float
    place: np.ndarray
    history: list = dataclasses.field(default_factory=list)

    def energy(self, speed, scale=1.0):
        return scale * self.mass * speed**2


@dataclasses.dataclass(frozen=True, slots=True)
class Spring:
    stiffness: float
    length: float = 1.0


@program(X)
def sums_and_distances(x):
    squares = math.fsum(v * v for v in x) + math.fsum(x) * math.fsum(x.tolist()) + math.fsum([])
    return squares * math.dist(x[:2], (1, x[3])) + math.prod(x) + math.ulp(x[0])


@program(X)
def parts_of_numbers(x):
    fraction, whole = math.modf(x[3] * 3)
    mantissa, exponent = math.frexp(x[1] * 5)
    radius, angle = cmath.polar(cmath.rect(x[0], x[1]) + 1)
    return score([fraction * whole, mantissa * exponent, radius, angle, math.gamma(x[2]), math.lgamma(x[4])])


@program(1.3)
def methods_of_floats(x):
    named = [*map(x.__mul__, [1, 2.5]), x.__rtruediv__(2), x.__neg__(), x.real, x.conjugate(), x.__pow__(x)]
    return score(named) + x.is_integer() + len(x.hex()) * 0


@program(X)
def getters(x):
    bodies = [Body(x[0], x[1:3]), Body(x[3], x[:2])]
    first, last = operator.itemgetter(0, -1)(x)
    masses = map(operator.attrgetter("mass"), bodies)
    mass, flipped = operator.attrgetter("mass", "place.T")(bodies[0])
    energies = map(operator.methodcaller("energy", x[2], scale=x[4]), bodies)
    pairs = sorted(zip("abcde", x), key=operator.itemgetter(1))
    return score([first, last, *masses, mass, *flipped, *energies, *map(operator.itemgetter(1), pairs)])


@program(X)
def operators_as_functions(x):
    items = operator.iconcat(operator.concat([x[0]], [x[1]]), x)
    counts = operator.countOf(x > 1, True) + operator.indexOf(x, x[2]) + operator.truth(x[0])
    return score(items) * counts + operator.call(math.sin, x[0]) + functools.reduce(operator.mul, x, 2.0)


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, offset, value):
        return self.factor * value + offset

    shifted = functools.partialmethod(apply, 2.0)

    @functools.singledispatchmethod
    def of(self, value):
        return value * self.factor

    @of.register
    def _(self, value: list):
        return sum(value) * self.factor


@functools.singledispatch
def size(value):
    return value * value


@size.register
def _(value: np.ndarray):
    return np.sum(value**3)


@functools.total_ordering
class Ranked:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return self.value < other.value


@program(X)
def higher_order_functions(x):
    scaler = Scaler(x[0])
    ordered = sorted(x, key=functools.cmp_to_key(lambda a, b: b - a))
    best = max(Ranked(v) for v in x) if Ranked(x[0]) >= Ranked(x[2]) else None
    methods = [scaler.shifted(x[1]), scaler.of(x[2]), scaler.of([x[3], 1.0])]
    return score([*methods, size(x), size(x[1]), *ordered, best.value])


@functools.cache
def cached_square(value):
    return value * value


@program(0.4)
def cache_with_equal_arguments(x):
    return cached_square(0.4) + cached_square(x) * cached_square(x)


@program(0.4)
def memoised_recursion(p):
    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def walk(steps):  # without its cache this takes 2**40 calls
        return 1.0 if steps < 2 else p * walk(steps - 1) + (1 - p * p) * walk(steps - 2) * 0.7

    return walk(40)


@program(X)
def chains(x):
    rows = itertools.chain.from_iterable(np.outer(x[:2], x[2:]))
    running = itertools.accumulate(x, operator.mul, initial=0.5)
    return score(itertools.chain(x, [x[0]], (v * v for v in x), rows, running, itertools.accumulate(x)))


@program(X)
def endless_iterators(x):
    steps = itertools.islice(itertools.count(x[0], x[1]), 1, 6, 2)
    cycled = [a * b for a, b in zip(itertools.cycle(x[:2]), x)]
    powers = map(pow, x, itertools.repeat(x[0]))
    stack = [0, *x]
    return score([*steps, *cycled, *powers, *iter(stack.pop, 0)])


@program(X)
def filters(x):
    small = lambda v: v < 1.2
    kept = [*itertools.takewhile(small, x), *itertools.dropwhile(small, x), *itertools.filterfalse(small, x)]
    padded = [a * b for a, b in itertools.zip_longest(x, x[:2], fillvalue=x[4])]
    return score([*kept, *itertools.compress(x, [1, 0, 1, 1]), *padded])


@program(X)
def groups_and_branches(x):
    totals = [sum(group) * (1 + key) for key, group in itertools.groupby(sorted(x), lambda v: v > 1)]
    keys = [key for key, _ in itertools.groupby([x[0], x[0], x[1], x[0]])]
    behind, ahead = itertools.tee(v * v for v in x)
    next(ahead)
    return score([*totals, *keys, *(a * b for a, b in zip(behind, ahead))])


@program(X)
def combinatorics(x):
    choices = [
        itertools.product(x[:2], x[2:]),
        itertools.product(x[:2].tolist(), repeat=2),
        itertools.combinations(x, 2),
        itertools.combinations_with_replacement(x[:2], 2),
        itertools.permutations(x[:2]),
        itertools.pairwise(x),
    ]
    return score(a * a * b for pairs in choices for a, b in pairs)


@program(X)
def queues(x):
    window = collections.deque(x, maxlen=4)
    window.rotate(1)
    window.extendleft(x[:2] ** 2)
    window[1] = window[0] * window.pop()
    window += collections.deque([x[0]])
    return score([*window, *collections.deque(iterable=x), *reversed(window), *copy.copy(window)])


@program(X)
def mappings(x):
    ordered = collections.OrderedDict(zip("abc", x))
    ordered.update((key, value * value) for key, value in zip("cd", x))
    ordered.move_to_end("a")
    totals = collections.defaultdict(float, zip("ab", x))
    totals["z"] += x[0] * totals["b"]
    layers = collections.ChainMap({"a": x[4] * x[4]}, ordered).new_child()
    layers["b"] = layers["a"] * layers["d"]
    merged = dict.fromkeys("pq", x[1]) | totals.copy()
    view = types.MappingProxyType(merged)
    return score([*ordered.values(), *reversed(ordered.values()), *layers.values(), *view.values()])


@program(X, **QUICKLY)
def counters(x):
    weights = collections.Counter(dict(zip("abc", x)))
    weights.update({"a": x[3], "d": x[4]})
    weights["e"] += x[0] ** 2
    weights.subtract(b=0.1 * x[2])
    both = weights + collections.Counter(a=x[1])
    repeats = collections.Counter(x[[0, 1, 0]])
    ranked = [weight for _, weight in both.most_common(3)]
    return score([*ranked, weights.total(), *(value * count for value, count in repeats.items())])


@program(X)
def arrays_that_builtins_iterate_over(x):
    items = [0.0] * 4
    items[1:3] = x[:3] ** 2
    items[:1] = (v * v for v in x)
    pairs = dict([x[:2], x[2:4]])
    members = {1.5}.union(x) - {1.5}
    text = ",".join(f"{v:.0f}" for v in x)
    return score([*items, *pairs, *pairs.values(), *dict.fromkeys(x), *sorted(members), len(text)])


class Stack(list):
    def top(self):
        return self[-1]


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Countdown:
    def __init__(self, start):
        self.start = start

    def __iter__(self):
        self.left = self.start * 3
        return self

    def __next__(self):
        self.left = self.left - 1
        if self.left < 0:
            raise StopIteration
        return self.left


@program(X)
def classes_of_the_users(x):
    stack, table = Stack([x[0], x[1]]), Doubling(a=x[2])
    stack.extend(x)
    table["b"] = stack.top()
    listed = collections.UserList(x)
    listed.append(collections.UserDict(a=x[0] * x[1])["a"])
    return score([*stack, *table.values(), *listed, *Countdown(x[1])])


@program(X)
def named_tuples(x):
    point = Point._make(x[:2])._replace(y=x[2] * x[3])
    total = sum([Vector(x[0], x[1]), 2 * Vector(x[2], x[3])], Vector(x[4], 0.0))
    return score([*point, *point._asdict().values(), *total, *(point + Point(x[4]))])


@program(X)
def data_classes(x):
    body = dataclasses.replace(Body(x[0], x[:2]), mass=x[1] * x[2])
    spring = dataclasses.replace(Spring(x[3]), length=x[4])
    entries = dataclasses.asdict(body)
    entries["place"] *= x[0]
    fields = [getattr(spring, field.name) for field in dataclasses.fields(spring)]
    return score([entries["mass"], *entries["place"], *body.place, *dataclasses.astuple(spring), *fields])


class Packed:
    def __init__(self, value):
        self.value = value

    def __getstate__(self):
        return {"half": self.value / 2}

    def __setstate__(self, state):
        self.value = state["half"] * 2


@program(X, **QUICKLY)
def deep_copies(x):
    body = Body(x[0], x * x, [Point(x[1]), Spring(x[2])])
    state = {"body": body, "same": body.place, "queue": collections.deque([x[3]]), "packed": Packed(x[4])}
    state["more"] = collections.OrderedDict(a=types.SimpleNamespace(b=float(x[0])))
    twin = copy.deepcopy(state)
    twin["same"] *= twin["body"].mass
    point, spring = twin["body"].history
    rest = [twin["queue"][0], twin["packed"].value, twin["more"]["a"].b]
    return score([*twin["body"].place, *body.place, point.x, spring.stiffness, *rest])


@program(X)
def shallow_copies(x):
    parts = [Packed(x[0]), Stack([x[1]]), collections.Counter(a=x[2]), Spring(x[3]), Point(x[4])]
    packed, stack, counter, spring, point = map(copy.copy, parts)
    return score([packed.value, stack.top(), counter["a"], spring.stiffness, point.x])


@program(X, **QUICKLY)
def heaps_and_searches(x):
    heap = [(v * v, k) for k, v in enumerate(x)]
    heapq.heapify(heap)
    heapq.heappush(heap, (heapq.heappop(heap)[0] * 9, 7))
    ordered = sorted(x)
    bisect.insort(ordered, x[0] * x[1])
    bisect.insort_left(ordered, x[2] * x[3], key=lambda v: v * v)
    place = bisect.bisect(np.sort(X), x[0] + 0.1) + bisect.bisect_left(ordered, 1.0)
    merged = heapq.merge(ordered, np.cumsum(x) * 1.1)
    extremes = [*heapq.nlargest(2, x), *heapq.nsmallest(2, ordered, key=lambda v: -v)]
    return score([*merged, *extremes, heap[0][0] * place])


@program(X, **QUICKLY)
def averages(x):
    means = [statistics.mean(v * v for v in x), statistics.fmean(x), statistics.fmean(x, x.tolist())]
    others = [statistics.geometric_mean(x), statistics.harmonic_mean(x), statistics.median(x[:4])]
    return score([*means, *others, statistics.median_low(x), *statistics.quantiles(x), statistics.stdev(x)])


@program(X, **QUICKLY)
def regressions(x):
    y = [math.sin(v) for v in x]
    slope, intercept = statistics.linear_regression(x.tolist(), y)
    law = statistics.NormalDist.from_samples(x) + statistics.NormalDist(x[0], x[1])
    normal = [law.pdf(x[2]), law.cdf(x[3]), law.inv_cdf(x[4])]
    return score([slope, intercept, statistics.correlation(x, y), statistics.covariance(x, y), *normal])


@contextlib.contextmanager
def scaled(settings, factor):
    before = settings["scale"]
    settings["scale"] = before * factor
    try:
        yield settings["scale"] ** 2
    finally:
        settings["scale"] = before + factor


@program(X, **QUICKLY)
def context_managers(x):
    settings, notes = {"scale": x[0]}, []
    with scaled(settings, x[1]) as square, contextlib.nullcontext(x[2]) as same:
        inside = square * same * settings["scale"]
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyError):
        stack.callback(notes.append, inside * x[3])
        notes.append(stack.enter_context(scaled(settings, x[4])))
        notes.append(settings["missing"])
    return score([inside, settings["scale"], *notes])


@program(X, **QUICKLY)
def random_draws(x):
    rng = random.Random(3)
    draws = [rng.uniform(x[0], x[3]), rng.gauss(x[0], x[1]), rng.normalvariate(x[2], x[3])]
    draws += [rng.expovariate(x[4]), rng.lognormvariate(x[0], x[2]), rng.triangular(x[2], x[3], x[1])]
    rng.shuffle(draws)
    random.seed(5)
    chosen = [random.choice(draws), *random.sample(draws, 2), *random.choices(draws[:5], weights=x, k=2)]
    return score([*draws, *chosen, random.uniform(0, x[0])])


if sys.version_info >= (3, 12):

    @program(X)
    def batches(x):
        return score(math.sumprod(batch, batch) for batch in itertools.batched(x, 2))


@pytest.mark.parametrize("function", programs(globals()), ids=lambda function: function.__name__)
def test_program(function):
    is_slow_when_nested = function in (endless_iterators, chains, groups_and_branches, filters, combinatorics, getters)
    check_program(function, **{"second_order": False} if is_slow_when_nested else {})


def test_fsum_is_exact():
    value, gradient = stadt.value_and_grad(math.fsum)(np.array([1e100, 1.0, -1e100]))
    assert value == 1.0
    assert gradient.tolist() == [1, 1, 1]


def test_a_cache_does_not_outlive_its_call():
    assert [stadt.grad(cached_square)(3.0) for _ in range(2)] == [6.0, 6.0]


@pytest.mark.parametrize(
    "function",
    [lambda x: float(fractions.Fraction(x)), lambda x: sum([x] + np.int64(1)), lambda x: statistics.mean([x], 1)],
)
def test_refusals(function):
    with pytest.raises(stadt.StadtError):
        stadt.grad(function)(0.5)
