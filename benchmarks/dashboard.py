"""What open dashboards cost a rig, and what a long session costs a dashboard.

Target: a rig's median step with 20 dashboards open is at most 1.5 times that with none.
Dashboards usually run on other computers, so only their requests are made. ``--full`` also runs 20 real tabs
here, where they compete for the processor too.
"""

import contextlib
import multiprocessing
import sys
import tempfile
import threading
import time

import numpy as np

from benchmarks.report import table, timed
from excite import NotIdentifiableError
from excite.transport import Transport
from excite_solvers.plants import SimulatedRig, published_plants
from tests.dashboard.browser import CHROMIUM, chromium
from tests.support.servers import Server

DASHBOARDS, STEPS, TICK_S = 20, 400, 0.005
# What a session's page asks for, and the seconds that it pauses in between.
POLLS = {"?fresh=false": 1, "/samples?last=200&fresh=false": 1, "/model?fresh=false": 2}


def poll(url, path, pause, offset, watching):
    http = Transport(url, "")
    time.sleep(offset)
    while True:
        if watching.value:
            with contextlib.suppress(NotIdentifiableError):
                b"".join(http.download(path))
        time.sleep(pause)


def poll_as_dashboards(url, id, ready, watching):
    for page in range(DASHBOARDS):
        for read, pause in POLLS.items():
            arguments = (url, f"/v1/sessions/{id}{read}", pause, pause * page / DASHBOARDS, watching)
            threading.Thread(target=poll, args=arguments).start()
    ready.set()
    threading.Event().wait()


@contextlib.contextmanager
def requests_only(url, id):
    """Yields a function that opens or closes the dashboards."""
    processes = multiprocessing.get_context("spawn")
    ready, watching = processes.Event(), processes.RawValue("b")
    process = processes.Process(target=poll_as_dashboards, args=(url, id, ready, watching))
    process.start()
    try:
        ready.wait()
        yield lambda opened: setattr(watching, "value", opened)
    finally:
        process.kill()


@contextlib.contextmanager
def real_tabs(url, id):
    def switch(opened):
        for tab in tabs:
            tab.goto(f"{url}/#/sessions/{id}" if opened else "about:blank", timeout=120_000)
            tab.wait_for_selector("canvas" if opened else "html", state="attached", timeout=120_000)

    with chromium() as browser:
        context = browser.new_context()
        tabs = [context.new_page() for _ in range(DASHBOARDS)]
        yield switch


def step_times(session, rig):
    times = []
    for _ in range(STEPS):
        y = rig.measure()
        start = time.perf_counter()
        u = session.step(y)
        times.append(time.perf_counter() - start)
        rig.apply(u)
        time.sleep(TICK_S)
    return times


def watched_rig(server, client, plant):
    rows = []
    for name, watchers, rounds in [("their requests", requests_only, 6), ("Chromium tabs", real_tabs, 2)]:
        if watchers is real_tabs and not (CHROMIUM and "--full" in sys.argv):
            print("Skipping the real tabs, which need --full and Chromium.")
            continue
        session, rig = client.create_session(plant.config(stop={})), SimulatedRig(plant)
        alone, watched = [], []
        with watchers(server.url, session.id) as switch:
            step_times(session, rig)
            # In turns, so that both meet the same machine.
            for opened in [True, False] * rounds:
                switch(opened)
                (watched if opened else alone).extend(step_times(session, rig))
        (none, none_99), (some, some_99) = (1e6 * np.percentile(each, [50, 99]) for each in (alone, watched))
        rows.append([name, none, some, some / none, none_99, some_99])
    header = ["As", "None, median us", "Open, median us", "Ratio", "None, p99 us", "Open, p99 us"]
    table(f"A rig's step with {DASHBOARDS} dashboards open", header, rows)


def long_session(server, client, plant):
    from scipy.signal import lfilter

    rng, columns = np.random.default_rng(0), []
    for samples in (1000, 1_000_000):
        session = client.create_session(plant.config(stop={}, planner={"kind": "prbs"}))
        u = rng.choice([-1.0, 1.0], (samples, 1))
        y = lfilter([0, 0.1], [1, -0.9], u, axis=0) + rng.normal(0, 0.01, u.shape)
        for start in range(0, samples, 1000):
            session.block(y[start : start + 1000], u[start : start + 1000], next=1)
        paths = [f"/v1/sessions/{session.id}{read}" for read in POLLS]
        first = [timed(lambda path=path: server.http.request("GET", path), 1)[0] for path in paths]
        later = [timed(lambda path=path: server.http.request("GET", path), 20)[0] for path in paths]
        columns += [1e3 * np.array(first), 1e3 * np.array(later)]
    header = ["Read", "10^3 samples: first, ms", "later, ms", "10^6 samples: first, ms", "later, ms"]
    table("A page's reads", header, zip(["status", "signals", "model"], *columns, strict=True))


def main():
    plant = published_plants()["flexible_shaft"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, workers=0) as server,
        server.client() as client,
    ):
        watched_rig(server, client, plant)
        long_session(server, client, plant)


if __name__ == "__main__":
    main()
