"""One session in a server's memory: what its rig and its watchers may ask of it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from excite.errors import InUseError
from excite.status import Status, no_model, standing, status_of
from excite_service import metrics
from excite_service.sessions import exports
from excite_service.sessions.logged import LoggedExperiment
from excite_service.sessions.messages import Block, Step, Stop
from excite_service.sessions.resources import Resources
from excite_service.sessions.shared_result import SharedResult
from excite_service.store import Document
from excite_solvers.config import SessionConfig
from excite_solvers.errors import Error, WriterError
from excite_solvers.online.experiment import Experiment, Reply
from excite_solvers.results.session import Report

# What a session's record repeats of its status, so that a list needs no experiment.
SUMMARY_FIELDS = ("state", "reason", "samples", "next_seq", "verdict", "accuracy")

# A larger block is planned on a thread, so that other rigs' steps go on meanwhile.
_INLINE_TICKS = 32
# A rig that has been silent for this long has paused, perhaps to ask for its status.
_PAUSE_SECONDS = 0.02
_GONE_SECONDS = 10.0


class _Event(NamedTuple):
    entry: bytes | None


class _Reading(NamedTuple):
    report: Report
    model: bytes | None  # As JSON, which for a large rig is too slow to write beside the steps.

    @classmethod
    def of(cls, read: Callable[[], Report]) -> _Reading:
        report = read()
        model = report.model.model_dump_json().encode() if report.model else None
        return cls(report.model_copy(update={"model": None}), model)


class LiveSession:
    def __init__(self, resources: Resources, record: Document) -> None:
        self._resources, self._store = resources, resources.store
        self.id: str = record["id"]
        self.config = SessionConfig.parse(record["config"])
        self.log = LoggedExperiment(resources, self.id, self.config, record["state"])
        self.streams = 0
        self._created: float = record["created"]
        self._heard: float | None = record["heard"]
        self._used = time.time()
        self._summary = self._saved = {key: record[key] for key in (*SUMMARY_FIELDS, "revision", "heard")}
        self._saving = asyncio.Lock()
        self._reading = SharedResult(self._read, keeps_for=2.0)
        self._latest: tuple[int, SharedResult[bytes]] | None = None
        self._conclusion: asyncio.Task[None] | None = None

    async def exchange(self, message: Step | Block) -> Reply:
        """Answer a rig. The sample and its reply are stored before this returns."""
        began = time.perf_counter()
        slow = isinstance(message, Block) and len(message.y) + message.next > _INLINE_TICKS
        reply = await self.log.write(partial(_answer, message), message.seq, slow)
        self._heard = time.time()
        if reply.state != "running":
            self._conclude_once_ended()
        timer = metrics.STEP_SECONDS if reply.start is None else metrics.BLOCK_SECONDS
        timer.observe(time.perf_counter() - began)
        return reply

    def tidy(self) -> None:
        """Prepare for the next step, once this one's reply has gone out."""
        if experiment := self.log.peek():
            experiment.tidy()

    async def stop(self, message: Stop) -> None:
        def act(experiment: Experiment) -> _Event:
            if message.abandoned and experiment.samples and message.writer != experiment.writer:
                raise WriterError("Only its writer knows that a rig is at rest. Stop it without abandoned.")
            return _Event(experiment.stop(message.reason, message.abandoned))

        await self.log.write(act)
        self._conclude_once_ended()

    async def take_over(self, writer: str | None) -> None:
        await self.log.write(lambda experiment: _Event(experiment.take_over(writer)))

    async def _read(self) -> tuple[int, _Reading]:
        async with self.log.held() as experiment:
            read, revision = experiment.reading(), self.log.revision
        return revision, await self._resources.elsewhere(_Reading.of, read)

    def _known_report(self) -> Report | None:
        reading = self._reading.known(self.log.revision)
        return reading.report if reading else None

    async def model_json(self, fresh: bool) -> bytes:
        await self.log.load()
        report, model = await self._reading.get(self.log.revision, fresh or self.log.ended)
        if model is None:
            raise no_model(report)
        return model

    async def status(self, fresh: bool | None) -> Status:
        """If ``fresh`` is None, the verdict waits for a fit of all data unless the rig is streaming."""
        await self._load_with_heard()
        self._conclude_once_ended()
        report = None
        if self.log.revision and (self.log.ended or await self._has_paused() if fresh is None else fresh):
            report = (await self._reading.get(self.log.revision)).report
        async with self.log.held() as experiment:
            fields = standing(experiment, report or self._known_report())
        if report is None:  # The record may hold a verdict on all data, from before a restart.
            summary = self.summary()
            fields |= {"verdict": summary["verdict"], "accuracy": summary["accuracy"]}
        return status_of(self.id, self.config, self._created, self._heard, fields)

    async def _load_with_heard(self) -> None:
        await self.log.load()
        if self._store.shared:  # The rig may be speaking to another replica.
            record = await asyncio.to_thread(self._store.get, "sessions", self.id)
            self._heard = max(self._heard or 0, record["heard"] or 0) or None

    async def _has_paused(self) -> bool:
        revision = self.log.revision
        for _ in range(10):
            if self.log.revision != revision or time.time() - (self._heard or 0) >= _PAUSE_SECONDS:
                break
            await asyncio.sleep(_PAUSE_SECONDS / 8)
        return self.log.revision == revision

    async def latest_samples(self, ticks: int, fresh: bool) -> bytes:
        async def read() -> tuple[int, bytes]:
            end = self.log.revision
            return end, await asyncio.to_thread(exports.latest, self._store, self.id, self.config, ticks, end)

        await self.log.load()
        if self._latest is None or self._latest[0] != ticks:
            self._latest = (ticks, SharedResult(read, keeps_for=0.5))
        return await self._latest[1].get(self.log.revision, fresh or self.log.ended)

    def summary(self) -> Document:
        """The changing part of this session's record. While a change is under way, that from before it."""
        experiment, report = self.log.peek(), self._known_report()
        if experiment and (report or self.log.revision != self._summary["revision"]):
            fields = standing(experiment, report)
            self._summary = {key: fields[key] for key in SUMMARY_FIELDS} | {"revision": self.log.revision}
        return self._summary | {"heard": self._heard}

    async def save(self, leaving: bool = False) -> None:
        """Bring the record up to date; and the snapshot, if one is due or the session is leaving memory."""
        async with self._saving:
            if self.log.busy:
                await self.log.load()  # To get a turn between the steps of a rig that leaves no pause.
            if (summary := self.summary()) != self._saved:
                await asyncio.to_thread(self._store.update, "sessions", self.id, partial(newer, summary))
                self._saved = summary
        await self.log.snapshot(only_if_due=not leaving)

    def _conclude_once_ended(self) -> None:
        if self.log.ended and self._conclusion is None:
            self._conclusion = asyncio.create_task(self._conclude())

    async def _conclude(self) -> None:
        """Get the run onto the disk, and keep the verdict on all its data for lists to show."""
        try:
            await asyncio.to_thread(self._store.sync)
            await self._reading.get(self.log.revision)
            await self.save(leaving=True)
        except Error:
            self._conclusion = None  # The next status tries again.

    async def delete(self) -> None:
        def check() -> None:
            silence = time.time() - (self._heard or 0) - self.config.max_missed * self.config.dt
            if self.log.state == "running" and self.log.revision:
                raise InUseError("This session is running. Stop it first.")
            if self.log.state == "stopping" and silence < _GONE_SECONDS:
                raise InUseError("This session's rig is still ramping to rest. Try again in a few seconds.")

        await self._load_with_heard()
        await self.log.delete(check)

    def touch(self) -> None:
        self._used = time.time()

    def idle_seconds(self) -> float:
        return 0.0 if self.streams or self.log.busy else time.time() - max(self._used, self._heard or 0)


def newer(summary: Document, record: Document) -> Document:
    """The record with this summary, unless it already holds a later one."""
    if summary["revision"] < record["revision"]:
        return record
    return record | summary | {"heard": max(summary["heard"] or 0, record["heard"] or 0) or None}


def _answer(message: Step | Block, experiment: Experiment) -> Reply:
    if isinstance(message, Step):
        return experiment.step(message.seq, message.y, message.applied, message.writer)
    return experiment.block(message.seq, message.y, message.u, message.next, message.writer)
