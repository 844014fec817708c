"""Write a small store for each back end, which every later release must open.

Run ``python -m tests.service.stores.make`` once for each new store format. It never replaces an archive.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from excite_service.store.base import STORE_FORMAT
from tests.support.rigs import BlockRig, RecordingRig, lag_config
from tests.support.servers import RedisServer, Server, Worker, wait_until


def fill(client):
    """Store one of everything, and return what a reader must find."""
    stepped, rig = client.create_session(lag_config(0.5, name="Steps, \u00b5 and a gap")), RecordingRig()
    rig.drive(stepped, 150)
    for _ in range(3):
        rig.apply(rig.us[-1])
    rig.apply(stepped.step([np.nan], applied=rig.us[-1], seq=153))
    stepped = client.session(stepped.id, take_over=True)
    rig.drive(stepped, 50)
    last = {"seq": stepped.next_seq - 1, "y": rig.ys[-1].tolist(), "writer": stepped._writer}

    outputs = [{"name": "y0", "unit": "m", "min": -2, "max": 2}]
    config = lag_config(name="Blocks", model={"kind": "io"}, outputs=outputs, stop={"max_samples": 400})
    blocks, block_rig = client.create_session(config), BlockRig()
    blocks.run_blocks(block_rig.measure, block_rig.apply, 50, paced=False)
    unused = client.create_session(lag_config(name="Stopped unused"))
    unused.stop("not needed")

    log = blocks.samples()
    dataset = client.upload(log.u, log.y, dt=0.01, name="A dataset")
    job = client.submit("state_ls", dataset=dataset)
    job.wait(progress=False)

    def get(path):
        return client.transport.request("GET", f"/v1/{path}")

    return {
        "sessions": [
            {"status": get(f"sessions/{each.id}"), "samples": get(f"sessions/{each.id}/samples")}
            for each in (stepped, blocks, unused)
        ],
        "last_step": last,
        "dataset": get(f"datasets/{dataset.id}"),
        "job": get(f"jobs/{job.id}"),
    }


def make(backend, folder):
    with contextlib.ExitStack() as stack:
        if backend == "redis":
            redis = stack.enter_context(RedisServer(folder / "redis"))
            stack.enter_context(Worker(folder / "worker", redis.url))
            server, kept = Server(folder / "server", redis=redis.url), "redis/appendonlydir"
        else:
            server, kept = Server(folder / "server"), "server/data"
        with server, server.client() as client:
            (folder / "expected.json").write_text(json.dumps(fill(client)))
        if backend == "redis":
            redis.connect().bgrewriteaof()
            wait_until(lambda: "Background AOF rewrite finished" in redis.output())
    with tarfile.open(Path(__file__).with_name(f"v{STORE_FORMAT}-{backend}.tar.gz"), "x:gz") as archive:
        for name in ("expected.json", kept):
            archive.add(folder / name, name)


if __name__ == "__main__":
    for backend in ("sqlite", "redis"):
        with tempfile.TemporaryDirectory() as folder:
            make(backend, Path(folder))
