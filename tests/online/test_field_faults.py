"""What goes wrong on real rigs, each on default settings with the planner in the loop."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from benchmarks.simulation import closed_loop, expected_error
from excite_solvers.plants import SimulatedRig, published_plants
from tests.online.loops import LAG, codes, experiment_on, plant_of, report_of, resonance, run, with_dead_time

both_kinds = pytest.mark.parametrize("model", [{"kind": "io"}, {"kind": "state"}], ids=["io", "state"])
UNSTABLE = plant_of(1.05, 0.1, process_noise=0.01, sensor_noise=0)


def assert_is_the_lag(report, gain=1.0, pole=0.9):
    assert report.verdict == "trusted" and report.model.order == 1
    assert abs(report.model.poles[0]) == pytest.approx(pole, abs=0.005)
    assert report.model.gain[0, 0] == pytest.approx(gain, rel=0.03)


@both_kinds
def test_an_operating_point_is_no_bias(model):
    experiment = experiment_on(LAG, model=model, inputs=[{"name": "u", "min": 39, "max": 41, "rest": 40}])
    rig = SimulatedRig(LAG)
    for seq in range(600):
        rig.apply(experiment.step(seq, rig.measure() + 300).u - 40)
    found = experiment.reading()().model
    settled = np.linalg.solve(np.eye(1) - found.A, found.B @ [40.5] + found.x_offset)
    assert found.C @ settled + found.y_offset == pytest.approx([300.5], abs=0.01)


@both_kinds
def test_sensor_noise_is_no_bias(model):
    assert_is_the_lag(report_of(run(replace(LAG, sensor_noise=0.1), 6000, model=model)))


@both_kinds
def test_units_change_neither_the_inputs_nor_the_stopping_sample(model):
    traces = [
        run(LAG, 5000, sense=lambda tick, y, scale=scale: scale * y, model=model, stop={"accuracy": 0.01})
        for scale in (1, 1e-6, 1000)
    ]
    for trace, scale in zip(traces, (1, 1e-6, 1000), strict=True):
        assert trace.experiment.state == "finished" and np.array_equal(trace.u, traces[0].u)
        assert_is_the_lag(report_of(trace), gain=scale)
        assert report_of(trace).accuracy <= 0.01


@pytest.mark.parametrize("ticks", [3, 50])
def test_dead_time_is_found(ticks):
    report = report_of(run(with_dead_time(LAG, ticks), 1500))
    assert_is_the_lag(report)
    assert report.model.delay == [ticks]


def test_a_period_of_600_ticks():
    report = report_of(run(resonance(600, 0.1), 4000))
    assert report.verdict == "trusted" and report.model.order == 2
    assert report.model.poles[0].frequency_hz == pytest.approx(1 / 60, rel=0.005)


@both_kinds
@pytest.mark.parametrize("every", [3, 20])
def test_missing_values(model, every):
    assert_is_the_lag(
        report_of(run(LAG, 900, lambda tick, y: y * (np.nan if tick % every == 2 else 1), model=model))
    )


@both_kinds
@pytest.mark.parametrize("at", [0, 2, 400])
def test_a_spike_does_not_ruin_the_model(model, at):
    report = report_of(run(LAG, 800, lambda tick, y: y + 50 * (tick == at), model=model))
    assert_is_the_lag(report)
    assert at == 0 or any("spike" in code for code in codes(report))


def test_a_spike_does_not_drive_the_rig():
    outputs = [{"name": "y", "min": -0.5, "max": 0.5}]
    clean = run(LAG, 420, outputs=outputs)
    wild = -0.49 * np.sign(clean.y[400])
    spiked = run(LAG, 420, lambda tick, y: wild if tick == 400 else y, outputs=outputs)
    assert spiked.experiment.state == "running"
    assert spiked.y[400:405] == pytest.approx(clean.y[400:405], abs=0.02)


@both_kinds
def test_clipping_is_reported_and_is_no_bias(model):
    inputs = [{"name": "valve", "min": -2, "max": 2}]
    report = report_of(run(LAG, 600, act=lambda u, y: np.clip(u, -1, 1), model=model, inputs=inputs))
    assert_is_the_lag(report)
    assert ("input_clipped", "valve") in [(finding.code, finding.channel) for finding in report.findings]


@both_kinds
@pytest.mark.parametrize("noise", [0, 0.01, 0.2])
def test_a_frozen_sensor_aborts(model, noise):
    seen = []

    def frozen(tick, y):
        seen.append(y)
        return seen[min(tick, 200)]

    experiment = run(replace(LAG, sensor_noise=noise), 600, frozen, model=model).experiment
    assert experiment.state == "aborted" and "'y0' is frozen" in experiment.reason


@pytest.mark.parametrize("planner", [{}, {"kind": "prbs", "hold": 400}])
@pytest.mark.parametrize(
    ("plant", "step"),
    [(plant_of(0.995, 0.005, sensor_noise=0), 0.1), (plant_of(0.5, 0.5, sensor_noise=0), 1e-9)],
)
def test_a_coarse_or_settled_sensor_is_not_frozen(planner, plant, step):
    trace = run(plant, 3000, lambda tick, y: step * np.round(y / step), planner=planner)
    assert trace.experiment.state == "running"


@both_kinds
def test_forgetting_does_not_wind_up_while_the_rig_is_quiet(model):
    experiment, rig = experiment_on(LAG, model=model | {"forgetting": 0.98}), SimulatedRig(LAG)
    for seq in range(0, 40_000, 5000):
        assert np.isfinite(experiment.block(seq, np.zeros(5000), np.zeros(5000), 1).u).all()
    for seq in range(40_000, 40_600):
        rig.apply(experiment.step(seq, rig.measure()).u)
    assert abs(experiment.reading()().model.poles[0]) == pytest.approx(0.9, abs=0.01)


@both_kinds
def test_forgetting_follows_a_plant_that_changes_and_says_so(model):
    experiment, rig = experiment_on(LAG, model=model | {"forgetting": 0.99}), SimulatedRig(LAG)
    for seq in range(2000):
        rig.plant = LAG if seq < 1000 else plant_of(0.7, 0.6)
        rig.apply(experiment.step(seq, rig.measure()).u)
    report = experiment.reading()()
    assert_is_the_lag(report, gain=2, pole=0.7)
    assert "plant_changed" in codes(report)


@both_kinds
def test_a_closed_loop_needs_its_dither(model):
    settings = {"mode": "dither", "model": model, "inputs": [{"name": "r", "min": -0.2, "max": 0.2}]}
    ignored = report_of(run(UNSTABLE, 500, act=lambda u, y: -2 * y, **settings))
    assert ignored.model is None and ignored.reason
    found = report_of(run(UNSTABLE, 2000, act=lambda u, y: u - 2 * y, **settings)).model
    assert abs(found.poles[0]) == pytest.approx(1.05, abs=0.01)


@pytest.mark.parametrize("name", published_plants("unstable"))
def test_planned_dither_beats_random_dither_under_a_controller(name):
    plant = published_plants()[name]
    A, B = plant.A, plant.B
    P = solve_discrete_are(A, B, np.eye(len(A)), np.eye(B.shape[1]))
    K = np.linalg.solve(np.eye(B.shape[1]) + B.T @ P @ B, B.T @ P @ A)
    planned, random = (
        run(plant, 1000, act=lambda u, y: u - K @ y, mode="dither", model={"kind": "state"}, planner=planner)
        for planner in ({"criterion": "A"}, {"kind": "prbs"})
    )
    assert 1.5 * expected_error(plant, planned.u, planned.y) < expected_error(plant, random.u, random.y)
    found = report_of(planned).model
    assert np.all(np.abs(found.A - A) < 4.5 * found.A_std)


def test_a_delay_is_not_mistaken_for_dead_time():
    report = report_of(closed_loop(LAG, 600, delay=4))
    assert_is_the_lag(report)
    assert report.model.delay == [0]
