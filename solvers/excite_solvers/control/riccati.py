"""The LQR gain of a known plant."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_discrete_are

from excite_solvers.control.algebra import spectral_radius
from excite_solvers.control.transitions import Transitions
from excite_solvers.schema import Floats

# A gain past this, in spreads of the channels, acts through the rounding errors of a B that is zero.
_ROUNDING_GAIN = 1e13


def estimate_lqr(data: Transitions, Q: Floats, R: Floats) -> Floats | None:
    """The optimal gain for the least-squares estimate, or None if no gain stabilises it."""
    states, inputs = np.sqrt(np.diag(data.reach)), data.spread[data.n :]
    A, B = data.A * states / states[:, None], data.B * inputs / states[:, None]
    Q, R = Q * np.outer(states, states), R * np.outer(inputs, inputs)
    Q, R = Q / np.trace(R), R / np.trace(R)
    try:
        P = solve_discrete_are(A, B, Q, R)
        K = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        if spectral_radius(A + B @ K) >= 1:
            return None
    except (np.linalg.LinAlgError, ValueError):
        return None
    if np.abs(K * data.spread[: data.n] / states).max() > _ROUNDING_GAIN:
        return None
    return np.asarray(K * inputs[:, None] / states)
