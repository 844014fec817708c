"""One step through ``excite.local``, beside the poster's Algorithm 2 in plain NumPy and SciPy."""

import time

import numpy as np
import psutil
from scipy.linalg import eigh
from scipy.optimize import brentq

import excite
from benchmarks.report import table
from benchmarks.simulation import modal_plant
from excite_solvers.plants import SimulatedRig, published_plants

STEPS = 20_000


class PlainGreedy:
    """Algorithm 2 as one would first write it: update M and theta, then solve the quadratic on the sphere."""

    def __init__(self, n, m):
        self.n, self.z = n, None
        self.M, self.theta = 1e-6 * np.eye(n + m), np.zeros((n + m, n))

    def step(self, x):
        if self.z is not None:
            previous, self.M = self.M, self.M + np.outer(self.z, self.z)
            self.theta = np.linalg.solve(self.M, previous @ self.theta + np.outer(self.z, x))
        W = np.linalg.inv(self.M)
        values, vectors = eigh(W[self.n :, self.n :])
        pull = vectors.T @ W[self.n :, : self.n] @ x
        gaps, size = values[-1] - values, np.linalg.norm(pull)
        if abs(pull[-1]) <= 1e-12 * size:
            u = vectors[:, -1]
        else:
            bracket = abs(pull[-1]) / 2, 2 * size
            shift = brentq(lambda s: np.sum((pull / (gaps + s)) ** 2) - 1, *bracket, xtol=1e-12 * size)
            u = vectors @ (pull / (gaps + shift))
        self.z = np.concatenate([x, u])
        return u


def step_times(rig, stepper, steps):
    times = np.zeros(steps)
    for tick in range(steps):
        y = rig.measure()
        start = time.perf_counter()
        u = stepper.step(y)
        times[tick] = time.perf_counter() - start
        rig.apply(u)
    return 1e6 * times


def long_run(plant, kind):
    """Memory and the median step at the start and the end of a million steps."""
    with excite.local(plant.config(model={"kind": kind}, stop={})) as session:
        rig, cells = SimulatedRig(plant), []
        for until in (10_000, 100_000, 1_000_000):
            while session.next_seq < until:
                median = np.median(step_times(rig, session, 10_000))
            cells.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB, {median:.1f} us")
        return [f"{plant.name}, {kind}", *cells, session.status().verdict]


def main():
    plants = published_plants()
    rows = [long_run(plants["l1011_aircraft"], "state"), long_run(plants["heater"], "io")]
    table("One long local session", ["Plant", "10^4 steps", "10^5", "10^6", "Verdict"], rows)
    rows = []
    for n, m in ((4, 2), (12, 3), (32, 4)):
        plant = modal_plant(n, n, m)
        peer = step_times(SimulatedRig(plant), PlainGreedy(n, m), STEPS // 4)
        for planner in ({"kind": "lookahead"}, {"kind": "greedy", "max_norm": 1.0}):
            with excite.local(plant.config(model={"kind": "state"}, planner=planner, stop={})) as session:
                ours = step_times(SimulatedRig(plant), session, STEPS)
            medians, means = (np.median(peer), np.median(ours)), (peer.mean(), ours.mean())
            rows.append(
                [n, planner["kind"], *medians, medians[0] / medians[1], means[1], means[0] / means[1]]
            )
    header = [
        "States",
        "Planner",
        "NumPy, us",
        "Excite, us",
        "Ratio",
        "Mean with reviews, us",
        "Ratio of means",
    ]
    table("The median step through excite.local", header, rows)


if __name__ == "__main__":
    main()
