"""A costly result that all who ask for it share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Those who accept an older result may together keep a core busy for this share of the time.
_WATCHERS_SHARE = 0.2


class SharedResult(Generic[T]):
    """Runs ``compute`` once at a time. It returns the log revision that it saw, and its result."""

    def __init__(self, compute: Callable[[], Coroutine[Any, Any, tuple[int, T]]], keeps_for: float) -> None:
        self._compute, self._keeps_for = compute, keeps_for
        self._running: asyncio.Task[None] | None = None
        self._latest: tuple[int, T] | None = None
        self._expires = 0.0

    def known(self, revision: int) -> T | None:
        return self._latest[1] if self._latest and self._latest[0] >= revision else None

    async def get(self, revision: int, fresh: bool = True) -> T:
        """The result as of ``revision`` or later. Unless ``fresh``, a recent one will do."""
        if not fresh and self._latest and (self._running or time.monotonic() < self._expires):
            return self._latest[1]
        while (result := self.known(revision)) is None:
            self._running = self._running or asyncio.create_task(self._refresh())
            await asyncio.shield(self._running)
            revision = revision if fresh else 0
        return result

    async def _refresh(self) -> None:
        began = time.monotonic()
        try:
            self._latest = await self._compute()
            self._expires = began + max(self._keeps_for, (time.monotonic() - began) / _WATCHERS_SHARE)
        finally:
            self._running = None
