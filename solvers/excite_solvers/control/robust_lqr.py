"""LQR that withstands the error of its own model."""

from __future__ import annotations

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag, solve_triangular

from excite_solvers.control.algebra import (
    lower_root,
    stationary_covariance,
)
from excite_solvers.control.evidence import CONFIDENCE, Evidence
from excite_solvers.control.params import CostParams, size_limit
from excite_solvers.control.plant_set import PlantSet
from excite_solvers.control.riccati import estimate_lqr
from excite_solvers.control.synthesis import (
    LOOSEST_GAMMA,
    RobustProblem,
    fir_response,
    search_gamma,
    static_cost_bound,
    static_gain,
)
from excite_solvers.control.transitions import Transitions
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results import Finding
from excite_solvers.results.control import ControllerResult, FirController
from excite_solvers.schema import Floats

MOST_FIR_SIZE = 48


class RobustLqrParams(CostParams):
    confidence: float = Field(
        default=CONFIDENCE,
        ge=0.9,
        le=1 - 1e-12,
        description="Without noise_bound, the level of the confidence region that the certificate covers.",
    )
    goal: Literal["cost", "bound"] = Field(
        default="cost",
        description="cost: the cheapest robustly stable gain. bound: the more cautious gain with the least "
        "guaranteed cost.",
    )
    horizon: int | None = Field(
        default=None, ge=2, description="Also design a dynamic (FIR) controller with this many taps."
    )


def _limit(shape: Shape, params: RobustLqrParams) -> str | None:
    if params.horizon and params.horizon * shape.outputs > MOST_FIR_SIZE:
        return (
            f"horizon times the number of states may be at most {MOST_FIR_SIZE}. Lower it, or leave it out."
        )
    return size_limit("robust_lqr", states=20, inputs=10)(shape, params)


@batch_method("robust_lqr", params=RobustLqrParams, limit=_limit)
def robust_lqr(record: Record, params: RobustLqrParams) -> ControllerResult:
    """An LQR gain that withstands the error of its model, with that error estimated from the data.

    The outputs, (samples, n), are the state of ``x+ = A x + B u + c + w``. System-level synthesis minimises
    the mean of ``x' Q x + u' R u`` on the least-squares estimate, subject to a small-gain condition. It
    makes ``K``, (m, n), stabilise every plant in a confidence ellipsoid, or that ``noise_bound`` allows.

    The confidence region takes ``w`` as white and the states as exact. Sensor noise or a hidden state biases
    it; where the residuals show either, the gain is not certified without ``noise_bound``.

    References
    ----------
    A reconstruction from the outline in Sznaier, "Control Oriented Learning in the Era of Big Data",
    section II-G (its reference 10).
    """
    evidence = Evidence(record, params, params.confidence)
    data = evidence.data
    Q, R = params.costs(data.spread, data.n)
    W = block_diag(Q, R)
    nominal = estimate_lqr(data, Q, R)

    def attempt(plants: PlantSet) -> Floats | None:
        problem, basis, inputs = _posed(data, plants, W, nominal)
        solve = partial(static_gain, problem)
        found = search_gamma(solve) if params.goal == "bound" else solve(LOOSEST_GAMMA)
        if found is None or static_cost_bound(problem, found[0]) is None:
            return None
        return inputs[:, None] * np.linalg.solve(basis.T, found[0].T).T

    K = evidence.design(attempt)
    fields: dict[str, object] = {"Q": Q, "R": R}
    findings = []
    if evidence.plants:
        fields["noise_std"] = _noise_std(data, evidence.plants)
        if K is not None:
            problem, basis, inputs = _posed(data, evidence.plants, W, K)
            fields["cost_bound"] = static_cost_bound(problem, K @ basis / inputs[:, None])
    if params.horizon:
        fields["fir"] = _fir(evidence, W, params.horizon)
        if fields["fir"] is None:
            message = "No FIR controller of this horizon is robustly stable. A longer one may be."
            findings.append(Finding(code="no_fir", message=message))
    return evidence.result(K, evidence.certify(K), tuple(findings), **fields)


def _noise_std(data: Transitions, plants: PlantSet) -> Floats:
    """The noise to design for: as measured, but at least in proportion to each state's uncertainty.

    Synthesis ties the shape of the noise to that of the uncertainty, and a nearly exact state would leave it
    singular.
    """
    radii, scale = np.diag(plants.left), np.sqrt(np.diag(data.reach))
    std = radii * np.max(data.noise_std / scale) / np.max(radii / scale)
    return np.maximum(np.maximum(std, data.noise_std), 1e-3 * scale * np.max(std / scale))


def _posed(
    data: Transitions, plants: PlantSet, W: Floats, K: Floats | None
) -> tuple[RobustProblem, Floats, Floats]:
    """The problem in coordinates ``x = basis @ x'``, ``u = inputs * u'``.

    They whiten the state under ``K`` or, without one, the noise.
    """
    std = _noise_std(data, plants)
    basis = np.diag(std)
    if K is not None:
        basis = lower_root(stationary_covariance(data.closed_loop(K), basis**2))
    scaled, inputs = plants.in_coordinates(basis)
    both = block_diag(basis, np.diag(inputs))
    doubt = np.linalg.norm(np.diag(plants.left) / std) * plants.right @ both
    return (
        RobustProblem(
            scaled.theta, solve_triangular(basis, np.diag(std), lower=True), doubt, both.T @ W @ both
        ),
        basis,
        inputs,
    )


def _fir(evidence: Evidence, W: Floats, horizon: int) -> FirController | None:
    def attempt(plants: PlantSet) -> FirController | None:
        problem, basis, inputs = _posed(evidence.data, plants, W, None)
        found = search_gamma(partial(fir_response, problem, horizon))
        if found is None:
            return None
        states = np.diag(basis)
        taps = found[0] * np.append(states, inputs)[:, None] / states
        certified = plants is evidence.plants and not evidence.memory
        return FirController(
            Px=taps[:, : len(states)],
            Pu=taps[:, len(states) :],
            certified=certified,
            cost_bound=found[1] if certified else None,
        )

    return evidence.design(attempt)
