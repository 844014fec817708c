from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.awkward import awkward_run
from benchmarks.simulation import closed_loop, modal_plant
from excite_solvers.config import SessionConfig
from excite_solvers.online.experiment import Experiment
from excite_solvers.plants import published_plants
from tests.online.loops import LAG, plant_of, report_of, resonance, run, run_blocks, with_dead_time

PLANTS = published_plants()


@st.composite
def configurations(draw):
    m, p = draw(st.sampled_from([1, 2, 5, 9])), draw(st.integers(1, 3))
    size, max_norm = draw(st.sampled_from([1e-6, 1.0, 1e6])), draw(st.sampled_from([None, 0.3, 1.2]))
    inputs = []
    for i in range(m):
        low = size * draw(st.sampled_from([-1.0, 0.0, 40.0]))
        center = low + size * draw(st.sampled_from([0.0, 0.5, 1.0]))
        rest = center if max_norm else low + size * draw(st.sampled_from([0.0, 0.3, 2.0]))
        step = draw(st.sampled_from([None, 0.01 * size, 0.7 * size]))
        inputs.append(
            {
                "name": f"u{i}",
                "min": low,
                "max": low + 2 * size,
                "center": center,
                "rest": rest,
                "max_step": step,
            }
        )
    limit = draw(st.sampled_from([{}, {"max": 3.0}, {"min": -1e100, "max": 1e100}]))
    kind = draw(st.sampled_from(["io", "state"]))
    return SessionConfig.parse(
        {
            "dt": 1.0,
            "inputs": inputs,
            "outputs": [{"name": f"y{o}", "trip_samples": 50} | limit for o in range(p)],
            "model": {"kind": kind, "forgetting": draw(st.sampled_from([1.0, 0.9, 1e-9]))},
            "planner": {
                "kind": draw(
                    st.sampled_from(
                        ["lookahead", "lookahead", "greedy", "random", "prbs", "multisine", "chirp"]
                    )
                ),
                "criterion": draw(st.sampled_from(["D", "response", "A" if kind == "state" else "D"])),
                "max_norm": max_norm and max_norm * size,
            },
            "delay": draw(st.sampled_from([0, 3])),
            "max_missed": 1000,
            "stop": {"max_samples": 140},
        }
    )


MEASUREMENTS = {
    "noise": lambda rng, tick, u, p: rng.standard_normal(p),
    "constant": lambda rng, tick, u, p: np.ones(p),
    "exact": lambda rng, tick, u, p: np.full(p, u[0]),
    "exploding": lambda rng, tick, u, p: np.full(p, (-4.0) ** min(tick, 160)),
    "wild": lambda rng, tick, u, p: rng.choice([0, 1e-300, 1, -1e100, 1e100, np.nan], p),
    "absent": lambda rng, tick, u, p: np.full(p, np.nan),
}


@settings(derandomize=True, deadline=None, max_examples=80)
@given(configurations(), st.sampled_from(sorted(MEASUREMENTS)), st.sampled_from([0, 7]))
def test_whatever_is_measured_every_input_is_finite_and_inside_its_limits(config, measurements, block):
    experiment, rng, p = Experiment(config), np.random.default_rng(0), len(config.outputs)
    low, high, rest, center, step = (
        np.array([getattr(channel, key) for channel in config.inputs], float)
        for key in ("min", "max", "rest", "center", "max_step")
    )
    u = [rest] * (1 + config.delay)  # u[t + 1] acts from tick t.
    if block:
        u.extend(experiment.block(0, [], [], block).u)
    while experiment.state in ("running", "stopping"):
        seq = experiment.next_seq
        y = [MEASUREMENTS[measurements](rng, seq + n, u[seq + n], p) for n in range(block or 1)]
        reply = experiment.block(seq, y, u[seq + 1 :][:block], block) if block else experiment.step(seq, y[0])
        u[1 + (reply.start or seq + config.delay) :] = np.atleast_2d(reply.u)
    u, slack = np.array(u), 1e-12 * np.maximum(np.abs(low), np.abs(high))
    assert np.all((low <= u) & (u <= high)) and np.array_equal(u[-1], rest)
    assert not np.any(np.abs(np.diff(u, axis=0)) > step + slack)
    assert np.linalg.norm(u - center, axis=1).max() <= (config.planner.max_norm or np.inf) + slack.max()
    assert "review_failed" not in {finding.code for finding in experiment.progress().findings}


def within(plant, limit):
    return [{"name": f"y{o}", "min": -limit, "max": limit} for o in range(len(plant.C))]


GUARDED = {
    "integrator": (plant_of(1, 0.05), 1.0, {}),
    "coasting mass": (plant_of([[1, 0.1], [0, 0.99]], [[0.0005], [0.01]], [[1, 0]]), 1.0, {}),
    "sharp resonance": (resonance(20, 0.01), 0.5, {}),
    "600 ticks a period": (resonance(600, 0.1, sensor_noise=0.005), 0.5, {}),
    "2 % of full input": (plant_of(0.9, 5), 1.0, {}),
    "dead time": (with_dead_time(LAG, 10), 0.3, {}),
    "delay": (PLANTS["heater"], 0.25, {"delay": 10}),
    "slew": (
        PLANTS["flexible_shaft"],
        2.0,
        {"inputs": [{"name": "u", "min": -1, "max": 1, "max_step": 0.05}]},
    ),
    "two by two": (modal_plant(1, 4, 2, 2, 0.001, 0.01), 0.6, {}),
    "noisy state": (replace(PLANTS["two_masses"], sensor_noise=0.02), 1.0, {"model": {"kind": "state"}}),
    "two axes, one integrating": (plant_of(np.diag([1, 0.97]), np.diag([0.02, 0.12])), 1.0, {}),
    "no noise": (with_dead_time(plant_of(1, 0.24, sensor_noise=0), 5), 1.0, {"delay": 3}),
    "coasting, noisy state": (
        plant_of([[1, 0.1], [0, 0.97]], [[0.001], [0.02]]),
        1.0,
        {"model": {"kind": "state"}},
    ),
    "prbs": (LAG, 0.3, {"planner": {"kind": "prbs", "hold": 10}}),
}


@pytest.mark.parametrize("case", GUARDED)
def test_outputs_use_their_room_and_stay_inside(case):
    plant, limit, more = GUARDED[case]
    trace = closed_loop(plant, 1200, outputs=within(plant, limit), **more)
    assert trace.experiment.state == "running"
    assert 0.7 * limit < np.abs(trace.y).max() <= limit


@pytest.mark.parametrize("case", [case for case in GUARDED if case not in ("delay", "no noise", "prbs")])
def test_blocks_keep_output_limits_over_all_that_is_queued(case):
    plant, limit, more = GUARDED[case]
    trace = run_blocks(plant, 3000, 100, outputs=within(plant, limit), **more)
    assert trace.experiment.state == "running"
    assert 0.6 * limit < np.abs(trace.y).max() <= limit


@pytest.mark.parametrize("seed", [10, 35, 55, 102, 104, 146, 5051, 5184, 5251])
def test_awkward_rigs_stay_inside(seed):
    """Exact data, and resonances that swing back from the side with more room, or without a limit."""
    assert 0.5 < awkward_run(seed).max() <= 1


def test_a_heater_that_starts_on_one_limit_cannot_be_driven_to_its_center():
    heater = PLANTS["heater"]
    inputs, outputs = (
        [{"name": "power", "min": 0, "max": 100}],
        [{"name": "temperature", "min": 19.9, "max": 50}],
    )
    trace = run(heater, 1000, sense=lambda tick, y: y + 20, inputs=inputs, outputs=outputs)
    assert trace.experiment.state == "running" and 25 < trace.y.max() < 30
    assert report_of(trace).model.gain[0, 0] == pytest.approx(1, rel=0.01)


def test_dither_keeps_an_unstable_rig_inside_its_limits():
    plant = plant_of(1.05, 0.1, process_noise=0.002, sensor_noise=0.002)
    trace = run(plant, 1000, act=lambda u, y: u - 2 * y, mode="dither", outputs=within(plant, 0.2))
    assert trace.experiment.state == "running" and np.abs(trace.y).max() > 0.15
    assert abs(report_of(trace).model.poles[0]) == pytest.approx(1.05, abs=0.005)
