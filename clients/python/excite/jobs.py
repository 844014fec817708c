"""Datasets and batch jobs on a server."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PrivateAttr

from excite.errors import UnavailableError
from excite.files import as_keys, read_record
from excite.records import RECORD_TYPE, as_record, pack
from excite.transport import Transport, resource
from excite_solvers.errors import Error, InvalidInputError
from excite_solvers.results import Finding, Result, parse_result
from excite_solvers.schema import Document

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
UNFINISHED = ("queued", "running")

# The server answers an upload only once it has read it, which may take this long.
UPLOAD_SECONDS = 300.0
_POLL_SECONDS = 0.5


class JobCancelledError(Error):
    """The job that was waited for was cancelled."""

    code = "job_cancelled"
    status = 409


class TimeLimitError(Error):
    """A job ran past the server's time limit, and was stopped."""

    code = "time_limit"
    status = 422


class WorkerLostError(Error):
    """A job's process died each time that it was run."""

    code = "worker_lost"


class WaitTimeoutError(Error, TimeoutError):
    """The caller's patience ran out. The job goes on."""

    code = "wait_timeout"
    status = 408


class MethodInfo(Document):
    name: str
    summary: str
    family: str
    params: dict[str, Any] = Field(description="A JSON Schema.")


class Dataset(Document):
    """An uploaded record."""

    id: str
    name: str
    created: float
    dt: float
    samples: int
    runs: int
    inputs: list[str]
    outputs: list[str]
    findings: list[Finding] = Field(description="What reading it turned up.")
    _transport: Transport = PrivateAttr()

    def delete(self) -> None:
        self._transport.request("DELETE", resource("datasets", self.id))


class JobStatus(Document):
    """A job. Times are Unix seconds."""

    id: str
    method: str
    params: dict[str, Any] = Field(description="As given, but with long values cut short.")
    dataset: str | None
    session: str | None
    source_name: str
    state: JobState
    progress: float = Field(description="From 0 to 1.")
    attempts: int = Field(description="Runs begun. More than 1 after a process has died.")
    created: float
    started: float | None
    finished: float | None
    error: dict[str, Any] | None = Field(description="A problem document, if the job failed.")
    summary: str | None = Field(description="The result in a few lines of text.")
    result: dict[str, Any] | None = Field(default=None, description="Once done. Lists leave it out.")


class Job:
    """A job on a server. The fields of ``status``, as last seen, are its attributes too."""

    def __init__(self, transport: Transport, document: Mapping[str, Any]) -> None:
        self._transport = transport
        self._result: Result | None = None
        self.status = JobStatus.model_validate(document)
        self._path = resource("jobs", self.status.id)

    def __getattr__(self, name: str) -> Any:
        if name not in JobStatus.model_fields:
            raise AttributeError(name)
        return getattr(self.status, name)

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.method}, {self.state}>"

    @property
    def result(self) -> Any:
        """The typed ``Result``; None unless the job was done when last seen."""
        if self._result is None and self.state == "done":
            self._result = parse_result(self.status.result or self.refresh().status.result or {})
        return self._result

    def refresh(self, wait: float = 0) -> Job:
        """Fetch the status, after waiting up to ``wait`` seconds for the job to end."""
        patience = self._transport.timeout + wait
        document = self._transport.request("GET", self._path, params={"wait": wait}, timeout=patience)
        self.status = JobStatus.model_validate(document)
        return self

    def wait(self, timeout: float | None = None, progress: bool | None = None) -> Any:
        """The ``Result``, or the job's error raised. It waits through a restart of the server.

        ``progress`` shows a bar; by default in a terminal or a notebook. An interruption or a
        ``timeout`` leaves the job running.
        """
        from tqdm.auto import tqdm

        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
        hidden = None if progress is None else not progress
        with tqdm(total=1.0, bar_format=layout, disable=hidden, leave=False) as bar:
            while self.state in UNFINISHED:
                bar.n = self.progress
                bar.set_description_str(f"{self.method}, {self.state}")
                self._poll(deadline)
                if self.state in UNFINISHED and time.monotonic() >= deadline:
                    raise WaitTimeoutError(f"Job {self.id} is still {self.state}. Wait again, or cancel it.")
        if self.state == "cancelled":
            raise JobCancelledError(f"Job {self.id} was cancelled.")
        if self.status.error:
            raise Error.from_problem(self.status.error)
        return self.result

    def _poll(self, deadline: float) -> None:
        patience = min(deadline, time.monotonic() + self._transport.timeout)
        while True:
            try:
                self.refresh(round(max(0, min(_POLL_SECONDS, deadline - time.monotonic())), 3))
                return
            except UnavailableError:
                if time.monotonic() >= patience:
                    raise
                time.sleep(_POLL_SECONDS)

    def cancel(self) -> Job:
        """Stop the job. One that has already ended stays as it is."""
        self.status = JobStatus.model_validate(self._transport.request("POST", f"{self._path}/cancel"))
        return self

    def delete(self) -> None:
        """Remove a job that has ended, with its result."""
        self._transport.request("DELETE", self._path)


class JobCalls:
    """The part of ``Client`` that deals with datasets and jobs."""

    transport: Transport

    def upload(
        self,
        u: Any,
        y: Any = None,
        dt: float | None = None,
        *,
        inputs: Any = None,
        outputs: Any = None,
        name: str | None = None,
        **reading: Any,
    ) -> Dataset:
        """Store a record for jobs to read.

        Give arrays as for ``fit``, which ``inputs`` and ``outputs`` then name. Or give a file's path, or a
        list of paths for separate runs, with the columns and options of ``read_record``.
        """
        paths = list(u) if isinstance(u, list | tuple) and u else [u]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            if reading:
                raise InvalidInputError(f"{', '.join(reading)}: only for files, not for arrays.")
            record = as_record(u, y, dt, inputs, outputs)
        elif y is not None or not {*reading} <= {"time", "decimal", "encoding"}:
            raise InvalidInputError(
                "A file takes inputs, outputs, dt, time, decimal and encoding as keywords."
            )
        elif len(paths) == 1:  # The server reads it, so a light install needs no reader.
            columns = {"inputs": _keys(inputs), "outputs": _keys(outputs)}
            return self._send_file(Path(paths[0]), {"name": name, "dt": dt, **columns, **reading})
        else:
            record = read_record(paths, inputs, outputs, dt=dt, **reading)
            name = name or f"{Path(paths[0]).name[:150]} and {len(paths) - 1} more"
        return self._send(pack(record), {"name": name}, {"Content-Type": RECORD_TYPE})

    def _send_file(self, path: Path, query: dict[str, Any]) -> Dataset:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(path.stat().st_size)}
        with path.open("rb") as file:
            return self._send(file, {"filename": path.name, **query}, headers)

    def _send(self, body: Any, query: dict[str, Any], headers: dict[str, str]) -> Dataset:
        timeout = self.transport.timeout + UPLOAD_SECONDS
        return self._dataset(
            self.transport.request(
                "POST", "/v1/datasets", body=body, params=query, headers=headers, timeout=timeout
            )
        )

    def _dataset(self, document: Mapping[str, Any]) -> Dataset:
        dataset = Dataset.model_validate(document)
        dataset._transport = self.transport
        return dataset

    def dataset(self, id: str) -> Dataset:
        return self._dataset(self.transport.request("GET", resource("datasets", id)))

    def datasets(self) -> Iterator[Dataset]:
        """Every dataset, newest first."""
        return map(self._dataset, self.transport.items("/v1/datasets"))

    def methods(self) -> list[MethodInfo]:
        return [MethodInfo.model_validate(item) for item in self.transport.items("/v1/methods")]

    def submit(self, method: str = "auto", *, dataset: Any = None, session: Any = None, **params: Any) -> Job:
        """Start a job on a dataset or on a session's log, each given as the object or by its id."""
        request = {
            "method": method,
            "dataset": getattr(dataset, "id", dataset),
            "session": getattr(session, "id", session),
            "params": _plain(params),
        }
        return Job(self.transport, self.transport.request("POST", "/v1/jobs", json=request))

    def job(self, id: str) -> Job:
        return Job(self.transport, self.transport.request("GET", resource("jobs", id)))

    def jobs(self) -> Iterator[Job]:
        """Every job, newest first. A result is fetched only when it is asked for."""
        return (Job(self.transport, item) for item in self.transport.items("/v1/jobs"))


def _keys(keys: Any) -> Sequence[str]:
    return [key if isinstance(key, str) else f"#{key}" for key in as_keys(keys)]


def _plain(value: Any) -> Any:
    """Parameters as ``fit`` takes them, in the form that JSON does."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and any(isinstance(item, BaseModel | Mapping) for item in value):
        return [_plain(item) for item in value]
    if isinstance(value, list | np.ndarray) and np.asarray(value, dtype=object).size:
        cells = np.asarray(value, dtype=object)
        if any(isinstance(cell, complex) for cell in cells.flat):
            return {"real": cells.astype(complex).real, "imag": cells.astype(complex).imag}
    return value
