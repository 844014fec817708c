"""Which reader a file goes to, and how a reader's failure becomes one of our errors."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from excite.files.table import (
    MAX_FILE_BYTES,
    MissingReaderError,
    Table,
    UnreadableFileError,
    check_size,
)
from excite_solvers.errors import Error, InvalidInputError


class TextOptions(NamedTuple):
    encoding: str | None = None
    decimal: str | None = None

    def decode(self, path: Path) -> str:
        """The text, with plain line ends. A stray byte can only spoil a name or a note, never a number."""
        try:
            text = path.read_text(self.encoding or "utf-8-sig", errors="replace")
        except LookupError:
            raise InvalidInputError(f"{self.encoding!r} is no known text encoding.") from None
        if text[:1000].count("\0") > len(text[:1000]) / 5 or (text[:1000].count("\ufffd") > 200):
            raise UnreadableFileError(
                "This is not UTF-8 text, nor a format that Excite reads. If it is text, such as a "
                "spreadsheet's Unicode text, give its encoding: --encoding utf-16."
            )
        return text


class Format(NamedTuple):
    title: str
    module: str
    suffixes: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()


_TEXT = Format("a text table", "text")
_FORMATS = [
    Format("an MDF file", "mf4", (".mf4", ".mdf"), (b"MDF     ", b"UnFinMF ")),
    Format("a TDMS file", "tdms", (".tdms",), (b"TDSm",)),
    Format("a MAT file", "mat", (".mat",), (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")),
    Format("a NumPy file", "npy", (".npy",), (b"\x93NUMPY",)),
    Format("a NumPy archive", "npy", (".npz",), (b"PK\x03\x04",)),
    Format("an LVM file", "lvm", (), (b"LabVIEW Measurement", b"\xef\xbb\xbfLabVIEW Measurement")),
]
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "This is a spreadsheet's workbook. Save the sheet as CSV.",
    b"\x1f\x8b": "This is a compressed file. Unpack it first.",
    b"\x89HDF": "This is an HDF5 file that MATLAB did not write. Save it as MAT, NumPy or CSV.",
    b"PAR1": "This is a Parquet file. Save it as CSV or NumPy.",
}
_EXTRAS = {"asammdf": "excite[mf4]", "nptdms": "excite[tdms]", "h5py": "excite[hdf5]"}


def _format_of(path: Path, suffix: str) -> Format:
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise UnreadableFileError("The file is empty.")
    for format in _FORMATS:
        if start.startswith(format.magic):
            return format
    for magic, advice in _NOT_READ.items():
        if start.startswith(magic):
            raise UnreadableFileError(advice)
    for format in _FORMATS:
        if suffix in format.suffixes:
            if suffix == ".mat" and b"\0" in start[:4]:  # Version 4 has no signature.
                return format
            raise UnreadableFileError(
                f"This is not {format.title}, although its name ends in {suffix}. "
                "If it is a text table, rename it to end in .csv."
            )
    return _TEXT


@contextmanager
def open_table(path: Path, name: str, options: TextOptions) -> Iterator[Table]:
    """The table in a file that the user knows as ``name``. Errors raised while it is open name the file."""
    if options.decimal not in (None, ".", ","):
        raise InvalidInputError(f"The decimal mark is a point or a comma, not {options.decimal!r}.")
    format = _TEXT
    try:
        if path.exists() and not path.is_file():
            raise UnreadableFileError("This is a folder or a pipe. Name the files themselves.")
        check_size(path.stat().st_size, MAX_FILE_BYTES, "bytes")
        format = _format_of(path, Path(name).suffix.lower())
        with importlib.import_module(f"excite.files.{format.module}").open_table(path, options) as table:
            if not table.columns:
                raise UnreadableFileError("It holds no channel of numbers.")
            yield table
    except Error as error:
        raise type(error)(f"{name}: {error.detail}") from None
    except ModuleNotFoundError as error:
        package = _EXTRAS.get(error.name or "", "excite")
        raise MissingReaderError(
            f"{name}: Reading {format.title} needs {error.name}. Install it with: pip install '{package}'"
        ) from None
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableFileError(f"{name}: {error.strerror}.") from None
    except Exception as error:  # The formats' libraries raise anything at all on a damaged file.
        cause = str(error).replace(str(path), name)[:200] or type(error).__name__
        raise UnreadableFileError(
            f"{name}: This cannot be read as {format.title}; it may be damaged or cut short ({cause})."
        ) from error
