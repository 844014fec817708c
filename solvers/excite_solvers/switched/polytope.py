"""Linear programmes over the parameters that keep every equation error within a bound."""

from __future__ import annotations

import numpy as np

from excite_solvers.errors import SolverError
from excite_solvers.schema import Floats


def minimise(cost: Floats, faces: Floats, limits: Floats, radius: float) -> tuple[Floats, Floats]:
    """Minimise ``cost @ x`` over ``faces @ x <= limits``, ``|x| <= radius``, and give the multipliers.

    Few of the faces matter, so they are added as they are violated, and time is linear in their number.
    """
    from scipy.optimize import linprog

    batch = 12 * len(cost)
    rows = np.argsort(limits)[:batch]
    while True:
        found = linprog(
            cost, faces[rows], limits[rows], bounds=(-radius, radius), options={"presolve": False}
        )
        if not found.success:
            raise SolverError(
                f"A linear programme failed ({found.message}). Look for constant or duplicated channels."
            )
        excess = faces @ found.x - limits
        excess[rows] = 0.0
        violated = np.flatnonzero(excess > 1e-7)
        if not len(violated):
            multipliers = np.zeros(len(faces))
            multipliers[rows] = np.maximum(-found.ineqlin.marginals, 0.0)
            return found.x, multipliers
        rows = np.concatenate([rows, violated[np.argsort(-excess[violated])[:batch]]])


def minimax_fit(phi: Floats, target: Floats) -> Floats:
    """The ``theta`` with the least ``max |target - phi @ theta|``."""
    left, singular, right = np.linalg.svd(phi, full_matrices=False)
    rank = int(np.sum(singular > 1e-12 * singular[0]))
    basis = left[:, :rank] * np.sqrt(len(phi))
    weights = basis.T @ target / len(phi)
    errors = target - basis @ weights
    # Around the least-squares fit and in units of its largest error, the programme is well scaled.
    if (worst := np.abs(errors).max()) > 0:
        faces = np.column_stack([np.vstack([basis, -basis]), np.full(2 * len(phi), -1.0)])
        step, _ = minimise(np.eye(rank + 1)[-1], faces, np.concatenate([errors, -errors]) / worst, 1.0)
        weights += worst * step[:-1]
    return np.asarray(right[:rank].T @ (weights * np.sqrt(len(phi)) / singular[:rank]))
