"""``auto``, untuned: on public records beside the peers' published scores, and its time and memory.

EXCITE_BENCH_DATA names the folder of the records, and EXCITE_BENCH_SIPPY a Python that has SIPPY.
"""

import os
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.report import data_folder, table, timed
from excite_solvers.estimation.analysis import Question, analyse
from excite_solvers.record import Record
from excite_solvers.registry import find_method

# File, input columns, output columns, and the best peer's score by its own order rule.
DAISY = [
    ("dryer.dat", [0], [1], 85.9),
    ("robot_arm.dat", [0], [1], 94.6),
    ("glassfurnace.dat", [1, 2, 3], [4, 5, 6, 7, 8, 9], 50.6),
    ("exchanger.dat", [1], [2], 49.2),
]
SIPPY_SEARCH = """
import sys, time, numpy as np, sippy_unipi as sippy
u, y = np.load(sys.argv[1])
start = time.perf_counter()
sippy.system_identification(y.T, u.T, "N4SID", IC="AIC", SS_orders=[1, 12])
print(time.perf_counter() - start)
"""


def auto(u, y):
    return find_method("auto").run(Record.of(u, y), {})


def score(model, u, y, fitted, first):
    """The fit of a simulation from row ``first`` on, its initial state from the first ``fitted`` rows."""
    x, sight, forced, free = np.zeros(len(model.A)), model.C, [], []
    for row in u:
        forced.append(model.C @ x + model.D @ row + model.y_offset)
        free.append(sight)
        x, sight = model.A @ x + model.B @ row + model.x_offset, sight @ model.A
    errors, free = y - forced, np.array(free)
    errors -= free @ np.linalg.lstsq(np.vstack(free[:fitted]), errors[:fitted].ravel())[0]
    return float(np.mean(100 * (1 - np.sqrt(np.mean(errors[first:] ** 2, axis=0)) / y[first:].std(axis=0))))


def public_records(folder):
    rows = []
    for name, inputs, outputs, peer in DAISY:
        columns = np.loadtxt(folder / name)
        u, y, half = columns[:, inputs], columns[:, outputs], len(columns) // 2
        result = auto(u[:half], y[:half])
        chosen = next(each.method for each in result.comparison if each.chosen)
        rows.append([name, chosen, result.model.order, score(result.model, u, y, half, half), peer])
    rows.append(["mean", "", "", *np.mean([row[3:] for row in rows], axis=0).tolist()])
    table(
        "Fitted on the first half, simulated on the second",
        ["Record", "Chosen", "Order", "Fit, %", "Best peer"],
        rows,
    )

    columns = np.loadtxt(folder / "tclab_mimo.txt", delimiter=",", skiprows=1)
    u, y = columns[:, 1:3], columns[:, 3:5]
    result = auto(u, y)
    lags = ", ".join(f"{1 / (2 * np.pi * pole.frequency_hz):.0f}" for pole in result.model.poles)
    table(
        "Two heaters",
        ["Simulation of the record, %", "Held out, %", "Lags, s", "Gains, K per %"],
        [[score(result.model, u, y, len(y), 0), result.fit, lags, result.model.gain.round(2).tolist()]],
    )


def sample(rows):
    rng = np.random.default_rng(0)
    u, poles = rng.normal(size=(rows, 1)), np.poly([0.95, 0.8 + 0.4j, 0.8 - 0.4j]).real
    return u, lfilter([0, 0.1, 0.05], poles, u, axis=0) + lfilter(
        [0.1], [1, -0.5], rng.normal(size=u.shape), axis=0
    )


def sippy_seconds(u, y):
    if not (python := os.environ.get("EXCITE_BENCH_SIPPY")):
        return "not installed"
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "record.npy", [u, y])
        output = subprocess.run(
            [python, "-c", SIPPY_SEARCH, path], capture_output=True, text=True, check=True
        )
    return float(output.stdout.split()[-1])


def speed():
    rows = []
    for size in (1000, 100_000, 1_000_000):
        u, y = sample(size)
        seconds = timed(lambda u=u, y=y: auto(u, y), 2)[0]
        tracemalloc.start()
        auto(u, y)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows.append([f"{size:,}", seconds, peak, sippy_seconds(u, y) if size == 1000 else ""])
    table(
        "auto on a third-order plant",
        ["Samples", "Seconds", "Peak of arrays, MB", "SIPPY's order search, s"],
        rows,
    )

    rows = []
    for size in (3000, 16_384):
        u, y = sample(size)
        memory = analyse(Record.of(u[: size // 2], y[: size // 2]), Question()).memory
        start = time.process_time()
        analyse(Record.of(u, y), Question(), memory)
        rows.append([f"{size:,}", 1000 * (time.process_time() - start)])
    table("One review of a session, started from the last", ["Samples", "Milliseconds"], rows)


if __name__ == "__main__":
    if folder := data_folder():
        public_records(folder / "records")
    else:
        print("EXCITE_BENCH_DATA is not set, so the public records are skipped.")
    speed()
