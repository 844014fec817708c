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
    """Numbers, with NaN for null. Raises ``ArrowInvalid`` on text that is no plain number."""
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


def matches(cells: pa.ChunkedArray, pattern: str) -> Bools:
    return floats(pc.match_substring_regex(cells, pattern)) == 1


def integers(values: ArrayLike) -> pa.Array:
    array = np.array(values, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(array), [None, pa.py_buffer(array)])


def mask(kept: Bools) -> pa.Array:
    bits = pa.py_buffer(np.packbits(kept, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(kept), [None, bits])
