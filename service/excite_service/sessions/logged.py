"""An experiment that is kept in step with its log, on a store that other replicas may write to as well."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Protocol, TypeVar

from excite.errors import StorageFullError
from excite.status import FINAL_STATES
from excite_service import metrics
from excite_service.sessions import recovery
from excite_service.sessions.resources import Resources
from excite_service.store import StaleError
from excite_solvers.config import SessionConfig
from excite_solvers.errors import Error
from excite_solvers.online.experiment import Experiment

# A snapshot follows this many ticks, or this long a time, whichever is sooner. That bounds a resume.
_SNAPSHOT_TICKS, _SNAPSHOT_SECONDS = 5000, 30.0
# A longer stretch of log is replayed in another process.
_LONGEST_REPLAY = 50_000
_MOST_CONFLICTS = 20


class Change(Protocol):
    @property
    def entry(self) -> bytes | None: ...


C = TypeVar("C", bound=Change)


class LoggedExperiment:
    """The experiment runs ahead of its log only while the lock is held.

    If an append fails, or may have, the experiment is dropped, and the next call rebuilds it from the log.
    """

    def __init__(self, resources: Resources, id: str, config: SessionConfig, state: str) -> None:
        self._resources, self._store, self._id, self._config = resources, resources.store, id, config
        self.revision = 0
        self.state = state
        self._experiment: Experiment | None = None
        self._lock = asyncio.Lock()
        self._written = 0  # The revision after our own last append.
        self._snapshot_revision = self._snapshot_samples = 0
        self._snapshot_time = time.monotonic()
        self._snapshotting: asyncio.Task[None] | None = None

    @property
    def ended(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def peek(self) -> Experiment | None:
        """The experiment, if it is in memory and nobody is changing it."""
        return None if self._lock.locked() else self._experiment

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[Experiment]:
        """The experiment, with steps held off. Call ``load`` first to see other replicas' work."""
        async with self._lock:
            yield self._experiment or await self._catch_up()

    async def load(self) -> None:
        """Bring ``revision`` and ``state`` up to date. A shared store is asked while our rig steps on."""
        async with self._lock:
            if self._experiment is None:
                await self._catch_up()
                return
        if self._store.shared and await asyncio.to_thread(self._store.log_length, self._id) > self.revision:
            async with self._lock:
                await self._catch_up()

    async def write(self, act: Callable[[Experiment], C], seq: int | None = None, slow: bool = False) -> C:
        """Let ``act`` change the experiment, and append its entry. A ``slow`` one runs on a thread."""
        # Another replica may have moved on. An append finds that out; any other outcome must be checked.
        checked, conflicts = not self._store.shared, 0
        while True:
            async with self._lock:
                experiment = self._experiment
                if experiment is None or (not checked and seq != experiment.next_seq):
                    experiment, checked = await self._catch_up(), True
                review = None if seq is None else experiment.awaited(seq)
                if review is None or review.done():
                    try:
                        change = await self._apply(experiment, act, slow)
                        if checked or change.entry is not None:
                            return change
                    except StaleError:
                        if (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                            raise
                    except Error:
                        if checked or self._experiment is None:
                            raise
                    await self._catch_up()
                    checked = True
                    continue
            # Without the lock, so that a stop need not wait too. If it fails, the step will say so.
            with contextlib.suppress(Exception):
                await asyncio.shield(asyncio.wrap_future(review))
            checked = not self._store.shared

    async def _apply(self, experiment: Experiment, act: Callable[[Experiment], C], slow: bool) -> C:
        before = experiment.samples
        self._experiment = None  # It stays so if anything but a refusal interrupts us.
        try:
            if slow:
                change = await asyncio.wrap_future(self._resources.planners.submit(act, experiment))
            else:
                change = act(experiment)
        except Error as error:
            if error.status < 500:
                self._experiment = experiment
            raise
        if change.entry is not None:
            await self._store.append(self._id, self.revision, change.entry)
            self.revision = self._written = self.revision + 1
            metrics.SAMPLES.inc(experiment.samples - before)
            if experiment.samples - self._snapshot_samples >= _SNAPSHOT_TICKS:
                self._begin_snapshot()
        self._experiment, self.state = experiment, experiment.state
        return change

    async def _catch_up(self) -> Experiment:
        """The experiment as of the log's end. The caller holds the lock."""
        end = await asyncio.to_thread(self._store.log_length, self._id)
        experiment, start = self._experiment, self.revision
        if experiment is None or start != end:
            self._experiment = None
            if experiment is None or not 0 <= end - start <= _SNAPSHOT_TICKS:
                experiment, start = await self._restore(end)
            end = max(start, end)
            await asyncio.to_thread(recovery.replay, self._store, self._id, experiment, start, end)
            self._experiment, self.revision, self.state = experiment, end, experiment.state
        return experiment

    async def _restore(self, end: int) -> tuple[Experiment, int]:
        shared, store, id = self._resources, self._store, self._id
        arguments = (store, id, self._config, shared.reviewers)
        experiment, revision = await asyncio.to_thread(recovery.restore, *arguments)
        samples = (await asyncio.to_thread(store.get, "sessions", id))["samples"] if end > revision else 0
        if max(end - revision, samples - experiment.samples) > _LONGEST_REPLAY:
            rebuilt = await shared.elsewhere(recovery.rebuild_snapshot, shared.settings, id, self._config)
            with contextlib.suppress(StorageFullError):
                await asyncio.to_thread(recovery.save_snapshot, store, id, *rebuilt)
            experiment, revision = await asyncio.to_thread(recovery.restore, *arguments)
        self._snapshot_revision, self._snapshot_samples = revision, experiment.samples
        if not store.shared:  # Nobody else will ever snapshot what we are about to replay.
            self._written = end
        return experiment, revision

    async def snapshot(self, only_if_due: bool = False) -> None:
        """Save what this server has added since the last snapshot, if the store takes it."""
        if self._snapshotting:
            await asyncio.shield(self._snapshotting)
        due = not only_if_due or time.monotonic() - self._snapshot_time > _SNAPSHOT_SECONDS
        if due and self._written > self._snapshot_revision:
            await asyncio.shield(self._begin_snapshot())

    def _begin_snapshot(self) -> asyncio.Task[None]:
        self._snapshotting = self._snapshotting or asyncio.create_task(self._take_snapshot())
        return self._snapshotting

    async def _take_snapshot(self) -> None:
        try:
            async with self._lock:
                if self._experiment is None:
                    return
                revision, state = self.revision, self._experiment.snapshot()
                self._snapshot_samples, self._snapshot_time = self._experiment.samples, time.monotonic()
            with contextlib.suppress(Error):  # It is only a cache.
                await asyncio.to_thread(recovery.save_snapshot, self._store, self._id, revision, state)
                self._snapshot_revision = revision
        finally:
            self._snapshotting = None

    async def delete(self, check: Callable[[], None]) -> None:
        """Remove the session from the store, unless ``check``, called on its latest state, raises."""
        async with self._lock:
            await self._catch_up()
            check()
            self._experiment = None
            await asyncio.to_thread(self._store.delete, "sessions", self._id)
