"""``excite sessions`` and ``excite jobs`` against a real server."""

import json

import pytest
from click.testing import CliRunner
from scipy.io import loadmat

from excite_service.cli import main
from excite_solvers.plants import SimulatedRig, published_plants

PLANT = published_plants()["l1011_aircraft"]


@pytest.fixture
def excite(server):
    def run(*arguments, code=0, env=None, **options):
        env = {"EXCITE_URL": server.url, "EXCITE_TOKEN": None} | (env or {})
        result = CliRunner().invoke(
            main, list(map(str, arguments)), env=env, catch_exceptions=False, **options
        )
        assert result.exit_code == code, result.output
        return result.output

    return run


@pytest.fixture
def session(client):
    config = PLANT.config(name="wing\n\x1b[2Jflap", model={"kind": "state"}, stop={})
    created, rig = client.create_session(config), SimulatedRig(PLANT)
    for _ in range(150):
        rig.apply(created.step(rig.measure()))
    return created


def test_sessions_are_listed_and_shown_with_names_that_a_terminal_will_not_obey(excite, session):
    _, row = excite("sessions", "list", "--limit", 1, color=True).splitlines()
    assert row.split()[:2] == [session.id, "running"]
    assert row.endswith(r"wing\n\x1b[2Jflap")
    assert json.loads(excite("sessions", "list", "--json"))[0]["name"] == session.config.name
    assert "150, one every 0.1 s" in excite("sessions", "show", session.id)
    assert json.loads(excite("sessions", "show", session.id, "--json"))["samples"] == 150


def test_a_session_is_exported_as_log_and_model(excite, session, tmp_path):
    for name in ("log.CSV", "model.json", "model.mat"):
        excite("sessions", "export", session.id, "--out", tmp_path / name)
    assert (tmp_path / "log.CSV").read_text() == excite("sessions", "export", session.id)
    assert len((tmp_path / "log.CSV").read_text().splitlines()) == 151
    assert json.loads((tmp_path / "model.json").read_text())["A"] == session.model().A.tolist()
    assert loadmat(tmp_path / "model.mat")["A"].tolist() == session.model().A.tolist()
    assert ".csv for the log" in excite("sessions", "export", session.id, "-o", tmp_path / "a.txt", code=2)


def test_a_wrong_id_does_not_keep_the_next_rig_running(excite, session):
    assert "Error: nonesuch" in excite("sessions", "stop", "nonesuch", session.id, code=1)
    assert session.status().reason == "stopped on request"


def test_deleting_asks_first_and_spares_a_running_session(excite, session):
    excite("sessions", "delete", session.id, "--yes", code=1)
    session.stop()
    while not session.done:
        session.step([0, 0, 0, 0])
    assert "kept" in excite("sessions", "delete", session.id, input="n\n")
    assert "deleted" in excite("sessions", "delete", session.id, input="y\n")
    excite("sessions", "show", session.id, code=1)


def test_a_job_is_listed_shown_exported_and_deleted(excite, client, session, tmp_path):
    job = client.submit("state_ls", session=session, sensors="clean")
    result = job.wait()
    assert excite("jobs", "list").splitlines()[1].split()[:3] == [job.id, "done", "state_ls"]
    assert json.loads(excite("jobs", "list", "--json", "--limit", 0))[0]["id"] == job.id
    shown = excite("jobs", "show", job.id)
    assert "state_ls sensors=clean" in shown and result.summary() in shown
    assert json.loads(excite("jobs", "export", job.id))["model"]["A"] == result.model.A.tolist()
    excite("jobs", "export", job.id, "--out", tmp_path / "result.mat")
    assert loadmat(tmp_path / "result.mat")["B"].tolist() == result.model.B.tolist()
    assert excite("jobs", "stop", job.id) == excite("jobs", "cancel", job.id) == f"{job.id}: done\n"
    excite("jobs", "delete", job.id, "-y")
    excite("jobs", "show", job.id, code=1)


def test_a_failed_job_shows_its_reason_and_exports_nothing(excite, client):
    job = client.submit("pem", dataset=client.upload([0.0] * 200, [0.0] * 200))
    while job.refresh(wait=10).state != "failed":
        assert job.state != "done"
    assert job.error["detail"] in excite("jobs", "show", job.id)
    assert "has no result" in excite("jobs", "export", job.id, code=1)


def test_the_read_only_token_lists_but_does_not_stop(excite, guarded_server):
    with guarded_server.client() as client:
        id = client.create_session(PLANT.config()).id
    assert "EXCITE_TOKEN" in excite("sessions", "list", "--url", guarded_server.url, code=1)
    reader = {"EXCITE_URL": guarded_server.url, "EXCITE_TOKEN": "read-secret"}
    assert id in excite("sessions", "list", env=reader)
    assert "read-only" in excite("sessions", "stop", id, env=reader, code=1)
