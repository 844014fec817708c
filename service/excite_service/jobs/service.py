"""The server's side of jobs. Nothing here parses data or imports a method: that would hold up the rigs."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated, Any

import orjson
from fastapi import Depends, FastAPI, Request

from excite.errors import UnavailableError
from excite.files import UnreadableFileError
from excite.jobs import UNFINISHED, UPLOAD_SECONDS
from excite_service.jobs.child import Child, ChildDied, TimeIsUp
from excite_service.jobs.ledger import Ledger
from excite_service.jobs.messages import Submission
from excite_service.jobs.queue import QUEUE_ERRORS
from excite_service.jobs.spool import Spool
from excite_service.jobs.workers import Workers
from excite_service.settings import Settings
from excite_service.store import Document, Store
from excite_solvers.errors import Error, TooLargeError
from excite_solvers.registry import Shape

MAX_QUEUED = 1000
_CATALOG_SECONDS = 300
# After an upload of this size the reader is replaced, which gives its memory back.
_LARGE_UPLOAD_BYTES = 2**24


class QueueFullError(Error):
    code = "queue_full"
    status = 429


class _Helper:
    """A child that requests take turns at. Those that wait hold no thread."""

    def __init__(self, settings: Settings) -> None:
        self.child, self._turn = Child(settings), asyncio.Lock()

    async def call(self, task: str, seconds: float, replace: bool = False, /, **arguments: Any) -> Any:
        def run() -> Any:
            try:
                return self.child.call(task, seconds, **arguments)
            finally:
                if replace:
                    self.child.kill()

        async def in_turn() -> Any:
            async with self._turn:
                return await asyncio.to_thread(run)

        # A request that is given up must not pass the turn on while the child is still busy.
        return await asyncio.shield(in_turn())


class Jobs:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.store, self.ledger, self.spool = store, Ledger(store), Spool(settings)
        self.workers = Workers(settings, self.ledger, 0 if store.shared else settings.workers)
        # A slow file must not keep a job from being accepted, so each has its own process.
        self._reader, self._catalog = _Helper(settings), _Helper(settings)
        self._methods = b""

    async def read(self, task: str, size: int, **arguments: Any) -> Document:
        """Have an upload of ``size`` bytes read."""
        try:
            return await self._reader.call(task, UPLOAD_SECONDS, size > _LARGE_UPLOAD_BYTES, **arguments)
        except ChildDied:
            raise UnreadableFileError(
                "Reading this upload crashed its reader. It is damaged, or too large for the server's memory."
            ) from None
        except TimeIsUp:
            raise TooLargeError(
                f"Reading this upload took over {UPLOAD_SECONDS:g} s. It is damaged, or needs to be smaller."
            ) from None

    async def _ask_catalog(self, task: str, **arguments: Any) -> Any:
        try:
            return await self._catalog.call(task, _CATALOG_SECONDS, **arguments)
        except (ChildDied, TimeIsUp):
            raise UnavailableError("The methods could not be loaded just now. Try again.") from None

    async def methods(self) -> bytes:
        """The page of methods, as JSON."""
        if not self._methods:
            self._methods = orjson.dumps({"items": await self._ask_catalog("methods"), "next": None})
        return self._methods

    async def submit(self, submission: Submission, shape: Shape, source_name: str) -> Document:
        """Refuse a job that cannot run, or accept it for good."""
        await self._ask_catalog(
            "check", method=submission.method, shape=list(shape), params=submission.params
        )
        source = {"dataset": submission.dataset or None, "session": submission.session or None}
        return await asyncio.to_thread(self._accept, submission, source | {"source_name": source_name})

    def _accept(self, submission: Submission, source: Document) -> Document:
        self.store.check_room()
        with contextlib.suppress(*QUEUE_ERRORS):
            # Cancelled jobs leave their messages behind, so the queue's length is only an upper bound.
            if len(self.workers.queue) >= MAX_QUEUED and len(self.ledger.unfinished()) >= MAX_QUEUED:
                raise QueueFullError(f"{MAX_QUEUED:,} jobs are waiting. Cancel some, or add workers.")
        job = self.ledger.add(submission.method, submission.params, source)
        with contextlib.suppress(*QUEUE_ERRORS):  # The job is stored, so the sweep will queue it.
            self.workers.queue.put(job["id"])
        return job

    async def uses_session(self, id: str) -> bool:
        return await asyncio.to_thread(self.ledger.uses, "session", id)

    async def counts(self) -> dict[str, int]:
        """How many jobs are queued, and how many running."""
        found = Counter(job["state"] for job in await asyncio.to_thread(self.ledger.unfinished))
        return {state: found[state] for state in UNFINISHED}

    def close(self) -> None:
        self._reader.child.close()
        self._catalog.child.close()


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.jobs = jobs = Jobs(app.state.settings, app.state.store)
    with jobs.workers, contextlib.closing(jobs):
        yield


async def _jobs(request: Request) -> Jobs:
    return request.app.state.jobs


TheJobs = Annotated[Jobs, Depends(_jobs)]
