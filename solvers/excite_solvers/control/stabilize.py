"""The stabilising gain of De Persis and Tesi, straight from the data matrices."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from excite_solvers import convex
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
    ``[[P - alpha Z1 Z1', Z1 Q], [(Z1 Q)', P]] >= 0`` and ``[[I, Q], [Q', P]] >= 0``. Then ``K = U0 Q inv(P)``.

    The design does not use ``noise_bound``, and on noisy data the SDP is feasible even if no gain stabilises
    the plant. Only ``certified`` tells: it comes from a separate proof over all plants within the bound.

    References
    ----------
    Sznaier, "Control Oriented Learning in the Era of Big Data", equations (23) to (26).
    """
    evidence = Evidence(record, params)
    K, alpha = widest_margin(evidence.data) or (None, None)
    return evidence.result(K, evidence.certify(K), objective=alpha)


def widest_margin(data: Transitions) -> tuple[Floats, float] | None:
    """``K`` and ``alpha``, from a problem whose size is free of the number of samples.

    ``Q`` matters only within the span of the regressors and the residuals, and ``alpha`` is the same in any
    coordinates of the state. In those that whiten ``Z0``, ``Q = [P; L; N]``, where ``L`` weighs the part of
    the input that the state does not explain and ``N`` weighs the residuals.
    """
    import cvxpy as cp

    n, m = data.n, data.m
    factor = np.linalg.qr(data.regressors, mode="r").T
    basis = factor[:n, :n]
    residual_root = np.linalg.qr(data.residuals, mode="r").T
    Z1 = np.linalg.solve(basis, np.hstack([data.theta @ factor, residual_root]))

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
    pushed = factor[n:] @ np.asarray(Q.value)[: n + m]
    return np.linalg.solve((basis @ P.value).T, pushed.T).T, best
