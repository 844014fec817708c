"""Each method on its own. On two modes the refit recovers even from random labels, so it hides a fault."""

import numpy as np
import pytest

from tests.switched.plant import METHODS, fit, score, simulate

QUICK = METHODS[:4]


def raw_scores(method, noise, modes, seeds, **params):
    scores = []
    for seed in range(seeds):
        u, y, labels, bound = simulate(seed, noise, modes, dwell=params.get("dwell", (20, 40)))
        own = {key: value for key, value in params.items() if key != "dwell"}
        scores.append(score(fit(method, u, y, modes=modes, refit=False, noise_bound=bound, **own), labels))
    return np.array(scores)


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("modes", [2, 3])
@pytest.mark.parametrize("method", QUICK)
def test_exact_data_give_the_exact_modes(method, modes, offset):
    accuracy, error = raw_scores(method, 0.0, modes, 3, offset=offset).T
    assert accuracy.min() > (0.99 if method == "spectral" else 0.999)
    assert np.median(error) < 1e-10


# The true parameters themselves label about 99.2 % and 96.9 % of the points, one at a time.
@pytest.mark.parametrize(
    ("method", "noise", "modes", "least_accuracy", "most_error"),
    [
        ("min_switch", 0.01, 2, 0.995, 0.003),
        ("min_switch", 0.05, 2, 0.98, 0.02),
        ("min_switch", 0.01, 3, 0.99, 0.01),
        ("gpca", 0.01, 2, 0.985, 0.005),
        ("gpca", 0.05, 2, 0.96, 0.025),
        ("gpca", 0.01, 3, 0.96, 0.04),
        ("christoffel", 0.01, 2, 0.985, 0.007),
        ("christoffel", 0.05, 2, 0.96, 0.035),
        ("christoffel", 0.01, 3, 0.96, 0.04),
        ("spectral", 0.01, 2, 0.995, 0.003),
        ("spectral", 0.05, 2, 0.985, 0.02),
        ("spectral", 0.01, 3, 0.99, 0.01),
    ],
)
def test_noisy_data(method, noise, modes, least_accuracy, most_error):
    accuracy, error = np.median(raw_scores(method, noise, modes, 9), axis=0)
    assert accuracy > least_accuracy
    assert error < most_error


@pytest.mark.parametrize("method", ["gpca", "christoffel"])
def test_algebraic_methods_take_a_switch_at_every_sample(method):
    accuracy, error = np.median(raw_scores(method, 0.01, 2, 5, dwell=None), axis=0)
    assert accuracy > 0.98
    assert error < 0.01


def test_spectral_takes_short_stays_with_a_short_window():
    accuracy, _ = np.median(raw_scores("spectral", 0.01, 2, 3, dwell=(5, 10), window=5, offset=False), axis=0)
    assert accuracy > 0.97


def test_spectral_labels_the_segments_that_it_does_not_cluster():
    u, y, labels, _ = simulate(0, 0.01, samples=12_000)
    accuracy, error = score(fit("spectral", u, y, refit=False), labels)
    assert accuracy > 0.99
    assert error < 0.005


# A warm start would hide a broken relaxation, as the refit does.
@pytest.mark.parametrize(("noise", "most_error"), [(0.0, 1e-6), (0.01, 0.05)])
def test_moments_from_a_cold_start(noise, most_error):
    u, y, labels, bound = simulate(0, noise)
    result = fit("moments", u, y, refit=False, noise_bound=bound, start="cold", points=60, offset=False)
    accuracy, error = score(result, labels)
    assert result.rank_ratio < 1e-5
    assert result.certified
    assert accuracy > 0.97
    assert error < most_error


def test_moments_certifies_three_modes_from_a_warm_start():
    u, y, labels, bound = simulate(0, 0.01, 3)
    result = fit("moments", u, y, modes=3, refit=False, noise_bound=bound, points=50, offset=False)
    assert result.certified
    assert score(result, labels)[1] < 0.05
    past = np.column_stack([y[1:-1], y[:-2], u[1:-1]])
    assert np.abs(y[2:, None] - past @ result.theta.T).min(axis=1).max() <= bound


def test_moments_does_not_certify_too_low_a_bound():
    u, y, _, bound = simulate(0, 0.05)
    result = fit("moments", u, y, refit=False, noise_bound=bound / 10, points=30, offset=False)
    assert not result.certified
    assert "bound_exceeded" in {finding.code for finding in result.findings}


@pytest.mark.parametrize("modes", [2, 3])
@pytest.mark.parametrize("method", QUICK)
def test_a_binary_input(method, modes):
    u, y, labels, bound = simulate(0, modes=modes, binary=True)
    assert score(fit(method, u, y, modes=modes, refit=False, noise_bound=bound), labels)[1] < 1e-8
