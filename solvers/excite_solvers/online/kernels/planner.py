"""Choosing inputs. Planning changes no state, so a log can be replayed without it."""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.barrier import keep_inside, vet_probe
from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.dynamics import drive, respond
from excite_solvers.online.kernels.greedy import greedy
from excite_solvers.online.kernels.learning import BRIDGED
from excite_solvers.online.kernels.lookahead import steer
from excite_solvers.online.kernels.quadratic import farthest_along, maximise
from excite_solvers.online.kernels.rls import absorb, assign, dot, finite
from excite_solvers.online.kernels.soft_start import PROBE_USAGE
from excite_solvers.online.kernels.state import GREEDY, LOOKAHEAD, RANDOM, WAVE, Model, Rig
from excite_solvers.schema import Floats

ALL_CORNERS_INPUTS = 4


@kernel
def _uniform(seed: int, tick: int, channel: int) -> float:
    """A number in (0, 1) that depends on nothing else, by SplitMix64's mixer."""
    bits = np.uint64(0)
    for word in (seed, tick, channel):
        bits += np.uint64(word) + np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return (float(bits >> np.uint64(12)) + 0.5) / 2.0**52


@kernel
def _reachable(rig: Rig, i: int, previous: float, u: float) -> float:
    u = min(max(u, previous - rig.max_step[i]), previous + rig.max_step[i])
    return min(max(u, rig.low[i]), rig.high[i])


@kernel
def confine(rig: Rig, previous: Floats, x: Floats, u: Floats) -> None:
    """Write center + x into ``u``, moved inside every input limit. Every input leaves through here."""
    center, radius = rig.center, rig.max_norm
    length = 0.0
    for i in range(len(u)):
        u[i] = _reachable(rig, i, previous[i], rig.rest[i] if math.isnan(x[i]) else center[i] + x[i])
        length += (u[i] - center[i]) ** 2
    if length <= radius**2:
        return
    # Draw back toward the reachable input nearest to center, up to the sphere.
    a = b = c = 0.0
    for i in range(len(u)):
        near = _reachable(rig, i, previous[i], center[i])
        a += (u[i] - near) ** 2
        b += (u[i] - near) * (near - center[i])
        c += (near - center[i]) ** 2
    t = (math.sqrt(b * b + a * (radius**2 - c)) - b) / a * (1 - 1e-14) if c < radius**2 and a > 0 else 0.0
    for i in range(len(u)):
        near = _reachable(rig, i, previous[i], center[i])
        if c > radius**2:  # The rig reports an input from which the ball is out of reach: the ball wins.
            near = center[i] + (near - center[i]) * radius / math.sqrt(c)
        u[i] = min(max(near + t * (u[i] - near), rig.low[i]), rig.high[i])


@kernel
def _box(rig: Rig, previous: Floats, at_most: float, low: Floats, high: Floats) -> None:
    """The inputs open at this tick, less center: the span, shrunk toward rest by the soft start."""
    for i in range(len(low)):
        share, rest = min(rig.actuators[i].envelope, at_most), rig.rest[i]
        lowest = rig.span_low[i] + (1 - share) * (rest - rig.span_low[i])
        highest = rig.span_high[i] + (1 - share) * (rest - rig.span_high[i])
        low[i] = _reachable(rig, i, previous[i], lowest) - rig.center[i]
        high[i] = _reachable(rig, i, previous[i], highest) - rig.center[i]


@kernel
def _white(rig: Rig, tick: int, i: int) -> float:
    """Normal under ``max_norm``, for a direction on its sphere; otherwise uniform in (-1, 1)."""
    chance = _uniform(rig.seed, tick // rig.hold, i)
    if math.isinf(rig.max_norm):
        return 2 * chance - 1
    return math.sqrt(-2 * math.log(chance)) * math.cos(2 * math.pi * _uniform(rig.seed, tick // rig.hold, ~i))


@kernel
def _broadband(rig: Rig, tick: int, i: int, share: float) -> float:
    """A random sign, or under ``max_norm`` a normal number, that leaves no frequency out."""
    swing = share * min((rig.span_high[i] - rig.span_low[i]) / 2, rig.max_norm)
    value, stride = _white(rig, tick, i), rig.hold * rig.max_step[i]
    # A slew limit makes a random walk of white signs. Ones that tend to alternate flatten its spectrum.
    if stride < 2 * swing:
        value -= min(2 - stride / swing, 1.0) * _white(rig, tick - rig.hold, i)
    return value if math.isfinite(rig.max_norm) else math.copysign(1.0, value)


@kernel
def _open_loop(rig: Rig, tick: int, at_most: float, x: Floats) -> None:
    """The input of a planner that uses no model, and of the others while they have none or explore."""
    for i in range(len(x)):
        if rig.planner == WAVE:
            x[i] = rig.wave[i % len(rig.wave), (tick // rig.hold + rig.wave_shift[i]) % rig.wave.shape[1]]
        elif rig.planner == RANDOM:
            x[i] = _white(rig, tick, i)
        else:
            x[i] = _broadband(rig, tick, i, min(rig.actuators[i].envelope, at_most))
    scale = 1.0
    if math.isfinite(rig.max_norm):
        scale = 1 / math.sqrt(len(x) if rig.planner == WAVE else dot(x, x))
    for i in range(len(x)):
        low, high, rest = rig.span_low[i], rig.span_high[i], rig.rest[i]
        full = (low + high) / 2 + x[i] * min((high - low) / 2, scale * rig.max_norm)
        share = min(rig.actuators[i].envelope, at_most)
        x[i] = full + (1 - share) * (rest - full) - rig.center[i]


@kernel
def _ends(wanted: Floats, low: Floats, high: Floats, radius: float) -> Floats:
    """The inputs toward which the barrier searches: the one wanted, and the box's corners or faces."""
    m = len(wanted)
    corners = m <= ALL_CORNERS_INPUTS
    ends = np.zeros((1 + (1 << m if corners else 2 * m), m))
    assign(ends[0], wanted)
    for e in range(len(ends) - 1):
        end = ends[e + 1]
        for i in range(m):
            if corners:
                end[i] = high[i] if e >> i & 1 else low[i]
            else:
                end[i] = (high[i] if e & 1 else low[i]) if e // 2 == i else (low[i] + high[i]) / 2
        if dot(end, end) > radius**2:
            farthest_along(end.copy(), low, high, radius, end)
    return ends


@kernel
def _choose(
    rig: Rig, model: Model, R: Floats, gain: Floats, states: Floats, tick: int, previous: Floats, u: Floats
) -> None:
    """Write the input for ``tick`` into ``u``. ``states`` holds each member's w at that tick."""
    now, m, first = rig.now[0], len(u), model.command_at
    work = np.zeros((m + 5, m))
    Q, b, low, high, x, wanted = work[:m], work[m], work[m + 1], work[m + 2], work[m + 3], work[m + 4]
    for member in range(len(states)):
        for i in range(m):
            states[member, first + i] = rig.center[i] - rig.rest[i]
    _box(rig, previous, 1.0, low, high)
    ready = model.now[0].ready
    # A model that has stopped learning would ask for the same input for ever.
    informed = ready and model.now[0].surprises < BRIDGED and model.now[0].blind < model.reach
    informed &= tick % (2 * model.reach) >= model.broadband * 2 * model.reach
    if informed and rig.planner == LOOKAHEAD:
        for i in range(m):
            b[i] = dot(gain[i], states[0])
            for j in range(m):
                Q[i, j] = (gain[i, first + j] + gain[j, first + i]) / 2
    elif informed and rig.planner == GREEDY:
        greedy(model, R, states[0], low, high, rig.max_norm, Q, b)
    if 0 < dot(work.ravel()[: m * (m + 1)], work.ravel()) < math.inf:
        maximise(Q, b, low, high, rig.max_norm, x)
    else:
        _open_loop(rig, tick, 1.0, x)
        for i in range(m):  # The barrier is then to come as near to x as it can.
            for j in range(m):
                Q[i, j] = -1 / (rig.high[i] - rig.low[i]) ** 2 if i == j else 0.0
            b[i] = -Q[i, i] * x[i]
    confine(rig, previous, x, u)
    if len(rig.limited) == 0:
        return

    safe = False
    if ready:
        for i in range(m):
            wanted[i] = u[i] - rig.center[i]
            x[i] = _reachable(rig, i, previous[i], rig.rest[i]) - rig.center[i]
        lead, ends = tick - max(now.tick, 0), _ends(wanted, low, high, rig.max_norm)
        safe = keep_inside(rig, model, states, lead, ends, work[m + 1 : m + 3], Q, b, x)
    # A poor model's wide margins would allow no input, and so never improve.
    if not ready or (not safe and now.usage < PROBE_USAGE):
        _open_loop(rig, tick, now.probe, wanted)
        if not ready or vet_probe(rig, model, states, wanted):
            assign(x, wanted)
    confine(rig, previous, x, u)


@kernel
def expect_input(rig: Rig, tick: int, u: Floats) -> None:
    """Turn ``u`` from the command at the tick before into that at ``tick``. Without one, the rig holds."""
    queued = rig.queue[tick % len(rig.queue)]
    if tick == rig.now[0].tick and not rig.dither and finite(rig.acting):
        assign(u, rig.acting)
    elif tick < rig.now[0].issued_until and finite(queued):
        assign(u, queued)


@kernel
def plan(rig: Rig, model: Model, start: int, inputs: Floats) -> None:
    """Fill ``inputs`` for the ticks from ``start`` on, predicting through those already issued."""
    count, m = inputs.shape
    now, ready = rig.now[0], model.now[0].ready
    states, previous = np.zeros((len(model.theta), len(model.w))), np.zeros(m)
    for member in range(len(states)):
        assign(states[member], model.w)
    for i in range(m):
        previous[i] = rig.actuators[i].command
    # A block counts what its own rows will teach, or it would spend them all on one frequency.
    imagines = ready and count > 1 and rig.planner <= GREEDY
    R, gain = (model.fit.R.copy(), model.gain.copy()) if imagines else (model.fit.R, model.gain)
    rows, steered = model.now[0].rows, model.now[0].rows

    for tick in range(max(now.tick, 0, start - len(rig.queue)), start + count):
        if tick >= start:
            if imagines and rig.planner == LOOKAHEAD and rows > 1.125 * steered:
                steer(rig, model, R, gain)
                steered = rows
            _choose(rig, model, R, gain, states, tick, previous, inputs[tick - start])
            assign(previous, inputs[tick - start])
        else:
            expect_input(rig, tick, previous)
        if not ready or tick == start + count - 1:
            continue
        for member in range(len(states)):
            w = states[member]
            for i in range(m):
                w[model.command_at + i] = previous[i] - rig.rest[i]
            drive(model, w)
            if imagines and member == 0:
                row = model.row[: len(R)]
                for j in range(len(row)):
                    row[j] = w[j] if j < model.nz else 0.0
                absorb(R, row, 1.0)
                rows += 1
            respond(model, model.theta[member], w)
