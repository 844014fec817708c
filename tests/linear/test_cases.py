"""The faults of real records, for every method."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

from excite_solvers.errors import InvalidInputError, NotIdentifiableError, SolverError, TooLargeError
from excite_solvers.record import Record
from excite_solvers.registry import Shape, find_method
from excite_solvers.results import parse_result
from tests.linear.plants import S, closed_loop, codes, error, fit, lag, ratio, response, signs, simulate

STABLE_ONLY = ["atomic", "interpolation"]
MODELS = ["subspace", "ho_kalman", "kernel", "hankel_nuclear", *STABLE_ONLY]
every_model = pytest.mark.parametrize("method", MODELS)
every_method = pytest.mark.parametrize("method", [*MODELS, "frequency_response"])


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def assert_is_the_lag(result, within=1e-4, gain=1.0, delay=0):
    assert error(result, lambda w: ratio([0] * (1 + delay) + [0.1 * gain], [1, -0.9], w)) < within
    if hasattr(result, "model"):
        assert [complex(pole) for pole in result.model.poles] == pytest.approx([0.9], abs=within / 5)
        assert result.model.gain[0, 0] == pytest.approx(gain, rel=2 * within)


@every_method
def test_operating_point_and_initial_state(method, rng):
    u = signs(rng, 600)
    result = fit(method, u + 40, lag(u, start=5) + 300)
    assert_is_the_lag(result)
    assert result.verdict == "trusted"
    if method in MODELS:
        model = result.model
        state = np.linalg.solve(np.eye(1) - model.A, model.B @ [41] + model.x_offset)
        assert model.C @ state + model.D @ [41] + model.y_offset == pytest.approx([301], abs=1e-3)
        assert result.fit > 99.9


@every_method
def test_sensor_noise(method, rng):
    u = signs(rng, 20_000)
    result = fit(method, u, lag(u) + 0.1 * rng.normal(size=len(u)))
    assert_is_the_lag(result, within=min(result.accuracy, 0.02 if method in MODELS else 0.08))
    assert result.verdict == "trusted"


@every_method
def test_units_change_nothing(method, rng):
    u = signs(rng, 600)
    y = lag(u) + 0.01 * rng.normal(size=len(u))
    small, large = fit(method, u, 1e-6 * y), fit(method, 1e-3 * u, 1000 * y)
    assert_is_the_lag(small, within=0.02, gain=1e-6)
    assert_is_the_lag(large, within=0.02, gain=1e6)
    assert small.verdict == large.verdict
    assert small.accuracy == pytest.approx(large.accuracy, rel=0.02)


@every_method
def test_dead_time(method, rng):
    delay = 25 if method in ("subspace", "frequency_response") else 3
    u = signs(rng, 1000)
    result = fit(method, u[delay:], lag(u)[:-delay] + 0.003 * rng.normal(size=1000 - delay))
    assert_is_the_lag(result, within=0.01, delay=delay)
    assert getattr(result, "model", result).delay == [delay]
    assert "dead_time" in codes(result)


@every_method
def test_bursts_each_from_its_own_state(method, rng):
    us = [signs(rng, 30) for _ in range(20)]
    assert_is_the_lag(fit(method, us, [lag(u, start=rng.normal(0, 2)) for u in us]))


@every_method
@pytest.mark.parametrize("noise", [0, 0.01])
def test_missing_values_and_lost_rows(method, noise, rng):
    u = signs(rng, 2000)
    y = lag(u) + noise * rng.normal(size=len(u))
    lost = rng.random(len(u)) < 0.02
    lost[700:1000] = True
    u[lost] = y[lost] = y[rng.random(len(u)) < 0.05] = np.nan
    result = fit(method, u, y)
    assert_is_the_lag(result, within=1e-4 + 2 * noise)
    assert "gaps" in codes(result)


@every_model
def test_an_output_sampled_at_every_fourth_tick(method, rng):
    u = signs(rng, 500)
    y = np.where(np.arange(500) % 4, np.nan, lag(u) + 0.01 * rng.normal(size=500))
    assert_is_the_lag(fit(method, u, y), within=0.04)


@pytest.mark.parametrize("method", [method for method in MODELS if method != "ho_kalman"])
def test_a_few_sines(method, rng):
    u = sum(np.sin(angle * (np.arange(1000) + 100)) for angle in (0.05, 0.2, 0.5, 1.1))
    assert fit(method, u, lfilter(*S, u) + 0.05 * rng.normal(size=1000)).fit > 95


@pytest.mark.parametrize("method", STABLE_ONLY)
def test_the_initial_states_of_many_short_runs_buy_no_order(method, rng):
    us = [signs(rng, 12) for _ in range(300)]
    ys = [lag(u, start=rng.normal()) + 0.01 * rng.normal(size=12) for u in us]
    assert_is_the_lag(fit(method, us, ys), within=0.01)


@pytest.mark.parametrize("method", STABLE_ONLY)
def test_a_run_away_in_open_loop_is_refused(method, rng):
    u = rng.normal(size=300)
    with pytest.raises(SolverError, match="unstable"):
        fit(method, u, lfilter([0, 0.1], [1, -1.03], u) + 0.001 * rng.normal(size=300))


@every_method
def test_spikes(method, rng):
    u = signs(rng, 2000)
    y = lag(u)
    y[[300, 900, 1500]] += 50
    result = fit(method, u, y)
    assert_is_the_lag(result)
    assert any("3 spikes" in finding.message for finding in result.findings)


@every_method
def test_one_sine_is_not_identifiable(method):
    u = np.sin(0.3 * np.arange(1000))
    with pytest.raises(NotIdentifiableError, match="sine"):
        fit(method, u, lfilter(*S, u))


@every_method
def test_feedback_alone_is_not_identifiable(method, rng):
    with pytest.raises(NotIdentifiableError, match="feedback"):
        fit(method, *closed_loop(rng, 2000, reference=0))


@every_method
def test_a_stable_plant_in_closed_loop(method, rng):
    result = fit(method, *closed_loop(rng, 8000, reference=0.2, pole=0.9))
    assert_is_the_lag(result, within=0.06 if method in MODELS else 0.15)


@every_model
def test_an_unstable_plant_in_closed_loop(method, rng):
    u, y = closed_loop(rng, 4000, reference=0.2)
    if method in STABLE_ONLY:
        with pytest.raises(SolverError, match=r"unstable.*Use auto"):
            fit(method, u, y)
        return
    result = fit(method, u, y)
    assert [complex(pole) for pole in result.model.poles] == pytest.approx([1.05], abs=0.015)
    assert result.horizon is not None
    assert result.fit > 0


@every_model
def test_fit_is_not_flattered_by_a_slow_plant(method, rng):
    u = np.repeat(signs(rng, 12), 200)
    drift = np.cumsum(rng.normal(0, 0.003, len(u)))
    # "Next equals last" scores 99 % here, but no simulation can follow the drift.
    assert fit(method, u, lag(u, 0.999) + drift).fit < 97


@every_model
def test_too_high_an_order_on_few_rows_is_never_trusted(method, rng):
    u = signs(rng, 100)
    result = fit(method, u, lag(u, 0.999) + 0.01 * rng.normal(size=100), order=10)
    assert result.model.order == 10
    assert result.verdict != "trusted"
    assert result.findings


@every_model
def test_slow_sampling_is_reported(method, rng):
    u = signs(rng, 500)
    assert "slow_sampling" in codes(fit(method, u, lag(u, np.exp(-5)) + 1e-4 * rng.normal(size=500)))


@every_method
def test_two_inputs_and_outputs_with_feedthrough(method, rng):
    A = np.array([[0.8, 0.4, 0], [-0.4, 0.8, 0], [0, 0, 0.6]])
    B, C = np.array([[1, 0], [0, 0.5], [1, -1]]), np.array([[1, 0, 1], [0, 1, -0.5]])
    D, units = np.array([[0.5, 0], [0, 0]]), np.array([1e3, 1e-2])
    u = signs(rng, 1500, 2)
    y = (simulate(A, B, C, u) + u @ D.T + 0.05 * rng.normal(size=(1500, 2))) * units
    result = fit(method, u, y)
    limit = 0.01 if method in MODELS else 0.03
    assert error(result, lambda w: units[:, None] * response(A, B, C, D, w)) < limit
    assert method not in MODELS or result.model.order == 3
    assert parse_result(json.loads(result.model_dump_json())).summary() == result.summary()


@every_method
def test_progress_rises(method, rng):
    u, seen = signs(rng, 300), []
    find_method(method).run(Record.of(u, lag(u)), {}, seen.append)
    assert seen
    assert seen == sorted(seen)


@pytest.mark.parametrize("method", [*MODELS, "frequency_response", "design"])
def test_limits_are_stated(method):
    with pytest.raises(TooLargeError, match="at most"):
        find_method(method).check(Shape(1000, 40, 2), {})


@every_method
def test_a_record_too_short_or_without_inputs_is_refused_in_words(method, rng):
    with pytest.raises(NotIdentifiableError):
        fit(method, signs(rng, 5), 3 + rng.normal(size=5))
    with pytest.raises((NotIdentifiableError, InvalidInputError), match="input"):
        fit(method, None, rng.normal(size=200))


@pytest.mark.parametrize("method", ["subspace", "ho_kalman", "atomic", "frequency_response"])
def test_memory_is_linear_in_the_rows(method, rng):
    u = signs(rng, 400_000)
    y = lag(u) + 0.01 * rng.normal(size=len(u))
    fit(method, u[:500], y[:500])
    tracemalloc.start()
    try:
        result = fit(method, u, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_is_the_lag(result, within=0.01)
    assert peak < 30 * (u.nbytes + y.nbytes)


@pytest.mark.parametrize("seed", [1, 4, 9])
def test_lost_rows_under_process_noise_buy_no_order(seed):
    rng = np.random.default_rng(seed)
    u = signs(rng, 2000)
    y = lag(u + 0.2 * rng.normal(size=2000))
    y[rng.random(2000) < 0.05] = np.nan
    lost = rng.random(2000) < 0.02
    u[lost] = y[lost] = np.nan
    assert [complex(pole) for pole in fit("pem", u, y).model.poles] == pytest.approx([0.9], abs=0.01)
