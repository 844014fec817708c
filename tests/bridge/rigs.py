"""Rigs that speak the bridge's frames on real sockets and pseudo-terminals, written from the manual alone."""

import contextlib
import os
import re
import select
import socket
import struct
import subprocess
import threading
import tty
import zlib

from excite.bridge import Bridge, FrameFormat, SerialPort, UdpPort
from tests.support.servers import EXCITE, environment

RUNNING, STOPPING, FINISHED, ABORTED = range(4)
CONFIG = {
    "name": "bridged",
    # Far slower than the tests tick, so that no load on the machine makes them look paced.
    "dt": 100.0,
    "inputs": [{"name": "u", "min": -1, "max": 1, "max_step": 0.25}],
    "outputs": [{"name": "y"}],
    "planner": {"kind": "prbs", "hold": 50},
    "stop": {"max_samples": 100_000},
}
TOML = """
dt = {dt}
max_missed = {max_missed}
inputs = [{{name = "u", min = -1, max = 1, max_step = 0.5}}]
outputs = [{{name = "y"}}]
stop = {{max_samples = {samples}}}
"""


def envelope(frame):
    return b"\xeb\x90" + struct.pack("<H", len(frame)) + frame + struct.pack("<I", zlib.crc32(frame))


class Rig:
    """``y+ = 0.9 y + 0.1 u``. It waits for each answer, as a simulation does."""

    def __init__(self, order="<", value="d", sends_applied=True):
        self.order, self.value, self.sends_applied = order, value, sends_applied
        self.seq, self.y, self.u = 0, 0.0, 0.0
        self.sent = {}
        self.inputs = [0.0]

    def frame(self, seq=None):
        values = [self.y, self.u] if self.sends_applied else [self.y]
        seq = (self.seq if seq is None else seq) % 2**32
        return struct.pack(f"{self.order}I{len(values)}{self.value}", seq, *values)

    def answer(self):
        return struct.unpack(f"{self.order}II{self.value}", self.receive())

    def advance(self):
        self.sent[self.seq] = self.y
        self.inputs.append(self.u)
        self.seq, self.y = self.seq + 1, 0.9 * self.y + 0.1 * self.u

    def tick(self, hears=True):
        """Returns the state. The very next answer must be this tick's, so a stray one fails the test."""
        self.send(self.frame())
        seq, state, u = self.answer()
        assert seq == self.seq % 2**32
        if hears:
            self.u = u
        self.advance()
        return state

    def run(self, ticks):
        assert [self.tick() for _ in range(ticks)] == [RUNNING] * ticks

    def run_to_the_end(self):
        states = [self.tick()]
        while states[-1] < FINISHED:
            assert len(states) < 2000
            states.append(self.tick())
        return states


class UdpRig(Rig):
    def __init__(self, port, **options):
        super().__init__(**options)
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.settimeout(120)
        self.socket.connect(("127.0.0.1", port))
        self.send = self.socket.send

    def receive(self):
        return self.socket.recv(4096)


class SerialRig(Rig):
    def __init__(self, line, **options):
        super().__init__(**options)
        self.line = line

    def send(self, frame):
        os.write(self.line, envelope(frame))

    def receive(self):
        received, size = b"", 16 + struct.calcsize(self.value)
        while len(received) < size:
            assert select.select([self.line], [], [], 120)[0]
            received += os.read(self.line, size - len(received))
        assert received == envelope(received[4:-4])
        return received[4:-4]


@contextlib.contextmanager
def pseudo_terminal():
    """The descriptor of the far end, and the device's name."""
    far, near = os.openpty()
    tty.setraw(near)
    try:
        yield far, os.ttyname(near)
    finally:
        for end in (far, near):
            with contextlib.suppress(OSError):
                os.close(end)


class Running:
    """A bridge on a thread of this process, with its session."""

    def __init__(self, client, *, device=None, rig=None, timing=None, **settings):
        self.session = client.create_session(CONFIG | settings)
        frames = FrameFormat(self.session.config)
        self.port = SerialPort(device, frames) if device else UdpPort("127.0.0.1", 0, rig)
        self.bridge = Bridge(self.session, self.port, frames, **timing or {})
        self.thread = threading.Thread(target=self.bridge.run, daemon=True)
        self.thread.start()

    def wait(self):
        self.thread.join(120)
        assert not self.thread.is_alive()


@contextlib.contextmanager
def bridge_process(server, config, *options, command=EXCITE):
    """``excite bridge``, once it waits for its rig, with the ``session`` and ``port`` that it printed."""
    arguments = [*command, "bridge", "--config", str(config), "--url", server.url, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(arguments, env=environment(), **pipes) as process:
        try:
            said = ""
            while "Waiting for the rig" not in said:
                line = process.stdout.readline()
                assert line, said
                said += line
            process.session = re.search(r"Session (\S+):", said)[1]
            process.port = (found := re.search(r"on udp \S+:(\d+)", said)) and int(found[1])
            yield process
        finally:
            process.kill()
