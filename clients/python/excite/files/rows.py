"""The rows of a text table: split by Arrow, then sifted for those that are no samples."""

from __future__ import annotations

import contextlib
import csv
import re
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from excite.files.arrow import floats, integers, mask, matches, starts_with_digit
from excite.files.layout import DATE_THEN_TIME, MOST_LINES_IN_CELL, SPACES, kind_of
from excite.files.table import MAX_VALUES, UnreadableFileError, check_size
from excite_solvers.results import Finding
from excite_solvers.schema import Bools, Ints

_STARTS_AS_NUMBER = r"^\s*[-+]?\.?[0-9]"
_COMMENT = re.compile(r"%|//|#(?![A-Z/0]+[!?]?$|#+$)")  # But not #N/A, #DIV/0! or ####.
_FOOTER = re.compile(r"(?:grand )?(?:totals?|sum|mean|average|avg|min(?:imum)?|max(?:imum)?|std):?", re.I)
_MOST_FOOTER_ROWS = 20
# Rows of bare separators are spacers if there are this few, and otherwise samples that were lost.
_MOST_SPACERS = 2


class Rows(NamedTuple):
    cells: pa.Table  # Text.
    damaged: Bools  # Rows whose cells cannot be matched to the columns.

    def texts(self, numbers: Ints | list[int]) -> list[list[str]]:
        taken = self.cells.slice(numbers[0], 1) if len(numbers) == 1 else self.cells.take(integers(numbers))
        columns = ([(cell or "").strip() for cell in column.to_pylist()] for column in taken)
        return [list(row) for row in zip(*columns, strict=True)]

    def damage(self) -> list[Finding]:
        rows, total = np.flatnonzero(self.damaged), len(self.cells)
        if not len(rows):
            return []
        what = f"too many or too few cells: {len(rows):,} of {total:,}, first data row {rows[0] + 1}"
        if len(rows) > max(2, 0.05 * total):
            raise UnreadableFileError(
                f"Rows have {what}. If cells are empty or hold commas or spaces, save with semicolons."
            )
        return [Finding(code="damaged_rows", message=f"Rows count as missing that have {what}.")]


def split_rows(body: bytes, separator: str, width: int, last_number: int) -> Rows:
    """``last_number`` is the last column that holds data rather than notes."""
    quoted = b'"' in body
    if len(body) * width > 10 * MAX_VALUES:
        check_size(body.count(b"\n") * width, 3 * MAX_VALUES, "cells")
    names = [str(index) for index in range(width)]
    if separator != SPACES:
        with contextlib.suppress(pa.ArrowInvalid):  # The rows differ in length.
            cells = _read_csv(body, separator, names, quoted)
            if not quoted or not any(map(_swallows_rows, cells)):
                return Rows(cells, np.zeros(len(cells), bool))
    rows = _split_quoted(body, separator) if quoted else _split_plain(body, separator)
    lengths = floats(pc.list_value_length(rows))
    even = (lengths == width).all()
    if not even:
        rows = pc.list_slice(rows, 0, width + 1, return_fixed_size_list=True)
    columns = [pc.list_element(rows, index) for index in integers(range(width + (not even)))]
    damaged = np.zeros(len(rows), bool)
    # A note in the last column may hold separators. Otherwise a cell too many has shifted the numbers.
    if not even and last_number == width - 1:
        damaged = matches(columns[width], _STARTS_AS_NUMBER)
    if separator == SPACES:
        damaged |= lengths <= last_number
    elif len(rows) > 2 and lengths[-1] <= last_number < lengths[-2]:
        damaged[-1] = True  # Cut off while it was being written.
    return Rows(pa.table(columns[:width], names), damaged)


def _read_csv(body: bytes, separator: str, names: list[str], quoted: bool) -> pa.Table:
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2**22, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quoted and '"', newlines_in_values=quoted),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _swallows_rows(cells: pa.ChunkedArray) -> bool:
    return (pc.max(pc.count_substring(cells, "\n")).as_py() or 0) > MOST_LINES_IN_CELL


def _split_plain(body: bytes, separator: str) -> pa.ChunkedArray:
    lines = _read_csv(body, "\x1f", ["line"], quoted=False)["line"]
    trimmed = pc.ascii_trim_whitespace(lines) if separator == SPACES else pc.ascii_trim(lines, " ")
    if not (filled := floats(pc.binary_length(trimmed)) > 0).all():
        trimmed = trimmed.filter(mask(filled))
    if separator != SPACES:
        return pc.split_pattern(trimmed, separator)
    if b":" in body:
        trimmed = pc.replace_substring_regex(trimmed, *DATE_THEN_TIME)
    return pc.ascii_split_whitespace(trimmed)


def _split_quoted(body: bytes, separator: str) -> pa.ChunkedArray:
    lines = (line.decode() for line in body.splitlines(keepends=True) if line.strip(b" \n"))
    if separator == SPACES:
        lines = (" ".join(re.sub(*DATE_THEN_TIME, line).split()) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    kind, batches = pa.list_(pa.string()), []
    with contextlib.suppress(csv.Error):
        while batch := list(islice(reader, 10_000)):
            batches.append(pa.array(batch, kind))
        rows = pa.chunked_array(batches, kind)
        if not _swallows_rows(pc.list_flatten(rows)):
            return rows
    raise UnreadableFileError('A quote (") in the table is never closed. Remove it, or close it.')


def sift(rows: Rows, data: list[int], header: list[list[str]]) -> tuple[Rows, list[int], list[Finding]]:
    """Drop comments, repeated headers, spacers and totals. Also returns the rows that follow a header."""
    odd = _without_numbers(rows.cells, data)
    headings = [[row[index] for index in data] for row in header if any(row)]
    empty, headers, comments = [], [], {}
    for number, row in zip(odd, rows.texts(odd), strict=True):
        kinds = [kind_of(row[index]) for index in data]
        if not any(row):
            empty.append(number)
        elif [row[index].lstrip("#% ") for index in data] in headings:
            headers.append(number)
        elif _COMMENT.match(row[0]) or ({*kinds} == {"text", "missing"} and not row[data[-1]]):
            comments[number] = " ".join(row).strip()
    kept = np.ones(len(rows.cells), bool)
    kept[[*empty, *headers, *comments]] = False
    last = np.flatnonzero(kept)[-_MOST_FOOTER_ROWS:].tolist()
    while len(last) > 1 and any(map(_FOOTER.fullmatch, rows.texts(last[-1:])[0])):
        kept[last.pop()] = False
    end = last[-1] if last else 0
    if len(lost := [number for number in empty if number < end]) > _MOST_SPACERS:
        kept[lost] = True
    findings = []
    if skipped := [text for number, text in comments.items() if number < end]:
        message = f"Lines of text between the rows were skipped: {len(skipped):,}, first {skipped[0][:40]!r}."
        findings.append(Finding(code="skipped_lines", message=message))
    if not kept.all():
        rows = Rows(rows.cells.filter(mask(kept)), rows.damaged[kept])
    return rows, np.cumsum(kept)[headers].tolist() if headers else [], findings + rows.damage()


def _without_numbers(cells: pa.Table, data: list[int]) -> Ints:
    """The rows to look at one by one: few, or else only those with no number at all."""
    first = cells.column(data[0])
    odd = np.flatnonzero(~starts_with_digit(first))
    odd = odd[~matches(first.take(integers(odd)), _STARTS_AS_NUMBER)]
    for index in data[1:]:
        if len(odd) > 1000:
            odd = odd[~matches(cells.column(index).take(integers(odd)), _STARTS_AS_NUMBER)]
    return odd
