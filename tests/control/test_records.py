"""Records as rigs really give them, and parameters as people really write them."""

import json

import numpy as np
import pytest

from excite_solvers.errors import InvalidInputError, NotIdentifiableError, TooLargeError
from excite_solvers.registry import Shape, find_method
from excite_solvers.results import parse_result
from tests.control.plants import CHAIN, METHODS, MIXER, excite, fit, radius, simulate

SCALAR = np.array([[1.05]]), np.array([[0.1]])


@pytest.mark.parametrize("method", METHODS)
def test_units_and_operating_point_change_nothing(method):
    u, x = excite(MIXER, 80, 0.02, np.random.default_rng(0), feedback=-0.2 * MIXER[1].T)
    x_unit, u_unit = np.array([1e-6, 1, 1e5]), np.array([1e4, 1e-3])
    plain = fit(method, u, x, noise_bound=0.02)
    logged = fit(method, (u + 40) * u_unit, (x + 300) * x_unit, noise_bound=0.02 * x_unit)
    assert plain.certified and logged.certified
    np.testing.assert_allclose(logged.K * x_unit / u_unit[:, None], plain.K, atol=2e-3)
    x_op, u_op = logged.x_op / x_unit - 300, logged.u_op / u_unit - 40
    np.testing.assert_allclose(MIXER[0] @ x_op + MIXER[1] @ u_op, x_op, atol=0.01)
    assert np.abs(x_op).max() < 2 * x.std()


@pytest.mark.parametrize("method", METHODS)
def test_no_transition_spans_two_runs_or_a_gap(method):
    rng = np.random.default_rng(1)
    runs = [excite(MIXER, 12, 0.01, rng, start=rng.normal(0, 3, 3)) for _ in range(6)]
    u, x = zip(*runs, strict=True)
    x[0][4, 1] = u[1][7, 0] = u[2][-1] = x[3][5] = u[3][5] = np.nan
    result = fit(method, u, x, noise_bound=0.01)
    assert result.certified and radius(MIXER, result.K) < 1
    assert result.transitions == 6 * 11 - 5
    assert result.findings[0].code == "gaps" and result.findings[0].message.startswith("5 of 66")


@pytest.mark.parametrize("method", METHODS)
def test_a_record_that_blows_up(method):
    plant = np.array([[1.2, 0.1], [0, 0.7]]), np.eye(2)
    u, x = excite(plant, 100, 0.01, np.random.default_rng(2))
    assert np.abs(x).max() > 1e7
    result = fit(method, u, x, noise_bound=0.01, noise_source="process")
    assert result.certified and radius(plant, result.K) < 1


@pytest.mark.parametrize("method", METHODS)
def test_feedback_needs_a_reference_signal(method):
    rng = np.random.default_rng(3)
    w, r = rng.uniform(-0.01, 0.01, (500, 1)), rng.choice([-0.2, 0.2], (500, 1))
    u, x = simulate(SCALAR, 0 * r, w, feedback=np.array([[-2.0]]))
    with pytest.raises(NotIdentifiableError, match="y0, u0 move in lockstep"):
        fit(method, u + 40, x + 300, noise_bound=0.01)
    u, x = simulate(SCALAR, r, w, feedback=np.array([[-2.0]]))
    result = fit(method, u, x, noise_bound=0.01, noise_source="process")
    assert result.certified and radius(SCALAR, result.K) < 1


def test_spikes_are_counted_and_left_out():
    rng = np.random.default_rng(4)
    plant = np.array([[0.9]]), np.array([[0.1]])
    u, x = simulate(plant, rng.choice([-1.0, 1.0], (2000, 1)), rng.normal(0, 0.01, (2000, 1)))
    x[[300, 900, 1500]] += 50
    result = fit("robust_lqr", u, x)
    assert result.certified and result.A[0, 0] == pytest.approx(0.9, abs=0.005)
    assert result.findings[0].message.startswith("3 spikes")


def test_result_survives_json():
    result = fit("robust_lqr", *excite(MIXER, 60, 0.02, np.random.default_rng(5)), horizon=2)
    again = parse_result(json.loads(result.model_dump_json()))
    np.testing.assert_array_equal(again.K, result.K)
    assert again.summary() == result.summary()


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("s_lemma", {"noise_bound": -1}, "noise_bound"),
        ("s_lemma", {"noise_bound": [1, 2]}, "one per state"),
        ("superstable", {"weights": 0}, "weights must be positive"),
        ("superstable", {"noise_norm": "rms"}, "noise_norm"),
        ("robust_lqr", {"R": 0}, "R must be symmetric, positive definite"),
        ("robust_lqr", {"Q": [1, -1, 1]}, "Q must be symmetric"),
        ("robust_lqr", {"Q": [[1, 0], [0, 1]]}, "3 by 3"),
        ("lspi", {"initial_gain": [[1, 2, 3], [1]]}, "3 rows of 3"),
    ],
)
def test_bad_parameters_are_named(method, params, message):
    with pytest.raises(InvalidInputError, match=message):
        fit(method, *excite(CHAIN, 50, 0.01, np.random.default_rng(6)), **params)


def test_unusable_records_say_why():
    u, x = excite(MIXER, 50, 0.01, np.random.default_rng(7))
    with pytest.raises(InvalidInputError, match="needs an input"):
        fit("s_lemma", None, x)
    with pytest.raises(NotIdentifiableError, match="u1 never changes"):
        fit("s_lemma", u * [1, 0] + 0.1, x)
    with pytest.raises(NotIdentifiableError, match="0 complete transitions"):
        fit("s_lemma", u, x * [1, np.nan, 1])
    with pytest.raises(NotIdentifiableError, match="set offset to false"):
        fit("s_lemma", u[:6], x[:6])
    with pytest.raises(NotIdentifiableError, match="at least 21"):
        fit("lspi", u[:15], x[:15])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [Shape(1000, 2, 40), Shape(10**8, 1, 1)])
def test_large_jobs_are_refused_unread(method, shape):
    with pytest.raises(TooLargeError, match="at most"):
        find_method(method).check(shape, {})


def test_lspi_takes_no_gain_from_rounding_errors():
    u = np.random.default_rng(0).normal(size=40)
    result = fit("lspi", u, 1.05 ** np.arange(40))
    assert not result.K.any()
    assert "no_gain" in {finding.code for finding in result.findings}
