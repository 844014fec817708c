"""Do the stated 95 % intervals cover, and is the estimate as good as maximum likelihood?

Whole sessions, planner included, on plants whose sensor noise is ten times their process noise, with
offsets and with units a million apart. The reference is an independent maximum-likelihood fit of the same
log that starts at the truth and knows that the noise is white and alike on every state.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.optimize import least_squares
from scipy.signal import lfilter

from benchmarks.report import table
from benchmarks.truth import mode, response_error, run_session
from excite_solvers.plants import Plant, published_plants

SAMPLES = 3000


def maximum_likelihood(plant, u, y, free_gain):
    """``[A, B]``, with a free offset and initial state, by the steady-state Kalman filter."""
    n, m = plant.B.shape
    truth = np.hstack([plant.A, plant.B, np.zeros((n, 1))])

    def kalman(A, log_ratio):
        P = solve_discrete_are(A.T, np.eye(n), np.exp(log_ratio) * np.eye(n), np.eye(n))
        return A @ P @ np.linalg.inv(P + np.eye(n)), np.linalg.cholesky(P + np.eye(n))

    ratio = 2 * np.log(plant.process_noise / plant.sensor_noise)
    true_gain, true_factor = kalman(plant.A, ratio)

    def errors(values):
        theta, start, noise = np.split(values, [truth.size, truth.size + n])
        A, rest = np.split(theta.reshape(n, -1), [n], axis=1)
        K, factor = (noise.reshape(n, n), true_factor) if free_gain else kalman(A, noise[0])
        poles, vectors = np.linalg.eig(A - K)
        if np.abs(poles).max() >= 1:
            return np.full(y.size, 1e3)
        drive = np.vstack([start, (u @ rest[:, :m].T + rest[:, m] + y @ K.T)[:-1]]) @ np.linalg.inv(vectors).T
        modes = [lfilter([1], [1, -pole], column) for pole, column in zip(poles, drive.T, strict=True)]
        white = np.linalg.inv(factor) @ (y.T - (vectors @ modes).real)
        return white.ravel() * np.prod(np.diag(factor)) ** (1 / n) / plant.sensor_noise

    first = np.concatenate([truth.ravel(), np.zeros(n), true_gain.ravel() if free_gain else [ratio]])
    found = least_squares(errors, first, method="trf" if free_gain else "lm", ftol=1e-5, x_scale="jac").x
    return found[: truth.size].reshape(n, -1)[:, :-1]


def state_row(plant, runs, free_gain=False):
    plant = replace(plant, sensor_noise=10 * plant.process_noise)
    n, truth = len(plant.A), np.hstack([plant.A, plant.B])
    units = np.geomspace(1e-3, 1e3, n)
    to_plant = np.append(units, np.ones(plant.B.shape[1])) / units[:, None]
    covered, ours, best, responses = [], [], [], []
    for seed in range(runs):
        report, u, y = run_session(
            plant, seed, lambda y: (y + 300) * units, model={"kind": "state"}, stop={"max_samples": SAMPLES}
        )
        model = report.model
        found, std = (np.hstack(pair) * to_plant for pair in ((model.A, model.B), (model.A_std, model.B_std)))
        reference = maximum_likelihood(plant, u, y / units - 300, free_gain)
        covered.append(np.mean(np.abs(found - truth) < 1.96 * std))
        ours.append(np.sum((found - truth) ** 2))
        best.append(np.sum((reference - truth) ** 2))
        models = (replace(plant, A=each[:, :n], B=each[:, n:]) for each in (found, reference))
        responses.append([response_error(each, plant) ** 2 for each in models])
    response = np.sqrt(np.divide(*np.mean(responses, axis=0)))
    name = plant.name + free_gain * ", beside ML that must also find the noise"
    return [name, 100 * np.mean(covered), np.sqrt(np.mean(ours) / np.mean(best)), response]


def io_row(plant, runs, **settings):
    covered, errors, stated = [], [], []
    seen = replace(plant, C=1e6 * plant.C)
    for seed in range(runs):
        model = run_session(
            plant, seed, lambda y: (y + 300) * 1e6, stop={"max_samples": SAMPLES}, **settings
        )[0].model
        z = np.exp(2j * np.pi * model.response.frequency_hz * plant.dt)[:, None, None]
        truth = seen.C @ np.linalg.solve(z * np.eye(len(plant.A)) - plant.A, plant.B)
        covered.append(np.mean(np.abs(model.response.value - truth) < model.response.error))
        errors.append(response_error(model, seen))
        stated.append(model.accuracy)
    return [
        plant.name,
        100 * np.mean(covered),
        100 * np.sqrt(np.mean(np.square(errors))),
        100 * max(errors),
        100 * np.median(stated),
    ]


def main(full):
    plants = published_plants()
    names = ["l1011_aircraft", "boeing707", "four_tanks", "two_masses"]
    names += ["bmw_engine", "chemical_plant", "three_masses", "distillation", "ammonia_reactor"] * full
    table(
        f"Measured state, sensor noise 10 times the process noise, {SAMPLES:,} samples",
        ["Plant", "Intervals that cover, %", "Error of (A, B) over ML's", "Response error over ML's"],
        [state_row(plants[name], 16 if full else 8) for name in names]
        + ([state_row(plants["distillation"], 4, free_gain=True)] if full else []),
    )
    slow = Plant(
        "600-tick period", 1.0, mode(2 * np.pi / 600, 0.1), np.array([[0], [0.01]]), np.eye(1, 2), 0, 0.02
    )
    masses = replace(plants["two_masses"], C=np.eye(1, 4), sensor_noise=0.1)
    table(
        f"One sensor, {SAMPLES:,} samples",
        ["Plant", "Band covers, %", "Response error, rms %", "Worst run, %", "Stated, median %"],
        [
            io_row(plant, 24 if full else 8)
            for plant in [*published_plants("few_sensors").values(), slow, masses]
        ],
    )


if __name__ == "__main__":
    main("--full" in sys.argv)
