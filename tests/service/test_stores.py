"""One contract, kept by both back ends."""

import asyncio
import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from excite.errors import InUseError, NotFoundError, StorageFullError, UnavailableError
from excite_service.settings import Settings
from excite_service.store import StaleError, open_store
from excite_service.store.base import StoreError


@pytest.fixture(params=["sqlite", "redis"])
def settings(request, tmp_path):
    if request.param == "redis":
        return Settings(redis=request.getfixturevalue("redis_server").url, storage_mb=20)
    return Settings(data=tmp_path / "data", storage_mb=20)


@pytest.fixture
def store(settings):
    with contextlib.closing(open_store(settings, serving=True)) as opened:
        yield opened


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


def test_records_come_back_in_pages_newest_first(store):
    ids = [store.create("jobs", {"n": n, "text": "é'\"\0"})["id"] for n in range(7)]
    store.create("datasets", {})
    store.delete("jobs", ids.pop(3))
    first = store.page("jobs", limit=3)
    second = store.page("jobs", first.next, limit=3)
    assert [item["id"] for item in first.items + second.items] == ids[::-1]
    assert second.next is None
    assert store.get("jobs", ids[0])["text"] == "é'\"\0"
    assert [item["n"] for item in store.scan("jobs")] == [6, 5, 4, 2, 1, 0]


@pytest.mark.parametrize("id", ["nothing", "../records.db", "", "*"])
def test_what_is_missing_is_said_to_be(store, run, id):
    calls = [
        lambda: store.get("jobs", id),
        lambda: store.update("jobs", id, dict),
        lambda: store.delete("jobs", id),
        lambda: store.put_blob("jobs", id, "result", b"x"),
        lambda: store.log_length(id),
        lambda: run(store.append(id, 0, b"x")),
    ]
    for call in calls:
        with pytest.raises(NotFoundError):
            call()
    assert store.get_blob("jobs", id, "result") is None


def test_updates_from_many_hands_are_atomic(store, settings):
    id = store.create("jobs", {"count": 0})["id"]
    with contextlib.closing(open_store(settings)) as other, ThreadPoolExecutor(4) as threads:
        add = lambda each: each.update("jobs", id, lambda job: job | {"count": job["count"] + 1})  # noqa: E731
        counts = [job["count"] for job in threads.map(add, [store, other] * 30)]
    assert sorted(counts) == list(range(1, 61))


def test_a_change_that_declines_or_fails_leaves_the_record(store):
    job = store.create("jobs", {"state": "done"})
    assert store.update("jobs", job["id"], lambda _: None) == job
    with pytest.raises(ZeroDivisionError):
        store.update("jobs", job["id"], lambda _: 1 / 0)
    assert store.get("jobs", job["id"]) == job


def test_blobs_are_replaced_whole_and_go_with_their_record(store):
    large = np.random.default_rng(0).bytes(3_000_001)
    empty = store.used_bytes()
    id = store.create("datasets", {}, {"data": large, "nothing": b""})["id"]
    assert (store.get_blob("datasets", id, "data"), store.get_blob("datasets", id, "nothing")) == (large, b"")
    assert store.used_bytes() > empty + len(large)
    store.put_blob("datasets", id, "data", memoryview(np.arange(3.0)))
    assert store.get_blob("datasets", id, "data") == np.arange(3.0).tobytes()
    store.delete("datasets", id)
    assert store.get_blob("datasets", id, "data") is None


def test_a_log_takes_each_revision_once(store, settings, run):
    id, neighbour = (store.create("sessions", {})["id"] for _ in range(2))
    entries = [bytes([n]) * (n * 37 + 1) for n in range(150)]
    assert store.log_length(id) == 0
    for revision, entry in enumerate(entries):
        run(store.append(id, revision, entry))
    run(store.append(neighbour, 0, b"other"))
    for revision in (0, 149):
        with pytest.raises(StaleError):
            run(store.append(id, revision, b"again"))
    assert store.read_log(id, 148, 10) == entries[148:]
    with contextlib.closing(open_store(settings)) as worker:
        assert list(worker.log(id)) == entries
    store.delete("sessions", id)
    with pytest.raises(NotFoundError):
        run(store.append(id, 150, b"late"))
    assert list(store.log(neighbour)) == [b"other"]


def test_of_racing_appends_exactly_one_wins(store, run):
    id = store.create("sessions", {})["id"]

    async def race():
        return await asyncio.gather(
            *(store.append(id, 0, bytes([n])) for n in range(5)), return_exceptions=True
        )

    outcomes = run(race())
    assert sum(isinstance(outcome, StaleError) for outcome in outcomes) == 4
    assert list(store.log(id)) == [bytes([outcomes.index(None)])]


def test_past_the_budget_only_logs_grow(store, run):
    id = store.create("sessions", {})["id"]
    store.check_room(1_000_000)
    with pytest.raises(StorageFullError, match="--storage-mb"):
        store.check_room(30_000_000)
    store.create("datasets", {}, {"data": bytes(21_000_000)})
    with pytest.raises(StorageFullError):
        store.check_room()
    run(store.append(id, 0, b"a running rig"))
    assert store.log_length(id) == 1


def test_a_newer_format_is_refused(settings, request):
    open_store(settings).close()
    if settings.redis:
        request.getfixturevalue("redis_server").connect().set("excite:format", 2)
    else:
        with contextlib.closing(sqlite3.connect(settings.data / "logs.db")) as db:
            db.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="format 2"):
        open_store(settings)


def test_a_folder_has_one_server(tmp_path):
    settings = Settings(data=tmp_path)
    with contextlib.closing(open_store(settings, serving=True)), pytest.raises(InUseError, match="--data"):
        open_store(settings, serving=True)
    open_store(settings, serving=True).close()


def test_the_write_ahead_file_stays_bounded_under_a_steady_stream(tmp_path, run, monkeypatch):
    monkeypatch.setattr("excite_service.store.sqlite._WAL_RESTART_PAGES", 200)
    with contextlib.closing(open_store(Settings(data=tmp_path), serving=True)) as store:
        id = store.create("sessions", {})["id"]
        with ThreadPoolExecutor(1) as syncer:
            syncing = syncer.submit(store.sync)
            for revision in range(6000):
                if revision % 300 == 0:
                    syncing.result()
                    syncing = syncer.submit(store.sync)
                run(store.append(id, revision, bytes(100)))
        assert (tmp_path / "logs.db-wal").stat().st_size < 3_000_000  # Unbounded, it would pass 6 MB.


@pytest.mark.parametrize(
    ("name", "value"),
    [("appendonly", "no"), ("appendfsync", "everysec"), ("maxmemory-policy", "allkeys-lru")],
)
def test_a_redis_that_could_lose_samples_is_refused_by_name(start_redis, name, value):
    with pytest.raises(StoreError, match=f"{name} {value}"):
        open_store(Settings(redis=start_redis(**{name: value}).url))


def test_redis_keeps_what_it_answered_and_comes_back_by_itself(redis_server, run):
    store = open_store(Settings(redis=redis_server.url), serving=True)
    id = store.create("sessions", {})["id"]
    run(store.append(id, 0, b"first"))
    redis_server.kill()
    for call in (lambda: run(store.append(id, 1, b"refused")), lambda: store.log_length(id)):
        with pytest.raises(UnavailableError):
            call()
    redis_server.start()
    run(store.append(id, 1, b"second"))
    redis_server.connect().client_kill_filter(_type="normal")  # As its idle timeout would, between two ticks.
    run(store.append(id, 2, b"third"))
    assert list(store.log(id)) == [b"first", b"second", b"third"]


def test_the_budget_leaves_room_below_maxmemory(start_redis):
    store = open_store(Settings(redis=start_redis(maxmemory="20mb").url))
    store.check_room(10_000_000)
    with pytest.raises(StorageFullError):
        store.check_room(16_000_000)
