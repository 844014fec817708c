"""A small record for each family of methods, as the arguments of ``client.upload``."""

import numpy as np


def simulate(step, inputs, outputs, samples, noise, seed=0):
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-1, 1, (samples, inputs)), np.zeros((samples, outputs))
    for k in range(1, samples):
        y[k] = step(k, y[k - 1], u[k - 1]) + rng.uniform(-noise, noise, outputs)
    return u, y


def lag():
    u, y = simulate(lambda k, y, u: 0.9 * y + 0.1 * u, 1, 1, 400, 0)
    y += np.random.default_rng(1).normal(0, 0.002, y.shape)
    return {"u": u, "y": y, "dt": 0.1, "inputs": ["=drive"], "outputs": ["speed"]}


def states():
    A, B = np.array([[0.8, 0.2], [0, 0.7]]), np.array([[0.0], [0.5]])
    u, y = simulate(lambda k, x, u: A @ x + B @ u, 1, 2, 300, 0.002)
    return {"u": u, "y": y, "dt": 0.1, "inputs": ["force"], "outputs": ["position", "speed"]}


def switching():
    u, y = simulate(lambda k, y, u: 0.8 * y + u if k // 50 % 2 else -0.5 * y + 0.4 * u, 1, 1, 200, 0.002)
    return {"u": u, "y": y, "dt": 0.1}


def chain():
    A = 0.5 * np.eye(4) + 0.6 * np.eye(4, k=-1)
    _, y = simulate(lambda k, x, u: A @ x, 0, 4, 400, 1)
    return {"u": None, "y": y, "dt": 1.0, "outputs": ["pump", "pipe", "tank", "outlet"]}


def ringing():
    k = np.arange(80)
    return {"u": None, "y": 0.99**k * np.cos(0.4 * k), "dt": 0.1}


def cubic():
    u, y = simulate(lambda k, x, u: x + 0.01 * (-x - x**3 + 20 * u), 1, 1, 120, 1e-6)
    return {"u": u, "y": y, "dt": 0.01}
