"""Plants and records with a known truth, for the tests and the benchmarks."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from excite_solvers.record import Record
from excite_solvers.registry import find_method

METHODS = ("stabilize", "s_lemma", "robust_lqr", "superstable", "lspi")

# A slightly unstable chain with an input on every state, and its costs.
CHAIN = 1.01 * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1)), np.eye(3)
CHAIN_COSTS = 0.001 * np.eye(3), np.eye(3)
MIXER = np.array([[0.6, 0.5, 0], [0, 0.7, 0.4], [0.3, 0, 0.8]]), np.array([[1, 0], [0, 1], [0.5, 0.5]])


def fit(method, u, y, **params):
    return find_method(method).run(Record.of(u, y), params)


def radius(plant, K):
    return np.abs(np.linalg.eigvals(plant[0] + plant[1] @ K)).max()


def lqr(plant, Q, R):
    A, B = plant
    P = solve_discrete_are(A, B, Q, R)
    return -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


def cost(plant, K, Q, R, noise_std=1.0):
    if radius(plant, K) >= 1:
        return np.inf
    X = solve_discrete_lyapunov(plant[0] + plant[1] @ K, np.eye(len(Q)) * noise_std**2)
    return np.trace((Q + K.T @ R @ K) @ X)


def simulate(plant, u, w=0.0, feedback=None, start=0.0):
    """The inputs as applied, ``u + feedback @ x``, and the states."""
    A, B = plant
    u, x = u.copy(), np.zeros((len(u) + 1, len(A)))
    x[0], x[1:] = start, w
    for t in range(len(u)):
        if feedback is not None:
            u[t] += feedback @ x[t]
        x[t + 1] += A @ x[t] + B @ u[t]
    return u, x[:-1]


def excite(plant, samples, bound, rng, **settings):
    """A record under Gaussian input, with process noise uniform within the bound."""
    n, m = plant[1].shape
    return simulate(
        plant, rng.normal(size=(samples, m)), rng.uniform(-1, 1, (samples, n)) * bound, **settings
    )


class Trial(NamedTuple):
    plant: tuple
    u: list
    y: list
    params: dict


def random_trial(rng, most_states=5):
    """A random plant, most often unstable, in a record with all that makes a certificate hard to get right.

    It has odd units, an operating point, several runs, missing values, inputs that may barely act, and noise
    that keeps to its bound but may be chosen to mislead least squares about ``B``.
    """
    n = rng.integers(1, most_states + 1)
    m = rng.integers(1, n + 1)
    A = rng.normal(size=(n, n))
    A *= rng.uniform(0.8, 1.3) / np.abs(np.linalg.eigvals(A)).max()
    B = rng.normal(size=(n, m)) * rng.choice([1, 1, 1, 0.05])
    bound = 10 ** rng.uniform(-3, -0.5) * rng.uniform(0.5, 1, n)
    source, style = rng.choice(["process", "process", "sensor", "both"]), rng.integers(3)
    x_unit, u_unit = 10 ** rng.uniform(-4, 4, n), 10 ** rng.uniform(-4, 4, m)
    x_op, u_op = rng.normal(0, 100, n), rng.normal(0, 100, m)
    us, ys = [], []
    for _ in range(rng.integers(4, 9)):
        u = rng.normal(size=(20, m))
        w, v = (
            bound * [rng.uniform(-1, 1, (20, n)), rng.choice([-1, 1], (20, n)), -np.sign(push @ B.T)][style]
            for push in (u, np.roll(u, 1, axis=0))
        )
        _, x = simulate((A, B), u, w * (source != "sensor"), start=rng.normal(size=n))
        x += v * (source != "process")
        x[rng.random(x.shape) < 0.01] = np.nan
        us.append((u + u_op) * u_unit)
        ys.append((x + x_op) * x_unit)
    plant = A * x_unit[:, None] / x_unit, B * x_unit[:, None] / u_unit
    return Trial(plant, us, ys, {"noise_bound": bound * x_unit, "noise_source": str(source)})
