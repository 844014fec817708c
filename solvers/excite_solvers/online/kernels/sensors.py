"""Watching the sensors: breached limits, missing values, and values that have frozen."""

from __future__ import annotations

import math

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import predict, shift
from excite_solvers.online.kernels.learning import set_input
from excite_solvers.online.kernels.rls import assign
from excite_solvers.online.kernels.state import ABOVE, BELOW, FINE, FROZEN, MISSING, Model, Rig
from excite_solvers.schema import Floats

LEVEL_TICKS = 256
FROZEN_TICKS = 30
FROZEN_STRIKES = 15


@kernel
def _trip(rig: Rig, fault: int, output: int, value: float) -> None:
    now = rig.now[0]
    if now.fault == FINE:
        now.fault, now.fault_channel, now.fault_value = fault, output, value


@kernel
def check_limits(rig: Rig, y: Floats, lost_ticks: int) -> None:
    """Trip on the raw values, whatever the gate thinks of them. ``lost_ticks`` came before this one."""
    for o in rig.limited:
        sensor = rig.sensors[o]
        sensor.missing += lost_ticks + (1 if math.isnan(y[o]) else 0)
        if sensor.missing >= rig.max_missed:
            _trip(rig, MISSING, o, float(sensor.missing))
        if math.isnan(y[o]):
            continue
        sensor.missing = 0
        sensor.beyond = 0 if rig.y_low[o] <= y[o] <= rig.y_high[o] else sensor.beyond + 1
        if sensor.beyond >= rig.trip_samples[o]:
            _trip(rig, ABOVE if y[o] > rig.y_high[o] else BELOW, o, y[o])


@kernel
def track(rig: Rig, y: Floats) -> None:
    now, sensors = rig.now[0], rig.sensors
    for o in range(len(y)):
        sensor = sensors[o]
        if math.isnan(y[o]):
            continue
        if math.isnan(sensor.last):
            sensor.level = y[o]
        elif y[o] == sensor.last:
            sensor.same += 1
        else:
            change = abs(y[o] - sensor.last)
            if sensor.resolution > 0:
                sensor.longest = max(sensor.longest, sensor.same)
            sensor.resolution = min(sensor.resolution, change) if sensor.resolution > 0 else change
            sensor.same = 0
        sensor.last = y[o]
        sensor.level += (y[o] - sensor.level) / min(now.observed + 1, LEVEL_TICKS)


@kernel
def check_frozen(rig: Rig, model: Model, acted: Floats, command: Floats, y: Floats) -> None:
    """Abort if a sensor keeps its value while the model, as it was before, says that it must move.

    Call this after ``learn`` and ``track``.
    """
    now, sensors, shadow = rig.now[0], rig.sensors, model.shadow
    m = len(acted)
    if now.suspect >= 0 and sensors[now.suspect].same == 0:
        now.suspect, now.strikes = -1, 0
    for o in range(len(y)):
        unusual = sensors[o].same - sensors[o].longest - 3
        # A spell that has just begun displaces one against which nothing has been found.
        takes_turn = unusual >= 0 if now.suspect < 0 else unusual == 0 and now.strikes == 0
        if takes_turn and sensors[o].resolution > 0 and model.now[0].ready:
            now.suspect = o
            assign(shadow, model.w)
            assign(model.shadow_theta.ravel(), model.theta.ravel())
            return
    if now.suspect < 0:
        return

    suspect, sensor = now.suspect, sensors[now.suspect]
    set_input(rig, model, shadow, acted, command)
    predict(model, model.shadow_theta, shadow)
    movement = abs(shadow[model.y_at + suspect] + model.origin[m + suspect] - sensor.last)
    for o in range(len(y)):
        if o != suspect and not math.isnan(y[o]):
            shadow[model.y_at + o] = y[o] - model.origin[m + o]
    shift(model, shadow)
    spread = model.fit.spread[model.nz + suspect]
    if movement > max(5 * sensor.resolution, 0.2 * spread):
        now.strikes += 1
    if now.strikes >= FROZEN_STRIKES and sensor.same > FROZEN_TICKS + 5 * sensor.longest:
        _trip(rig, FROZEN, suspect, sensor.last)
