"""Controllers from data: whether certificates hold, what they cover, and how the time grows.

``--full`` adds the studies of the chain plant, which show when each method is worth using.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from benchmarks.report import table, timed
from excite_solvers.control.synthesis import RobustProblem, search_gamma, static_gain
from excite_solvers.control.transitions import Transitions
from excite_solvers.errors import Error
from excite_solvers.plants import published_plants
from excite_solvers.record import Record
from tests.control.plants import (
    CHAIN,
    CHAIN_COSTS,
    METHODS,
    MIXER,
    cost,
    excite,
    fit,
    lqr,
    radius,
    random_trial,
    simulate,
)


def certificates(plants=200):
    tally = {name: np.zeros(5) for name in (*METHODS, "robust_lqr, Gaussian noise, no bound")}

    def count(name, plant, u, y, params):
        start = time.perf_counter()
        try:
            result = fit(name.partition(",")[0], u, y, **params)
        except Error:
            tally[name][3] += 1
            return
        stable = radius(plant, result.K) < 1
        tally[name] += (
            result.certified,
            result.certified and not stable,
            stable,
            0,
            time.perf_counter() - start,
        )

    unstable = 0
    for seed in range(plants):
        rng = np.random.default_rng(seed)
        trial = random_trial(rng)
        (A, B), bound = trial.plant, trial.params["noise_bound"]
        unstable += np.abs(np.linalg.eigvals(A)).max() >= 1
        for method in METHODS:
            count(method, *trial)
        size = np.nanstd(np.vstack(trial.u), axis=0)
        runs = [
            simulate(trial.plant, rng.normal(0, size, (20, B.shape[1])), rng.normal(0, bound, (20, len(A))))
            for _ in trial.u
        ]
        count("robust_lqr, Gaussian noise, no bound", trial.plant, *zip(*runs, strict=True), {})
    table(
        f"{plants} random plants of 1 to 5 states, {unstable} of them unstable",
        ["Method", "Certified", "Certified yet unstable", "Stable", "Errors", "ms a design"],
        [[name, *map(int, row[:4]), 1e3 * row[4] / plants] for name, row in tally.items()],
    )


def published():
    rows = []
    for plant in [*published_plants("whole_state").values(), *published_plants("unstable").values()]:
        bound, truth = np.sqrt(3) * plant.process_noise, (plant.A, plant.B)
        u, x = excite(truth, 500, bound, np.random.default_rng(0))
        results = [fit(method, u, x, noise_bound=bound, noise_source="process") for method in METHODS]
        rows.append([plant.name, *(f"{radius(truth, each.K):.3f}{'*' * each.certified}" for each in results)])
    table("True closed-loop radius from 500 samples (* certified)", ["Plant", *METHODS], rows)


def growth():
    u, x = excite(MIXER, 200_000, 0.05, np.random.default_rng(0), feedback=-0.3 * MIXER[1].T)
    rows = []
    for method in METHODS:
        times = [
            timed(lambda n=n, method=method: fit(method, u[:n], x[:n], noise_bound=0.05), repeats=2)[0]
            for n in (2_000, 20_000, 200_000)
        ]
        rows.append([method, *(1e3 * each for each in times), times[1] / times[0], times[2] / times[1]])
    header = ["Method", "2,000 samples, ms", "20,000", "200,000", "First ratio", "Second ratio"]
    table("Ten times the data", header, rows)


def sensor_noise(draws=20):
    rows = []
    for bound in (0, 0.01, 0.03, 0.1, 0.3, 1):
        rng, counts = np.random.default_rng(0), np.zeros(3, dtype=int)
        for _ in range(draws):
            u, x = excite(CHAIN, 21, 0, rng)
            v = rng.uniform(-bound, bound, x.shape)
            result = fit("stabilize", u, x + v, noise_bound=bound, noise_source="sensor", offset=False)
            D, Z1, alpha = np.hstack([u, x + v])[:-1], (x + v)[1:], result.objective or 0
            g1 = np.linalg.norm(np.pad(v[:-1], ((0, 0), (3, 0))) @ np.linalg.pinv(D), 2) ** 2
            g2 = np.linalg.norm(v[1:] @ np.linalg.pinv(Z1), 2) ** 2
            published_test = g1 < 0.5 and (6 * g1 + 3 * g2) / (1 - 2 * g1) < alpha**2 / (4 + 2 * alpha)
            counts += radius(CHAIN, result.K) < 1, published_test, result.certified
        rows.append([bound, *counts])
    header = [
        "Sensor noise",
        "Stable",
        "The published test, told the true noise",
        "Certified, told its bound",
    ]
    table(f"stabilize on the chain: 20 transitions, {draws} draws", header, rows)


def long_unstable_records(draws=10):
    rows = []
    for samples, bound in ((20, 0.5), (200, 0.2), (500, 0.05)):
        rng = np.random.default_rng(0)
        results = [
            fit("s_lemma", *excite(CHAIN, samples + 1, bound, rng), noise_bound=bound) for _ in range(draws)
        ]
        rows.append([samples, bound, sum(result.certified for result in results)])
    table(f"s_lemma on the chain, {draws} draws", ["Transitions", "Noise", "Certified"], rows)


def superstable_forms():
    rows = []
    for bound in (0.01, 0.1, 0.3, 0.6):
        record = excite(MIXER, 21, bound, np.random.default_rng(0))
        settings = [{"weights": 1, "form": "exact"}, {"weights": 1, "form": "entrywise"}, {}]
        rates = [
            fit("superstable", *record, noise_bound=bound, offset=False, **each).objective
            for each in settings
        ]
        rows.append([bound, *rates])
    table(
        "superstable: lambda from 20 transitions",
        ["Noise", "Exact", "Entrywise", "Exact, free weights"],
        rows,
    )


def known_errors(draws=20):
    """Synthesis with the true spectral norms of the errors, as the method is usually stated."""
    Q, R = CHAIN_COSTS
    best, rows = cost(CHAIN, lqr(CHAIN, Q, R), Q, R), []
    for runs in (10, 60):
        excess, held = [], 0
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            u, x = zip(*(simulate(CHAIN, *rng.normal(size=(2, 7, 3))) for _ in range(runs)), strict=True)
            data = Transitions(Record.of(u, x), offset=False)
            errors = [np.linalg.norm(each, 2) for each in (data.A - CHAIN[0], data.B - CHAIN[1])]
            doubt = np.sqrt(2) * np.diag(np.repeat(errors, 3))
            solve = partial(static_gain, RobustProblem(data.theta, np.eye(3), doubt, block_diag(Q, R)))
            answers = solve(0.999), search_gamma(solve)
            costs = [cost(CHAIN, answer[0], Q, R) if answer else np.inf for answer in answers]
            held += bool(answers[1]) and costs[1] <= answers[1][1]
            excess.append(np.array(costs) / best - 1)
        rows.append([runs, np.isfinite(excess)[:, 0].sum(), held, *np.median(excess, axis=0)])
    header = ["Runs of 6 steps", "Stable", "Bound held", "Median excess cost, goal cost", "goal bound"]
    table(f"Synthesis on the chain, told the true errors, {draws} draws", header, rows)


def excess_costs(draws=20):
    Q, R = CHAIN_COSTS
    best = cost(CHAIN, lqr(CHAIN, Q, R), Q, R)

    def row(label, record, designs):
        excess = {name: [] for name in designs}
        for seed in range(draws):
            u, x = record(np.random.default_rng(seed))
            for name, (method, params) in designs.items():
                result = fit(method, u, x, Q=Q, R=R, offset=False, **params)
                excess[name].append(cost(CHAIN, result.K, Q, R) / best - 1)
            excess.setdefault("plain", []).append(
                cost(CHAIN, lqr((result.A, result.B), Q, R), Q, R) / best - 1
            )
        return [label, *(f"{np.isfinite(each).sum()}, {np.median(each):.2g}" for each in excess.values())]

    def run(rng, samples, **settings):
        return simulate(CHAIN, *rng.normal(size=(2, samples, 3)), **settings)

    designs = {goal: ("robust_lqr", {"goal": goal}) for goal in ("cost", "bound")}
    rows = [
        row(runs, lambda rng, runs=runs: zip(*(run(rng, 7) for _ in range(runs)), strict=True), designs)
        for runs in (10, 60)
    ]
    title = f"stable draws of {draws}, and median excess cost"
    table(
        f"robust_lqr on the chain: {title}", ["Runs of 6 steps", "goal cost", "goal bound", "Plain LQR"], rows
    )

    start = -0.3 * np.eye(3)
    designs = {"lspi": ("lspi", {"initial_gain": start})}
    rows = [row(n, lambda rng, n=n: run(rng, n, feedback=start), designs) for n in (1_000, 10_000, 100_000)]
    table(f"lspi on the chain: {title}", ["Samples", "lspi", "Plain LQR"], rows)


if __name__ == "__main__":
    fit("s_lemma", *excite(MIXER, 50, 0.01, np.random.default_rng(0)))  # Imports the solvers.
    studies = [sensor_noise, long_unstable_records, superstable_forms, known_errors, excess_costs]
    for study in [certificates, published, growth, *(studies if "--full" in sys.argv else [])]:
        study()
