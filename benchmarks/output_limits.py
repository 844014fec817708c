"""Runs under output limits that full-size input would break: breaches, and what is learned inside them."""

import sys

import numpy as np

from benchmarks.awkward import awkward_run
from benchmarks.report import table
from benchmarks.response import expected_response_error
from benchmarks.rig_time import bound
from benchmarks.simulation import (
    closed_loop,
    expected_error,
    geometric_mean,
    held_binary,
    modal_plant,
    open_loop,
)
from excite_solvers.plants import published_plants

SAMPLES = 2000
RUNS = 4
HOLDS = (1, 2, 4, 8, 16, 32, 64)


def limits_of(plant, share=0.3):
    """A share of each output's peak under full-size held input, but ten times its noise at least."""
    m = plant.B.shape[1]
    peak = np.abs(open_loop(plant, held_binary(SAMPLES, m, 16, 0))).max(axis=0)
    return np.maximum(share * peak, 10 * open_loop(plant, np.zeros((SAMPLES, m))).std(axis=0))


def limited(limits):
    # A breach is counted here, not ended.
    return [{"name": f"y{o}", "min": -top, "max": top, "trip_samples": 1000} for o, top in enumerate(limits)]


def scaled_prbs(plant, limits, hold, seed):
    """The input and outputs of the largest PRBS that, by hindsight, stays inside."""
    u = held_binary(SAMPLES, plant.B.shape[1], hold, seed)
    noise = open_loop(plant, 0 * u, seed)
    forced = open_loop(plant, u, seed) - noise
    scale = min(1.0, np.min((limits - np.sign(forced) * noise) / np.maximum(np.abs(forced), 1e-300)))
    return scale * u, noise + scale * forced


def state_row(plant):
    limits, settings = limits_of(plant), {"model": {"kind": "state"}, "planner": {"criterion": "A"}}
    runs = [closed_loop(plant, SAMPLES, seed, outputs=limited(limits), **settings) for seed in range(RUNS)]
    ours = np.mean([expected_error(plant, run.u, run.y) for run in runs])
    peer = min(
        np.mean([expected_error(plant, *scaled_prbs(plant, limits, hold, seed)) for seed in range(RUNS)])
        for hold in HOLDS
    )
    return [plant.name, *breaches(runs, limits), peer / ours, peer / bound(plant, runs[0], limits)]


def sensor_row(plant):
    limits, settings = limits_of(plant), {"planner": {"criterion": "response"}}
    runs = [closed_loop(plant, SAMPLES, seed, outputs=limited(limits), **settings) for seed in range(RUNS)]
    ours = np.mean([expected_response_error(plant, run.u) for run in runs])
    peer = min(
        np.mean([expected_response_error(plant, scaled_prbs(plant, limits, hold, s)[0]) for s in range(RUNS)])
        for hold in HOLDS
    )
    return [plant.name, *breaches(runs, limits), peer / ours]


def unknown_plants(count=100):
    """The first 700 ticks, where the risk is, on plants of every size, noise and room."""
    peaks, outside = [], []
    for seed in range(1000, 1000 + count):
        rng = np.random.default_rng(seed)
        noise = rng.choice([0, 0.002]), rng.choice([0.001, 0.01, 0.04])
        plant = modal_plant(seed, *rng.integers(1, [7, 3, 3]), *noise)
        limits = limits_of(plant, rng.choice([0.1, 0.3]))
        share, peak = breaches([closed_loop(plant, 700, seed, outputs=limited(limits))], limits)
        outside.append(share)
        peaks.append(peak)
    header = ["Runs", "Runs with a breach", "Ticks in 1,000 outside", "Peak / limit"]
    row = [count, int(np.sum(np.array(peaks) > 1)), float(np.mean(outside)), max(peaks)]
    table("Few sensors, random plants: the start of a run", header, [row])


def awkward_plants(count):
    runs = [awkward_run(seed) for seed in range(5000, 5000 + count)]
    peaks, outside = np.array([run.max() for run in runs]), 1000 * np.mean(np.concatenate(runs) > 1)
    header = ["Runs", "Runs with a breach", "Ticks in 1,000 outside", "Peak / limit", "Median peak"]
    row = [count, int(np.sum(peaks > 1)), float(outside), peaks.max(), np.median(peaks)]
    table("Awkward rigs, run on after a breach", header, [row])


def breaches(runs, limits):
    usage = np.concatenate([np.abs(run.y / limits).max(axis=1) for run in runs])
    return 1000 * float(np.mean(usage > 1)), float(usage.max())


def report(title, rows):
    outside, peak, *gains = list(zip(*rows, strict=True))[1:]
    rows = [*rows, ["all", float(np.mean(outside)), max(peak), *map(geometric_mean, gains)]]
    header = ["Plant", "Ticks in 1,000 outside", "Peak / limit", "Best PRBS / ours", "Best PRBS / bound"]
    table(f"{title}: mean squared errors", header[: len(rows[0])], rows)


def main():
    shapes = [(2, 1), (3, 1), (4, 1), (4, 2), (6, 2), (6, 3)]
    own = [modal_plant(200 + seed, *shape) for seed, shape in enumerate(shapes)]
    report("Whole state, published plants", [state_row(p) for p in published_plants("whole_state").values()])
    report("Whole state, random plants", [state_row(plant) for plant in own])
    own = [modal_plant(300 + n, n, 1, 1, process_noise=0, sensor_noise=0.01) for n in (2, 3, 4, 5)]
    report("One sensor", [sensor_row(plant) for plant in [*published_plants("few_sensors").values(), *own]])
    unknown_plants()
    awkward_plants(300 if "--full" in sys.argv else 30)


if __name__ == "__main__":
    main()
