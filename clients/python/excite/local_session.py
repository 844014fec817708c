"""A session in this process: the server's experiment, with a temporary file for a store."""

from __future__ import annotations

import functools
import marshal
import os
import secrets
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from excite.errors import InUseError
from excite.logs import Log, csv_header, csv_rows, decode_pieces
from excite.pacing import logger
from excite.rig import Reply
from excite.session import Session
from excite.status import FINAL_STATES, Status, no_model, standing, status_of
from excite_solvers.config import SessionConfig
from excite_solvers.online.log import decode
from excite_solvers.results import LinearModel
from excite_solvers.schema import Floats

if TYPE_CHECKING:
    from excite_solvers.results.session import Report

_SPOOL_ENTRIES = 512


def local(config: SessionConfig | Mapping[str, Any]) -> LocalSession:
    """A session with no server: the same calls and results. Its log lasts as long as the object."""
    return LocalSession(SessionConfig.parse(config))


@functools.cache
def _warm_up() -> None:
    from excite_solvers.online.warmup import warm_up

    notice = threading.Timer(10, logger.warning, ["Preparing Excite's kernels. A first use compiles them."])
    notice.start()
    try:
        warm_up()
    finally:
        notice.cancel()


class LocalSession(Session):
    def __init__(self, config: SessionConfig) -> None:
        from excite_solvers.online.experiment import Experiment

        _warm_up()
        self.id, self.config, self._created = f"local-{secrets.token_hex(4)}", config, time.time()
        self._experiment = Experiment(config, ThreadPoolExecutor(1, "review"))
        self.state, self.next_seq = self._experiment.state, 0
        self._lock = threading.Lock()
        self._heard: float | None = None
        self._replies: deque[tuple[Reply, float]] = deque(maxlen=config.delay + 2)
        self._by_hand = deque(maxlen=config.delay + 1)
        self._report: tuple[int, Report] | None = None
        self._entries: list[bytes] = []  # The end of the log, not yet spooled.
        self._spooled = 0
        self._spool = tempfile.SpooledTemporaryFile(2**18)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def step(self, y: ArrayLike, applied: ArrayLike | None = None, seq: int | None = None) -> Floats:
        # This takes microseconds, so every call and attribute counts.
        experiment = self._experiment
        with self._lock:
            seq, u, self.state, _, entry = experiment.step(self.next_seq if seq is None else seq, y, applied)
            self.next_seq, self._heard = seq + 1, time.time()
            if entry is not None:
                self._by_hand.append(entry)
                self._entries.append(entry)
                if len(self._entries) >= _SPOOL_ENTRIES:
                    self._flush()
        return u

    def post_step(self, seq: int, y: ArrayLike, applied: ArrayLike | None) -> None:
        u = self.step(y, applied, seq)
        self._replies.append((Reply(seq, u, self.state), time.perf_counter()))

    def post_block(self, seq: int, y: ArrayLike, u: ArrayLike, next: int) -> None:
        with self._lock:
            seq, rows, self.state, self.start, entry = self._experiment.block(seq, y, u, next)
            self.next_seq, self._heard = seq + (0 if y is None else len(y)), time.time()  # type: ignore[arg-type]
            self._keep(entry)
        self._replies.append((Reply(seq, rows, self.state, self.start), time.perf_counter()))

    def _find(self, seq: int) -> tuple[Reply, float]:
        return next(answer for answer in reversed(self._replies) if answer[0].seq == seq)

    def collect(self, seq: int, deadline: float) -> Reply | None:
        reply, ready = self._find(seq)
        return reply if ready <= deadline else None

    def wait_for(self, seq: int) -> Reply:
        return self._find(seq)[0]

    def _keep(self, entry: bytes | None) -> None:
        if entry is not None:
            self._entries.append(entry)
            self._flush()

    def _flush(self) -> None:
        piece = marshal.dumps(self._entries)
        self._spool.seek(0, os.SEEK_END)
        self._spool.write(len(piece).to_bytes(8) + piece)
        self._spooled += len(self._entries)
        self._entries = []

    def _pieces(self) -> Iterator[list[bytes]]:
        with self._lock:
            position, end, tail = 0, self._spool.seek(0, os.SEEK_END), list(self._entries)
        while position < end:
            with self._lock:
                self._spool.seek(position)
                piece = self._spool.read(int.from_bytes(self._spool.read(8)))
                position = self._spool.tell()
            yield marshal.loads(piece)
        if tail:
            yield tail

    def samples(self) -> Log:
        return Log.join(self.config, (log for _, log in decode_pieces(self.config, self._pieces())))

    def csv(self) -> Iterator[bytes]:
        yield csv_header(self.config)
        for _, log in decode_pieces(self.config, self._pieces()):
            yield csv_rows(self.config, log)

    def _known_report(self) -> Report | None:
        current = self._report is not None and self._report[0] == self._spooled + len(self._entries)
        return self._report[1] if self._report and current else None

    def _read(self) -> Report:
        with self._lock:
            if report := self._known_report():
                return report
            revision, reading = self._spooled + len(self._entries), self._experiment.reading()
        report = reading()
        self._report = (revision, report)
        return report

    def status(self, fresh: bool | None = None) -> Status:
        report = None if fresh is False else self._read()
        with self._lock:
            fields = standing(self._experiment, report or self._known_report())
        return status_of(self.id, self.config, self._created, self._heard, fields)

    def model(self) -> LinearModel:
        report = self._read()
        if report.model is None:
            raise no_model(report)
        return report.model.model_copy(deep=True)

    def _stop(self, reason: str, abandoned: bool = False, timeout: float | None = None) -> Status:
        with self._lock:
            self._keep(self._experiment.stop(reason, abandoned))
        return self.status(fresh=False)

    def _hand_replies(self) -> Iterable[tuple[int, ArrayLike]]:
        steps = decode(self.config, list(self._by_hand))
        return zip(steps.seq, steps.reply, strict=True)

    def delete(self) -> None:
        with self._lock:
            if self._experiment.state not in FINAL_STATES and (self._spooled or self._entries):
                raise InUseError("This session is running. Stop it first, and step until it is done.")
            self._spool.truncate(0)
            self._entries, self._spooled, self._report = [], 0, None

    def prepare(self) -> None:
        """The kernels were loaded when the session was made."""

    def close(self) -> None:
        """The log stays readable, and goes with this object."""
