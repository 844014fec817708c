"""The light install of the manual, in a clean environment, against a real server."""

import json
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from tests.bridge.rigs import FINISHED, TOML, UdpRig, bridge_process
from tests.support.servers import environment

ROOT = Path(__file__).parents[2]
REQUIREMENTS = ROOT / "clients" / "python" / "requirements-light.txt"

RIG = """
import importlib.util, json
import excite
from excite_solvers.plants import SimulatedRig, published_plants

plant = published_plants()["l1011_aircraft"]
rig = SimulatedRig(plant)
with excite.Client() as client:
    session = client.create_session(plant.config(model={"kind": "state"}, stop={"max_samples": 300}))
    session.run(rig.measure, rig.apply, paced=False, progress=True)
    print(json.dumps({
        "heavy": [name for name in ("numba", "scipy", "cvxpy", "fastapi") if importlib.util.find_spec(name)],
        "session": abs(session.model().A - plant.A).max(),
        "job": abs(client.submit("state_ls", session=session.id).wait().model.A - plant.A).max(),
    }))
"""


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """The ``bin`` folder of an environment that has the wheel and the short list, and nothing else."""
    folder = tmp_path_factory.mktemp("light")
    venv.create(folder, symlinks=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", folder / "bin" / "python"]
    subprocess.run([*install, "-r", REQUIREMENTS], check=True)
    subprocess.run([*install, "--no-deps", ROOT], check=True)
    return folder / "bin"


def test_the_short_list_agrees_with_the_full_one():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set(REQUIREMENTS.read_text().splitlines()[1:]) <= set(full)


def test_the_light_install_runs_a_rig_a_job_and_the_bridge(light, server, tmp_path):
    options = {"env": environment(EXCITE_URL=server.url), "cwd": tmp_path, "text": True}
    errors = json.loads(subprocess.check_output([light / "python", "-I", "-c", RIG], **options))
    assert errors["heavy"] == []
    assert errors["session"] < 0.2 and errors["job"] < 0.2

    config = tmp_path / "rig.toml"
    config.write_text(TOML.format(dt=0.01, max_missed=5, samples=20))
    udp = ("--udp", "127.0.0.1:0", "--patience", "100")
    with bridge_process(server, config, *udp, command=[light / "excite"]) as bridge:
        assert UdpRig(bridge.port).run_to_the_end()[-1] == FINISHED
    assert bridge.session in subprocess.check_output([light / "excite", "sessions", "list"], **options)

    refused = subprocess.run([light / "excite", "serve", "--port", "0"], capture_output=True, **options)
    assert "Install Excite with all its dependencies" in refused.stderr

    # This wheel is also the proof that the dashboard ships in it.
    (static,) = light.parent.glob("lib/*/site-packages/excite_service/dashboard/static")
    assert (static / "index.html").is_file() and (static / "vendor" / "uplot" / "LICENSE").is_file()
