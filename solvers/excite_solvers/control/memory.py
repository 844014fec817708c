"""A test of the assumption behind every certificate: that the recorded state sums up the past."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from excite_solvers.control.algebra import (
    CHUNK,
    spectral_radius,
    triangular_factor,
)
from excite_solvers.control.transitions import Transitions
from excite_solvers.schema import Floats, Ints

MOST_LAGS = 8
MOST_COLUMNS = 120
FALSE_ALARM = 1e-3


@dataclass(frozen=True)
class Memory:
    """A fit ``x+ = sum(taps[k] @ [x, u][t - k])`` that explains the record better than ``[A B]`` does."""

    taps: Floats  # (lags + 1, n, n + m)
    channel: str  # The state that shows it most clearly.

    def closed_loop_radius(self, K: Floats) -> float:
        count, n, _ = self.taps.shape
        top = np.hstack(list(self.taps @ np.vstack([np.eye(n), K])))
        return spectral_radius(np.vstack([top, np.eye((count - 1) * n, count * n)]))


def find_memory(data: Transitions) -> Memory | None:
    """F-test whether earlier rows predict the residuals: a hidden state, dead time, or coloured noise."""
    size = data.n + data.m
    steps = np.arange(data.count)
    unbroken = steps - np.maximum.accumulate(np.where(np.diff(data.rows, prepend=-2) > 1, steps, 0))
    possible = [
        lags
        for lags in range(1, min(MOST_LAGS, MOST_COLUMNS // size - 1) + 1)
        if np.count_nonzero(unbroken >= lags) >= 2 * size * (lags + 1)
    ]
    if not possible:
        return None
    # One lag is the sharper test for sensor noise; the most lags give the better model.
    fits = [_fit(data, np.flatnonzero(unbroken >= lags), lags) for lags in sorted({1, possible[-1]})]
    chances = np.min([chance for chance, _ in fits], axis=0)
    if chances.min() * data.n * len(fits) > FALSE_ALARM:
        return None
    return Memory(fits[-1][1], data.record.outputs[int(np.argmin(chances))])


def _fit(data: Transitions, steps: Ints, lags: int) -> tuple[Floats, Floats]:
    """Each state's p-value for the earlier rows, and the taps."""
    size = data.n + data.m
    width = 1 + size * (lags + 1)

    def rows(part: Ints) -> Floats:
        window = [data.regressors[part - lag] / data.spread for lag in range(lags + 1)]
        return np.column_stack([np.ones(len(part)), *window, data.residuals[part]])

    factor = triangular_factor(map(rows, np.split(steps, np.arange(CHUNK, len(steps), CHUNK))))

    def regress(columns: int) -> tuple[Floats, Floats, int]:
        weights, _, rank, _ = np.linalg.lstsq(factor[:, :columns], factor[:, width:], rcond=1e-11)
        squares = np.sum((factor[:, width:] - factor[:, :columns] @ weights) ** 2, axis=0)
        return np.asarray(weights), squares + len(steps) * data.rounding**2, int(rank)

    (_, before, base_rank), (weights, after, rank) = regress(1 + size), regress(width)
    added, left = max(rank - base_rank, 1), len(steps) - rank
    chances = fdtrc(added, left, np.maximum(before / after - 1, 0) * left / added)
    taps = weights[1:].reshape(lags + 1, size, data.n).transpose(0, 2, 1) / data.spread
    taps[0] += data.theta
    return chances, taps
