"""The bound on the equation error: its default, and moving a model to meet it."""

from __future__ import annotations

import numpy as np

from excite_solvers.switched.points import EXACT, Modes, Points
from excite_solvers.switched.polytope import minimax_fit
from excite_solvers.switched.refit import inliers


def default_bound(points: Points, pilot: Modes) -> float:
    """Somewhat above the largest error of a first fit, since too low a bound does more harm than too high."""
    errors = points.errors(pilot)[inliers(points, pilot)]
    return max(1.5 * float(np.abs(errors).max()), 10 * EXACT)


def meet_bound(points: Points, modes: Modes, bound: float) -> Modes:
    """Move each mode toward its minimax fit until its errors are within ``bound``, if all can get there."""
    if np.abs(points.errors(modes)).max() <= bound:
        return modes
    closest = np.abs(points.r @ modes.normals.T).argmin(axis=1)
    labels = np.where(np.abs(points.errors(modes)) <= bound, modes.labels, closest)
    normals = modes.normals.copy()
    for mode, normal in enumerate(normals):
        r = points.r[labels == mode]
        errors = r @ normal
        if not (outside := np.abs(errors) > bound).any():
            continue
        inner = np.append(1.0, -minimax_fit(r[:, 1:], r[:, 0]))
        inner_errors = r @ inner
        if np.abs(inner_errors).max() > bound:
            return modes
        needed = (errors - np.copysign(bound, errors))[outside] / (errors - inner_errors)[outside]
        normal += (0.99 * needed.max() + 0.01) * (inner - normal)
    return Modes(normals, labels)
