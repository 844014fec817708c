"""Small plants with known answers, and loops that put them behind an experiment."""

from dataclasses import replace

import numpy as np
from scipy.linalg import expm

from benchmarks.simulation import Trace
from excite_solvers.config import SessionConfig
from excite_solvers.online.experiment import Experiment
from excite_solvers.plants import Plant, SimulatedRig


def plant_of(A, B, C=None, process_noise=0.0, sensor_noise=0.01):
    A, B = np.atleast_2d(A).astype(float), np.atleast_2d(B).astype(float)
    return Plant(
        "test", 0.1, A, B, np.eye(len(A)) if C is None else np.array(C, float), process_noise, sensor_noise
    )


LAG = plant_of(0.9, 0.1)


def resonance(period, damping, **noise):
    A = expm(2 * np.pi / period * np.array([[0, 1], [-1, -2 * damping]]))
    return plant_of(A, (np.eye(2) - A) @ [[1], [0]], [[1, 0]], **noise)


def with_dead_time(plant, ticks):
    n = len(plant.A)
    A = np.zeros((n + ticks, n + ticks))
    A[:n, :n], A[:n, -1:], A[n + 1 :, n:-1] = plant.A, plant.B, np.eye(ticks - 1)
    return replace(plant, A=A, B=np.eye(n + ticks)[:, n : n + 1], C=np.pad(plant.C, ((0, 0), (0, ticks))))


def experiment_on(plant, reviewer=None, **settings):
    return Experiment(SessionConfig.parse(plant.config(**{"stop": {}} | settings)), reviewer)


def run(plant, samples, sense=lambda tick, y: y, act=None, seed=0, **settings):
    """``sense`` spoils a measurement. ``act(u, y)`` gives the input that really acts, which is then sent."""
    experiment, rig = experiment_on(plant, seed=seed, **settings), SimulatedRig(plant, seed)
    inputs, outputs = [], []
    while len(inputs) < samples and experiment.state in ("running", "stopping"):
        tick = len(inputs)
        outputs.append(rig.measure())
        u = experiment.step(tick, sense(tick, outputs[-1]), inputs[-1] if act and tick else None).u
        inputs.append(act(u, outputs[-1]) if act else u)
        rig.apply(inputs[-1])
    return Trace(np.array(inputs), np.array(outputs), experiment)


def run_blocks(plant, samples, size, seed=0, **settings):
    """Double buffering: the rig plays one block while the next is planned."""
    experiment, rig = experiment_on(plant, seed=seed, **settings), SimulatedRig(plant, seed)
    queue, inputs, outputs = list(experiment.block(0, [], [], 2 * size).u), [], []
    while len(inputs) < samples and experiment.state == "running":
        for _ in range(size):
            outputs.append(rig.measure())
            inputs.append(queue.pop(0))
            rig.apply(inputs[-1])
        queue.extend(experiment.block(len(inputs) - size, outputs[-size:], inputs[-size:], size).u)
    return Trace(np.array(inputs), np.array(outputs), experiment)


def report_of(trace):
    return trace.experiment.reading()()


def codes(report):
    return {finding.code for finding in report.findings}
