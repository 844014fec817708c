"""The HTTP interface of methods and jobs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from excite.errors import NotFoundError
from excite.jobs import UNFINISHED, JobStatus
from excite_service.dependencies import Cursor, Limit
from excite_service.jobs import datasets
from excite_service.jobs.ledger import public
from excite_service.jobs.messages import JobPage, MethodPage, Submission, request_body
from excite_service.jobs.service import Jobs, TheJobs, lifespan
from excite_service.problems import json_response
from excite_service.sessions.messages import from_json
from excite_solvers.errors import InvalidInputError, TooLargeError
from excite_solvers.registry import Shape

router = APIRouter(prefix="/v1", lifespan=lifespan)
router.include_router(datasets.router)

MAX_SUBMISSION_BYTES = 2**19
# A large result goes out at about 60 MB/s, which leaves the event loop to the rigs nearly all the time.
_PIECE_BYTES, _PAUSE_SECONDS = 2**17, 0.002


@router.get("/methods", response_model=MethodPage, tags=["jobs"])
async def list_methods(jobs: TheJobs) -> Response:
    """The batch methods, each with the JSON Schema of its parameters."""
    return Response(await jobs.methods(), media_type="application/json")


@router.post(
    "/jobs",
    status_code=202,
    response_model=JobStatus,
    tags=["jobs"],
    openapi_extra=request_body(json=Submission.model_json_schema()),
)
async def submit_job(request: Request, jobs: TheJobs) -> Response:
    """Queue a job. Bad parameters, or a record too large for the method, are refused here."""
    body = await request.body()
    if len(body) > MAX_SUBMISSION_BYTES:
        raise TooLargeError(f"A job and its parameters may take {MAX_SUBMISSION_BYTES // 2**10} KiB.")
    submission = Submission.parse(from_json(body))
    try:
        orjson.dumps([[[submission.params]]])
    except orjson.JSONEncodeError:
        raise InvalidInputError("The parameters are nested too deeply.") from None
    if submission.dataset:
        dataset = await asyncio.to_thread(jobs.store.get, "datasets", submission.dataset)
        shape = Shape(dataset["samples"], len(dataset["inputs"]), len(dataset["outputs"]), dataset["runs"])
        name = dataset["name"]
    else:
        status = await request.app.state.sessions.status(submission.session, fresh=False)
        if not status.samples:
            raise InvalidInputError("The session holds no samples yet. Run it first.")
        shape = Shape(status.samples, len(status.config.inputs), len(status.config.outputs))
        name = status.config.name
    return json_response(public(await jobs.submit(submission, shape, name)) | {"result": None}, 202)


@router.get("/jobs", response_model=JobPage, tags=["jobs"])
def list_jobs(jobs: TheJobs, cursor: Cursor = None, limit: Limit = 100) -> Response:
    """Jobs, newest first, without their results."""
    page = jobs.store.page("jobs", cursor, limit)
    return json_response({"items": [public(job) for job in page.items], "next": page.next})


@router.get("/jobs/{id}", response_model=JobStatus, tags=["jobs"])
async def get_job(
    jobs: TheJobs,
    id: str,
    wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait for the job to end.")] = 0,
    result: Annotated[bool, Query(description="Whether to include the result.")] = True,
) -> Response:
    deadline = time.monotonic() + wait
    while (job := await asyncio.to_thread(jobs.store.get, "jobs", id))["state"] in UNFINISHED:
        if (left := deadline - time.monotonic()) <= 0:
            break
        # Looking again after a tenth of its age adds at most that share to any job's time.
        await asyncio.sleep(min(left, 0.25, max(0.004, (time.time() - job["created"]) / 10)))
    if not result or job["state"] != "done":
        return json_response(public(job) | {"result": None})
    return _stream(orjson.dumps(public(job))[:-1] + b',"result":', await _result(jobs, id), b"}")


@router.get("/jobs/{id}/result", response_model=dict, tags=["jobs"])
async def get_job_result(jobs: TheJobs, id: str) -> Response:
    """The result alone, as `excite fit --json` prints it."""
    job = await asyncio.to_thread(jobs.store.get, "jobs", id)
    if job["state"] != "done":
        raise NotFoundError(f"Job {id} has no result: it is {job['state']}.")
    response = _stream(await _result(jobs, id))
    response.headers["Content-Disposition"] = f'attachment; filename="{job["method"]}-{job["id"]}.json"'
    return response


async def _result(jobs: Jobs, id: str) -> bytes:
    if (result := await asyncio.to_thread(jobs.store.get_blob, "jobs", id, "result")) is None:
        raise NotFoundError(f"Job {id} has just been deleted.")
    return result


def _stream(*parts: bytes) -> Response:
    """Stored JSON, never parsed here, in pieces between which the rigs get their turn."""
    size = sum(map(len, parts))
    if size <= _PIECE_BYTES:
        return Response(b"".join(parts), media_type="application/json")

    async def pieces() -> AsyncIterator[bytes]:
        for part in parts:
            for start in range(0, len(part), _PIECE_BYTES):
                yield part[start : start + _PIECE_BYTES]
                await asyncio.sleep(_PAUSE_SECONDS)

    return StreamingResponse(pieces(), headers={"Content-Length": str(size)}, media_type="application/json")


@router.post("/jobs/{id}/cancel", response_model=JobStatus, tags=["jobs"])
def cancel_job(jobs: TheJobs, id: str) -> Response:
    """Stop a queued or running job. One that has ended stays as it is."""
    return json_response(public(jobs.ledger.cancel(id)) | {"result": None})


@router.delete("/jobs/{id}", status_code=204, tags=["jobs"])
def delete_job(jobs: TheJobs, id: str) -> None:
    """Remove a job that has ended, with its result."""
    jobs.ledger.delete(id)
