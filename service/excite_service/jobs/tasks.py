"""What a child process can be asked to do."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from excite.errors import NotFoundError
from excite.files import list_columns, read_record
from excite.files.table import MAX_VALUES, check_size
from excite.records import as_record, pack, unpack
from excite_service.jobs.messages import Arrays
from excite_service.settings import Settings
from excite_service.store import Document, Store, open_store
from excite_solvers.config import SessionConfig
from excite_solvers.errors import InvalidInputError, TooLargeError
from excite_solvers.online.log import to_record
from excite_solvers.record import Record
from excite_solvers.registry import Shape, all_methods, find_method

MAX_CHANNELS = 1000
MAX_NAME = 200
MAX_RESULT_BYTES = 2**28
MAX_READER_BYTES = 8 * 2**30
_MOST_FINDINGS = 50
_LONGEST_SUMMARY = 4000


class Tasks:
    def __init__(self, settings: Settings, report: Callable[[float], None]) -> None:
        self._settings, self._report = settings, report

    @cached_property
    def _store(self) -> Store:
        return open_store(self._settings)

    def methods(self) -> list[Document]:
        return [
            {
                "name": method.name,
                "summary": method.summary,
                "family": method.solve.__module__.removeprefix("excite_solvers.").partition(".")[0],
                "params": method.params.model_json_schema(),
            }
            for method in all_methods()
        ]

    def warm_up(self) -> None:
        all_methods()

    def check(self, method: str, shape: list[int], params: dict[str, Any]) -> None:
        find_method(method).check(Shape(*shape), params)

    def solve(self, job: Document) -> str:
        """Store a job's result, and return its summary."""
        params = orjson.loads(self._blob("jobs", job["id"], "params"))
        result = find_method(job["method"]).run(self._record(job), params, self._report)
        document = result.model_dump_json().encode()
        if len(document) > MAX_RESULT_BYTES:
            raise TooLargeError(
                f"The result takes {len(document) / 2**20:,.0f} MiB, and a job's may take "
                f"{MAX_RESULT_BYTES // 2**20}. Use fewer samples, or run it with excite.fit."
            )
        self._store.put_blob("jobs", job["id"], "result", document)
        return result.summary()[:_LONGEST_SUMMARY]

    def _record(self, job: Document) -> Record:
        if job["dataset"]:
            return unpack(self._blob("datasets", job["dataset"], "record"))
        config = SessionConfig.parse(self._store.get("sessions", job["session"])["config"])
        return to_record(config, self._store.log(job["session"]))

    def _blob(self, kind: Any, id: str, name: str) -> bytes:
        if (blob := self._store.get_blob(kind, id, name)) is None:
            raise NotFoundError(f"The {kind[:-1]} {id} has been deleted.")
        return blob

    def columns(self, path: str, filename: str, **options: Any) -> Document:
        _cap_memory()
        return list_columns(path, name=filename, **options).model_dump(mode="json")

    def store_file(self, path: str, name: str | None, filename: str, **options: Any) -> Document:
        _cap_memory()
        return self._keep(read_record(path, name=filename, **options), name or filename)

    def store_record(self, path: str, name: str | None) -> Document:
        _cap_memory()
        return self._keep(unpack(Path(path).read_bytes()), name or "")

    def store_json(self, path: str, name: str | None) -> Document:
        _cap_memory()
        try:
            document = orjson.loads(Path(path).read_bytes())
        except orjson.JSONDecodeError as error:
            raise InvalidInputError(
                f"The body is not JSON ({error}). Write a missing value as null, not NaN. "
                "To upload a file, add ?filename= and its columns."
            ) from None
        arrays = Arrays.parse(document)
        record = as_record(arrays.u or None, arrays.y, arrays.dt, arrays.inputs, arrays.outputs)
        return self._keep(record, name or arrays.name)

    def _keep(self, record: Record, name: str) -> Document:
        names = record.inputs + record.outputs
        check_size(len(names), MAX_CHANNELS, "channels")
        check_size(record.samples * len(names), MAX_VALUES, "values")
        if max(map(len, names)) > MAX_NAME:
            raise InvalidInputError(f"A channel's name may have {MAX_NAME} characters. Shorten it.")
        packed = pack(record)
        self._store.check_room(len(packed))
        findings = [
            {
                "code": each.code[:100],
                "channel": each.channel and each.channel[:MAX_NAME],
                "message": each.message[:500],
            }
            for each in record.findings[:_MOST_FINDINGS]
        ]
        dataset = {"name": name, "dt": record.dt, "samples": record.samples, "runs": len(record.runs)}
        dataset |= {"inputs": record.inputs, "outputs": record.outputs, "findings": findings}
        return self._store.create("datasets", dataset, {"record": packed})


def _cap_memory() -> None:
    """A file that lies about its size then fails to load, instead of filling the machine."""
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if hard == resource.RLIM_INFINITY or hard > MAX_READER_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_READER_BYTES, hard))
