"""The switched ARX methods: accuracy before and after the refit, and time against the amount of data."""

import sys

import numpy as np

from benchmarks.report import table, timed
from tests.switched.plant import METHODS, fit, score, simulate


def scores(method, noise, modes, seeds, refit):
    """Percent of labels right and percent error of the parameters, for each seed."""
    found = []
    for seed in range(seeds):
        u, y, labels, bound = simulate(seed, noise, modes)
        # Without the refit, moments starts cold where it can, so that the relaxation does the work.
        params = {"start": "cold"} if method == "moments" and modes == 2 and not refit else {}
        found.append(score(fit(method, u, y, modes=modes, refit=refit, noise_bound=bound, **params), labels))
    return 100 * np.array(found)


def accuracy(full):
    def seeds(method):
        return 50 if method != "moments" else 20 if full else 5

    rows = []
    for method in METHODS:
        labels, errors = scores(method, 0.01, 2, seeds(method), True).T
        rows.append([method, len(labels), np.median(labels), labels.min(), np.median(errors), errors.max()])
    header = ["Method", "Draws", "Labels right, median %", "worst", "Parameter error, median %", "worst"]
    table("Two modes, 1 % noise, with the refit (target: 99 %, 0.3 %)", header, rows)

    cases = [(0.0, False), (0.01, False), (0.05, False), (0.05, True)]
    for modes in (2, 3):
        rows = []
        for method in METHODS if full else METHODS[:4]:
            medians = [np.median(scores(method, noise, modes, 10, refit), axis=0) for noise, refit in cases]
            rows.append([method, *(f"{labels:.1f} / {error:.2g}" for labels, error in medians)])
        header = ["Method", "0 %, no refit", "1 %, no refit", "5 %, no refit", "5 %, refit"]
        table(f"{modes} modes: labels right % / parameter error %, median of 10", header, rows)


def scaling():
    def seconds(method, samples, **params):
        u, y, _, bound = simulate(0, 0.01, samples=samples)
        return timed(lambda: fit(method, u, y, noise_bound=bound, **params), repeats=2)[0]

    rows = []
    for method in METHODS:
        for refit in (False, True):
            times = [seconds(method, samples, refit=refit) for samples in (600, 6000, 60_000)]
            rows.append([method, refit, *times, times[1] / times[0], times[2] / times[1]])
    header = ["Method", "Refit", "600 samples, s", "6,000", "60,000", "First ratio", "Second ratio"]
    table("Ten times the data (target: at most 15 times as long)", header, rows)

    times = [seconds("moments", samples, points=samples, refit=False) for samples in (80, 800)]
    header = ["80 samples, s", "800", "Ratio"]
    table("moments with every sample in the programme", header, [[*times, times[1] / times[0]]])


if __name__ == "__main__":
    accuracy("--full" in sys.argv)
    scaling()
