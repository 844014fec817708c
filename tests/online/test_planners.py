import numpy as np
import pytest
from scipy.signal import welch

from benchmarks.simulation import closed_loop, expected_error
from excite_solvers.plants import published_plants
from tests.online.loops import LAG, report_of, run, run_blocks

AIRCRAFT = published_plants()["l1011_aircraft"]
STATE = {"kind": "state"}
KINDS = ["lookahead", "greedy", "random", "prbs", "multisine", "chirp"]


def criterion_value(criterion, M):
    inverse = np.linalg.inv(M)
    return np.linalg.slogdet(M)[1] if criterion == "D" else -np.trace(inverse[..., 1:, 1:], 0, -2, -1)


def circle(radius):
    angles = np.linspace(0, 2 * np.pi, 4000)
    return radius * np.c_[np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize("criterion", ["D", "A"])
def test_greedy_is_the_posters_rule_by_brute_force(criterion):
    u, x, _ = run(
        AIRCRAFT, 60, model=STATE, planner={"kind": "greedy", "criterion": criterion, "max_norm": 0.5}
    )
    z = np.c_[np.ones(60), x, u]
    for tick in (15, 30, 59):
        tried = np.c_[np.tile(z[tick, :5], (4001, 1)), np.vstack([u[tick], circle(0.5)])]
        M = z[:tick].T @ z[:tick]
        gains = criterion_value(criterion, M + tried[:, :, None] * tried[:, None]) - criterion_value(
            criterion, M
        )
        assert np.linalg.norm(u[tick]) == pytest.approx(0.5)
        assert gains[0] >= gains[1:].max() * (1 - 1e-5)


def test_greedy_scores_the_next_state_when_b_is_given():
    model = STATE | {"B": AIRCRAFT.B}
    u, x, _ = run(AIRCRAFT, 60, model=model, planner={"kind": "greedy", "max_norm": 0.5})
    z = np.c_[np.ones(60), x]
    for tick in (20, 59):
        theta = np.linalg.lstsq(z[:tick], x[1 : tick + 1] - u[:tick] @ AIRCRAFT.B.T)[0]
        following = np.c_[np.ones(4001), z[tick] @ theta + np.vstack([u[tick], circle(0.5)]) @ AIRCRAFT.B.T]
        gains = np.sum(following @ np.linalg.inv(z[: tick + 1].T @ z[: tick + 1]) * following, axis=1)
        assert gains[0] >= gains[1:].max() * (1 - 1e-5)


def test_the_recursive_estimate_is_least_squares_and_keeps_known_entries():
    A = np.where(np.eye(4, dtype=bool), np.nan, AIRCRAFT.A)
    A[3] = np.nan
    u, x, experiment = run(AIRCRAFT, 50, model=STATE | {"A": A})
    experiment._engine.model.now["refresh_at"] = 0
    experiment.tidy()
    z, known = np.c_[np.ones(49), x[:-1], u[:-1]], np.c_[np.full(4, np.nan), A, np.full((4, 2), np.nan)]
    for row, estimate in enumerate(experiment._engine.model.theta[0]):
        free, expected = np.isnan(known[row]), np.nan_to_num(known[row])
        expected[free] = np.linalg.lstsq(z[:, free], x[1:, row] - z @ expected)[0]
        assert estimate[1:] == pytest.approx(expected[1:], abs=1e-7)


@pytest.mark.parametrize("name", ["l1011_aircraft", "three_masses"])
def test_lookahead_learns_several_times_faster_than_the_poster_or_noise(name):
    plant = published_plants()[name]

    def error(kind, loop=run, *size):
        trace = loop(plant, 500, *size, model=STATE, planner={"kind": kind, "criterion": "A"})
        return expected_error(plant, trace.u, trace.y)

    assert 2.5 * error("lookahead") < min(error("greedy"), error("prbs"))
    assert error("lookahead", run_blocks, 25) < 1.5 * error("lookahead")


@pytest.mark.parametrize("kind", KINDS)
def test_every_planner_is_reproducible_and_identifies_the_plant(kind):
    first, again, other = (run(LAG, 700, seed=seed, planner={"kind": kind}) for seed in (1, 1, 2))
    assert np.array_equal(first.u, again.u)
    assert kind == "chirp" or not np.array_equal(first.u, other.u)
    assert abs(report_of(first).model.poles[0]) == pytest.approx(0.9, abs=0.005)


def test_prbs_holds_each_bit_and_is_white():
    u = run(AIRCRAFT, 3000, model=STATE, planner={"kind": "prbs", "hold": 3}).u
    bits = u[::3]
    assert np.array_equal(np.repeat(bits, 3, axis=0), u) and set(bits.ravel()) == {-1, 1}
    assert np.abs(np.c_[bits[1:], bits[:-1]].T @ bits[1:] / 999 - np.eye(4, 2)).max() < 0.12


@pytest.mark.parametrize("kind", ["multisine", "chirp"])
def test_sweeps_keep_to_their_band(kind):
    u = run(LAG, 1024, planner={"kind": kind, "band_hz": [1.0, 2.0]}).u[:, 0]
    power, hertz = np.abs(np.fft.rfft(u)) ** 2, np.fft.rfftfreq(1024, LAG.dt)
    assert power[(hertz > 0.95) & (hertz < 2.05)].sum() > 0.99 * power.sum()
    assert u.std() > 0.5  # A crest factor under 2.


def test_inputs_swing_evenly_around_the_center():
    u = run(LAG, 300, inputs=[{"name": "u", "min": 0, "max": 100, "center": 20}]).u
    assert (u.min(), u.max()) == (0, 40)


def test_a_slew_limit_does_not_leave_the_input_stuck():
    plant = published_plants()["two_masses"]
    settings = {"inputs": [{"name": "u", "min": -1, "max": 1, "max_step": 0.2}], "model": STATE}
    ours = run(plant, 600, planner={"criterion": "A"}, **settings)
    held = [run(plant, 600, planner={"kind": "prbs", "hold": hold}, **settings) for hold in (2, 4, 8)]
    assert expected_error(plant, ours.u, ours.y) < min(expected_error(plant, t.u, t.y) for t in held)


def test_exploring_under_a_slew_limit_beats_a_random_walk_at_every_frequency():
    step = 0.1
    inputs = [{"name": "u", "min": -1, "max": 1, "max_step": step}]
    u = closed_loop(LAG, 4000, inputs=inputs, stop={"accuracy": 1e-4}).u[:, 0]
    power = welch(u, nperseg=16, return_onesided=False, detrend=False)[1]
    assert power.min() > 1.2 * step**2 / 4
