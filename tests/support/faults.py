"""Kill servers, workers and Redis at random moments while rigs stream and jobs run, then audit the logs."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

import excite
from tests.support.rigs import RecordingRig, lag_config
from tests.support.servers import RedisServer, Server, Worker, wait_until


class Audit(NamedTuple):
    kills: Counter
    answered: int
    wrong: int  # Answered samples that are missing from the log, are there twice, or differ.
    jobs: Counter  # By their last state.


def fault_run(folder, *, redis, kills, rigs, replicas=2, seed=0):
    with contextlib.ExitStack() as stack:
        if redis:
            store = stack.enter_context(RedisServer(folder / "redis"))
            servers = [
                stack.enter_context(Server(folder / f"api{n}", redis=store.url)) for n in range(replicas)
            ]
            worker = stack.enter_context(Worker(folder / "worker", store.url))
            victims = [victim for server in servers for victim in (server, worker, store)]
        else:
            victims = servers = [stack.enter_context(Server(folder / "server"))]
        clients = [stack.enter_context(server.client()) for server in servers]
        sessions = [clients[n % len(clients)].create_session(lag_config(seed=n)) for n in range(rigs)]
        recorders = [RecordingRig(seed=n).drive(session, 40) for n, session in enumerate(sessions)]
        over, chance, killed, jobs = threading.Event(), random.Random(seed), Counter(), []

        hurry = threading.Event()  # Flat out around each kill, so that it catches steps half done.

        def stream(session, rig):
            while not over.is_set():
                hurry.wait(0.2)
                rig.drive(session, 1)

        def every_rig_steps():
            for rig, streaming in zip(recorders, streams, strict=True):
                wait_until(partial(_has_stepped, rig, len(rig.us), streaming), 240)

        threads = stack.enter_context(ThreadPoolExecutor(rigs))
        stack.callback(over.set)
        streams = [threads.submit(stream, *pair) for pair in zip(sessions, recorders, strict=True)]
        for turn in range(kills):
            jobs.append(_submit(chance.choice(clients), chance.choice(sessions).id))
            hurry.set()
            time.sleep(chance.uniform(0.02, 0.3))
            victim = victims[turn % len(victims)]
            victim.kill()
            hurry.clear()
            victim.start()
            killed[type(victim).__name__] += 1
            every_rig_steps()
        over.set()
        for each in streams:
            each.result()

        def states():
            return Counter(clients[0].transport.request("GET", f"/v1/jobs/{id}")["state"] for id in jobs)

        wait_until(lambda: not {"queued", "running"} & set(states()), 240)
        wrong = sum(
            _wrong(clients[-1].session(s.id).samples(), r) for s, r in zip(sessions, recorders, strict=True)
        )
        return Audit(killed, sum(len(rig.us) for rig in recorders), wrong, states())


def _has_stepped(rig, before, streaming):
    if streaming.done():
        streaming.result()  # Raises what ended it.
    return len(rig.us) > before


def _submit(client, session):
    def accepted():
        with contextlib.suppress(excite.UnavailableError):
            return client.transport.request(
                "POST", "/v1/jobs", json={"method": "state_ls", "session": session}
            )

    return wait_until(accepted)["id"]


def _wrong(log, rig):
    stored = Counter(map(tuple, np.column_stack([log.seq, log.y, log.reply])))
    answered = Counter(map(tuple, np.column_stack([np.arange(len(rig.us)), rig.ys, rig.us])))
    return (stored - answered).total() + (answered - stored).total()
