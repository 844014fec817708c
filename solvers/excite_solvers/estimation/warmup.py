"""Compile the estimator's kernels, or load them from Numba's cache."""

from __future__ import annotations

import numpy as np

from excite_solvers.estimation.analysis import Question, analyse
from excite_solvers.record import Record


def warm_up() -> None:
    """Fit a small plant, which calls every kernel with the one signature that it has."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=(64, 1))
    y = np.roll(u, 1, axis=0) + 0.1 * rng.normal(size=u.shape)
    if predictor := analyse(Record.of(u, y), Question()).predictor:
        predictor.sensitivity(u, y)
