"""What the planner learns from 500 samples, beside the poster's rule and the best that any input could."""

import cvxpy as cp
import numpy as np

from benchmarks.report import table
from benchmarks.simulation import closed_loop, expected_error, geometric_mean, modal_plant
from excite_solvers.plants import published_plants

SAMPLES = 500
RUNS = 12


def bound(plant, trace, limits=None):
    """The least ``sigma^2 d tr(S^-1) / T`` over the second moments S of (x, u) that the limits allow."""
    (n, m), samples = plant.B.shape, len(trace.y)
    root = np.linalg.cholesky(trace.y.T @ trace.y / samples)
    white = np.linalg.inv(root)
    dynamics = white @ np.hstack([plant.A @ root, plant.B])
    weight = np.block([[white, np.zeros((n, m))], [np.zeros((m, n)), np.eye(m)]])
    scale = np.linalg.norm(weight)
    S = cp.Variable((n + m, n + m), PSD=True)
    reachable = dynamics @ S @ dynamics.T + plant.process_noise**2 * white @ white.T - S[:n, :n]
    constraints = [(reachable + reachable.T) / 2 >> 0, cp.diag(S)[n:] <= 1]
    if limits is not None:
        usage = root / limits[:, None]
        constraints.append(cp.diag(usage @ S[:n, :n] @ usage.T) <= 1)
    least = cp.Problem(cp.Minimize(cp.matrix_frac(weight / scale, S)), constraints).solve(cp.CLARABEL)
    return plant.process_noise**2 * n / samples * least * scale**2


def row(plant):
    expected, least = [], None
    for kind in ("lookahead", "greedy", "prbs"):
        planner = {"kind": kind, "criterion": "A"}
        runs = [closed_loop(plant, SAMPLES, s, model={"kind": "state"}, planner=planner) for s in range(RUNS)]
        least = least or bound(plant, runs[0])
        expected.append(np.mean([expected_error(plant, run.u, run.y) for run in runs]) / least)
        if kind == "lookahead":
            models = [run.experiment.reading()().model for run in runs]
            errors = [np.sum((each.A - plant.A) ** 2) + np.sum((each.B - plant.B) ** 2) for each in models]
    return [plant.name, np.mean(errors) / least, *expected, expected[1] / expected[0]]


def main():
    shapes = [(2, 1), (3, 1), (4, 1), (4, 2), (5, 2), (6, 2), (6, 3), (8, 3), (10, 4)]
    own = [modal_plant(100 + seed, *shape) for seed, shape in enumerate(shapes)]
    header = ["Plant", "lookahead, measured", "lookahead", "greedy", "white binary", "greedy / lookahead"]
    for title, plants in (("Published", published_plants("whole_state").values()), ("Random", own)):
        rows = [row(plant) for plant in plants]
        rows.append(["geometric mean", *map(geometric_mean, list(zip(*rows, strict=True))[1:])])
        table(f"{title} plants: mean squared error of (A, B) over the bound", header, rows)


if __name__ == "__main__":
    main()
