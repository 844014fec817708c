"""The entries of a session's log: each request, the input taken as applied, and the reply.

Format 1. An entry is ``HEADER``, then little-endian float64 values, then a JSON note if its size is not 0.

========  ==================================================================================
step      y, applied as sent (infinite if left out), the input taken as applied, the reply
block     the input taken to have acted before the first row, y rows, u rows, the reply's rows
event     no values: a stop or a take-over
========  ==================================================================================

NaN is a missing value. A note may name the new ``writer``, the run's ``ending`` as ``[state, reason]``,
and that a review which was due was ``put_off``.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record, Run
from excite_solvers.schema import Floats, Ints

LOG_FORMAT = 1
STEP, BLOCK, EVENT = range(3)
STATES = ("running", "stopping", "finished", "aborted")
# Kind, state, size of the note, seq, first tick of the reply, rows sent, rows of the reply.
HEADER = struct.Struct("<BBxxIqqII")
LONGEST_GAP_IN_A_RUN = 64


class Entry(NamedTuple):
    kind: int
    state: str
    seq: int
    start: int
    y: Floats  # (rows, outputs)
    u: Floats  # (rows, inputs), as sent
    before: Floats  # (inputs,)
    reply: Floats  # (ticks, inputs)
    note: dict[str, Any]

    def encode(self) -> bytes:
        note = json.dumps(self.note).encode() if self.note else b""
        sizes = len(self.y), len(self.reply)
        header = HEADER.pack(self.kind, STATES.index(self.state), len(note), self.seq, self.start, *sizes)
        sent = (self.y, self.u, self.before) if self.kind == STEP else (self.before, self.y, self.u)
        return b"".join([header, *(part.astype("<f8").tobytes() for part in (*sent, self.reply)), note])

    @classmethod
    def event(cls, state: str, note: dict[str, Any]) -> Entry:
        nothing = np.empty(0)
        return cls(EVENT, state, 0, 0, nothing, nothing, nothing, nothing, note)

    @classmethod
    def parse(cls, config: SessionConfig, entry: bytes) -> Entry:
        kind, state, note_size, seq, start, rows, ticks = HEADER.unpack_from(entry)
        note = json.loads(entry[-note_size:]) if note_size else {}
        if kind == EVENT:
            return cls.event(STATES[state], note)
        m, p = len(config.inputs), len(config.outputs)
        sent = rows * (p + m)
        values = np.frombuffer(entry, "<f8", sent + m + ticks * m, HEADER.size).copy()
        before, table = (values[sent : sent + m], values[:sent]) if kind == STEP else (values[:m], values[m:])
        y, u = table[: rows * p].reshape(rows, p), table[rows * p : sent].reshape(rows, m)
        return cls(kind, STATES[state], seq, start, y, u, before, values[sent + m :].reshape(ticks, m), note)


class Samples(NamedTuple):
    """One row for each stored tick. NaN is unknown."""

    seq: Ints
    y: Floats
    before: Floats  # The input that acted up to the tick.
    after: Floats  # The input that acted from it, if a block said so.
    reply: Floats  # What a step was answered.

    def aligned(self) -> tuple[Ints, Floats, Floats]:
        """``seq, u, y``, with the ``u`` that acted from each tick to the next."""
        u = self.after.copy()
        adjacent = np.flatnonzero(np.diff(self.seq) == 1)
        u[adjacent] = self.before[adjacent + 1]
        return self.seq, u, self.y


def decode(config: SessionConfig, entries: Sequence[bytes]) -> Samples:
    """The ticks in any stretch of a log."""
    m, p = len(config.inputs), len(config.outputs)
    step_size = HEADER.size + 8 * (p + 3 * m)
    parts = [Samples(np.empty(0, np.int64), np.empty((0, p)), *[np.empty((0, m))] * 3)]
    for kind, group in groupby(entries, key=lambda entry: entry[0]):
        if kind == STEP:
            table = np.frombuffer(b"".join(entry[:step_size] for entry in group), "<f8")
            table = table.reshape(-1, step_size // 8)
            y, _, before, reply = np.split(table[:, HEADER.size // 8 :], [p, p + m, p + 2 * m], axis=1)
            parts.append(Samples(table.view("<i8")[:, 1], y, before, np.full_like(reply, np.nan), reply))
        elif kind == BLOCK:
            for block in (Entry.parse(config, entry) for entry in group):
                before = np.vstack([block.before, block.u])[:-1]
                seq = block.seq + np.arange(len(block.y))
                parts.append(Samples(seq, block.y, before, block.u, np.full_like(block.u, np.nan)))
    return _joined(parts)


def _joined(parts: Iterable[Samples]) -> Samples:
    return Samples(*map(np.concatenate, zip(*parts, strict=True)))


def to_record(config: SessionConfig, entries: Iterable[bytes]) -> Record:
    """A whole log, for a batch method. A short gap becomes rows of NaN, and a long one starts a new run."""
    remaining = iter(entries)
    pages = iter(lambda: list(islice(remaining, 8192)), [])
    seq, u, y = _joined([decode(config, []), *(decode(config, page) for page in pages)]).aligned()
    runs = []
    for rows in np.split(np.arange(len(seq)), np.flatnonzero(np.diff(seq) > LONGEST_GAP_IN_A_RUN) + 1):
        if len(rows) and np.isnan(u[rows[-1]]).any():
            rows = rows[:-1]  # Nothing has yet said what acted after the last tick.
        if len(rows):
            ticks = seq[rows] - seq[rows[0]]
            run = Run(*(np.full((ticks[-1] + 1, values.shape[1]), np.nan) for values in (u, y)))
            run.u[ticks], run.y[ticks] = u[rows], y[rows]
            runs.append(run)
    if not runs:
        raise InvalidInputError("The session holds no samples yet; run it first.")
    return session_record(config, runs)


def session_record(config: SessionConfig, runs: Iterable[Run]) -> Record:
    inputs, outputs = tuple(c.name for c in config.inputs), tuple(c.name for c in config.outputs)
    return Record(config.dt, tuple(runs), inputs, outputs)
