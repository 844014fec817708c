"""A switched ARX plant with known modes, and scores against it."""

from itertools import permutations

import numpy as np

from excite_solvers.record import Record
from excite_solvers.registry import find_method

THETA = np.array([[0.2, 0.24, 2.0], [-1.4, -0.53, 1.0], [1.7, -0.72, 0.5]])
METHODS = ("min_switch", "gpca", "christoffel", "spectral", "moments")


def simulate(seed, noise=0.0, modes=2, samples=602, dwell=(20, 40), process=0.0, binary=False, theta=THETA):
    """u, y, the labels, and a valid bound on the equation error. ``noise`` is uniform, in std(y).

    Modes follow in turn, or independently at each sample if ``dwell`` is None.
    """
    rng = np.random.default_rng(seed)
    if dwell is None:
        labels = rng.integers(modes, size=samples)
    else:
        stays = rng.integers(dwell[0], dwell[1] + 1, size=samples // dwell[0] + 1)
        labels = np.repeat(np.arange(len(stays)) % modes, stays)[:samples]
    u, y = rng.standard_normal(samples), np.zeros(samples)
    u = np.sign(u) if binary else u
    kicks = process * np.sqrt(3) * rng.uniform(-1, 1, samples)
    y[:2] = rng.standard_normal(2)
    for t in range(2, samples):
        y[t] = theta[labels[t]] @ (y[t - 1], y[t - 2], u[t - 1]) + kicks[t]
    reach = np.sqrt(3) * noise * y.std()
    bound = reach * (1 + np.abs(theta[:modes, :2]).sum(axis=1).max()) + np.sqrt(3) * process
    return u, y + rng.uniform(-reach, reach, samples), labels, max(bound, 1e-7)


def fit(method, u, y, **params):
    return find_method(method).run(Record.of(u, y), {"modes": 2, "na": 2, "nb": 1} | params)


def score(result, labels, theta=THETA):
    """The share of right labels and the largest relative error of a mode, under the best numbering."""
    order = np.array(
        max(permutations(range(result.modes)), key=lambda p: np.sum(np.take(p, result.labels) == labels))
    )
    errors = np.linalg.norm(result.theta - theta[order], axis=1) / np.linalg.norm(theta[order], axis=1)
    return np.mean(order[result.labels] == labels), errors.max()


def random_modes(seed, modes):
    """Stable second-order modes, resonant or not, fast or slow."""
    rng = np.random.default_rng(seed)
    radius, angle = rng.uniform(0.3, 0.95, modes), rng.uniform(0.05, 2.5, modes)
    return np.column_stack([2 * radius * np.cos(angle), -(radius**2), rng.uniform(0.5, 2, modes)])
