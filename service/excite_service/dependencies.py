"""What a route can ask for by annotating a parameter."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Query, Request

from excite_service.settings import Settings
from excite_service.store import Store


async def _store(request: Request) -> Store:
    return request.app.state.store


async def _settings(request: Request) -> Settings:
    return request.app.state.settings


TheStore = Annotated[Store, Depends(_store)]
TheSettings = Annotated[Settings, Depends(_settings)]
Cursor = Annotated[str | None, Query(max_length=40, description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items that a page may hold.")]
