"""One step of each method. The plan tries it on jets, and the derivative is taken through it on states."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.scipy._limited_order import NEWTON_STEPS, to_limited_order
from stadt.rules.standard.deferred import pinned, plainly
from stadt.runtime.language import refuse
from stadt.solvers.implicit import jacobian_at
from stadt.solvers.probes import Field

_EXPLICIT: Any = integrate.DOP853
_COUPLINGS, _WEIGHTS, _OFFSETS = _EXPLICIT.A, _EXPLICIT.B, _EXPLICIT.C
_MOST_ITERATIONS = 12
# A trial adds a stage at the end of the step. Its checks are two errors, and how the last two stages differ.
TRIAL, TRIAL_OFFSETS = np.pad(np.vstack([_COUPLINGS, _WEIGHTS]), ((0, 0), (0, 1))), np.append(_OFFSETS, 1)
CHECKS = _EXPLICIT.E5, _EXPLICIT.E3, np.diff(np.eye(len(TRIAL))[-2:], axis=0)[0], TRIAL[-1] - TRIAL[-2]
SHOWN = 0.013  # the least share of a jump among the stages that the first check shows

# Radau IIA with three stages is collocation at these points. Its error is estimated as by Hairer and Wanner.
_NODES = np.array([(4 - math.sqrt(6)) / 10, (4 + math.sqrt(6)) / 10, 1])
_COLLOCATION = np.vander(_NODES, 4, True)[:, 1:] / np.arange(1, 4) @ np.linalg.inv(np.vander(_NODES, 3, True))
_ESTIMATE = np.array([-13 - 7 * math.sqrt(6), -13 + 7 * math.sqrt(6), -1]) / 3
_REAL_EIGENVALUE = 3 + 3 ** (2 / 3) - 3 ** (1 / 3)

Rate = Callable[[float, Array], Array]  # of jets, at a share of the step. None if a switch has flipped there
Norm = Callable[[Array, Array], float]  # of an error, given the jets at the end of the step


def explicit_step(slope: Field, t: Any, y: Array, width: Any) -> Array:
    stages = np.zeros((len(_WEIGHTS), len(y)), y.dtype)
    for k in range(len(_WEIGHTS)):
        stages[k] = slope(t + float(_OFFSETS[k]) * width, y + width * (_COUPLINGS[k] @ stages))
    return y + width * (_WEIGHTS @ stages)


def all_stages(slope: Field) -> Field:
    """From a time and a width, and a state, to the slopes at the stages of that step and at its end."""

    def stages_of(step: tuple[float, float], y: Array) -> Array:
        stages = np.zeros((len(TRIAL_OFFSETS), len(y)), y.dtype)
        for k in range(len(TRIAL_OFFSETS)):
            stages[k] = slope(step[0] + float(TRIAL_OFFSETS[k]) * step[1], y + step[1] * (TRIAL[k] @ stages))
        return stages

    return stages_of


def stage_by_stage(rate: Rate, jets: Array, first: Array, width: float) -> Array | None:
    """The same for jets, with the stages along the last axis but one."""
    stages = np.zeros((*jets.shape[:2], len(TRIAL), jets.shape[2]), jets.dtype)
    stages[:, :, 0] = first
    for k in range(1, len(TRIAL)):
        if (found := rate(float(TRIAL_OFFSETS[k]), jets + width * (TRIAL[k] @ stages))) is None:
            return None
        stages[:, :, k] = found
    return stages


def judged(stages: Array, jets: Array, width: float, norm: Norm) -> tuple[Array, float, float]:
    """The jets after an explicit step, its error, and its width times the fastest rate that it has seen."""
    end = jets + width * (TRIAL[-1] @ stages)
    fifth, third, change, gap = (norm(width * (row @ stages), end) for row in CHECKS)
    return end, fifth * (fifth / math.hypot(fifth, 0.1 * third)) if fifth else 0.0, change / (gap or np.inf)


def is_uneven(stages: Array, sizes: Array, least: float) -> bool:
    """Whether the slopes at the stages may hold a jump of `least` times their size, or times `sizes`."""
    return bool(np.any(np.abs(CHECKS[0] @ stages) > SHOWN * least * np.maximum(np.abs(stages).max(-2), sizes)))


def _inverse(jacobians: Array, width: float) -> Array:
    size = len(_NODES) * jacobians.shape[-1]
    coupled = np.einsum("ij,jab->iajb", _COLLOCATION, jacobians).reshape(size, size)
    return np.linalg.inv(np.eye(size) - width * coupled)


def try_implicit(
    rate: Rate, jets: Array, first: Array, width: float, norm: Norm, jacobian: Array
) -> tuple[Array, float, Array] | None:
    """The jets after the step, its error, and the states at its stages. Every row iterates with one Jacobian."""
    inverse, gains = _inverse(np.array([jacobian] * len(_NODES)), width), np.zeros((len(_NODES), *jets.shape))
    for _ in range(_MOST_ITERATIONS):
        rates = []
        for node, gain in zip(_NODES.tolist(), gains):
            rates.append(rate(node, jets + gain))
            if rates[-1] is None:
                return None
        defect = np.moveaxis(gains - width * np.tensordot(_COLLOCATION, rates, 1), 0, -2)
        change = np.moveaxis((defect.reshape(*jets.shape[:2], -1) @ inverse.T).reshape(defect.shape), -2, 0)
        gains -= change
        if not (size := norm(change, jets + gains[-1])) < 1e12 or size < 1e-2:
            break
    end = jets + gains[-1]
    if not size < 1e-2:
        return end, np.inf, None
    if rate(1.0, end) is None:
        return None
    damping = np.linalg.inv(_REAL_EIGENVALUE / width * np.eye(len(jacobian)) - jacobian)
    error = (first + np.tensordot(_ESTIMATE, gains, 1) / width) @ damping.T
    return end, norm(error, end), jets[0, 0] + gains[:, 0, 0]


def jacobian_of(slope: Field, t: float, y: Array) -> Array:
    return jacobian_at(functools.partial(slope, t), y)[1]


def _defect(slope: Field, t: float, y: Array, width: float, stages: Array) -> Array:
    slopes = np.zeros(stages.shape)
    for k in range(len(_NODES)):
        slopes[k] = slope(t + float(_NODES[k]) * width, stages[k].copy())
    return np.ravel(stages - y - width * (_COLLOCATION @ slopes))


def _newton_matrix(slope: Field, t: float, width: float, stages: Array) -> Array:
    """The inverse of the Jacobian of `_defect`."""
    jacobians = np.array([jacobian_of(slope, t + node * width, y) for node, y in zip(_NODES.tolist(), stages)])
    if not np.all(np.isfinite(jacobians)):
        refuse(f"this stiff equation has an infinite slope near t = {t:.6g}", "Smooth its right-hand side there.")
    return _inverse(jacobians, width)


def implicit_step(slope: Field, t: float, y: Array, width: float, solution: Array) -> Array:
    """`solution` has the states at the stages."""
    inverse, stages = plainly(_newton_matrix, slope, t, width, solution), solution
    for _ in range(NEWTON_STEPS):
        stages = pinned(stages - (inverse @ _defect(slope, t, y, width, stages)).reshape(stages.shape), solution)
    return to_limited_order(stages[-1])


def euler_step(slope: Field, t: Any, y: Array, width: Any) -> Array:
    return y + width * slope(t, y.copy())


def _midpoint_step(slope: Field, t: Any, y: Array, width: Any) -> Array:
    return y + width * slope(t + width / 2, euler_step(slope, t, y, width / 2))


def _step_of_order(order: int) -> Callable[..., Array]:
    return {1: euler_step, 2: _midpoint_step}.get(order, explicit_step)


def shifted(slope: Field, time: Any, y: Array, shift: Any, order: int) -> Array:
    """The state a time `shift` later, where `shift` is 0 but has derivatives. The slope is asked only at `time`."""
    return plainly(_step_of_order, order)(slope, time, y, shift)
