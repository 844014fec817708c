"""Every example runs against a real server, and finds what its simulation holds."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(server):
    def run(name, *arguments):
        command = ["sh" if name.endswith(".sh") else sys.executable, EXAMPLES / name, *arguments]
        env = environment(EXCITE_URL=server.url, PYTHONUTF8="1")
        done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def figure(output, after):
    return float(re.search(re.escape(after) + r" ([-\d.]+)", output)[1])


def test_flexible_shaft(run):
    output = run("flexible_shaft.py", "--unpaced")
    assert output.startswith("trusted")
    assert figure(output, "resonance:") == pytest.approx(38.96, rel=0.02)
    assert figure(output, "damping") == pytest.approx(0.0579, rel=0.2)


def test_heater(run):
    output = run("heater.py")
    assert output.startswith("finished, trusted")
    assert figure(output, "between") >= 40 and figure(output, " and") <= 62
    assert figure(output, "gain:") == pytest.approx(0.8, rel=0.05)
    assert figure(output, "constant:") == pytest.approx(20, rel=0.2)


def test_unstable_rig(run):
    output = run("unstable_rig.py")
    assert output.startswith("finished, trusted")
    assert figure(output, "pole:") == pytest.approx(30, rel=0.03)


def test_lqr_design(run):
    output = run("lqr_design.py")
    assert figure(output, "radius:") < 1
    assert 1 <= figure(output, "optimum:") < 1.02


def test_bare_protocol(run):
    output = run("bare_protocol.sh")
    assert "finished after 100 samples" in output
    assert figure(output, "pole:") == pytest.approx(0.9, abs=0.005)
    assert figure(output, "gain:") == pytest.approx(1, abs=0.02)
