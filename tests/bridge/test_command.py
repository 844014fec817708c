"""``excite bridge`` as a process."""

import signal
import socket

import pytest
from click.testing import CliRunner

from excite_service.cli import main
from tests.bridge.rigs import ABORTED, FINISHED, TOML, UdpRig, bridge_process

UDP = ("--udp", "127.0.0.1:0")


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "rig.toml"
    # With the byte order mark that Windows editors add.
    path.write_text(TOML.format(dt=0.01, max_missed=5, samples=50), "utf-8-sig")
    return path


def test_a_big_endian_float32_rig_runs_to_the_end(server, client, config):
    options = ("--values", "float32", "--byte-order", "big", "--patience", "100")
    with bridge_process(server, config, *UDP, *options) as process:
        rig = UdpRig(process.port, order=">", value="f")
        assert rig.run_to_the_end()[-1] == FINISHED
        assert process.wait(120) == 0
        assert "The run finished" in process.stdout.read()
    session = client.session(process.session)
    assert session.samples().y[:50, 0] == pytest.approx(list(rig.sent.values())[:50], rel=1e-6)
    assert not any("clip" in finding.code for finding in session.status().findings)


def test_a_signal_brings_the_rig_to_rest_first(server, client, config):
    config.write_text(TOML.format(dt=0.01, max_missed=5, samples=100_000))
    with bridge_process(server, config, *UDP, "--patience", "100") as process:
        rig = UdpRig(process.port)
        rig.run(10)
        process.send_signal(signal.SIGTERM)
        assert (rig.run_to_the_end()[-1], rig.u) == (ABORTED, 0)
        assert process.wait(120) == 1
    assert client.session(process.session).done


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (None, (), "one of --udp and --serial"),
        (None, ("--udp", "9750"), "HOST:PORT"),
        (None, ("--serial", "no-such-device"), "Cannot open no-such-device"),
        ("dt = ", UDP, "is not TOML"),
        (TOML.format(dt=1, max_missed=5, samples=5) + "colour = 1", UDP, "colour: unknown key"),
    ],
)
def test_a_mistake_is_named(server, config, text, options, said):
    if text:
        config.write_text(text)
    result = CliRunner().invoke(main, ["bridge", "--config", str(config), "--url", server.url, *options])
    assert result.exit_code in (1, 2)
    assert said in result.output


def test_a_port_in_use_leaves_no_session_behind(server, client, config):
    before = len(list(client.sessions()))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = CliRunner().invoke(
            main, ["bridge", "--config", str(config), "--url", server.url, "--udp", address]
        )
    assert "Cannot listen" in result.output
    assert len(list(client.sessions())) == before
