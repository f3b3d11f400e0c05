"""Loops over containers and objects, as people write them. Each takes an array, and perhaps what its `given` makes."""

import bisect
import collections
import copy
import dataclasses
import enum
import heapq
import math
from typing import NamedTuple

import numpy as np

PROGRAMS = []


def program(given=tuple):
    def register(function):
        PROGRAMS.append((function, given))
        return function

    return register


@program()
def sometimes_none(x):
    total, previous, best = 0.0, None, None
    for value in x:
        if previous is not None:
            total += (value - previous) ** 2
        previous = value if value > 0.4 else None
        if best is None or value > best[0]:
            best = (value, total)
    return total + best[0] * best[1]


@program()
def moving_window(x):
    window, total = collections.deque(maxlen=3), 0.0
    for value in x:
        window.append(value * value)
        total += sum(window) / len(window) + window[0] * max(window)
    return total


@program()
def rows_as_dicts(x):
    rows = [{"day": day, "flow": np.sin(value), "wet": value > 0.5} for day, value in enumerate(x)]
    for row in rows:
        row["flow"] *= 2 if row["wet"] else row["day"]
    return np.sum(np.array([row["flow"] for row in rows]) ** 2)


@program()
def table_of_lists(x):
    cost = [[0] * (len(x) + 1) for _ in range(len(x) + 1)]
    for i in range(1, len(x) + 1):
        for j in range(1, len(x) + 1):
            cost[i][j] = (x[i - 1] - 0.5 * x[j - 1]) ** 2 + min(cost[i - 1][j], cost[i][j - 1] + 0.01)
    return cost[-1][-1] + np.mean(cost[2])


@program(lambda: ([(f"team{k % 5}", f"team{(3 * k + 1) % 7}", k % 2) for k in range(40)], {"team1": 0.2}))
def ratings_by_name(x, games, rating):
    loss, played = 0.0, collections.defaultdict(int)
    for home, away, won in games:
        chance = 1 / (1 + math.exp(rating.get(away, 0.0) - rating.setdefault(home, x[2]) - x[1]))
        loss -= math.log(chance if won else 1 - chance) * (2 if home == "team3" else 1)
        rating[home] += x[0] * (won - chance)
        played[home] += 1
    return loss + sum(rating[name] / games for name, games in played.items())


@program()
def grid_keyed_by_tuples(x):
    grid = {(i, j): x[i] * x[j] for i in range(len(x)) for j in range(i)}
    for k in range(1, len(x) - 1):
        grid[k, k] = grid.pop((k + 1, k)) + grid.get((k, k - 1), 1.0)
    return sum(value * (i + 2 * j) for (i, j), value in grid.items()) + len(grid)


@program()
def events_on_a_heap(x):
    queue, total = [(x[k], k, "arrive") for k in range(len(x))], 0.0
    heapq.heapify(queue)
    while queue:
        time, who, kind = heapq.heappop(queue)
        if kind == "arrive":
            heapq.heappush(queue, (time + 0.31 * x[who] ** 2, who, "leave"))
        total = 0.9 * total + time * len(queue)
    return total


@program(lambda: ([[(k + step) % 9 for step in (1, 4)][: 1 + k % 2] for k in range(9)],))
def breadth_first(x, neighbours):
    seen, order, level = {0}, [0], {0: x[0]}
    for node in order:
        for other in neighbours[node]:
            if other not in seen:
                seen.add(other)
                order.append(other)
                level[other] = np.sin(level[node]) + x[other % len(x)]
    return sum(level.values())


@program()
def kept_in_order(x):
    book, total = [], 0.0
    for value in x:
        bisect.insort(book, value * value)
        if len(book) > 3:
            total += book.pop(0) * book[1] - book[bisect.bisect(book, 0.2) - 1]
    return total + sum(k * price for k, price in enumerate(sorted(book, key=lambda p: -math.sin(9 * p))))


@dataclasses.dataclass
class Body:
    mass: float
    position: np.ndarray
    velocity: np.ndarray


def bodies():
    return ([Body(1.0 + k, np.array([np.sin(k), 0.3 * k]), np.zeros(2)) for k in range(10)],)


@program(bodies)
def bodies_from_outside(x, bodies):
    for _ in range(2):
        for body in bodies:
            for other in bodies:
                if other is not body:
                    gap = other.position - body.position
                    body.velocity += 0.01 * x[0] * other.mass * gap / (gap @ gap + x[1])
            body.position = body.position + 0.1 * body.velocity
    return sum(body.velocity @ body.position for body in bodies)


class State(enum.Enum):
    WELL = 1
    ILL = 2


class Agent:
    __slots__ = ("friend", "load", "state")

    def __init__(self, load):
        self.load, self.state, self.friend = load, State.WELL, None


class Town:
    def __init__(self):
        self.people, self.cases, self.worst = [Agent(0.1 * k) for k in range(12)], [], None
        for k, person in enumerate(self.people[1:]):
            person.friend = self.people[(5 * k) % 12]


@program(lambda: (Town(),))
def agents_that_are_changed(x, town):
    for value in x:
        for person in town.people:
            person.load = 0.8 * person.load + (value * person.friend.load if person.friend else 0.1)
            if person.state is State.WELL and person.load > 1.0:
                person.state, town.worst = State.ILL, person
                town.cases.append({"who": person, "load": person.load})
        town.people.append(Agent(value))
    return sum(person.load**2 for person in town.people if person.state == State.ILL) + town.people[0].load


class Spring:
    def __init__(self, i, j):
        self.i, self.j = i, j

    def energy(self, x):
        return (x[self.i] - x[self.j] - 1.0) ** 2


class Wall(NamedTuple):
    i: int

    def energy(self, x):
        return math.exp(-x[self.i])


class Weight:
    gravity = 9.8

    def __init__(self, gravity=None):
        if gravity:
            self.gravity = gravity

    def energy(self, x):
        return self.gravity * x[0] ** 2


@program(lambda: ([[Spring(k % 5, k % 3), Wall(k % 4), Weight(k % 2)][k % 3] for k in range(42)],))
def several_classes(x, parts):
    return sum(part.energy(x) * (2 if isinstance(part, Spring) else 1) for part in parts)


@dataclasses.dataclass
class Node:
    value: float
    left: "Node | None" = None
    right: "Node | None" = None

    def insert(self, value):
        if value < self.value:
            self.left = self.left.insert(value) if self.left else Node(value)
        else:
            self.right = self.right.insert(value) if self.right else Node(value)
        return self


def weighed(node, depth):
    return 0.0 if node is None else weighed(node.left, depth + 1) + node.value**2 * depth - weighed(node.right, depth)


@program()
def search_tree(x):
    root = Node(0.5)
    for value in x:
        root.insert(value)
    return weighed(root, 1)


def family(depth=3):
    return {"length": 0.1 + 0.2 * depth, "children": [family(depth - 1) for _ in range(depth and 1 + depth % 2)]}


@program(lambda: (family(),))
def recursion_with_a_counter(x, root):
    visits = 0

    def chances(node):
        nonlocal visits
        visits += 1
        own = np.exp(-x * node["length"] / visits)
        for child in node["children"]:
            own = own * (0.5 + chances(child))
        return own

    return np.sum(chances(root)) * visits


def paths(x, steps, level, memo):
    if steps == 0:
        return max(x[0] * level, 0.1)
    if (steps, level) not in memo:
        memo[steps, level] = x[1] * paths(x, steps - 1, level + 1, memo) + x[2] * paths(x, steps - 1, level - 1, memo)
    return memo[steps, level]


@program()
def memoised_recursion(x):
    return paths(x, 12, 0, {})


def determinant(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        total += (1 - 2 * (j % 2)) * a[0, j] * determinant(np.concatenate((a[1:, :j], a[1:, j + 1 :]), axis=1))
    return total


@program()
def recursion_over_arrays(x):
    return determinant(np.sin(np.outer(x[:4], x[1:5] + 3.0)))


@program(lambda: ([np.linspace(0.0, 1.0, 1 + k % 4) for k in range(40)], [0.1 * k for k in range(400)]))
def ragged_and_long(x, groups, readings):
    total, k = 0.0, 0
    while k < len(groups):
        total += np.sum((groups[k] - x[0]) ** 2) * readings[3 * k]
        k += 1 + (total > 9)
    return total


@program()
def survivors(x):
    alive = [[value, 0] for value in x]
    for _ in range(20):
        for cell in alive:
            cell[0], cell[1] = cell[0] * (0.6 + x[1]), cell[1] + 1
        alive = [cell for cell in alive if cell[1] < 7] + [[cell[0] / 2, 0] for cell in alive[:2] if cell[1] % 3 == 0]
    return sum(size for size, _ in alive)


def summary(node, x):
    if not node["children"]:
        return np.sin(x[:2] * node["length"])
    joined = np.concatenate([summary(child, x) for child in node["children"]])
    return np.tanh(np.array([joined @ joined, joined[0] * x[3]]))


@program(lambda: (family(),))
def recursion_that_joins_its_results(x, root):
    return summary(root, x).sum()


def in_order(node):
    if node is not None:
        yield from in_order(node.left)
        yield node
        for later in in_order(node.right):  # noqa: UP028
            yield later


@program(lambda: (planted(),))
def walk_that_changes_the_tree_and_stops(x, root):
    total, count = 0.0, 0
    for node in in_order(root):
        node.value *= x[count % len(x)]
        total, count = 0.9 * total + node.value, count + 1
        if count == 2:
            node.right = Node(total, node.right)
        if count == 9:
            break
    return total * sum(node.value**2 for node in in_order(root))


def planted():
    root = Node(0.5)
    for value in np.random.default_rng(0).uniform(size=12).tolist():
        root.insert(value)
    return root


class Branch:
    def __init__(self, depth):
        self.length, self.twigs = 1.0 + depth, [Branch(depth - 1) for _ in range(depth)]

    def lengths(self, scale):
        yield scale * self.length
        for twig in self.twigs:
            yield from twig.lengths(scale * scale)


@program(lambda: (Branch(3),))
def generator_that_is_a_method(x, trunk):
    return max(trunk.lengths(x[0])) + np.sum(np.array(list(trunk.lengths(x[1]))) ** 2)


NEIGHBOURS = {k: {(5 * k + 3) % 40, (k * k) % 40, 39 - k} for k in range(40)}


@program()
def sets_of_neighbours(x):
    total = 0.0
    for k in NEIGHBOURS:
        for other in NEIGHBOURS[k]:
            total = 0.9 * total + x[k % 7] * x[other % 7]
        total += sum(NEIGHBOURS[k]) * x[0]
    return total


class Walker:
    def __init__(self, place):
        self.place, self.name, self.visits = place, f"from {place}", []


@program(lambda: ([Walker(0.1 * k) for k in range(12)],))
def shallow_copies(x, walkers):
    for value in x:
        for k in range(len(walkers)):
            trial = copy.copy(walkers[k])
            trial.place = math.sin(trial.place + value)
            trial.visits.append(k)
            if trial.place > walkers[k].place:
                walkers[k] = trial
    return sum(walker.place for walker in walkers)
