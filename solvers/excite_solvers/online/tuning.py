"""Retuning the working model to a fitted one.

The filters take the poles of the fitted predictor, twice. The regressor then spans that predictor and its
derivatives, so the planner can work for the few parameters of the fitted model, at every tick.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.estimation.analysis import Analysis, Predictor
from excite_solvers.online.kernels import ticks
from excite_solvers.online.kernels.state import Model, Rig, model_handle, rig_handle
from excite_solvers.online.rig_state import limited_outputs
from excite_solvers.online.working_model import (
    SHORTEST_REACH,
    Layout,
    depth_of,
    first_layout,
    new_model,
)
from excite_solvers.schema import Floats

LONGEST_REACH = 2048
LARGEST_REGRESSOR = 160
# Multiplications that one refresh may spend on the fitted model's information matrix.
REFRESH_WORK = 2e6
RELEARNED_ROWS = 4096
LEAST_ANCHOR = 1e-5  # Of an output's spread. Exact data need an anchor too.
EXPLORE = 0.1
BROADBAND = (0.05, 0.95)
# So that the working model can show what the fitted one has missed.
SPARE_POLES = (0.93, 0.7, 0.0)
# More of them under output limits, whose margins must not rest on the fitted structure being right.
GUARDED_SPARE_POLES = (0.8, 0.97, 0.4, 0.9, 0.0, 0.6)


def retuned(config: SessionConfig, rig: Rig, analysis: Analysis, was_plain: bool) -> Model | None:
    """A working model that has learned ``rig.window`` without its spikes; None to keep the present one.

    If nothing is wrong with what a plain one has learned, its successor learns nothing and inherits that.
    """
    predictor = analysis.predictor
    if predictor is None and not analysis.spikes.any():
        return None
    m, p = len(config.inputs), len(config.outputs)
    rows = rig.window.copy()
    rows[:, m : m + p][analysis.spikes] = np.nan
    rows = rows[-RELEARNED_ROWS:]
    layout = _layout(config, analysis, len(rows))
    model = new_model(config, layout)
    if predictor and layout.dead_time:
        _anchor(config, model, layout, predictor)
        # The filters start from rest, which the plant need not have done.
        model.now["skip"] = min(_memory(layout), len(rows) // 4)
    if not (was_plain and model.plain) or analysis.spikes.any():
        ticks.relearn(rig_handle(rig), model_handle(model), np.vstack([rows[:1], rows]))
    if predictor is None or config.planner.kind not in ("lookahead", "greedy"):
        return model
    if config.model.kind == "io":
        model = model._replace(broadband=_broadband(config, predictor))
    if layout.dead_time:
        return _aimed(config, model, layout, predictor)
    if config.planner.criterion == "response" and predictor.plain and model.plain:
        return model._replace(loss=np.pad(predictor.regressor_weight(), (1, 0)))
    return model


def _memory(layout: Layout) -> int:
    """Ticks for which the filters remember an impulse."""
    slowest = max(abs(pole) for pole in layout.poles)
    return int(min(6 / (1 - slowest), LONGEST_REACH)) + max(layout.dead_time) + 3 * depth_of(layout.poles)


def _anchor(config: SessionConfig, model: Model, layout: Layout, predictor: Predictor) -> None:
    """Start the coefficients of past outputs at the fitted predictor's, with the weight of some rows.

    Only the noise tells those coefficients apart. Left free, their errors add up at the filters' peaks, and
    give the working model unstable poles that the plant does not have.
    """
    m, p, depth, length = len(config.inputs), len(config.outputs), depth_of(layout.poles), _memory(layout)
    impulse = np.zeros((length, p))
    impulse[0] = 1
    basis = ticks.regressors(model_handle(model), np.zeros((length, m)), impulse)[:, 1 : 1 + depth]
    system, scale = predictor.system, predictor.scaling.y_scale
    response, state, F = np.zeros((length, p, p)), system.K, system.F
    for tick in range(length if state.any() else 0):
        response[tick], state = system.C @ state, F @ state
    coefficients = np.einsum("tk,toc->cko", basis, response * scale[:, None] / scale).reshape(p * depth, p)
    peak = sum((1 + abs(pole)) / (1 - abs(pole)) for pole in layout.poles)
    noise = np.maximum(predictor.noise, LEAST_ANCHOR * scale)
    weight, past = np.repeat(noise, depth) * np.sqrt(8 * p * peak), np.arange(1, 1 + p * depth)
    model.fit.R[past, past] = weight
    model.fit.R[past, model.nz :] = weight[:, None] * coefficients


def _broadband(config: SessionConfig, predictor: Predictor) -> float:
    """If the run waits for an accuracy, and what limits that is a mode that could hide, go and look."""
    odds = min(predictor.unexplored, 1e3) ** 2 if config.stop.accuracy else 0.0
    return float(np.clip(odds / (1 + odds), *BROADBAND))


def _layout(config: SessionConfig, analysis: Analysis, rows: int) -> Layout:
    predictor = analysis.predictor
    if predictor is None:
        return first_layout(config)
    dead_time = [max(0, int(late) - 1) for late in predictor.delay]
    reach = _reach(analysis, rows) + max(dead_time)
    is_poster = config.planner.kind == "greedy" and config.model.kind == "state"
    guarded = len(limited_outputs(config)) > 0
    # Sensor noise cannot be told from a fast plant until the state has moved. Limits must not bet on it.
    if predictor.plain and guarded and analysis.verdict == "insufficient":
        return replace(first_layout(config), reach=reach)
    if predictor.plain or (is_poster and not guarded):
        return Layout(reach=reach)

    fitted = [complex(pole) for pole in predictor.poles if pole.imag >= 0]
    # A filter slower than the record would remember nothing but its own start.
    fitted = [pole * min(1, (1 - 8 / max(rows, 16)) / max(abs(pole), 1e-9)) for pole in fitted]
    channels = len(config.inputs) + len(config.outputs)
    room = LARGEST_REGRESSOR // channels
    if depth_of(fitted) + 1 > room:
        return replace(first_layout(config), reach=reach)
    poles, again, spare = [0j, *fitted], sorted(fitted, key=abs, reverse=True), SPARE_POLES
    wished = [*again, *spare]
    if guarded and config.model.kind == "io":
        wished = [*spare, *GUARDED_SPARE_POLES[:3], *again, *GUARDED_SPARE_POLES[3:]]
    room = min(room, rows // (3 * channels))
    for pole in wished:
        if depth_of([*poles, pole]) <= room:
            poles.append(pole)
    return Layout(sorted(poles, key=abs), dead_time, reach)


def _reach(analysis: Analysis, rows: int) -> int:
    """Long enough for the slowest mode to swing or settle, if the record is."""
    poles = np.array([complex(pole) for pole in analysis.model.poles] if analysis.model else [], complex)
    rates = np.log(poles[np.abs(poles) > 0.5])
    slowest = np.maximum(np.abs(rates.real) / 2, np.abs(rates.imag) / 10).min(initial=1.0)
    return int(max(SHORTEST_REACH, min(1 / max(slowest, 1 / LONGEST_REACH), rows / 2)))


def _aimed(config: SessionConfig, model: Model, layout: Layout, predictor: Predictor) -> Model:
    """Make the planner work for the fitted model's parameters, not for the regressor's many."""
    jacobian = _jacobian(config, layout, predictor)
    p, nz, parameters = jacobian.shape
    criterion = config.planner.criterion
    loss = np.zeros((0, 0)) if criterion == "D" else np.pad(predictor.weight(criterion), (0, p))
    if config.planner.kind == "lookahead" and p * nz * parameters**2 <= REFRESH_WORK:
        return model._replace(jacobian=jacobian[None], loss=loss, explore=EXPLORE)

    # Otherwise fix the weight on the regressor's coefficients that has the same gradient just now.
    R = model.fit.R[:nz, :nz]
    stacked = (R @ jacobian).reshape(p * nz, parameters)
    scale = np.maximum(np.linalg.norm(stacked, axis=0), 1e-300)
    left, values, right = np.linalg.svd(stacked / scale, full_matrices=False)
    seen = values > 1e-8 * values[0]
    basis, root = left[:, seen].reshape(p, nz, -1), right[seen] / scale / values[seen, None]
    weighted = basis @ (root @ loss @ root.T) if len(loss) else basis
    gradient = np.einsum("oik,ojk->ij", weighted, basis, optimize=True)
    gradient = (1 - EXPLORE) * gradient / np.trace(gradient) + EXPLORE * np.eye(nz) / nz
    return model._replace(loss=R.T @ gradient @ R)


def _jacobian(config: SessionConfig, layout: Layout, predictor: Predictor) -> Floats:
    """J, ``(outputs, nz, parameters)``, with ``z J`` the sensitivity of a prediction. Offsets come last."""
    m, p = len(config.inputs), len(config.outputs)
    length, blank = _memory(layout), new_model(config, layout)
    regressors, sensitivities = [], []
    for channel in range(m + p):
        impulse = np.zeros((length, m + p))
        impulse[0, channel] = 1
        u, y = impulse[:, :m].copy(), impulse[:, m:].copy()
        regressors.append(ticks.regressors(model_handle(blank), u, y)[:-1, 1:])
        sensitivities.append(predictor.sensitivity(u, y)[1:].reshape(length - 1, -1))
    z, wanted = np.vstack(regressors), np.vstack(sensitivities)
    # The basis is orthonormal, so the normal equations are well conditioned.
    fitted = np.linalg.solve(z.T @ z + 1e-12 * np.eye(z.shape[1]), z.T @ wanted)
    jacobian = np.zeros((p, blank.nz, predictor.parameters + p))
    jacobian[:, 1:, :-p] = fitted.reshape(blank.nz - 1, p, -1).transpose(1, 0, 2)
    jacobian[:, 0, -p:] = np.eye(p)
    return jacobian
