"""Where sessions, datasets and jobs are kept: SQLite in a folder, or Redis."""

from __future__ import annotations

import functools

from excite_service.settings import Settings
from excite_service.store.base import Document, Kind, Page, StaleError, Store

__all__ = ["Document", "Kind", "Page", "StaleError", "Store", "open_store", "process_store"]


def open_store(settings: Settings, *, serving: bool = False) -> Store:
    """The store that the settings name. Only a server, which passes ``serving``, may write to logs."""
    budget = None if settings.storage_mb is None else int(settings.storage_mb * 1e6)
    if settings.redis:
        from excite_service.store.redis import RedisStore

        return RedisStore(settings.redis, budget)
    from excite_service.store.sqlite import SqliteStore

    return SqliteStore(settings.data, budget, serving=serving, sync_every_step=settings.sync_every_step)


@functools.cache
def process_store(settings: Settings) -> Store:
    """The store of a child process, opened once."""
    return open_store(settings)
