"""Plants of our own, and a simulated rig in the loop with an experiment."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, expm

from excite_solvers.config import SessionConfig
from excite_solvers.online.experiment import Experiment
from excite_solvers.plants import Plant, SimulatedRig


def modal_plant(seed, states, inputs, outputs=None, process_noise=0.01, sensor_noise=0.0):
    """Lags and resonances drawn over two decades, in a random basis, with unit spread under white input."""
    rng = np.random.default_rng(seed)
    blocks = []
    while (left := states - sum(map(len, blocks))) > 0:
        rate = 10 ** rng.uniform(-1.5, 0.1)
        damping = 10 ** rng.uniform(-1.4, -0.2)
        resonant = left > 1 and rng.random() < 0.6
        blocks.append(rate * np.array([[-damping, 1], [-1, -damping]] if resonant else [[-1.0]]))
    basis = np.linalg.qr(rng.standard_normal((states, states)))[0]
    A = basis @ expm(block_diag(*blocks)) @ basis.T
    B = (np.eye(states) - A) @ rng.standard_normal((states, inputs))
    C = np.eye(states) if outputs is None else rng.standard_normal((outputs, states))
    energy = sum(np.sum((C @ np.linalg.matrix_power(A, k) @ B) ** 2) for k in range(2000))
    return Plant(f"modal_{seed}", 0.1, A, B / np.sqrt(energy / len(C)), C, process_noise, sensor_noise)


class Trace(NamedTuple):
    u: np.ndarray
    y: np.ndarray
    experiment: Experiment


def closed_loop(plant, samples, seed=0, **settings):
    """Step until the run ends or has this many samples."""
    experiment = Experiment(SessionConfig.parse(plant.config(**{"stop": {}, "seed": seed} | settings)))
    rig, inputs, outputs = SimulatedRig(plant, seed), [], []
    queue = [[channel.rest for channel in experiment.config.inputs]] * experiment.config.delay
    while experiment.samples < samples and experiment.state in ("running", "stopping"):
        outputs.append(rig.measure())
        queue.append(experiment.step(experiment.samples, outputs[-1]).u)
        inputs.append(queue.pop(0))
        rig.apply(inputs[-1])
    return Trace(np.array(inputs), np.array(outputs), experiment)


def open_loop(plant, u, seed=0):
    rig, outputs = SimulatedRig(plant, seed), []
    for row in u:
        outputs.append(rig.measure())
        rig.apply(row)
    return np.array(outputs)


def held_binary(samples, inputs, hold, seed):
    signs = np.random.default_rng([seed, hold]).choice([-1.0, 1.0], (samples // hold + 1, inputs))
    return np.repeat(signs, hold, axis=0)[:samples]


def expected_error(plant, u, x):
    """The mean squared error of least squares for (A, B) on this trajectory: ``sigma^2 d tr(M^-1)``."""
    z = np.hstack([x, u])
    return plant.process_noise**2 * x.shape[1] * np.sum(np.linalg.svd(z, compute_uv=False) ** -2.0)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
