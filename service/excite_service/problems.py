"""Every refusal is an RFC 9457 problem document."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from excite_service import metrics
from excite_solvers.errors import Error, InvalidInputError, TooLargeError

PROBLEM_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: str = Field(description="Stable: programs may branch on it.")
    detail: str = Field(description="What went wrong, and what to do next.")


# For OpenAPI: what any route may answer.
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {PROBLEM_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, description in {"4XX": "Refused; nothing changed.", "5XX": "Cannot be done just now."}.items()
}


def json_response(document: Any, status: int = 200) -> Response:
    """JSON from plain data and NumPy arrays, with null for NaN."""
    body = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, media_type="application/json")


def problem_of(error: Error) -> dict[str, Any]:
    metrics.REFUSALS.labels(error.code).inc()
    # A detail may quote what was sent, and that need be neither short nor valid Unicode.
    return error.problem() | {"detail": error.detail[:2000].encode(errors="replace").decode()}


def problem_response(error: Error) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.status)
    return Response(orjson.dumps(problem_of(error)), error.status, headers, PROBLEM_TYPE)


def as_error(error: Exception) -> Error:
    match error:
        case Error():
            return error
        case RequestValidationError():
            return InvalidInputError.from_validation(error.errors())
        case ClientDisconnect():
            return InvalidInputError("The request was cut short.")
        case HTTPException(status_code=413):
            return TooLargeError(error.detail)
        case HTTPException():
            code, detail = (
                HTTPStatus(error.status_code).name.lower(),
                f"{error.detail}. /docs lists every call.",
            )
            return Error.from_problem({"code": code, "status": error.status_code, "detail": detail})
    return Error("The server failed on this request. Its log has the cause.")


async def _answer(request: Request, error: Exception) -> Response:
    response = problem_response(as_error(error))
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def answer_with_problems(app: FastAPI) -> None:
    for kind in (Error, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)
