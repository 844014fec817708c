"""Many rigs at once, and one long session. --full makes the long session of single steps, not of blocks."""

import contextlib
import math
import selectors
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.paced import FastBlockRig
from benchmarks.report import table, timed
from excite.stream import _Connection
from excite.transport import to_json
from excite_solvers.plants import SimulatedRig, published_plants
from tests.support.servers import RedisServer, Server

PLANT = published_plants()["l1011_aircraft"]
CONFIG = PLANT.config(model={"kind": "state"}, stop={})
SECONDS = 5


def advance(session, rig, ticks):
    """Run on in blocks, with no inputs left queued."""
    while ticks:
        size = min(ticks, 2000)
        rig.apply(u := session.block([], [], next=size), session.start)
        session.block(rig.measure(size), u, next=0)
        ticks -= size


def flat_out(server, count, seconds=math.inf, most=math.inf):
    """The steps a second of each of ``count`` new rigs, which all send as soon as they are answered."""
    selector, steps = selectors.DefaultSelector(), [0] * count
    with server.client() as client:
        sessions = [client.create_session(CONFIG) for _ in range(count)]
    links = [_Connection(server.http, f"/v1/sessions/{session.id}/stream") for session in sessions]
    rigs = [SimulatedRig(PLANT, seed) for seed in range(count)]

    def send(number):
        links[number].send(to_json({"seq": steps[number], "y": rigs[number].measure()}))

    began = time.perf_counter()
    for number, link in enumerate(links):
        selector.register(link.socket, selectors.EVENT_READ, number)
        send(number)
    while (elapsed := time.perf_counter() - began) < seconds and max(steps) < most:
        for key, _ in selector.select(1):
            for reply in links[key.data].receive(0):
                rigs[key.data].apply(orjson.loads(reply)["u"])
                steps[key.data] += 1
                send(key.data)
    for link in links:
        link.close()
    return np.array(steps) / elapsed


def many_rigs(name, server):
    """A young run has its reviews close together, so one rig is also timed over as few ticks as the many."""
    one = flat_out(server, 1, SECONDS).sum()
    many = flat_out(server, 100, 2 * SECONDS)
    time.sleep(2)  # For the reviews that are still under way.
    young = np.median([flat_out(server, 1, most=2 * SECONDS * many.mean()) for _ in range(5)])
    return [name, one, young, many.sum(), many.sum() / one, many.sum() / young, many.min() / many.mean()]


def long_session(name, server):
    client = server.client()
    session, blocks, rig = client.create_session(CONFIG), FastBlockRig(PLANT, 10**6), SimulatedRig(PLANT)

    def step():
        y = rig.measure()
        seconds, u = timed(lambda: session.step(y), 1)
        rig.apply(u)
        return seconds

    def resume():
        for _ in range(1000):
            step()
        server.kill()
        starting = timed(server.start, 1)[0]
        session.close()
        stepping = step()
        return starting + stepping, stepping

    for size in (10**4, 10**6):
        if "--full" not in sys.argv:
            blocks.x, blocks.tick = rig.x, session.next_seq
            advance(session, blocks, size - 2000 - session.next_seq)
            rig.x = blocks.x
        stepping = np.median([step() for _ in range(size - session.next_seq)][-2000:])
        polling = timed(lambda: session.status(fresh=False), 20)[0]
        judging = min(step() and timed(session.status, 1)[0] for _ in range(3))
        memory = psutil.Process(server.pid).memory_info().rss / 1e6
        export = timed(lambda: sum(map(len, session.csv())), 1)[0]
        resuming, first = np.median([resume() for _ in range(5)], axis=0)
        yield [
            name,
            f"{size:,}",
            1e6 * stepping,
            1e3 * polling,
            1e3 * judging,
            memory,
            resuming,
            1e3 * first,
            export,
        ]


def main():
    crowd, long = [], []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stores = {"SQLite": {"workers": 0}}
        if RedisServer.installed:
            stores["Redis"] = {"redis": stack.enter_context(RedisServer(folder / "redis")).url}
        for name, options in stores.items():
            with Server(folder / name, **options) as server:
                long += long_session(name, server)
                crowd.append(many_rigs(name, server))
    table(
        "Steps a second",
        ["Store", "1 rig", "1 rig, as young", "100 rigs", "100 / 1", "100 / young", "Slowest / mean"],
        crowd,
    )
    columns = ["Step, us", "Polled status, ms", "Fresh status, ms", "Server, MB"]
    columns += ["Restart to first reply, s", "Of it, that step, ms", "CSV, s"]
    table("One long session", ["Store", "Samples", *columns], long)


if __name__ == "__main__":
    main()
