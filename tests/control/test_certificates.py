"""A certificate is never false, and says what it rests on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite_solvers import convex
from excite_solvers.control.certificate import Candidate, recheck
from excite_solvers.control.evidence import Evidence
from excite_solvers.control.params import ControlParams
from excite_solvers.control.plant_set import NoiseBoundError, PlantSet
from excite_solvers.control.polytope import LinearProgram
from excite_solvers.record import Record
from tests.control.plants import CHAIN, METHODS, MIXER, excite, fit, radius, random_trial, simulate

UNREACHABLE = np.array([[1.05]]), np.array([[0.0]])


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize("samples", [30, 1000])
def test_an_input_without_effect_is_never_certified(method, noise, stated, samples):
    u, x = excite(UNREACHABLE, samples, noise, np.random.default_rng(0), start=1.0)
    result = fit(method, u, x, noise_bound=noise if stated else None)
    assert not result.certified
    assert result.assumptions == [] and result.decay_rate is None
    assert "NOT certified" in result.summary()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_the_certified_norm_shrinks_on_the_true_plant(seed):
    trial = random_trial(np.random.default_rng(seed), most_states=3)
    for method in METHODS:
        result = fit(method, trial.u, trial.y, **trial.params)
        closed = trial.plant[0] + trial.plant[1] @ result.K
        if result.lyapunov is not None:
            root = np.linalg.cholesky(result.lyapunov).T
            assert np.linalg.norm(root @ closed @ np.linalg.inv(root), 2) <= result.decay_rate < 1
        elif result.weights is not None:
            assert np.max(np.abs(closed) @ result.weights / result.weights) <= result.decay_rate < 1
        else:
            assert not result.certified


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(["peak", "rms"]))
def test_the_set_holds_the_true_plant(seed, norm):
    trial = random_trial(np.random.default_rng(seed))
    plants = Evidence(Record.of(trial.u, trial.y), ControlParams(**trial.params, noise_norm=norm)).plants
    if plants is not None:
        delta = np.linalg.solve(plants.right.T, (np.hstack(trial.plant) - plants.theta).T).T
        assert (np.linalg.norm(delta, axis=1) <= np.diag(plants.left)).all()


def test_the_rate_holds_on_the_boundary_of_the_set():
    rng = np.random.default_rng(1)
    u, x = excite(CHAIN, 21, 0.2, rng)
    result = fit("s_lemma", u, x, noise_bound=0.2)
    plants = Evidence(Record.of(u, x), ControlParams(noise_bound=0.2)).plants
    delta = rng.normal(size=(2000, 3, 6))
    delta /= np.linalg.norm(delta, axis=2, keepdims=True)
    closed = (plants.theta + plants.left @ delta @ plants.right) @ np.vstack([np.eye(3), result.K])
    root = np.linalg.cholesky(result.lyapunov).T
    rates = np.linalg.norm(root @ closed @ np.linalg.inv(root), 2, axis=(1, 2))
    assert 0.7 * result.decay_rate < rates.max() <= result.decay_rate


@pytest.mark.parametrize(
    ("gain", "rate"), [(-2.0, 0.1 * np.sqrt(5)), (-1.5, 0.5 + 0.1 * np.sqrt(3.25)), (-1.1, None)]
)
def test_recheck_is_exact_for_one_state(gain, rate):
    plants = PlantSet(np.array([[2.0, 1.0]]), np.array([[0.1]]), np.eye(2))
    certificate = recheck(plants, Candidate(np.array([[gain]]), np.eye(1), np.ones(1), beta=1.0))
    assert (certificate and certificate.decay_rate) == pytest.approx(rate, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_solver_that_claims_success_is_not_believed(method, monkeypatch):
    def boast(problem, what):
        for variable in problem.variables():
            variable.value = np.eye(*variable.shape) if variable.ndim == 2 else np.ones(variable.shape)
        return 1.0

    multipliers = LinearProgram.multipliers
    monkeypatch.setattr(convex, "solve", boast)
    monkeypatch.setattr(LinearProgram, "multipliers", lambda self: 0 * multipliers(self))
    rng = np.random.default_rng(2)
    u = rng.choice([-1.0, 1.0], (40, 1))
    _, x = simulate(UNREACHABLE, u, 0.1 * u, start=1.0)  # The noise imitates b = 0.1.
    assert not fit(method, u, x, noise_bound=0.1).certified


@pytest.mark.parametrize("method", METHODS)
def test_data_that_refute_the_bound_are_an_error(method):
    u, x = excite(MIXER, 60, [0.001, 0.1, 0.001], np.random.default_rng(3))
    with pytest.raises(NoiseBoundError, match=r"refute noise_bound.* in y1") as caught:
        fit(method, u, x, noise_bound=0.01)
    assert 0.08 < caught.value.extra["least_equation_error"][1] <= 0.1


def test_a_peak_bound_is_refuted_by_one_sample_which_is_named():
    rng = np.random.default_rng(4)
    w = rng.uniform(-0.01, 0.01, (2, 40, 3))
    w[1, 16, 2] = 0.05
    u, x = zip(*(simulate(MIXER, rng.normal(size=(40, 2)), noise) for noise in w), strict=True)
    with pytest.raises(NoiseBoundError, match="sample 17 of run 1"):
        fit("s_lemma", u, x, noise_bound=0.01)
    assert fit("s_lemma", u, x, noise_bound=0.01, noise_norm="rms").certified


@pytest.mark.parametrize("method", ["stabilize", "s_lemma", "superstable", "lspi"])
def test_without_a_bound_there_is_a_gain_but_no_certificate(method):
    result = fit(method, *excite(CHAIN, 200, 0.05, np.random.default_rng(5)))
    assert radius(CHAIN, result.K) < 1
    assert not result.certified and "no_noise_bound" in codes(result)


def test_sensor_noise_voids_the_confidence_region_but_not_a_stated_bound():
    rng = np.random.default_rng(6)
    u, x = excite(CHAIN, 300, 0, rng)
    x += rng.uniform(-0.05, 0.05, x.shape)
    result = fit("robust_lqr", u, x)
    assert not result.certified and "unmodelled_dynamics" in codes(result)
    result = fit("robust_lqr", u, x, noise_bound=0.05, noise_source="sensor")
    assert result.certified and "w is zero" in result.assumptions[1]


def test_dead_time_that_the_gain_cannot_bear_withdraws_the_certificate():
    rng = np.random.default_rng(7)
    slow = np.convolve(rng.normal(size=1100), np.ones(100) / 10, "valid")[:, None]
    _, x = simulate((np.array([[0.9]]), np.array([[0.1]])), slow[:-3], rng.uniform(-1e-3, 1e-3, (998, 1)))
    u = slow[3:]  # Each input acts three ticks after its row.
    with pytest.raises(NoiseBoundError) as caught:
        fit("superstable", u, x, noise_bound=1e-3)
    result = fit("superstable", u, x, noise_bound=1.02 * caught.value.extra["least_equation_error"][0])
    assert result.objective < 1  # Every plant without dead time would be stable...
    assert np.abs(np.roots([1, -0.9, 0, 0, -0.1 * result.K[0, 0]])).max() > 1  # ...but this one is not.
    assert not result.certified and "unmodelled_dynamics" in codes(result)
