"""All sessions of one server: which are in memory, and their upkeep."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator

from excite.errors import NotFoundError, TooManySessionsError
from excite.status import FINAL_STATES, Status, seconds_since
from excite_service.sessions.live import SUMMARY_FIELDS, LiveSession, newer
from excite_service.sessions.resources import Resources
from excite_service.store import Document, Page
from excite_solvers.config import SessionConfig
from excite_solvers.errors import Error

logger = logging.getLogger(__name__)

_UPKEEP_SECONDS = 2.0
_RECOVERY_SECONDS = 2.0
# How long a session stays in memory after its last use, while it runs and once it has ended.
_KEEP_RUNNING_SECONDS, _KEEP_ENDED_SECONDS = 300.0, 15.0

_NEW_RECORD = {
    "state": "running",
    "reason": None,
    "samples": 0,
    "next_seq": 0,
    "verdict": "insufficient",
    "accuracy": None,
    "revision": 0,
    "heard": None,
}


class Hub:
    def __init__(self, resources: Resources) -> None:
        self.resources, self._store = resources, resources.store
        self._live: dict[str, LiveSession] = {}
        self._creating = 0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        recovering = asyncio.create_task(self._recover())
        upkeep = asyncio.create_task(self._keep_up())
        try:
            # A rig that comes back then finds its session ready. One long replay must not shut out the rest.
            await asyncio.wait([recovering], timeout=_RECOVERY_SECONDS)
            yield
        finally:
            recovering.cancel()
            upkeep.cancel()
            with contextlib.suppress(Error):
                for session in list(self._live.values()):
                    await session.save(leaving=True)

    async def create(self, config: SessionConfig) -> LiveSession:
        most = self.resources.settings.max_sessions
        if self._creating + self.states()["running"] >= most:
            raise TooManySessionsError(
                f"This server has {most} active sessions, the most that it may. Stop some, or raise "
                "--max-sessions. One that has been idle for five minutes no longer counts."
            )
        self._creating += 1
        try:
            await asyncio.to_thread(self._store.check_room)
            document = _NEW_RECORD | {"config": config.model_dump(mode="json")}
            return self._admit(await asyncio.to_thread(self._store.create, "sessions", document))
        finally:
            self._creating -= 1

    async def get(self, id: str) -> LiveSession:
        session = self._live.get(id) or self._admit(await asyncio.to_thread(self._store.get, "sessions", id))
        session.touch()
        return session

    def _admit(self, record: Document) -> LiveSession:
        if record["id"] not in self._live:
            self._live[record["id"]] = LiveSession(self.resources, record)
        return self._live[record["id"]]

    async def status(self, id: str, fresh: bool | None = None) -> Status:
        return await (await self.get(id)).status(fresh)

    async def delete(self, id: str) -> None:
        await (await self.get(id)).delete()
        self._live.pop(id, None)

    async def page(self, cursor: str | None, limit: int) -> Page:
        records, following = await asyncio.to_thread(self._store.page, "sessions", cursor, limit)
        return Page([self._summary(record) for record in records], following)

    def _summary(self, record: Document) -> Document:
        if session := self._live.get(record["id"]):
            record = newer(session.summary(), record)
        return {
            **{key: record[key] for key in ("id", "created", *SUMMARY_FIELDS)},
            **{key: record["config"][key] for key in ("name", "dt", "stop")},
            "idle_s": seconds_since(record["heard"]),
        }

    def states(self) -> Counter[str]:
        return Counter(session.log.state for session in self._live.values())

    async def _recover(self) -> None:
        """Load the sessions that a killed server left with a record behind their log."""

        def behind() -> list[str]:
            unfinished = (each for each in self._store.scan("sessions") if each["state"] not in FINAL_STATES)
            return [
                each["id"] for each in unfinished if self._store.log_length(each["id"]) != each["revision"]
            ]

        with contextlib.suppress(Error):
            for id in [] if self._store.shared else await asyncio.to_thread(behind):
                await self.status(id, fresh=False)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            for session in list(self._live.values()):
                try:
                    await self._look_after(session)
                except NotFoundError:
                    self._live.pop(session.id, None)
                except Error:
                    break  # The store is down or full. The rigs are told so, and this can wait.
                except Exception:
                    logger.exception("The upkeep of session %s failed.", session.id)

    async def _look_after(self, session: LiveSession) -> None:
        keep = _KEEP_ENDED_SECONDS if session.log.ended else _KEEP_RUNNING_SECONDS
        await session.save(leaving=session.idle_seconds() > keep)
        if session.idle_seconds() > keep:
            self._live.pop(session.id, None)
