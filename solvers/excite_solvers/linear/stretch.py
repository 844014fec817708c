"""What a model expects of the next stretch of an experiment, and the limits that its input must keep."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.errors import InvalidInputError
from excite_solvers.estimation.data import interpolated
from excite_solvers.estimation.estimate import Estimate, sketch
from excite_solvers.estimation.system import System
from excite_solvers.limits import InputLimits
from excite_solvers.linear.planners import Criterion, Forecast
from excite_solvers.linear.realisation import markov_parameters
from excite_solvers.online.kernels.compiler import entry_point
from excite_solvers.online.kernels.planner import confine
from excite_solvers.online.kernels.state import Rig, rig_handle
from excite_solvers.online.rig_state import new_rig
from excite_solvers.schema import Floats

MARGIN = 4.0  # Standard deviations between a predicted output and its limit.
_MEMBERS = 24
_NUDGE = 1e-3


@entry_point
def _confine_rows(rig: Rig, previous: Floats, wanted: Floats, u: Floats) -> None:
    for t in range(len(u)):
        confine(rig, u[t - 1] if t else previous, wanted[t], u[t])


class Room:
    """The input limits of a stretch that follows the input ``previous``."""

    def __init__(self, config: SessionConfig, previous: Floats, rms_norm: float | None) -> None:
        self.limits, self.previous, self.rms_norm = InputLimits(config), previous, rms_norm
        self._rig = new_rig(config)
        self._handle = rig_handle(self._rig)
        self.swing = (self._rig.span_high - self._rig.span_low) / 2
        self.middle = (self._rig.span_high + self._rig.span_low) / 2 - self.limits.center

    def inputs(self, deviation: Floats) -> Floats:
        """``center + deviation``, moved inside every limit."""
        if self.rms_norm and (rms := np.linalg.norm(deviation) / np.sqrt(len(deviation))) > self.rms_norm:
            deviation = deviation * (self.rms_norm / rms)
        u = np.empty(deviation.shape)
        _confine_rows(self._handle, self.previous, np.ascontiguousarray(deviation), u)
        return u

    def allowed(self, deviation: Floats) -> Floats:
        return self.inputs(deviation) - self.limits.center

    def filled(self, wave: Floats, drive: float) -> Floats:
        """A waveform at ``drive`` times the largest size that keeps the limits."""
        loads = [
            np.abs(wave / self.swing).max(),
            np.abs(np.diff(wave, axis=0) / self.limits.max_step).max(initial=0),
            np.linalg.norm(wave, axis=1).max() / self.limits.max_norm,
        ]
        return self.middle + drive * wave / max(loads)

    def ramp(self, previous: Floats, samples: int) -> Floats:
        """The fastest way to rest, and rest from then on."""
        u = np.tile(self.limits.rest, (samples, 1))
        for row in u:
            row[:] = previous = self.limits.toward_rest(previous)
            if np.array_equal(previous, self.limits.rest):
                break
        return u

    def ending_at_rest(self, u: Floats) -> Floats:
        """``u``, turning toward rest just in time for the tick after its last to be there."""
        ticks = np.ceil(np.abs(u - self.limits.rest) / self.limits.max_step).max(axis=1)
        in_time = np.flatnonzero(np.arange(len(u)) + ticks <= len(u))
        kept = in_time[-1] + 1 if len(in_time) else 0
        return np.vstack([u[:kept], self.ramp(u[kept - 1] if kept else self.previous, len(u) - kept)])


class Stretch:
    """An estimate's view of the next ``samples`` ticks: from rest, or going on from the record's last row.

    Its forecasts take the input's deviation from center, in the user's units.
    """

    def __init__(self, estimate: Estimate, config: SessionConfig, samples: int, continues: bool) -> None:
        self.estimate, self.config, self.samples, self.continues = estimate, config, samples, continues
        self.fit, self.data, self.limits = estimate.fit, estimate.fit.data, InputLimits(config)
        self.low = np.array([-np.inf if each.min is None else each.min for each in config.outputs])
        self.high = np.array([np.inf if each.max is None else each.max for each in config.outputs])
        self.limited = np.isfinite(self.low) | np.isfinite(self.high)
        system, scaling = self.fit.system, self.data.scaling
        n, rest = system.order, (self.limits.rest - scaling.u_center) / scaling.u_scale
        state, logged = self.fit.states[self.data.segments[-1, 1] - 1], interpolated(self.data.applied)
        self._pending = np.tile((self.limits.center - scaling.u_center) / scaling.u_scale, (samples, 1))
        for j, ticks in enumerate(self.data.delay):
            self._pending[:ticks, j] = logged[len(logged) - ticks :, j][:samples] if continues else rest[j]
        acting = logged[-1 - self.data.delay, np.arange(system.inputs)] if continues else rest
        onward = system.A @ state + system.B @ acting + system.offsets[:n]
        if continues:
            self._state = onward + system.K @ np.nan_to_num(self.data.y[-1] - self.fit.prediction[-1])
        else:  # What integrates stays where the record left it.
            left, values, right = np.linalg.svd(np.eye(n) - system.A)
            settles = values > 0.3 / self.data.rows
            self._state = state + right[settles].T @ ((onward - state) @ left[:, settles] / values[settles])

    @cached_property
    def outputs(self) -> Forecast:
        return self._outputs(self.fit.system)

    @cached_property
    def regressors(self) -> Forecast:
        """The state, the input as it reaches the plant, and a constant."""
        n, width = self.fit.system.order, self.fit.system.constant + 1
        return self._forecast(self.fit.system.theta[:n, :width], np.diag(self._regressor_units))

    def criterion(self, kind: Literal["A", "D"]) -> Criterion:
        system, data, prior = self.fit.system, self.data, self.config.model
        n, width = system.order, system.constant + 1
        z = np.column_stack([self.fit.states, np.nan_to_num(data.u), np.ones(data.rows)])[data.covered]
        known, shocks = z.T @ z, self._shocks(np.eye(n), np.zeros((n, system.outputs)))
        known[:n, :n] += np.einsum("t,tik,tjk->ij", np.arange(self.samples, 0.0, -1), shocks, shocks)
        unknown = np.ones((n, width), dtype=bool)
        for entries, columns in (prior.A, slice(n)), (prior.B, slice(n, -1)):
            if entries is not None:
                unknown[:, columns] = np.isnan(np.array(entries, dtype=float))
        units = self._regressor_units
        return Criterion(kind, known * np.outer(units, units), unknown, np.arange(width) < width - 1)

    def usage(self, at_rest: Floats) -> Forecast | None:
        """The limited outputs, scaled so that [-1, 1] is the room that noise leaves them."""
        if not self.limited.any():
            return None
        level, margin = self.outputs(at_rest).mean(axis=0), MARGIN * np.sqrt(self._noise[-1])
        reach = 100 * np.minimum(np.abs(self.high - level), np.abs(level - self.low))
        low, high = (
            np.maximum(self.low + margin, level - reach),
            np.minimum(self.high - margin, level + reach),
        )
        low, high = low[self.limited], high[self.limited]
        half = np.maximum((high - low) / 2, margin[self.limited] / 10)
        free, impulse = self.outputs.free[:, self.limited], self.outputs.impulse[:, self.limited]
        return Forecast((free - (low + high) / 2) / half, impulse / half[:, None])

    def safe_share(self, fallback: Floats, wanted: Floats) -> float:
        """How far to go from one deviation toward the other, with the outputs inside their limits.

        The margin covers the noise and the model's own uncertainty.
        """
        if not self.limited.any():
            return 1.0
        ends = np.array([self.outputs(fallback), self.outputs(wanted)])
        moments = np.zeros((2, 2, *ends.shape[1:]))
        for forecast in self._members():
            shift = (np.array([forecast(fallback), forecast(wanted)]) - ends) / _NUDGE
            moments += shift * shift[:, None]

        def outside(share: float) -> Floats:
            mix = np.array([1 - share, share])
            y, doubt = np.tensordot(mix, ends, 1), np.tensordot(np.outer(mix, mix), moments, 2)
            margin = MARGIN * np.sqrt(self._noise + np.abs(doubt))
            # An output that starts near its limit may stay as near as the way to rest would leave it.
            low, high = np.minimum(self.low + margin, ends[0]), np.maximum(self.high - margin, ends[0])
            return np.maximum(low - y, y - high).max(axis=0) - 1e-9 * self.data.scaling.y_scale

        for output, level in zip(self.config.outputs, ends[0, -1], strict=True):
            if (
                not (-np.inf if output.min is None else output.min)
                < level
                < (np.inf if output.max is None else output.max)
            ):
                raise InvalidInputError(
                    f"With the inputs at rest, {output.name!r} should be at {level:.4g}, outside its limits. "
                    "Check its min and max, and the rest of each input."
                )
        safe, unsafe = (1.0, 1.0) if outside(1).max() <= 0 else (0.0, 1.0)
        while unsafe - safe > 1e-4:
            share = (safe + unsafe) / 2
            safe, unsafe = (share, unsafe) if outside(share).max() <= 0 else (safe, share)
        return safe

    def _members(self) -> Iterator[Forecast]:
        """The outputs of models nudged along directions that span the estimate's uncertainty."""
        system, draws = self.fit.system, self.estimate.draws
        # The record pins the offsets down where it spent its time, so each change pivots about that point.
        pivot = np.nanmean(np.hstack([self.fit.states, self.data.u])[self.data.covered], axis=0)
        for change in np.tensordot(sketch(len(draws), _MEMBERS).T, draws, 1):
            member = system.copy()
            member.theta[:, : system.constant] += _NUDGE * change
            member.offsets[:] -= _NUDGE * change @ pivot
            yield self._outputs(member)

    @cached_property
    def _regressor_units(self) -> Floats:
        scaling, state = self.data.scaling, self.config.model.kind == "state"
        return np.concatenate(
            [scaling.y_scale if state else np.ones(self.fit.system.order), scaling.u_scale, [1]]
        )

    @cached_property
    def _noise(self) -> Floats:
        """The variance of each output at each tick. Before a fresh start, noise has had time to gather."""
        scale = self.data.scaling.y_scale[:, None]
        variance = np.cumsum(
            np.sum(self._shocks(scale * self.fit.system.C, np.diagflat(scale)) ** 2, axis=2), 0
        )
        return variance if self.continues else np.broadcast_to(variance[-1], variance.shape)

    def _shocks(self, C: Floats, D: Floats) -> Floats:
        system = self.fit.system
        return markov_parameters(System.of(system.A, system.K, C, D), self.samples) @ np.linalg.cholesky(
            self.fit.noise
        )

    def _outputs(self, system: System) -> Forecast:
        dynamics, readout = np.split(system.theta[:, : system.constant + 1], [system.order])
        readout = readout * self.data.scaling.y_scale[:, None]
        readout[:, -1] += self.data.scaling.y_center
        return self._forecast(dynamics, readout)

    def _forecast(self, dynamics: Floats, readout: Floats) -> Forecast:
        """Both matrices act on the state, the scaled input and a constant."""
        n, count = len(dynamics), self.samples
        driven = np.column_stack([dynamics[:, n:], self._state])
        system = System.of(dynamics[:, :n], driven, readout[:, :n], np.pad(readout[:, n:], ((0, 0), (0, 1))))
        markov = markov_parameters(system, count + 1)
        unforced = markov[1:, :, -1] + np.cumsum(markov[:-1, :, -2], axis=0)
        impulse = np.zeros_like(markov[:-1, :, :-2])
        for j, ticks in enumerate(self.data.delay):
            impulse[ticks:, :, j] = markov[: max(count - ticks, 0), :, j] / self.data.scaling.u_scale[j]
        return Forecast(Forecast(unforced, markov[:-1, :, :-2])(self._pending), impulse)
