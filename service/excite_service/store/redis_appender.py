"""The connection to Redis that steps use."""

from __future__ import annotations

import asyncio
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

TIMEOUT = 10.0

_Call = tuple[tuple[Any, ...], asyncio.Future[Any]]


class Appender:
    """Sends the commands of all waiting rigs in one write, so that Redis syncs its disk once for them all."""

    def __init__(self, url: str) -> None:
        pool = redis.asyncio.ConnectionPool.from_url(
            url, retry=Retry(NoBackoff(), 0), socket_timeout=None, socket_connect_timeout=TIMEOUT, protocol=2
        )
        self._connection = pool.make_connection()
        self._waiting: list[_Call] = []
        self._sender: asyncio.Task[None] | None = None

    def call(self, *command: Any) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((command, answer))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_waiting())
        return answer

    async def _send_waiting(self) -> None:
        while self._waiting:
            calls, self._waiting = self._waiting, []
            try:
                async with asyncio.timeout(TIMEOUT):
                    await self._exchange_twice(calls)
            except Exception as error:
                await self._connection.disconnect(nowait=True)
                for _, answer in calls:
                    if not answer.done():
                        answer.set_exception(error)

    async def _exchange_twice(self, calls: list[_Call]) -> None:
        """Redis may have hung up since the last step. An append names its place, so a repeat adds nothing."""
        try:
            await self._exchange(calls)
        except redis.ConnectionError:
            await self._connection.disconnect(nowait=True)
            await self._exchange([call for call in calls if not call[1].done()])

    async def _exchange(self, calls: list[_Call]) -> None:
        connection = self._connection
        packed = b"".join(connection.pack_commands([command for command, _ in calls]))
        await connection.send_packed_command(packed, check_health=False)
        for _, answer in calls:
            try:
                result = await connection.read_response()
            except redis.ResponseError as error:
                if not answer.done():
                    answer.set_exception(error)
            else:
                if not answer.done():
                    answer.set_result(result)
