"""Every so often: solve the working model, and renew what the planner derives from it."""

from __future__ import annotations

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.lookahead import group_information, steer
from excite_solvers.online.kernels.outlook import look_out
from excite_solvers.online.kernels.rls import dot, finite, regularise, solve
from excite_solvers.online.kernels.state import GREEDY, LOOKAHEAD, Model, Rig

LONGEST_INTERVAL = 256


@kernel
def _solve_with_prior(model: Model) -> None:
    R, nz, theta = model.fit.R, model.nz, model.theta[0]
    for group in range(len(model.jacobian)):
        free, root = group_information(model, R, group)
        for o in range(len(theta)):
            if model.group_of[o] != group:
                continue
            correlation = np.zeros(nz)
            for i in range(nz):
                unexplained = R[i, nz + o] - dot(model.known[o], R[i])
                for j in range(nz):
                    correlation[j] += free[i, j] * unexplained
            for j in range(nz):
                theta[o, j] = model.known[o, j]
            for i in range(nz):
                whitened = dot(root[i], correlation)
                for j in range(nz):
                    theta[o, j] += root[i, j] * whitened


@kernel
def refresh(rig: Rig, model: Model) -> None:
    now, limited = model.now[0], len(rig.limited) > 0
    interval = min(int(now.rows / (16 if limited else 8)), LONGEST_INTERVAL)
    now.refresh_at = now.learned + (1 if rig.planner == GREEDY and model.known_B else max(interval, 1))
    regularise(model.fit, now.rows)
    if model.nc > 0:
        regularise(model.controller_fit, now.rows)
    # Margins need enough rows to tell the noise, too.
    if now.rows < max(model.nz, model.nc) + (6 if limited else 0):
        return
    if model.nc > 0:
        solve(model.controller_fit.R, model.feedback)
    if len(model.group_of):
        _solve_with_prior(model)
    else:
        solve(model.fit.R, model.theta[0])
    if rig.planner == LOOKAHEAD:
        steer(rig, model, model.fit.R, model.gain)
    if limited:
        look_out(rig, model)
    now.ready = 1 if finite(model.theta.ravel()) and finite(model.outlook.ravel()) else 0
