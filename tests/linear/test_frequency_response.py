import numpy as np
import pytest
from scipy import signal

from excite_solvers.errors import NotIdentifiableError
from tests.linear.plants import S, closed_loop, codes, error, fit, lag, ratio, signs


def test_without_the_filter_it_is_welchs_estimate():
    rng = np.random.default_rng(0)
    u = rng.normal(size=4096)
    y = signal.lfilter(*S, u) + rng.normal(size=4096)
    result = fit("frequency_response", u, y, dt=0.01, order=0, segment=256)
    u, y, options = u - u.mean(), y - y.mean(), {"fs": 100, "nperseg": 256, "detrend": False}
    hz, cross = signal.csd(u, y, **options)
    assert result.frequency_hz == pytest.approx(hz[1:])
    assert result.response[:, 0, 0] == pytest.approx((cross / signal.welch(u, **options)[1])[1:])
    assert result.coherence[:, 0] == pytest.approx(signal.coherence(u, y, **options)[1][1:])


def test_the_error_bars_cover_the_truth_and_coherence_is_the_signals_share():
    rng, covered = np.random.default_rng(1), []
    for _ in range(10):
        u = rng.normal(size=8000)
        result = fit("frequency_response", u, signal.lfilter(*S, u) + rng.normal(size=8000))
        true = ratio(*S, 2 * np.pi * result.frequency_hz)
        covered.append(np.mean(abs(result.response - true) <= result.error))
    assert 0.93 < np.mean(covered) < 0.99
    power = abs(true[:, 0]) ** 2
    assert abs(result.coherence - power / (power + 1)).mean() < 0.06


def test_a_sharp_resonance_does_not_leak():
    u = signs(np.random.default_rng(2), 4000)
    plant = [0, 1], np.poly(0.998 * np.exp([0.4j, -0.4j])).real
    y = signal.lfilter(*plant, u)
    assert error(fit("frequency_response", u, y), lambda w: ratio(*plant, w)) < 1e-6
    assert error(fit("frequency_response", u, y, order=0), lambda w: ratio(*plant, w)) > 0.1


def test_an_unstable_plant_in_closed_loop():
    u, y = closed_loop(np.random.default_rng(3), 40_000, reference=0.2)
    result = fit("frequency_response", u, y)
    assert error(result, lambda w: ratio([0, 0.1], [1, -1.05], w)) < 0.25
    assert result.horizon in (1, 2)
    assert result.fit > 60
    plain = fit("frequency_response", u, y, order=0)
    assert "feedback" in codes(plain)
    assert plain.verdict != "trusted"


def test_a_sweep_is_trusted_over_its_band():
    u = signal.chirp(np.arange(3000), 0.001, 3000, 0.3)
    y = signal.lfilter(*S, u) + 0.05 * np.random.default_rng(5).normal(size=3000)
    assert fit("frequency_response", u, y).verdict != "trusted"
    result = fit("frequency_response", u, y, band_hz=(0.01, 0.25))
    assert result.verdict == "trusted"
    assert result.frequency_hz.max() == 0.25
    assert result.fit is None  # The rest of a sweep says nothing of its end.
    assert error(result, lambda w: ratio(*S, w)) < result.accuracy < 0.01


@pytest.mark.parametrize("shape", ["linear", "logarithmic"])
@pytest.mark.parametrize("top", [0.1, 0.2, 0.4])
def test_the_error_bars_own_up_to_what_lies_beyond_a_sweep(shape, top):
    u = signal.chirp(np.arange(1000), 0.001, 1000, top, shape, phi=-90)
    result = fit("frequency_response", u, lag(u) + 0.01 * np.random.default_rng(8).normal(size=1000))
    true = ratio([0, 0.1], [1, -0.9], 2 * np.pi * result.frequency_hz)
    assert result.verdict != "trusted"
    assert np.all(abs(result.response - true) <= 2 * result.error)


def test_too_long_a_segment_is_named():
    u = signs(np.random.default_rng(4), 500)
    with pytest.raises(NotIdentifiableError, match="shorter segment"):
        fit("frequency_response", u, lag(u), segment=1024)


@pytest.mark.parametrize("params", [{}, {"order": 0, "segment": 256}, {"order": 1}])
def test_the_held_out_fit_is_close_to_the_true_plants(params):
    rng = np.random.default_rng(6)
    u, noise = rng.normal(size=(6000, 2)), 0.3 * rng.normal(size=(6000, 2))
    y = np.column_stack([signal.lfilter(*S, u[:, 0]) + lag(u[:, 1]), 4 * lag(u[:, 1], 0.5)]) + noise
    best = 100 * np.mean(1 - noise[4200:].std(axis=0) / y[4200:].std(axis=0))
    y[rng.random(y.shape) < 0.01] = np.nan
    result = fit("frequency_response", u + 40, y + 300, **params)
    assert best - 2 < result.fit < best + 0.2
    assert f"Fit: {result.fit:.1f} %" in result.summary()


def test_the_fit_is_of_rows_that_the_estimate_has_not_seen():
    u = signs(np.random.default_rng(7), 2000)
    y = signal.lfilter(*S, u * np.where(np.arange(2000) < 1400, 1, 2))
    assert fit("frequency_response", u, y).fit == pytest.approx(50, abs=1)
