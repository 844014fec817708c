import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import lfilter

from excite_solvers.errors import InvalidInputError, NotIdentifiableError, TooLargeError
from tests.nonlinear.plants import duffing, fit, slow_manifold


def codes(result):
    return {finding.code for finding in result.findings}


def simulation_error(result, u, y):
    return np.std(result.predict(u, y[: result.history])[:, 0] - y) / y.std()


def steps(seed, samples=900):
    return np.repeat(np.random.default_rng(seed).uniform(-2, 2, samples // 3), 3)


def test_an_invariant_dictionary_is_exact():
    u, x = slow_manifold(0)
    result = fit("edmd", u, x, terms=[[2]])
    np.testing.assert_allclose(result.eigenvalues, [0.9, 0.81, 0.5], atol=1e-10)
    np.testing.assert_allclose(result.B[:, 0], [0, 1, 0], atol=1e-10)
    following = result.A @ result.lift(x[0][3]) + result.B[:, 0] * u[0][3] + result.offset
    np.testing.assert_allclose(following, result.lift(x[0][4]), atol=1e-10)


@pytest.mark.parametrize(("noise", "shift"), [(0.01, 0.003), (0.05, 0.02)])
def test_noise_moves_the_eigenvalues_little(noise, shift):
    u, x = slow_manifold(0)
    rng = np.random.default_rng(1)
    noisy = list(x + noise * np.std(x, axis=(0, 1)) * rng.standard_normal(np.shape(x)))
    np.testing.assert_allclose(fit("edmd", u, noisy, terms=[[2]]).eigenvalues, [0.9, 0.81, 0.5], atol=shift)


def test_delays_hold_the_past_input_too():
    u, x = slow_manifold(0)
    result = fit("edmd", u, [run[:, 1] for run in x])
    assert (result.delays, result.dictionary) == (2, "linear")
    np.testing.assert_allclose([*result.A[0], *result.B[0]], [1.31, -0.405, -0.81, 1], atol=1e-10)


def test_defaults_find_the_plant_in_any_units_and_predict_beyond_the_data():
    u, x = slow_manifold(0)
    units = np.array([1e-6, 1e3])
    result = fit("edmd", [1e3 * (run + 40) for run in u], [units * (run + 300) for run in x])
    for value in (0.9, 0.81, 0.5):
        assert np.abs(result.eigenvalues - value).min() < 1e-8
    (wide_u,), (wide_x,) = slow_manifold(1, runs=1, steps=30, drive=5.0)
    predicted = result.predict(1e3 * (wide_u + 40), units * (wide_x[0] + 300))
    np.testing.assert_allclose(predicted / units - 300, wide_x, atol=1e-6)


@pytest.mark.parametrize(("dictionary", "most"), [("auto", 0.1), ("rbf", 0.35)])
def test_a_stiffening_spring_is_simulated_far_better_than_by_a_linear_model(dictionary, most):
    rng = np.random.default_rng(0)
    y = duffing(steps(0))
    y += 0.02 * y.std() * rng.standard_normal(len(y))
    y[rng.random(len(y)) < 0.03] = np.nan
    y[[100, 500]] += 50
    result = fit("edmd", steps(0), y, dictionary=dictionary, delays=5)
    linear = fit("edmd", steps(0), y, dictionary="linear")
    assert simulation_error(result, steps(1), duffing(steps(1))) < most
    assert simulation_error(linear, steps(1), duffing(steps(1))) > 0.45
    assert {"gaps", "spikes"} <= codes(result)


def test_an_input_that_enters_nonlinearly():
    def plant(u):
        return lfilter([0, 1], [1, -0.7], u + 0.5 * u**2)

    result = fit("edmd", steps(0), plant(steps(0)))
    assert simulation_error(result, steps(1), plant(steps(1))) < 1e-8


def test_a_saturating_output_stops_at_its_limit():
    def plant(u):
        y = np.zeros(len(u))
        for k in range(len(u) - 1):
            y[k + 1] = min(0.8 * y[k] + 0.2 * u[k], 0.6)
        return y

    result = fit("edmd", steps(0), plant(steps(0)))
    assert result.y_max[0] == 0.6
    assert np.isnan(result.y_min[0])
    assert simulation_error(result, steps(1), plant(steps(1))) < 1e-8


def test_a_rest_at_the_lowest_value_is_no_saturation():
    u = np.append(np.zeros(50), np.abs(steps(0)))
    result = fit("edmd", u, lfilter([0, 0.1], [1, -0.9], u))
    assert "saturation" not in codes(result)
    assert result.predict(-np.ones(200), [0.0])[-1, 0] == pytest.approx(-1)


def test_a_chaotic_map_is_judged_as_far_as_it_can_be_predicted():
    x = [0.3]
    for _ in range(300):
        x.append(3.9 * x[-1] * (1 - x[-1]))
    result = fit("edmd", None, x)
    assert (result.delays, len(result.A)) == (1, 2)
    np.testing.assert_allclose(result.predict(None, x[:1], 15)[:, 0], x[:15], atol=1e-6)


def test_sensor_noise_is_met_with_delays():
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], 20_000)
    y = lfilter([0, 0.1], [1, -0.9], u) + 0.1 * rng.standard_normal(len(u))
    assert fit("edmd", u, y, dictionary="linear").eigenvalues[0] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("dictionary", ["linear", "polynomial", "rbf"])
def test_a_result_read_from_json_predicts_with_numpy_alone(dictionary, tmp_path):
    u, y = steps(0, 300), duffing(steps(0, 300))
    result = fit("edmd", u, y, dictionary=dictionary, delays=2)
    (tmp_path / "result.json").write_text(result.model_dump_json())
    script = f"""
import json, sys
sys.modules.update(scipy=None, numba=None, cvxpy=None)
from excite_solvers.results import parse_result
result = parse_result(json.load(open("result.json")))
print(result.predict({u[:30].tolist()}, {y[:2].tolist()})[-1, 0])
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert float(printed.stdout) == pytest.approx(result.predict(u[:30], y[:2])[-1, 0])


def test_refusals():
    u, y = steps(0, 300), duffing(steps(0, 300))
    with pytest.raises(NotIdentifiableError, match="too few"):
        fit("edmd", u[:8], y[:8])
    with pytest.raises(TooLargeError):
        fit("edmd", u, np.outer(y, np.ones(8)), degree=5)
    with pytest.raises(InvalidInputError, match="give one"):
        fit("edmd", u, y, dictionary="rbf", degree=2)
    with pytest.raises(InvalidInputError, match="first measured rows"):
        fit("edmd", u, y, dictionary="linear", delays=3).predict(u, y[:2])


def test_a_decay_from_far_out_is_no_spike():
    result = fit("edmd", None, 5 * 0.6 ** np.arange(200))
    assert not result.findings
    assert result.eigenvalues[0] == pytest.approx(0.6)
