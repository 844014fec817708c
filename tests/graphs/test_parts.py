"""The convex solver, the stepwise search and the segmentation, each against an independent answer."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite_solvers.graphs.frank_wolfe import frank_wolfe, super_atomic_norm
from excite_solvers.graphs.pruning import Regression, edge_prices, used
from excite_solvers.graphs.steps import partition
from tests.graphs.networks import node_problem, random_network, simulate, solve_with_cvxpy


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([20, 500]), st.floats(0.05, 3))
def test_frank_wolfe_reaches_the_optimum(seed, samples, tau):
    rng = np.random.default_rng(seed)
    H, target = node_problem(simulate(random_network(rng), rng.normal(size=(samples, 10))), 0, 3)
    solution = frank_wolfe(H.T @ H, (H.T @ target).reshape(10, 3), target @ target, tau, tolerance=1e-9)
    assert super_atomic_norm(solution.coefficients) <= tau * (1 + 1e-12)
    assert solution.objective == pytest.approx(
        np.sum((target - H @ solution.coefficients.ravel()) ** 2) / 2, abs=1e-9
    )
    assert solution.objective == pytest.approx(solve_with_cvxpy(H, target, 3, tau), rel=1e-6, abs=1e-6)


def test_the_support_at_the_true_tau_is_not_yet_the_graph():
    rng = np.random.default_rng(0)
    C = random_network(rng)
    H, target = node_problem(simulate(C, rng.normal(size=(500, 10))), 0, 3)
    gram, cross, energy = H.T @ H, (H.T @ target).reshape(10, 3), target @ target
    support = frank_wolfe(gram, cross, energy, super_atomic_norm(C[:, 0].T), tolerance=1e-9).coefficients.any(
        axis=1
    )
    assert support.sum() > 5
    regression = Regression(gram, cross, energy, len(H))
    orders = regression.select(3 * support, edge_prices(3, 1e-3))
    np.testing.assert_array_equal(orders > 0, C[:, 0].any(axis=0))

    def squares(orders):
        return np.linalg.lstsq(H[:, used(orders, 3).ravel()], target)[1][0]

    shares = [1 - squares(orders) / squares(orders * (np.arange(10) != block)) for block in range(10)]
    np.testing.assert_allclose(regression.strengths(orders), shares, atol=1e-6)


@pytest.mark.parametrize("lags", [1, 3, 10, 30])
def test_noise_pays_the_price_about_as_often_as_stated(lags):
    ratios = np.cumsum(np.random.default_rng(1).normal(size=(100_000, lags)) ** 2, axis=1)
    assert 0.001 < (ratios > edge_prices(lags, 0.002)[1:]).any(axis=1).mean() < 0.0025


def test_partition_equals_dynamic_programming_over_every_row():
    rng = np.random.default_rng(2)
    values = np.repeat([0, 4, -1, 9, 3, 3.8], [30, 5, 60, 1, 50, 54]) + rng.normal(size=200)
    best = [0.0]
    for end in range(1, 201):
        best.append(min(best[start] + values[start:end].var() * (end - start) + 16 for start in range(end)))
    edges = [0, *partition(values, 16), 200]
    assert sum(values[a:b].var() * (b - a) + 16 for a, b in pairwise(edges)) == pytest.approx(best[-1])
