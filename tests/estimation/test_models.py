"""Models and error bars against a known truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag

from benchmarks.truth import mode, random_plant, response_error
from excite_solvers.errors import InvalidInputError
from excite_solvers.estimation.analysis import Question, analyse
from excite_solvers.estimation.finish import Realisation, finish
from excite_solvers.estimation.simulate import simulate
from excite_solvers.plants import Plant, published_plants
from excite_solvers.record import Record
from excite_solvers.results import parse_result
from tests.estimation.records import ONE, binary, codes, fit, lag, open_loop, poles, respond

PLANTS = published_plants()


def coverage(plant, question, rows, runs):
    inside = []
    for seed in range(runs):
        model = analyse(Record.of(*open_loop(plant, rows, hold=3, seed=seed)), question).model
        errors = np.hstack([model.A - plant.A, model.B - plant.B])
        inside.append(np.abs(errors) < 1.96 * np.hstack([model.A_std, model.B_std]))
    return np.mean(inside)


@pytest.mark.parametrize(("sensor", "forgetting"), [(0, 1), (0.1, 1), (0, 0.99)])
def test_intervals_cover(sensor, forgetting):
    plant = replace(PLANTS["two_masses"], sensor_noise=sensor)
    assert 0.9 <= coverage(plant, Question("state", forgetting=forgetting), 1000, 20) <= 0.99


def test_intervals_cover_for_many_noisy_states():
    rng = np.random.default_rng(0)
    A = 0.8 * np.linalg.qr(rng.normal(size=(20, 20)))[0]
    plant = Plant("large", 1.0, A, rng.normal(size=(20, 8)), np.eye(20), 0.02, 0.2)
    assert 0.9 <= coverage(plant, Question("state"), 4000, 1) <= 0.99


def test_clean_sensors_give_plain_least_squares():
    u, y = open_loop(PLANTS["l1011_aircraft"], 400)
    expected = np.linalg.lstsq(np.column_stack([y, u, np.ones(400)])[:-1], y[1:])[0].T
    model = fit("state_ls", u, y).model
    assert np.column_stack([model.A, model.B, model.x_offset]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("sensor", [0, 0.05])
def test_known_entries_are_kept_and_help(sensor):
    plant = replace(PLANTS["four_tanks"], sensor_noise=sensor)
    u, y = open_loop(plant, 1500, hold=10)
    known = np.where(plant.A == 0, 0, np.nan)
    free, told = fit("state_ls", u, y).model, fit("state_ls", u, y, A=known, B=plant.B).model
    assert np.array_equal(told.B, plant.B)
    assert not told.A[plant.A == 0].any()
    assert not told.A_std[plant.A == 0].any()
    assert (np.abs(told.A - plant.A) <= 4 * told.A_std).all()
    assert told.A_std.sum() < free.A_std.sum() / 2


@pytest.mark.parametrize("name", ["flexible_shaft", "heater"])
def test_few_sensors(name):
    plant = PLANTS[name]
    model = analyse(Record.of(*open_loop(plant, 3000, hold=5)), Question()).model
    assert (model.order, model.delay, model.verdict) == (3, [0], "trusted")
    assert response_error(model, plant) < min(model.accuracy, 0.0025)


def test_exact_data_give_an_exact_model():
    plant = replace(PLANTS["three_masses"], C=np.eye(1, 6), process_noise=0)
    model = analyse(Record.of(*open_loop(plant, 300)), Question()).model
    assert (model.order, model.verdict) == (6, "trusted")
    assert response_error(model, plant) < 1e-6


def test_a_period_of_600_ticks():
    A = block_diag(mode(2 * np.pi / 600, 0.05), mode(2 * np.pi / 90, 0.03))
    plant = Plant("slow", 1.0, A, np.array([[0, 0.01, 0, 0.02]]).T, np.array([[1.0, 0, 1, 0]]), 0, 0.02)
    model = analyse(Record.of(*open_loop(plant, 6000, hold=7)), Question()).model
    assert (model.order, model.verdict) == (4, "trusted")
    assert model.poles[0].frequency_hz == pytest.approx(1 / 600, rel=0.01)
    assert model.poles[0].damping == pytest.approx(0.05, rel=0.02)
    assert response_error(model, plant) < model.accuracy < 0.03


def test_each_input_has_its_own_dead_time():
    plant = Plant("two paths", 1.0, np.diag([0.9, 0.6]), np.diag([0.1, 0.4]), np.ones((1, 2)), 0, 0.02)
    u = binary(2040, 2)
    y = respond(plant, np.column_stack([u[35:-5, 0], u[10:-30, 1]]))
    result = fit("auto", u[40:], y)
    assert (result.model.delay, result.model.order) == ([5, 30], 2)
    assert np.nanstd(simulate(result.model, Record.of(u[40:], y))[0] - y) == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("disturbance", ["hum", "filtered"])
def test_coloured_noise_adds_no_poles(disturbance):
    u, y = open_loop(lag(sensor=0.01), 3000)
    hum = 0.05 * np.sin(1.1 * np.arange(3000))[:, None]
    y += hum if disturbance == "hum" else respond(lag(-0.6, process=0.02), 0 * u, seed=5)
    model = fit("pem", u, y + 300).model
    assert poles(model) == pytest.approx([0.9], abs=0.002)
    assert model.verdict == "trusted"
    assert np.mean(simulate(model, Record.of(u, y + 300))[0] - y) == pytest.approx(300, abs=0.003)


def test_every_third_sample_lost():
    plant = replace(PLANTS["two_masses"], C=np.eye(1, 4), sensor_noise=0.02)
    u, y = open_loop(plant, 3000, hold=2)
    y[::3] = np.nan
    model = analyse(Record.of(u, y), Question()).model
    assert model.order == 4
    assert response_error(model, plant) < min(model.accuracy, 0.03)


def test_trusted_models_are_within_their_accuracy():
    ratios = []
    for seed in range(12):
        plant = random_plant(seed)
        analysis = analyse(Record.of(*open_loop(plant, 1000, seed=seed)), Question())
        if analysis.verdict == "trusted":
            ratios.append(response_error(analysis.model, plant) / analysis.accuracy)
    assert len(ratios) >= 7
    assert sorted(ratios)[-2] < 1
    assert max(ratios) < 2


def test_outputs_that_are_not_the_whole_state_are_doubted():
    u, y = open_loop(PLANTS["two_masses"], 1000)
    result = fit("state_ls", u, y[:, :2])
    assert result.verdict != "trusted"
    assert "unmodelled_dynamics" in codes(result)


@pytest.mark.parametrize("pole", [0.9, 0.85])
def test_finish_judges_any_method_by_its_true_error(pole):
    u, y = open_loop(lag(sensor=0.01), 1000)
    result = finish(
        Record.of(u + 40, y + 300), lambda data: Realisation(pole * ONE, 0.1 / data.scaling.gain, ONE)
    )
    error = response_error(result.model, lag())
    assert error < result.accuracy < 1.5 * error + 0.02
    assert (result.fit > 94) == (pole == 0.9)


def test_auto_reports_its_comparison_and_survives_json():
    result = fit("auto", *open_loop(PLANTS["heater"], 1000, hold=5))
    assert [each.method for each in result.comparison if each.chosen] == ["pem"]
    assert {"subspace", "kernel"} < {each.method for each in result.comparison}
    assert parse_result(result.model_dump(mode="json")).summary() == result.summary()
    assert "Order 3" in result.summary()


def test_auto_takes_the_latest_offsets_of_a_drifting_rig():
    u, y = open_loop(lag(sensor=0.01), 2000)
    drift = np.interp(np.arange(2000), [600, 900], [0, 0.2])[:, None]
    result = fit("auto", u, y + drift, order=1)
    errors = y + drift - simulate(result.model, Record.of(u, y + drift))[0]
    assert "drift" in codes(result)
    assert abs(errors[-200:].mean()) < abs(drift[-200:].mean() - drift.mean()) / 2


@pytest.mark.parametrize(
    ("method", "params", "words"),
    [
        ("pem", {"delay": [1, 2]}, "each of the 1 inputs"),
        ("auto", {"band_hz": (0.6, 0.9)}, "band_hz"),
        ("state_ls", {"order": 3}, "its order is 1"),
        ("state_ls", {"A": [[1, 2]]}, "1 rows of 1"),
    ],
)
def test_parameters_that_do_not_suit_the_record(method, params, words):
    with pytest.raises(InvalidInputError, match=words):
        fit(method, *open_loop(lag(), 100), **params)


@pytest.mark.parametrize(("sensor", "seed"), [(0, 0), (0, 1), (0, 2), (0.05, 0)])
def test_many_states_in_a_short_run_are_noisy_only_if_they_are(sensor, seed):
    rng = np.random.default_rng(seed)
    A = 0.9 * np.eye(24) + 0.01 * rng.normal(size=(24, 24))
    plant = Plant("wide", 1.0, A, rng.normal(size=(24, 6)), np.eye(24), 0.05, sensor)
    analysis = analyse(Record.of(*open_loop(plant, 400, hold=3, seed=seed)), Question("state"))
    assert ("sensor_noise" in codes(analysis)) == (sensor > 0)


def test_many_short_runs_can_earn_trust():
    us = [binary(12, seed=run) for run in range(300)]
    result = fit(
        "pem",
        us,
        [respond(lag(0.7, 0.3, sensor=0.01), u, run, start=[run % 3 - 1]) for run, u in enumerate(us)],
    )
    assert poles(result.model) == pytest.approx([0.7], abs=0.002)
    assert result.verdict == "trusted"


@pytest.mark.parametrize("name", ["l1011_aircraft", "four_tanks"])
def test_exact_states_are_not_called_noisy(name):
    plant = replace(PLANTS[name], process_noise=0.0, sensor_noise=0.0)
    analysis = analyse(Record.of(*open_loop(plant, 300, hold=2)), Question("state"))
    assert not codes(analysis)
    np.testing.assert_allclose(analysis.model.A, plant.A, rtol=0, atol=1e-9)


def short_record(seed):
    """A random plant, maybe far from rest, and maybe with one wrong value."""
    plant, rng = random_plant(seed), np.random.default_rng(seed)
    rows = int(rng.choice([100, 150, 250]))
    u = binary(rows, plant.B.shape[1], int(rng.choice([1, 1, 3])), seed)
    y = respond(plant, u, seed, start=rng.normal(size=len(plant.A)) * rng.choice([0, 1, 5]))
    if rng.random() < 0.5:
        row = rng.integers(rows - 8, rows) if rng.random() < 0.5 else rng.integers(rows)
        y[row] += rng.choice([5, 50]) * max(plant.sensor_noise, 0.01)
    return plant, Record.of(u, y)


@pytest.mark.parametrize("seed", [113, 285, 307, 342, 575, 631, 679, 2352, 2436])
def test_a_short_record_of_a_stable_plant_is_not_called_unstable_or_wrongly_trusted(seed):
    plant, record = short_record(seed)
    analysis = analyse(record, Question("io"))
    assert "unstable_plant" not in codes(analysis)
    assert analysis.verdict != "trusted" or response_error(analysis.model, plant) < analysis.accuracy
