"""Plants with a known truth, and how far a result is from it."""

import numpy as np
from scipy.signal import lfilter

from excite_solvers.record import Record
from excite_solvers.registry import find_method

S = [0, 1, 0.5], [1, -1.2, 0.64]


def fit(method, u, y, dt=1.0, **params):
    return find_method(method).run(Record.of(u, y, dt), params)


def signs(rng, *shape):
    return rng.choice([-1.0, 1.0], shape)


def lag(u, pole=0.9, start=0.0):
    """``y+ = pole y + (1 - pole) u``."""
    return lfilter([0, 1 - pole], [1, -pole], u) + start * pole ** np.arange(len(u))


def closed_loop(rng, rows, reference, pole=1.05):
    """``y+ = pole y + 0.1 u + w`` under ``u = -2 y + r``."""
    r = reference * signs(rng, rows)
    y = lfilter([0, 1], [1, 0.2 - pole], 0.1 * r + 0.01 * rng.normal(size=rows))
    return r - 2 * y, y


def simulate(A, B, C, u, noise=0.0, rng=None):
    pushes = u @ B.T + (noise * rng.normal(size=(len(u), len(A))) if noise else 0)
    x = np.zeros((len(u), len(A)))
    for t in range(len(u) - 1):
        x[t + 1] = A @ x[t] + pushes[t]
    return x @ C.T


def response(A, B, C, D, angles):
    return C @ np.linalg.solve(np.exp(1j * angles)[:, None, None] * np.eye(len(A)) - A, B[None]) + D


def ratio(numerator, denominator, angles):
    """The response of a filter, as (frequencies, 1, 1)."""
    shift = np.exp(-1j * angles)
    return (np.polyval(numerator[::-1], shift) / np.polyval(denominator[::-1], shift))[:, None, None]


def error(result, truth):
    """The worst output's relative H2 error. ``truth`` takes radians per tick."""
    if hasattr(result, "model"):
        angles, model = np.linspace(0.002, np.pi, 800), result.model
        found = response(model.A, model.B, model.C, model.D, angles)
    else:
        angles, found = 2 * np.pi * result.frequency_hz * result.dt, result.response
    true = truth(angles)
    return np.sqrt(np.sum(abs(found - true) ** 2, axis=(0, 2)) / np.sum(abs(true) ** 2, axis=(0, 2))).max()


def codes(result):
    return {finding.code for finding in result.findings}
