"""What jobs cost a rig, and what each interface adds to a fit. ``--full`` adds a record of 10^6 rows."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import excite
from benchmarks.report import table, timed
from excite_solvers.plants import SimulatedRig, published_plants
from tests.support.servers import RedisServer, Server, Worker, run_excite, wait_until

AS_DEPLOYED = {"EXCITE_JOB_NICENESS": os.environ.get("EXCITE_JOB_NICENESS", "10")}
SIZES = [1000, 100_000] + [1_000_000] * ("--full" in sys.argv)

# Another user, in a process of their own, doing one thing over and over until their input closes.
OTHER_USER = """
import sys, threading, os, excite
url, act, subject = sys.argv[1:]
client = excite.Client(url, timeout=600)
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
print(flush=True)
while True:
    if act == "job":
        client.submit("pem", dataset=subject).wait()
    elif act == "upload":
        client.upload(subject, inputs="u", outputs="y").delete()
    else:
        for _ in client.transport.download(f"/v1/jobs/{subject}/result"):
            pass
"""


def record(rows):
    rng = np.random.default_rng(rows)
    u = rng.choice([-1.0, 1], rows)
    return u, lfilter([0, 0.1, 0.05], [1, -1.6, 0.8], u) + rng.normal(0, 0.05, rows)


def log_file(folder, rows):
    path = folder / f"{rows}.csv"
    if not path.exists():
        path.write_text("u,y\n" + "".join(map("{},{}\n".format, *(each.tolist() for each in record(rows)))))
    return path


@contextlib.contextmanager
def deployed(folder, back_end):
    with contextlib.ExitStack() as stack:
        options = {}
        if back_end == "Redis":
            options["redis"] = stack.enter_context(RedisServer(folder / "redis")).url
            stack.enter_context(Worker(folder / "worker", options["redis"], AS_DEPLOYED))
        server = stack.enter_context(Server(folder / back_end, env=AS_DEPLOYED, **options))
        yield server, stack.enter_context(server.client())


def step_times(session, rig, seconds=1.0):
    """Round trips of a rig that ticks about 500 times a second."""
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        y, start = rig.measure(), time.perf_counter()
        u = session.step(y)
        times.append(time.perf_counter() - start)
        rig.apply(u)
        time.sleep(0.002)
    return times


def interference(server, client, folder):
    plant = published_plants()["four_tanks"]
    session, rig = client.create_session(plant.config(stop={"max_samples": 10**6})), SimulatedRig(plant)
    large = client.upload(*record(100_000))
    wide = client.submit("gpca", dataset=large, modes=1, na=2, nb=2)  # Its result holds each row's residual.
    wide.wait()
    step_times(session, rig)
    for label, act, subject in [
        ("jobs run", "job", large.id),
        ("a CSV of 10^6 rows is uploaded", "upload", log_file(folder, 10**6)),
        ("a result of 2 MB is fetched", "fetch", wide.id),
    ]:
        idle = step_times(session, rig)
        command = [sys.executable, "-c", OTHER_USER, server.url, act, subject]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
            user.stdout.readline()
            busy = step_times(session, rig, 2.5)
        for job in client.jobs():
            job.cancel()
        wait_until(lambda: not list(server.data.glob("excite-upload-*")))
        time.sleep(1)
        idle += step_times(session, rig)
        (median, tail), (busy_median, busy_tail) = (1e6 * np.quantile(t, [0.5, 0.99]) for t in (idle, busy))
        yield [label, median, busy_median, busy_median / median, tail, busy_tail]
    session.stop()


def as_job(client, u, y):
    return client.submit("auto", dataset=client.upload(u, y)).wait()


def main(folder):
    fits = {"excite.fit": [], "excite fit, a new process": []}
    for rows in SIZES:
        (u, y), path = record(rows), log_file(folder, rows)
        fits["excite.fit"].append(timed(lambda u=u, y=y: excite.fit(u, y))[0])
        seconds, run = timed(lambda path=path: run_excite("fit", path, "-u", "u", "-y", "y"), 2)
        assert run.returncode == 0, run.stderr
        fits["excite fit, a new process"].append(seconds)
    steps = []
    for back_end in ["SQLite", "Redis"] if RedisServer.installed else ["SQLite"]:
        with deployed(folder, back_end) as (server, client):
            times = [timed(lambda rows=rows: as_job(client, *record(rows)))[0] for rows in SIZES]
            fits[f"Upload and job, {back_end}"] = times
            steps += [[back_end, *row] for row in interference(server, client, folder)]
    base = fits["excite.fit"]
    table(
        "auto on a second-order plant, through each interface",
        ["Interface", *(f"{rows:,} rows{unit}" for rows in SIZES for unit in (" (s)", ", over excite.fit"))],
        [
            [name, *(cell for t, b in zip(times, base, strict=True) for cell in (t, t / b))]
            for name, times in fits.items()
        ],
    )
    header = ["Store", "While, without pause,", "Idle median (us)", "Median", "Ratio", "Idle 99 %", "99 %"]
    table("A rig's step through the SDK", header, steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
