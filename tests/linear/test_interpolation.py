import numpy as np
import pytest
from scipy.signal import lfilter

from excite_solvers.convex import InfeasibleError
from excite_solvers.errors import InvalidInputError, TooLargeError
from excite_solvers.estimation.system import System
from excite_solvers.linear.pick import PickBasis
from excite_solvers.linear.realisation import markov_parameters
from tests.linear.plants import S, codes, error, fit, lag, ratio, response, signs

ANGLES = np.array([0.3, 0.7, 1.2, 2.0])
CIRCLE = np.linspace(0, np.pi, 4001)
LEAST = 9.256446799


def impulse(rows):
    u = np.eye(rows)[0]
    return u, lfilter(*S, u)


def points(angles, noise=0.0):
    values = ratio(*S, angles).ravel() + noise
    real, imag = values.real.tolist(), values.imag.tolist()
    return {"frequency_hz": (angles / (2 * np.pi)).tolist(), "response_real": real, "response_imag": imag}


def worst_error(model):
    return abs(response(model.A, model.B, model.C, model.D, CIRCLE) - ratio(*S, CIRCLE)).max()


@pytest.mark.parametrize(
    ("gain", "order", "radius", "peak", "worst"),
    [
        (LEAST, 15, 0.880, 9.256, 3.62),
        (1.05 * LEAST, 16, 0.843, 9.638, 0.97),
        (11.732, 16, 0.809, 10.617, 0.22),
        (None, 16, 0.810, 11.543, 0.035),
    ],
)
def test_the_central_interpolant_of_mixed_data(gain, order, radius, peak, worst):
    u, y = impulse(8)
    result = fit("interpolation", u, y, rho=0.9, gain=gain, noise_bound=0, **points(ANGLES))
    assert result.least_gain[0, 0] == pytest.approx(LEAST, abs=1e-8)
    central = result.interpolant
    A, B, C, D = central.A, central.B, central.C, central.D
    assert len(A) == order
    assert abs(np.linalg.eigvals(A)).max() == pytest.approx(radius, abs=1e-3)
    assert abs(response(A / 0.9, B / 0.9, C, D, CIRCLE)).max() == pytest.approx(peak, abs=2e-3)
    assert worst_error(central) == pytest.approx(worst, rel=0.03)
    assert markov_parameters(System.of(A, B, C, D), 8).ravel() == pytest.approx(y, abs=1e-8)
    assert response(A, B, C, D, ANGLES) == pytest.approx(ratio(*S, ANGLES), abs=1e-8)
    assert worst_error(result.model) < 1e-3
    assert gain == LEAST or result.model.order == 2


def test_two_markov_parameters_by_hand():
    basis, v = PickBasis(0.7, 2, np.zeros(0)), np.ones(2)
    assert basis.gain(v) == pytest.approx(1.618034)
    markov = markov_parameters(System.of(*basis.central_interpolant(v, 2)), 4).ravel()
    assert markov / 0.7 ** np.arange(4) == pytest.approx([1, 1, -1 / 3, 1 / 9])


def test_noise_bounds_lower_the_least_gain_and_are_kept():
    u, y = impulse(8)
    data = {"rho": 0.9, "noise_bound": 0.05, "response_bound": 0.05, **points(ANGLES)}
    least = fit("interpolation", u, y, **data).least_gain[0, 0]
    assert least < LEAST - 0.1
    central = fit("interpolation", u, y, gain=least * 1.0001, **data).interpolant
    A, B, C, D = central.A, central.B, central.C, central.D
    assert abs(markov_parameters(System.of(A, B, C, D), 8).ravel() - y).max() <= 0.05 + 1e-6
    assert abs(response(A, B, C, D, ANGLES) - ratio(*S, ANGLES)).max() <= 0.05 + 1e-6
    assert abs(response(A / 0.9, B / 0.9, C, D, CIRCLE)).max() <= least * 1.0002
    with pytest.raises(InfeasibleError, match="refute"):
        fit("interpolation", u, y, gain=0.99 * least, **data)


@pytest.mark.parametrize(("rows", "bound", "worst"), [(20, 28.5, 0.18), (40, 3.47, 0.0093)])
def test_the_worst_case_bound_of_an_impulse_test(rows, bound, worst):
    result = fit("interpolation", *impulse(rows), rho=0.9, gain=11.732, noise_bound=0)
    assert result.interpolant_bound[0, 0] == pytest.approx(bound, rel=2e-3)
    assert worst_error(result.interpolant) == pytest.approx(worst, rel=0.05)
    assert bound * 0.998 < result.error_bound[0, 0] < 1.2 * bound
    assert "from_rest" in codes(result)


@pytest.mark.parametrize(("count", "bound", "worst"), [(8, 87, 1.26), (16, 44, 0.60), (32, 22, 0.064)])
def test_the_worst_case_bound_of_frequency_data_alone(count, bound, worst):
    data = points(np.linspace(0, np.pi, count // 2 + 1))
    result = fit("interpolation", [0], [0], time_data="none", rho=0.9, gain=11.732, **data)
    assert result.interpolant_bound[0, 0] == pytest.approx(bound, rel=0.01)
    assert worst_error(result.interpolant) == pytest.approx(worst, rel=0.05)


def test_there_is_no_bound_without_a_prior_or_for_another_input():
    assert fit("interpolation", *impulse(20), rho=0.9, noise_bound=0).error_bound is None
    u = signs(np.random.default_rng(0), 20)
    result = fit("interpolation", u, lfilter(*S, u), rho=0.9, gain=12, noise_bound=0)
    assert result.error_bound is None
    assert result.verdict != "trusted"
    assert worst_error(result.model) < 1e-3


@pytest.mark.parametrize(("rows", "lags"), [(20, None), (200, 12)])
def test_raw_data_have_a_held_out_fit(rows, lags):
    u = signs(np.random.default_rng(0), rows)
    y, params = lfilter(*S, u), {"time_data": "raw", "lags": lags, "rho": 0.9, "noise_bound": 0}
    result = fit("interpolation", u, y, **params)
    assert result.fit > 99.9
    assert "not_validated" not in codes(result)
    if lags:
        y[lags:] *= 2
        assert fit("interpolation", u, y, **params).fit == pytest.approx(50, abs=1)


def test_noisy_data_need_no_priors():
    rng = np.random.default_rng(1)
    u, y = impulse(30)
    result = fit("interpolation", u, y + rng.uniform(-0.01, 0.01, 30))
    assert result.model.order == 2
    assert error(result, lambda w: ratio(*S, w)) < 0.01
    data = points(np.linspace(0.1, 3, 12), noise=0.02 * np.exp(2j * np.pi * rng.random(12)))
    u = signs(rng, 300)
    y = lfilter(*S, u) + 7 + 0.01 * rng.normal(size=300)
    result = fit("interpolation", u, y, time_data="none", response_bound=0.02, **data)
    assert result.model.order == 2
    assert result.fit > 98


def test_impulse_tests_of_two_inputs():
    pulse, none = 2 * np.eye(12)[0], np.zeros(12)
    us = [np.column_stack([pulse, none]), np.column_stack([none, pulse])]
    ys = [1e-3 * lag(pulse, 0.5), 1e-3 * lfilter(*S, pulse)]
    result = fit("interpolation", us, ys, rho=0.9, gain=0.012, noise_bound=1e-7)
    assert result.model.gain[0] == pytest.approx([1e-3, 1.5e-3 / 0.44], rel=0.01)
    assert result.error_bound.shape == (1, 2)


def test_given_points_join_a_long_record():
    rng = np.random.default_rng(2)
    u = signs(rng, 500)
    result = fit("interpolation", 3 + u, lfilter(*S, u) + 0.05 * rng.normal(size=500), **points(ANGLES))
    central = result.interpolant
    assert response(central.A, central.B, central.C, central.D, ANGLES) == pytest.approx(
        ratio(*S, ANGLES), abs=1e-4
    )
    assert result.model.order == 2


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"frequency_hz": [0.1]}, "one length"),
        ({"time_data": "none"}, "needs frequency_hz"),
        ({"gain": 3}, "give rho"),
        (points(np.array([4.0])), "Nyquist"),
        (points(np.array([1.0, 1.0])), "twice"),
        ({**points(np.array([1.0])), "response_real": [[[1, 2]]]}, "outputs, inputs"),
    ],
)
def test_bad_parameters_are_named(params, words):
    with pytest.raises(InvalidInputError, match=words):
        fit("interpolation", *impulse(10), **params)


def test_too_many_points_are_refused():
    with pytest.raises(TooLargeError, match="atomic"):
        fit("interpolation", *impulse(10), **points(np.linspace(0.1, 3, 50)))
