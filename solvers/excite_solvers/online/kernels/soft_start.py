"""How much of the inputs' size and of the outputs' room a run under output limits has earned."""

from __future__ import annotations

import math

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.learning import BRIDGED
from excite_solvers.online.kernels.state import Model, Rig
from excite_solvers.schema import Floats

FIRST_AMPLITUDE = 0.002
FIRST_CEILING = 0.5
PROBE_USAGE = 0.4  # Without a model, the outputs may use this share of their room.
PEAK_MEMORY = 0.99


@kernel
def _unproven_amplitude(ticks: int) -> float:
    """Grows as a power of time, so that a lag or dead time of any length shows before the input is large."""
    return min(1.0, FIRST_AMPLITUDE * (1 + ticks / 3) ** 1.4)


@kernel
def earn(rig: Rig, model: Model, command: Floats, y: Floats) -> None:
    now = rig.now[0]
    usage = amplitude = 0.0
    for o in rig.limited:
        level = rig.sensors[o].level
        if not math.isnan(y[o]) and y[o] != level:
            room = rig.y_high[o] - level if y[o] > level else level - rig.y_low[o]
            usage = max(usage, abs(y[o] - level) / max(room, abs(y[o] - level)))
    for i in range(len(command)):
        full = max(rig.span_high[i] - rig.rest[i], rig.rest[i] - rig.span_low[i])
        amplitude = max(amplitude, abs(command[i] - rig.rest[i]) / full)
    now.usage = max(PEAK_MEMORY * now.usage, usage)
    now.amplitude = max(PEAK_MEMORY * now.amplitude, amplitude, FIRST_AMPLITUDE)

    # Growth counts from the inputs whose effect has been measured, which allows for delay and for blocks.
    unproven = _unproven_amplitude(now.observed)
    now.probe = min(unproven, now.amplitude * min(3.0, PROBE_USAGE / max(now.usage, 1e-9)))
    ready = model.now[0].ready
    for i in range(len(command)):
        actuator = rig.actuators[i]
        proven = ready and (model.plain or model.evident[i])
        grown = max(unproven, actuator.envelope * (1.15 if proven else 1.0))
        actuator.envelope = min(grown, 8 * now.amplitude, 1.0)

    highest = 0.985 if model.plain or model.reviewed else 0.7
    if model.now[0].surprises > BRIDGED:
        now.ceiling -= 0.02
    elif usage > now.ceiling:
        now.ceiling -= 0.5 * (usage - now.ceiling)
    elif ready:
        now.ceiling += (highest - now.ceiling) / (16 if model.plain else model.reach)
    now.ceiling = min(max(now.ceiling, FIRST_CEILING), highest)
