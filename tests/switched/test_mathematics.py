"""Identities, and independent solutions of the problems inside the methods."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from excite_solvers import convex
from excite_solvers.record import Record
from excite_solvers.switched.christoffel import Kernel
from excite_solvers.switched.gpca import NoisyMoments
from excite_solvers.switched.moments import Relaxation
from excite_solvers.switched.points import Points
from excite_solvers.switched.polytope import minimax_fit
from excite_solvers.switched.signals import Signals
from excite_solvers.switched.smoothing import cheapest_labels
from excite_solvers.switched.spectral import divergence
from excite_solvers.switched.veronese import Veronese
from tests.switched.plant import fit, score, simulate


def points_of(u, y):
    return Points.of(Signals.of(Record.of(u, y)), 2, 1, offset=False)


def least_bound(phi, target):
    ones = np.ones((len(phi), 1))
    cost = np.eye(phi.shape[1] + 1)[-1]
    return linprog(
        cost, np.block([[phi, -ones], [-phi, -ones]]), np.r_[target, -target], bounds=(None, None)
    ).fun


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.integers(6, 400), st.integers(1, 5))
def test_minimax_fit_equals_the_whole_linear_programme(seed, rows, columns):
    rng = np.random.default_rng(seed)
    phi, target = rng.standard_normal((rows, columns)), rng.uniform(-1, 1, rows)
    assert np.abs(target - phi @ minimax_fit(phi, target)).max() == pytest.approx(
        least_bound(phi, target), abs=1e-6
    )


@pytest.mark.parametrize("seed", range(3))
def test_min_switch_equals_an_exhaustive_dynamic_programme(seed):
    u, y, _, bound = simulate(seed, 0.05, samples=32, dwell=(4, 9))
    phi, target, bound = np.column_stack([y[1:-1], y[:-2], u[1:-1]]), y[2:], bound / 4
    fewest = [0]
    for end in range(1, 31):
        feasible = [first for first in range(end) if least_bound(phi[first:end], target[first:end]) <= bound]
        fewest.append(1 + min(fewest[first] for first in feasible))
    assert len(fit("min_switch", u, y, noise_bound=bound, refit=False, offset=False).segments) == fewest[-1]


@pytest.mark.parametrize("factor", [1, 3])
def test_min_switch_finds_the_true_count_under_a_valid_bound(factor):
    for seed in range(5):
        u, y, labels, bound = simulate(seed, 0.01)
        result = fit("min_switch", u, y, noise_bound=factor * bound, refit=False)
        assert len(result.segments) - 1 == np.count_nonzero(np.diff(labels))


def test_the_first_degree_with_a_null_vector_is_the_number_of_modes():
    r = points_of(*simulate(0)[:2]).r
    singular = [np.linalg.svd(Veronese(4, degree).root(r), compute_uv=False) for degree in (1, 2, 3)]
    assert [np.sum(values < 1e-12 * values[0]) for values in singular] == [0, 1, 4]


def test_corrected_moments_equal_those_of_the_clean_signal():
    # Noise of -s, 0, s with odds 1, 4, 1 has the Gaussian moments to the fifth, so the mean over it is exact.
    clean = points_of(*simulate(0, samples=40)[:2])
    offsets = np.array(list(product([-1, 0, 0, 0, 0, 1], repeat=3))) * 0.3 * np.sqrt(3)
    r = (clean.r + np.pad(offsets, ((0, 0), (0, 1)))[:, None]).reshape(-1, 4)
    noisy = Points(r, np.arange(len(r)), np.zeros(len(r), dtype=bool), 2, 1, False)
    veronese = Veronese(4, 2)
    moments, v = NoisyMoments(noisy, veronese), veronese(clean.r)
    np.testing.assert_allclose(moments.corrected("gaussian", 0.3), v.T @ v / len(v), atol=1e-10)
    assert moments.denoise("gaussian", np.eye(10))[1] == pytest.approx(0.3, rel=1e-4)


def test_denoising_cures_the_bias_that_more_data_does_not():
    u, y, labels, _ = simulate(0, 0.05, 3, samples=60_000)
    plain, denoised = (
        score(fit("gpca", u, y, modes=3, refit=False, offset=False, denoise=kind), labels)[1]
        for kind in ("none", "uniform")
    )
    assert denoised < 0.1 < 0.2 < plain
    assert NoisyMoments(points_of(u, y), Veronese(4, 3)).denoise("uniform", np.eye(20))[1] == pytest.approx(
        0.05, rel=0.1
    )


def test_christoffel_identities():
    x = np.random.default_rng(0).standard_normal((600, 4))
    kernel, seeds = Kernel(x, 2), np.array([3, 77])
    peaks = kernel.peaks(seeds)
    # The ridge of 1e-9 of the trace sets the tolerance.
    assert kernel.q.mean() == pytest.approx(10, rel=1e-7)
    np.testing.assert_allclose(peaks[seeds, [0, 1]], 1, rtol=1e-11)
    np.testing.assert_allclose(np.mean(peaks**2, axis=0), 1 / kernel.q[seeds], rtol=1e-7)


@pytest.mark.parametrize(("ridge", "apart"), [(1e-4, 7.131), (1e-6, 11.736), (1e-8, 16.341)])
def test_the_divergence_is_bounded_only_for_a_shared_null_space(ridge, apart):
    first = np.diag([0.5, 0.5, 0])
    assert divergence(first, np.diag([0.8, 0.2, 0]), ridge) == pytest.approx(0.1288, abs=1e-4)
    assert divergence(first, np.diag([0.5, 0, 0.5]), ridge) == pytest.approx(apart, abs=1e-3)


def test_cliques_give_the_optimum_of_the_dense_programme():
    u, y, _, bound = simulate(0, 0.01)
    points = points_of(u, y)
    whitener = points.whitener()
    relaxation = Relaxation(points.r[::50] @ whitener / whitener[0, 0], bound / y.std(), 2, 0)
    relaxation.weight.value = np.eye(7)
    dense = cp.Variable((7 + len(relaxation.blocks),) * 2, PSD=True)
    links = []
    for point, block in enumerate(relaxation.blocks):
        clique = np.r_[:7, 7 + point]
        own = slice(None) if point == 0 else slice(7, None)
        links.append(dense[np.ix_(clique[own], clique)] == block[own])
    whole = cp.Problem(cp.Minimize(cp.trace(dense[:7, :7])), relaxation.constraints + links)
    assert convex.solve(relaxation.problem, "Cliques") == pytest.approx(
        convex.solve(whole, "Dense"), rel=1e-5
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.floats(0, 2))
def test_smoothing_finds_the_cheapest_of_all_labellings(seed, price):
    rng = np.random.default_rng(seed)
    costs, fresh = rng.random((6, 3)), rng.random(6) < 0.2

    def total(labels):
        return costs[np.arange(6), labels].sum() + price * np.sum((np.diff(labels) != 0) & ~fresh[1:])

    best = min(total(np.array(labels)) for labels in product(range(3), repeat=6))
    assert total(cheapest_labels(costs, fresh, price)) == pytest.approx(best)
