"""Each design against a value worked out by hand, or against the textbook form of its problem."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

from excite_solvers.control.synthesis import (
    RobustProblem,
    fir_response,
    search_gamma,
    static_cost_bound,
    static_gain,
)
from tests.control.plants import CHAIN, CHAIN_COSTS, MIXER, cost, excite, fit, lqr, radius, simulate

TWO_STEPS = [1, 0, 0], [0, 1, 2]  # They give a = 2 and b = 1.


@pytest.mark.parametrize("energy", [0.0, 0.05, 0.15, 0.19])
@pytest.mark.parametrize("norm", ["rms", "peak"])
def test_s_lemma_on_two_steps(energy, norm):
    result = fit("s_lemma", *TWO_STEPS, noise_bound=np.sqrt(energy / 2), noise_norm=norm, offset=False)
    assert result.certified
    assert result.K[0, 0] == pytest.approx(-2, abs=1e-3)
    assert result.objective == pytest.approx(1 - 5 * energy, abs=1e-6)
    assert result.decay_rate == pytest.approx(np.sqrt(5 * energy), abs=1e-3)


def test_s_lemma_has_no_certificate_past_the_critical_noise():
    assert not fit("s_lemma", *TWO_STEPS, noise_bound=np.sqrt(0.2001 / 2), offset=False).certified


def test_superstable_on_two_steps():
    result = fit("superstable", *TWO_STEPS, noise_bound=0.1, offset=False)
    assert result.certified
    assert (result.K[0, 0], result.decay_rate) == pytest.approx((-2, 0.3), abs=1e-5)


@pytest.mark.parametrize(
    ("plant", "least"), [(MIXER, 0.6), ((np.array([[1.0, 1], [0, 1]]), np.array([[0.0], [1]])), 2.0)]
)
def test_superstable_on_a_known_plant(plant, least):
    result = fit("superstable", *excite(plant, 20, 0, np.random.default_rng(0)), noise_bound=0, weights=1)
    assert result.objective == pytest.approx(least, abs=1e-4)
    assert result.certified == (least < 1)


@pytest.mark.parametrize("form", ["exact", "entrywise"])
def test_cutting_planes_reach_the_optimum_of_the_whole_linear_program(form):
    u, x = excite(MIXER, 21, 0.1, np.random.default_rng(1))
    D = np.hstack([x, u])[:-1]
    F, K, bounds = np.vstack([D, -D]), cp.Variable((2, 3)), cp.Variable((3, 3))
    V, constraints = cp.vstack([np.eye(3), K]), []
    for i in range(3):
        h = 0.1 + np.append(x[1:, i], -x[1:, i])
        exact = [(np.array(signs), cp.sum(bounds[i])) for signs in product([1, -1], repeat=3)]
        entries = [(sign * np.eye(3)[j], bounds[i, j]) for j in range(3) for sign in (1, -1)]
        for signs, most in exact if form == "exact" else entries:
            y = cp.Variable(len(F), nonneg=True)
            constraints += [F.T @ y == V @ signs, h @ y <= most]
    best = cp.Problem(cp.Minimize(cp.max(cp.sum(bounds, axis=1))), constraints).solve()

    result = fit("superstable", u, x, noise_bound=0.1, weights=1, offset=False, form=form)
    assert result.decay_rate == pytest.approx(best, abs=1e-4)


def test_superstable_rate_is_the_worst_row_sum_over_the_polytopes():
    u, x = excite(MIXER, 60, 0.2, np.random.default_rng(2))
    result = fit("superstable", u, x, noise_bound=0.2)
    D = np.column_stack([x, u, np.ones(len(x))])[:-1]
    V = np.vstack([np.eye(3), result.K, np.zeros(3)]) * result.weights
    worst = max(
        -linprog(
            -V @ signs, np.vstack([D, -D]), 0.2 + np.append(x[1:, i], -x[1:, i]), bounds=(None, None)
        ).fun
        / result.weights[i]
        for i in range(3)
        for signs in product([1, -1], repeat=3)
    )
    assert worst <= result.decay_rate <= worst + 1e-5
    assert result.decay_rate <= fit("superstable", u, x, noise_bound=0.2, weights=1).decay_rate + 1e-4


def test_stabilize_equals_the_problem_posed_on_the_raw_data():
    rng = np.random.default_rng(3)
    u, x = excite(CHAIN, 21, 0, rng)
    z = x + rng.uniform(-0.03, 0.03, x.shape)
    Z0, Z1 = z[:-1].T, z[1:].T
    Q, P, alpha = cp.Variable((20, 3)), cp.Variable((3, 3), symmetric=True), cp.Variable()
    constraints = [
        Z0 @ Q == P,
        cp.bmat([[P - alpha * Z1 @ Z1.T, Z1 @ Q], [(Z1 @ Q).T, P]]) >> 0,
        cp.bmat([[np.eye(20), Q], [Q.T, P]]) >> 0,
    ]
    best = cp.Problem(cp.Maximize(alpha), constraints).solve(solver="CLARABEL")

    result = fit("stabilize", u, z, noise_bound=0.03, offset=False)
    assert result.objective == pytest.approx(best, abs=1e-5)
    assert result.certified and radius(CHAIN, result.K) <= result.decay_rate


def test_exact_data_represent_the_closed_loop():
    u, x = excite(CHAIN, 21, 0, np.random.default_rng(4))
    result = fit("stabilize", u, x, noise_bound=0, offset=False)
    G = np.linalg.lstsq(np.hstack([u, x])[:-1].T, np.vstack([result.K, np.eye(3)]))[0]
    np.testing.assert_allclose(x[1:].T @ G, CHAIN[0] + result.K, atol=1e-12)
    assert result.spectral_radius == pytest.approx(radius(CHAIN, result.K), abs=1e-9)


def test_stabilize_survives_the_noise_that_breaks_the_noise_free_inequality():
    plant, rng = (np.array([[1.1, 0.5], [0, 0.9]]), np.array([[0.0], [1]])), np.random.default_rng(5)
    for _ in range(10):
        u, x = excite(plant, 16, 0, rng)
        assert radius(plant, fit("stabilize", u, x + rng.uniform(-0.01, 0.01, x.shape)).K) < 1


def chain_problem(error):
    W = np.diag([0.001] * 3 + [1] * 3)
    return RobustProblem(np.hstack(CHAIN), np.eye(3), np.sqrt(2) * error * np.eye(6), W)


def test_synthesis_without_doubt_is_the_riccati_solution():
    K, bound = static_gain(chain_problem(0), gamma=1e-9)
    assert bound == pytest.approx(0.137287, abs=1e-5)
    np.testing.assert_allclose(K, lqr(CHAIN, *CHAIN_COSTS), atol=1e-4)


@pytest.mark.parametrize(
    ("error", "bound", "nominal"), [(0.01, 0.365, 0.179), (0.05, 1.334, 0.458), (0.1, 2.885, 0.868)]
)
def test_synthesis_bounds(error, bound, nominal):
    problem = chain_problem(error)
    K, found = search_gamma(lambda gamma: static_gain(problem, gamma))
    assert found == pytest.approx(bound, rel=2e-3)
    assert cost(CHAIN, K, *CHAIN_COSTS) == pytest.approx(nominal, rel=2e-2)  # The optimum is flat in gamma.
    worst = cost((CHAIN[0] + error * np.eye(3), (1 - error) * np.eye(3)), K, *CHAIN_COSTS)
    assert worst <= static_cost_bound(problem, K) <= found * 1.001


def test_synthesis_fails_under_too_much_doubt():
    assert static_gain(chain_problem(0.5), 0.999) is None


def test_fir_synthesis_bound():
    taps, bound = fir_response(chain_problem(0.05), horizon=8, gamma=0.3)
    assert bound == pytest.approx(0.878, abs=2e-3)
    assert np.sum(taps**2 * np.diag(chain_problem(0).W)[:, None]) == pytest.approx(0.430, abs=2e-3)


def test_fir_controller_settles_the_true_plant():
    units = np.array([1e-3, 1, 50])
    u, x = excite(MIXER, 100, 0.05, np.random.default_rng(6))
    fir = fit("robust_lqr", u, x * units, noise_bound=0.05 * units, horizon=4).fir
    assert fir.certified
    state, past = np.ones(3), np.zeros((4, 3))
    for _ in range(200):
        past = np.roll(past, 1, axis=0)
        past[0] = state * units - np.einsum("kij,kj->i", fir.Px[1:], past[1:])
        state = MIXER[0] @ state + MIXER[1] @ np.einsum("kij,kj->i", fir.Pu, past)
    assert np.abs(state).max() < 1e-3


def test_robust_lqr_nears_the_optimum_and_keeps_its_cost_bound():
    rng = np.random.default_rng(7)
    u, x = simulate(
        MIXER, rng.normal(size=(400, 2)), rng.normal(0, 0.1, (400, 3)), feedback=-0.3 * MIXER[1].T
    )
    costs = np.eye(3), np.eye(2)
    cheap, careful = (fit("robust_lqr", u, x, Q=1, R=1, goal=goal) for goal in ("cost", "bound"))
    assert cost(MIXER, cheap.K, *costs) < 1.005 * cost(MIXER, lqr(MIXER, *costs), *costs)
    for result in (cheap, careful):
        assert result.certified and "0.999" in result.assumptions[-1]
        assert cost(MIXER, result.K, *costs, result.noise_std) <= result.cost_bound
    assert careful.cost_bound <= cheap.cost_bound * 1.001


def test_lspi_converges_quadratically_on_exact_data():
    u, x = excite(CHAIN, 51, 0, np.random.default_rng(8))
    settings = {"Q": 0.001, "R": 1, "initial_gain": -0.3 * np.eye(3)}
    errors = [
        np.abs(fit("lspi", u, x, iterations=count, **settings).K - lqr(CHAIN, *CHAIN_COSTS)).max()
        for count in range(1, 8)
    ]
    assert errors[:6] == pytest.approx([0.11, 0.043, 0.012, 1.7e-3, 4e-5, 5e-8], rel=0.15)
    assert errors[6] < 1e-10


def test_lspi_step_solves_the_temporal_difference_equations():
    K = -0.3 * MIXER[1].T
    u, x = excite(MIXER, 500, 0.3, np.random.default_rng(9), feedback=K)
    i, j = np.triu_indices(6)

    def features(states, inputs):
        z = np.column_stack([states, inputs, np.ones(len(states))])
        return z[:, i] * z[:, j]

    now = features(x[:-1], u[:-1])
    change = now - features(x[1:], x[1:] @ K.T)
    change[:, -1] = 1
    H = np.zeros((6, 6))
    H[i, j] = np.linalg.solve(now.T @ change, now.T @ (np.sum(x**2, axis=1) + np.sum(u**2, axis=1))[:-1])
    H += H.T
    result = fit("lspi", u, x, Q=1, R=1, initial_gain=K, iterations=1, offset=False)
    np.testing.assert_allclose(result.K, -np.linalg.solve(H[3:5, 3:5], H[3:5, :3]), atol=1e-9)


def test_lspi_copes_with_binary_inputs():
    rng = np.random.default_rng(10)
    w = rng.normal(0, 0.02, (500, 3))
    plant = 0.8 * MIXER[0], MIXER[1]
    result = fit("lspi", *simulate(plant, rng.choice([-1.0, 1.0], (500, 2)), w), Q=1, R=1)
    np.testing.assert_allclose(result.K, lqr(plant, np.eye(3), np.eye(2)), atol=0.02)
    assert "model_assisted" in [finding.code for finding in result.findings]
