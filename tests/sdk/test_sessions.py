"""The calls of a session, which give the same results on a server and in this process."""

import csv
import io
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import excite
from tests.support.rigs import LAG, RecordingRig, lag_config
from tests.support.servers import free_port


@pytest.fixture(params=["local", "server"])
def create(request):
    return excite.local if request.param == "local" else request.getfixturevalue("client").create_session


def test_both_kinds_of_session_give_the_same_inputs_and_the_true_model(client):
    config = lag_config(dt=100.0)  # At a pace near dt, a review that runs late would be put off.
    here, there = excite.local(config), client.create_session(config)
    rigs = [RecordingRig().drive(session, 300) for session in (here, there)]
    np.testing.assert_array_equal(rigs[0].us, rigs[1].us)
    for ours, theirs in zip(here.samples(), there.samples(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(here.model().A, there.model().A, rtol=1e-9)
    model = there.model()
    assert abs(model.A - LAG.A) < 4 * model.A_std < 0.01
    assert abs(model.B - LAG.B) < 4 * model.B_std < 0.01


def test_the_status_agrees_with_the_model(create):
    session, rig = create(lag_config(stop={"max_samples": 420})), RecordingRig()
    assert (session.status().verdict, session.status().idle_s) == ("insufficient", None)
    with pytest.raises(excite.NotIdentifiableError):
        session.model()
    for ticks in (100, 200, 120):
        rig.drive(session, ticks)
        status, model = session.status(), session.model()
        assert (status.verdict, status.accuracy, status.findings) == (
            model.verdict,
            model.accuracy,
            model.findings,
        )
        assert status.samples == status.next_seq == model.samples == len(rig.ys)
    assert session.done
    assert (status.state, status.verdict, status.history[-1]) == (
        "finished",
        "trusted",
        (420, model.accuracy),
    )


def test_sequence_numbers(create):
    session = create(lag_config())
    first = session.step([0.0])
    np.testing.assert_array_equal(session.step([0.0], seq=0), first)
    with pytest.raises(excite.SequenceError) as refusal:
        session.step([1.0], seq=0)
    assert (refusal.value.code, refusal.value.expected) == ("sequence_conflict", 1)
    session.step(np.nan, seq=np.int64(5))
    session.step(np.float32([0.25]), applied=0.5)
    log = session.samples()
    assert log.seq.tolist() == [0, 5, 6]
    np.testing.assert_array_equal(log.y[:, 0], [0.0, np.nan, 0.25])
    np.testing.assert_array_equal(log.u[:, 0], [np.nan, 0.5, np.nan])
    assert (session.status().samples, session.next_seq) == (3, 7)


@pytest.mark.parametrize("y", [[1.0, 2.0], [], [np.inf], [1e200], ["text"], [[1.0], [2.0]], {"y": 1}, None])
def test_a_bad_sample_is_refused_and_changes_nothing(create, y):
    session = create(lag_config())
    session.step([0.0])
    with pytest.raises(excite.InvalidInputError):
        session.step(y)
    session.step([0.0])
    assert session.samples().seq.tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_complex_value_is_refused_and_not_cut_to_its_real_part(create):
    session, phasor = create(lag_config()), np.array([0.1 + 0.2j])
    session.step([0.0])
    with pytest.raises(excite.InvalidInputError, match="real numbers"):
        session.step(phasor)
    with pytest.raises(excite.InvalidInputError, match="real numbers"):
        session.step([0.0], applied=phasor)
    with pytest.raises(excite.InvalidInputError, match="real numbers"):
        session.block(phasor, [0.0], next=1)
    assert session.samples().seq.tolist() == [0]


def test_a_masked_value_is_missing(create):
    steps, blocks, hidden = create(lag_config()), create(lag_config()), np.ma.array([-9.0], mask=True)
    steps.step([0.0])
    steps.step(hidden)
    steps.step([0.25], applied=hidden)
    np.testing.assert_array_equal(steps.samples().y[:, 0], [0.0, np.nan, 0.25])
    assert np.isnan(steps.samples().u[1, 0])
    blocks.block([np.zeros(1), hidden], np.zeros((2, 1)), next=1)
    np.testing.assert_array_equal(blocks.samples().y[:, 0], [0.0, np.nan])


def test_shapes_are_judged_alike_everywhere(create):
    session = create(lag_config())
    session.step(0.25)
    with pytest.raises(excite.InvalidInputError, match="one value for each"):
        session.step(np.zeros((2, 1)))
    with pytest.raises(excite.InvalidInputError, match="time-first"):
        session.block(np.zeros((1, 100)), np.zeros((1, 100)), next=1)
    assert session.samples().y.tolist() == [[0.25]]


def test_only_a_stopped_session_is_deleted(create):
    session = create(lag_config())
    session.step([0.0])
    with pytest.raises(excite.InUseError):
        session.delete()
    session.step([0.0])
    assert len(session.samples().seq) == 2
    assert session.stop("because " * 40).state == "finished"
    session.delete()


@pytest.mark.parametrize("delay", [0, 8])
@pytest.mark.parametrize("blocks", [False, True])
def test_a_run_after_steps_by_hand_keeps_the_slew_limit(create, delay, blocks):
    planner = {"kind": "prbs", "hold": 50}
    session = create(lag_config(max_step=0.1, delay=delay, planner=planner, stop={"max_samples": 60}))
    issued = [np.zeros(1)] * delay + [session.step([0.0]) for _ in range(10)]
    played = issued[:10]

    def queue(rows, start):
        played[start:] = rows

    if blocks:
        session.run_blocks(np.zeros, queue, 10, paced=False)
    else:
        session.run(lambda: [0.0], played.append, paced=False)
    assert np.abs(np.diff(played, axis=0)).max() == pytest.approx(0.1)
    assert played[-1] == 0


def test_an_unknown_key_is_named(create):
    with pytest.raises(excite.InvalidInputError, match="plannr: unknown key"):
        create(lag_config(plannr={}))


def test_a_stop_ramps_to_rest(create):
    session = create(lag_config(max_step=0.1, planner={"kind": "prbs", "hold": 50}))
    rig = RecordingRig().drive(session, 30)
    assert session.stop().state == "stopping"
    while not session.done:
        rig.drive(session, 1)
    np.testing.assert_allclose(np.abs(rig.us[29:])[:, 0], np.linspace(1, 0, 11), atol=1e-12)
    assert session.status().reason == "stopped on request"


def test_blocks_follow_each_other(create):
    session = create(lag_config())
    first = session.block([], [], next=200)
    assert (first.shape, session.start) == ((200, 1), 0)
    second = session.block(np.zeros(100), first[:100], next=100)
    assert (second.shape, session.start, session.next_seq) == ((100, 1), 200, 100)
    np.testing.assert_array_equal(session.block(np.zeros(100), first[:100], next=100, seq=0), second)
    np.testing.assert_array_equal(session.samples().u, first[:100])


def test_the_csv_holds_every_value_exactly_and_names_stay_text(create, tmp_path):
    names = {"inputs": [{"name": "=1+1", "min": -1, "max": 1}], "outputs": [{"name": "time"}]}
    session = create(lag_config(**names))
    rig = RecordingRig().drive(session, 1300)
    session.step([np.nan], seq=1302)
    session.export(tmp_path / "log.csv")
    header, *rows = csv.reader(io.StringIO((tmp_path / "log.csv").read_text()))
    assert header == ["seq", "time_", "'=1+1", "time"]
    assert rows[-1] == ["1302", "13.02", "", ""]
    np.testing.assert_array_equal(np.array(rows[:1299], float)[:, 2:], np.hstack([rig.us, rig.ys])[:1299])
    record = excite.read_record(tmp_path / "log.csv", "=1+1", "time")
    assert record.dt == pytest.approx(0.01)
    np.testing.assert_array_equal(np.hstack(record.runs[0])[:1299], np.hstack([rig.us, rig.ys])[:1299])


def test_a_local_log_leaves_memory():
    session, rig = excite.local(lag_config(planner={"kind": "random"})), RecordingRig()
    ys = np.array(rig.drive(session, 100).ys)
    tracemalloc.start()
    for _ in range(100):
        session.block(ys, np.zeros((100, 1)), next=100)
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/local_session.py")])
    tracemalloc.stop()
    assert sum(trace.size for trace in ours.traces) < 20_000  # The log itself is 250 kB.
    assert len(session.samples().seq) == 10_100


def test_a_second_client_must_take_over(server, client):
    first = client.create_session(lag_config())
    first.step([0.0])
    with server.client() as other:
        with pytest.raises(excite.WriterError):
            other.session(first.id).step([0.0])
        other.session(first.id, take_over=True).step([0.0])
    with pytest.raises(excite.WriterError):
        first.step([0.0], seq=2)
    assert first.status().samples == 2


def test_a_missing_server_is_a_clear_error():
    with pytest.raises(excite.UnavailableError, match="excite serve"):
        excite.Client(f"http://127.0.0.1:{free_port()}").create_session(lag_config())
    with pytest.raises(excite.InvalidInputError, match="http://"):
        excite.Client("127.0.0.1:8750")


def test_importing_the_sdk_loads_nothing_heavy():
    heavy = "{'numba', 'scipy', 'cvxpy', 'fastapi', 'matplotlib', 'redis'}"
    code = f"import sys, excite; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
