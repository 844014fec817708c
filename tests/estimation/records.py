"""Simulated records whose truth is known."""

import numpy as np

from excite_solvers.plants import Plant
from excite_solvers.record import Record
from excite_solvers.registry import find_method

ONE = np.ones((1, 1))


def lag(pole=0.9, gain=0.1, process=0.0, sensor=0.0):
    """``y+ = pole y + gain u``."""
    return Plant("lag", 1.0, pole * ONE, gain * ONE, ONE, process, sensor)


def binary(rows, inputs=1, hold=1, seed=0):
    bits = np.random.default_rng(seed).choice([-1.0, 1.0], (rows // hold + 1, inputs))
    return np.repeat(bits, hold, axis=0)[:rows]


def respond(plant, u, seed=0, start=None):
    rng = np.random.default_rng([seed, 1])
    drive = u @ plant.B.T + plant.process_noise * rng.normal(size=(len(u), len(plant.A)))
    x, states = np.zeros(len(plant.A)) if start is None else np.array(start, float), np.empty_like(drive)
    for t, push in enumerate(drive):
        states[t], x = x, plant.A @ x + push
    return states @ plant.C.T + plant.sensor_noise * rng.normal(size=(len(u), len(plant.C)))


def open_loop(plant, rows, hold=1, seed=0):
    u = binary(rows, plant.B.shape[1], hold, seed)
    return u, respond(plant, u, seed)


def unstable_loop(reference, rows=2000, seed=0):
    """``y+ = 1.05 y + 0.1 u + w`` under ``u = -2 y + r``."""
    r = reference * binary(rows, seed=seed)
    y = respond(lag(0.85, process=0.01), r, seed)
    return r - 2 * y, y


def fit(method, u, y, **params):
    return find_method(method).run(Record.of(u, y), params)


def poles(model):
    return np.array([complex(pole) for pole in model.poles])


def codes(result):
    return {finding.code for finding in result.findings}


def message(result, code):
    return next(finding.message for finding in result.findings if finding.code == code)


def replay(model, u, x):
    """The model's outputs, by its documented equations."""
    y = []
    for row in u:
        y.append(model.C @ x + model.D @ row + model.y_offset)
        x = model.A @ x + model.B @ row + model.x_offset
    return np.array(y)
