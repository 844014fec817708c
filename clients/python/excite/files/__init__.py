"""Log files as records: text tables, LVM, TDMS, MAT, MDF and NumPy. A format's reader loads on first use."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from excite.files.assemble import Key, assemble, find_clock, find_timing, join
from excite.files.formats import TextOptions, open_table
from excite.files.table import MAX_VALUES, MissingReaderError, UnreadableFileError, check_size
from excite_solvers.arguments import as_seconds
from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.schema import Document

__all__ = ["Columns", "MissingReaderError", "UnreadableFileError", "list_columns", "read_record"]

FilePath = str | os.PathLike[str]
Keys = Key | Sequence[Key]


class ColumnInfo(Document):
    number: int
    name: str
    unit: str
    kind: Literal["number", "time", "text"]
    rows: int


class Columns(Document):
    """What a file holds: its columns, the one that tells the time, and its sample time if it gives one."""

    columns: list[ColumnInfo]
    time: str | None
    dt: float | None


def read_record(
    files: FilePath | Sequence[FilePath],
    inputs: Keys = (),
    outputs: Keys = (),
    *,
    dt: float | None = None,
    time: Key | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    name: str | None = None,
) -> Record:
    """Read the chosen columns of a file, or of several files as separate runs.

    Parameters
    ----------
    inputs, outputs
        Columns by name, in any letter case, or by zero-based number.
    dt
        Seconds between rows. By default the file's own, or else 1.
    time
        The column of time stamps, if its name does not show it; ``"none"`` ignores the stamps.
    decimal
        ``","`` or ``"."``, for a text file in which nothing shows what 1,234 means.
    encoding
        Of a text file that is not UTF-8.
    name
        The file's name for messages and for its suffix, where the path is a temporary one.
    """
    dt = None if dt is None else as_seconds(dt)
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise InvalidInputError("Name at least one file.")
    names, records = [name or os.fspath(path) for path in paths], []
    for path, shown in zip(paths, names, strict=True):
        with (
            open_table(Path(path), shown, TextOptions(encoding, decimal)) as table,
            np.errstate(all="ignore"),
        ):
            records.append(assemble(table, as_keys(inputs), as_keys(outputs), dt, time))
        values = sum(record.samples * len(record.inputs + record.outputs) for record in records)
        check_size(values, MAX_VALUES, "values")
    return join(records, names)


def as_keys(keys: Keys | None) -> list[Key]:
    return [] if keys is None else [keys] if isinstance(keys, str | int | np.integer) else list(keys)


def list_columns(
    file: FilePath, *, decimal: str | None = None, encoding: str | None = None, name: str | None = None
) -> Columns:
    """The columns of a file, to choose from. The options are those of ``read_record``."""
    options = TextOptions(encoding, decimal)
    with open_table(Path(file), name or os.fspath(file), options) as table, np.errstate(all="ignore"):
        clock, dt = None, None
        # Stamps that settle nothing are no reason to hide the columns.
        with contextlib.suppress(InvalidInputError):
            numeric = [column for column in table.columns if column.kind != "text"] or table.columns
            leader = max(numeric, key=lambda column: column.rows).load()
            clock = find_clock(table, [], leader, None)
            _, dt = find_timing(table, leader, clock, None)
        time = clock.name if clock and leader.stamps is None else None
        columns = [
            ColumnInfo(
                number=number,
                name=column.name,
                unit=column.unit,
                kind="time" if column.name == time else column.kind,
                rows=column.rows,
            )
            for number, column in enumerate(table.columns)
        ]
    return Columns(columns=columns, time=time, dt=dt)
