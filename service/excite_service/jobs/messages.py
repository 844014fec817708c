"""The bodies of requests and answers that only the server uses."""

from __future__ import annotations

from typing import Any, Self

from pydantic import Field, model_validator

from excite.jobs import Dataset, JobStatus, MethodInfo
from excite_solvers.schema import Document, Strict


class Arrays(Strict):
    """A record as JSON. A list of tables is several runs, and null is a missing value."""

    dt: float = Field(gt=0, description="Seconds between rows.")
    u: list[Any] | None = Field(
        default=None, description="(samples, inputs). Leave it out if there are none."
    )
    y: list[Any] = Field(description="(samples, outputs).")
    inputs: list[str] | None = Field(default=None, description="The names of the columns of u.")
    outputs: list[str] | None = None
    name: str = Field(default="", max_length=200)


class Submission(Strict):
    """A job, on either a dataset or a session's log."""

    method: str = Field(default="auto", max_length=100)
    dataset: str | None = Field(default=None, max_length=100)
    session: str | None = Field(default=None, max_length=100)
    params: dict[str, Any] = Field(default_factory=dict, description="As GET /v1/methods describes them.")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.dataset) == bool(self.session):
            raise ValueError("give the id of either a dataset or a session")
        return self


class DatasetPage(Document):
    items: list[Dataset]
    next: str | None


class JobPage(Document):
    items: list[JobStatus]
    next: str | None


class MethodPage(Document):
    items: list[MethodInfo]
    next: None


def request_body(**schemas: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI for a body that the route reads itself. ``json`` and ``octet_stream`` name the media types."""
    content = {
        f"application/{name.replace('_', '-')}": {"schema": schema} for name, schema in schemas.items()
    }
    return {"requestBody": {"required": True, "content": content}}
