"""The methods as users call them: with the refit, on records as they come."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from excite_solvers.errors import InvalidInputError, NotIdentifiableError, TooLargeError
from excite_solvers.registry import Shape, find_method
from excite_solvers.results import parse_result
from tests.switched.plant import METHODS, THETA, fit, score, simulate

OPEN = {"modes": None, "na": None, "nb": None}


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("method", METHODS)
def test_two_modes_at_one_percent_noise(method):
    for seed in range(1 if method == "moments" else 5):
        u, y, labels, _ = simulate(seed, 0.01)
        result = fit(method, u, y)
        accuracy, error = score(result, labels)
        assert accuracy >= 0.99
        assert error <= 0.003
        assert codes(result) <= {"estimated_bound"}


@pytest.mark.parametrize("method", METHODS)
def test_units_and_operating_point_change_nothing(method):
    u, y, _, _ = simulate(1, 0.01)
    plain = fit(method, u, y, refit=False)
    moved = fit(method, 1e3 * (u + 40), 1e-6 * (y + 300), refit=False)
    np.testing.assert_array_equal(moved.labels, plain.labels)
    np.testing.assert_allclose(moved.theta * [1, 1, 1e9], plain.theta, rtol=1e-3)
    np.testing.assert_allclose(moved.residual * 1e6, plain.residual, atol=1e-2)


@pytest.mark.parametrize("method", METHODS)
def test_several_runs_with_gaps_and_spikes(method):
    runs = [simulate(seed, 0.002, samples=120) for seed in range(8)]
    rng = np.random.default_rng(0)
    for u, y, _, _ in runs:
        y[rng.random(120) < 0.04] = np.nan
        u[rng.random(120) < 0.01] = np.nan
    runs[2][1][50], runs[4][1][70] = 500.0, runs[4][1][70] + 2
    result = fit(method, [run[0] for run in runs], [run[1] for run in runs])
    accuracy, error = score(result, np.concatenate([run[2] for run in runs]))
    assert accuracy > 0.98
    assert error < 0.002
    assert {"gaps", "spikes", "outliers"} <= codes(result)
    assert np.isnan(result.residual.reshape(8, 120)[:, :2]).all()
    assert not np.any(result.switches % 120 == 0)


@pytest.mark.parametrize(("modes", "noise"), [(1, 0.05), (2, 0.0), (3, 0.01)])
def test_modes_and_orders_are_chosen(modes, noise):
    u, y, labels, _ = simulate(4, noise, modes)
    result = fit("spectral", u, y, **OPEN)
    assert (result.modes, result.na, result.nb) == (modes, 2, 1)
    assert score(result, labels)[1] < 0.01


@pytest.mark.parametrize("noise", [{"noise": 0.05}, {"process": 0.5}, {"noise": 0.05, "process": 0.2}])
def test_error_bars_cover_the_truth_under_either_kind_of_noise(noise):
    covered = []
    for seed in range(12):
        result = fit("spectral", *simulate(seed, **noise)[:2])
        covered.append(np.abs(result.theta - THETA[:2]) < 1.96 * result.theta_std)
    assert 0.86 < np.mean(covered) < 1
    assert result.process_noise == pytest.approx(noise.get("process", 0), abs=0.06)


def test_sensor_noise_does_not_bias_a_slow_pole():
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], 5000)
    y = lfilter([0, 0.1], [1, -0.9], u) + 0.1 * rng.standard_normal(5000)
    result = fit("gpca", u, y, modes=1, na=1)
    assert result.theta[0] == pytest.approx([0.9, 0.1], abs=0.004)
    assert result.sensor_noise == pytest.approx(0.1, rel=0.05)


def test_two_inputs_and_an_offset_for_each_mode():
    rng = np.random.default_rng(0)
    theta, offset = np.array([[0.5, 1, 0.3, -2, 0.1], [-0.3, 0.2, 0, 1, 1]]), np.array([3.0, -1.0])
    u, y, labels = rng.standard_normal((400, 2)), np.zeros(400), np.arange(400) // 50 % 2
    for t in range(2, 400):
        y[t] = (
            theta[labels[t]] @ (y[t - 1], u[t - 1, 0], u[t - 2, 0], u[t - 1, 1], u[t - 2, 1])
            + offset[labels[t]]
        )
    result = fit("christoffel", u, y, na=1, nb=2)
    np.testing.assert_allclose(result.theta, theta, atol=1e-8)
    np.testing.assert_allclose(result.offset, offset, atol=1e-8)
    np.testing.assert_array_equal(result.switches, np.arange(50, 400, 50))


def test_smoothing_helps_modes_that_last_and_spares_those_that_do_not():
    def accuracy(dwell, **params):
        u, y, labels, _ = simulate(0, 0.05, dwell=dwell)
        return score(fit("gpca", u, y, **params), labels)[0]

    assert accuracy((20, 40)) > accuracy((20, 40), smooth=False) + 0.01
    assert accuracy((20, 40), refit=False, smooth=True) > accuracy((20, 40), refit=False) + 0.01
    assert accuracy(None) >= accuracy(None, smooth=False) - 0.002


def test_the_refit_keeps_to_a_bound_that_can_be_met():
    u, y, _, bound = simulate(0, process=0.1)
    assert np.nanmax(np.abs(fit("min_switch", u, y).residual)) > bound
    result = fit("min_switch", u, y, noise_bound=bound)
    assert result.certified
    assert np.nanmax(np.abs(result.residual)) <= bound


def test_a_wrong_number_of_modes_is_reported():
    u, y, _, _ = simulate(3, 0.01)
    assert "poor_fit" in codes(fit("gpca", u, y, modes=1))
    assert "spare_mode" in codes(fit("spectral", u, y, modes=3))


def test_the_result_survives_json():
    result = fit("min_switch", *simulate(0, 0.01)[:2])
    again = parse_result(json.loads(result.model_dump_json()))
    np.testing.assert_array_equal(again.labels, result.labels)
    np.testing.assert_array_equal(again.residual, result.residual)
    assert again.summary() == result.summary()


def test_records_that_cannot_be_used():
    u, y, _, _ = simulate(0, 0.01)
    with pytest.raises(InvalidInputError, match="one output"):
        fit("gpca", u, np.column_stack([y, u]))
    for bad_u, bad_y, reason in [
        (u[:12], y[:12], "Record longer"),
        (np.ones(602), y, "u0 never changes"),
        (u, np.full(602, 0.1), "y0 never changes"),
        (u, np.full(602, np.nan), "no value"),
        (np.sin(np.arange(602)), y, "single sine"),
        (-2 * y, y, "feedback"),
    ]:
        with pytest.raises(NotIdentifiableError, match=reason):
            fit("gpca", bad_u, bad_y)


@pytest.mark.parametrize(
    ("method", "samples", "params"),
    [
        ("gpca", 600, {"modes": 6, "na": 5, "nb": 5}),
        ("christoffel", 600, {"modes": 6, "na": 5, "nb": 5}),
        ("moments", 600, {"modes": 4, "na": 4, "nb": 4}),
        ("min_switch", 600_000, {}),
        ("spectral", 10_000_000, {}),
    ],
)
def test_size_limits(method, samples, params):
    with pytest.raises(TooLargeError):
        find_method(method).check(Shape(samples, 1, 1), params)


@pytest.mark.parametrize("method", METHODS[:4])
def test_a_quantised_rig_that_mostly_rests(method):
    u, y, _, _ = simulate(0)
    y[:2] = 0
    result = fit(method, np.append(np.zeros(5000), u), np.append(np.zeros(5000), y).round(1))
    np.testing.assert_allclose(result.theta[np.argsort(-result.theta[:, 0])], THETA[:2], atol=0.01)


@pytest.mark.parametrize("row", [0, 100])
def test_no_bound_is_certified_across_a_spike(row):
    u, y, _, bound = simulate(0, process=0.1)
    y[row] += 500
    result = fit("min_switch", u, y, noise_bound=bound)
    assert not result.certified
    assert {"spikes", "bound_exceeded"} <= {finding.code for finding in result.findings}
    y[row] = np.nan
    assert fit("min_switch", u, y, noise_bound=bound).certified
