"""The kernels' view of a rig before its first tick."""

from __future__ import annotations

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.limits import InputLimits
from excite_solvers.online.kernels import state
from excite_solvers.online.kernels.soft_start import FIRST_AMPLITUDE, LOWEST_CEILING
from excite_solvers.online.waveforms import waveform
from excite_solvers.schema import Ints

# The fields of a ``Rig`` that change; the others follow from the configuration.
CHANGING = ("now", "sensors", "actuators", "queue", "acting", "window")
_PLANNERS = {"lookahead": state.LOOKAHEAD, "greedy": state.GREEDY, "random": state.RANDOM}


def limited_outputs(config: SessionConfig) -> Ints:
    return np.flatnonzero([output.min is not None or output.max is not None for output in config.outputs])


def _hold(config: SessionConfig) -> int:
    """Ticks for which a planner keeps a random value: so long that most of its power falls in the band."""
    planner = config.planner
    if planner.kind in _PLANNERS and planner.band_hz:
        return int(np.clip(0.4 / (planner.band_hz[1] * config.dt), 1, 1e6))
    return planner.hold


def new_rig(config: SessionConfig) -> state.Rig:
    limits, limited = InputLimits(config), limited_outputs(config)
    m, p = len(config.inputs), len(config.outputs)
    swing = np.minimum(limits.high - limits.center, limits.center - limits.low)
    # A center on the very edge of its range has no room around it, and gets the range's one side.
    swing = np.minimum(np.where(swing > 0, swing, np.inf), limits.max_norm)

    now, sensors = np.zeros(1, state.RIG_NOW), np.zeros(p, state.SENSOR)
    now["tick"] = now["suspect"] = -1
    now["issued_until"], now["ceiling"] = config.delay, LOWEST_CEILING
    now["probe"] = now["amplitude"] = FIRST_AMPLITUDE
    sensors["last"] = np.nan
    actuators = np.zeros(m, state.ACTUATOR)
    actuators["command"] = limits.rest
    actuators["mean"] = limits.rest if len(limited) else limits.center
    actuators["envelope"] = FIRST_AMPLITUDE if len(limited) else 1.0
    actuators["issued_low"] = actuators["applied_low"] = np.inf
    actuators["issued_high"] = actuators["applied_high"] = -np.inf
    wave, wave_shift = waveform(config)
    return state.Rig(
        low=limits.low,
        high=limits.high,
        rest=limits.rest,
        center=limits.center,
        max_step=limits.max_step,
        max_norm=float(limits.max_norm),
        span_low=np.maximum(limits.low, limits.center - swing),
        span_high=np.minimum(limits.high, limits.center + swing),
        y_low=np.array([-np.inf if output.min is None else output.min for output in config.outputs]),
        y_high=np.array([np.inf if output.max is None else output.max for output in config.outputs]),
        limited=limited,
        trip_samples=np.array([output.trip_samples for output in config.outputs]),
        max_missed=config.max_missed,
        delay=config.delay,
        dither=config.mode == "dither",
        planner=_PLANNERS.get(config.planner.kind, state.WAVE),
        seed=config.seed,
        hold=_hold(config),
        wave=wave,
        wave_shift=wave_shift,
        now=now,
        sensors=sensors,
        actuators=actuators,
        queue=np.tile(limits.rest, (config.delay + 2, 1)),
        acting=np.full(m, np.inf),
        window=np.zeros((0, 2 * m + p)),
        message=np.zeros(p + 3 * m),
    )
