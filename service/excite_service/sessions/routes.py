"""The sessions' HTTP and WebSocket interface."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.requests import HTTPConnection

from excite.errors import InUseError
from excite.logs import csv_header
from excite.status import Status
from excite.transport import to_json
from excite_service import metrics
from excite_service.dependencies import Cursor, Limit
from excite_service.problems import as_error, json_response, problem_of, problem_response
from excite_service.sessions import exports
from excite_service.sessions.hub import Hub
from excite_service.sessions.live import LiveSession
from excite_service.sessions.messages import (
    Block,
    BlockReply,
    SamplePage,
    SessionPage,
    Step,
    StepReply,
    Stop,
    TakeOver,
    from_json,
    parse_frame,
)
from excite_solvers.config import SessionConfig
from excite_solvers.errors import Error, TooLargeError
from excite_solvers.results import LinearModel

logger = logging.getLogger(__name__)

router = APIRouter(prefix="/v1/sessions", tags=["sessions"])

MAX_CONFIG_BYTES = 2**19
MAX_LAST = 2000

# The routes parse these bodies themselves: that is quicker, and needs no Content-Type.
BODIES = (SessionConfig, Step, Block, Stop, TakeOver)


def _body(model: type[BaseModel], required: bool = True) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}
    return {"requestBody": {"required": required, "content": content}}


def _hub(connection: HTTPConnection) -> Hub:
    return connection.app.state.sessions


def _json(body: str | bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


async def _status(session: LiveSession, fresh: bool | None, code: int = 200) -> Response:
    return _json((await session.status(fresh)).model_dump_json(), code)


async def _exchange(session: LiveSession, message: Step | Block) -> bytes:
    seq, u, state, start, _ = await session.exchange(message)
    if start is None:
        return to_json({"seq": seq, "u": u, "state": state})
    return to_json({"seq": seq, "start": start, "u": u, "state": state})


@router.post("/{id}/steps", response_model=StepReply, openapi_extra=_body(Step))
async def step(request: Request, id: str) -> Response:
    """Store one tick, and get the next input. The same message sent again gets the same reply."""
    session = await _hub(request).get(id)
    reply = await _exchange(session, Step.parse(from_json(await request.body())))
    asyncio.get_running_loop().call_soon(session.tidy)
    return _json(reply)


@router.post("/{id}/blocks", response_model=BlockReply, openapi_extra=_body(Block))
async def block(request: Request, id: str) -> Response:
    """Store many ticks, and get the inputs for many more."""
    session = await _hub(request).get(id)
    return _json(await _exchange(session, Block.parse(from_json(await request.body()))))


@router.websocket("/{id}/stream")
async def stream(socket: WebSocket, id: str) -> None:
    """Steps and blocks as text frames. A refusal is a frame too, and leaves the socket open."""
    try:
        session = await _hub(socket).get(id)
        await session.log.load()
    except Error as error:
        return await socket.send_denial_response(problem_response(error))
    session.streams += 1
    try:
        with metrics.STREAMS.track_inprogress():
            await socket.accept()
            await _converse(socket, session)
    except WebSocketDisconnect:
        pass
    finally:
        session.streams -= 1
    return None


async def _converse(socket: WebSocket, session: LiveSession) -> None:
    while (frame := await socket.receive())["type"] == "websocket.receive":
        try:
            answer = await _exchange(session, parse_frame(frame.get("text") or frame.get("bytes") or ""))
        except Exception as error:
            if not isinstance(error, Error):
                logger.exception("A message to session %s failed.", session.id)
            answer = orjson.dumps({"error": problem_of(as_error(error))})
        await socket.send({"type": "websocket.send", "text": answer.decode()})
        await asyncio.sleep(0)  # The reply goes out, and a rig that sends in bulk lets the others in.
        session.tidy()


@router.post("", status_code=201, response_model=Status, openapi_extra=_body(SessionConfig))
async def create_session(request: Request) -> Response:
    """Start an experiment. The status shows the configuration with its defaults filled in."""
    if len(body := await request.body()) > MAX_CONFIG_BYTES:
        raise TooLargeError(f"A configuration may take at most {MAX_CONFIG_BYTES >> 10} KiB.")
    session = await _hub(request).create(SessionConfig.parse(from_json(body)))
    return await _status(session, False, 201)


@router.get("", response_model=SessionPage)
async def list_sessions(request: Request, cursor: Cursor = None, limit: Limit = 100) -> Response:
    """Newest first."""
    return json_response((await _hub(request).page(cursor, limit))._asdict())


@router.get("/{id}", response_model=Status)
async def get_status(request: Request, id: str, fresh: bool | None = None) -> Response:
    """Where the run stands.

    With `fresh=true` the verdict is that of a fit of all data so far. With `fresh=false`, for polling, it is
    that of the latest review, at once. By default it is the first, unless the rig is streaming.
    """
    return await _status(await _hub(request).get(id), fresh)


@router.get("/{id}/model", response_model=LinearModel)
async def get_model(request: Request, id: str, fresh: bool = True) -> Response:
    """The model of all data so far. With `fresh=false`, for polling, it may be a few seconds old."""
    return _json(await (await _hub(request).get(id)).model_json(fresh))


@router.get("/{id}/samples", response_model=SamplePage, responses={200: {"content": {"text/csv": {}}}})
async def get_samples(
    request: Request,
    id: str,
    format: Literal["json", "csv"] = "json",
    cursor: Annotated[str | None, Query(pattern=exports.CURSOR_PATTERN)] = None,
    limit: Annotated[int, Query(ge=1, le=100_000, description="The most rows in a page.")] = 10_000,
    last: Annotated[int | None, Query(ge=1, le=MAX_LAST, description="Only the latest ticks.")] = None,
    fresh: Annotated[bool, Query(description="False lets `last` be half a second old.")] = True,
) -> Response:
    """The log: in pages of JSON, or whole as a CSV file that `excite fit` reads."""
    hub = _hub(request)
    session, shared = await hub.get(id), hub.resources
    log = (shared.settings, session.id, session.config)
    if format == "json" and last:
        return _json(await session.latest_samples(last, fresh))
    if format == "json":
        return _json(await shared.elsewhere(exports.json_page, *log, cursor, limit))
    end = await asyncio.to_thread(shared.store.log_length, id)

    async def pieces() -> AsyncIterator[bytes]:
        yield csv_header(session.config)
        following: str | None = "0-0"
        while following:
            rows, following = await shared.elsewhere(exports.csv_page, *log, following, end)
            yield rows

    name = re.sub(r"[^A-Za-z0-9]+", "-", session.config.name).strip("-")[:60] or "session"
    headers = {"Content-Disposition": f'attachment; filename="{name}-{session.id}.csv"'}
    return StreamingResponse(pieces(), headers=headers, media_type="text/csv")


@router.post("/{id}/stop", response_model=Status, openapi_extra=_body(Stop, required=False))
async def stop_session(request: Request, id: str) -> Response:
    """End the run. The rig's next replies ramp to rest."""
    session = await _hub(request).get(id)
    await session.stop(Stop.parse(from_json(await request.body() or b"{}")))
    return await _status(session, False)


@router.post("/{id}/take_over", response_model=Status, openapi_extra=_body(TakeOver, required=False))
async def take_over_session(request: Request, id: str) -> Response:
    """Make `writer` the session's one writer. The one before is refused from now on."""
    session = await _hub(request).get(id)
    await session.take_over(TakeOver.parse(from_json(await request.body() or b"{}")).writer)
    return await _status(session, False)


@router.delete("/{id}", status_code=204)
async def delete_session(request: Request, id: str) -> None:
    """Remove a session and its log. Refused while it runs, or while a job needs it."""
    if await request.app.state.jobs.uses_session(id):
        raise InUseError("A job is reading this session. Wait for it, or cancel it.")
    await _hub(request).delete(id)
