"""Random networks with a known graph, for the tests and the benchmark."""

import numpy as np


def random_network(rng, nodes=10, lags=3):
    """Coefficients (lags, to, from): own dynamics and two parents a node. Stable draws only."""
    while True:
        C = np.zeros((lags, nodes, nodes))
        for node in range(nodes):
            C[:2, node, node] = 0.4, -0.2
            parents = rng.choice(np.delete(np.arange(nodes), node), 2, replace=False)
            C[:, node, parents] = rng.uniform(0.1, 0.3, (lags, 2)) * rng.choice([-1, 1], (lags, 2))
        companion = np.vstack([np.hstack(list(C)), np.eye((lags - 1) * nodes, lags * nodes)])
        if np.abs(np.linalg.eigvals(companion)).max() < 0.98:
            return C


def simulate(C, push):
    """The nodes from rest, with ``push`` (samples, nodes) added to their equations."""
    lags = len(C)
    wide, x = np.hstack(list(C[::-1])), np.vstack([np.zeros((lags, push.shape[1])), push])
    for t in range(lags, len(x)):
        x[t] += wide @ x[t - lags : t].ravel()
    return x[lags:]


def hidden_steps(rng, samples, nodes, steps=4, size=3.0):
    """One piecewise constant input, felt by half of the nodes."""
    level = np.zeros(samples)
    for row in rng.choice(np.arange(20, samples - 20), steps, replace=False):
        level[row:] += size * rng.choice([-1, 1]) * rng.uniform(0.7, 1.3)
    return np.outer(level, np.arange(nodes) % 2)


def mistakes(edges, C):
    """The numbers of false and of missed edges."""
    true, found = {tuple(pair) for pair in np.argwhere(C.any(axis=0).T)}, {tuple(pair) for pair in edges}
    return len(found - true), len(true - found)


def node_problem(x, node, lags):
    """The regressors, block by block, and the target of one node."""
    columns = [x[lags - lag : -lag, source] for source in range(x.shape[1]) for lag in range(1, lags + 1)]
    return np.column_stack(columns), x[lags:, node]


def solve_with_cvxpy(H, target, lags, tau, solver="CLARABEL"):
    """The optimum of the convex problem."""
    import cvxpy as cp

    c = cp.Variable((H.shape[1] // lags, lags))
    error = H @ cp.vec(c, order="C") - target
    problem = cp.Problem(cp.Minimize(cp.sum_squares(error) / 2), [cp.sum(cp.max(cp.abs(c), axis=1)) <= tau])
    return problem.solve(solver=solver)
