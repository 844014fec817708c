"""What the exact likelihood charges for an unknown initial state.

Fitting that state by least squares rewards a predictor for remembering it, and so for being barely stable.
The exact likelihood takes the reward back through the log determinant of the state's information. The same
term makes the barrier that keeps the predictor stable during the descent.
"""

from __future__ import annotations

import numpy as np

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.system import System
from excite_solvers.schema import Complexes, Floats

INSIDE = 0.97


def barrier(system: System) -> float:
    """Infinite at the unit circle, and flat well inside, where it would bias what the data leave open."""
    return _memory(system.predictor_poles, 1.0) - _memory(system.predictor_poles, INSIDE)


def _memory(poles: Complexes, discount: float) -> float:
    """The log determinant of the observability Gramian in observer form."""
    return float(-np.log(np.abs(1 - discount * np.outer(poles, poles))).sum())


def _mirrored(poles: Complexes) -> Complexes:
    """Unstable poles reflected into the circle, where a predictor with no process noise has them."""
    outside = np.abs(poles) > 1
    return np.where(outside, 1 / np.where(outside, poles, 1), poles)


def start_price(system: System, data: Data) -> float:
    """For each unknown state, how much longer the predictor remembers than the plant does."""
    discount = _discount(data)
    if not system.K.any():
        return 0.0
    longer = _memory(system.predictor_poles, discount) - _memory(_mirrored(system.poles), discount)
    return _unknowns(data) * max(longer, 0.0)


def masked_price(system: System, data: Data) -> float:
    """What ``start_price`` misses in a record of several runs, for comparing structures.

    A predictor that forgets one mode quickly hides from that total how long it remembers another, and each
    run pays the reward again. So the slowest modes are compared alone.
    """
    discount = _discount(data)
    if len(data.segments) < 2 or not system.K.any():
        return 0.0
    both = (system.predictor_poles, _mirrored(system.poles))
    own, plant = (poles[np.argsort(-np.abs(poles))] for poles in both)
    longer = [_memory(own[:k], discount) - _memory(plant[:k], discount) for k in range(system.order + 1)]
    return (len(data.segments) - 1) * (max(longer) - max(longer[-1], 0.0))


def slopes(system: System, data: Data) -> tuple[Floats, Floats]:
    """The gradients by theta of the barrier and of the price."""
    at_circle, inside = (_slope(system.F, system.predictor_poles, each) for each in (1.0, INSIDE))
    wall = _through_predictor(system, at_circle - inside)
    if start_price(system, data) == 0:
        return wall, np.zeros_like(wall)
    price = _through_predictor(system, _slope(system.F, system.predictor_poles, _discount(data)))
    price[: system.order, : system.order] -= _plant_slope(system, _discount(data))
    return wall, _unknowns(data) * price


def _unknowns(data: Data) -> int:
    """The offset and each column of B are rewarded as an initial state is."""
    return len(data.segments) + 1 + len(data.inputs)


def _discount(data: Data) -> float:
    return float(np.exp(-max(len(data.segments), 1) / data.rows))


def _slope(matrix: Floats, poles: Complexes, discount: float) -> Floats:
    damped = discount * poles[:, None, None]
    return np.asarray(2 * (damped * np.linalg.inv(np.eye(len(matrix)) - damped * matrix.T)).sum(axis=0).real)


def _plant_slope(system: System, discount: float) -> Floats:
    if system.radius <= 1:
        return _slope(system.A, system.poles, discount)
    poles, right = np.linalg.eig(system.A)
    inner = _mirrored(poles.astype(complex))
    by_pole = 2 * np.sum(discount * inner / (1 - discount * np.outer(inner, inner)), axis=1)
    by_pole *= np.where(np.abs(poles) > 1, -(inner**2), 1)
    return np.asarray(((right * by_pole) @ np.linalg.pinv(right)).real.T)


def _through_predictor(system: System, by_F: Floats) -> Floats:
    return System.of(by_F, 0 * system.B, -system.K.T @ by_F, K=-by_F @ system.C.T).theta
