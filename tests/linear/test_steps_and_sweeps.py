"""Step tests and sine sweeps: inputs that leave whole bands unexcited, and regressions on lags ill-posed."""

import numpy as np
import pytest
from scipy.signal import chirp, dlsim, lfilter

from tests.linear.plants import codes, fit, lag

REGRESSIONS = ["subspace", "ho_kalman", "kernel", "hankel_nuclear"]
METHODS = ["auto", "pem", "atomic", *REGRESSIONS]
RINGING = [0, 0.04, 0.02], [1, -1.75, 0.81]


def step(rows, at):
    return 1.0 * (np.arange(rows) >= at)


def sweep(rows, top, shape):
    return chirp(np.arange(rows), 0.001, rows, top, shape, phi=-90)


def noisy(y, share, seed=0):
    return y + share * y.std() * np.random.default_rng(seed).normal(size=len(y))


def miss(result, u, y):
    """The relative error of the model's response from rest, which no initial state or offset can mend."""
    model = result.model
    return np.linalg.norm(dlsim((model.A, model.B, model.C, model.D, 1), u)[1][:, 0] - y) / np.linalg.norm(y)


@pytest.mark.parametrize("at", [10, 50])
@pytest.mark.parametrize("method", METHODS)
def test_an_exact_step_gives_the_exact_lag(method, at):
    u = step(400, at)
    model = fit(method, u + 40, lag(u) + 300).model
    assert model.gain[0, 0] == pytest.approx(1, abs=1e-3)
    assert [complex(pole) for pole in model.poles] == pytest.approx([0.9], abs=1e-3)


def test_the_windows_see_an_early_step():
    u = step(400, 20)
    assert fit("kernel", u, lag(u), fallback=False).model.gain[0, 0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_noisy_step_with_more_dead_time_than_lead_in(method):
    u = step(400, 10)
    y = lfilter(np.append(np.zeros(25), RINGING[0]), RINGING[1], u)
    result = fit(method, u, noisy(y, 0.02))
    assert miss(result, u, y) < 0.01
    assert result.model.delay[0] == pytest.approx(25, abs=1)
    assert result.fit is None  # The held-out rows are only noise.


@pytest.mark.parametrize("shape", ["linear", "logarithmic"])
@pytest.mark.parametrize("method", METHODS)
def test_a_noisy_sweep(method, shape):
    u = sweep(1000, 0.4, shape)
    y = lfilter(*RINGING, u)
    result = fit(method, u + 40, noisy(y, 0.05) + 300)
    assert result.model.order == 2
    assert miss(result, u, y) < 0.015


def test_a_fallback_is_reported_and_can_be_refused():
    u = sweep(1000, 0.1, "linear")
    y = noisy(lfilter(*RINGING, u), 0.05)
    assert "fallback" in codes(fit("ho_kalman", u, y))
    own = fit("ho_kalman", u, y, fallback=False)
    assert "fallback" not in codes(own)
    assert own.details["input_lags"] > 0


@pytest.mark.parametrize("seed", range(3))
def test_pem_spends_no_states_beyond_a_sweep(seed):
    u = sweep(3000, 0.1, "linear")
    y = lfilter([0, 0.03, 0.01], np.poly([0.9, 0.6]), u)
    assert fit("pem", u, noisy(y, 0.1, seed)).model.order == 2


def test_the_stairs_of_a_coarse_quiet_sensor_are_no_dynamics():
    u = step(400, 20)
    model = fit("auto", u, np.round(50 * lag(u, 0.95)) / 50).model
    assert [complex(pole) for pole in model.poles] == pytest.approx([0.95], abs=1e-3)


def test_an_early_step_in_a_long_record():
    u = step(40_000, 500)
    assert fit("atomic", u, noisy(lag(u, 0.999), 0.05)).model.gain[0, 0] == pytest.approx(1, abs=0.01)
