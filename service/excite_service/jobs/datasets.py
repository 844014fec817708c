"""The datasets' HTTP interface."""

from __future__ import annotations

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import StringConstraints

from excite.errors import InUseError
from excite.files import Columns
from excite.jobs import Dataset
from excite.records import RECORD_TYPE
from excite_service.dependencies import Cursor, Limit
from excite_service.jobs.messages import Arrays, DatasetPage, request_body
from excite_service.jobs.service import TheJobs
from excite_service.problems import json_response
from excite_solvers.errors import InvalidInputError

router = APIRouter(prefix="/datasets", tags=["datasets"])

_FILE = {"type": "string", "format": "binary"}

Name = Annotated[str, StringConstraints(max_length=255)]
Keys = Annotated[list[Name] | None, Query(description="Columns, by name or number; repeat it for each.")]
Decimal = Annotated[Literal[".", ","] | None, Query(description="Where nothing shows what 1,234 means.")]
Encoding = Annotated[str | None, Query(max_length=40, description="Of a text file that is not UTF-8.")]


@router.post(
    "",
    status_code=201,
    response_model=Dataset,
    openapi_extra=request_body(json=Arrays.model_json_schema(), octet_stream=_FILE),
)
async def upload_dataset(
    request: Request,
    jobs: TheJobs,
    filename: Annotated[Name | None, Query(description="Marks the body as a file.")] = None,
    inputs: Keys = None,
    outputs: Keys = None,
    dt: Annotated[float | None, Query(gt=0, allow_inf_nan=False, description="Default: the file's.")] = None,
    time: Annotated[Name | None, Query(description="The column of time stamps, or `none`.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    name: Name | None = None,
) -> Response:
    """Store a record: arrays as JSON, or a log file as the body with its columns in the query."""
    reading = {"inputs": inputs, "outputs": outputs, "dt": dt, "time": time}
    reading |= {"decimal": decimal, "encoding": encoding, "filename": filename}
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        raise InvalidInputError(
            "Send the file itself as the body, not in a form: curl --data-binary @log.csv"
        )
    if any(reading.values()):
        task, reading = "store_file", reading | {"filename": filename or "upload"}
        if not outputs:
            raise InvalidInputError("Name the file's columns in the query: ?inputs=a&outputs=b.")
    else:
        task, reading = "store_record" if media_type == RECORD_TYPE else "store_json", {}
    await asyncio.to_thread(jobs.store.check_room)
    async with jobs.spool.receive(request) as (path, size):
        return json_response(await jobs.read(task, size, path=path, name=name, **reading), 201)


@router.post("/columns", response_model=Columns, openapi_extra=request_body(octet_stream=_FILE))
async def list_file_columns(
    request: Request,
    jobs: TheJobs,
    filename: Name = "upload",
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> Response:
    """The columns and sample time of the file in the body. Nothing is stored."""
    async with jobs.spool.receive(request) as (path, size):
        options = {"filename": filename, "decimal": decimal, "encoding": encoding}
        return json_response(await jobs.read("columns", size, path=path, **options))


@router.get("", response_model=DatasetPage)
def list_datasets(jobs: TheJobs, cursor: Cursor = None, limit: Limit = 100) -> Response:
    """Datasets, newest first."""
    return json_response(jobs.store.page("datasets", cursor, limit)._asdict())


@router.get("/{id}", response_model=Dataset)
def get_dataset(jobs: TheJobs, id: str) -> Response:
    return json_response(jobs.store.get("datasets", id))


@router.delete("/{id}", status_code=204)
def delete_dataset(jobs: TheJobs, id: str) -> None:
    """Remove a dataset that no unfinished job reads. The results of its jobs stay."""
    if jobs.ledger.uses("dataset", id):
        raise InUseError(f"A job is reading dataset {id}. Cancel it first, or wait for its end.")
    jobs.store.delete("datasets", id)
