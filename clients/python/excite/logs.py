"""A session's log as arrays and as CSV."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from excite.transport import to_json
from excite_solvers.config import SessionConfig
from excite_solvers.online.log import Samples, decode
from excite_solvers.schema import Floats, Ints


class Log(NamedTuple):
    """One row for each stored tick. NaN is unknown, and a lost tick has no row: mind ``seq``."""

    seq: Ints
    u: Floats  # What acted from this tick to the next.
    y: Floats  # What was measured at this tick.
    reply: Floats  # What this tick's step was answered; NaN in blocks.

    @classmethod
    def join(cls, config: SessionConfig, parts: Iterable[Log]) -> Log:
        inputs, outputs = np.empty((0, len(config.inputs))), np.empty((0, len(config.outputs)))
        empty = cls(np.empty(0, np.int64), inputs, outputs, inputs)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def rows(self, start: int | None, end: int | None) -> Log:
        return Log._make(column[start:end] for column in self)


def decode_pieces(config: SessionConfig, pieces: Iterable[Sequence[bytes]]) -> Iterator[tuple[int, Log]]:
    """Each piece that holds ticks, with the number of entries before it."""
    held: tuple[int, Samples] | None = None
    position = 0
    for entries in pieces:
        samples = decode(config, entries)
        if len(samples.seq):
            if held:
                yield held[0], _aligned(held[1], samples)
            held = (position, samples)
        position += len(entries)
    if held:
        yield held[0], Log(*held[1].aligned(), held[1].reply)


def _aligned(samples: Samples, following: Samples) -> Log:
    """Only the next step tells what acted after a piece's last tick."""
    longer = Samples._make(np.concatenate([a, b[:1]]) for a, b in zip(samples, following, strict=True))
    return Log(*longer.aligned(), longer.reply).rows(0, -1)


def csv_names(names: Sequence[str]) -> bytes:
    """A header line in which every name stays text."""
    # A spreadsheet would run these as formulas. The apostrophe prevents that, and our reader drops it.
    texts = [f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name for name in names]
    # Quoting keeps a name whole in a spreadsheet that splits on semicolons or tabs.
    awkward = any(mark in name for name in names for mark in ";\t\r")
    line = io.StringIO()
    csv.writer(line, lineterminator="\n", quoting=csv.QUOTE_ALL if awkward else csv.QUOTE_MINIMAL).writerow(
        texts
    )
    return line.getvalue().encode()


def csv_header(config: SessionConfig) -> bytes:
    names = [channel.name for channel in config.inputs] + [channel.name for channel in config.outputs]
    return csv_names([_unlike("seq", names), _unlike("time", names), *names])


def _unlike(name: str, taken: list[str]) -> str:
    return _unlike(f"{name}_", taken) if name in taken else name


def csv_rows(config: SessionConfig, log: Log) -> bytes:
    """Lines of ``seq, time, inputs, outputs`` that read back exactly. An unknown value is an empty cell."""
    if not len(log.seq):
        return b""
    time, digits = log.seq * config.dt, 9 - math.floor(math.log10(config.dt))
    if round(config.dt, digits) == config.dt:
        time = time.round(digits)  # 0.3, not 0.30000000000000004.
    values = to_json(np.column_stack([time, log.u, log.y]))
    lines = values[2:-2].replace(b"null", b"").split(b"],[")
    return b"".join([b"%d,%s\n" % row for row in zip(log.seq.tolist(), lines, strict=True)])
