"""Random rigs that make output limits hard to keep."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from benchmarks.simulation import closed_loop
from benchmarks.truth import with_dead_time
from tests.online.loops import plant_of, resonance, run_blocks


def _axis(rng):
    """The kind, and A, B and C, of one input and output."""
    kind = rng.choice(["lag", "resonance", "integrator", "mass", "inverse response", "two lags"])
    slow = 1 - 10 ** rng.uniform(-2.3, -0.5)
    if kind == "lag":
        return kind, [[slow]], [[1 - slow]], [[1]]
    if kind == "integrator":
        return kind, [[1]], [[10 ** rng.uniform(-2.5, -1.5)]], [[1]]
    if kind == "resonance":
        plant = resonance(10 ** rng.uniform(0.8, 2.4), 10 ** rng.uniform(-1.8, -0.5))
        return kind, plant.A, plant.B, plant.C
    if kind == "mass":
        friction = 10 ** rng.uniform(-2, -1)
        return kind, [[1, 0.02], [0, 1 - friction]], [[0], [friction]], [[1, 0]]
    fast = 1 - 10 ** rng.uniform(-1.5, -0.5)
    mix = [[2, -1]] if kind == "inverse response" else [[0.7, 0.3]]
    return kind, np.diag([slow, fast]), [[1 - slow], [1 - fast]], mix


def awkward_run(seed):
    """The share of its limit that the worst output uses, at each tick of one run.

    One to three axes, coupled or not, with or without noise, dead time, slew limits, a lower limit or blocks.
    """
    rng = np.random.default_rng(seed)
    kinds, *parts = zip(*(_axis(rng) for _ in range(rng.choice([1, 1, 2, 2, 3]))), strict=True)
    A, B, C = (block_diag(*each).astype(float) for each in parts)
    if len(kinds) > 1 and rng.random() < 0.4:
        B = B @ (np.eye(len(kinds)) + 0.3 * rng.normal(size=(len(kinds),) * 2))
    if len(kinds) > 1 and rng.random() < 0.25:
        B = B[:, :-1]
    B = B * 10 ** rng.uniform(0, 1)
    sensor, process = rng.choice([0, 0.001, 0.003, 0.01, 0.03]), rng.choice([0, 0, 1e-4])
    plant, kind = plant_of(A, B, C, process, sensor), "io"
    if rng.random() < 0.2 and not process:
        plant = with_dead_time(plant, int(rng.choice([2, 5, 12])))
    elif rng.random() < 0.3 and "resonance" not in kinds:
        plant, kind = replace(plant, C=np.eye(len(A))), "state"
    step, criterion = rng.choice([None, None, 0.2, 0.05]), str(rng.choice(["D", "response"]))
    low = rng.choice([-1, -1, -0.4, None]) or (-1 if {"integrator", "mass"} & set(kinds) else None)
    settings = {
        "inputs": [{"name": f"u{i}", "min": -1, "max": 1, "max_step": step} for i in range(B.shape[1])],
        "outputs": [
            {"name": f"y{o}", "min": low, "max": 1, "trip_samples": 1000} for o in range(len(plant.C))
        ],
        "model": {"kind": kind},
        "planner": {"criterion": criterion},
    }
    if size := int(rng.choice([0, 0, 0, 10, 50])):
        y = run_blocks(plant, 2000, size, seed, **settings).y
    else:
        y = closed_loop(plant, 1200, seed, delay=int(rng.choice([0, 0, 3])), **settings).y
    return np.maximum(y, y / (low or -np.inf)).max(axis=1)
