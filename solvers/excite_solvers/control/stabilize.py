"""The stabilising gain of De Persis and Tesi, straight from the data matrices."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from excite_solvers import convex
from excite_solvers.control.algebra import (
    lower_root,
    spectral_radius,
    triangular_factor,
)
from excite_solvers.control.evidence import Evidence
from excite_solvers.control.params import SOURCE_HELP, ControlParams, NoiseSource, size_limit
from excite_solvers.control.transitions import Transitions
from excite_solvers.errors import SolverError
from excite_solvers.record import Record
from excite_solvers.registry import batch_method
from excite_solvers.results.control import ControllerResult
from excite_solvers.schema import Floats


class StabilizeParams(ControlParams):
    noise_source: NoiseSource = Field(default="both", description=SOURCE_HELP)


@batch_method("stabilize", params=StabilizeParams, limit=size_limit("stabilize", states=15, inputs=10))
def stabilize(record: Record, params: StabilizeParams) -> ControllerResult:
    """A stabilising gain straight from noisy measurements of the state (De Persis and Tesi).

    With the measured states ``Z0`` and ``Z1``, (n, T) and one tick apart, and the inputs ``U0``, maximise
    ``alpha`` over ``Q`` and the symmetric ``P = Z0 Q``, subject to
    ``[[P - alpha Z1 Z1', Z1 Q], [(Z1 Q)', P]] >= 0`` and ``[[I, Q], [Q', P]] >= 0``.
    Then ``K = U0 Q inv(P)``, of shape (m, n).

    The design does not use ``noise_bound``, and on noisy data the SDP is feasible even if no gain stabilises
    the plant. Only ``certified`` tells: it comes from a separate proof over all plants within the bound.

    References
    ----------
    Sznaier, "Control Oriented Learning in the Era of Big Data", equations (23) to (26).
    """
    evidence = Evidence(record, params)
    data = evidence.data
    table = np.hstack([data.regressors, data.targets])
    design = widest_margin(table, data.n)
    if design is None or spectral_radius(data.closed_loop(design[0])) >= 1:
        design = widest_margin(_levelled(data, table), data.n) or design
    K, alpha = design or (None, None)
    return evidence.result(K, evidence.certify(K), objective=alpha)


def _levelled(data: Transitions, table: Floats) -> Floats:
    """The transitions, with those far from the first scaled down. A multiple of a transition is one too.

    In a record that blows up, the last states dwarf what the inputs can do, and ``alpha`` vanishes.
    """
    table = table - table[0] * data.offset
    distance = np.linalg.norm(np.linalg.solve(lower_root(data.reach), table[:, : data.n].T), axis=0)
    weights = 1 / np.maximum(1, distance)
    return (table - data.offset * np.average(table, axis=0, weights=weights**2)) * weights[:, None]


def widest_margin(table: Floats, n: int) -> tuple[Floats, float] | None:
    """``K`` and ``alpha`` for the rows ``[z, u, z+]``, from a problem whose size is free of their number.

    ``Q`` matters only within the span of the data, so their triangular factor stands in for them. And
    ``alpha`` is the same in any coordinates of the state; where ``Z0`` is white, ``Q`` starts with ``P``.
    """
    import cvxpy as cp

    m = table.shape[1] - 2 * n
    factor = triangular_factor([table]).T
    basis, U0 = factor[:n, :n], factor[n : n + m]
    Z1 = np.linalg.solve(basis, factor[n + m :])

    P, free = cp.Variable((n, n), symmetric=True), cp.Variable((Z1.shape[1] - n, n))
    alpha, Q = cp.Variable(), cp.vstack([P, free])
    constraints = [
        cp.bmat([[P - alpha * (Z1 @ Z1.T), Z1 @ Q], [(Z1 @ Q).T, P]]) >> 0,
        cp.bmat([[np.eye(Z1.shape[1]), Q], [Q.T, P]]) >> 0,
        alpha <= 1e3,  # Unbounded if the state dies within one tick.
    ]
    try:
        best = convex.solve(cp.Problem(cp.Maximize(alpha), constraints), "The De Persis-Tesi inequality")
    except SolverError:
        return None
    if best <= 1e-8 or np.linalg.eigvalsh(np.asarray(P.value))[0] <= 0:
        return None
    pushed = U0 @ np.asarray(Q.value)
    return np.linalg.solve((basis @ np.asarray(P.value)).T, pushed.T).T, best
