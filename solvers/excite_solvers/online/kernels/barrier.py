"""Output limits: allow only inputs after which the rig can still come to rest inside them."""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.outlook import standard_error
from excite_solvers.online.kernels.quadratic import value_at
from excite_solvers.online.kernels.rls import assign, dot
from excite_solvers.online.kernels.state import Model, Rig
from excite_solvers.schema import Floats

MODEL_ERRORS = 3.0
# Noise further ahead than this is left out of the margin: there is time to answer it.
ANSWERED_AFTER = 24
# What cannot be kept, such as a margin around a rig that rests on its limit, may worsen by this much.
TOLERANCE = 1e-3


@kernel
def _bounds(rig: Rig, model: Model, lead: int) -> Floats:
    """For each horizon and limited output: the lowest and highest prediction allowed, and their scale."""
    now, m = rig.now[0], len(rig.rest)
    # One breach ends the run, so a longer run needs a wider margin.
    deviations = math.sqrt(2 * math.log(10.0 * max(now.observed, 200)))
    bounds = np.zeros((len(model.horizons), len(rig.limited), 3))
    for n, o in enumerate(rig.limited):
        level = min(max(rig.sensors[o].level, rig.y_low[o]), rig.y_high[o])
        below, above = now.ceiling * (level - rig.y_low[o]), now.ceiling * (rig.y_high[o] - level)
        scale = below + above
        if math.isinf(scale):
            scale = min(below, above) + model.fit.spread[model.nz + o]
        level -= model.origin[m + o]
        for k, horizon in enumerate(model.horizons):
            ahead = lead + min(horizon, model.horizons[0] + ANSWERED_AFTER)
            last = model.noise[min(ahead, model.reach) - 1, n]
            still_growing = max(last**2 - model.noise[model.reach // 2, n] ** 2, 0.0)
            spread = math.sqrt(last**2 + still_growing * 2 * max(ahead / model.reach - 1, 0.0))
            margin = min(deviations * spread, 0.45 * (below + above))
            bounds[k, n, 0] = level - below + margin
            bounds[k, n, 1] = level + above - margin
            bounds[k, n, 2] = max(scale, 1e-300)
    return bounds


@kernel
def _excesses(model: Model, centred: Floats, bounds: Floats, x: Floats, excess: Floats) -> None:
    """By how much each bound is passed if the command is center + x. Each is convex in x."""
    outlook, first = model.outlook, model.command_at
    horizons, limited, members = centred.shape
    predictions = np.zeros(members)
    for k in range(horizons):
        for n in range(limited):
            for member in range(members):
                total = centred[k, n, member]
                for i in range(len(x)):
                    total += outlook[k, n, member, first + i] * x[i]
                predictions[member] = total
            doubt = MODEL_ERRORS * standard_error(predictions)
            at = 2 * (k * limited + n)
            excess[at] = max((bounds[k, n, 0] - predictions[0] + doubt) / bounds[k, n, 2], -1e6)
            excess[at + 1] = max((predictions[0] + doubt - bounds[k, n, 1]) / bounds[k, n, 2], -1e6)


@kernel
def _violation(start: Floats, end: Floats, t: float) -> float:
    total = 0.0
    for c in range(len(start)):
        total += max(start[c] + t * (end[c] - start[c]), 0.0) ** 2
    return total


@kernel
def _allowed_share(start: Floats, end: Floats, allowed: Floats) -> float:
    share = 1.0
    for c in range(len(start)):
        if end[c] > allowed[c]:
            share = min(share, (allowed[c] - start[c]) / (end[c] - start[c]))
    return max(share, 0.0)


@kernel
def _between(start: Floats, end: Floats, t: float, point: Floats) -> None:
    for i in range(len(point)):
        point[i] = start[i] + t * (end[i] - start[i])


@kernel
def keep_inside(
    rig: Rig, model: Model, states: Floats, lead: int, ends: Floats, Q: Floats, b: Floats, x: Floats
) -> bool:
    """Move ``x``, less center, from the fallback to the best safe point on the way to one of ``ends``.

    ``states`` holds each member's w, with the command at center, ``lead`` ticks after the last measurement.
    If the fallback is not safe, it is first moved to where the violation is least. Returns whether it was.
    """
    outlook = model.outlook
    horizons, limited, members, _ = outlook.shape
    centred = np.zeros((horizons, limited, members))
    for k in range(horizons):
        for n in range(limited):
            for member in range(members):
                total = 0.0
                for j in range(states.shape[1]):
                    total += outlook[k, n, member, j] * states[member, j]
                centred[k, n, member] = total
    bounds = _bounds(rig, model, lead)
    here, there = np.zeros(2 * horizons * limited), np.zeros((len(ends), 2 * horizons * limited))
    _excesses(model, centred, bounds, x, here)
    if not dot(here, here) < math.inf:
        return False
    for e in range(len(ends)):
        _excesses(model, centred, bounds, ends[e], there[e])

    start, trial = x.copy(), x.copy()
    least = _violation(here, here, 0.0)
    safe = least == 0
    if not safe:
        for e in range(len(ends)):
            for halvings in range(10, -1, -1):
                violation = _violation(here, there[e], 0.5**halvings)
                if violation < least:
                    least = violation
                    _between(start, ends[e], 0.5**halvings, x)
        assign(start, x)
        _excesses(model, centred, bounds, x, here)
    allowed = np.zeros(len(here))
    for c in range(len(here)):
        allowed[c] = here[c] + TOLERANCE if here[c] > 0 else 0.0

    best = value_at(Q, b, x)
    for e in range(len(ends)):
        _between(start, ends[e], _allowed_share(here, there[e], allowed), trial)
        if value_at(Q, b, trial) > best:
            best = value_at(Q, b, trial)
            assign(x, trial)
    return safe
