"""The Huey queue, on SQLite or Redis. A message holds only a job's id, as JSON.

A message may be lost or doubled: the sweep sends a lost one again, and only one run can claim a job.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable

import redis
from huey import Huey, RedisHuey, SqliteHuey
from huey.serializer import JSONSerializer

from excite_service.settings import Settings

# What the queue's calls raise while its storage cannot be used.
QUEUE_ERRORS = (redis.RedisError, sqlite3.Error, OSError)

_IDLE_SECONDS = 1


class Queue:
    def __init__(self, settings: Settings, run: Callable[[str], None]) -> None:
        common = {"name": "excite", "results": False, "serializer": JSONSerializer()}
        self._huey: Huey
        if settings.redis:
            pool = redis.ConnectionPool.from_url(settings.redis, socket_timeout=10, protocol=2)
            self._huey = RedisHuey(**common, connection_pool=pool, read_timeout=_IDLE_SECONDS)
        else:
            self._huey = SqliteHuey(**common, filename=str(settings.data / "queue.db"), strict_fifo=True)
        self._arrivals = threading.Semaphore(0)

        @self._huey.task(name="run_job")
        def run_job(id: str) -> None:
            run(id)

        self._run_job = run_job

    def put(self, id: str) -> None:
        self._run_job(id)
        self.wake()

    def wake(self) -> None:
        self._arrivals.release()

    def run_next(self) -> None:
        """Run the next job on this thread, or return after a short wait if there is none."""
        if task := self._huey.dequeue():
            self._huey.execute(task)
        elif not self._huey.storage.blocking:  # SQLite has one server, so a new message is announced here.
            self._arrivals.acquire(timeout=_IDLE_SECONDS)

    def __len__(self) -> int:
        return self._huey.pending_count()

    def waiting(self) -> set[str]:
        return {task.args[0] for task in self._huey.pending()}

    def close(self) -> None:
        self._huey.storage.close()
