"""A record from what a caller has at hand, and as the bytes that are uploaded and stored.

Those bytes are one line of JSON, then each run's ``u`` and ``y`` as little-endian float64, row by row.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt, ValidationError

from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.results import Finding
from excite_solvers.schema import Strict

RECORD_TYPE = "application/vnd.excite.record"


class _Header(Strict):
    format: Literal[1] = 1
    dt: float
    inputs: list[str]
    outputs: list[str]
    runs: list[PositiveInt] = Field(min_length=1)
    findings: list[Finding] = Field(default_factory=list)


def as_record(
    u: Any, y: Any, dt: float | None, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> Record:
    """Arrays as a record, named by their columns if they are data frames; or a record given as ``u``."""
    if isinstance(u, Record):
        if y is not None or inputs is not None or outputs is not None or dt not in (None, u.dt):
            raise InvalidInputError("A record already holds its y, dt and names; give it alone.")
        return u
    if isinstance(u, str | os.PathLike):
        raise InvalidInputError("To fit a file, read it first: fit(read_record(file, inputs, outputs)).")
    if y is None:
        raise InvalidInputError("Give y, the outputs. For a record without inputs, u is None.")
    names = _names(u, inputs), _names(y, outputs)
    return Record.of(u, y, 1.0 if dt is None else dt, *names)


def _names(values: Any, given: Sequence[str] | None) -> list[str] | None:
    if given is not None:
        return [given] if isinstance(given, str) else [str(name) for name in given]
    names: list[Any] = list(values.columns) if hasattr(values, "columns") else [getattr(values, "name", None)]
    return names if all(isinstance(name, str) for name in names) else None


def pack(record: Record) -> bytes:
    header = _Header(
        dt=record.dt,
        inputs=list(record.inputs),
        outputs=list(record.outputs),
        runs=[len(run.y) for run in record.runs],
        findings=list(record.findings),
    )
    tables = (np.ascontiguousarray(table, "<f8").ravel().data for run in record.runs for table in run)
    return b"".join([header.model_dump_json().encode(), b"\n", *tables])


def unpack(data: bytes) -> Record:
    start = data.find(b"\n") + 1
    try:
        header = _Header.model_validate_json(data[:start])
    except ValidationError as error:
        raise InvalidInputError.from_validation(error.errors()) from None
    widths = len(header.inputs), len(header.outputs)
    if len(data) - start != 8 * sum(header.runs) * sum(widths) or not widths[1]:
        raise InvalidInputError("The record's length does not match its header.")
    # The copy is aligned and writable, as compiled solvers expect.
    values = np.frombuffer(data, "<f8", offset=start).astype(np.float64)
    shapes = [(rows, width) for rows in header.runs for width in widths]
    pieces = np.split(values, np.cumsum([rows * width for rows, width in shapes])[:-1])
    tables = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
    u = tables[::2] if header.inputs else None
    record = Record.of(u, tables[1::2], header.dt, header.inputs, header.outputs)
    return replace(record, findings=tuple(header.findings))
