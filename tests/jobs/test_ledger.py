"""The rules of a job's states, and the limits that a server keeps, on a real store."""

import asyncio
import contextlib

import numpy as np
import pytest

import excite
from excite.records import pack, unpack
from excite_service.jobs import service
from excite_service.jobs.ledger import Ledger
from excite_service.jobs.messages import Submission
from excite_service.jobs.tasks import Tasks
from excite_service.settings import Settings
from excite_service.store import open_store

SOURCE = {"dataset": "d", "session": None, "source_name": ""}


@pytest.fixture
def ledger(tmp_path):
    with contextlib.closing(open_store(Settings(data=tmp_path))) as store:
        yield Ledger(store)


def test_only_the_latest_run_can_report(ledger):
    id = ledger.add("pem", {}, SOURCE)["id"]
    first = ledger.claim(id, "first")
    assert ledger.claim(id, "doubled message") is None
    ledger.lose(first)
    second = ledger.claim(id, "second")
    ledger.finish(first, "stale")
    assert (ledger.holds(first), ledger.holds(second)) == (False, True)
    ledger.finish(second, "fresh")
    ledger.lose(second)
    assert (ledger.cancel(id)["state"], ledger.cancel(id)["summary"]) == ("done", "fresh")


def test_an_old_unfinished_job_is_found_behind_many_ended_ones(ledger):
    old = ledger.add("pem", {"A": [0.5] * 1000, "order": 2}, SOURCE)
    for _ in range(15):
        ledger.cancel(ledger.add("pem", {}, SOURCE)["id"])
    assert ledger.unfinished() == ledger.unfinished() == [old]
    assert old["params"] == {"A": "...", "order": 2}


def test_a_full_queue_refuses_jobs(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "MAX_QUEUED", 2)
    jobs = service.Jobs(Settings(data=tmp_path, workers=0), ledger.store)
    accepted = [jobs._accept(Submission(dataset="d"), SOURCE) for _ in range(2)]
    with pytest.raises(service.QueueFullError):
        jobs._accept(Submission(dataset="d"), SOURCE)
    ledger.cancel(accepted[0]["id"])
    jobs._accept(Submission(dataset="d"), SOURCE)
    assert asyncio.run(jobs.counts()) == {"queued": 2, "running": 0}


def test_an_upload_past_the_budget_is_refused(ledger, tmp_path):
    (tmp_path / "upload").write_bytes(pack(excite.Record.of(None, np.zeros(10**5))))
    with pytest.raises(excite.StorageFullError):
        Tasks(Settings(data=tmp_path, storage_mb=0.5), print).store_record(tmp_path / "upload", None)
    assert not ledger.store.page("datasets").items


def test_a_stored_record_of_format_1_opens():
    header = b'{"format":1,"dt":0.5,"inputs":["u"],"outputs":["y"],"runs":[2],"findings":[]}\n'
    record = unpack(header + np.array([1, 2, 3, 4], "<f8").tobytes())
    assert (record.dt, record.runs[0].u.tolist(), record.runs[0].y.tolist()) == (0.5, [[1], [2]], [[3], [4]])
