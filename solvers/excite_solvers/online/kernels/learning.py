"""One sample into the working model: gate it, learn from it, and advance the filters."""

from __future__ import annotations

import math

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import shift
from excite_solvers.online.kernels.rls import add_row, column_norm, whiten
from excite_solvers.online.kernels.state import Model, Rig
from excite_solvers.schema import Floats

GATE = 8.0  # Standard deviations of the innovation beyond which a sample is a surprise.
SURPRISE_LEAK = 0.97
# Up to this many recent surprises are replaced by their prediction. Beyond it the sensor is followed, for
# safety's sake, but not learned from: a burst must not ruin the model.
BRIDGED = 3.5
REAL_CHANGE = 16.0
BLIND_TICKS = 3


@kernel
def noise_level(rig: Rig, model: Model, output: int) -> float:
    """The innovation's standard deviation, floored by what the sensor and the ridge can resolve."""
    column = model.nz + output
    fitted = column_norm(model.fit.R, column, model.nz) / math.sqrt(max(model.now[0].rows - model.nz, 1.0))
    return max(fitted, 0.3 * rig.sensors[output].resolution, 1e-4 * model.fit.spread[column])


@kernel
def _learn_controller(model: Model, m: int) -> None:
    w, row, nc = model.w, model.row, model.nc
    for j in range(nc):
        row[j] = w[model.nz + j]
    for i in range(m):
        row[nc + i] = w[model.feedback_at + i]
    add_row(model.controller_fit, row, model.keep)


@kernel
def set_input(rig: Rig, model: Model, w: Floats, acted: Floats, command: Floats) -> bool:
    """Put the input that acted into ``w``. An unknown one is guessed from the command, and gives False."""
    known = True
    for i in range(len(acted)):
        own = command[i] - rig.rest[i]
        if math.isnan(acted[i]):
            known = False
            added = 0.0
            for j in range(model.nc):
                added += model.feedback[i, j] * w[model.nz + j]
            w[model.u_at + i] = own + added
        else:
            if math.isnan(model.origin[i]):
                model.origin[i] = acted[i] - own
            w[model.u_at + i] = acted[i] - model.origin[i]
        w[model.feedback_at + i] = w[model.u_at + i] - own
    return known


@kernel
def learn(rig: Rig, model: Model, acted: Floats, command: Floats, y: Floats) -> None:
    """Take in the input that acted up to this tick, and the outputs measured at it. NaN is unknown."""
    now, w, origin = model.now[0], model.w, model.origin
    nz, m, p = model.nz, len(acted), len(y)
    row = model.row[: nz + p]
    if not set_input(rig, model, w, acted, command):
        now.skip = max(now.skip, 1 if model.plain else model.settle)
    present = 0
    for o in range(p):
        if not math.isnan(y[o]):
            present += 1
            if math.isnan(origin[m + o]):
                origin[m + o] = y[o]
            w[model.y_at + o] = model.held[o] = y[o] - origin[m + o]

    predicts = now.rows > nz + 4
    gating = now.skip == 0 and now.rows > 1.5 * nz + 16
    surprised = False
    if present < p or gating:
        for j in range(nz + p):
            row[j] = w[j] if j < nz else 0.0
        allowance = GATE * math.sqrt(1 + whiten(model.fit.R, row, nz))
        for o in range(p):
            expected = -row[nz + o]
            if math.isnan(y[o]):
                # An unstable estimate, left to itself through a long gap, would overflow.
                sane = predicts and abs(expected - model.held[o]) < 1e3 * model.fit.spread[nz + o]
                w[model.y_at + o] = expected if sane else model.held[o]
            elif (
                gating
                and rig.sensors[o].resolution > 0
                and abs(w[model.y_at + o] - expected) > allowance * noise_level(rig, model, o)
            ):
                surprised = True
                if now.surprises + 1 < BRIDGED:
                    w[model.y_at + o] = expected
    now.surprises = SURPRISE_LEAK * now.surprises + (1.0 if surprised else 0.0)

    if now.skip > 0:
        now.skip -= 1
    elif present == p and (not surprised or now.surprises > REAL_CHANGE):
        if model.nc > 0:
            _learn_controller(model, m)
        for j in range(nz + p):
            row[j] = w[j] if j < nz else w[model.y_at + j - nz]
        add_row(model.fit, row, model.keep)
        now.learned += 1
        now.rows = model.keep**2 * now.rows + 1

    now.blind = now.blind + 1 if present == 0 else 0
    if now.blind > BLIND_TICKS:
        now.skip = max(now.skip, model.settle)
    elif present < p and not predicts:
        now.skip = max(now.skip, 1)
    shift(model, w)
