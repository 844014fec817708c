"""``run`` and ``run_blocks``: their timing, on a clock that the tests move, and their ways to rest."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest

import excite
from tests.support.rigs import LAG, BlockRig, RecordingRig, lag_config, largest_step

HELD = {"kind": "prbs", "hold": 500}  # Takes the input to one end, and keeps it there.


@pytest.fixture(params=["local", "server"])
def create(request):
    return excite.local if request.param == "local" else request.getfixturevalue("client").create_session


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only in sleeps."""

    class Time:
        now = 0.0

        def perf_counter(self):
            return self.now

        def time(self):
            return 1e9 + self.now

        def sleep(self, seconds):
            self.now += seconds

    fake = Time()
    for module in ("pacing", "local_session", "status"):
        monkeypatch.setattr(f"excite.{module}.time", fake)
    return fake


def with_late_replies(session, late):
    collect = session.collect
    session.collect = lambda seq, deadline: None if late(seq) else collect(seq, deadline)
    return session


def failing(call, at, error):
    calls = iter(range(10**9))

    def wrapped(*arguments):
        if next(calls) == at:
            raise error
        return call(*arguments)

    return wrapped


@pytest.mark.parametrize("delay", [0, 3])
def test_a_run_identifies_the_plant_and_ends_at_rest(create, delay):
    session, rig = create(lag_config(0.5, delay=delay, stop={"max_samples": 300})), RecordingRig()
    status = session.run(rig.measure, rig.apply, paced=False, progress=True)
    assert (status.state, status.verdict, session.done) == ("finished", "trusted", True)
    assert largest_step(rig.us) <= 0.5 + 1e-12
    assert rig.us[-1] == 0
    log = session.samples()
    np.testing.assert_array_equal(rig.us[delay:300], log.reply[: 300 - delay])
    np.testing.assert_array_equal(rig.us[:299], log.u[:299])
    np.testing.assert_allclose(session.model().B, LAG.B, atol=0.002)


def test_dither_needs_the_total_input(create):
    unstable = replace(LAG, A=np.array([[1.05]]))
    session, rig = create(lag_config(mode="dither", stop={"max_samples": 400})), RecordingRig(unstable)
    apply = lambda dither: rig.apply(dither - 2 * rig.ys[-1])  # noqa: E731
    with pytest.raises(excite.InvalidInputError, match="applied"):
        session.run(rig.measure, apply, paced=False)
    session.run(rig.measure, apply, applied=lambda: rig.us[-1], paced=False)
    np.testing.assert_allclose(session.model().A, 1.05, atol=0.005)


@pytest.mark.parametrize("error", [RuntimeError("sensor fault"), KeyboardInterrupt()])
@pytest.mark.parametrize("where", ["measure", "apply"])
def test_any_exception_ramps_to_rest_and_ends_the_session(create, where, error):
    session, rig = create(lag_config(0.1, planner=HELD)), RecordingRig()
    calls = {"measure": rig.measure, "apply": rig.apply}
    calls[where] = failing(calls[where], 30, error)
    calls["apply"] = failing(calls["apply"], 34, KeyboardInterrupt())  # A second one, during the ramp.
    with pytest.raises(type(error)):
        session.run(**calls, paced=False)
    assert (abs(rig.us[29]), rig.us[-1]) == (pytest.approx(1), 0)
    assert largest_step(rig.us) <= 0.1 + 1e-12
    status = session.status(fresh=False)
    assert (status.state, type(error).__name__ in status.reason) == ("aborted", True)


def test_a_stranger_that_fails_does_not_end_the_run(client):
    session = client.create_session(lag_config(0.1))
    RecordingRig().drive(session, 5)
    with pytest.raises(ZeroDivisionError):
        client.session(session.id).run(lambda: 1 / 0, RecordingRig().apply, paced=False)
    assert session.status(fresh=False).state == "running"


def test_sigterm_ends_at_rest():
    session, rig = excite.local(lag_config(0.1, planner=HELD)), RecordingRig()

    def measure():
        if len(rig.ys) == 20:
            os.kill(os.getpid(), signal.SIGTERM)
        return rig.measure()

    with pytest.raises(SystemExit):
        session.run(measure, rig.apply, paced=False)
    assert (abs(rig.us[19]), rig.us[-1]) == (pytest.approx(1), 0)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_an_actuator_that_stays_dead_is_reported():
    def dead(u):
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged") as caught:
        excite.local(lag_config(0.1)).run(lambda: [0.0], dead, paced=False)
    assert "MAY NOT BE AT REST" in caught.value.__notes__[0]


def test_ticks_follow_the_clock_and_a_stall_is_a_gap(clock):
    session, rig, moments = excite.local(lag_config(stop={"max_samples": 20})), RecordingRig(), []

    def apply(u):
        rig.apply(u)
        clock.sleep(0.042 if len(rig.us) == 10 else 0.003)

    session.run(lambda: moments.append(clock.now) or rig.measure(), apply)
    seq = session.samples().seq
    assert seq.tolist() == [*range(10), *range(13, 23)]
    np.testing.assert_allclose(moments, seq * 0.01, atol=0.0021)
    assert session.missed == 3


def test_a_run_after_a_pause_does_not_close_it_up(clock):
    session = excite.local(lag_config(stop={"max_samples": 6}))
    rig = RecordingRig().drive(session, 3)
    clock.sleep(1.0)
    session.run(rig.measure, rig.apply)
    assert session.samples().seq.tolist() == [0, 1, 2, 102, 103, 104]


@pytest.mark.parametrize("delay", [0, 2])
def test_late_replies_are_ridden_out_and_the_log_holds_what_acted(clock, delay):
    session, rig = excite.local(lag_config(0.3, delay=delay, stop={"max_samples": 300})), RecordingRig()
    with_late_replies(session, lambda seq: seq % 20 >= 16).run(rig.measure, rig.apply)
    assert all(rig.us[tick + delay] == rig.us[15 + delay] for tick in range(16, 20))
    assert largest_step(rig.us) <= 0.3 + 1e-12
    np.testing.assert_array_equal(session.samples().u[:299], rig.us[:299])
    np.testing.assert_allclose(session.model().B, LAG.B, atol=0.003)


def test_max_missed_replies_end_at_rest_one_tick_apart(clock):
    session, rig, moments = excite.local(lag_config(0.25, planner=HELD)), RecordingRig(), []
    with pytest.raises(excite.MissedRepliesError):
        with_late_replies(session, lambda seq: seq >= 10).run(
            rig.measure, lambda u: moments.append(clock.now) or rig.apply(u)
        )
    np.testing.assert_allclose(np.abs(rig.us[9:])[:, 0], [1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0])
    assert np.diff(moments).min() > 0.0099


def test_a_breach_aborts_the_run_and_says_so(create, caplog):
    outputs = [{"name": "roll", "min": -1, "max": 1}]
    session, rig = create(lag_config(outputs=outputs)), RecordingRig()
    status = session.run(lambda: rig.measure() + 5 * (len(rig.ys) > 50), rig.apply, paced=False)
    assert (status.state, rig.us[-1]) == ("aborted", 0)
    assert "roll" in status.reason
    assert status.reason in caplog.text


@pytest.mark.parametrize("can_replace", [True, False])
def test_a_block_run_identifies_the_plant_and_ends_at_rest(create, can_replace):
    session, rig = create(lag_config(0.02, delay=2, stop={"max_samples": 1000})), BlockRig()
    status = session.run_blocks(rig.measure, rig.apply, 20, replace=can_replace, paced=False)
    assert status.state == "finished"
    assert largest_step(rig.inputs) <= 0.02 + 1e-12
    assert rig.rig.us[-1] == rig.inputs[-1] == 0
    log = session.samples()
    np.testing.assert_array_equal(log.u, rig.rig.us[: len(log.u)])
    np.testing.assert_allclose(session.model().A, LAG.A, atol=0.02)


def test_a_block_run_that_fails_replaces_the_queue_with_a_ramp(clock):
    session, rig = excite.local(lag_config(0.1, planner=HELD)), BlockRig()
    with pytest.raises(RuntimeError):
        session.run_blocks(failing(rig.measure, 2, RuntimeError()), rig.apply, 40, ahead=3)
    # It fails at tick 120, and gives the rig a quarter of a block to take in the ramp.
    np.testing.assert_allclose(np.abs(rig.inputs[128:141, 0]), [1, *np.linspace(1, 0, 11), 0], atol=0.11)
    assert not rig.inputs[140:].any()
    assert largest_step(rig.inputs) <= 0.1 + 1e-12
    assert clock.now >= 1.4


@pytest.mark.parametrize(("max_missed", "survives"), [(5, False), (100, True)])
def test_a_late_block_is_held_for_up_to_max_missed_ticks(clock, max_missed, survives):
    session = excite.local(lag_config(0.1, max_missed=max_missed, stop={"max_samples": 400}))
    rig, lateness = BlockRig(), iter([True, True])
    with_late_replies(session, lambda seq: seq == 100 and next(lateness, False))
    if survives:
        assert session.run_blocks(rig.measure, rig.apply, 20).state == "finished"
        assert (rig.inputs[140:180] == rig.inputs[139]).all()
        assert session.missed == 40
    else:
        with pytest.raises(excite.MissedRepliesError):
            session.run_blocks(rig.measure, rig.apply, 20)
    assert largest_step(rig.inputs) <= 0.1 + 1e-12
    assert rig.inputs[-1] == 0
