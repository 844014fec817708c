"""NumPy's .npy and .npz, never through pickle."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from excite.files.arrays import Variable, table_of
from excite.files.formats import TextOptions
from excite.files.table import MAX_UNPACKED_BYTES, Table, UnreadableFileError, check_size


@contextmanager
def open_table(path: Path, options: TextOptions) -> Iterator[Table]:
    with path.open("rb") as file:
        archived = file.read(2) == b"PK"
    try:
        arrays = _unpack(path) if archived else {"": np.load(path, mmap_mode="r", allow_pickle=False)}
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise UnreadableFileError(
            "It holds Python objects, and loading those could run code. Save arrays of numbers."
        ) from None
    yield table_of(variable for name, array in arrays.items() for variable in _variables(name, array))


def _unpack(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise UnreadableFileError(
                "This is a workbook or an archive. Save the sheet as CSV, or unpack it."
            )
        check_size(sum(member.file_size for member in members), MAX_UNPACKED_BYTES, "bytes unpacked")
        return {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(
                archive.open(member), allow_pickle=False
            )
            for member in members
        }


def _variables(name: str, array: Any) -> Iterator[Variable]:
    if array.dtype.names is None:
        yield Variable.of(name, array)
    for field in array.dtype.names or ():
        yield from _variables(f"{name}.{field}" if name else field, array[field])
