"""Workers, the same inside ``excite serve`` and in ``excite worker``.

A worker is a thread that mostly sleeps: it claims a job, hands it to its child process, and watches both.
"""

from __future__ import annotations

import contextlib
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Self

from excite.errors import StorageFullError, UnavailableError
from excite.jobs import TimeLimitError
from excite_service.jobs.child import Child, ChildDied, TimeIsUp
from excite_service.jobs.ledger import Ledger
from excite_service.jobs.queue import QUEUE_ERRORS, Queue
from excite_service.settings import Settings
from excite_service.store import Document
from excite_solvers.errors import Error

logger = logging.getLogger(__name__)

# A running job whose record has not changed for this long has lost its worker.
LEASE_SECONDS = 5.0
_BEAT_SECONDS = 1.0
_PROGRESS_SECONDS = 0.4
_RETRY_SECONDS = 0.5
_WARM_UP_SECONDS = 600
_OUTAGES = (UnavailableError, StorageFullError, *QUEUE_ERRORS)


class _NotOurs(Exception):
    """The job was cancelled, or given to another worker."""


class Workers:
    """``count`` workers, which may be none, and the sweep that keeps jobs from being stranded."""

    def __init__(self, settings: Settings, ledger: Ledger, count: int) -> None:
        self._seconds, self._ledger = settings.job_seconds, ledger
        self.queue = Queue(settings, self._run)
        self._children = [Child(settings) for _ in range(count)]
        self._mine = threading.local()
        self._claims: set[str] = set()
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._sweep_often, name="sweep", daemon=True)]
        self._threads += [
            threading.Thread(target=self._work, args=(child,), name="worker", daemon=True)
            for child in self._children
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop at once, and put running jobs back in the queue."""
        self._stopping.set()
        for child in self._children:
            child.close()
            self.queue.wake()
        deadline = time.monotonic() + 3
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.queue.close()

    def _work(self, child: Child) -> None:
        self._mine.child = child
        while not self._stopping.is_set():
            try:
                if not child.alive:
                    with contextlib.suppress(ChildDied, TimeIsUp, Error):  # A job will meet it, and say so.
                        child.call("warm_up", _WARM_UP_SECONDS)
                if not self._stopping.is_set():
                    self.queue.run_next()
            except Exception as error:
                if not isinstance(error, _OUTAGES):
                    logger.exception("A worker failed, and carries on.")
                self._stopping.wait(_RETRY_SECONDS)

    def _run(self, id: str) -> None:
        """The queue's one task. If the store fails before the job is claimed, the sweep queues it again."""
        claim = secrets.token_hex(8)
        self._claims.add(claim)
        try:
            with contextlib.suppress(*_OUTAGES):
                if job := self._ledger.claim(id, claim):
                    self._see_through(job)
        finally:
            self._claims.discard(claim)

    def _see_through(self, job: Document) -> None:
        ledger = self._ledger
        try:
            summary = self._mine.child.call("solve", self._seconds, self._watcher(job), job=job)
        except _NotOurs:
            return
        except TimeIsUp:
            detail = (
                f"The job was stopped at the time limit of {self._seconds:g} s. Use fewer samples, a smaller "
                "model or a quicker method, or raise --job-seconds."
            )
            self._insist(ledger.fail, job, TimeLimitError(detail))
        except ChildDied:
            self._insist(ledger.hand_back if self._stopping.is_set() else ledger.lose, job)
            self.queue.put(job["id"])
        except UnavailableError as error:  # The child could not reach the store.
            self._insist(ledger.lose, job, error)
            self.queue.put(job["id"])
        except Error as error:
            self._insist(ledger.fail, job, error)
        else:
            self._insist(ledger.finish, job, summary)

    def _watcher(self, job: Document) -> Callable[[float], None]:
        written, shown = time.monotonic(), 0.0

        def watch(progress: float) -> None:
            nonlocal written, shown
            with contextlib.suppress(*_OUTAGES):  # The solver works on while the store is away.
                if not self._ledger.holds(job):
                    raise _NotOurs
                if time.monotonic() - written > (_BEAT_SECONDS if progress == shown else _PROGRESS_SECONDS):
                    self._ledger.beat(job, progress)
                    written, shown = time.monotonic(), progress

        return watch

    def _insist(self, write: Callable[..., None], *arguments: object) -> None:
        """Record an outcome, however long the store is away."""
        while True:
            try:
                return write(*arguments)
            except _OUTAGES:
                if self._stopping.wait(_RETRY_SECONDS):
                    raise

    def _sweep_often(self) -> None:
        shared = self._ledger.store.shared
        beats: dict[tuple[str, float], float] = {}
        while True:
            try:
                beats = self._sweep(beats, LEASE_SECONDS if shared else -math.inf)
            except Exception as error:
                if not isinstance(error, _OUTAGES):
                    logger.exception("The sweep of jobs failed, and will be tried again.")
                beats = {}  # Nobody could beat during an outage, so every lease starts afresh.
            if self._stopping.wait(1 if shared else 5):
                return

    def _sweep(self, beats: dict[tuple[str, float], float], lease: float) -> dict[tuple[str, float], float]:
        """Requeue the jobs of dead workers, and those whose message was lost.

        ``beats`` holds when each heartbeat was first seen, by this machine's clock alone.
        """
        now, seen, queued = time.monotonic(), {}, []
        for job in self._ledger.unfinished():
            if job["state"] == "queued":
                queued.append(job["id"])
            elif job["claim"] not in self._claims:
                beat = job["claim"], job["beat"]
                seen[beat] = beats.get(beat, now)
                if now - seen[beat] > lease:
                    self._ledger.lose(job)
                    queued.append(job["id"])
        waiting = self.queue.waiting() if queued else set()
        for id in queued:
            if id not in waiting:
                self.queue.put(id)
        return seen
