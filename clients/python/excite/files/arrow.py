"""Between Arrow and NumPy by their buffers.

Arrow's own conversions import pandas where it is installed, which takes longer than reading most files.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from excite_solvers.schema import Bools, Floats


def floats(array: pa.ChunkedArray) -> Floats:
    """Numbers, with NaN for null."""
    pieces = [np.empty(0)]
    for chunk in filter(len, pc.cast(array, pa.float64()).chunks):
        span = slice(chunk.offset, chunk.offset + len(chunk))
        validity, data = chunk.buffers()
        values = np.frombuffer(data, np.float64, span.stop)[span]
        if chunk.null_count:
            valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[span]
            values = np.where(valid, values, np.nan)
        pieces.append(values)
    return np.concatenate(pieces)


def cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """None unless every cell converts. Arrow is slow to fail, so the first few are tried first."""
    try:
        pc.cast(cells.slice(0, 100), kind)
        return pc.cast(cells, kind)
    except pa.ArrowInvalid:
        return None


def translated(cells: pa.ChunkedArray, old: bytes, new: bytes) -> pa.ChunkedArray:
    """Text with single characters exchanged, in one pass over its bytes."""
    table, chunks = bytes.maketrans(old, new), []
    for chunk in cells.chunks:
        *layout, data = chunk.buffers()
        buffers = [*layout, pa.py_buffer(bytes(data or b"").translate(table))]
        chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset))
    return pa.chunked_array(chunks, cells.type)


def matches(cells: pa.ChunkedArray, pattern: str) -> Bools:
    return floats(pc.match_substring_regex(cells, pattern)) == 1


def starts_with_digit(cells: pa.ChunkedArray) -> Bools:
    """What a pattern would tell, many times sooner."""
    return floats(pc.ascii_is_decimal(pc.utf8_slice_codeunits(cells, 0, 1))) == 1


def integers(values: ArrayLike) -> pa.Array:
    array = np.array(values, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(array), [None, pa.py_buffer(array)])


def mask(kept: Bools) -> pa.Array:
    bits = pa.py_buffer(np.packbits(kept, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(kept), [None, bits])
