"""A model's outputs beside a record's, and the figure that compares them."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from excite_solvers.estimation.basis import ages
from excite_solvers.estimation.data import Data, interpolated, prepare
from excite_solvers.estimation.export import scaled_system
from excite_solvers.estimation.likelihood import Fit, evaluate, refine, started
from excite_solvers.estimation.system import System, entry_chart
from excite_solvers.record import Record
from excite_solvers.results import LinearModel
from excite_solvers.schema import Floats

SETTLED = 0.05  # Of a channel's spread over the whole record.
RUN_UP = 4096  # The rows before the held-out ones that fix the state at their start.


class Validation(NamedTuple):
    """How a model did on rows that it was not fitted to."""

    errors: Floats  # (rows, outputs), as shares of each output's spread over those rows; NaN where missing.
    horizon: int | None

    @property
    def output_fit(self) -> Floats:
        """``100 (1 - |y - y_model| / |y - mean y|)``; NaN for an output that did not move."""
        seen = [errors[~np.isnan(errors)] for errors in self.errors.T]
        return 100 * (1 - np.sqrt([each @ each / len(each) if len(each) else np.nan for each in seen]))

    @property
    def fit(self) -> float | None:
        fits = self.output_fit[~np.isnan(self.output_fit)]
        return float(fits.mean()) if len(fits) else None


def simulate(model: LinearModel, record: Record, horizon: int | None = None) -> list[Floats]:
    """The model's outputs for each run, in the user's units, from the initial state that fits best.

    With a ``horizon``, each is predicted that many ticks ahead instead, as suits an unstable plant. They are
    NaN where the inputs that they depend on are unknown.
    """
    data = prepare(record).delayed(np.array(model.delay, dtype=np.int64))
    system = scaled_system(model, data.scaling)
    with np.errstate(all="ignore"):
        if horizon is None:
            outputs = evaluate(system, data, np.eye(system.outputs)).prediction
        else:
            outputs = _ahead(tracking(system, data), horizon)
    outputs = np.where(data.covered[:, None] & np.isfinite(outputs), outputs, np.nan)
    return np.split(data.scaling.y_center + data.scaling.y_scale * outputs, data.starts[1:])


def horizon_for(system: System, rows: int) -> int | None:
    """None if the system can be simulated that long; else the ticks in which its errors grow by a tenth."""
    growth = np.log(max(system.radius, 1))
    return None if growth * rows < 0.5 else int(np.clip(0.1 / growth, 1, 20))


def tracking(system: System, data: Data) -> Fit:
    """The fit of a predictor that follows the outputs: the system's own, or the best for its dynamics."""
    noise = np.eye(system.outputs)
    if system.K.any() and (fit := started(system, data, noise, True)):
        return fit
    fit = evaluate(system.with_stable_predictor(noise, 0.1), data, noise)
    free = np.zeros(system.theta.shape, dtype=bool)
    free[: system.order, system.constant + 1 :] = system.K.size <= 200
    return refine(fit, lambda fit: (fit, entry_chart(free)), steps=8 * bool(free.any()), tolerance=1)


def validate(
    system: System, data: Data, split: int, horizon: int | Literal["own"] | None = "own"
) -> Validation:
    """On the rows from ``split``. The state at the split comes from the rows before it alone."""
    first = max(split - RUN_UP - int(data.delay.max(initial=0)), 0)
    data, split, noise = data.part(first, data.rows), split - first, np.eye(system.outputs)
    if horizon == "own":
        horizon = horizon_for(system, data.rows - split)
    if horizon is not None:
        outputs = _ahead(tracking(system, data), horizon)[split:]
    else:
        held_out, bare = _cut(data, split), system.with_gain(0)
        state = _state_at(system, data, split)
        if state is not None and len(held_out.segments) == 1:
            initial = state[None]
        else:
            initial = evaluate(bare, held_out, noise).initial
            initial[:1] = initial[:1] if state is None else state
        outputs = evaluate(bare, held_out, noise, initial).prediction
    y = np.where(data.covered[split:, None], data.y[split:], np.nan)
    return scored(data.u[split:], y, outputs, horizon)


def scored(u: Floats, y: Floats, outputs: Floats, horizon: int | None) -> Validation:
    """A model's ``outputs`` against held-out rows, all in scaled units."""
    seen = np.maximum(np.sum(~np.isnan(y), axis=0), 1)
    spread = np.sqrt(np.nansum((y - np.nansum(y, axis=0) / seen) ** 2, axis=0) / seen)
    moved = spread > 1e-9
    if interpolated(u).std(axis=0).max(initial=0) < SETTLED:
        # After a step test has settled, there is only noise left to fit.
        jitter = np.sqrt(np.sum(np.diff(interpolated(y), axis=0) ** 2, axis=0) / len(y))
        moved &= spread > np.maximum(SETTLED, jitter)
    errors = (y - np.clip(np.nan_to_num(outputs, nan=1e9), -1e9, 1e9)) / np.where(moved, spread, np.nan)
    return Validation(errors, horizon)


def _state_at(system: System, data: Data, row: int) -> Floats | None:
    """From the rows before it, as far back as the predictor remembers; None where a run starts afresh."""
    if ages(data.segments, data.rows)[row] <= 2 * system.order:
        return None
    memory = 100 + 30 / max(1 - np.abs(system.predictor_poles).max(initial=0), 1e-9)
    first = 0 if np.isnan(data.y[:row]).any() else max(int(row - memory - data.delay.max(initial=0)), 0)
    before, noise = data.part(first, row + 1), np.eye(system.outputs)
    before = before.with_outputs(np.vstack([before.y[:-1], np.full(system.outputs, np.nan)]))
    fit = started(system, before, noise, bool(system.K.any())) or evaluate(system.with_gain(0), before, noise)
    return fit.states[-1] if before.covered[-1] else None


def _cut(data: Data, first: int) -> Data:
    """The rows from ``first``, still driven by the inputs that were under way then."""
    part = data.part(first, data.rows)
    return replace(part, applied=data.u[first:], delay=np.zeros_like(data.delay))


def _ahead(fit: Fit, horizon: int) -> Floats:
    system, data = fit.system, fit.data
    driven = np.column_stack([np.nan_to_num(data.u), np.ones(data.rows)])
    driven = driven @ system.theta[:, system.order : system.constant + 1].T
    states, opening = fit.states.copy(), ages(data.segments, data.rows) <= 0
    for _ in range(horizon - 1):
        states[1:] = states[:-1] @ system.A.T + driven[:-1, : system.order]
        states[opening] = fit.states[opening]
    return states @ system.C.T + driven[:, system.order :]
