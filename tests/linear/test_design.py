import json

import cvxpy as cp
import numpy as np
import pytest

from excite_solvers.errors import InvalidInputError
from excite_solvers.linear.planners import Criterion, Forecast, tople_plan
from excite_solvers.plants import published_plants
from excite_solvers.results import parse_result
from tests.linear.plants import closed_loop, codes, fit, lag, signs, simulate

every_planner = pytest.mark.parametrize("planner", ["lookahead", "gradient", "tople"])
MASSES = published_plants()["two_masses"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def masses(u, rng):
    return simulate(MASSES.A, MASSES.B, MASSES.C, u, MASSES.process_noise, rng)


def limits(**more):
    return [{"name": f"u{j}", "min": -1, "max": 1, **more} for j in range(MASSES.B.shape[1])]


def first_log(rng):
    u = 0.3 * signs(rng, 300, MASSES.B.shape[1])
    return u, masses(u, rng)


@every_planner
@pytest.mark.parametrize(
    "settings", [{}, {"model": {"kind": "state"}, "criterion": "A"}], ids=["io", "state"]
)
def test_the_stretch_teaches_more_than_random_input(planner, settings, rng):
    u, y = first_log(rng)

    def variance(stretch):
        z = np.vstack([np.hstack([y, u]), np.hstack([masses(stretch, rng), stretch])])
        return np.trace(np.linalg.inv(z.T @ z))

    result = fit("design", u, y, planner=planner, samples=300, inputs=limits(), **settings)
    assert result.u.shape == u.shape
    assert variance(result.u) < 0.6 * np.mean([variance(signs(rng, *u.shape)) for _ in range(5)])
    assert parse_result(json.loads(result.model_dump_json())).summary() == result.summary()


@every_planner
@pytest.mark.parametrize("continues", [False, True])
def test_every_limit_holds_on_the_true_plant(planner, continues, rng):
    u, y = first_log(rng)
    most = 2 * abs(y[:, 0]).max()
    result = fit(
        "design",
        u,
        y,
        planner=planner,
        samples=300,
        continues=continues,
        max_norm=0.9,
        inputs=limits(max_step=0.4),
        outputs=[{"name": "y0", "min": -most, "max": most}],
    )
    before = u if continues else 0 * u
    played = np.vstack([before[-1], result.u] if continues else [before[-1], result.u, before[-1]])
    assert abs(np.diff(played, axis=0)).max() <= 0.4 + 1e-12
    assert np.linalg.norm(result.u, axis=1).max() <= 0.9 + 1e-12
    outputs = masses(np.vstack([before, result.u]), rng)[len(u) :, 0]
    assert 0.3 * most < abs(outputs).max() < most


@every_planner
@pytest.mark.parametrize("continues", [False, True])
def test_operating_point_dead_time_runs_and_gaps(planner, continues, rng):
    def plant(u, start=0.0):
        return 300 + 1e3 * lag(np.append(np.zeros(4), u - 40)[:-4], start=start)

    us = [40 + signs(rng, 200) for _ in range(2)]
    ys = [plant(us[0], start=2) + rng.normal(size=200), plant(us[1]) + rng.normal(size=200)]
    ys[0][rng.random(200) < 0.05] = np.nan
    result = fit("design", us, ys, planner=planner, samples=100, continues=continues)
    assert 39 <= result.u.min() < result.u.max() <= 41
    before = us[1] if continues else np.full(10, 40.0)
    assert result.y[:, 0] == pytest.approx(plant(np.append(before, result.u))[-100:], abs=10)


@every_planner
def test_the_posters_power_limit(planner, rng):
    result = fit("design", *first_log(rng), planner=planner, samples=100, inputs=limits(), rms_norm=0.2)
    assert 0.19 < np.sqrt(np.sum(result.u**2) / 100) <= 0.2 + 1e-12


def test_without_a_model_the_input_is_random_and_small_under_output_limits():
    inputs, idle = [{"name": "heat", "min": 0, "max": 100}], np.zeros(20)
    free = fit("design", idle, idle, inputs=inputs)
    assert set(free.u.ravel()) == {0, 100}
    assert "no_model" in codes(free)
    assert fit("design", idle, idle, inputs=inputs, outputs=[{"name": "y0", "max": 80}]).u.max() == 5


def test_what_cannot_be_played_safely_is_refused(rng):
    with pytest.raises(InvalidInputError, match="dither"):
        fit("design", *closed_loop(rng, 4000, reference=0.2))
    u = signs(rng, 200)
    with pytest.raises(InvalidInputError, match="outside its limits"):
        fit("design", u, lag(u) + 5, planner="gradient", outputs=[{"name": "y0", "max": 1}])
    with pytest.raises(InvalidInputError, match="nothing to learn"):
        fit("design", u, lag(u), model={"kind": "state", "A": [[0.9]], "B": [[0.1]]})
    with pytest.raises(InvalidInputError, match="record has y0"):
        fit("design", u, lag(u), outputs=[{"name": "a"}, {"name": "b"}])


def test_the_gradient_matches_differences(rng):
    forecast = Forecast(rng.normal(size=(20, 3)), rng.normal(size=(20, 3, 2)))
    unknown = np.array([[True, True, True], [True, False, True]])
    u, way = rng.normal(size=(2, 20, 2))
    for kind in "AD":
        criterion, z = Criterion(kind, np.eye(3), unknown, np.array([True, True, False])), forecast(u)
        slope = -np.vdot(forecast.pull_back(2 * z @ criterion(z.T @ z)[1]), way)
        ahead, behind = (criterion.after(forecast(u + step * way)) for step in (1e-6, -1e-6))
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


def test_tople_nears_the_optimal_spectrum(rng):
    """Against the same design as a convex program, for the lag's state and input."""
    samples, pulse = 2000, np.eye(2000)[0]
    forecast = Forecast(np.zeros((samples, 2)), np.column_stack([lag(pulse), pulse])[..., None])
    criterion = Criterion("A", np.zeros((2, 2)), np.ones((1, 2), bool), np.ones(2, bool))
    u = tople_plan(forecast, criterion, 1.0, rng)
    G = np.column_stack([0.1 / (np.exp(1j * np.linspace(0, np.pi, 200)) - 0.9), np.ones(200)])
    power = cp.Variable(200, nonneg=True)
    information = (np.einsum("fi,fj->ijf", G, G.conj()).real.reshape(4, -1) @ power).reshape(
        (2, 2), order="C"
    )
    best = cp.Problem(cp.Minimize(cp.tr_inv(information)), [cp.sum(power) <= 1]).solve("CLARABEL")
    assert np.mean(u**2) == pytest.approx(1)
    assert samples * np.exp(criterion.after(forecast(u))) == pytest.approx(best, rel=0.03)
