"""Real processes that die, and a disk that fills."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import excite
from tests.support.faults import fault_run
from tests.support.rigs import RecordingRig, lag_config, largest_step
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("victim"), workers=0) as started:
        yield started


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_after_a_kill_one_rig_rests_and_another_carries_on_as_if_unbroken(own_server):
    config = lag_config(0.1, dt=100.0)
    children = psutil.Process(own_server.pid).children(recursive=True)
    with (
        own_server.client() as client,
        own_server.client(timeout=2) as hasty,
        ThreadPoolExecutor(1) as thread,
    ):
        session, rig = client.create_session(config), RecordingRig()
        rig.drive(session, 150)
        abandoned, resting = client.create_session(config), RecordingRig()

        def measure():
            if len(resting.us) == 20:
                own_server.kill()
            return resting.measure()

        with pytest.raises(excite.UnavailableError):
            hasty.session(abandoned.id).run(measure, resting.apply, paced=False)
        assert (resting.us[-1], largest_step(resting.us)) == (0, pytest.approx(0.1))
        assert session.step_within(0.01, rig.measure(), seq=150) is None
        wait_until(lambda: not any(map(alive, children)))

        resent = thread.submit(session.step, rig.ys[-1], seq=150)
        own_server.start()
        rig.apply(resent.result())
        rig.drive(session, 149)
        np.testing.assert_array_equal(rig.us, RecordingRig().drive(excite.local(config), 300).us)
        assert abandoned.status().samples == 20


def test_dead_children_are_replaced(own_server):
    with own_server.client() as client:
        session = client.create_session(lag_config(dt=100.0))
        rig = RecordingRig().drive(session, 70)
        for child in psutil.Process(own_server.pid).children():
            for grandchild in child.children():
                grandchild.kill()
        rig.drive(session, 130)
        assert session.status(fresh=False).history
        assert session.model().samples == 200


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_refuses_steps_loses_none_and_passes(own_server):
    process, unlimited = psutil.Process(own_server.pid), psutil.RLIM_INFINITY
    with own_server.client() as client:
        session = client.create_session(lag_config(dt=100.0))
        rig = RecordingRig().drive(session, 20)
        message = {"seq": 20, "y": rig.measure(), "writer": session._writer}
        process.rlimit(psutil.RLIMIT_FSIZE, (1, unlimited))
        try:
            for path, body in ((f"/v1/sessions/{session.id}/steps", message), ("/v1/sessions", lag_config())):
                with pytest.raises((excite.StorageFullError, excite.UnavailableError), match="disk"):
                    own_server.http.request("POST", path, json=body)
            assert session.status(fresh=False).samples == 20
        finally:
            process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        rig.apply(session.step(message["y"]))
        np.testing.assert_array_equal(session.samples().reply, rig.us)


def test_killing_a_replica_a_worker_and_redis_loses_nothing(redis_server, tmp_path):
    audit = fault_run(tmp_path / "run", redis=True, kills=3, rigs=20, replicas=1)
    assert sorted(audit.kills) == ["RedisServer", "Server", "Worker"]
    assert (audit.wrong, audit.jobs) == (0, {"done": 3})
