"""MATLAB files: SciPy reads up to version 7, and h5py version 7.3. Structs give names like ``log.u``."""

from __future__ import annotations

import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from excite.files.arrays import Variable, table_of
from excite.files.formats import TextOptions
from excite.files.table import MAX_UNPACKED_BYTES, Table, UnreadableFileError, check_size

_COMPRESSED = 15
_DEEPEST = 8
_NUMERIC = (b"double", b"single", b"logical", b"int", b"uint")


@contextmanager
def open_table(path: Path, options: TextOptions) -> Iterator[Table]:
    with path.open("rb") as file:
        header = file.read(128)
        if header.startswith(b"MATLAB 7.3"):
            import h5py

            with h5py.File(path, "r") as root:
                yield _checked(table_of(_datasets(root)))
            return
        from scipy.io import loadmat

        if header.startswith(b"MATLAB"):
            check_size(_unpacked_size(file, header), MAX_UNPACKED_BYTES, "bytes unpacked")
        file.seek(0)
        with warnings.catch_warnings(action="ignore"):
            variables = loadmat(file)
    named = {name: value for name, value in variables.items() if not name.startswith("__")}
    yield _checked(table_of(each for name, value in named.items() for each in _flatten(name, value)))


def _checked(table: Table) -> Table:
    if not table.columns:
        raise UnreadableFileError(
            "It holds no plain arrays. Only MATLAB can read its objects (table, timeseries, iddata), so "
            "save their numbers: u = data.u; y = data.y; Ts = data.Ts; save log.mat u y Ts"
        )
    return table


def _unpacked_size(file: BinaryIO, header: bytes) -> int:
    """The sum of the sizes that the variables declare, inflating only the first bytes of each."""
    tag, total = struct.Struct("<II" if header[126:] == b"IM" else ">II"), 0
    while len(start := file.read(tag.size)) == tag.size:
        kind, size = tag.unpack(start)
        end = file.tell() + size
        if kind == _COMPRESSED:
            size = tag.unpack(zlib.decompressobj().decompress(file.read(min(size, 2**16)), tag.size))[1]
        elif not size:
            break
        total += size
        file.seek(end)
    return total


def _flatten(name: str, value: Any, depth: int = 0) -> Iterator[Variable]:
    if type(value) is not np.ndarray or depth > _DEEPEST:  # Sparse matrices and MATLAB's objects.
        return
    if not value.dtype.hasobject:
        yield Variable.of(name, value)
        return
    for index, element in enumerate(value.ravel(order="F")):
        label = name if value.size == 1 else f"{name}({index + 1})"
        if value.dtype.names is None:
            yield from _flatten(label, element, depth + 1)
        for field in value.dtype.names or ():
            yield from _flatten(f"{label}.{field}", element[field], depth + 1)


def _datasets(root: Any) -> list[Variable]:
    import h5py

    found = []

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#") or item.attrs.get("MATLAB_empty"):
            return
        # These would take their data from other files on the machine that reads this one.
        if item.external or item.is_virtual:
            raise UnreadableFileError(f"{name!r} keeps its data in another file. Save it within this one.")
        if bytes(np.bytes_(item.attrs.get("MATLAB_class", b"double"))).startswith(_NUMERIC):
            # HDF5 holds MATLAB's arrays transposed.
            found.append(Variable(name.replace("/", "."), item.shape[::-1], item.dtype, partial(_read, item)))

    root.visititems(visit)  # It follows no link out of the file.
    return found


def _read(dataset: Any) -> Any:
    return np.transpose(dataset[()])
