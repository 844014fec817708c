"""The convex solvers beside cvxpy with SCS, and ``atomic`` on long records.

Both sides start from the same compressed data, so the CPU times are those of solving alone.
"""

import subprocess
import sys
import time

import numpy as np
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from benchmarks.report import table
from excite_solvers.linear.atoms import Dictionary, Mixture, uniform_poles
from excite_solvers.linear.nuclear_admm import Hankel, minimise_nuclear, noise_weight
from excite_solvers.record import Record
from excite_solvers.registry import find_method

POLES = np.array([0.95 * np.exp(0.5j), 0.85 * np.exp(1.6j), 0.7])
RESIDUES = np.array([5 - 2.5j, 1.6 + 1.2j, 0.7])
TAU, RHO, LAGS = 11.0, 0.98, 400


def five_poles(rows, rng):
    u = rng.normal(size=rows)
    modes = zip(POLES, RESIDUES, strict=True)
    y = sum((np.conj(c) * (1 - abs(p) ** 2) * lfilter([0, 1], [1, -p], u)).real for p, c in modes)
    return u, y + 0.1 * y.std() * rng.normal(size=rows)


def compressed(u, y, lags):
    """``R``, ``z`` and the energy left, with ``|y - F theta|^2 = |z - R theta|^2 + left``."""
    factor = np.linalg.qr(np.column_stack([toeplitz(np.append(0, u[:-1]), np.zeros(lags)), y]), mode="r")
    return factor[:-1, :-1], factor[:-1, -1], factor[-1, -1] ** 2


def atomic_row(count, rng):
    import cvxpy as cp

    u, y = five_poles(2000, rng)
    poles = uniform_poles(rng, RHO, count)
    R, z, left = compressed(u, y, LAGS)
    powers = (1 - abs(poles) ** 2) * poles ** np.arange(LAGS)[:, None]
    atoms = R @ np.hstack([powers.real, powers.imag[:, poles.imag != 0]])
    dictionary = Dictionary(u[:, None], y, RHO)
    pool = dictionary.atoms(poles)

    def ours():
        mixture = Mixture(dictionary)
        mixture.correct(pool, TAU, 200, 1e-6 * left)
        return mixture.objective

    def peer():
        weights = cp.Variable(atoms.shape[1])
        cost = cp.sum_squares(atoms @ weights - z) / 2
        cp.Problem(cp.Minimize(cost), [cp.norm1(weights) <= TAU]).solve("SCS")
        feasible = weights.value * min(1, TAU / abs(weights.value).sum())
        return (np.sum((atoms @ feasible - z) ** 2) + left) / 2

    return compared(f"{atoms.shape[1]} atoms", ours, peer)


def nuclear_row(lags, rows, rng):
    import cvxpy as cp

    u = rng.normal(size=rows)
    y = lfilter([0, 1, 0.5], [1, -1.2, 0.64], u)
    noise = 0.1 * y.std()
    R, z, left = compressed(u, y + noise * rng.normal(size=rows), lags)
    hankel = Hankel(lags, 1, 1)
    weight, index = noise * noise_weight(R.T @ R, hankel, rng), hankel.index

    def objective(theta):
        return (np.sum((R @ theta - z) ** 2) + left) / 2 + weight * np.linalg.norm(theta[index], "nuc")

    def ours():
        return minimise_nuclear(R.T @ R, R.T @ z[:, None], z @ z + left, hankel, weight).theta.ravel()

    def peer():
        theta = cp.Variable(lags)
        matrix = theta[index.ravel()].reshape(index.shape, order="C")
        cp.Problem(cp.Minimize(cp.sum_squares(R @ theta - z) / 2 + weight * cp.normNuc(matrix))).solve("SCS")
        return theta.value

    return compared(f"{lags} lags", ours, peer, objective)


def least_cpu(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def compared(name, ours, peer, objective=float):
    (fast, mine), (slow, theirs) = least_cpu(ours, 7), least_cpu(peer, 2)
    return name, 1e3 * fast, 1e3 * slow, slow / fast, f"{objective(mine):.5f}", f"{objective(theirs):.5f}"


def long_record(rows):
    """Run in a process of its own, so that the peak memory is this fit's, with the libraries."""
    import resource

    u, y = five_poles(rows, np.random.default_rng(0))
    method = find_method("atomic")
    method.run(Record.of(u[:2000], y[:2000]), {})
    start = time.process_time()
    model = method.run(Record.of(u, y), {}).model
    seconds, found = time.process_time() - start, np.array([complex(pole) for pole in model.poles])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(seconds, peak, model.order, abs(found - POLES[:, None]).min(axis=1).max())


def main():
    # First, while this process is small: a child's peak memory starts at its parent's.
    rows = []
    for samples in 10**5, 10**6:
        code = f"from benchmarks.linear_solvers import long_record; long_record({samples})"
        output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
        seconds, peak, order, miss = map(float, output.stdout.split())
        rows.append(
            (f"{samples:,}", seconds, seconds / (rows[0][1] if rows else seconds), peak, int(order), miss)
        )
    table(
        "`atomic`, whole method", ["Samples", "CPU, s", "Ratio", "Peak MB", "Order (5)", "Pole error"], rows
    )
    rng, header = np.random.default_rng(1), ["Excite, ms", "SCS, ms", "Ratio", "Objective", "SCS's"]
    table("`atomic` on a fixed grid", ["Grid", *header], [atomic_row(count, rng) for count in (465, 1380)])
    rows = [nuclear_row(*size, rng) for size in ((41, 300), (81, 500), (161, 1000))]
    table("`hankel_nuclear`", ["Size", *header], rows)


if __name__ == "__main__":
    main()
