"""Small models from ten fields, each written as its own people would."""

import bisect
import collections
import dataclasses
import heapq
import itertools
import math

import numpy as np
from scipy import optimize, special, stats

from programs import case

Reaction = collections.namedtuple("Reaction", "reactants products order")


def mechanism(rng):
    species = [f"S{k}" for k in range(12)]
    pick = lambda n: {str(name): int(rng.integers(1, 3)) for name in rng.choice(species, n, replace=False)}  # noqa: E731
    return rng.uniform(0.2, 1.0, 20), species, [Reaction(pick(2), pick(1 + k % 2), k) for k in range(20)]


@case(mechanism)
def reaction_network(constants, species, reactions):
    amount = {name: 1.0 for name in species}
    for _ in range(150):
        change = dict.fromkeys(species, 0.0)
        for reaction in reactions:
            rate = constants[reaction.order]
            for name, count in reaction.reactants.items():
                rate *= amount[name] ** count
            for name, count in reaction.reactants.items():
                change[name] -= count * rate
            for name, count in reaction.products.items():
                change[name] += count * rate
        amount = {name: value + 0.002 * change[name] for name, value in amount.items()}
    return sum(value**2 for value in amount.values())


def road_map(rng, side=22):
    roads = collections.defaultdict(list)
    for i, j in itertools.product(range(side), repeat=2):
        for other in ((i + 1, j), (i, j + 1)):
            if max(other) < side:
                length, kind = rng.uniform(1, 2), int(rng.integers(3))
                roads[i, j].append((other, length, kind))
                roads[other].append(((i, j), length, kind))
    return np.array([1.0, 1.4, 2.1]), dict(roads)


@case(road_map)
def travel_times(speeds, roads):
    best, frontier, done = {(0, 0): 0.0}, [(0.0, (0, 0))], set()
    while frontier:
        time, place = heapq.heappop(frontier)
        if place in done:
            continue
        done.add(place)
        for other, length, kind in roads[place]:
            arrival = time + length / speeds[kind]
            if arrival < best.get(other, math.inf):
                best[other] = arrival
                heapq.heappush(frontier, (arrival, other))
    return sum(best.values()) / len(best)


class Neuron:
    def __init__(self, drive):
        self.drive, self.voltage, self.rate, self.synapses = drive, 0.0, 0.0, []

    def update(self, gain, leak):
        current = self.drive + sum(synapse.weight * synapse.source.rate for synapse in self.synapses)
        self.voltage += 0.1 * (current - leak * self.voltage)
        self.rate = 1 / (1 + math.exp(-gain * self.voltage))


@dataclasses.dataclass(frozen=True)
class Synapse:
    source: Neuron
    weight: float


def circuit(rng):
    neurons = [Neuron(rng.normal()) for _ in range(40)]
    for neuron in neurons:
        neuron.synapses = [Synapse(neurons[k], rng.normal()) for k in rng.choice(40, rng.integers(2, 8))]
    return np.array([1.5, 0.8]), neurons


@case(circuit)
def firing_rates(p, neurons):
    activity = []
    for _ in range(100):
        for neuron in neurons:
            neuron.update(*p)
        activity.append(np.mean([neuron.rate for neuron in neurons]))
    return np.var(activity)


@dataclasses.dataclass
class Batch:
    age: int
    units: float


@case(lambda rng: (np.array([52.3, 0.4]), rng.gamma(6.0, 2.0, 1500)))
def perishable_stock(policy, demands):
    shelf, orders, cost = collections.deque(), collections.deque([10.0, 10.0]), 0.0
    for demand in demands:
        shelf.append(Batch(0, orders.popleft()))
        while demand > 0 and shelf:
            sold = min(demand, shelf[0].units)
            shelf[0].units -= sold
            demand -= sold
            if shelf[0].units <= 0:
                shelf.popleft()
        for batch in shelf:
            batch.age += 1
        if shelf and shelf[0].age > 3:
            cost += 2.0 * shelf.popleft().units
        stock = sum(batch.units for batch in shelf)
        orders.append(max(0.0, policy[1] * (policy[0] - stock - sum(orders))))
        cost += 0.1 * stock + 5.0 * demand
    return cost / len(demands)


class Surface:
    def __init__(self, curvature, thickness, index):
        self.curvature, self.thickness, self.index = curvature, thickness, index

    def refract(self, height, angle, before):
        incidence = angle + math.asin(height * self.curvature)
        sine = before / self.index * math.sin(incidence)
        if abs(sine) > 1:
            return None
        angle += math.asin(sine) - incidence
        return height + self.thickness * math.tan(angle), angle


@case(lambda rng: (np.array([0.03, -0.02, 0.01, -0.025, 0.02, -0.01]), np.linspace(-8.0, 8.0, 600)))
def spot_size_of_a_lens(curvatures, heights):
    lens = [Surface(c, 4.0, 1.0 if k % 2 else 1.6) for k, c in enumerate(curvatures)]
    spots = []
    for height in heights:
        ray, index = (height, 0.0), 1.0
        for surface in lens:
            ray, index = surface.refract(*ray, index), surface.index
            if ray is None:
                break
        else:
            spots.append(ray[0] + 20.0 * math.tan(ray[1]))
    return np.std(spots)


PAIRS = {("A", "U"): 0, ("U", "A"): 0, ("G", "C"): 1, ("C", "G"): 1, ("G", "U"): 2, ("U", "G"): 2}


@case(lambda rng: (np.array([2.0, 3.0, 0.8]), "".join(rng.choice(list("ACGU"), 45))))
def folding_of_rna(energies, bases):
    memo = {}

    def partition(i, j):
        if j - i < 4:
            return 1.0
        if (i, j) not in memo:
            total = partition(i, j - 1)
            for k in range(i, j - 3):
                if (bases[k], bases[j]) in PAIRS:
                    weight = math.exp(0.5 * energies[PAIRS[bases[k], bases[j]]])
                    total += weight * partition(i, k - 1) * partition(k + 1, j - 1)
            memo[i, j] = total
        return memo[i, j]

    return math.log(partition(0, len(bases) - 1))


class Curve:
    def __init__(self, times, rates):
        self.times, self.rates = list(times), list(rates)

    def discount(self, time):
        k = min(max(bisect.bisect_left(self.times, time), 1), len(self.times) - 1)
        share = (time - self.times[k - 1]) / (self.times[k] - self.times[k - 1])
        return math.exp(-time * ((1 - share) * self.rates[k - 1] + share * self.rates[k]))


def portfolio(rng):
    bonds = [
        {"coupon": rng.uniform(1, 6), "years": int(rng.integers(1, 20)), "price": rng.uniform(90, 110)}
        for _ in range(200)
    ]
    return np.linspace(0.01, 0.04, 6), bonds


@case(portfolio)
def pricing_errors_of_bonds(rates, bonds):
    curve, errors = Curve([0.0, 1.0, 2.0, 5.0, 10.0, 30.0], rates), []
    for bond in bonds:
        flows = [(half / 2, bond["coupon"] / 2) for half in range(1, 2 * bond["years"] + 1)]
        flows.append((bond["years"], 100.0))
        errors.append(sum(amount * curve.discount(time) for time, amount in flows) - bond["price"])
    return math.sqrt(sum(error**2 for error in errors) / len(errors))


def answers(rng):
    sheets = [{int(item): bool(rng.random() < 0.6) for item in rng.choice(15, 6, replace=False)} for _ in range(40)]
    return {"difficulty": rng.normal(size=15), "spread": 1.2}, sheets


@case(answers)
def likelihood_of_exam_answers(p, sheets):
    abilities, total = np.linspace(-3.0, 3.0, 11), 0.0
    for sheet in sheets:
        log_weights = stats.norm.logpdf(abilities, scale=p["spread"])
        for item, is_right in sheet.items():
            log_weights = log_weights + stats.bernoulli.logpmf(
                is_right, special.expit(abilities - p["difficulty"][item])
            )
        total -= special.logsumexp(log_weights)
    return total


class Pipe:
    def __init__(self, diameter, length):
        self.diameter, self.length = diameter, length

    def head_loss(self, flow, roughness):
        speed = flow / (math.pi * self.diameter**2 / 4)
        reynolds = speed * self.diameter / 1e-6

        def colebrook(f):
            return f**-0.5 + 2 * math.log10(roughness / (3.7 * self.diameter) + 2.51 / (reynolds * f**0.5))

        return optimize.brentq(colebrook, 1e-3, 0.2, xtol=1e-14) * self.length / self.diameter * speed**2 / 19.62


class Valve:
    def __init__(self, coefficient):
        self.coefficient = coefficient

    def head_loss(self, flow, roughness):
        return self.coefficient * flow**2


def pipeline(rng):
    return np.array([0.05, 0.2]), [Pipe(rng.uniform(0.2, 0.4), 50.0) if k % 4 else Valve(30.0) for k in range(200)]


@case(pipeline)
def head_lost_in_a_pipeline(p, parts):
    return sum(part.head_loss(p[0] * (1 - 0.002 * k), 1e-3 * p[1]) for k, part in enumerate(parts))


@case(lambda rng: (np.array([0.3, 0.02, 0.6]), rng.uniform(0.5, 1.5, (30, 4))))
def growth_of_a_forest(p, weather):
    plots = [[{"height": 1.0 + 0.37 * k + 0.11 * plot, "crown": 0.5} for k in range(8 + plot)] for plot in range(4)]
    for year in weather:
        for trees, light in zip(plots, year):
            trees.sort(key=lambda tree: tree["height"], reverse=True)
            for tree in trees:
                tree["height"] += p[0] * light * (1 - p[1] * tree["height"])
                tree["crown"] = p[2] * math.sqrt(tree["height"])
                light *= math.exp(-0.1 * tree["crown"])
            trees.append({"height": 0.1 * light, "crown": 0.05})
    return sum(tree["height"] * tree["crown"] for trees in plots for tree in trees)
