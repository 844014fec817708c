import cvxpy as cp
import numpy as np
import pytest
from scipy.signal import lfilter

from excite_solvers.linear.atoms import Dictionary, Mixture, uniform_poles
from tests.linear.plants import error, fit, lag, ratio, signs

POLES = np.array([0.95 * np.exp(0.5j), 0.85 * np.exp(1.6j), 0.7])
RESIDUES = np.array([5 - 2.5j, 1.6 + 1.2j, 0.7])


def five_poles(rng, rows=2000):
    k = np.arange(400)[:, None]
    g = np.append(0, ((1 - abs(POLES) ** 2) * (RESIDUES.conj() * POLES**k).real).sum(axis=1))
    u = rng.normal(size=rows)
    y = lfilter(g, 1, u)
    return g, u, y + 0.1 * y.std() * rng.normal(size=rows)


def in_order(poles):
    return sorted((complex(pole) for pole in poles), key=lambda pole: (pole.imag, pole.real))


@pytest.mark.parametrize("feedthrough", [False, True])
def test_the_optimum_on_a_grid_is_cvxpys_on_explicit_signals(feedthrough):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(150, 2))
    y = lag(u[:, 0], 0.97) * 5 + lag(u[:, 1], -0.5) + u[:, 0] + 0.1 * rng.normal(size=150)
    poles = uniform_poles(rng, 0.999, 20)
    signals = [(1 - abs(p) ** 2) * lfilter([0, 1], [1, -p], column) for p in poles for column in u.T]
    atoms = np.vstack([np.real(signals), np.imag(signals)]).T
    weights, direct = cp.Variable(atoms.shape[1]), cp.Variable(2)
    cost = cp.sum_squares(atoms @ weights + feedthrough * u @ direct - y) / 2
    optimum = cp.Problem(cp.Minimize(cost), [cp.norm1(weights) <= 2]).solve("CLARABEL")

    mixture = Mixture(dictionary := Dictionary(u, y, 0.999, feedthrough))
    assert mixture.correct(dictionary.atoms(poles), 2, 100, 1e-7) <= 1e-7
    assert mixture.objective == pytest.approx(optimum, rel=1e-6)
    assert mixture.weights.sum() <= 2 + 1e-9
    if feedthrough:
        assert mixture.realisation()[3][0] == pytest.approx(direct.value, abs=1e-3)


def test_the_printed_step_descends_to_the_noise_and_gathers_atoms():
    rng = np.random.default_rng(1)
    g, u, y = five_poles(rng)
    mixture, costs = Mixture(dictionary := Dictionary(u[:, None], y, 0.98)), []
    for _ in range(300):
        mixture.step(dictionary.atoms(uniform_poles(rng, 0.98, 50)), 11)
        costs.append(mixture.objective)
    assert np.all(np.diff(costs) <= 1e-9)
    assert costs[-1] < 1.2 * np.sum((y - lfilter(g, 1, u)) ** 2) / 2
    assert len(mixture.atoms) > 200
    parts = zip(mixture.weights * mixture.atoms.gain, mixture.atoms.pole, strict=True)
    fitted = sum((gain * lfilter([0, 1], [1, -pole], u)).real for gain, pole in parts)
    assert costs[-1] == pytest.approx(np.sum((y - fitted) ** 2) / 2, rel=1e-8)


def test_refinement_finds_the_five_poles():
    g, u, y = five_poles(np.random.default_rng(2))
    result = fit("atomic", u, y)
    assert in_order(result.model.poles) == pytest.approx(in_order([*POLES, *POLES[:2].conj()]), abs=0.02)
    assert error(result, lambda w: ratio(g, [1], w)) < 0.012
    assert result.details["atoms"] > 5


@pytest.mark.parametrize("params", [{"algorithm": "printed", "steps": 300}, {"refine": False}])
def test_the_convex_solution_alone_is_a_fair_model(params):
    g, u, y = five_poles(np.random.default_rng(2))
    assert error(fit("atomic", u, y, **params), lambda w: ratio(g, [1], w)) < 0.08


def test_a_small_tau_shrinks_the_model():
    u = signs(np.random.default_rng(3), 500)
    assert 0.1 < fit("atomic", u, lag(u), tau=0.5).model.gain[0, 0] < 0.5


@pytest.mark.parametrize(
    "upper",
    [[0.999], [0.999 * np.exp(0.3j)], 0.99 * np.exp([0.5j, 0.52j]), [0.999, 0.99]],
    ids=["slow", "sharp", "close pairs", "slow pair"],
)
def test_poles_near_the_circle_and_near_each_other(upper):
    rng = np.random.default_rng(4)
    poles = [*upper, *(np.conj(pole) for pole in upper if np.imag(pole))]
    u = rng.normal(size=10_000)
    y = lfilter([0, 1], np.poly(poles).real, u)
    result = fit("atomic", u, y + 0.05 * y.std() * rng.normal(size=len(u)))
    assert in_order(result.model.poles) == pytest.approx(in_order(poles), abs=3e-4)


def test_no_pole_passes_rho_and_an_integrator_stays_stable():
    rng = np.random.default_rng(5)
    u = signs(rng, 1000)
    assert max(map(abs, fit("atomic", u, lag(u), rho=0.8, order=2).model.poles)) <= 0.8 + 1e-9
    y = lfilter([0, 0.1], [1, -1], u) + 0.01 * rng.normal(size=1000)
    assert 0.999 < max(map(abs, fit("atomic", u, y, order=1).model.poles)) < 1
