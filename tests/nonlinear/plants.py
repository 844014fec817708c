"""Nonlinear plants with known answers."""

import numpy as np

from excite_solvers.record import Record
from excite_solvers.registry import find_method


def fit(method, u, y, dt=1.0, **params):
    return find_method(method).run(Record.of(u, y, dt), params)


def slow_manifold(seed, runs=20, steps=10, drive=1.0):
    """Runs of x1+ = 0.9 x1, x2+ = 0.5 x2 + 0.4 x1^2 + u, which is linear in (x1, x2, x1^2)."""
    rng = np.random.default_rng(seed)
    u, x = drive * rng.uniform(-1, 1, (runs, steps + 1)), np.empty((runs, steps + 1, 2))
    x[:, 0] = rng.uniform(-1, 1, (runs, 2))
    for k in range(steps):
        x[:, k + 1, 0] = 0.9 * x[:, k, 0]
        x[:, k + 1, 1] = 0.5 * x[:, k, 1] + 0.4 * x[:, k, 0] ** 2 + u[:, k]
    return list(u), list(x)


def bent_circle(samples):
    """A rotation by one radian a tick, seen through a nonlinear map."""
    k = np.arange(samples)
    return np.column_stack([np.cos(k) + 0.25 * np.cos(k) ** 3, np.sin(k) + 0.3 * np.cos(k) ** 2])


def cubic_rates(x, u):
    """x1dot = x2 + x1^2 - x1^3, x2dot = u."""
    return np.stack([x[..., 1] + x[..., 0] ** 2 - x[..., 0] ** 3, u[..., 0]], axis=-1)


CUBIC_TERMS = [[[0, 1, 0], [2, 0, 0], [3, 0, 0]], [[1, 0, 0], [0, 1, 0], [0, 0, 1]]]


def cubic_samples(seed, bound, samples=40):
    """u, and the states beside their derivatives, which are off by up to ``bound``."""
    rng = np.random.default_rng(seed)
    x, u = rng.uniform(-2, 2, (samples, 2)), rng.uniform(-2, 2, (samples, 1))
    return u, np.hstack([x, cubic_rates(x, u) + rng.uniform(-bound, bound, x.shape)])


def cubic_runs(seed, runs=12, samples=15, dt=0.01):
    """Sampled runs of the cubic plant, each from its own state."""
    rng = np.random.default_rng(seed)
    u, x = rng.uniform(-2, 2, (runs, samples, 1)), np.empty((runs, samples, 2))
    state = rng.uniform(-2, 2, (runs, 2))
    for k in range(samples):
        x[:, k] = state
        for _ in range(20):
            state = state + dt / 20 * cubic_rates(state + dt / 40 * cubic_rates(state, u[:, k]), u[:, k])
    return list(u), list(x)


def duffing(u):
    """The position of a mass on a stiffening spring."""
    position, speed, y = 0.0, 0.0, []
    for force in u:
        y.append(position)
        for _ in range(5):
            speed += 0.04 * (force - 0.4 * speed - position - 2 * position**3)
            position += 0.04 * speed
    return np.array(y)
