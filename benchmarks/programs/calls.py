"""Loops whose time goes into library calls on small arrays."""

import bisect
import math
import warnings

import numpy as np
import scipy.special
import scipy.stats

import stadt
from programs import case


@case(lambda rng: (np.array([0.3, 0.2, 0.5]), rng.normal(size=(80, 2)) + [6.0, 0.0]))  # noqa: RUF005
def sigma_point_filter_with_cholesky_and_tile(noise, readings):
    x, P, total = np.array([5.0, 1.0, 0.1]), np.eye(3), 0.0
    for z in readings:
        spread = np.linalg.cholesky(3 * (P + np.diag([noise[0], noise[0], noise[1]])))
        points = np.tile(x, (6, 1)) + np.vstack([spread.T, -spread.T])
        seen = np.column_stack([np.hypot(points[:, 0], points[:, 1]), np.tanh(points[:, 2])])
        dx, dz, y = points - x, seen - seen.mean(axis=0), z - seen.mean(axis=0)
        S = dz.T @ dz / 6 + noise[2] * np.eye(2)
        K = np.linalg.solve(S, dz.T @ dx / 6).T
        x, P = 0.98 * (x + K @ y) + [0.1, 0.02, 0.0], 0.8 * (dx.T @ dx / 6 - K @ S @ K.T)
        total += np.log(np.linalg.det(S)) + np.trace(np.linalg.inv(S) @ np.outer(y, y))
    return total


@case(lambda rng: (np.array([1.0, 2.0, 2.6]), np.array([0.3, 1.0, 0.2])), wrt=(0, 1))
def spinning_top_with_cross_and_solve(moments, spin):
    inertia, up, total = np.diag(moments) + 0.05, np.array([0.0, 0.6, 0.8]), 0.0
    for _ in range(200):
        torque = np.cross(up, [0.0, 0.0, 0.5]) - np.cross(spin, inertia @ spin)
        spin = spin + 0.01 * np.linalg.solve(inertia, torque)
        up = up + 0.01 * np.cross(up, spin)
        up = up / np.linalg.norm(up)
        total += up[2]
    return total


def turn(axis, angle):
    K = np.cross(np.eye(3), axis)
    return np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * K @ K


@case(lambda rng: (rng.uniform(0.3, 0.6, 5), rng.normal(size=(30, 5))), wrt=(0, 1))
def dexterity_of_an_arm_over_its_poses(lengths, poses):
    axes, total = np.eye(3)[[2, 1, 1, 2, 1]], 0.0
    for angles in poses:
        R, tip, hinges, origins = np.eye(3), np.zeros(3), np.empty((5, 3)), np.empty((5, 3))
        for k in range(5):
            hinges[k], origins[k] = R @ axes[k], tip
            R = R @ turn(axes[k], angles[k])
            tip = tip + lengths[k] * R[:, 0]
        J = np.cross(hinges, tip - origins).T
        total += np.sqrt(np.linalg.det(J @ J.T))
    return total


@case(lambda rng: (rng.normal(size=(3, 3)), np.array([-1.0, 0.2, 1.5]), rng.normal(size=150)), wrt=(0, 1))
def hidden_markov_forward_pass_with_logsumexp(logits, means, readings):
    moves, belief = scipy.special.softmax(logits, axis=1), np.log(np.full(3, 1 / 3))
    for y in readings:
        belief = scipy.special.logsumexp(belief[:, None], b=moves, axis=0) - 0.5 * (y - means) ** 2
    return -scipy.special.logsumexp(belief)


def mesh(rng, n=9):
    nodes = np.indices((n, n)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (n * n, 2))
    corners = [i * n + j for i in range(n - 1) for j in range(n - 1)]
    return nodes, np.array([cell for c in corners for cell in ([c, c + n, c + 1], [c + 1, c + n, c + n + 1])])


@case(mesh)
def triangle_elements_with_inv_det_and_einsum(nodes, triangles):
    K, conductivity = np.zeros((len(nodes), len(nodes))), np.array([[2.0, 0.3], [0.3, 1.0]])
    for cell in triangles:
        corners = np.hstack([np.ones((3, 1)), nodes[cell]])
        slopes = np.linalg.inv(corners)[1:]
        area = 0.5 * abs(np.linalg.det(corners))
        K[np.ix_(cell, cell)] += area * np.einsum("ai,ab,bj->ij", slopes, conductivity, slopes)
    return np.mean(np.linalg.solve(K[9:, 9:], np.ones(len(nodes) - 9)))


@case(lambda rng: (np.linspace(-1.0, 1.0, 7) + 0.03 * rng.normal(size=7), np.linspace(-0.95, 0.95, 60)))
def lagrange_basis_with_delete_and_prod(nodes, points):
    total = 0.0
    for x in points:
        for j in range(len(nodes)):
            others = np.delete(nodes, j)
            total += np.prod((x - others) / (nodes[j] - others)) ** 2
    return total


@case(lambda rng: (np.geomspace(0.002, 0.2, 8), rng.uniform(30.0, 70.0, 300)))
def annuities_with_interp_cumprod_and_sort(mortality, ages):
    knots, years, total = np.linspace(25.0, 95.0, 8), np.arange(12.0), 0.0
    for age in ages:
        alive = np.cumprod(1 - np.interp(age + years, knots, mortality))
        payments = alive * (1 + 0.5 * np.sin(years + age)) / 1.03**years
        total += payments.sum() + np.sort(payments)[-3:].mean()
    return total


def schools(rng):
    parameters = {"mean": 0.3, "spread": 0.9, "effects": rng.normal(size=25), "noise": rng.uniform(0.7, 1.4, 25)}
    return parameters, rng.normal(size=(25, 8)), rng.integers(2, 18, 25)


@case(schools)
def hierarchical_model_of_many_logpdf_calls(p, scores, passes):
    total = scipy.stats.norm.logpdf(p["mean"], 0.0, 5.0) + scipy.stats.halfcauchy.logpdf(p["spread"], scale=2.5)
    for k, (effect, noise) in enumerate(zip(p["effects"], p["noise"])):
        total += scipy.stats.norm.logpdf(effect, p["mean"], p["spread"])
        total += scipy.stats.gamma.logpdf(noise, 2.0, scale=0.5)
        total += scipy.stats.t.logpdf(scores[k], 4.0, loc=effect, scale=noise).sum()
        total += scipy.stats.binom.logpmf(passes[k], 20, scipy.special.expit(effect))
    return -total


MACH = [0.0, 0.4, 0.8, 0.95, 1.05, 1.3, 2.0, 3.5]


def look_up(keys, values, key):
    i = min(max(bisect.bisect(keys, key), 1), len(keys) - 1)
    return values[i - 1] + (values[i] - values[i - 1]) * (key - keys[i - 1]) / (keys[i] - keys[i - 1])


@case(lambda rng: ([0.2, 0.21, 0.24, 0.35, 0.46, 0.42, 0.33, 0.26],))
def drag_table_searched_with_bisect(drag):
    x, height, u, w = 0.0, 0.0, 600.0, 400.0
    for _ in range(4000):
        speed = math.hypot(u, w)
        braking = 4e-4 * math.exp(-height / 8000) * look_up(MACH, drag, speed / 340) * speed
        u, w = u - 0.01 * braking * u, w - 0.01 * (braking * w + 9.81)
        x, height = x + 0.01 * u, height + 0.01 * w
    return x


def vapour_pressure(kelvin, coefficients):
    if not isinstance(kelvin, (int, float, np.floating)):
        raise TypeError(f"expected a number, got {type(kelvin).__name__}")
    try:
        coefficients = np.asarray(coefficients, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError("the coefficients must be numbers") from error
    if coefficients.shape != (3,) or not np.all(np.isfinite(coefficients)):
        raise ValueError(f"need three finite coefficients, got {coefficients!r}")
    if not 250.0 < kelvin < 400.0:
        warnings.warn(f"{kelvin:.1f} K is outside the fitted range", RuntimeWarning, stacklevel=2)
    a, b, c = coefficients
    return 10 ** (a - 1000 * b / (kelvin - 10 * c))


@case(lambda rng: (np.array([5.1, 1.7, 4.2]),))
def callee_that_validates_its_inputs(antoine):
    kelvin, lost = 360.0, 0.0
    for _ in range(1000):
        flux = 0.01 * vapour_pressure(kelvin, antoine)
        kelvin, lost = kelvin - 8.0 * flux + 0.001 * (300.0 - kelvin), lost + flux
    return lost


def baskets(rng):
    shelves = [rng.choice(40, rng.integers(2, 9), replace=False).tolist() for _ in range(400)]
    return rng.normal(size=40), [shelves[k : k + 4 + k % 3] for k in range(0, 394, 4)]


@case(baskets)
def choices_from_ragged_lists(appeal, shoppers):
    total = 0.0
    for visits in shoppers:
        chances = []
        for offered in visits:
            weights = np.exp([appeal[item] for item in offered])
            chances.append(weights[0] / np.sum(weights))
        total -= np.log(0.1 + 0.9 * np.prod(chances))
    return total


def eccentric_anomaly(mean, eccentricity):
    angle = mean
    for _ in range(5):
        angle -= (angle - eccentricity * math.sin(angle) - mean) / (1 - eccentricity * math.cos(angle))
    return angle


@stadt.vjp_rule(eccentric_anomaly)
def _(mean, eccentricity):
    angle = eccentric_anomaly(mean, eccentricity)
    slope = 1 / (1 - eccentricity * math.cos(angle))
    return angle, lambda g: (g * slope, g * slope * math.sin(angle))


@case(lambda rng: (np.array([0.3, 1.1, 2.0]), np.linspace(0.0, 20.0, 2000), rng.normal(size=2000)))
def loop_around_a_function_with_its_own_rule(p, times, velocities):
    total = 0.0
    for t, observed in zip(times, velocities):
        angle = eccentric_anomaly(p[1] * t, p[0])
        total += (p[2] * math.cos(angle) / (1 - p[0] * math.cos(angle)) - observed) ** 2
    return total
