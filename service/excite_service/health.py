"""The routes about the server itself."""

from __future__ import annotations

import asyncio
import contextlib
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from excite.status import State
from excite_service import metrics
from excite_service.dependencies import TheStore
from excite_solvers.errors import Error

router = APIRouter(tags=["server"])


@router.get("/healthz")
async def get_health(store: TheStore) -> dict[str, str]:
    """200 once steps can be answered; 503 while the store cannot be reached."""
    await asyncio.to_thread(store.used_bytes)
    return {"status": "ok"}


@router.get("/v1/access")
async def get_access(request: Request) -> dict[str, bool]:
    """Whether this request's token may change anything."""
    return {"write": request.state.may_write}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request, store: TheStore) -> Response:
    """Prometheus metrics."""
    states = request.app.state.sessions.states()
    for state in get_args(State):
        metrics.SESSIONS.labels(state).set(states[state])
    with contextlib.suppress(Error):  # The rest matters most while the store is down.
        metrics.STORED_BYTES.set(await asyncio.to_thread(store.used_bytes))
        metrics.ROOM_BYTES.set(await asyncio.to_thread(store.room))
        for state, count in (await request.app.state.jobs.counts()).items():
            metrics.JOBS.labels(state).set(count)
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
