"""The entry points: take in a step or a block, and answer it."""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.compiler import entry_point, kernel
from excite_solvers.online.kernels.dynamics import shift
from excite_solvers.online.kernels.learning import learn
from excite_solvers.online.kernels.planner import expect_input, plan
from excite_solvers.online.kernels.refresh import refresh
from excite_solvers.online.kernels.rls import assign, regularise
from excite_solvers.online.kernels.sensors import check_frozen, check_limits, track
from excite_solvers.online.kernels.soft_start import earn
from excite_solvers.online.kernels.state import FINE, GREEDY, INVALID, Model, Rig
from excite_solvers.schema import LARGEST_VALUE, Floats

# A longer gap is cut to this in the window and the filters. Nothing is remembered across either.
LONGEST_GAP = 256


@kernel
def _issued(rig: Rig, tick: int, i: int) -> float:
    if tick < rig.delay:
        return rig.rest[i]
    return rig.queue[tick % len(rig.queue), i] if tick < rig.now[0].issued_until else math.nan


@kernel
def _advance(rig: Rig, model: Model, tick: int, acted: Floats, y: Floats, command: Floats) -> None:
    """Pass from ``tick - 1`` to ``tick``. Leaves in ``command`` our own share of what acted."""
    now, m, window = rig.now[0], len(acted), rig.window
    for i in range(m):
        actuator, issued = rig.actuators[i], _issued(rig, tick - 1, i)
        if not rig.dither and not math.isnan(acted[i]):
            actuator.command = acted[i]
            if not math.isnan(issued) and tick > 0 and not now.ending:
                actuator.differed += abs(acted[i] - issued) > 0.01 * (rig.high[i] - rig.low[i])
                actuator.issued_low = min(actuator.issued_low, issued)
                actuator.issued_high = max(actuator.issued_high, issued)
                actuator.applied_low = min(actuator.applied_low, acted[i])
                actuator.applied_high = max(actuator.applied_high, acted[i])
        elif not math.isnan(issued):
            actuator.command = issued
        command[i] = actuator.command
        actuator.mean += (command[i] - actuator.mean) / (min(now.observed, 4096) + 8)
        if now.filled > 0:
            window[now.filled - 1, i] = acted[i]
            window[now.filled - 1, m + len(y) + i] = command[i]
    for j in range(window.shape[1]):
        window[now.filled, j] = y[j - m] if m <= j < m + len(y) else math.nan
    now.filled += 1
    learn(rig, model, acted, command, y)
    track(rig, y)
    check_frozen(rig, model, acted, command, y)


@kernel
def _observe(rig: Rig, model: Model, tick: int, y: Floats, acted: Floats) -> None:
    """Take in one measurement. An infinite entry of ``acted`` was not stated, and is filled in."""
    now, m = rig.now[0], len(acted)
    tidy(rig, model)
    command = np.zeros(m)
    lost = tick - now.tick - 1 if now.tick >= 0 else 0
    if lost > 0:
        now.cut += max(lost - LONGEST_GAP, 0)
        unknown, unseen = np.full(m, math.nan), np.full(len(y), math.nan)
        for i in range(m):
            unknown[i] = rig.acting[i] if math.isfinite(rig.acting[i]) else math.nan
        for passed in range(now.tick + 1, now.tick + 1 + min(lost, LONGEST_GAP)):
            _advance(rig, model, passed, unknown, unseen, command)
            unknown.fill(math.nan)
    for i in range(m):
        if math.isinf(acted[i]):
            if tick > now.tick + 1:
                acted[i] = math.nan
            elif math.isinf(rig.acting[i]):
                acted[i] = math.nan if rig.dither else _issued(rig, tick - 1, i)
            else:
                acted[i] = rig.acting[i]
        rig.acting[i] = math.inf
    check_limits(rig, y, lost)
    _advance(rig, model, tick, acted, y, command)
    if len(rig.limited):
        earn(rig, model, command, y)
    now.tick = tick
    now.observed += 1
    if rig.planner == GREEDY and model.known_B:
        refresh(rig, model)


@kernel
def _issue(rig: Rig, start: int, inputs: Floats) -> None:
    now, queue = rig.now[0], rig.queue
    for tick in range(max(now.issued_until, start - len(queue)), start):
        queue[tick % len(queue)].fill(math.nan)
    for n in range(len(inputs)):
        assign(queue[(start + n) % len(queue)], inputs[n])
    now.issued_until = start + len(inputs)
    now.lead = max(now.issued_until - 1 - now.tick, 0)


@entry_point
def step(rig: Rig, model: Model, tick: int, planning: bool) -> int:
    """Take in ``rig.message`` and, if planning and no fault is found, write and issue the reply."""
    message, m, p = rig.message, len(rig.rest), len(rig.y_low)
    if not in_range(message[:p]):
        return INVALID
    acted, reply = message[p + m : p + 2 * m], message[p + 2 * m :].reshape(1, m)
    for i in range(m):
        acted[i] = message[p + i]
    _observe(rig, model, tick, message[:p], acted)
    if planning and rig.now[0].fault == FINE:
        plan(rig, model, tick + rig.delay, reply)
        _issue(rig, tick + rig.delay, reply)
    return rig.now[0].fault


@entry_point
def block(rig: Rig, model: Model, first: int, y: Floats, u: Floats, before: Floats) -> int:
    """Take in a block's rows. ``before`` gets the input taken to have acted up to the first."""
    before.fill(math.inf)
    for n in range(len(y)):
        _observe(rig, model, first + n, y[n], before if n == 0 else u[n - 1].copy())
    if len(y):
        assign(rig.acting, u[-1])
    return rig.now[0].fault


@entry_point
def issue(rig: Rig, model: Model, start: int, inputs: Floats, planning: bool) -> None:
    """Queue ``inputs`` for the ticks from ``start`` on, having planned them first if asked to."""
    if planning:
        tidy(rig, model)
        plan(rig, model, start, inputs)
    _issue(rig, start, inputs)


@entry_point
def tidy(rig: Rig, model: Model) -> None:
    """Do now the refresh that the next measurement would begin with."""
    if model.now[0].learned >= model.now[0].refresh_at:
        refresh(rig, model)


@entry_point
def relearn(rig: Rig, model: Model, rows: Floats) -> None:
    """Feed rows of a window, from its second on, to a new working model."""
    m, p, now = len(rig.rest), len(rig.y_low), model.now[0]
    for n in range(1, len(rows)):
        learn(rig, model, rows[n - 1, :m], rows[n - 1, m + p :], rows[n, m : m + p])
        if now.learned >= now.refresh_at:
            regularise(model.fit, now.rows)
            now.refresh_at = now.learned + 1 + int(now.rows) // 8
    now.refresh_at = 0


@entry_point
def regressors(model: Model, u: Floats, y: Floats) -> Floats:
    """The regressor at each tick of these signals, from filters at rest."""
    w, z = np.zeros(len(model.w)), np.zeros((len(u), model.nz))
    for n in range(len(u)):
        assign(w[model.y_at : model.echo_at], y[n])
        shift(model, w)
        assign(w[model.u_at : model.nz], u[n])
        assign(z[n], w)
    return z


@entry_point
def in_range(values: Floats) -> bool:
    wild = 0
    for value in values:
        wild += abs(value) > LARGEST_VALUE
    return wild == 0


@entry_point
def input_before(rig: Rig, start: int) -> Floats:
    """The input from which one for ``start`` must keep to the slew limit."""
    previous = np.zeros(len(rig.rest))
    for i in range(len(previous)):
        previous[i] = rig.actuators[i].command
    for tick in range(max(rig.now[0].tick, 0, start - len(rig.queue)), start):
        expect_input(rig, tick, previous)
    return previous
