"""Where the limited outputs would go if the command faded to rest, and how sure that is.

The model's uncertainty is carried by members: copies of it, each moved a little along a draw from the
estimate's covariance. Their disagreement, scaled back up, is the prediction's standard error.
"""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import pull_back
from excite_solvers.online.kernels.learning import noise_level
from excite_solvers.online.kernels.rls import assign, back_substitute
from excite_solvers.online.kernels.state import ONSET_SEEN, UNSEEN, WHOLLY_SEEN, Model, Rig
from excite_solvers.schema import Floats

# Exact data leave directions that only the ridge holds. Even along those, a member must stay linear.
PERTURBATION = 1e-6
NEAR_HORIZONS = 16
EVIDENCE = 5.0  # An input's effect counts as seen at this many standard errors.


@kernel
def _noise_factor(rig: Rig, model: Model) -> Floats:
    """Upper triangular N, with N'N the covariance of the innovations."""
    R, nz, p = model.fit.R, model.nz, len(model.known)
    factor = np.zeros((p, p))
    for o in range(p):
        variance = 0.0
        for i in range(o + 1):
            factor[i, o] = R[nz + i, nz + o] / math.sqrt(max(model.now[0].rows - nz, 1.0))
            variance += factor[i, o] ** 2
        factor[o, o] = math.sqrt(factor[o, o] ** 2 + max(noise_level(rig, model, o) ** 2 - variance, 0.0))
    return factor


@kernel
def _perturb(model: Model, factor: Floats) -> None:
    theta, draws = model.theta, model.draws
    members, p, nz = theta.shape
    for member in range(1, members):
        for o in range(p):
            row = theta[member, o]
            for j in range(nz):
                row[j] = 0.0
                for i in range(o + 1):
                    row[j] += PERTURBATION * draws[member - 1, j, i] * factor[i, o]
            back_substitute(model.fit.R, row)
            for j in range(nz):
                row[j] += theta[0, o, j]


@kernel
def standard_error(predictions: Floats) -> float:
    """Of ``predictions[0]``, from the other members'."""
    total = 0.0
    for member in range(1, len(predictions)):
        total += (predictions[member] - predictions[0]) ** 2
    return math.sqrt(total / (len(predictions) - 1)) / PERTURBATION


@kernel
def noise_ahead(model: Model, ticks: int, n: int) -> float:
    """The spread of limited output ``n``'s prediction. Past the reach it grows on as it last did."""
    last = model.noise[min(ticks, model.reach) - 1, n]
    still_growing = max(last**2 - model.noise[model.reach // 2, n] ** 2, 0.0)
    return math.sqrt(last**2 + still_growing * 2 * max(ticks / model.reach - 1, 0.0))


@kernel
def _weigh_evidence(model: Model) -> None:
    outlook = model.outlook
    horizons, limited, members, _ = outlook.shape
    effects = np.zeros(members)
    for n in range(limited):
        for i in range(model.evident.shape[1]):
            effect = doubt = 0.0
            model.evident[n, i] = UNSEEN
            for k in range(horizons):
                for member in range(members):
                    effects[member] = outlook[k, n, member, model.command_at + i]
                effect += effects[0] ** 2
                doubt += standard_error(effects) ** 2
                if k >= NEAR_HORIZONS - 1 and effect > EVIDENCE**2 * doubt:
                    model.evident[n, i] = WHOLLY_SEEN if k == horizons - 1 else ONSET_SEEN


@kernel
def look_out(rig: Rig, model: Model) -> None:
    """Bring the model's members, ``outlook``, ``noise`` and ``evident`` up to date."""
    factor = _noise_factor(rig, model)
    _perturb(model, factor)
    members, p, _ = model.theta.shape
    horizons, outlook = model.horizons, model.outlook
    at_rest, no_z, on_y = np.zeros(len(rig.rest)), np.zeros(0), np.zeros(p)
    for n in range(len(rig.limited)):
        for member in range(members):
            a, theta = np.zeros(len(model.w)), model.theta[member]
            variance, k = 0.0, 0
            for ahead in range(1, model.reach + 1):
                on_y.fill(0.0)
                on_y[rig.limited[n]] = 1.0 if ahead == 1 else 0.0
                pull_back(model, theta, at_rest, a, no_z, on_y)
                if member == 0:
                    for i in range(p):
                        shock = 0.0
                        for o in range(i, p):
                            shock += factor[i, o] * on_y[o]
                        variance += shock**2
                    model.noise[ahead - 1, n] = math.sqrt(variance)
                if ahead == horizons[k]:
                    assign(outlook[k, n, member], a)
                    k += 1
    _weigh_evidence(model)
