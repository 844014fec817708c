"""Datasets and jobs through real servers and workers, on SQLite and on Redis."""

import os
import signal

import numpy as np
import orjson
import pytest
from scipy.signal import lfilter

import excite
from excite.files import UnreadableFileError
from excite.jobs import JobCancelledError, TimeLimitError, WorkerLostError
from excite.records import RECORD_TYPE, pack
from tests.files.test_formats import WRITERS
from tests.jobs.deployment import ENV, Deployment, is_gone, solver_pid
from tests.support.servers import RedisServer, Worker, wait_until

U = np.random.default_rng(0).choice([-1.0, 1], 500)
Y = lfilter([0, 0.1], [1, -0.9], U) + np.random.default_rng(1).normal(0, 0.01, 500)


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def site(request, tmp_path_factory):
    if request.param == "redis" and not RedisServer.installed and not os.environ.get("CI"):
        pytest.skip("redis-server is not installed")
    with Deployment(tmp_path_factory.mktemp(request.param), request.param == "redis") as deployment:
        yield deployment


def only_shared(site):
    if not site.redis:
        pytest.skip("needs separate workers")


def test_a_job_gives_what_fit_gives(site, capsys):
    job = site.client.submit("pem", dataset=site.client.upload(U, Y, dt=0.1), order=1)
    result = job.wait(progress=True)
    assert result.model.poles[0].real == pytest.approx(0.9, abs=0.005)
    assert np.allclose(result.model.A, excite.fit(U, Y, dt=0.1, method="pem", order=1).model.A, rtol=1e-9)
    assert (job.state, job.progress, job.attempts, job.summary) == ("done", 1, 1, result.summary())
    assert site.server.http.request("GET", f"/v1/jobs/{job.id}/result") == job.status.result
    assert "pem, queued" in capsys.readouterr().err


def test_arrays_arrive_exactly_and_a_large_result_returns_whole(site):
    u, y = np.random.default_rng(0).normal(size=(2, 30_000, 2))
    y[7, 1] = np.nan
    dataset = site.client.upload([u, u[:9]], [y, y[:9]], dt=1 / 3, inputs=["a", "b"], name="two")
    assert (dataset.samples, dataset.runs, dataset.outputs, dataset.name) == (30_009, 2, ["y0", "y1"], "two")
    result = site.client.submit("probe", dataset=dataset.id).wait()
    assert (result.dt, result.inputs, result.planner) == (1 / 3, ["a", "b"], "2 runs")
    assert np.array_equal(result.u, u) and np.array_equal(result.y, y, equal_nan=True)


def test_json_upload_with_missing_values_and_no_inputs(site):
    dataset = site.server.http.request("POST", "/v1/datasets", json={"dt": 2, "y": [[1], [None], [3]]})
    result = site.client.submit("probe", dataset=dataset["id"]).wait()
    assert np.array_equal(result.y[:, 0], [1, np.nan, 3], equal_nan=True) and result.inputs == []


def test_a_file_shows_its_columns_and_its_findings_reach_the_result(site, tmp_path):
    path = tmp_path / "run, 1.csv"
    path.write_text("Time (ms);a,b;Y\n" + "".join(f"{k};{k},5;{-k}\n" for k in range(30) if k != 9))
    seen = site.server.http.request("POST", "/v1/datasets/columns", body=path.read_bytes())
    assert ([each["name"] for each in seen["columns"]], seen["dt"]) == (["Time (ms)", "a,b", "Y"], 0.001)
    dataset = site.client.upload(path, inputs="a,b", outputs=2)
    result = site.client.submit("probe", dataset=dataset).wait()
    assert (dataset.name, result.u[1, 0], result.findings[0].code) == (path.name, 1.5, "lost_rows")
    assert site.client.upload([path, path], inputs=1, outputs="y").runs == 2
    assert not list(site.server.data.glob("excite-upload-*"))


@pytest.mark.parametrize(
    ("body", "query", "media_type", "cause"),
    [
        (b"u,y\n1,2\n", {"filename": "a.mf4", "outputs": "y"}, "text/csv", "a.mf4: This is not an MDF file"),
        (b"u,y\n1,2\n", {"filename": "a.csv"}, "text/csv", "Name the file's columns"),
        (b"u,y\n1,2\n", {}, "text/csv", "not JSON"),
        (b"--x", {}, "multipart/form-data; boundary=x", "not in a form"),
        (b'{"dt": 1, "u": [1], "y": [1, 2]}', {}, "application/json", "same number of samples"),
        (b'{"dt": 1, "y": [{}, "a"]}', {}, "application/json", "real numbers"),
        (b'{"dt": 1, "y": [1, 2], "z": 1}', {}, "application/json", "z: unknown key"),
        (pack(excite.Record.of(U, Y))[:-8], {}, RECORD_TYPE, "does not match its header"),
    ],
    ids=range(8),
)
def test_a_bad_upload_is_refused_and_stores_nothing(site, body, query, media_type, cause):
    before = len(list(site.client.datasets()))
    with pytest.raises(excite.InvalidInputError, match=cause):
        site.server.http.request(
            "POST", "/v1/datasets", body=body, params=query, headers={"Content-Type": media_type}
        )
    assert len(list(site.client.datasets())) == before


def test_a_file_error_keeps_its_class_and_hides_the_servers_paths(site, tmp_path):
    (tmp_path / "a.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(UnreadableFileError, match=r"^a\.npz: ") as raised:
        site.client.upload(tmp_path / "a.npz", outputs=0)
    assert "excite-upload" not in raised.value.detail


@pytest.mark.parametrize("name", ["a.mf4", "a.tdms", "v73.mat"])
def test_binary_formats_upload(site, tmp_path, name):
    if site.redis:
        pytest.skip("reading does not depend on the store")
    WRITERS[name](tmp_path / name)
    dataset = site.client.upload(tmp_path / name, inputs="u", outputs="y")
    assert (dataset.samples, dataset.dt) == (50, 0.01)


def test_a_reader_that_crashes_costs_only_its_own_upload(site, tmp_path):
    (tmp_path / "a.csv").write_text("y\n1\n2\n")
    with pytest.raises(UnreadableFileError, match="crashed its reader"):
        site.client.upload(tmp_path / "a.csv", outputs="y", encoding="fatal")
    assert site.client.upload(tmp_path / "a.csv", outputs="y").samples == 2


def test_methods_come_with_their_schemas(site):
    methods = {method.name: method for method in site.client.methods()}
    assert methods["pem"].family == "linear" and "order" in methods["pem"].params["properties"]


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        ({"method": "nope"}, excite.InvalidInputError, "Choose one of.*pem"),
        ({"method": "pem", "oder": 2}, excite.InvalidInputError, "oder: unknown key"),
        ({"method": "probe", "most": 4}, excite.TooLargeError, "Try pem"),
        ({"method": "probe", "folder": "x" * 2**19}, excite.TooLargeError, "512 KiB"),
        ({"dataset": "nope"}, excite.NotFoundError, "no dataset"),
        ({"dataset": None, "session": "nope"}, excite.NotFoundError, "no session"),
        ({"dataset": None}, excite.InvalidInputError, "either a dataset or a session"),
    ],
)
def test_what_cannot_run_is_refused_before_it_is_a_job(site, request_, error, cause):
    before = len(list(site.client.jobs()))
    with pytest.raises(error, match=cause):
        site.client.submit(**{"dataset": site.dataset} | request_)
    assert len(list(site.client.jobs())) == before


def test_a_failure_is_a_failed_job_with_its_reason(site):
    with pytest.raises(excite.SolverError, match="Lower the order"):
        (job := site.probe("fail")).wait()
    assert (job.state, job.attempts, job.result) == ("failed", 1, None)
    with pytest.raises(excite.Error, match=r"unexpectedly \(KeyError\)\. The"):
        site.probe("bug").wait()


def test_lists_are_paged_newest_first_without_results(site):
    jobs = [site.probe("echo") for _ in range(3)]
    jobs[-1].wait()
    first = site.server.http.request("GET", "/v1/jobs", params={"limit": 2})
    second = site.server.http.request("GET", "/v1/jobs", params={"limit": 1, "cursor": first["next"]})
    assert [job["id"] for job in first["items"] + second["items"]] == [job.id for job in jobs[::-1]]
    assert "result" not in first["items"][0]
    assert next(site.client.jobs()).result.u[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_job_reads_a_session_that_keeps_running(site, tmp_path):
    config = {"dt": 0.1, "inputs": [{"name": "u", "min": -1, "max": 1}], "outputs": [{"name": "y"}]}
    session = site.client.create_session(config)
    with pytest.raises(excite.InvalidInputError, match="no samples"):
        site.client.submit("probe", session=session)
    inputs = [session.step([y])[0] for y in Y[:20]]
    job = site.client.submit("probe", session=session, act="wait", folder=str(tmp_path))
    solver_pid(tmp_path)
    session.step([Y[20]])
    session.stop()
    with pytest.raises(excite.InUseError):
        session.delete()
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.y[:, 0].tolist(), result.u[:19, 0].tolist()) == (Y[:19].tolist(), inputs[:19])
    session.delete()


def test_what_is_in_use_cannot_be_deleted(site, tmp_path):
    dataset = site.client.upload(U, Y)
    job = site.client.submit("probe", dataset=dataset, act="wait", folder=str(tmp_path))
    wait_until(lambda: job.refresh().progress == 0.5)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0)
    for busy in (job, dataset):
        with pytest.raises(excite.InUseError):
            busy.delete()
    (tmp_path / "go").touch()
    job.wait()
    dataset.delete()
    assert job.cancel().state == "done" and len(site.client.job(job.id).result.y) == len(Y)
    job.delete()
    with pytest.raises(excite.NotFoundError):
        job.refresh()


def test_cancelling_stops_native_code_and_a_queued_job_never_starts(site, tmp_path):
    running, queued = site.probe("native", tmp_path), site.probe("echo", tmp_path)
    pid = solver_pid(tmp_path)
    assert (queued.cancel().state, running.cancel().state) == ("cancelled", "cancelled")
    wait_until(lambda: is_gone(pid))
    site.probe("echo").wait()
    with pytest.raises(JobCancelledError):
        running.refresh().wait()
    assert (tmp_path / "pids").read_text().split() == [str(pid)]


def test_the_solver_stays_warm_and_a_killed_one_runs_its_job_again(site, tmp_path):
    site.probe("echo", tmp_path).wait()
    job = site.probe("wait", tmp_path)
    assert solver_pid(tmp_path, 2) == solver_pid(tmp_path, 1)
    os.kill(solver_pid(tmp_path, 2), signal.SIGKILL)
    solver_pid(tmp_path, 3)
    (tmp_path / "go").touch()
    assert len(job.wait().y) == 5 and job.attempts == 2


def test_a_job_that_kills_its_process_is_given_up_after_three_runs(site, tmp_path):
    with pytest.raises(WorkerLostError, match="3 runs"):
        site.probe("die", tmp_path).wait()
    assert len((tmp_path / "pids").read_text().split()) == 3


def test_accepted_jobs_outlive_a_kill_of_the_process_that_runs_them(site, tmp_path):
    running, queued = site.probe("native", tmp_path), site.probe("echo")
    pid = solver_pid(tmp_path)
    site.host.kill()
    wait_until(lambda: is_gone(pid))
    (tmp_path / "go").touch()
    site.host.start()
    assert len(running.wait().y) == len(queued.wait().y) == 5
    assert (running.attempts, queued.attempts) == (2, 1)


def test_jobs_outlive_redis_and_a_lost_message(site, tmp_path):
    only_shared(site)
    running, queued = site.probe("wait", tmp_path), site.probe("echo")
    solver_pid(tmp_path)
    with site.redis.connect() as redis:
        (key,) = redis.keys("huey*")
        assert queued.id in str(orjson.loads(redis.lindex(key, 0)))
        redis.delete(key)
    site.redis.kill()
    with pytest.raises(excite.UnavailableError):
        site.probe("echo")
    (tmp_path / "go").touch()
    site.redis.start()
    assert len(running.wait().y) == len(queued.wait().y) == 5


def test_a_stopped_worker_hands_its_job_back_and_the_time_limit_stops_native_code(site, tmp_path):
    only_shared(site)
    job = site.probe("native", tmp_path)
    solver_pid(tmp_path)
    site.worker.stop()
    assert (job.refresh().state, job.attempts) == ("queued", 0)
    with Worker(tmp_path / "hasty", site.redis.url, ENV, job_seconds=2):
        with pytest.raises(TimeLimitError, match="2 s"):
            job.wait()
        assert all(is_gone(int(pid)) for pid in (tmp_path / "pids").read_text().split())
    site.worker.start()
