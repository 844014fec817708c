"""Plants whose truth is known, and the error of a model of one. Nothing here uses the estimator."""

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov

from excite_solvers.plants import Plant, SimulatedRig


def response_error(model, plant):
    """The relative H2 error of the worst output, exactly, from the controllability Gramian."""
    if np.abs(np.linalg.eigvals(model.A)).max() >= 1:
        return np.inf
    A, B = block_diag(plant.A, model.A), np.vstack([plant.B, model.B])
    gramian, n = solve_discrete_lyapunov(A, B @ B.T, method="bilinear"), len(plant.A)
    apart = np.hstack([plant.C, -model.C])
    error = np.diag(apart @ gramian @ apart.T) + np.sum(getattr(model, "D", 0 * plant.C) ** 2, axis=1)
    return float(np.sqrt(np.max(np.abs(error) / np.diag(plant.C @ gramian[:n, :n] @ plant.C.T))))


def mode(rate, damping):
    """A pair of poles, with its natural frequency in radians per tick."""
    pole = np.exp(rate * (-damping + 1j * np.sqrt(1 - damping**2)))
    return np.array([[pole.real, pole.imag], [-pole.imag, pole.real]])


def with_dead_time(plant, ticks):
    """The same plant behind a chain of ``ticks`` delays on every input."""
    (n, m), extra = plant.B.shape, ticks * plant.B.shape[1]
    if not ticks:
        return plant
    A = block_diag(plant.A, np.eye(extra, k=m))
    A[:n, n : n + m] = plant.B
    B, C = np.eye(n + extra, m, k=m - n - extra), np.pad(plant.C, ((0, 0), (0, extra)))
    return Plant(plant.name, plant.dt, A, B, C, 0.0, plant.sensor_noise)


def random_plant(seed):
    """One to three modes on scales from 1 to 100 ticks, of sizes up to 30 times apart.

    Under a white input each output has unit spread, and the sensor noise runs from none to as much.
    """
    rng = np.random.default_rng(seed)
    m, p = rng.choice([1, 1, 2], 2)
    blocks, drives = [], []
    for _ in range(rng.integers(1, 4)):
        rate = np.exp(rng.uniform(np.log(0.02), np.log(2)))
        damping = np.exp(rng.uniform(np.log(0.03), np.log(0.8)))
        block = mode(rate, damping) if rng.random() < 0.6 else np.array([[np.exp(-rate / 2)]])
        size = np.exp(rng.uniform(np.log(1 / 30), 0)) * np.sqrt(1 - np.abs(np.linalg.eigvals(block)[0]) ** 2)
        blocks.append(block)
        drives.append(size * rng.normal(size=(len(block), m)))
    A, B = block_diag(*blocks), np.vstack(drives)
    C = rng.normal(size=(p, len(A)))
    C /= np.sqrt(np.diag(C @ solve_discrete_lyapunov(A, B @ B.T) @ C.T))[:, None]
    sensor = rng.choice([0, 0.01, 0.03, 0.1, 0.3, 0.3, 1, 1])
    shaken = np.sqrt(np.diag(C @ solve_discrete_lyapunov(A, np.eye(len(A))) @ C.T).max())
    process = rng.choice([0, 0, 0.3]) * sensor / shaken
    plant = Plant(f"random {seed}", 1.0, A, B, C, process, sensor)
    return with_dead_time(plant, 0 if process else int(rng.choice([0, 0, 0, 2, 7])))


def run_session(plant, seed=0, measure=lambda y: y, **settings):
    """The report and the log of one session, with its planner and stop rule in the loop."""
    from excite_solvers.config import SessionConfig
    from excite_solvers.online.experiment import Experiment

    experiment, rig = (
        Experiment(SessionConfig.parse(plant.config(seed=seed, **settings))),
        SimulatedRig(plant, seed),
    )
    u, y = [], []
    while experiment.state in ("running", "stopping"):
        y.append(measure(rig.measure()))
        u.append(experiment.step(len(u), y[-1]).u)
        rig.apply(u[-1])
    return experiment.reading()(), np.array(u), np.array(y)
