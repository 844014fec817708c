"""An experiment: configuration and samples in, inputs out.

REST, WebSocket, blocks, ``excite.local`` and crash recovery all drive this one deterministic state machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.ma import MaskedArray

from excite_solvers.config import SessionConfig
from excite_solvers.errors import InvalidInputError, SequenceError, TooLargeError, WriterError
from excite_solvers.limits import InputLimits
from excite_solvers.online import messages, snapshot
from excite_solvers.online.engine import Engine
from excite_solvers.online.faults import abort_reason, rig_findings
from excite_solvers.online.kernels import ticks
from excite_solvers.online.kernels.state import FINE, INVALID
from excite_solvers.online.log import BLOCK, EVENT, HEADER, STEP, Entry
from excite_solvers.online.review import meets_goal, read
from excite_solvers.results.session import Progress, Report
from excite_solvers.schema import Floats

_SAVED = ("state", "reason", "samples", "next_seq", "writer", "_owned", "_ending")


class Reply(NamedTuple):
    seq: int
    u: Floats  # (inputs,) for a step, (ticks, inputs) for a block.
    state: str
    start: int | None  # The tick of a block's first input.
    entry: bytes | None  # To be stored before answering; None if the message changed nothing.


class Experiment:
    """Not thread-safe. A call that raises an ``Error`` has changed nothing.

    Model fits ("reviews") run on ``reviewer``, or inline without one, and take effect at a fixed later tick.
    """

    def __init__(self, config: SessionConfig, reviewer: Executor | None = None) -> None:
        self.config = config
        self.state = "running"
        self.reason: str | None = None
        self.samples = 0
        self.next_seq = 0
        self.writer: str | None = None
        self._owned = False
        self._ending: str | None = None  # The state in which the ramp to rest will end.
        self._last = b""  # The entry of the last step or block.
        self._engine = Engine(config, reviewer)
        self._limits = InputLimits(config)
        self._quiet_until = 0  # Steps before this tick need nothing but the kernel.
        m, p = len(config.inputs), len(config.outputs)
        self._message = self._engine.rig.message
        self._y, self._applied, self._before, self._u = np.split(self._message, [p, p + m, p + 2 * m])

    def step(self, seq: int, y: Any, applied: Any = None, writer: str | None = None) -> Reply:
        """Take the outputs measured at tick ``seq``, and answer with the input for ``seq + delay``."""
        in_turn = type(seq) is int and seq == self.next_seq < self._quiet_until and writer == self.writer
        if in_turn and self._fill(y, applied):
            fault = ticks.step(*self._engine.handles, seq, True)
            if fault == FINE:
                self.samples += 1
                self.next_seq = seq + 1
                self._last = (
                    HEADER.pack(STEP, 0, 0, seq, seq + self.config.delay, 1, 1) + self._message.tobytes()
                )
                return Reply(seq, self._u.copy(), "running", None, self._last)
            if fault != INVALID:
                return self._answer_step(seq, {}, fault)

        seq = messages.checked_count("seq", seq, messages.MAX_SEQ)
        y = messages.checked_row("y", y, self.config.outputs)[None]
        if applied is not None:
            applied = messages.checked_row("applied", applied, self.config.inputs)
        elif self.config.mode == "dither" and seq > 0 and not self._over:
            raise InvalidInputError(
                "In dither mode, send applied: the total input that acted since the last tick."
            )
        u = np.full((1, len(self._u)), np.inf if applied is None else applied)
        if repeated := self._admit(STEP, seq, y, u, 1, writer):
            return Reply(seq, repeated.reply[0], repeated.state, None, None)
        if self._over:
            return Reply(seq, self._limits.rest.copy(), self.state, None, None)
        note = self._prepare(seq, 1, 0, writer)
        self._y[:], self._applied[:] = y[0], u[0]
        return self._answer_step(seq, note, ticks.step(*self._engine.handles, seq, self._ending is None))

    def block(self, seq: int, y: Any, u: Any, next: int, writer: str | None = None) -> Reply:
        """Take the rows measured from tick ``seq`` on, and answer with ``next`` more inputs."""
        seq = messages.checked_count("seq", seq, messages.MAX_SEQ)
        count = messages.checked_count("next", next, messages.MAX_BLOCK_ROWS)
        y = messages.checked_rows("y", y, self.config.outputs)
        u = messages.checked_rows("u", u, self.config.inputs)
        if len(y) != len(u):
            raise InvalidInputError(f"y has {len(y)} rows and u has {len(u)}; send both for every tick.")
        if repeated := self._admit(BLOCK, seq, y, u, count, writer):
            return Reply(seq, repeated.reply, repeated.state, repeated.start, None)
        engine, end = self._engine, seq + len(y)
        earliest = end + self.config.delay
        if self._over:
            return Reply(seq, np.tile(self._limits.rest, (count, 1)), self.state, earliest, None)
        start = max(engine.issued_until, earliest)
        if start + count - end > messages.MAX_QUEUED:
            raise TooLargeError(f"At most {messages.MAX_QUEUED:,} inputs may be queued; send rows first.")

        note = self._prepare(seq, len(y), start + count - end, writer)
        before, inputs = np.empty(len(self._u)), np.empty((count, len(self._u)))
        self._count(seq, len(y), note, ticks.block(*engine.handles, seq, y, u, before))
        if self._ending:
            start = earliest
            self._ramp(start, inputs)
        ticks.issue(*engine.handles, start, inputs, self._ending is None)
        self._close(Entry(BLOCK, self.state, seq, start, y, u, before, inputs, note).encode())
        return Reply(seq, inputs, self.state, start, self._last)

    def stop(self, reason: str = "stopped on request", abandoned: bool = False) -> bytes | None:
        """End the run. Returns the entry to store, if that changed anything.

        ``abandoned`` says that the rig gave up and has come to rest by itself, so no ramp is left to do.
        """
        if self._over or (self._ending and not abandoned):
            return None
        note: dict[str, Any] = {}
        if not self._ending:
            self._end(note, "aborted" if abandoned else "finished", reason)
        may_act = self._engine.issued(self.next_seq - 1, self._engine.issued_until)
        ramps = not abandoned and (np.abs(may_act - self._limits.rest) > self._limits.max_step).any()
        self.state = "stopping" if ramps else str(self._ending)
        return Entry.event(self.state, note).encode()

    def take_over(self, writer: str | None) -> bytes | None:
        """Make ``writer`` the owner. Returns the entry to store, if it was not."""
        if self._owned and writer == self.writer:
            return None
        self.writer, self._owned = writer, True
        return Entry.event(self.state, {"writer": writer}).encode()

    def replay(self, stored: bytes) -> None:
        """Take in a logged entry. Its reply and its ending are the log's: nothing is planned again."""
        entry, engine = Entry.parse(self.config, stored), self._engine
        if "writer" in entry.note:
            self.take_over(entry.note["writer"])
        if entry.kind != EVENT:
            if not self._ending and "put_off" not in entry.note:
                engine.finish_review()
            engine.make_room(len(entry.y), entry.start + len(entry.reply) - entry.seq - len(entry.y))
            if entry.kind == STEP:
                self._y[:], self._applied[:] = entry.y[0], entry.before
                ticks.step(*engine.handles, entry.seq, False)
            else:
                ticks.block(*engine.handles, entry.seq, entry.y, entry.u, entry.before)
            ticks.issue(*engine.handles, entry.start, entry.reply, False)
            self._count(entry.seq, len(entry.y))
        if "ending" in entry.note:
            self._end({}, *entry.note["ending"])
        self.state = entry.state
        if entry.kind != EVENT:
            self._close(stored)

    def tidy(self) -> None:
        """Do, after a reply, the work with which the next step would begin. Results do not depend on it."""
        ticks.tidy(*self._engine.handles)

    def awaited(self, seq: int) -> Future[Any] | None:
        """The review that a message would now block on. An event loop waits for it first."""
        if seq == self.next_seq < self._quiet_until or self._ending:
            return None
        return self._engine.awaited(seq)

    def progress(self) -> Progress:
        report = self._engine.report
        return Progress(
            samples=report.samples,
            verdict=report.verdict,
            accuracy=report.accuracy,
            findings=[*report.findings, *rig_findings(self.config, self._engine.rig)],
            history=self._engine.agenda.history,
        )

    def reading(self) -> Callable[[], Report]:
        """Copy the data so far. The result, which can be pickled, fits a model to them when called."""
        engine = self._engine
        stopped_on = engine.report if self._ending == "finished" and engine.report.model else None
        return partial(read, engine.evidence(self.samples), rig_findings(self.config, engine.rig), stopped_on)

    def snapshot(self) -> bytes:
        return snapshot.save(
            self._engine, {name: getattr(self, name) for name in _SAVED} | {"last": self._last.hex()}
        )

    @classmethod
    def restore(
        cls, config: SessionConfig, saved: bytes, reviewer: Executor | None = None
    ) -> Experiment | None:
        """The experiment of a snapshot; None if other code wrote it, and the whole log must be replayed."""
        self = cls(config, reviewer)
        protocol = snapshot.load(self._engine, saved)
        if protocol is None:
            return None
        for name in _SAVED:
            setattr(self, name, protocol[name])
        self._last = bytes.fromhex(protocol["last"])
        if self._engine.agenda.due_at is not None and not self._ending:
            self._engine.submit(self.next_seq)
        return self

    @property
    def _over(self) -> bool:
        return self.state in ("finished", "aborted")

    def _fill(self, y: Any, applied: Any) -> bool:
        """Copy a step into the kernel's message. False leaves it to the full checks."""
        if isinstance(y, MaskedArray) or isinstance(applied, MaskedArray):
            return False
        try:
            if len(y) != len(self._y) or (self.config.mode == "dither" and applied is None):
                return False
            np.copyto(self._y, y)  # Unlike assignment, this refuses complex values.
            if applied is None:
                self._applied.fill(math.inf)
                return True
            np.copyto(self._applied, applied)
            return len(applied) == len(self._applied) and ticks.in_range(self._applied)
        except (TypeError, ValueError, OverflowError):
            return False

    def _admit(
        self, kind: int, seq: int, y: Floats, u: Floats, count: int, writer: str | None
    ) -> Entry | None:
        """Refuse a message that is out of turn. Returns the stored entry if this is the last one again."""
        if self._owned and writer != self.writer:
            raise WriterError("Another writer owns this session. Take it over if that one has gone.")
        if self._last and seq <= self.next_seq:
            last = Entry.parse(self.config, self._last)
            if (last.kind, last.seq, len(last.reply)) == (kind, seq, count) and all(
                np.array_equal(sent, stored, equal_nan=True) for sent, stored in ((y, last.y), (u, last.u))
            ):
                return last
        if seq < self.next_seq:
            raise SequenceError(
                f"Tick {seq} is stored already, or was passed over. Go on from seq {self.next_seq}.",
                expected=self.next_seq,
            )
        return None

    def _prepare(self, seq: int, rows: int, queued: int, writer: str | None) -> dict[str, Any]:
        """Get ready for a message that will be stored. Returns the start of its note."""
        engine, note = self._engine, dict[str, Any]()
        if self.take_over(writer):
            note["writer"] = writer
        if not self._ending:
            if engine.must_put_off(seq):
                note["put_off"] = True
            elif engine.finish_review() and meets_goal(self.config, engine.report):
                self._end(note, "finished", f"the accuracy of {self.config.stop.accuracy:g} was reached")
        engine.make_room(rows, queued)
        if not self._ending and self.samples + rows >= (self.config.stop.max_samples or math.inf):
            self._end(note, "finished", f"max_samples, {self.config.stop.max_samples}, was reached")
        return note

    def _count(self, seq: int, rows: int, note: dict[str, Any] | None = None, fault: int = FINE) -> None:
        self.samples += rows
        self.next_seq = seq + rows
        if note is not None and fault != FINE and self._ending != "aborted":
            self._end(note, "aborted", abort_reason(self.config, self._engine.rig))

    def _end(self, note: dict[str, Any], state: str, reason: str) -> None:
        self._ending, self.reason, self._quiet_until = state, reason, 0
        note["ending"], self._engine.rig.now["ending"] = [state, reason], 1

    def _answer_step(self, seq: int, note: dict[str, Any], fault: int) -> Reply:
        self._count(seq, 1, note, fault)
        start, reply = seq + self.config.delay, self._u[None].copy()
        if self._ending:
            self._ramp(start, reply)
            ticks.issue(*self._engine.handles, start, reply, False)
        sent = self._y[None], self._applied[None]
        self._close(Entry(STEP, self.state, seq, start, *sent, self._before, reply, note).encode())
        return Reply(seq, reply[0], self.state, None, self._last)

    def _ramp(self, start: int, inputs: Floats) -> None:
        """Fill ``inputs`` with the way to rest, and end the run if the first of them is there."""
        u = self._limits.toward_rest(ticks.input_before(self._engine.handles[0], start))
        self.state = str(self._ending) if np.array_equal(u, self._limits.rest) else "stopping"
        inputs[:] = self._limits.rest
        for row in inputs:
            if np.array_equal(u, self._limits.rest):
                break
            row[:], u = u, self._limits.toward_rest(u)

    def _close(self, entry: bytes) -> None:
        self._last = entry
        if not self._ending:
            self._engine.begin_review(self.samples, self.next_seq)
            remaining = (self.config.stop.max_samples or messages.MAX_SEQ) - self.samples - 1
            self._quiet_until = min(
                self.next_seq + min(self._engine.quiet_ticks(), remaining), messages.MAX_SEQ
            )
