"""Maximise ``x'Q x + 2 b'x`` over a sphere, a box, or what a ball leaves of a box."""

from __future__ import annotations

import math

import numpy as np

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.rls import assign, dot
from excite_solvers.schema import Floats

EXHAUSTIVE_INPUTS = 8


@kernel
def value_at(Q: Floats, b: Floats, x: Floats) -> float:
    total = 0.0
    for i in range(len(x)):
        slope = 2 * b[i]
        for j in range(len(x)):
            slope += Q[i, j] * x[j]
        total += slope * x[i]
    return total


@kernel
def on_sphere(Q: Floats, b: Floats, radius: float, x: Floats) -> None:
    """Write the global maximiser on ``|x| = radius`` into ``x``. Q is symmetric, of any sign.

    It solves ``(lambda I - Q) x = b`` with lambda at least Q's largest eigenvalue. In the hard case b is
    orthogonal to that eigenvector, lambda equals the eigenvalue, and the eigenvector makes up the length.
    """
    n = len(b)
    values, vectors = np.linalg.eigh(Q)
    scale = max(abs(values[0]), abs(values[-1]), math.sqrt(dot(b, b)) / radius, 1e-300)
    gaps, pull, unit = np.zeros(n), np.zeros(n), np.zeros(n)
    excess = 0.0
    for i in range(n):
        gaps[i] = (values[-1] - values[i]) / scale
        for j in range(n):
            pull[i] += vectors[j, i] * b[j] / (radius * scale)
        pull[i] = pull[i] if abs(pull[i]) > 1e-15 else 0.0
        excess = max(excess, abs(pull[i]) - gaps[i])
    # 1/|x| is concave in lambda, so Newton's method rises to the root from this lower bound.
    length = 0.0
    for _ in range(200):
        slope = 0.0
        for i in range(n):
            unit[i] = pull[i] / (gaps[i] + excess) if pull[i] != 0 else 0.0
            slope += unit[i] ** 2 / (gaps[i] + excess) if pull[i] != 0 else 0.0
        length = math.sqrt(dot(unit, unit))
        if length <= 1 + 1e-14:
            break
        excess += (length - 1) * length**2 / slope
    if excess == 0 and length < 1:
        unit[-1], length = math.sqrt(1 - length**2), 1.0
    for j in range(n):
        x[j] = 0.0
        for i in range(n):
            x[j] += vectors[j, i] * unit[i] * radius / length


@kernel
def on_corners(Q: Floats, b: Floats, low: Floats, high: Floats, x: Floats) -> None:
    """The best corner: exact for up to ``EXHAUSTIVE_INPUTS``, and a local optimum beyond."""
    n = len(b)
    for i in range(n):
        x[i] = high[i] if b[i] > 0 else low[i]
    exhaustive = n <= EXHAUSTIVE_INPUTS
    gained = best = 0.0
    flipped = best_flipped = 0
    for move in range(1, 1 << n if exhaustive else 4 * n + 1):
        i = move % n
        if exhaustive:  # A Gray code visits every corner by single flips.
            i = 0
            while not move >> i & 1:
                i += 1
        other = low[i] if x[i] == high[i] else high[i]
        slope = b[i]
        for j in range(n):
            slope += Q[i, j] * x[j]
        gain = (other - x[i]) * (2 * slope + Q[i, i] * (other - x[i]))
        if exhaustive or gain > 0:
            x[i] = other
            gained += gain
            flipped ^= 1 << i
            if gained > best:
                best, best_flipped = gained, flipped
    for i in range(n):
        if (flipped ^ best_flipped) >> i & 1:
            x[i] = low[i] if x[i] == high[i] else high[i]


@kernel
def farthest_along(direction: Floats, low: Floats, high: Floats, radius: float, x: Floats) -> None:
    """Maximise ``direction'x`` over the box and the ball: it is ``t direction``, clipped, for some t."""
    unit = radius / max(math.sqrt(dot(direction, direction)), 1e-300)
    inside, outside = -60.0, 60.0
    for attempt in range(41):
        exponent = (inside + outside) / 2 if attempt < 40 else inside
        t = unit * 2.0**exponent
        for i in range(len(x)):
            x[i] = min(max(t * direction[i], low[i]), high[i])
        if dot(x, x) <= radius**2:
            inside = exponent
        else:
            outside = exponent


@kernel
def maximise(Q: Floats, b: Floats, low: Floats, high: Floats, radius: float, x: Floats) -> None:
    """Exact where only the box or only the ball binds; by ascent from the sphere's answer where both do."""
    n = len(b)
    farthest = 0.0
    for i in range(n):
        farthest += max(low[i] ** 2, high[i] ** 2)
    if farthest <= radius**2:
        on_corners(Q, b, low, high, x)
        return
    on_sphere(Q, b, radius, x)
    fits = True
    for i in range(n):
        fits &= low[i] - 1e-12 * radius <= x[i] <= high[i] + 1e-12 * radius
    if fits:
        return
    trial, slope = x.copy(), np.zeros(n)
    best = -math.inf
    for start in range(2):
        if start == 1:
            on_corners(Q, b, low, high, trial)
        for _ in range(4):
            for i in range(n):
                slope[i] = b[i] + dot(Q[i], trial)
            farthest_along(slope, low, high, radius, trial)
            if value_at(Q, b, trial) > best:
                best = value_at(Q, b, trial)
                assign(x, trial)
