"""The estimator as a session calls it: on a sliding window, with a memory."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.truth import mode, response_error, with_dead_time
from excite_solvers.estimation.analysis import Question, analyse
from excite_solvers.plants import Plant, published_plants
from excite_solvers.record import Record, Run
from tests.estimation.records import binary, codes, lag, message, open_loop, poles, respond

both_kinds = pytest.mark.parametrize("kind", ["io", "state"])
TANKS = published_plants()["four_tanks"]


def slide(u, y, question, step=1000):
    """Every analysis of a window that keeps ``step`` rows and gains as many."""
    memory, analyses = None, []
    for end in range(2 * step, len(y) + 1, step):
        window = Record.of(u[end - 2 * step : end], y[end - 2 * step : end])
        analyses.append(analyse(window, question, memory, retire=step))
        memory = analyses[-1].memory
    return analyses


@pytest.mark.parametrize(
    ("kind", "plant"),
    [
        ("io", lag(sensor=0.1)),
        ("io", with_dead_time(lag(sensor=0.1), 4)),
        ("io", lag(process=0.02, sensor=0.05)),
        ("state", TANKS),
        ("state", replace(TANKS, sensor_noise=0.05)),
    ],
)
def test_memory_is_as_good_as_the_whole_record(kind, plant):
    u, y = open_loop(plant, 12_000)
    u, y = u + 40, y * 1e3 + 300
    analyses, whole = slide(u, y, Question(kind)), analyse(Record.of(u, y), Question(kind))
    last = analyses[-1]
    assert (last.model.samples, last.verdict) == (12_000, "trusted")
    assert last.accuracy == pytest.approx(whole.accuracy, rel=0.3)
    assert response_error(last.model, whole.model) < 0.3 * last.accuracy
    sizes = [sum(array.nbytes for array in each.memory.values()) for each in analyses]
    assert sizes[-1] == sizes[2]


@both_kinds
def test_a_change_is_never_trusted_as_a_blend(kind):
    u = binary(10_000)
    y = respond(lag(sensor=0.02), u * np.where(np.arange(10_000) < 4500, 1, 1.1)[:, None])
    analyses = slide(u, y, Question(kind))
    for end, analysis in zip(range(2000, 10_001, 1000), analyses, strict=True):
        if analysis.verdict == "trusted":
            assert analysis.model.gain[0, 0] == pytest.approx(1 if end <= 4500 else 1.1, rel=0.015)
        assert ("plant_changed" in codes(analysis)) == (end > 4500)
    assert analyses[-1].verdict == "trusted"


@both_kinds
def test_a_change_in_the_last_rows_is_no_spike(kind):
    u = binary(2000)
    y = respond(lag(sensor=0.002), u * np.where(np.arange(2000) < 1985, 1, 2)[:, None])
    analysis = analyse(Record.of(u, y), Question(kind))
    assert (analysis.verdict, "plant_changed" in codes(analysis)) == ("doubtful", True)


@both_kinds
def test_forgetting_follows_a_change(kind):
    u = binary(4000)
    y = respond(lag(process=0.003), u * np.where(np.arange(4000) < 2000, 1, 2)[:, None])
    analysis = analyse(Record.of(u, y), Question(kind, forgetting=0.99))
    assert analysis.model.gain[0, 0] == pytest.approx(2, rel=0.03)
    assert (analysis.verdict, "plant_changed" in codes(analysis)) == ("trusted", True)


@both_kinds
def test_forgetting_does_not_wind_up(kind):
    u = np.vstack([np.zeros((40_000, 1)), binary(8000)])
    analyses = slide(u, respond(lag(sensor=0.001), u), Question(kind, forgetting=0.98), step=8000)
    assert all(np.isfinite(array).all() for each in analyses for array in each.memory.values())
    assert "never moves" in analyses[-2].reason
    assert poles(analyses[-1].model) == pytest.approx([0.9], abs=0.001)


@both_kinds
def test_quiet_rows_do_not_erase_what_is_known(kind):
    u = np.vstack([binary(2000), np.zeros((4000, 1))])
    last = slide(u, respond(lag(sensor=0.01), u), Question(kind))[-1]
    assert poles(last.model) == pytest.approx([0.9], abs=0.002)


def test_a_mode_too_weak_for_one_window_is_not_missed_for_good():
    plant = Plant("two lags", 1.0, np.diag([0.9, 0.2]), np.array([[0.1], [0.012]]), np.ones((1, 2)), 0, 0.1)
    for analysis in slide(*open_loop(plant, 24_000), Question()):
        assert analysis.verdict != "trusted" or response_error(analysis.model, plant) < 2 * analysis.accuracy


def test_a_mode_outside_the_inputs_band_is_not_trusted_away():
    A, B = np.zeros((3, 3)), np.array([[0.1], [0], [0.03]])
    A[0, 0], A[1:, 1:] = 0.9, mode(2.0, 0.02)
    plant, time = Plant("hidden", 1.0, A, B, np.array([[1.0, 1, 0]]), 0, 0.05), np.arange(3000)[:, None]
    u = sum(np.sin(rate * time + rate**2 * 1e4) for rate in np.linspace(0.01, 0.3, 12)) / 2
    record = Record.of(u, respond(plant, u))
    analysis = analyse(record, Question())
    assert analysis.verdict != "trusted"
    assert "poor_excitation" in codes(analysis)
    assert analyse(record, Question(band_hz=(0.002, 0.045))).verdict == "trusted"


def test_faults_are_counted_across_windows():
    u, y = open_loop(lag(sensor=0.01), 5000)
    y[[10, 1500, 4500]] += 5
    y[[20, 21, 2500]] = np.nan
    last = slide(u, y, Question())[-1]
    assert "3 spikes" in message(last, "spikes")
    assert "3 values, in 2 gaps" in message(last, "gaps")
    assert np.flatnonzero(last.spikes).tolist() == [1500]


@both_kinds
def test_analysis_is_pure(kind):
    u, y = open_loop(lag(process=0.01, sensor=0.02), 3000)
    y[2500] = 9
    memory = analyse(Record.of(u[:2000], y[:2000]), Question(kind), retire=1000).memory
    record = Record.of(u[1000:], y[1000:])
    before = copy.deepcopy((record.runs[0], memory))
    first, second = (analyse(record, Question(kind), memory, 1000) for _ in range(2))
    np.testing.assert_equal((record.runs[0], memory), before)
    np.testing.assert_equal(first.memory, second.memory)
    assert first.model.model_dump_json() == second.model.model_dump_json()


def odd_channel(rng, rows, driver):
    channel = [
        rng.normal(size=rows),
        np.zeros(rows),
        rng.choice([-1.0, 1.0], rows),
        np.cumsum(driver),
        np.roll(driver, 1),
        driver,
        1.3 ** np.minimum(np.arange(rows), 100),
        rng.standard_cauchy(rows) ** 3,
        1.0 * (np.arange(rows) == rows // 2),
    ][rng.choice(9, p=[0.3, 0.02, 0.2, 0.15, 0.15, 0.03, 0.05, 0.05, 0.05])]
    channel = channel * rng.choice([1, 1, 1, 1e-200, 1e60]) + rng.choice([0, 0, 0, 1e12])
    return np.where(
        rng.random(rows) < rng.choice([0, 0, 0, 0.05, 0.5, 1], p=[0.3, 0.3, 0.2, 0.1, 0.08, 0.02]),
        np.nan,
        channel,
    )


def odd_windows(seed):
    rng = np.random.default_rng(seed)
    m, p = rng.integers(1, 3, 2)
    question = Question(rng.choice(["io", "state"]), forgetting=rng.choice([1, 1, 0.99, 0.5]))
    memory, driver = None, rng.choice([-1.0, 1.0], 200)
    for rows in rng.choice([0, 1, 2, 16, 40, 200, 200, 200], 3):
        u = np.column_stack(
            [odd_channel(rng, 200, driver) if j or seed % 3 == 0 else driver for j in range(m)]
        )
        y = np.column_stack([odd_channel(rng, 200, driver) for _ in range(p)])
        record = Record(1.0, (Run(u[:rows], y[:rows]),), ("a", "b")[:m], ("c", "d")[:p])
        analysis = analyse(record, question, memory, retire=int(rows) // 2)
        memory = analysis.memory
        assert (analysis.model is None) == bool(analysis.reason)
        assert analysis.spikes.shape == (rows, p)
        assert analysis.model is None or (np.isfinite(analysis.model.A).all() and analysis.accuracy > 0)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6))
def test_no_data_make_it_raise(seed):
    odd_windows(seed)
