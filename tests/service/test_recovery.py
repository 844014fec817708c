"""Sessions that are dropped from memory, or served by two replicas, on both stores and with no HTTP."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import excite
from excite_service.sessions.hub import Hub
from excite_service.sessions.messages import Block, Step, Stop
from excite_service.sessions.resources import Resources
from excite_service.settings import Settings
from excite_service.store import open_store
from excite_solvers.online.experiment import Experiment
from tests.support.rigs import RecordingRig, lag_config

CONFIG = excite.SessionConfig.parse(lag_config(0.5, dt=100.0))  # So slow that no rig here keeps to the clock.


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(params=["sqlite", "redis"])
def new_hub(request, tmp_path):
    """Each hub stands for a server that has just started, and remembers nothing."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    settings = Settings(data=tmp_path / "data", redis=url, max_sessions=3, storage_mb=10)
    with contextlib.closing(open_store(settings, serving=True)) as store, ThreadPoolExecutor(2) as threads:
        yield lambda: Hub(Resources(settings, store, threads, threads))


on_redis = pytest.mark.parametrize("new_hub", ["redis"], indirect=True)


async def step(hub, id, seq, y, **more):
    return await (await hub.get(id)).exchange(Step(seq=seq, y=[float(y)], **more))


async def drive(hubs, id, rig, ticks):
    for tick in range(ticks):
        rig.apply((await step(hubs[tick % len(hubs)], id, len(rig.us), rig.measure()[0])).u)


def unbroken(ticks):
    return RecordingRig().drive(excite.local(CONFIG), ticks).us


@pytest.mark.parametrize("snapshot", ["none", "good", "from other code"])
def test_a_session_resumes_with_the_replies_of_an_unbroken_one(new_hub, run, monkeypatch, snapshot):
    hub, rig = new_hub(), RecordingRig()
    session = run(hub.create(CONFIG))
    run(drive([hub], session.id, rig, 150))
    if snapshot != "none":
        run(session.save(leaving=True))
    run(drive([hub], session.id, rig, 20))
    if snapshot == "from other code":
        hub.resources.store.put_blob("sessions", session.id, "snapshot", (150).to_bytes(8) + b"older")
        monkeypatch.setattr("excite_service.sessions.logged._LONGEST_REPLAY", 100)
    replayed, replay = [], Experiment.replay
    monkeypatch.setattr(Experiment, "replay", lambda self, entry: replayed.append(1) or replay(self, entry))

    hub = new_hub()
    assert run(step(hub, session.id, 169, rig.ys[-1][0])).u == rig.us[-1]
    assert len(replayed) == (20 if snapshot == "good" else 170)
    run(drive([hub], session.id, rig, 130))
    np.testing.assert_array_equal(rig.us, unbroken(300))


def test_a_resume_replays_only_the_end_of_a_long_log(new_hub, run, monkeypatch):
    monkeypatch.setattr("excite_service.sessions.logged._SNAPSHOT_TICKS", 40)
    hub = new_hub()
    session = run(hub.create(CONFIG))
    run(drive([hub], session.id, RecordingRig(), 50))
    run(session.log.snapshot(only_if_due=True))  # Only waits for the one under way.
    assert int.from_bytes(hub.resources.store.get_blob("sessions", session.id, "snapshot")[:8]) >= 40


def test_the_writer_and_a_stop_outlive_the_server(new_hub, run):
    hub = new_hub()
    session = run(hub.create(CONFIG))
    run(session.exchange(Block(seq=0, next=50, writer="first")))
    run(session.take_over("second"))
    run(session.stop(Stop(reason="enough")))
    with pytest.raises(excite.WriterError):
        run(step(new_hub(), session.id, 0, 0.0, writer="first"))
    assert run(new_hub().status(session.id)).reason == "enough"


@pytest.mark.parametrize("arrives", [False, True])
def test_after_an_uncertain_append_a_resend_counts_once(new_hub, run, monkeypatch, arrives):
    hub, rig = new_hub(), RecordingRig()
    id, store = run(hub.create(CONFIG)).id, hub.resources.store
    run(drive([hub], id, rig, 10))
    append, y = store.append, rig.measure()[0]

    async def uncertain(*arguments):
        if arrives:
            await append(*arguments)
        raise excite.UnavailableError("lost")

    with monkeypatch.context() as patch, pytest.raises(excite.UnavailableError):
        patch.setattr(store, "append", uncertain)
        run(step(hub, id, 10, y))
    assert run(hub.status(id, fresh=False)).samples == 10 + arrives
    rig.apply(run(step(hub, id, 10, y)).u)
    run(drive([hub], id, rig, 9))
    assert store.log_length(id) == 20
    np.testing.assert_array_equal(rig.us, unbroken(20))


def test_a_list_shows_what_a_killed_server_had_stored(new_hub, run):
    hub = new_hub()
    id = run(hub.create(CONFIG)).id
    run(drive([hub], id, RecordingRig(), 10))

    async def listed(hub):
        async with hub.running():
            if (
                hub.resources.store.shared
            ):  # Its rig may be with another replica, so it is read when asked for.
                await hub.status(id, fresh=False)
            return (await hub.page(None, 10)).items

    assert [each["samples"] for each in run(listed(new_hub()))] == [10]


def test_limits_refuse_new_sessions_and_spare_running_ones(new_hub, run):
    hub = new_hub()
    sessions = [run(hub.create(CONFIG)) for _ in range(3)]
    with pytest.raises(excite.TooManySessionsError, match="--max-sessions"):
        run(hub.create(CONFIG))
    run(sessions[1].stop(Stop(reason="make way")))
    hub.resources.store.create("datasets", {}, {"data": bytes(11_000_000)})
    with pytest.raises(excite.StorageFullError):
        run(hub.create(CONFIG))
    run(drive([hub], sessions[0].id, RecordingRig(), 5))


def test_a_rig_that_ticks_once_a_minute_keeps_its_session(new_hub, run, monkeypatch):
    monkeypatch.setattr("excite_service.sessions.hub._KEEP_RUNNING_SECONDS", -1)
    monkeypatch.setattr("excite_service.sessions.hub._UPKEEP_SECONDS", 0)
    hub, rig = new_hub(), RecordingRig()

    async def slowly():
        async with hub.running():
            id = (await hub.create(CONFIG)).id
            for _ in range(4):
                while hub.states():  # It leaves memory between any two ticks.
                    await asyncio.sleep(0.001)
                await drive([hub], id, rig, 1)

    run(slowly())
    np.testing.assert_array_equal(rig.us, unbroken(4))


@on_redis
def test_any_replica_serves_any_step(new_hub, run):
    hubs, rig = [new_hub(), new_hub()], RecordingRig()
    id = run(hubs[0].create(CONFIG)).id
    run(drive(hubs, id, rig, 200))
    np.testing.assert_array_equal(rig.us, unbroken(200))
    assert [run(hub.status(id, fresh=False)).samples for hub in hubs] == [200, 200]


@on_redis
def test_two_replicas_never_both_accept_one_seq(new_hub, run):
    hubs = [new_hub(), new_hub()]
    id = run(hubs[0].create(CONFIG)).id

    async def race(seq):
        steps = (step(hub, id, seq, number) for number, hub in enumerate(hubs))
        return await asyncio.gather(*steps, return_exceptions=True)

    for seq in range(20):
        assert sorted(type(outcome).__name__ for outcome in run(race(seq))) == ["Reply", "SequenceError"]
    assert hubs[0].resources.store.log_length(id) == 20


@on_redis
def test_a_stale_replica_never_answers_from_memory(new_hub, run):
    here, there = new_hub(), new_hub()
    id = run(here.create(CONFIG)).id
    run(step(here, id, 0, 0.0))
    run(step(there, id, 1, 0.0))
    with pytest.raises(excite.SequenceError):  # To this replica, it looks like the last message again.
        run(step(here, id, 0, 0.0))
    run(run(there.get(id)).take_over("new"))
    assert run(step(here, id, 2, 0.0, writer="new")).state == "running"
    run(run(there.get(id)).stop(Stop(reason="from afar")))
    assert run(step(here, id, 3, 0.0, writer="new")).state != "running"
