"""``subspace`` beside SLICOT and SIPPY: order 6, 2 inputs, 2 outputs, 100,000 samples.

SLICOT needs ``octave-cli`` with its control package. SIPPY needs ``EXCITE_BENCH_SIPPY``, the path of a
Python that has ``sippy-unipi``. Times are CPU times around each one's call, the least of several.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat
from scipy.linalg import block_diag
from scipy.signal import dlsim

from benchmarks.linear_solvers import least_cpu
from benchmarks.report import table
from excite_solvers.estimation.data import prepare
from excite_solvers.linear import subspace
from excite_solvers.record import Record
from excite_solvers.registry import find_method

SAMPLES, ORDER, PLANTS = 100_000, 6, 3
ANGLES = np.linspace(0, np.pi, 1000)

SLICOT = """pkg load control; warning('off', 'all'); load record.mat; data = iddata(y, u, 1); seconds = Inf;
for k = 1:3, start = cputime; model = moen4(data, 6); seconds = min(seconds, cputime - start); end
[A, B, C, D] = ssdata(model); save -v7 model.mat A B C D seconds"""
SIPPY = """import time, scipy.io, sippy_unipi
record = scipy.io.loadmat("record.mat")
start = time.process_time()
m = sippy_unipi.system_identification(record["y"].T, record["u"].T, "N4SID", SS_fixed_order=6)
scipy.io.savemat("model.mat", dict(A=m.A, B=m.B, C=m.C, D=m.D, seconds=time.process_time() - start))"""


def experiment(rng):
    modes = zip(rng.uniform(0.8, 0.97, 3), rng.uniform([0.1, 0.8, 1.5], [0.7, 1.4, 2.1]), strict=True)
    A = block_diag(*(r * np.array([[np.cos(w), np.sin(w)], [-np.sin(w), np.cos(w)]]) for r, w in modes))
    B, C, u = rng.normal(size=(ORDER, 2)), rng.normal(size=(2, ORDER)), rng.normal(size=(SAMPLES, 2))
    pushes = u @ B.T + 0.05 * rng.normal(size=(SAMPLES, ORDER))
    y = dlsim((A, np.eye(ORDER), C, np.zeros((2, ORDER)), 1), pushes)[1]
    return (A, B, C, 0), u, y + 0.1 * y.std(axis=0) * rng.normal(size=y.shape)


def response(A, B, C, D):
    return C @ np.linalg.solve(np.exp(1j * ANGLES)[:, None, None] * np.eye(len(A)) - A, B[None]) + D


def whole(u, y):
    seconds, result = least_cpu(lambda: find_method("subspace").run(Record.of(u, y), {"order": ORDER}), 7)
    return seconds, (result.model.A, result.model.B, result.model.C, result.model.D)


def matrices_alone(u, y):
    def call():
        data = prepare(Record.of(u, y))
        A, B, C, D = subspace.realise(data, subspace.Params(order=ORDER))[:4]
        return A, B / data.scaling.u_scale, C * data.scaling.y_scale[:, None], D * data.scaling.gain

    return least_cpu(call, 7)


def peer(*command):
    def call(u, y):
        with tempfile.TemporaryDirectory() as folder:
            savemat(Path(folder, "record.mat"), {"u": u, "y": y})
            if subprocess.run(command, cwd=folder, capture_output=True).returncode:
                return None
            model = loadmat(Path(folder, "model.mat"))
        return model["seconds"].item(), tuple(model[key] for key in "ABCD")

    return call if command[0] else lambda u, y: None


def main():
    rng = np.random.default_rng(0)
    experiments = [experiment(rng) for _ in range(PLANTS)]
    contenders = {
        "Excite, with held-out fit and verdict": whole,
        "Excite, the matrices alone, as the peers": matrices_alone,
        "SLICOT moen4": peer(shutil.which("octave-cli"), "--eval", SLICOT),
        "SIPPY N4SID": peer(os.environ.get("EXCITE_BENCH_SIPPY"), "-c", SIPPY),
    }
    found = {}
    for name, call in contenders.items():
        results = [call(u, y) for _, u, y in experiments]
        if None in results:
            print(f"{name} is not installed: skipped.")
            continue
        truths = [response(*truth) for truth, _, _ in experiments]
        errors = [
            np.linalg.norm(response(*model) - true) / np.linalg.norm(true)
            for (_, model), true in zip(results, truths, strict=True)
        ]
        found[name] = np.mean([seconds for seconds, _ in results]), np.mean(errors)
    ours = [seconds for seconds, _ in found.values()][:2]
    rows = [(name, 1e3 * t, t / ours[0], t / ours[1], 100 * error) for name, (t, error) in found.items()]
    header = ["Method", "CPU, ms", "Over the whole", "Over the matrices", "H2 error, %"]
    table(f"Subspace identification, mean of {PLANTS} plants", header, rows)


if __name__ == "__main__":
    main()
