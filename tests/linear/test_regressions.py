"""The window sums, and the estimators built on them, against dense formulas and cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from excite_solvers.errors import InvalidInputError
from excite_solvers.estimation.system import System
from excite_solvers.linear.nuclear_admm import Hankel, minimise_nuclear
from excite_solvers.linear.realisation import balanced_truncations, ho_realisations, markov_parameters
from excite_solvers.linear.stable_spline import fit_stable_spline, kernel_root
from excite_solvers.linear.windows import Signals
from tests.linear.plants import S, error, fit, lag, ratio, response, signs, simulate

examples = settings(derandomize=True, deadline=None, max_examples=25)


def random_system(rng, n, m, p):
    A = rng.normal(size=(n, n))
    A *= 0.9 / abs(np.linalg.eigvals(A)).max()
    return System.of(A, rng.normal(size=(n, m)), rng.normal(size=(p, n)), rng.normal(size=(p, m)))


def fir_problem(rng, rows, lags, colour=0.8, noise=0.3):
    u = lfilter([1], [1, -colour], rng.normal(size=rows))
    F = toeplitz(np.append(0, u[:-1]), np.zeros(lags))
    theta = lfilter(*S, np.eye(lags + 1)[0])[1:]
    return F, theta, F @ theta + noise * (F @ theta).std() * rng.normal(size=rows)


@examples
@given(st.lists(st.integers(1, 60), max_size=4), st.integers(1, 5), st.integers(0, 7))
def test_window_sums_equal_the_dense_ones(lengths, channels, lags):
    ends = np.cumsum([*lengths, 70])
    spans = np.column_stack([np.append(0, ends[:-1]), ends])
    values = np.random.default_rng(0).normal(3, 1, (ends[-1], channels))
    rows = np.array([values[t : t + lags + 1].ravel() for a, b in spans for t in range(a, b - lags)])
    windows = Signals(values, spans, 0).windows(lags)
    assert windows.rows == len(rows)
    assert windows.gram == pytest.approx((rows - rows.mean(0)).T @ (rows - rows.mean(0)), abs=1e-8)


@examples
@given(st.integers(0, 100), st.integers(1, 5), st.integers(1, 3), st.integers(1, 3))
def test_both_reductions_recover_an_exact_system(seed, n, m, p):
    system = random_system(np.random.default_rng(seed), n, m, p)
    markov = markov_parameters(system, 60)
    assert markov[3] == pytest.approx(system.C @ system.A @ system.A @ system.B)
    truncated = balanced_truncations(system.A, system.B, system.C, system.D)[0]
    for of_order in ho_realisations(markov[:25]), truncated:
        assert markov_parameters(of_order(n), 60) == pytest.approx(markov, abs=1e-6)


@pytest.mark.parametrize("rows", [200, 40])
def test_the_stable_spline_matches_the_dense_gaussian_formulas(rows):
    F, _, y = fir_problem(np.random.default_rng(0), rows, 60)
    found = fit_stable_spline(F.T @ F, F.T @ y, y @ y, rows, 1)
    k = np.arange(1, 61)
    prior = found.scales[0] * found.alpha ** np.maximum.outer(k, k)
    covariance = F @ prior @ F.T + found.noise_variance * np.eye(rows)
    solved = np.linalg.solve(covariance, y)
    assert found.theta.ravel() == pytest.approx(prior @ F.T @ solved, abs=1e-8)
    assert found.deviance == pytest.approx(y @ solved + np.linalg.slogdet(covariance)[1], abs=1e-6)


def test_the_stable_spline_beats_least_squares_on_a_short_record():
    rng, ratios = np.random.default_rng(1), []
    for _ in range(8):
        F, theta, y = fir_problem(rng, 200, 60)
        found = fit_stable_spline(F.T @ F, F.T @ y, y @ y, 200, 1).theta.ravel()
        ratios.append(np.linalg.norm(found - theta) / np.linalg.norm(np.linalg.lstsq(F, y)[0] - theta))
    assert max(ratios) < 0.5


@pytest.mark.parametrize("count", [10, 100, 1000])
def test_the_eigenfunctions_converge_to_the_kernel(count):
    root, k = kernel_root(0.609, 60, count), np.arange(1, 61)
    assert abs(root @ root.T - 0.609 ** np.maximum.outer(k, k)).max() < 2 / (np.pi**2 * count)


def test_the_nuclear_norm_by_hand():
    found = minimise_nuclear(np.eye(3), np.array([[1.0], [0], [1]]), 2.0, Hankel(3, 1, 1), 0.3, 1e-10)
    assert found.theta.ravel() == pytest.approx([0.7, 0, 0.7], abs=1e-5)


@pytest.mark.parametrize(
    ("lags", "channels", "outputs", "rows"), [(15, 1, 1, 80), (6, 2, 2, 80), (12, 1, 1, 8)]
)
def test_admm_reaches_cvxpys_optimum(lags, channels, outputs, rows):
    rng = np.random.default_rng(2)
    truth = markov_parameters(random_system(rng, 2, channels, outputs), lags + 1)[1:]
    F = rng.normal(size=(rows, lags * channels))
    Y = F @ truth.transpose(0, 2, 1).reshape(-1, outputs) + 0.1 * rng.normal(size=(rows, outputs))
    hankel, theta = Hankel(lags, channels, outputs), cp.Variable((lags * channels, outputs))
    index = hankel.index
    matrix = cp.vec(theta, order="C")[index.ravel()].reshape(index.shape, order="C")
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(F @ theta - Y) / 2 + 2 * cp.normNuc(matrix))).solve(
        "CLARABEL"
    )
    found = minimise_nuclear(F.T @ F, F.T @ Y, np.sum(Y**2), hankel, 2.0)
    assert found.converged
    assert found.objective == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("ho_kalman", {"form": "impulse", "lags": 40}),
        ("ho_kalman", {"form": "predictor", "order": 2}),
        ("kernel", {"form": "impulse"}),
        ("kernel", {"eigenfunctions": 500}),
        ("hankel_nuclear", {"form": "impulse", "lags": 41}),
        ("hankel_nuclear", {"refit": False, "penalty": 0.5}),
        ("subspace", {"horizon": 5, "order": 2}),
    ],
)
def test_options(method, params):
    rng = np.random.default_rng(3)
    u = signs(rng, 1000)
    result = fit(method, u, lfilter(*S, u) + 0.2 * rng.normal(size=1000), **params)
    assert error(result, lambda w: ratio(*S, w)) < 0.03
    if "form" in params:
        assert (result.details["output_lags"] > 0) == (params["form"] == "predictor")


@pytest.mark.parametrize(
    "params", [{}, {"from_rest": True}, {"from_rest": True, "form": "impulse", "lags": 7}]
)
def test_short_roll_outs_of_an_unstable_plant(params):
    rng = np.random.default_rng(4)
    A, B, C = np.array([[1.02, 0.3], [0, 0.5]]), np.array([[0.5], [1]]), np.array([[1.0, 0]])
    us = [rng.normal(size=(8, 1)) for _ in range(150)]
    ys = [simulate(A, B, C, u) + 1e-3 * rng.normal(size=(8, 1)) for u in us]
    result = fit("ho_kalman", us, ys, **params)
    assert [complex(pole) for pole in result.model.poles] == pytest.approx([1.02, 0.5], abs=0.01)


def test_subspace_is_consistent_with_a_horizon_far_shorter_than_the_plant():
    rng = np.random.default_rng(5)
    u = signs(rng, 200_000)
    result = fit("subspace", u, lag(u, 0.98) + 0.05 * rng.normal(size=len(u)), horizon=6, order=1)
    assert complex(result.model.poles[0]) == pytest.approx(0.98, abs=1e-3)


@pytest.mark.parametrize("colour", [0, 0.7])
def test_a_long_record_tightens_the_stated_accuracy(colour):
    rng = np.random.default_rng(8)
    u = signs(rng, 60_000)
    y = lfilter(*S, u) + lfilter([0.2], [1, -colour], rng.normal(size=len(u)))
    result = fit("ho_kalman", u, y)
    assert error(result, lambda w: ratio(*S, w)) < result.accuracy < 2 * fit("pem", u, y).accuracy


def test_subspace_with_process_noise_under_feedback():
    rng = np.random.default_rng(6)
    system = random_system(rng, 4, 2, 2)
    A, B, C = system.A, system.B, system.C
    gain = 0.1 * np.eye(2) / np.linalg.norm(B @ C, 2)
    assert abs(np.linalg.eigvals(A - B @ gain @ C)).max() < 1
    pushes = np.hstack([signs(rng, 6000, 2), rng.normal(0, 0.3, (6000, 2))])
    # The sensor noise reaches the plant through the controller.
    y = simulate(A - B @ gain @ C, np.hstack([B, -B @ gain]), C, pushes, 0.1, rng) + pushes[:, 2:]
    result = fit("subspace", pushes[:, :2] - y @ gain, y)
    assert error(result, lambda w: response(A, B, C, 0, w)) < 0.03


def test_a_horizon_too_short_for_the_order_is_named():
    u = signs(np.random.default_rng(7), 200)
    with pytest.raises(InvalidInputError, match="horizon of at least 7"):
        fit("subspace", u, lag(u), order=6, horizon=3)
