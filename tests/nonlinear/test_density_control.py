import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import linprog

from excite_solvers.control.plant_set import NoiseBoundError
from excite_solvers.errors import NotIdentifiableError, TooLargeError
from excite_solvers.nonlinear import plant_set
from excite_solvers.nonlinear.density import DensityProgramme
from excite_solvers.results import parse_result
from tests.nonlinear.plants import CUBIC_TERMS, cubic_rates, cubic_runs, cubic_samples, fit


def design(bound, samples=40, **params):
    u, y = cubic_samples(0, bound, samples)
    return fit("density_control", u, y, **{"derivative": "measured", "noise_bound": bound} | params)


def powers(points, terms):
    return np.prod(points[..., None, :] ** np.array(terms), axis=-1)


def distance_left(law, rest=0.0):
    """How far from rest the true plant ends, at worst, from eight states well outside the data."""
    starts = np.random.default_rng(0).uniform(-5, 5, (8, 2))

    def rates(_, flat):
        return cubic_rates(flat.reshape(8, 2), law(flat.reshape(8, 2))).ravel()

    ends = solve_ivp(rates, (0, 60), starts.ravel(), "LSODA", rtol=1e-7, atol=1e-9).y[:, -1]
    return np.abs(ends.reshape(8, 2) - rest).max()


def least_divergence(result, u, y, x):
    """Rantzer's condition at ``x`` for the worst plant that the data allow, by linear programming."""
    b, total = x @ result.P @ x, 0.0
    for state, terms in enumerate(result.terms):
        here, ahead, behind = (
            powers(np.append(point, result.control(point)), terms)
            for point in x + 1e-6 * np.linalg.norm(x) * np.outer([0, 1, -1], np.eye(2)[state])
        )
        d = (
            b * (ahead - behind) / (2e-6 * np.linalg.norm(x))
            - 2 * result.alpha * (result.P @ x)[state] * here
        )
        phi, rates, bound = (
            powers(np.hstack([y[:, :2], u]), terms),
            y[:, 2 + state],
            result.noise_bound[state],
        )
        worst = linprog(
            d / np.abs(d).max(), np.r_[phi, -phi], np.r_[bound + rates, bound - rates], bounds=(None, None)
        )
        total += d @ worst.x
    return total


@pytest.mark.parametrize(
    ("bound", "samples", "terms"),
    [(0.05, 40, CUBIC_TERMS), (0.5, 40, CUBIC_TERMS), (2.0, 40, CUBIC_TERMS), (0.05, 80, None)],
)
def test_the_certificate_holds_for_every_plant_that_the_data_allow(bound, samples, terms):
    result = parse_result(json.loads(design(bound, samples, terms=terms).model_dump_json()))
    assert result.certified
    assert distance_left(result.control) < 1e-4
    u, y = cubic_samples(0, bound, samples)
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 50)
    for radius, angle in zip(np.geomspace(0.01, 30, 50), angles, strict=True):
        assert least_divergence(result, u, y, radius * np.array([np.cos(angle), np.sin(angle)])) > 0


def test_summed_faces_still_hold_every_consistent_plant(monkeypatch):
    monkeypatch.setattr(plant_set, "_MOST_FACES", 0)
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((60, 3))
    rates = columns @ [1, 2, 3] + rng.uniform(-0.1, 0.1, 60)
    row = plant_set.consistent_row(np.eye(3, dtype=int), columns, rates, 0.15)
    for way in rng.standard_normal((20, 3)):
        vertex = linprog(
            way, np.r_[columns, -columns], np.r_[0.15 + rates, 0.15 - rates], bounds=(None, None)
        ).x
        w = np.linalg.solve(row.axes, vertex - row.theta)
        assert np.linalg.norm(w) <= 1
        assert (row.faces @ w <= row.limits + 1e-9).all()


def test_defaults_on_sampled_runs():
    u, x = cubic_runs(0)
    x[3][7, 0] = np.nan
    result = fit("density_control", u, x, 0.01)
    assert result.certified
    assert result.derivative == "trapezoid"
    assert not result.x_rest.any()
    assert distance_left(result.control) < 1e-4


def test_other_units_around_an_operating_point():
    u, x = cubic_runs(0)
    units = np.array([1e3, 1e-3])
    result = fit("density_control", [run + 40 for run in u], [units * (run + 300) for run in x], 0.01)
    assert result.certified
    assert "estimated_rest" in {finding.code for finding in result.findings}
    rest = result.x_rest / units - 300
    # The estimated equilibrium is not quite the plant's.
    assert distance_left(lambda x: result.control(units * (x + 300)) - 40, rest) < 0.01


def test_no_certificate_for_a_plant_that_the_input_cannot_move():
    u = np.random.default_rng(0).uniform(-1, 1, 40)
    result = fit("density_control", u, 1.05 ** np.arange(40), noise_bound=0.01)
    assert not result.certified
    assert "NOT certified" in result.summary()
    assert "do not apply" in result.summary()


def test_no_certificate_when_the_data_leave_the_highest_term_in_doubt():
    assert not design(8.0, terms=CUBIC_TERMS).certified


def test_the_recheck_does_not_take_the_solvers_word(monkeypatch):
    solve = DensityProgramme.solve

    def wrong_sign(*arguments):
        certificate = solve(*arguments)
        return certificate._replace(law=-certificate.law)

    monkeypatch.setattr(DensityProgramme, "solve", wrong_sign)
    assert not design(0.05, terms=CUBIC_TERMS).certified


def test_refusals():
    with pytest.raises(NoiseBoundError, match="refute"):
        design(0.5, noise_bound=0.1, terms=CUBIC_TERMS)
    with pytest.raises(NotIdentifiableError):
        design(0.05, samples=12, degree=3)
    with pytest.raises(TooLargeError):
        design(0.05, degree=7)


def test_a_small_term_that_only_the_bound_reveals_is_kept():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-2, 2, (60, 1)), rng.uniform(-2, 2, (60, 1))
    rates = x - 0.002 * x**3 + u + rng.choice([-0.05, 0.05], x.shape)
    result = fit("density_control", u, np.hstack([x, rates]), derivative="measured", noise_bound=0.0501)
    assert result.certified
    assert result.terms[0][:, 0].max() == 3


def test_the_law_works_at_the_records_own_sample_time():
    def step(x, u):
        return x + 0.01 * (x + 0.5 * x**2 + u)

    u, x = 8 * np.random.default_rng(7).standard_normal((300, 1)), np.full((300, 1), 0.5)
    for k in range(299):
        u[k] -= 3 * x[k]
        x[k + 1] = step(x[k], u[k])
    result = fit("density_control", u, x, 0.01)
    assert result.certified
    for _ in range(500):
        x = step(x, result.control(x))
    assert np.abs(x).max() < 1e-6


def test_a_law_that_must_be_stiff_asks_for_a_faster_loop():
    x = np.random.default_rng(0).uniform(-1, 1, 60)
    u = np.random.default_rng(1).uniform(-1, 1, 60)
    runs = np.column_stack([x, x + 0.1 * (15 * x + 20 * u)])[:, :, None]
    result = fit("density_control", list(np.c_[u, u][:, :, None]), list(runs), 0.1, derivative="forward")
    assert result.certified
    assert "needs_faster_loop" in {finding.code for finding in result.findings}
