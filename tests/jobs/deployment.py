"""A server with its worker, on either back end, that knows the method ``probe``."""

import contextlib
import os
from pathlib import Path

import numpy as np
import psutil

from tests.support.servers import RedisServer, Server, Worker, wait_until

ENV = {"PYTHONPATH": str(Path(__file__).with_name("probe"))}


class Deployment(contextlib.ExitStack):
    def __init__(self, folder, shared):
        super().__init__()
        self.redis = self.enter_context(RedisServer(folder / "redis")) if shared else None
        options = {"redis": self.redis.url} if shared else {}
        self.worker = self.enter_context(Worker(folder / "worker", self.redis.url, ENV)) if shared else None
        self.server = self.enter_context(Server(folder / "server", env=ENV, **options))
        self.host = self.worker or self.server  # The process that runs the jobs.
        self.client = self.enter_context(self.server.client())
        self.dataset = self.client.upload(np.arange(5.0), np.arange(5.0))

    def probe(self, act, folder=""):
        return self.client.submit("probe", dataset=self.dataset, act=act, folder=os.fspath(folder))


def solver_pid(folder, run=1):
    """Wait for this run of a probe to begin."""
    pids = folder / "pids"
    wait_until(lambda: pids.exists() and pids.read_text().count("\n") >= run)
    return int(pids.read_text().split()[run - 1])


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
