"""Graphs: how often they are recovered, the convex solver beside cvxpy, and how the time grows."""

from functools import partial

import cvxpy as cp
import numpy as np

from benchmarks.report import table, timed
from excite_solvers.graphs.frank_wolfe import frank_wolfe, super_atomic_norm
from excite_solvers.record import Record
from excite_solvers.registry import find_method
from tests.graphs.networks import (
    hidden_steps,
    mistakes,
    node_problem,
    random_network,
    simulate,
    solve_with_cvxpy,
)


def graph(x, **params):
    return find_method("graph").run(Record.of(None, x), params)


def draw(seed, samples, nodes=10, outside=None, missing=0.0):
    rng = np.random.default_rng(seed)
    C = random_network(rng, nodes)
    x = simulate(C, rng.normal(size=(samples, nodes)) + (outside(rng, samples, nodes) if outside else 0))
    return C, np.where(rng.random(x.shape) < missing, np.nan, x)


def hidden_wave(rng, samples, nodes):
    return np.outer(3 * np.sin(np.linspace(0, rng.uniform(5, 20), samples)), np.arange(nodes) % 2)


def recovery():
    cases = [
        ("Defaults", 500, 100, {}, {}),
        ("lags 3", 500, 100, {}, {"lags": 3}),
        ("Defaults", 200, 20, {}, {}),
        ("Defaults", 2000, 20, {}, {}),
        ("Unknown steps in 5 nodes", 500, 20, {"outside": hidden_steps}, {}),
        ("The same, unknown_inputs off", 500, 20, {"outside": hidden_steps}, {"unknown_inputs": False}),
        ("An unknown slow wave in 5 nodes", 500, 20, {"outside": hidden_wave}, {}),
        ("5 % of values missing", 2000, 20, {"missing": 0.05}, {}),
    ]
    rows = []
    for label, samples, draws, settings, params in cases:
        networks = (draw(1000 + seed, samples, **settings) for seed in range(draws))
        errors = np.array([mistakes(graph(x, **params).edges, C) for C, x in networks])
        exact = np.count_nonzero(errors.sum(axis=1) == 0)
        rows.append([label, samples, f"{exact} of {draws}", *map(float, errors.mean(axis=0))])
    header = ["Case", "Samples", "Exact graphs", "False edges a graph", "Missed edges a graph"]
    table("10 nodes and 30 edges of 3 lags", header, rows)


def beside_cvxpy():
    C, x = draw(0, 500)
    problems = [node_problem(x, node, 3) for node in range(10)]
    taus = [super_atomic_norm(C[:, node].T) for node in range(10)]

    def ours(H, target, tau):
        cross = (H.T @ target).reshape(-1, 3)
        return frank_wolfe(H.T @ H, cross, target @ target, tau, tolerance=1e-8).objective

    def theirs(H, target, tau, solver, reduce):
        if reduce:
            factor = np.linalg.qr(np.column_stack([H, target]), mode="r")
            H, target = factor[:, :-1], factor[:, -1]
        return solve_with_cvxpy(H, target, 3, tau, solver)

    def all_nodes(solve):
        return timed(lambda: np.array([solve(*each, tau) for each, tau in zip(problems, taus, strict=True)]))

    seconds, objectives = all_nodes(ours)
    rows = [["Frank-Wolfe", 1e3 * seconds, 1.0, 0.0]]
    for reduce in (False, True):
        for solver in (cp.CLARABEL, cp.SCS, cp.OSQP):
            took, found = all_nodes(partial(theirs, solver=solver, reduce=reduce))
            label = f"cvxpy, {solver}{', data first reduced by QR' * reduce}"
            rows.append([label, 1e3 * took, took / seconds, float(np.abs(found / objectives - 1).max())])
    whole = timed(lambda: graph(x, lags=3))[0]
    rows.append(
        ["All of graph, with pruning and the search for outside inputs", 1e3 * whole, whole / seconds, ""]
    )
    header = ["Solver", "ms", "Time over Frank-Wolfe's", "Relative difference in objective"]
    table("The convex problems of 10 nodes, 500 samples, 3 lags", header, rows)


def growth():
    rows = []
    for label, settings in [("Plain", {}), ("Unknown steps", {"outside": hidden_steps})]:
        records = (draw(0, samples, **settings)[1] for samples in (1_000, 10_000, 100_000))
        times = [timed(partial(graph, x), repeats=2 if len(x) < 1e5 else 1)[0] for x in records]
        rows.append([label, *(1e3 * each for each in times), times[1] / times[0], times[2] / times[1]])
    header = ["Case", "1,000 samples, ms", "10,000", "100,000", "First ratio", "Second ratio"]
    table("Ten times the data, 10 nodes", header, rows)


if __name__ == "__main__":
    recovery()
    beside_cvxpy()
    growth()
