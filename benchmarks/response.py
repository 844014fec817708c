"""The error of the frequency response with few sensors, beside that of the best PRBS.

Expected errors are the Cramer-Rao bound for the input that was played, computed here from the true plant.
"""

import numpy as np
from scipy.signal import lfilter, ss2tf

from benchmarks.report import table
from benchmarks.simulation import closed_loop, geometric_mean, held_binary, modal_plant
from excite_solvers.plants import published_plants

SAMPLES = 3000
RUNS = 8
HOLDS = (1, 2, 4, 8, 16, 32, 64, 128)
Z = np.exp(1j * np.linspace(0, np.pi, 4000))


def response(system):
    numerator, denominator = ss2tf(system.A, system.B, system.C, 0)
    return np.polyval(numerator[0], Z) / np.polyval(denominator, Z)


def squared_error(plant, model):
    return np.sum(np.abs(response(model) - response(plant)) ** 2) / np.sum(np.abs(response(plant)) ** 2)


def sensitivities(plant, u):
    """Of the output and of the response, to the offset and to each pole, residue and first state."""
    yield np.ones(len(u)), 0 * Z
    poles, basis = np.linalg.eig(plant.A)
    residues = (plant.C @ basis)[0] * np.linalg.solve(basis, plant.B)[:, 0]
    for pole, residue in zip(poles, residues, strict=True):
        once = lfilter([0, 1], [1, -pole], u)
        twice = residue * lfilter([0, 1], [1, -pole], once)
        turn = 1 if pole.imag >= 0 else 1j  # A pair's second pole stands for the imaginary parts.
        for signal, factor, power in ((once, 1, 1), (twice, residue, 2), (pole ** np.arange(len(u)), 0, 1)):
            own, mirrored = (turn * factor / (z - pole) ** power for z in (Z, Z.conj()))
            yield (turn * signal).real, (own + mirrored.conj()) / 2


def expected_response_error(plant, u):
    """Relative, and squared."""
    columns, slopes = map(np.array, zip(*sensitivities(plant, u[:, 0]), strict=True))
    whitened = np.linalg.solve(np.linalg.qr(columns.T, mode="r").T, slopes)
    return plant.sensor_noise**2 * np.sum(np.abs(whitened) ** 2) / np.sum(np.abs(response(plant)) ** 2)


def least_response_error(plant):
    """What no input of unit power can beat: the best spectrum, by the multiplicative algorithm."""
    slopes = np.array([slope for _, slope in sensitivities(plant, np.zeros(1)) if slope.any()])
    slopes = np.linalg.solve(np.linalg.cholesky((slopes @ slopes.conj().T).real), slopes)
    power = np.full(len(Z), 1 / len(Z))
    for _ in range(300):
        covariance = np.linalg.inv((slopes * power @ slopes.conj().T).real)
        power *= np.linalg.norm(covariance @ slopes, axis=0)
        power /= power.sum()
    return plant.sensor_noise**2 * np.trace(covariance) / SAMPLES / np.sum(np.abs(response(plant)) ** 2)


def row(plant):
    def measured(planner):
        runs = [closed_loop(plant, SAMPLES, seed, planner=planner) for seed in range(RUNS)]
        return runs, [squared_error(plant, run.experiment.reading()().model) for run in runs]

    runs, errors = measured({"criterion": "response"})
    ours = np.mean([expected_response_error(plant, run.u) for run in runs])
    peer, hold = min(
        (
            np.mean([expected_response_error(plant, held_binary(SAMPLES, 1, hold, s)) for s in range(RUNS)]),
            hold,
        )
        for hold in HOLDS
    )
    percent = 100 * np.sqrt([np.mean(errors), max(errors), np.mean(measured({})[1]), ours])
    return [plant.name, *percent, hold, peer / ours, peer / least_response_error(plant)]


def main():
    own = [modal_plant(300 + n, n, 1, 1, process_noise=0, sensor_noise=0.01) for n in (2, 3, 4, 5)]
    rows = [row(plant) for plant in [*published_plants("few_sensors").values(), *own]]
    header = ["Plant", "response, rms %", "worst %", "D, rms %", "response, expected %", "Best hold"]
    rows.append(
        ["geometric mean", *[""] * 5, *(geometric_mean([each[k] for each in rows]) for k in (-2, -1))]
    )
    table(
        f"Relative H2 error after {SAMPLES} samples",
        [*header, "Best PRBS / response, squared", "Best PRBS / bound"],
        rows,
    )


if __name__ == "__main__":
    main()
