"""How much of the inputs' size and of the outputs' room a run under output limits has earned.

Margins cover the noise and the error of the model's coefficients, but not a wrong structure. So the model
is audited: it predicts many ticks ahead, and plans get only the room in which it has been seen to be right.
"""

from __future__ import annotations

import math

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import drive, predict, shift
from excite_solvers.online.kernels.outlook import noise_ahead
from excite_solvers.online.kernels.rls import assign
from excite_solvers.online.kernels.state import WHOLLY_SEEN, Model, Rig
from excite_solvers.schema import Floats

FIRST_AMPLITUDE = 0.002
GROWTH_POWER = 1.4
LOWEST_CEILING = 0.1
PROBE_USAGE = 0.35  # Without a model, the outputs may use this share of their room.
LEAST_ROOM = 0.25  # Of the wider side's, so that a rig that rests on one limit can still be probed.
MISTRUSTED = 0.15
EXPLAINED = 3.5  # Standard deviations of an audit's error that noise accounts for.


@kernel
def _unproven_amplitude(ticks: int) -> float:
    """Grows as a power of time, so that a lag or dead time of any length shows before the input is large."""
    return min(1.0, FIRST_AMPLITUDE * (1 + ticks / 3) ** GROWTH_POWER)


@kernel
def room_toward(rig: Rig, output: int, y: float) -> float:
    """From the output's usual level to the limit on the side of ``y``.

    A side without a limit has the other's room, since what swings out may swing back as far.
    """
    level = rig.sensors[output].level
    below, above = level - rig.y_low[output], rig.y_high[output] - level
    room = above if y > level else below
    return room if math.isfinite(room) else min(below, above)


@kernel
def _audit(rig: Rig, model: Model, command: Floats, y: Floats) -> float:
    """The error, beyond noise and as a share of the room, of a prediction made some ticks ago."""
    now, w, m, worst = model.now[0], model.audit, len(command), 0.0
    if now.audited > 0:
        for i in range(m):
            w[model.command_at + i] = command[i] - rig.rest[i]
        drive(model, w)
        predict(model, model.audit_theta, w)
        for n, o in enumerate(rig.limited):
            expected = w[model.y_at + o] + model.origin[m + o]
            error = abs(y[o] - expected) - EXPLAINED * noise_ahead(model, now.audited, n)
            # A prediction that runs away from a calm rig only makes the plan timid.
            error = min(error, abs(y[o] - rig.sensors[o].level))
            if error > 0:
                worst = max(worst, error / max(room_toward(rig, o, y[o]), error))
        shift(model, w)
        # Plans rest on predictions through the whole queue, so the audit runs at least that far.
        longest = model.horizons[0] + model.reach // 4 + rig.now[0].lead
        now.audited = now.audited + 1 if now.audited + 1 < longest else 0
    if now.audited == 0 and now.ready and now.skip == 0:
        assign(w, model.w)
        assign(model.audit_theta.ravel(), model.theta.ravel())
        now.audited = 1
    return worst


@kernel
def earn(rig: Rig, model: Model, command: Floats, y: Floats) -> None:
    now, ready = rig.now[0], model.now[0].ready
    span = model.reach + 2 * now.lead  # What a block shows must be remembered until the next is planned.
    memory = 1 - 1 / span
    usage = amplitude = 0.0
    for o in rig.limited:
        swing = abs(y[o] - rig.sensors[o].level)
        if not math.isnan(swing) and swing > 0:
            room = room_toward(rig, o, y[o])
            if not ready:  # Nothing says yet that it will not swing back as far.
                opposite = room_toward(rig, o, 2 * rig.sensors[o].level - y[o])
                room = min(room, max(opposite, LEAST_ROOM * room))
            usage = max(usage, swing / max(room, swing))
    for i in range(len(command)):
        full = max(rig.span_high[i] - rig.rest[i], rig.rest[i] - rig.span_low[i])
        amplitude = max(amplitude, abs(command[i] - rig.rest[i]) / full)
    now.usage = max(memory * now.usage, usage)
    now.amplitude = max(memory * now.amplitude, amplitude, FIRST_AMPLITUDE)
    # An error must last two ticks, or a single wild sample would count.
    error = _audit(rig, model, command, y)
    now.mistrust, now.last_error = max(memory**2 * now.mistrust, min(error, now.last_error)), error

    if ready and now.ceiling < 2 * now.usage + LOWEST_CEILING:
        now.ceiling *= 1 + 5 / span
    now.ceiling = max(min(now.ceiling, 1 - 3 * now.mistrust), LOWEST_CEILING)

    # Growth counts from the inputs whose effect has been measured, which allows for delay and for blocks.
    unproven = _unproven_amplitude(now.observed)
    # Only probes prove a larger probe: a planned input may be large because it is one that does little.
    probing = 0.4 * now.probe <= amplitude <= 1.1 * now.probe
    # An input that was held back must not catch up faster than a slow plant can show its effect.
    creep = 1 + GROWTH_POWER / (now.observed + 2) + 1 / model.reach
    grown = now.probe * (creep if probing or not ready else 1.0)
    headroom = PROBE_USAGE / max(now.usage, 1e-9)
    if not ready and headroom < 1:  # A ringing rig adds each new probe to the swing that it has.
        headroom **= 2
    now.probe = min(grown, unproven, now.amplitude * min(3.0, headroom))
    for i in range(len(command)):
        actuator, proven = rig.actuators[i], ready > 0
        for n in range(len(rig.limited)):
            proven &= model.evident[n, i] == WHOLLY_SEEN
        if now.mistrust > MISTRUSTED:
            fading = memory ** (2 * now.mistrust / MISTRUSTED) ** 2
            actuator.envelope = max(now.probe, fading * actuator.envelope)
        elif proven:
            actuator.envelope *= 1.1
        else:
            actuator.envelope = max(now.probe, min(creep * actuator.envelope, unproven))
        actuator.envelope = min(actuator.envelope, (8 if proven else 3) * now.amplitude, 1.0)
