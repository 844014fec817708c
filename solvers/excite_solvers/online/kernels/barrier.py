"""Output limits: allow only inputs after which the rig can still come to rest inside them."""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.outlook import NEAR_HORIZONS, noise_ahead, standard_error
from excite_solvers.online.kernels.quadratic import farthest_along, value_at
from excite_solvers.online.kernels.rls import assign, dot
from excite_solvers.online.kernels.soft_start import PROBE_USAGE, room_toward
from excite_solvers.online.kernels.state import GREEDY, UNSEEN, Model, Rig
from excite_solvers.schema import Floats

MODEL_ERRORS = 3.0
# Noise further ahead than this is left out of the margin: there is time to answer it.
ANSWERED_AFTER = 8
# What cannot be kept, such as a margin around a rig that rests on its limit, may worsen by this much.
# An integrator would add that up tick by tick, so it is granted only while braking can take it back.
TOLERANCE = 1e-3
SURE = 0.15  # The doubt, as a share of the range, up to which a prediction is acted on.
SLIDES = 2
TOP = 0.985  # Of the room, however good the model.


@kernel
def _steerable(model: Model, n: int) -> bool:
    """Whether some input has been seen to move limited output ``n``."""
    return model.evident[n].max() > UNSEEN


@kernel
def _bounds(rig: Rig, model: Model, lead: int) -> Floats:
    """For each horizon and limited output: the lowest and highest prediction allowed, their scale,
    and how much of that scale the soft start still holds back on either side.
    """
    now, m = rig.now[0], len(rig.rest)
    # One breach ends the run, so a longer run needs a wider margin.
    deviations = math.sqrt(2 * math.log(10.0 * max(now.observed, 200)))
    bounds = np.zeros((len(model.horizons), len(rig.limited), 5))
    for n, o in enumerate(rig.limited):
        level = min(max(rig.sensors[o].level, rig.y_low[o]), rig.y_high[o])
        below, above = TOP * (level - rig.y_low[o]), TOP * (rig.y_high[o] - level)
        scale = below + above
        if math.isinf(scale):
            scale = min(below, above) + model.fit.spread[model.nz + o]
        level -= model.origin[m + o]
        ceiling = now.ceiling if _steerable(model, n) else min(now.ceiling, PROBE_USAGE)
        for k, horizon in enumerate(model.horizons):
            ahead = lead + min(horizon, model.horizons[0] + ANSWERED_AFTER)
            margin = min(deviations * noise_ahead(model, ahead, n), 0.45 * (below + above))
            bounds[k, n, 2] = max(scale, 1e-300)
            for side, room in enumerate((below, above)):
                if math.isfinite(room):
                    allowed, held_back = room - margin, (1 - ceiling) * max(room - margin, 0.0)
                else:  # A resonance swings back, so this side opens only as the other does.
                    allowed, held_back = scale * ceiling / (1 - ceiling) if ceiling < 1 else room, 0.0
                bounds[k, n, side] = level + (2 * side - 1) * allowed
                bounds[k, n, 3 + side] = held_back / bounds[k, n, 2]
    return bounds


@kernel
def _predict(
    outlook: Floats, first: int, centred: Floats, k: int, n: int, x: Floats, members: Floats
) -> float:
    """Write each member's prediction if the command is center + x, and return the margin for their doubt."""
    for member in range(len(members)):
        total = centred[k, n, member]
        for i in range(len(x)):
            total += outlook[k, n, member, first + i] * x[i]
        members[member] = total
    return MODEL_ERRORS * standard_error(members)


@kernel
def _excesses(
    outlook: Floats, first: int, centred: Floats, bounds: Floats, x: Floats, excess: Floats
) -> None:
    """By how much each bound is passed if the command is center + x. Each is convex in x."""
    horizons, limited, members = centred.shape
    predictions = np.zeros(members)
    for k in range(horizons):
        for n in range(limited):
            doubt = _predict(outlook, first, centred, k, n, x, predictions)
            at = 2 * (k * limited + n)
            excess[at] = max((bounds[k, n, 0] - predictions[0] + doubt) / bounds[k, n, 2], -1e6)
            excess[at + 1] = max((predictions[0] + doubt - bounds[k, n, 1]) / bounds[k, n, 2], -1e6)


@kernel
def _allowed_share(start: Floats, end: Floats, allowed: Floats) -> float:
    """How far one can go from a point to another, given the excesses at both. Convexity makes it safe."""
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
def _urgency(model: Model, centred: Floats, bounds: Floats, x: Floats) -> Floats:
    """The weight of each bound in braking. Rest is safer than acting on what is mostly doubt."""
    horizons, limited, members = centred.shape
    weight, predictions = np.zeros(2 * horizons * limited), np.zeros(members)
    for c in range(0, len(weight), 2):
        k, n = c // 2 // limited, c // 2 % limited
        doubt = _predict(model.outlook, model.command_at, centred, k, n, x, predictions)
        if _steerable(model, n) and doubt < SURE * bounds[k, n, 2]:
            weight[c] = weight[c + 1] = 1 / (4 + model.horizons[k] - model.horizons[0])
    return weight


@kernel
def _brake(weight: Floats, here: Floats, there: Floats, ends: Floats, x: Floats) -> None:
    """Move ``x`` to where the violation is least, making no bound's worse."""
    allowed = np.zeros(len(here))
    for c in range(len(here)):
        allowed[c] = max(here[c], 0.0) + TOLERANCE
    start, least = x.copy(), math.inf
    for e in range(len(ends)):
        farthest = _allowed_share(here, there[e], allowed)
        for attempt in range(12 if e == 0 else 11):
            t = 0.0 if attempt == 11 else farthest * 0.5**attempt
            violation = 1e-14 * t
            for c in range(len(here)):
                violation += (weight[c] * max(here[c] + t * (there[e, c] - here[c]), 0.0)) ** 2
            if violation < least:
                least = violation
                _between(start, ends[e], t, x)


@kernel
def _slide(
    outlook: Floats, first: int, bounds: Floats, slack: Floats, uphill: Floats, box: Floats, x: Floats
) -> None:
    """Go uphill from ``x``, along each bound or face of the box that is met, until a vertex stops it."""
    m, limited = len(x), bounds.shape[1]
    width, normals = np.zeros(m), np.zeros((len(slack) + 2 * m, m))
    room = np.zeros(len(normals))
    assign(room[: len(slack)], slack)
    for i in range(m):  # Each input is measured by its width, so that units do not matter.
        width[i] = box[1, i] - box[0, i]
        uphill[i] *= width[i]
        for c in range(0, len(slack), 2):
            k, n = c // 2 // limited, c // 2 % limited
            normals[c + 1, i] = outlook[k, n, 0, first + i] * width[i] / bounds[k, n, 2]
            normals[c, i] = -normals[c + 1, i]
        at = len(slack) + 2 * i
        normals[at, i], normals[at + 1, i] = -width[i], width[i]
        room[at], room[at + 1] = x[i] - box[0, i], box[1, i] - x[i]
    met, least_slope = np.zeros((m, m)), 1e-18 * dot(uphill, uphill)
    for count in range(m):
        distance, blocking = math.inf, -1
        for c in range(len(normals)):
            rate = dot(normals[c], uphill)
            if rate > 0 and rate**2 > least_slope * dot(normals[c], normals[c]) and room[c] < distance * rate:
                distance, blocking = max(room[c], 0.0) / rate, c
        if blocking < 0:
            return
        for c in range(len(normals)):
            room[c] -= distance * dot(normals[c], uphill)
        for i in range(m):
            x[i] += distance * uphill[i] * width[i]
        assign(met[count], normals[blocking])
        for earlier in range(count):
            _remove(met[earlier], met[count])
        _remove(met[count], uphill)


@kernel
def _remove(direction: Floats, vector: Floats) -> None:
    share = dot(direction, vector) / dot(direction, direction)
    for i in range(len(vector)):
        vector[i] -= share * direction[i]


@kernel
def vet_probe(rig: Rig, model: Model, states: Floats, x: Floats) -> bool:
    """Shrink a probe if the model, doubt aside, expects it to move an output far at once.

    Returns False if the outputs are then expected to leave the part of their room that is open to probes.
    """
    share = 1.0
    for n, o in enumerate(rig.limited):
        for k in range(NEAR_HORIZONS):
            effect = 0.0
            for i in range(len(x)):
                effect += model.outlook[k, n, 0, model.command_at + i] * (rig.center[i] + x[i] - rig.rest[i])
            allowed = 0.5 * PROBE_USAGE * room_toward(rig, o, rig.sensors[o].level + effect)
            share = min(share, max(allowed, 0.0) / abs(effect)) if effect != 0 else share
    for i in range(len(x)):
        x[i] += (1 - share) * (rig.rest[i] - rig.center[i] - x[i])

    centred, predictions = _centred(model.outlook, states), np.zeros(len(states))
    for n, o in enumerate(rig.limited):
        for k in range(len(model.horizons)):
            doubt = _predict(model.outlook, model.command_at, centred, k, n, x, predictions)
            expected = predictions[0] + model.origin[len(x) + o]
            swing = abs(expected - rig.sensors[o].level) - doubt / MODEL_ERRORS
            if swing > PROBE_USAGE * room_toward(rig, o, expected):
                return False
    return True


@kernel
def _centred(outlook: Floats, states: Floats) -> Floats:
    horizons, limited, members, size = outlook.shape
    centred = np.zeros((horizons, limited, members))
    for k in range(horizons):
        for n in range(limited):
            for member in range(members):
                total = 0.0
                for j in range(size):
                    total += outlook[k, n, member, j] * states[member, j]
                centred[k, n, member] = total
    return centred


@kernel
def keep_inside(
    rig: Rig,
    model: Model,
    states: Floats,
    lead: int,
    ends: Floats,
    box: Floats,
    Q: Floats,
    b: Floats,
    x: Floats,
) -> bool:
    """Move ``x``, less center, from the fallback to the best safe point found toward or between ``ends``.

    ``states`` holds each member's w, with the command at center, ``lead`` ticks after the last measurement.
    If the fallback would pass a limit, the search starts from where the violation is least. Returns whether
    that start is inside every bound.
    """
    outlook, first = model.outlook, model.command_at
    centred, bounds = _centred(outlook, states), _bounds(rig, model, lead)
    here = np.zeros(2 * len(model.horizons) * len(rig.limited))
    there = np.zeros((len(ends), len(here)))
    _excesses(outlook, first, centred, bounds, x, here)
    if not dot(here, here) < math.inf:
        return False
    for e in range(len(ends)):
        _excesses(outlook, first, centred, bounds, ends[e], there[e])
    limited, weight = len(rig.limited), _urgency(model, centred, bounds, x)
    if here.max() > 0:
        _brake(weight, here, there, ends, x)
        _excesses(outlook, first, centred, bounds, x, here)
    allowed, safe = np.zeros(len(here)), True
    for c in range(len(here)):
        k, n = c // 2 // limited, c // 2 % limited
        allowed[c] = -bounds[k, n, 3 + c % 2]
        if here[c] > allowed[c]:
            # A model that cannot brake is no judge of what would make matters better.
            if weight[2 * ((NEAR_HORIZONS - 1) * limited + n)] == 0:
                return False
            allowed[c], safe = here[c] + TOLERANCE, False

    start, trial, uphill, best = x.copy(), x.copy(), x.copy(), value_at(Q, b, x)
    slides = SLIDES if len(x) > 1 and rig.planner <= GREEDY else 0
    for e in range(len(ends) + slides):
        end, excess = ends[min(e, len(ends) - 1)], there[min(e, len(ends) - 1)]
        if e >= len(ends):
            _excesses(outlook, first, centred, bounds, x, excess)
            for c in range(len(excess)):
                excess[c] = allowed[c] - excess[c]
            for i in range(len(x)):
                uphill[i] = b[i] + dot(Q[i], x)
            assign(end, x)
            _slide(outlook, first, bounds, excess, uphill, box, end)
            if dot(end, end) > rig.max_norm**2:
                farthest_along(end.copy(), box[0], box[1], rig.max_norm, end)
            _excesses(outlook, first, centred, bounds, end, excess)
        _between(start, end, _allowed_share(here, excess, allowed), trial)
        if value_at(Q, b, trial) > best:
            best = value_at(Q, b, trial)
            assign(x, trial)
    return safe
