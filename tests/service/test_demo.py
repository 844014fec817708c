"""``excite demo``, from outside the checkout."""

import re

from tests.support.servers import run_excite


def test_the_demo_beats_both_baselines_and_leaves_nothing_behind(tmp_path):
    # It must ignore the settings of a real deployment.
    settings = {"EXCITE_TOKEN": "secret", "EXCITE_DATA": str(tmp_path / "real"), "TMPDIR": str(tmp_path)}
    ended = run_excite("demo", cwd=tmp_path, env=settings)
    assert ended.returncode == 0, ended.stderr
    assert "Dashboard: http://127.0.0.1:" in ended.stdout
    ours, poster, random = map(float, re.findall(r"(\d\.\d+e-\d+) +[\d.]+x", ended.stdout))
    assert 2 * ours < min(poster, random)
    assert not list(tmp_path.rglob("*.db"))


def test_help_lists_every_command():
    text = run_excite("--help").stdout
    assert all(
        f"  {name} " in text for name in ("demo", "serve", "worker", "fit", "bridge", "sessions", "jobs")
    )
