"""Rigs that keep to the clock: 1 kHz in single steps and 10 kHz in blocks. --full runs each for a minute."""

import sys
import tempfile
import time
from dataclasses import replace

import numpy as np

from benchmarks.bare import bare_server, raw_exchange
from benchmarks.report import table
from excite.pacing import Clock
from excite_solvers.plants import SimulatedRig, published_plants
from tests.support.servers import Server

SECONDS = 60 if "--full" in sys.argv else 8
BLOCK = 200


def row(name, waits, missed, ticks):
    return [name, *(1e6 * np.percentile(waits, [50, 99])), missed, f"{missed / ticks:.2%}"]


def bare(url):
    exchange, clock = raw_exchange(url, "/stream"), Clock(1e-3, 0, paced=True)
    seq, waits, answered, y = 0, [], 0, np.zeros(4)
    while (seq := clock.next_tick(seq)) <= 1000 * SECONDS:
        began = time.perf_counter()
        answered += exchange(seq, y, clock.moment(seq + 0.9)) is not None
        waits.append(time.perf_counter() - began)
    return row("Bare FastAPI WebSocket, 1 kHz", waits, 1000 * SECONDS - answered, 1000 * SECONDS)


class Stopwatch:
    """Times the way from a rig's ``measure`` to its next ``apply``."""

    def __init__(self, rig):
        self.rig, self.waits, self._measured = rig, [], None

    def measure(self, *arguments):
        y = self.rig.measure(*arguments)
        self._measured = time.perf_counter()
        return y

    def apply(self, *arguments):
        if self._measured:
            self.waits.append(time.perf_counter() - self._measured)
        self._measured = None
        self.rig.apply(*arguments)


class FastBlockRig:
    def __init__(self, plant, ticks):
        self.plant, self.queue = plant, np.zeros((ticks + 200 * BLOCK, plant.B.shape[1]))
        self.x, self.tick, self.rng = np.zeros(len(plant.A)), 0, np.random.default_rng(0)

    def apply(self, u, start):
        self.queue[start : start + len(u)] = u

    def measure(self, ticks):
        plant, states = self.plant, np.empty((ticks, len(self.x)))
        pushes = self.queue[self.tick : self.tick + ticks] @ plant.B.T
        for state, push in zip(
            states, pushes + self.rng.normal(0, plant.process_noise, states.shape), strict=True
        ):
            state[:], self.x = self.x, plant.A @ self.x + push
        self.tick += ticks
        return states @ plant.C.T + self.rng.normal(0, plant.sensor_noise, (ticks, len(plant.C)))


def excite_rig(client, plant, kind, hertz):
    ticks, plant = hertz * SECONDS, replace(plant, dt=1 / hertz)
    config = plant.config(model={"kind": kind}, stop={"max_samples": ticks}, max_missed=hertz)
    with client.create_session(config) as session:
        if hertz <= 1000:
            watch, name = Stopwatch(SimulatedRig(plant)), f"1 kHz, {kind} model"
            session.run(watch.measure, watch.apply, progress=False)
        else:
            watch, name = Stopwatch(FastBlockRig(plant, ticks)), f"10 kHz in blocks of {BLOCK}, {kind} model"
            session.run_blocks(watch.measure, watch.apply, BLOCK, progress=False)
    return row(name, watch.waits, session.missed, session.next_seq)


def main():
    plants = published_plants()
    with bare_server() as url:
        rows = [bare(url)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, workers=0) as server,
        server.client() as client,
    ):
        for hertz in (1000, 10_000):
            rows.append(excite_rig(client, plants["l1011_aircraft"], "state", hertz))
            rows.append(excite_rig(client, plants["flexible_shaft"], "io", hertz))
    table(f"Paced rigs, {SECONDS} s each", ["Rig", "p50, us", "p99, us", "Missed ticks", "Share"], rows)


if __name__ == "__main__":
    main()
