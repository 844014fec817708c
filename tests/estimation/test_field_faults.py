"""The faults that real logs have, each on default settings, for every method of the estimator."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.truth import mode
from excite_solvers.errors import NotIdentifiableError
from excite_solvers.plants import Plant
from tests.estimation.records import (
    ONE,
    binary,
    codes,
    fit,
    lag,
    message,
    open_loop,
    poles,
    replay,
    respond,
    unstable_loop,
)  # fmt: skip

every_method = pytest.mark.parametrize("method", ["auto", "pem", "state_ls"])


def assert_is_the_lag(result, tolerance=1e-6):
    assert poles(result.model) == pytest.approx([0.9], abs=tolerance)
    assert result.model.gain[0, 0] == pytest.approx(1, abs=10 * tolerance)
    assert result.verdict == "trusted"


@every_method
def test_operating_point(method):
    u, y = open_loop(lag(), 500)
    result = fit(method, u + 40, y + 300)
    assert_is_the_lag(result)
    start = np.linalg.solve(result.model.C, 300 - result.model.y_offset)
    assert replay(result.model, u + 40, start) == pytest.approx(y + 300, abs=1e-6)


@every_method
def test_sensor_noise(method):
    result = fit(method, *open_loop(lag(sensor=0.1), 20_000))
    assert_is_the_lag(result, 0.003)  # Four standard errors; least squares finds 0.754.
    if method == "state_ls":
        assert abs(result.model.A[0, 0] - 0.9) < 2.5 * result.model.A_std[0, 0] < 0.003


@every_method
@pytest.mark.parametrize("scale", [1e-6, 1000])
def test_units(method, scale):
    u, y = open_loop(lag(process=0.003, sensor=0.01), 600)
    plain, scaled = fit(method, u, y), fit(method, u / scale, y * scale)
    assert poles(scaled.model) == pytest.approx(poles(plain.model), rel=1e-6)
    assert scaled.model.gain == pytest.approx(plain.model.gain * scale**2, rel=1e-6)
    assert (scaled.accuracy, scaled.fit) == pytest.approx((plain.accuracy, plain.fit), rel=1e-4)
    assert scaled.verdict == plain.verdict == "trusted"


@every_method
@pytest.mark.parametrize(("ticks", "sensor"), [(1, 0), (3, 0), (3, 0.02), (50, 0.02), (300, 0.02)])
def test_dead_time(method, ticks, sensor):
    u, y = open_loop(lag(sensor=sensor), 2000)
    result = fit(method, u[ticks:], y[:-ticks])
    assert_is_the_lag(result, 0.002)
    assert result.model.delay == [ticks]
    assert f"{ticks} tick" in message(result, "dead_time")
    step = replay(result.model, np.ones((ticks + 2, 1)), np.zeros(ticks + 1))
    step -= replay(result.model, np.zeros((ticks + 2, 1)), np.zeros(ticks + 1))
    assert step[-2:, 0] == pytest.approx([0, 0.1], abs=0.002)


@every_method
@pytest.mark.parametrize("start", [5, 500])
def test_initial_state(method, start):
    u = binary(300)
    result = fit(method, u, respond(lag(), u, start=[start]))
    assert_is_the_lag(result, 1e-5)
    assert result.fit > 99.9


@every_method
@pytest.mark.parametrize("sensor", [0, 0.01])
def test_several_runs(method, sensor):
    us = [binary(30, seed=run) for run in range(20)]
    ys = [respond(lag(sensor=sensor), u, run, start=[run / 5 - 2]) for run, u in enumerate(us)]
    result = fit(method, us, ys)
    assert_is_the_lag(result, 0.002)
    assert (result.model.C @ result.model.B)[0, 0] == pytest.approx(0.1, abs=0.001)


@every_method
@pytest.mark.parametrize("lost", ["values", "rows", "every third", "long gap"])
def test_missing_values(method, lost):
    u, y = open_loop(lag(), 1500)
    chance = np.random.default_rng(0).random(len(y))
    rows = {"values": chance < 0.05, "rows": chance < 0.02, "every third": np.s_[::3]}.get(
        lost, np.s_[400:900]
    )
    y[rows] = np.nan
    if lost == "rows":
        u[rows] = np.nan
    result = fit(method, u, y)
    assert_is_the_lag(result)
    assert f"lacks {np.isnan(y).sum()} values" in message(result, "gaps")


@every_method
@pytest.mark.parametrize("rows", [[400, 900, 1700], [0, 2, 1999], [700, 701, 702]])
@pytest.mark.parametrize(("size", "sensor"), [(50, 0), (1e9, 0.01), (0.3, 0.01)])
def test_spikes(method, rows, size, sensor):
    u, y = open_loop(lag(sensor=sensor), 2000)
    y[rows] += size
    result = fit(method, u, y)
    assert_is_the_lag(result, 0.001)
    assert "3 spikes" in message(result, "spikes")


@every_method
def test_frozen_sensor(method):
    u, y = open_loop(lag(), 1000)
    y[200:] = y[199]
    result = fit(method, u, y)
    assert_is_the_lag(result)
    assert "y0 is stuck from sample 200" in message(result, "frozen_sensor")
    assert result.fit > 99.9


@every_method
def test_one_sine(method):
    u = np.sin(0.3 * np.arange(1000))[:, None]
    plant = Plant("mode", 1.0, mode(0.2, 0.3), np.array([[0], [1.0]]), np.eye(2), 0, 0.01)
    y = respond(plant, u)
    with pytest.raises(NotIdentifiableError, match="single sine"):
        fit(method, u, y if method == "state_ls" else y[:, 0])


@every_method
def test_constant_or_repeated_input(method):
    u, y = open_loop(lag(sensor=0.01), 300)
    with pytest.raises(NotIdentifiableError, match="u1 never moves"):
        fit(method, np.hstack([u, 0 * u + 3]), y)
    with pytest.raises(NotIdentifiableError, match="in step"):
        fit(method, np.hstack([u, 2 * u + 1]), y)


@every_method
def test_closed_loop_needs_excitation(method):
    with pytest.raises(NotIdentifiableError, match="feedback"):
        fit(method, *unstable_loop(0))


@every_method
def test_unstable_plant(method):
    result = fit(method, *unstable_loop(0.2))
    assert poles(result.model) == pytest.approx([1.05], abs=0.015)  # Three standard errors.
    assert not result.model.D.any()
    assert "unstable_plant" in codes(result)
    assert result.horizon >= 1
    assert 40 < result.fit < 100


@every_method
def test_fit_is_a_simulation(method):
    u, y = open_loop(lag(0.999, 0.001, process=0.003), 6000, hold=500)
    result = fit(method, u, y)
    next_is_last = 100 * (1 - np.std(np.diff(y[:, 0])) / np.std(y))
    assert result.horizon is None
    assert result.fit < 93 < 98 < next_is_last


@pytest.mark.parametrize("method", ["auto", "pem"])
@pytest.mark.parametrize("seed", range(3))
def test_unstable_estimate(method, seed):
    result = fit(method, *open_loop(lag(0.999, sensor=0.1), 100, seed=seed), order=10)
    assert result.verdict != "trusted"
    assert ("unstable_estimate" in codes(result)) == (np.abs(poles(result.model)).max() > 1)


@every_method
def test_slow_sampling(method):
    assert "slow_sampling" in codes(fit(method, *open_loop(lag(np.exp(-5), 1, sensor=0.01), 500)))
    assert "slow_sampling" not in codes(fit(method, *open_loop(lag(sensor=0.01), 500)))


@every_method
def test_array_shapes(method):
    u, y = open_loop(lag(), 200)
    for shape in [(200,), (200, 1), (1, 200)]:
        assert_is_the_lag(fit(method, u.reshape(shape), y.reshape(shape)))


@every_method
def test_integrator(method):
    result = fit(method, *open_loop(lag(1.0, sensor=0.02), 2000))
    assert poles(result.model) == pytest.approx([1], abs=1e-4)
    assert np.isnan(result.model.gain).all()
    assert (result.verdict, "integrator" in codes(result)) == ("trusted", True)


@every_method
def test_changed_plant(method):
    u = binary(3000)
    y = respond(lag(sensor=0.01), u * np.where(np.arange(3000) < 2000, 1, 1.2)[:, None])
    result = fit(method, u, y)
    assert (result.verdict, "plant_changed" in codes(result)) == ("doubtful", True)


@every_method
def test_coarse_sensor(method):
    u, y = open_loop(lag(), 3000)
    result = fit(method, u, np.round(y / 0.1) * 0.1)
    assert_is_the_lag(result, 0.002)
    assert "spikes" not in codes(result)


@pytest.mark.parametrize("method", ["auto", "pem"])
@pytest.mark.parametrize("sensor", [0, 0.01])
def test_feedthrough(method, sensor):
    u, y = open_loop(lag(sensor=sensor), 1000)
    result = fit(method, u, y + 0.5 * u)
    assert pytest.approx(0.5 * ONE, abs=0.002) == result.model.D
    assert (result.model.order, result.verdict) == (1, "trusted")


def test_step_test():
    u = (np.arange(400) >= 50).astype(float)[:, None]
    result = fit("auto", u, respond(lag(0.97, 0.06, sensor=0.01), u))
    assert result.model.gain[0, 0] == pytest.approx(2, rel=0.01)
    assert poles(result.model) == pytest.approx([0.97], abs=0.002)


def test_long_record_needs_memory_in_proportion():
    u = binary(400_000)
    y = lfilter([0, 0.1], [1, -0.9], u, axis=0) + 0.1 * np.random.default_rng(1).normal(size=u.shape)
    tracemalloc.start()
    result = fit("auto", u, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_is_the_lag(result, 0.001)
    assert peak < 400 * len(u)
