"""`quad` of a smooth function, in typed code.

The value comes from QUADPACK's rules and its bisections (Piessens and others, 1983), without the extrapolation. The
derivative is that of a sum over finer panels, on which the integrand's tangents converge too.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import pinned
from stadt.runtime.transactions import abandon
from stadt.solvers.callbacks import are_numbers, hoisted, number
from stadt.solvers.hidden_jumps import NOTICEABLE
from stadt.solvers.implicit import as_tuple
from stadt.solvers.smooth import Smooth, directions_in, has_dormant, smooth

_EPSILON = float(np.finfo(float).eps)
_PANELS, _IF_DORMANT, _MOST_PANELS, _TOLERANCE = 6, 32, 120, 1e-10
_NARROWEST, _SINGULAR = 1e-11, 1 / 40  # SciPy's value of an integral that needs narrower panels is extrapolated
_RIM, _CLOSEST, _CLOSEST_TO_INFINITY = 1e-4, 1e-6, 1e-3  # a share of a panel, and distances from an end


def _kronrod(count: int) -> Array:
    """On the unit interval: the nodes that extend Gauss's rule, their weights, and Gauss's own weights."""
    x, w = legendre.leggauss(2 * count + 1)
    basis = legendre.legvander(x, count + 1)
    moments = (basis[:, :-1] * (w * basis[:, count])[:, None]).T @ basis  # the new nodes' polynomial cancels them
    stieltjes = np.append(np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1.0)
    added = legendre.legroots(stieltjes)
    added -= legendre.legval(added, stieltjes) / legendre.legval(added, legendre.legder(stieltjes))
    nodes, gauss = np.zeros((2, 2 * count + 1))
    nodes[::2], (nodes[1::2], gauss[1::2]) = added, legendre.leggauss(count)
    weights = np.linalg.solve(legendre.legvander(nodes, 2 * count).T, np.eye(len(nodes))[0])
    return np.array([(nodes + 1) / 2, weights, gauss / 2])


def _with_rims(rule: Array) -> Array:
    """More nodes, of no weight, on either side of each edge, and for each a row that forecasts it from the others."""
    count, rims = rule.shape[1], np.array([-_RIM, _RIM, 1 - _RIM, 1 + _RIM])
    known, wanted = (legendre.legvander(2 * places - 1, count - 1) for places in (rule[0], rims))
    forecasts = np.pad(wanted @ np.linalg.inv(known), ((0, 0), (0, len(rims))))
    return np.vstack([np.hstack([rule, [rims, 0 * rims, 0 * rims]]), forecasts])


_FINITE, _INFINITE = _kronrod(10), _kronrod(7)
_WATCHFUL = _with_rims(_FINITE)  # arithmetic alone can jump, as `arctan(1 / x)` does, and unseen if beside an edge


def _on_unit_interval(f: Any, low: float, high: float) -> Any:
    """An infinite end is at 0, where there is precision to spare. The whole line is folded onto half of it."""
    is_finite, has_origin = math.isfinite(high - low), math.isfinite(low) or math.isfinite(high)
    origin = low if math.isfinite(low) else high if math.isfinite(high) else 0.0
    width = high - low if is_finite else 1.0 if high > low else -1.0
    outward = 1.0 if (low if math.isfinite(high) else high) > 0 else -1.0

    def term(u: float) -> float:
        offset, speed = (width * u, width) if is_finite else (outward * (1 - u) / u, width / (u * u))
        total = 0.0
        for side in range(1 if has_origin else 2):
            total += f(origin + offset * (1 - 2 * side))
        return speed * total

    return term


def _measure(
    f: Smooth, direction: Array, is_value: bool, rule: Array, closest: float, panel: Array, terms: Array
) -> bool:
    """Fill in a panel's integral, error, magnitude and worst forecast, after its start and width.

    False if it is unresolved.
    """
    total, gauss, size, spread, surprise = 0.0, 0.0, 0.0, 0.0, 0.0
    count = rule.shape[1] + 3 - len(rule)
    for k in range(rule.shape[1]):
        place = panel[0] + panel[1] * rule[0, k]
        if k >= count and not closest < place < 1 - _CLOSEST:
            continue
        value, tangent = f.along(direction, place, 0.0)
        terms[k] = term = float(value) if is_value else float(tangent)
        if k >= count:
            for j in range(count):
                term -= float(rule[3 + k - count, j] * terms[j])
            surprise = max(surprise, abs(term))
            continue
        weight = float(rule[1, k])
        total, gauss, size = total + weight * term, gauss + float(rule[2, k]) * term, size + weight * abs(term)
    for k in range(count):
        spread += float(rule[1, k] * abs(terms[k] - total))
    share = 200 * abs(total - gauss) / spread if spread > 0 else 0.0
    error = max(spread * min(share * math.sqrt(share), 1.0), 50 * _EPSILON * size)
    panel[2], panel[3], panel[4] = panel[1] * total, panel[1] * error, panel[1] * size
    panel[5] = surprise - NOTICEABLE * size
    if not math.isfinite(size):
        abandon()
    return share < 1


def _refined(
    f: Smooth, direction: Array, is_value: bool, rule: Array, closest: float, panels: Array, count: int, tolerances: Any
) -> tuple[float, float, float, int]:
    """Halve the worst of `count` panels until all are fine enough: the integral, its error and magnitude, the count.

    The tolerances are absolute, relative to the integral, and relative to its magnitude.
    """
    terms, following, total, error, size = np.zeros(rule.shape[1]), 0, 0.0, 0.0, 0.0
    while True:
        is_resolved = _measure(f, direction, is_value, rule, closest, panels[following], terms)
        following += 1
        if following < count:
            continue
        worst, total, error, size = 0, 0.0, 0.0, 0.0
        for k in range(count):
            total, error, size = total + float(panels[k, 2]), error + float(panels[k, 3]), size + float(panels[k, 4])
            worst = k if panels[k, 3] > panels[worst, 3] else worst
        if error <= max(tolerances[0], tolerances[1] * abs(total), tolerances[2] * size) and (is_resolved or count > 1):
            break
        start, half = panels[worst, 0], panels[worst, 1] / 2
        if count == len(panels) or half < _NARROWEST:
            abandon()
        following, count = count - 1, count + 1
        for k in range(panels.shape[1]):  # the two halves go last
            panels[worst, k] = panels[following, k]
        panels[following, 0], panels[following, 1] = start, half
        panels[following + 1, 0], panels[following + 1, 1] = start + half, half
    return total, error, size, count


def _survey(
    f: Smooth, rule: Array, panels: Array, epsabs: float, epsrel: float, limit: int
) -> tuple[float, float, int]:
    """SciPy's value and error, and how many `panels` the value and its tangents need.

    One loop makes all the passes, so that the integrand is compiled once: SciPy's, the value's and each direction's.
    """
    directions, value, estimate, count, is_singular = directions_in(f.numbers), 0.0, 0.0, 0, False
    closest = _CLOSEST if rule.shape == _FINITE.shape else _CLOSEST_TO_INFINITY
    for turn in range(2 + len(directions)):
        if turn < 2:
            count = 1 if turn == 0 else _IF_DORMANT if has_dormant(f.numbers) else _PANELS
            for k in range(count):
                panels[k, 0], panels[k, 1] = k / count, 1 / count
        tolerances = (epsabs, epsrel, 0.0) if turn == 0 else (0.0, 0.0, _TOLERANCE)
        direction, chosen = directions[max(turn - 2, 0)], rule if turn == 0 else _WATCHFUL if turn == 1 else _FINITE
        total, error, size, count = _refined(f, direction, turn < 2, chosen, closest, panels, count, tolerances)
        if turn == 0:
            value, estimate, is_singular = total, error, bool(np.min(panels[:count, 1]) < _SINGULAR)
        if (turn == 0 and count >= limit) or (turn == 1 and abs(total - value) > 10 * estimate + 1e-9 * size):
            abandon()  # SciPy would warn, or one of the two has missed a narrow feature
        if turn == 1 and np.max(panels[:count, 5]) > NOTICEABLE * size:
            abandon()
        value = total if turn == 1 and is_singular else value
    return value, estimate, count


def quad(
    func: Any, a: Any, b: Any, args: Any = (), *, epsabs: float = 1.49e-8, epsrel: float = 1.49e-8, limit: int = 50
) -> Any:
    if not are_numbers(a, b, epsabs, epsrel) or not isinstance(limit, int):
        return NotImplemented
    integrand, low, high = hoisted(lambda x: float(func(x, *as_tuple(args))), 0.0), float(a), float(b)
    if integrand is None or (f := smooth(_on_unit_interval(integrand, low, high), 0.0)) is None:
        return NotImplemented
    if not (low < high or low > high) or not (epsabs > 0 or epsrel > 50 * _EPSILON):
        abandon()
    panels, rule = np.empty((_MOST_PANELS, 6)), _FINITE if math.isfinite(high - low) else _INFINITE
    value, error, count = _survey(f, rule, panels, number(epsabs), number(epsrel), limit)
    total, nodes = 0.0, _FINITE.shape[1]
    for k in range(count * nodes):
        start, width = panels[k // nodes, 0], panels[k // nodes, 1]
        total += float(width * _FINITE[1, k % nodes]) * f.active(start + width * _FINITE[0, k % nodes])
    return pinned(total, value), error
