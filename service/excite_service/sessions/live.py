"""One session in a server's memory: its experiment, kept in step with its log."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from excite.errors import InUseError, StorageFullError
from excite.status import FINAL_STATES, Status, no_model, standing, status_of
from excite_service import metrics
from excite_service.sessions import exports, recovery
from excite_service.sessions.messages import Block, Step
from excite_service.sessions.shared_result import SharedResult
from excite_service.settings import Settings
from excite_service.store import Document, StaleError, Store
from excite_solvers.config import SessionConfig
from excite_solvers.errors import Error
from excite_solvers.online.experiment import Experiment, Reply
from excite_solvers.results.session import Report

T = TypeVar("T")

# What a session's record repeats of its status, so that a list needs no experiment.
SUMMARY_FIELDS = ("state", "reason", "samples", "next_seq", "verdict", "accuracy")

_SNAPSHOT_TICKS = 2000
# A longer stretch of log is replayed in another process.
_LONGEST_REPLAY = 50_000
# A larger block is planned on a thread, so that other rigs' steps go on meanwhile.
_INLINE_TICKS = 16
# A rig that has been silent for this long has paused, perhaps to ask for its status.
_PAUSE_SECONDS = 0.02
_GONE_SECONDS = 10.0


@dataclass(frozen=True)
class Resources:
    """What the sessions of one server share."""

    settings: Settings
    store: Store
    reviewers: Executor
    readers: Executor
    planners: Executor = field(default_factory=lambda: ThreadPoolExecutor(4, "blocks"))

    async def elsewhere(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.readers.submit(function, *arguments))


class _Reading(NamedTuple):
    report: Report
    model: bytes | None  # As JSON, which for a large rig is too slow to write beside the steps.

    @classmethod
    def of(cls, read: Callable[[], Report]) -> _Reading:
        report = read()
        model = report.model.model_dump_json().encode() if report.model else None
        return cls(report.model_copy(update={"model": None}), model)


class LiveSession:
    """The experiment runs ahead of the log only while the lock is held. If an append fails, it is dropped."""

    def __init__(self, resources: Resources, record: Document) -> None:
        self._resources, self._store = resources, resources.store
        self.id: str = record["id"]
        self.config = SessionConfig.parse(record["config"])
        self.created: float = record["created"]
        self.heard: float | None = record["heard"]
        self._used = time.time()
        self.streams = 0
        self.revision = 0
        self.state: str = record["state"]
        self._experiment: Experiment | None = None
        self._lock = asyncio.Lock()
        self._checked = 0.0
        self._summary = self._saved = {key: record[key] for key in (*SUMMARY_FIELDS, "revision", "heard")}
        self._snapshot_revision = self._snapshot_samples = self._written = 0
        self._reading = SharedResult(self._read, keeps_for=2.0)
        self._latest: tuple[int, SharedResult[bytes]] | None = None
        self._conclusion: asyncio.Task[None] | None = None

    @property
    def ended(self) -> bool:
        return self.state in FINAL_STATES

    async def exchange(self, message: Step | Block) -> Reply:
        """Answer a rig. The sample and its reply are stored before this returns."""
        began = time.perf_counter()
        reply = await self._write(
            message.seq, lambda experiment: _answer(experiment, message), _is_large(message)
        )
        self.heard = time.time()
        (metrics.STEP_SECONDS if reply.start is None else metrics.BLOCK_SECONDS).observe(
            time.perf_counter() - began
        )
        return reply

    async def stop(self, reason: str) -> None:
        await self._write(None, lambda experiment: _Entry(experiment.stop(reason)))

    async def take_over(self, writer: str | None) -> None:
        await self._write(None, lambda experiment: _Entry(experiment.take_over(writer)))

    async def _write(self, seq: int | None, act: Callable[[Experiment], Any], large: bool = False) -> Any:
        """Let ``act`` change the experiment, and append the entry that it returns."""
        # Another replica may have moved on. The store tells us when we append; any other outcome is checked.
        checked = not self._store.shared
        conflicts = 0
        while True:
            async with self._lock:
                experiment = self._experiment
                if experiment is None or (not checked and seq != experiment.next_seq):
                    experiment, checked = await self._catch_up(), True
                review = None if seq is None else experiment.awaited(seq)
                if review is None or review.done():
                    try:
                        outcome = await self._apply(experiment, act, large)
                        if checked or outcome.entry is not None:
                            return outcome
                    except StaleError:
                        if (conflicts := conflicts + 1) > 20:
                            raise
                    except Error:
                        if checked or self._experiment is None:
                            raise
                    await self._catch_up()
                    checked = True
                    continue
            await asyncio.wait([asyncio.wrap_future(review)])  # Unlocked, so that a stop need not wait.
            checked = not self._store.shared

    async def _apply(self, experiment: Experiment, act: Callable[[Experiment], Any], large: bool) -> Any:
        before = experiment.samples
        self._experiment = None  # It stays so if anything but a refusal interrupts us.
        try:
            if large:
                outcome = await asyncio.wrap_future(self._resources.planners.submit(act, experiment))
            else:
                outcome = act(experiment)
        except Error as error:
            if error.status < 500:
                self._experiment = experiment
            raise
        if outcome.entry is not None:
            await self._store.append(self.id, self.revision, outcome.entry)
            self.revision = self._written = self.revision + 1
            metrics.SAMPLES.inc(experiment.samples - before)
        self._experiment, self.state = experiment, experiment.state
        if self.state in FINAL_STATES and outcome.entry is not None:
            self._conclusion = asyncio.create_task(self._conclude())
        return outcome

    def tidy(self) -> None:
        """Prepare for the next step, once this one's reply has gone out."""
        if self._experiment is not None and not self._lock.locked():
            self._experiment.tidy()

    async def _catch_up(self) -> Experiment:
        store, id, checked = self._store, self.id, time.time()
        end = await asyncio.to_thread(store.log_length, id)
        experiment, start = self._experiment, self.revision
        if experiment is None or start != end:
            self._experiment = None
            if experiment is None or not 0 <= end - start <= _SNAPSHOT_TICKS:
                experiment, start = await self._restore(end)
            end = max(start, end)
            await asyncio.to_thread(recovery.replay, store, id, experiment, start, end)
            if store.shared and end > self.revision:
                record = await asyncio.to_thread(store.get, "sessions", id)
                self.heard = max(self.heard or 0, record["heard"] or 0, self._checked) or None
            self._experiment, self.revision, self.state = experiment, end, experiment.state
        self._checked = checked
        return experiment

    async def _restore(self, end: int) -> tuple[Experiment, int]:
        shared = self._resources
        arguments = (self._store, self.id, self.config, shared.reviewers)
        experiment, revision = await asyncio.to_thread(recovery.restore, *arguments)
        if max(end - revision, self._saved["samples"] - experiment.samples) > _LONGEST_REPLAY:
            rebuilt = await shared.elsewhere(recovery.rebuild_snapshot, shared.settings, self.id, self.config)
            with contextlib.suppress(StorageFullError):
                await asyncio.to_thread(recovery.save_snapshot, self._store, self.id, *rebuilt)
            experiment, revision = await asyncio.to_thread(recovery.restore, *arguments)
        self._snapshot_revision, self._snapshot_samples = revision, experiment.samples
        return experiment, revision

    async def load(self) -> None:
        """Bring ``revision`` and ``state`` up to date. A shared store is asked while our rig steps on."""
        async with self._lock:
            await self._loaded()
        if self._store.shared and await asyncio.to_thread(self._store.log_length, self.id) > self.revision:
            async with self._lock:
                await self._catch_up()

    async def _loaded(self) -> Experiment:
        """The caller holds the lock."""
        return self._experiment or await self._catch_up()

    async def _read(self) -> tuple[int, _Reading]:
        async with self._lock:
            read, revision = (await self._loaded()).reading(), self.revision
        return revision, await self._resources.elsewhere(_Reading.of, read)

    def _known_report(self) -> Report | None:
        reading = self._reading.known(self.revision)
        return reading.report if reading else None

    async def model_json(self, fresh: bool) -> bytes:
        await self.load()
        report, model = await self._reading.get(self.revision, fresh or self.ended)
        if model is None:
            raise no_model(report)
        return model

    async def status(self, fresh: bool | None) -> Status:
        """If ``fresh`` is None, the verdict waits for a fit of all data unless the rig is streaming."""
        await self.load()
        report = None
        if fresh or (fresh is None and (self.ended or await self._has_paused())):
            report = (await self._reading.get(self.revision)).report if self.revision else None
        elif self.ended and self._conclusion is None:
            self._conclusion = asyncio.create_task(self._conclude())
        async with self._lock:
            fields = standing(await self._loaded(), report or self._known_report())
        if report is None:
            fields |= {key: self.summary()[key] for key in ("verdict", "accuracy")}
        return status_of(self.id, self.config, self.created, self.heard, fields)

    async def _has_paused(self) -> bool:
        revision = self.revision
        for _ in range(10):
            if self.revision != revision or time.time() - (self.heard or 0) >= _PAUSE_SECONDS:
                break
            await asyncio.sleep(_PAUSE_SECONDS / 8)
        return self.revision == revision

    async def latest_samples(self, ticks: int, fresh: bool) -> bytes:
        async def read() -> tuple[int, bytes]:
            end = self.revision
            return end, await asyncio.to_thread(exports.latest, self._store, self.id, self.config, ticks, end)

        await self.load()
        if self._latest is None or self._latest[0] != ticks:
            self._latest = (ticks, SharedResult(read, keeps_for=0.5))
        return await self._latest[1].get(self.revision, fresh or self.ended)

    def summary(self) -> Document:
        """The changing part of this session's record. While a change is under way, that from before it."""
        experiment, report = self._experiment, self._known_report()
        if experiment and not self._lock.locked() and (report or self.revision != self._summary["revision"]):
            fields = standing(experiment, report)
            self._summary = {key: fields[key] for key in SUMMARY_FIELDS} | {"revision": self.revision}
        return self._summary | {"heard": self.heard}

    async def save(self, snapshot: bool = False) -> None:
        """Bring the record up to date, and the snapshot if one is due or asked for."""
        async with self._lock:
            experiment, revision = self._experiment, self.revision
            due = experiment is not None and self._written > self._snapshot_revision
            state = None
            if (
                experiment
                and due
                and (snapshot or experiment.samples - self._snapshot_samples >= _SNAPSHOT_TICKS)
            ):
                state, samples = experiment.snapshot(), experiment.samples
        summary = self.summary()
        if state is not None:
            await asyncio.to_thread(recovery.save_snapshot, self._store, self.id, revision, state)
            self._snapshot_revision, self._snapshot_samples = revision, samples
        if summary != self._saved:
            await asyncio.to_thread(self._store.update, "sessions", self.id, lambda old: newer(old, summary))
            self._saved = summary

    async def _conclude(self) -> None:
        """Keep the verdict on all data, for lists to show."""
        try:
            await asyncio.to_thread(self._store.sync)
            await self._reading.get(self.revision)
            await self.save(snapshot=True)
        except Error:
            self._conclusion = None  # The next status tries again.

    async def delete(self) -> None:
        async with self._lock:
            await self._catch_up()
            silent = time.time() - (self.heard or 0) > _GONE_SECONDS + self.config.max_missed * self.config.dt
            if self.state == "running" and self.revision:
                raise InUseError("This session is running. Stop it first.")
            if self.state == "stopping" and not silent:
                raise InUseError("This session's rig is still ramping to rest. Try again in a few seconds.")
            self._experiment = None
            await asyncio.to_thread(self._store.delete, "sessions", self.id)

    def touch(self) -> None:
        self._used = time.time()

    def idle_seconds(self) -> float:
        return 0.0 if self.streams or self._lock.locked() else time.time() - max(self._used, self.heard or 0)


def newer(record: Document, summary: Document) -> Document:
    return record | summary if summary["revision"] >= record["revision"] else record


@dataclass
class _Entry:
    entry: bytes | None


def _is_large(message: Step | Block) -> bool:
    return isinstance(message, Block) and len(message.y) + message.next > _INLINE_TICKS


def _answer(experiment: Experiment, message: Step | Block) -> Reply:
    if isinstance(message, Step):
        return experiment.step(message.seq, message.y, message.applied, message.writer)
    return experiment.block(message.seq, message.y, message.u, message.next, message.writer)
