"""Loops in the styles that people write, at sizes where their speed matters."""

import collections
import contextlib
import dataclasses
import heapq
import logging
import math

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats

from programs import case

log = logging.getLogger(__name__)


def rain(rng, days=3000):
    return rng.gamma(0.6, 4.0, days)


def rates_and_rain(rng):
    return np.array([0.2, 0.05, 1.3]), rain(rng)


@case(rates_and_rain)
def bare_floats(p, rainfall):
    """The reference: the cases that follow it do the same arithmetic."""
    level = total = 0.0
    for r in rainfall:
        flow = p[0] * (level + r) ** p[2] / (10.0 + level)
        level += r - flow - p[1] * level
        total += flow * flow
    return total


class Tank:
    def __init__(self):
        self.level = 0.0
        self.history = []

    def step(self, p, r):
        flow = p[0] * (self.level + r) ** p[2] / (10.0 + self.level)
        self.level += r - flow - p[1] * self.level
        self.history.append(flow)
        return flow


@case(lambda rng: (*rates_and_rain(rng), Tank()))
def object_passed_in(p, rainfall, tank):
    return sum(tank.step(p, r) ** 2 for r in rainfall)


@case(rates_and_rain)
def try_around_everything(p, rainfall):
    try:
        return bare_floats(p, rainfall)
    except (FloatingPointError, OverflowError):
        return np.inf


@case(rates_and_rain)
def try_in_each_step(p, rainfall):
    level = total = 0.0
    for r in rainfall:
        try:
            flow = p[0] * math.pow(level + r, p[2]) / (10.0 + level)
        except ValueError:
            flow = 0.0
        level += r - flow - p[1] * level
        total += flow * flow
    return total


@contextlib.contextmanager
def stage(name):
    log.debug("start %s", name)
    try:
        yield
    finally:
        log.debug("end %s", name)


@case(rates_and_rain)
def inside_a_context_manager(p, rainfall):
    with stage("routing"):
        return bare_floats(p, rainfall)


@case(rates_and_rain)
def previous_value_starts_as_none(p, rainfall):
    level, total, previous = 0.0, 0.0, None
    for r in rainfall:
        flow = p[0] * (level + r) ** p[2] / (10.0 + level)
        level += r - flow - p[1] * level
        if previous is not None:
            total += (flow - previous) ** 2
        previous = flow if r > 0.1 else None
    return total


@case(rates_and_rain)
def delay_line_in_a_deque(p, rainfall):
    level, total, channel = 0.0, 0.0, collections.deque([0.0] * 5)
    for r in rainfall:
        flow = p[0] * (level + r) ** p[2] / (10.0 + level)
        level += r - flow - p[1] * level
        channel.append(flow)
        total += channel.popleft() ** 2
    return total


@case(rates_and_rain)
def records_as_a_list_of_dicts(p, rainfall):
    level, rows = 0.0, []
    for day, r in enumerate(rainfall):
        flow = p[0] * (level + r) ** p[2] / (10.0 + level)
        level += r - flow - p[1] * level
        rows.append({"day": day, "flow": flow, "level": level})
    return sum(row["flow"] ** 2 for row in rows if row["day"] > 30)


@dataclasses.dataclass
class Body:
    mass: float
    position: np.ndarray
    velocity: np.ndarray


@case(lambda rng: (rng.uniform(0.5, 1.5, 24), rng.normal(size=(24, 3))))
def list_of_objects(masses, positions):
    bodies = [Body(m, x.copy(), np.zeros(3)) for m, x in zip(masses, positions)]
    for _ in range(8):
        for body in bodies:
            for other in bodies:
                if other is not body:
                    gap = other.position - body.position
                    body.velocity += 0.01 * other.mass * gap / (gap @ gap + 0.1) ** 1.5
        for body in bodies:
            body.position += 0.01 * body.velocity
    return sum(body.mass * body.velocity @ body.velocity for body in bodies)


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    def length(self):
        return math.hypot(self.x, self.y)


@case(lambda rng: (40.0, 0.9))
def rope_of_small_objects(stiffness, rest):
    points = [Vector(float(i), 0.1 * (i % 3)) for i in range(40)]
    for _ in range(60):
        for i in range(1, len(points)):
            gap = points[i] - points[i - 1]
            pull = gap * (0.001 * stiffness * (gap.length() - rest))
            points[i - 1], points[i] = points[i - 1] + pull, points[i] - pull
    return (points[-1] - points[0]).length()


class Spring:
    def __init__(self, i, j, k):
        self.i, self.j, self.k = i, j, k

    def energy(self, x):
        return 0.5 * self.k * (x[self.i] - x[self.j] - 1.0) ** 2


class Wall:
    def __init__(self, i, at):
        self.i, self.at = i, at

    def energy(self, x):
        return math.exp(-((x[self.i] - self.at) ** 2))


def elements(rng):
    parts = [Spring(i, (i * 7 + 1) % 500, 1.0 + i % 4) if i % 3 else Wall(i, 0.5) for i in range(500)]
    return rng.normal(size=500), parts * 10


@case(elements)
def elements_of_two_classes(x, parts):
    return sum(part.energy(x) for part in parts)


class Force:
    def __init__(self, strength):
        self.strength = strength

    def energy(self, x):
        return math.sin(self.strength * x) + 1.5


FORCES = [type(f"Force{k}", (Force,), {}) for k in range(40)]


@case(lambda rng: (0.3, [FORCES[k](rng.random()) for k in rng.integers(0, len(FORCES), 3000)]))
def more_classes_than_a_pool_holds(x, forces):
    """The floor: each step is dispatched."""
    total = 0.0
    for force in forces:
        x = 0.5 * x + 0.01 * force.energy(x)
        total += x * x
    return total


@case(lambda rng: (rng.normal(size=60), rng.normal(size=50)))
def table_as_lists_of_lists(a, b):
    cost = [[0.0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            near = (cost[i - 1][j], cost[i][j - 1], cost[i - 1][j - 1])
            cost[i][j] = (a[i - 1] - b[j - 1]) ** 2 - math.log(sum(math.exp(-c) for c in near) / 3)
    return cost[-1][-1]


def matches(rng):
    names = [f"team{i}" for i in range(30)]
    games = [(names[i], names[(i + k) % 30], int(rng.random() < 0.5)) for i, k in rng.integers(1, 30, (3000, 2))]
    return np.array([0.3, 0.1]), games


@case(matches)
def ratings_in_a_dict_by_name(p, games):
    rating, loss = collections.defaultdict(float), 0.0
    for home, away, won in games:
        chance = 1 / (1 + math.exp(rating[away] - rating[home] - p[1]))
        loss -= math.log(chance if won else 1 - chance)
        rating[home] += p[0] * (won - chance)
        rating[away] -= p[0] * (won - chance)
    return loss


@case(lambda rng: (np.array([1.0, 2.6]), rng.exponential(size=2000), rng.exponential(size=2000)))
def queue_of_events_on_a_heap(p, gaps, works):
    free, now, waited = [0.0, 0.0, 0.0], 0.0, 0.0
    for gap, work in zip(gaps, works):
        now += gap * p[0]
        start = max(now, heapq.heappop(free))
        waited += start - now
        heapq.heappush(free, start + work * p[1])
    return waited


def ragged(rng):
    return np.array([0.4, 1.2]), [rng.normal(size=rng.integers(3, 12)) for _ in range(600)]


@case(ragged)
def groups_of_different_lengths(p, groups):
    total = 0.0
    for group in groups:
        residual = group - p[0]
        total += np.sum(residual**2) / p[1] - np.sum(residual) ** 2 / (p[1] + len(group)) + np.log(p[1])
    return total


class Node:
    def __init__(self, length, children, reading):
        self.length, self.children, self.reading = length, children, reading


def tree(rng, depth=10):
    children = [tree(rng, depth - 1), tree(rng, depth - 1)] if depth else []
    return Node(rng.uniform(0.1, 1.0), children, rng.normal())


def prune(node, rate):
    if not node.children:
        return node.reading, rate * node.length, 0.0
    (a, va, la), (b, vb, lb) = (prune(child, rate) for child in node.children)
    loss = la + lb + math.log(va + vb) + (a - b) ** 2 / (va + vb)
    return (a * vb + b * va) / (va + vb), rate * node.length + va * vb / (va + vb), loss


@case(lambda rng: (0.8, tree(rng)))
def recursion_over_a_tree(rate, root):
    return prune(root, rate)[2]


@case(lambda rng: (np.array([0.1, 0.2, 0.7, 6.0]), rng.normal(size=300)))
def scipy_stats_in_each_step(p, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total -= scipy.stats.t.logpdf(r, p[3], scale=np.sqrt(variance))
        variance = p[0] + p[1] * r * r + p[2] * variance
    return total


@case(lambda rng: (np.array([0.6, 1.4]), np.linspace(0.1, 3.0, 200)))
def root_finder_in_each_step(p, times):
    total = 0.0
    for t in times:
        angle = scipy.optimize.brentq(lambda e: e - p[0] * math.sin(e) - p[1] * t, -1.0, 8.0, xtol=1e-14)  # noqa: B023
        total += math.cos(angle)
    return total


@case(lambda rng: (np.array([1.1, 0.4, 0.4, 0.1]),))
def adaptive_ode_solver(p):
    def slope(t, y):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]

    times = np.linspace(0, 20, 40)
    path = scipy.integrate.solve_ivp(slope, (0, 20), [10.0, 5.0], t_eval=times, rtol=1e-9, atol=1e-9)
    return np.sum((path.y - 4.0) ** 2)


@case(lambda rng: (rng.uniform(0.5, 1.5, 800),))
def sparse_assembly_from_triplets(stiffness):
    rows, columns, entries = [0], [0], [1.0]
    for e, k in enumerate(stiffness):
        local = k * np.array([[1.0, -1.0], [-1.0, 1.0]])
        for i in range(2):
            for j in range(2):
                rows.append(e + i)
                columns.append(e + j)
                entries.append(local[i, j])
    matrix = scipy.sparse.coo_array((entries, (rows, columns))).tocsc()
    return np.mean(scipy.sparse.linalg.spsolve(matrix, np.full(len(stiffness) + 1, 1e-3)))


class Filter:
    def __init__(self):
        self.x, self.P = np.zeros(4), np.eye(4)
        self.F, self.H = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
        self.Q = self.R = self.loss = None

    def update(self, z):
        self.x, self.P = self.F @ self.x, self.F @ self.P @ self.F.T + self.Q
        y, S = z - self.H @ self.x, self.H @ self.P @ self.H.T + self.R
        K = self.P @ self.H.T @ np.linalg.inv(S)
        self.x, self.P = self.x + K @ y, self.P - K @ self.H @ self.P
        self.loss = y @ np.linalg.solve(S, y) + np.linalg.slogdet(S)[1]


@case(lambda rng: (np.array([0.05, 0.8]), rng.normal(size=(400, 2)), Filter()))
def small_matrices_on_a_filter_object(noise, readings, tracker):
    tracker.Q, tracker.R = noise[0] * np.eye(4), noise[1] * np.eye(2)
    total = 0.0
    for z in readings:
        tracker.update(z)
        total += tracker.loss
    return total
