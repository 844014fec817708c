"""A step through the UDP bridge, beside one through the SDK, on one server. Target: at most 1.5 times."""

import itertools
import multiprocessing
import socket
import struct
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.report import table
from excite_solvers.plants import SimulatedRig, published_plants
from tests.bridge.rigs import bridge_process
from tests.support.servers import Server

ROUNDS, STEPS = 10, 200
PLANTS = {"flexible_shaft": "io", "l1011_aircraft": "state", "ammonia_reactor": "state"}


def toml(plant, kind):
    inputs = ", ".join(f'{{name = "u{i}", min = -1, max = 1}}' for i in range(plant.B.shape[1]))
    outputs = ", ".join(f'{{name = "y{i}"}}' for i in range(len(plant.C)))
    return (
        f'dt = {plant.dt}\ninputs = [{inputs}]\noutputs = [{outputs}]\nmodel.kind = "{kind}"\nstop = {{}}\n'
    )


class UdpStepper:
    def __init__(self, port):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.connect(("127.0.0.1", port))
        self.seq = 0

    def step(self, y, applied):
        self.socket.send(struct.pack("<I", self.seq) + y.tobytes() + applied.tobytes())
        answer = self.socket.recv(1024)
        assert answer[:8] == struct.pack("<II", self.seq, 0)
        self.seq += 1
        return np.frombuffer(answer, offset=8)


def echo(link):
    """The floor under any bridge: one more process, which only answers."""
    while True:
        frame, sender = link.recvfrom(1024)
        link.sendto(frame[:4] + bytes(12), sender)


def echo_time():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as link:
        link.bind(("127.0.0.1", 0))
        process = multiprocessing.Process(target=echo, args=[link])
        process.start()
        try:
            times = step_times(UdpStepper(link.getsockname()[1]), published_plants()["heater"])
            return np.median([next(times) for _ in range(ROUNDS * STEPS)])
        finally:
            process.kill()


def step_times(stepper, plant, pause=0.0):
    """Yields the time of each step, from the measurement in hand to the input in hand."""
    rig, u = SimulatedRig(plant), np.zeros(plant.B.shape[1])
    while True:
        y = rig.measure()
        start = time.perf_counter()
        u = stepper.step(y, u)
        yield time.perf_counter() - start
        rig.apply(u)
        if pause:
            time.sleep(pause)


def main():
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, workers=0) as server,
        server.client() as client,
    ):
        for (name, kind), pause in itertools.product(PLANTS.items(), (0.0, 0.001)):
            plant, config = published_plants()[name], Path(folder) / "rig.toml"
            config.write_text(toml(plant, kind))
            with bridge_process(server, config, "--udp", "127.0.0.1:0", "--patience", "100") as bridge:
                direct = client.create_session(client.session(bridge.session).config)
                ways = [step_times(stepper, plant, pause) for stepper in (direct, UdpStepper(bridge.port))]
                # In turns, so that both ways meet the same machine.
                times = [[[next(way) for _ in range(STEPS)] for way in ways] for _ in range(ROUNDS)]
            (sdk, udp), (sdk_99, udp_99) = 1e6 * np.percentile(times, [50, 99], axis=(0, 2))
            rows.append(
                [
                    f"{name} ({kind})",
                    "1 ms pauses" if pause else "flat out",
                    sdk,
                    udp,
                    udp / sdk,
                    sdk_99,
                    udp_99,
                ]
            )
    header = [
        "Plant",
        "Pace",
        "SDK, median us",
        "Bridge, median us",
        "Ratio",
        "SDK, p99 us",
        "Bridge, p99 us",
    ]
    table("A step through the UDP bridge", header, rows)
    print(f"\nA bare UDP echo between two Python processes: {1e6 * echo_time():.0f} us.")


if __name__ == "__main__":
    main()
