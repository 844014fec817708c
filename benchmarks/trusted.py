"""Is ``trusted`` deserved? Whole sessions on random plants, ended by their own stop rule."""

import sys

import numpy as np

from benchmarks.report import table
from benchmarks.truth import random_plant, response_error, run_session

GOALS = (0.02, 0.05, 0.1, 0.2)
MOST_SAMPLES = 6000


def study(seeds, planner):
    """By run: the sensor noise, the samples used, and the true error over the stated one if trusted."""
    runs = []
    for seed in seeds:
        plant, stop = random_plant(seed), {"accuracy": GOALS[seed % len(GOALS)], "max_samples": MOST_SAMPLES}
        report, u, _ = run_session(plant, seed, stop=stop, planner={"kind": planner})
        ratio = (
            response_error(report.model, plant) / report.accuracy if report.verdict == "trusted" else np.nan
        )
        runs.append((plant.sensor_noise, len(u), ratio))
    return np.array(runs)


def row(name, runs):
    ratios = runs[~np.isnan(runs[:, 2]), 2]
    samples = float(np.exp(np.log(runs[:, 1]).mean()))
    return [
        name,
        len(runs),
        len(ratios),
        100 * np.mean(ratios <= 1),
        ratios.max(),
        1 / np.median(ratios),
        samples,
    ]


def main(full):
    seeds = range(3000, 3200 if full else 3032)
    ours, white = study(seeds, "lookahead"), study(seeds[:40], "prbs")
    noise = ours[:, 0]
    table(
        f"Random plants, goals of 2 to 20 %, at most {MOST_SAMPLES:,} samples",
        [
            "Runs",
            "Number",
            "Trusted",
            "Within the stated, %",
            "Worst true / stated",
            "Median stated / true",
            "Samples",
        ],
        [
            row("all", ours),
            row("no noise", ours[noise == 0]),
            row("noise 1 to 10 % of the signal", ours[(noise > 0) & (noise <= 0.1)]),
            row("noise 30 to 100 %", ours[noise > 0.1]),
            row("those also run with white PRBS", ours[: len(white)]),
            row("with white PRBS", white),
        ],
    )


if __name__ == "__main__":
    main("--full" in sys.argv)
