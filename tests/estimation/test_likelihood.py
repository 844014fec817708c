"""The likelihood and its derivatives, against plain implementations."""

import numpy as np
import pytest

from excite_solvers.estimation.analysis import Question, analyse
from excite_solvers.estimation.data import prepare
from excite_solvers.estimation.likelihood import evaluate, linearise
from excite_solvers.estimation.start_price import slopes, start_price
from excite_solvers.estimation.system import System, minimal_chart
from excite_solvers.plants import published_plants
from excite_solvers.record import Record
from tests.estimation.records import open_loop

NOISE = np.array([[1.0, 0.4], [0.4, 0.5]])


def some_system():
    rng = np.random.default_rng(0)
    A, B, C, K = (
        scale * rng.normal(size=shape)
        for scale, shape in [(0.3, (3, 3)), (1, (3, 1)), (1, (2, 3)), (0.1, (3, 2))]
    )
    system = System.of(A, B, C, K=K)
    return system.transformed(*system.normalising())


def some_data(rows=60, missing=0.0):
    rng = np.random.default_rng(1)
    y = np.where(rng.random((rows, 2)) < missing, np.nan, rng.normal(size=(rows, 2)))
    return prepare(Record.of(rng.normal(size=(rows, 1)), y))


def test_predictions_across_gaps_are_the_conditional_means():
    system, data = some_system(), some_data(missing=0.3)
    rows, powers = data.rows, [np.linalg.matrix_power(system.A, k) for k in range(data.rows)]
    mean, shaping = np.zeros((rows, 2)), np.eye(2 * rows)
    for t in range(rows):
        for s in range(t):
            mean[t] += system.C @ powers[t - s - 1] @ system.B @ data.u[s]
            shaping[2 * t : 2 * t + 2, 2 * s : 2 * s + 2] = system.C @ powers[t - s - 1] @ system.K
    covariance, surprise = shaping @ np.kron(np.eye(rows), NOISE) @ shaping.T, (data.y - mean).ravel()
    fit = evaluate(system, data, NOISE, initial=np.zeros((1, 3)))
    for t in range(rows):
        seen = np.flatnonzero(~np.isnan(surprise[: 2 * t]))
        update = covariance[2 * t : 2 * t + 2, seen] @ np.linalg.solve(
            covariance[np.ix_(seen, seen)], surprise[seen]
        )
        # The filter returns to its steady gain once the excess variance is under 1e-4.
        assert fit.prediction[t] == pytest.approx(mean[t] + update, abs=2e-3)


def test_slope_is_that_of_the_squared_errors():
    system, data = some_system(), some_data(400)
    fit, chart = evaluate(system, data, NOISE), minimal_chart(system, True, np.array([True]))
    fit = evaluate(system, data, fit.noise)

    def squares(step):
        errors = data.y - evaluate(chart.moved(system, step), data, fit.noise).prediction
        return np.sum(errors @ np.linalg.inv(fit.noise) * errors)

    differences = [(squares(-step) - squares(step)) / 4e-6 for step in 1e-6 * np.eye(chart.size)]
    information, slope = linearise(fit, chart)
    assert slope == pytest.approx(differences, rel=1e-3, abs=1e-2)
    assert np.linalg.cond(information) < 1e8  # No direction is a mere change of basis.


@pytest.mark.parametrize(("name", "kind", "sensors"), [("four_tanks", "state", 4), ("two_masses", "io", 2)])
def test_predictor_gives_the_planner_the_expected_error(name, kind, sensors):
    """``tr(H (J' J)^-1)`` must be the mean squared error that the model's own bands imply."""
    u, y = open_loop(published_plants()[name], 2000, hold=2)
    u, y = 7 * u, y[:, :sensors] * np.geomspace(1e-3, 1e3, sensors)
    analysis = analyse(Record.of(u, y), Question(kind))
    predictor, response = analysis.predictor, analysis.model.response
    jacobian = predictor.sensitivity(u - u.mean(axis=0), y - y.mean(axis=0)).reshape(-1, predictor.parameters)
    covariance = np.linalg.inv(jacobian.T @ jacobian)
    error, size = (
        np.trapezoid(np.sum(np.abs(values) ** 2, axis=2), response.frequency_hz, axis=0)
        for values in (response.error, response.value)
    )
    expected = np.trace(predictor.weight("response") @ covariance)
    assert expected == pytest.approx(
        np.sum(error / 3.4 / size), rel=0.2
    )  # A band's squared radius is 3 to 3.84 variances.
    if kind == "state":
        regressors = np.hstack([y - y.mean(axis=0), u - u.mean(axis=0)])
        inverse = np.linalg.inv(regressors.T @ regressors)
        assert np.trace(predictor.regressor_weight() @ inverse) == pytest.approx(expected, rel=0.02)
        variance = np.sum(analysis.model.A_std**2) + np.sum(analysis.model.B_std**2)
        assert np.trace(predictor.weight("A") @ covariance) == pytest.approx(variance, rel=0.05)


@pytest.mark.parametrize("A", [[[0.5, 0.2], [-0.1, 0.7]], [[1.2, 0.3], [0, 0.4]], [[1.0, 0.7], [-0.7, 1.0]]])
def test_a_long_memory_has_its_price_whether_the_plant_is_stable_or_not(A):
    A, data = np.array(A), some_data()
    system = System.of(A, np.ones((2, 1)), np.eye(2), K=A - np.diag([0.97, 0.9]))
    assert start_price(system, data) > 1
    for entry in np.ndindex(2, 2):
        step = np.zeros_like(system.theta)
        step[entry] = 1e-6
        up, down = (start_price(System(system.theta + sign * step, 2), data) for sign in (1, -1))
        assert slopes(system, data)[1][entry] == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-6)
