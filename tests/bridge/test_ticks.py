"""The meaning of a seq, on a clock that the tests set."""

import numpy as np
import pytest

from excite.bridge.ticks import Arrival, TickFilter

DT = 0.01


def hear(ticks, seq, at, content=""):
    return ticks.judge(seq % 2**32, f"{seq}{content}".encode(), at * DT)


def paced(frames=100, start=0):
    ticks = TickFilter(DT, max_missed=5)
    for k in range(frames):
        hear(ticks, start + k, k)
    return ticks


@pytest.mark.parametrize("bit", range(32))
def test_a_flipped_bit_in_seq_costs_that_frame_alone(bit):
    ticks = paced()
    for _ in range(2):  # The network may copy it too.
        assert hear(ticks, 100 ^ 1 << bit, 100, "damaged") in (Arrival.DOUBTFUL, Arrival.STALE)
    assert hear(ticks, 101, 101) is Arrival.NEW
    assert ticks.tick == 101


@pytest.mark.parametrize("lost", [1, 4, 1000])
def test_a_gap_that_the_clock_explains_is_taken_at_once(lost):
    ticks = paced()
    assert hear(ticks, 100 + lost, 100 + lost) is Arrival.NEW
    assert (ticks.tick, ticks.leap) == (100 + lost, lost + 1)


def test_a_jump_that_the_clock_does_not_explain_needs_a_second_frame():
    ticks = paced()
    assert [hear(ticks, 500, 100), hear(ticks, 501, 101)] == [Arrival.DOUBTFUL, Arrival.NEW]
    assert ticks.tick == 501


def test_a_rig_that_waits_for_its_answer_gets_through_by_sending_again():
    ticks = paced()
    assert [hear(ticks, 500, 100), hear(ticks, 500, 150)] == [Arrival.DOUBTFUL, Arrival.NEW]


def test_a_short_false_jump_of_a_simulation_is_outlived():
    ticks = TickFilter(1.0, max_missed=5)
    for k in range(20):
        hear(ticks, k, k)
    assert hear(ticks, 24, 20, "damaged") is Arrival.NEW
    assert [hear(ticks, k, 100 * k) for k in range(21, 26)] == [Arrival.STALE] * 4 + [Arrival.NEW]


def test_a_corrupt_first_frame_does_not_set_the_count():
    ticks = TickFilter(DT, max_missed=5)
    assert [hear(ticks, 2**20, 0), hear(ticks, 1, 1)] == [Arrival.DOUBTFUL, Arrival.NEW]
    assert ticks.tick == 1


@pytest.mark.parametrize("start", [5000, 2**31 + 7, 2**32 - 50])
def test_a_rig_that_was_counting_already_starts_at_zero_and_may_wrap(start):
    assert paced(100, start).tick == 98


@pytest.mark.parametrize("ran", [20, 100_000])
def test_a_restart_is_seen_by_its_third_frame(ran):
    ticks = paced(ran)
    arrivals = [hear(ticks, k, ran + 30 + k, "anew") for k in range(3)]
    assert arrivals == [Arrival.STALE, Arrival.STALE, Arrival.RESTART]


def test_a_burst_of_old_frames_is_no_restart():
    ticks = paced()
    assert {hear(ticks, k, 99.5) for k in range(20)} == {Arrival.STALE}
    assert hear(ticks, 100, 100) is Arrival.NEW


def test_noise_in_a_quiet_spell_is_no_restart():
    ticks, rng = paced(), np.random.default_rng(0)
    arrivals = {hear(ticks, int(seq), 200 + k) for k, seq in enumerate(rng.integers(2**32, size=1000))}
    assert arrivals == {Arrival.STALE, Arrival.DOUBTFUL}


def test_on_a_bad_network_nearly_every_sound_frame_keeps_its_own_tick():
    rng = np.random.default_rng(0)
    events = []
    for k in range(20, 20_000):
        for _ in range(rng.choice([0, 1, 2], p=[0.03, 0.94, 0.03])):
            delay = rng.uniform(1, 4) if rng.random() < 0.02 else rng.uniform(0, 0.3)
            seq = k ^ 1 << int(rng.integers(32)) if rng.random() < 0.02 else k
            events.append((k + delay, seq, k))
    ticks, right, misplaced = paced(20), 0, []
    for at, seq, k in sorted(events):
        arrival = hear(ticks, seq, at, k)
        assert arrival is not Arrival.RESTART
        if arrival is Arrival.NEW:
            right += ticks.tick == k
            misplaced += [ticks.tick - k] * (ticks.tick != k)
    # 7 % are lost, late or damaged. Only a low bit flipped beside a lost or late frame can go unseen.
    assert right > 0.92 * 20_000
    assert len(misplaced) < 10 and all(abs(error) <= 4 for error in misplaced)
