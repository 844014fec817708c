"""What any release stored opens whole. The archives are never made anew."""

import contextlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from excite_service.store.base import STORE_FORMAT
from tests.support.rigs import LAG
from tests.support.servers import RedisServer, Server, Worker

FACTS = ("id", "name", "state", "reason", "samples", "next_seq", "created", "config")


def holds(found, expected):
    """Whether ``found`` is ``expected``, but for keys added since."""
    if isinstance(expected, dict):
        return all(holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
@pytest.mark.parametrize("version", range(1, STORE_FORMAT + 1))
def test_an_old_store_opens_whole_and_works_on(version, backend, tmp_path, request):
    with tarfile.open(Path(__file__).parent / "stores" / f"v{version}-{backend}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    with contextlib.ExitStack() as stack:
        options = {}
        if backend == "redis":
            request.getfixturevalue("start_redis")  # Skips, or fails, if there is none.
            options["redis"] = stack.enter_context(RedisServer(tmp_path / "redis")).url
            stack.enter_context(Worker(tmp_path / "worker", options["redis"]))
        client = stack.enter_context(stack.enter_context(Server(tmp_path / "server", **options)).client())
        call = client.transport.request

        stepped, blocks, _ = stored = expected["sessions"]
        assert [each.id for each in client.sessions()] == [each["status"]["id"] for each in reversed(stored)]
        for session in stored:
            path = f"/v1/sessions/{session['status']['id']}"
            assert holds(call("GET", path), {key: session["status"][key] for key in FACTS})
            assert holds(call("GET", f"{path}/samples"), session["samples"])
        assert complex(client.session(blocks["status"]["id"]).model().poles[0]) == pytest.approx(
            0.9, abs=0.02
        )

        steps, last = f"/v1/sessions/{stepped['status']['id']}/steps", expected["last_step"]
        assert call("POST", steps, json=last)["u"] == stepped["samples"]["reply"][-1]
        assert call("POST", steps, json=last | {"seq": last["seq"] + 1})["state"] == "running"

        for kind in ("dataset", "job"):
            assert holds(call("GET", f"/v1/{kind}s/{expected[kind]['id']}"), expected[kind])
        again = client.submit("state_ls", dataset=expected["dataset"]["id"]).wait()
        for result in (again, client.job(expected["job"]["id"]).result):
            np.testing.assert_allclose(result.model.B, LAG.B, atol=0.005)
