"""The states of a job, kept in the store, which is the truth about it.

    queued -> running -> done | failed         either of the first two -> cancelled
              running -> queued                its process died, or its worker was shut down

A job that has ended never changes. A running one names the ``claim`` of the run that holds it, and only that
run can report on it, so a run that was given up for dead cannot overwrite its successor.
"""

from __future__ import annotations

import threading
import time
from typing import Any

import orjson

from excite.errors import InUseError, NotFoundError
from excite.jobs import UNFINISHED, WorkerLostError
from excite_service.store import Document, Store
from excite_solvers.errors import Error

MAX_ATTEMPTS = 3

_LONGEST_SHOWN_PARAM = 200
# A job may be stored this long after the time in its id, by a slow server or one whose clock is behind.
_LATE_SECONDS = 60
_FULL_SCAN_SECONDS = 600


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._scanning = threading.Lock()
        self._settled_before = 0.0  # Every job created before this has ended.
        self._next_full_scan = 0.0

    def add(self, method: str, params: dict[str, Any], source: Document) -> Document:
        """Accept a job. Its record stays small, since it is listed and rewritten often."""
        shown = {
            key: value if len(orjson.dumps(value)) <= _LONGEST_SHOWN_PARAM else "..."
            for key, value in params.items()
        }
        job = {"method": method, "params": shown, **source, "state": "queued", "progress": 0.0, "attempts": 0}
        job |= dict.fromkeys(("started", "finished", "error", "summary", "claim", "beat"))
        return self.store.create("jobs", job, {"params": orjson.dumps(params)})

    def claim(self, id: str, claim: str) -> Document | None:
        """The job, if it was queued and now runs under ``claim``."""

        def change(job: Document) -> Document | None:
            if job["state"] != "queued":
                return None
            started = {"state": "running", "claim": claim, "started": time.time(), "beat": time.time()}
            return job | started | {"attempts": job["attempts"] + 1}

        try:
            job = self.store.update("jobs", id, change)
        except NotFoundError:
            return None
        return job if job["claim"] == claim else None

    def holds(self, job: Document) -> bool:
        """Whether the run that claimed ``job`` should go on."""
        try:
            return self.store.get("jobs", job["id"])["claim"] == job["claim"]
        except NotFoundError:
            return False

    def beat(self, job: Document, progress: float) -> None:
        self._report(job, {"progress": progress, "beat": time.time()})

    def finish(self, job: Document, summary: str) -> None:
        self._report(job, _ended("done") | {"progress": 1.0, "summary": summary})

    def fail(self, job: Document, error: Error) -> None:
        self._report(job, _ended("failed") | {"error": error.problem()})

    def hand_back(self, job: Document) -> None:
        """Queue a job again whose worker is shutting down. That run does not count."""
        self._report(job, _QUEUED | {"attempts": job["attempts"] - 1})

    def lose(self, job: Document, cause: Error | None = None) -> None:
        """Queue a job again whose process has died or has lost the store, up to the cap."""
        if job["attempts"] < MAX_ATTEMPTS:
            return self._report(job, _QUEUED)
        detail = (
            f"The job's process died in each of {MAX_ATTEMPTS} runs, most likely for lack of memory. "
            "Use fewer samples or a smaller model, or give the worker more memory."
        )
        return self.fail(job, cause or WorkerLostError(detail))

    def _report(self, job: Document, news: Document) -> None:
        try:
            self.store.update(
                "jobs", job["id"], lambda now: now | news if now["claim"] == job["claim"] else None
            )
        except NotFoundError:
            return  # Cancelled and deleted meanwhile.

    def cancel(self, id: str) -> Document:
        return self.store.update(
            "jobs", id, lambda job: job | _ended("cancelled") if job["state"] in UNFINISHED else None
        )

    def delete(self, id: str) -> None:
        if (state := self.store.get("jobs", id)["state"]) in UNFINISHED:
            raise InUseError(f"Job {id} is {state}. Cancel it first, or wait for its end.")
        self.store.delete("jobs", id)

    def unfinished(self) -> list[Document]:
        """Queued and running jobs, oldest first, without reading the whole history each time."""
        with self._scanning:
            now = time.time()
            full = time.monotonic() >= self._next_full_scan
            jobs: list[Document] = []
            page = self.store.page("jobs", None, 10)
            while True:
                jobs += [job for job in page.items if job["state"] in UNFINISHED]
                if not page.next or (not full and page.items[-1]["created"] < self._settled_before):
                    break
                page = self.store.page("jobs", page.next)
            self._settled_before = min([now - _LATE_SECONDS, *(job["created"] for job in jobs)])
            if full:
                self._next_full_scan = time.monotonic() + _FULL_SCAN_SECONDS
            return jobs[::-1]

    def uses(self, source: str, id: str) -> bool:
        """Whether an unfinished job reads this ``"dataset"`` or ``"session"``."""
        return any(job[source] == id for job in self.unfinished())


_QUEUED: Document = {"state": "queued", "claim": None, "progress": 0.0, "started": None}


def _ended(state: str) -> Document:
    return {"state": state, "claim": None, "finished": time.time()}


def public(job: Document) -> Document:
    return {key: value for key, value in job.items() if key not in ("claim", "beat")}
