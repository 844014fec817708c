"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from excite.files.arrow import cast, floats, translated
from excite.files.table import Signal, UnreadableFileError
from excite_solvers.results import Finding

_MISSING = {"", "-", "--", "---", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "missing"}
_WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "inf": math.inf, "-inf": -math.inf}
_PLAIN = r"^[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
# A number in each notation, by its decimal mark. "1,234" and "1.234" are numbers in both.
_NOTATIONS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:e[+-]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "\0": None})


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell[:400]).translate(_SIGNS).strip().lower()
    cell = cell[:-1].rstrip() if cell.endswith("%") and len(cell) > 1 else cell
    if cell.startswith("(") and cell.endswith(")"):
        return "-" + cell[1:-1]
    return "-" + cell[:-1] if cell.endswith("-") else cell


def is_missing(cell: str) -> bool:
    return _tidy(cell) in _MISSING


def _readings(cell: str) -> dict[str, float]:
    """What a cell is worth under each decimal mark that it allows."""
    cell = _tidy(cell)
    if cell in _WORDS:
        return dict.fromkeys(_NOTATIONS, _WORDS[cell])
    return {
        mark: float(re.sub(f"[^0-9e+{mark}-]", "", cell).replace(",", "."))
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(cell)
    }


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells prove to be the decimal one, if they agree."""
    proven = {next(iter(readings)) for readings in map(_readings, set(cells)) if len(readings) == 1}
    return proven.pop() if len(proven) == 1 else None


def read_numbers(cells: pa.ChunkedArray, name: str, mark: str | None) -> Signal:
    """A column of text as numbers. ``mark`` settles cells like 1,234 where the column itself does not."""
    # With decimal commas a point may group thousands, so such a cell must not pass as plain.
    pointed = translated(cells, b".,", b"_.") if mark == "," else cells
    if (numbers := cast(pointed, pa.float64())) is None:
        pointed = pc.ascii_trim_whitespace(pointed)
        numbers = cast(pointed, pa.float64())
    if numbers is not None:
        return Signal(floats(numbers))
    plain = pc.match_substring_regex(pointed, _PLAIN)
    values = floats(pc.if_else(plain, pointed, pa.nulls(len(cells), cells.type)))
    rows = np.flatnonzero(np.isnan(values))
    others = [cell or "" for cell in pc.filter(cells, pc.invert(plain), "emit_null").to_pylist()]
    mark = decimal_mark(others) or mark
    known = {cell: _value(cell, name, mark) for cell in dict.fromkeys(others)}
    values[rows] = np.array([known[cell] for cell in others], dtype=float)
    unread = [(row, cell) for row, cell in zip(rows, others, strict=True) if known[cell] is None]
    if not unread:
        return Signal(values)
    example = f"{unread[0][1][:40]!r} in data row {unread[0][0] + 1}"
    if len(unread) > np.isfinite(values).sum():
        raise UnreadableFileError(
            f"Column {name!r} holds text, such as {example}. Choose a column of plain numbers."
        )
    message = f"Cells of {name!r} that are no numbers count as missing: {len(unread):,}, first {example}."
    return Signal(values, findings=(Finding(code="unreadable_cells", channel=name, message=message),))


def _value(cell: str, name: str, mark: str | None) -> float | None:
    """NaN for a value that is marked as missing, and None for text."""
    readings = _readings(cell)
    if not readings:
        return math.nan if is_missing(cell) else None
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if mark is None:
        raise UnreadableFileError(
            f"{cell!r} in column {name!r} could be {readings[',']:g} or {readings['.']:g}. "
            "Say which mark is the decimal one: --decimal , or --decimal ."
        )
    return readings[mark]
