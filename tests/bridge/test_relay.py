"""The bridge between a real server and real sockets or a pseudo-terminal."""

import os
import select
import signal
import struct

import numpy as np
import pytest

from tests.bridge.rigs import (
    ABORTED,
    FINISHED,
    RUNNING,
    STOPPING,
    Running,
    SerialRig,
    UdpRig,
    envelope,
    pseudo_terminal,
)
from tests.support.servers import wait_until

QUICK = {"patience": 100, "linger": 0.2, "silence": 100}


@pytest.fixture
def start(client):
    started = []

    def start(client=client, **settings):
        started.append(Running(client, **settings))
        return started[-1]

    yield start
    for running in started:
        running.bridge.stop()
        running.bridge.stop()
        running.wait()
        running.port.close()


def assert_log_is_what_was_sent(session, rig, seqs):
    log = session.samples()
    assert log.seq.tolist() == list(seqs)
    assert log.y[:, 0].tolist() == [rig.sent[seq] for seq in seqs]


def assert_ramped_to_rest(rig):
    assert np.abs(np.diff(rig.inputs)).max() <= 0.25 + 1e-9
    assert rig.u == 0


def run_to_a_limit(rig):
    while abs(rig.u) < 1:
        rig.run(1)


@pytest.mark.parametrize(("sends_applied", "delay"), [(True, 0), (False, 0), (False, 2)])
def test_a_run_gives_the_inputs_that_the_sdk_would_get(start, client, sends_applied, delay):
    running = start(stop={"max_samples": 60}, delay=delay, planner={"kind": "lookahead"})
    rig = UdpRig(running.port.port, sends_applied=sends_applied)
    assert rig.run_to_the_end()[-1] == FINISHED
    assert_ramped_to_rest(rig)
    direct = client.create_session(running.session.config)
    assert [direct.step([y])[0] for y in rig.sent.values()] == pytest.approx(rig.inputs[1:], abs=1e-12)
    assert rig.tick() == FINISHED  # For a rig that missed the last answer.


def test_lost_repeated_reordered_and_corrupt_frames_leave_a_true_log(start):
    running = start()
    rig = UdpRig(running.port.port)
    rig.run(10)

    late = rig.frame()
    rig.advance()  # Frame 10 is held up on its way.
    rig.run(1)
    rig.send(late)
    rig.run(3)

    repeated = rig.frame()
    rig.run(1)
    rig.send(repeated)
    assert rig.answer() == (15, RUNNING, rig.u)

    for junk in [
        b"",
        rig.frame()[:-1],
        rig.frame() + b"\0",
        bytes(60_000),
        struct.pack("<Idd", 16, 0, np.nan),
    ]:
        rig.send(junk)
    for seq in [16 + 2**31, 16 + 2**30, 16 + 256]:
        rig.send(rig.frame(seq))
    rig.run(10)

    assert_log_is_what_was_sent(running.session, rig, [seq for seq in range(26) if seq != 10])
    assert running.bridge.counts == {"lost": 1, "out of order": 2, "repeated": 1, "corrupt": 5, "doubted": 2}


def test_random_datagrams_between_the_frames_change_nothing(start):
    running = start()
    rig, rng = UdpRig(running.port.port), np.random.default_rng(0)
    for _ in range(100):
        for size in rng.choice([12, 20, 20, 0, 5, 300], 4):
            rig.send(rng.bytes(size))
        rig.run(1)
    assert_log_is_what_was_sent(running.session, rig, range(100))


def test_a_lost_answer_shows_in_the_log_and_in_the_slew(start):
    running = start()
    rig = UdpRig(running.port.port)
    for tick in range(12):
        rig.tick(hears=tick % 2 == 0)
    assert running.session.samples().u[:-1, 0].tolist() == rig.inputs[1:-1]
    assert np.abs(np.diff(rig.inputs)).max() <= 0.25 + 1e-9


def test_an_overflowed_measurement_is_a_missing_value(start):
    running = start()
    rig = UdpRig(running.port.port)
    rig.run(3)
    rig.y = np.inf
    rig.run(1)
    assert np.isnan(running.session.samples().y[3, 0])


def test_an_overflow_toward_a_limit_trips_it(start):
    rig = UdpRig(start(outputs=[{"name": "y", "max": 1000}]).port.port)
    rig.run(3)
    rig.y = np.inf
    assert rig.tick() != RUNNING


def test_only_the_first_sound_sender_is_answered(start):
    running = start()
    rig, stranger = UdpRig(running.port.port), UdpRig(running.port.port)
    stranger.send(b"hello")
    stranger.send(stranger.frame(123_456))
    rig.run(5)
    stranger.send(stranger.frame(5))
    rig.run(5)
    assert not select.select([stranger.socket], [], [], 0)[0]
    assert running.port.ignored == 1
    assert_log_is_what_was_sent(running.session, rig, range(10))


def test_a_named_rig_shuts_out_other_hosts(start):
    running = start(rig="127.0.0.2")
    other = UdpRig(running.port.port)
    other.send(other.frame())
    wait_until(lambda: running.port.ignored)
    assert running.session.status().samples == 0


def test_a_rig_that_restarts_is_left_at_rest(start):
    running = start()
    rig = UdpRig(running.port.port)
    rig.run(30)
    rig.seq, rig.y, rig.u = 0, 0.0, 0.0
    while not select.select([rig.socket], [], [], 0.05)[0]:
        rig.send(rig.frame())
        rig.advance()
    assert rig.answer()[1:] == (ABORTED, 0)
    wait_until(lambda: running.session.status(fresh=False).state in ("finished", "aborted"))
    assert "restarted" in running.session.status().reason


def test_a_breached_output_limit_aborts_by_a_ramp(start):
    running = start(outputs=[{"name": "y", "max": 1000}])
    rig = UdpRig(running.port.port)
    rig.run(20)
    rig.y = 2000.0
    assert rig.run_to_the_end()[-1] == ABORTED
    assert_ramped_to_rest(rig)


def test_stopping_the_bridge_ramps_even_if_an_answer_is_lost(start):
    running = start()
    rig = UdpRig(running.port.port)
    run_to_a_limit(rig)
    running.bridge.stop()
    wait_until(lambda: running.bridge.error)
    assert [rig.tick(), rig.tick(hears=False)] == [STOPPING, STOPPING]
    assert rig.run_to_the_end() == [STOPPING, STOPPING, ABORTED]
    assert_ramped_to_rest(rig)
    wait_until(lambda: running.session.status(fresh=False).state in ("finished", "aborted"))


def test_a_stuck_actuator_does_not_keep_the_ramp_from_ending(start):
    running = start()
    rig = UdpRig(running.port.port)
    run_to_a_limit(rig)
    running.bridge.stop()
    wait_until(lambda: running.bridge.error)
    assert [rig.tick(hears=False) for _ in range(20)][-1] == ABORTED


def test_a_session_taken_over_ramps_the_bridged_rig_and_goes_on(start, client):
    running = start()
    rig = UdpRig(running.port.port)
    run_to_a_limit(rig)
    taken = client.session(running.session.id, take_over=True)
    assert rig.run_to_the_end() == [STOPPING] * 3 + [ABORTED]
    assert_ramped_to_rest(rig)
    assert taken.status().state == "running"


def test_dither_without_applied_ends_at_rest_with_the_reason(start):
    running = start(mode="dither")
    rig = UdpRig(running.port.port, sends_applied=False)
    assert rig.run_to_the_end()[-1] == ABORTED
    assert rig.u == 0
    assert "applied" in str(running.bridge.error)


def test_a_rig_that_falls_silent_ends_the_session(start):
    running = start(dt=0.01, timing=QUICK | {"silence": 0.2})
    UdpRig(running.port.port).run(1)
    running.wait()
    assert "silent" in running.session.status().reason


def test_a_reply_that_the_rig_did_not_wait_for_is_held_and_logged_as_held(start, server):
    running = start(dt=0.01, timing=QUICK, planner={"kind": "random"})
    rig = UdpRig(running.port.port, sends_applied=False)
    rig.run(5)
    os.kill(server.pid, signal.SIGSTOP)
    try:
        rig.send(rig.frame())
        rig.advance()
        rig.send(rig.frame())
        assert rig.answer() == (5, RUNNING, rig.u)
    finally:
        os.kill(server.pid, signal.SIGCONT)
    _, _, rig.u = rig.answer()
    rig.advance()
    rig.run(3)
    log = running.session.samples()
    assert log.u[:-1, 0].tolist() == rig.inputs[1:-1]
    assert log.reply[5, 0] != log.u[5, 0]
    assert np.abs(np.diff(rig.inputs)).max() <= 0.25 + 1e-9


def test_the_server_going_away_holds_and_then_ramps(start, start_server):
    server = start_server(workers=0)
    with server.client() as client:
        running = start(client, dt=0.01, timing=QUICK)
        rig = UdpRig(running.port.port)
        run_to_a_limit(rig)
        server.kill()
        running.bridge._patience = 0.02
        held = rig.u
        assert rig.run_to_the_end() == [RUNNING] * 4 + [STOPPING] * 3 + [ABORTED]
        assert rig.inputs[-8:] == [held] * 4 + [0.75 * held, 0.5 * held, 0.25 * held, 0]
        running.wait()
    assert running.bridge.error.code == "missed_replies"


def test_a_noisy_serial_line_loses_only_the_damaged_frames(start):
    with pseudo_terminal() as (line, device):
        running = start(device=device)
        rig, rng = SerialRig(line), np.random.default_rng(0)
        os.write(line, b"Booting v1.2\r\n")
        for _ in range(15):
            rig.run(3)
            damaged = bytearray(envelope(rig.frame()))
            damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
            os.write(line, damaged[: rng.integers(10, 40)][:-1] + rng.bytes(rng.integers(20)))
            rig.advance()
        assert_log_is_what_was_sent(running.session, rig, [seq for seq in range(60) if seq % 4 != 3])


def test_an_unplugged_serial_device_ends_the_session(start):
    with pseudo_terminal() as (line, device):
        running = start(device=device)
        SerialRig(line).run(3)
    running.wait()
    assert running.bridge.error.code == "port_failed"
    assert running.session.status().state != "running"
