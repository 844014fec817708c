"""One stored step through every interface, on both stores, beside a bare FastAPI WebSocket exchange."""

import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np

import excite
from benchmarks.bare import bare_server, raw_exchange
from benchmarks.report import table
from excite_solvers.plants import Plant, SimulatedRig, published_plants
from tests.support.rigs import BlockRig
from tests.support.servers import RedisServer, Server

ROUNDS, TICKS, BLOCK = 8, 250, 100


def large_plant(states=32, inputs=8):
    rng = np.random.default_rng(1)
    A = rng.normal(size=(states, states))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    return Plant("32 states", 0.01, A, rng.normal(size=(states, inputs)), np.eye(states), process_noise=0.01)


def stepper(plant, step):
    """Each call runs some more ticks of one rig, and returns the seconds that each ``step(seq, y)`` took."""
    rig, ticks = SimulatedRig(plant), iter(range(10**9))

    def more():
        for _ in range(TICKS):
            seq, y, began = next(ticks), rig.measure(), time.perf_counter()
            u = step(seq, y)
            yield time.perf_counter() - began
            rig.apply(np.resize(u, plant.B.shape[1]))  # The bare server knows no plant.

    return more


def blocker(plant, session):
    rig = BlockRig(plant)
    rig.apply(session.block([], [], next=2 * BLOCK), 0)

    def more():
        for _ in range(3):
            y, began = rig.measure(BLOCK), time.perf_counter()
            u = session.block(y, np.array(rig.rig.us[-BLOCK:]), next=BLOCK)
            yield (time.perf_counter() - began) / BLOCK
            rig.apply(u, session.start)

    return more


def interfaces(plant, config, name, server):
    client = server.client()
    socket, sdk, rest, blocks = (client.create_session(config) for _ in range(4))
    exchange = raw_exchange(server.url, f"/v1/sessions/{socket.id}/stream")

    def post(seq, y):
        return server.http.request("POST", f"/v1/sessions/{rest.id}/steps", json={"seq": seq, "y": y})["u"]

    return {
        f"WebSocket, {name}": stepper(plant, lambda seq, y: exchange(seq, y)["u"]),
        f"SDK, {name}": stepper(plant, lambda _, y: sdk.step(y)),
        f"REST, {name}": stepper(plant, post),
        f"Blocks of {BLOCK}, a tick, {name}": blocker(plant, blocks),
    }


def compare(plant, kind, servers, bare):
    config = plant.config(model={"kind": kind}, stop={})
    exchange, local = raw_exchange(bare, "/stream"), excite.local(config)
    runs = {
        "Bare FastAPI WebSocket": stepper(plant, lambda seq, y: exchange(seq, y)["u"]),
        "excite.local": stepper(plant, lambda _, y: local.step(y)),
    }
    for name, server in servers.items():
        runs |= interfaces(plant, config, name, server)
    seconds = {name: [] for name in runs}
    for _ in range(ROUNDS):  # In turns, so that all see the same machine.
        for name, more in runs.items():
            seconds[name] += more()
    floor = np.median(seconds["Bare FastAPI WebSocket"])
    rows = [
        [name, *(1e6 * np.percentile(times, [50, 99])), np.median(times) / floor]
        for name, times in seconds.items()
    ]
    table(f"One step: {plant.name}, {kind} model", ["Interface", "p50, us", "p99, us", "p50 / bare"], rows)


def main():
    plants = published_plants()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = {"SQLite": stack.enter_context(Server(folder / "sqlite", workers=0))}
        if RedisServer.installed:
            url = stack.enter_context(RedisServer(folder / "redis")).url
            servers["Redis"] = stack.enter_context(Server(folder / "replica", redis=url))
        else:
            print("redis-server is not installed, so Redis is skipped.")
        bare = stack.enter_context(bare_server())
        compare(plants["l1011_aircraft"], "state", servers, bare)
        compare(plants["flexible_shaft"], "io", servers, bare)
        compare(large_plant(), "state", servers, bare)


if __name__ == "__main__":
    main()
