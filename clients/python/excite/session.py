"""A session as its user sees it, whether it lives on a server or in this process."""

from __future__ import annotations

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from excite.logs import Log
from excite.pacing import Clock, logger, progress_bar, real_time
from excite.rig import Reply
from excite.running import BlockLoop, StepLoop
from excite.status import FINAL_STATES, Status
from excite_solvers.config import SessionConfig
from excite_solvers.errors import Error, InvalidInputError, WriterError
from excite_solvers.results import LinearModel
from excite_solvers.schema import Floats

_LONGEST_REASON = 200


class Session(ABC):
    """One experiment on one rig. One thread steps it; any may read it or stop it."""

    id: str
    config: SessionConfig
    state: str  # That of the last reply.
    next_seq: int
    start: int | None = None  # The tick of the first row that the last block was answered with.
    missed = 0  # Ticks of the last run that got no reply in time.
    _by_hand: deque[Any]  # The last delay + 1 steps made by hand, in the form that _hand_replies reads.

    @property
    def done(self) -> bool:
        return self.state in FINAL_STATES

    def step(self, y: ArrayLike, applied: ArrayLike | None = None, seq: int | None = None) -> Floats:
        """Store the ``y`` measured at this tick, and return the input to apply ``delay`` ticks on.

        NaN in ``y`` is a missing value. ``applied`` is the input that really acted since the last tick.
        ``seq`` counts ticks; give it if some have passed without a step.
        """
        seq = self.next_seq if seq is None else seq
        self.post_step(seq, y, applied)
        return self.wait_for(seq).u

    def step_within(
        self, seconds: float, y: ArrayLike, applied: ArrayLike | None = None, seq: int | None = None
    ) -> Reply | None:
        """A step with a deadline: None if its reply is late, or the server is away. The tick is spent."""
        deadline = time.perf_counter() + seconds
        seq = self.next_seq if seq is None else seq
        self.post_step(seq, y, applied)
        reply = self.collect(seq, deadline)
        self.next_seq = seq + 1
        return reply

    def block(self, y: ArrayLike, u: ArrayLike, next: int, seq: int | None = None) -> Floats:
        """Store a block of ticks, and return the inputs for ``next`` more, from tick ``self.start`` on.

        Row ``i`` holds the ``y`` measured at tick ``seq + i``, and the ``u`` that acted from then on.
        """
        seq = self.next_seq if seq is None else seq
        self.post_block(seq, y, u, next)
        return self.wait_for(seq).u

    def run(
        self,
        measure: Callable[[], ArrayLike],
        apply: Callable[[Floats], Any],
        *,
        applied: Callable[[], ArrayLike] | None = None,
        paced: bool = True,
        progress: bool | None = None,
    ) -> Status:
        """Run the experiment to its end, one tick every ``dt``, and return its status.

        Each tick calls ``measure`` and then ``apply``, once each. A late reply is discarded and the input
        held. On any exception, Ctrl-C or ``max_missed`` ticks without a reply, the input ramps to rest, the
        session is stopped, and the exception goes on.

        Parameters
        ----------
        apply
            Puts an input into effect at once. It gets each reply ``delay`` ticks after its measurement.
        applied
            Returns the input that really acted during the last tick, if that can differ from what ``apply``
            was given. Required in dither mode, where it is the total input.
        paced
            False for a simulation: ticks follow each other at once, and no reply is ever late.
        progress
            Whether to show a progress bar. By default, only on a terminal.
        """
        make = lambda clock: StepLoop(self, clock, measure, apply, applied, self._held())  # noqa: E731
        return self._drive(make, applied, paced, progress)

    def run_blocks(
        self,
        measure: Callable[[int], ArrayLike],
        apply: Callable[[Floats, int], Any],
        size: int,
        *,
        ahead: int = 2,
        applied: Callable[[int], ArrayLike] | None = None,
        replace: bool = True,
        paced: bool = True,
        progress: bool | None = None,
    ) -> Status:
        """Like ``run``, for a rig that ticks by its own clock and buffers its inputs and outputs.

        Parameters
        ----------
        measure
            ``measure(n)`` returns the next ``n`` rows of ``y``, waiting for them if need be.
        apply
            ``apply(u, start)`` queues rows to play from tick ``start`` on, in place of any queued for those
            ticks. The first call starts the rig. When its queue runs out, the rig holds the last row.
        size, ahead
            Ticks in a block, and blocks in the queue. A reply may take ``ahead - 1.25`` blocks' time.
        applied
            ``applied(n)`` returns the rows of input that really acted in the block just measured.
        replace
            False if the rig cannot take back rows. Then a ramp to rest follows the queue, and so comes later.
        """
        if size < 1 or ahead < 2:
            raise InvalidInputError("size must be at least 1 tick, and ahead at least 2 blocks.")
        held = self._held()
        make = lambda clock: BlockLoop(self, clock, measure, apply, applied, held, size, ahead, replace)  # noqa: E731
        return self._drive(make, applied, paced, progress)

    def _drive(
        self, make: Callable[[Clock], StepLoop | BlockLoop], applied: object, paced: bool, show: bool | None
    ) -> Status:
        if self.config.mode == "dither" and applied is None:
            raise InvalidInputError("In dither mode, pass applied: a function that returns the total input.")
        self.prepare()
        with progress_bar(self, show), real_time(paced):
            before = self.status(fresh=False)
            # Time has passed since an earlier step, and seq must show it.
            first = before.next_seq + (max(0, round((before.idle_s or 0) / before.dt) - 1) if paced else 0)
            loop = make(Clock(before.dt, first, paced))
            try:
                loop.run(first)
            except BaseException as error:
                self.give_up(error, at_rest=loop.come_to_rest(error))
                raise
            finally:
                self.missed = loop.missed
                self._by_hand.clear()
            status = self.status()
        if status.state == "aborted":
            logger.warning("The run was aborted: %s", status.reason)
        return status

    def _held(self) -> Floats | None:
        """The input that steps made by hand have left the rig with. None if it is at rest."""
        acted = [u for seq, u in self._hand_replies() if seq + self.config.delay < self.next_seq]
        return np.array(acted[-1], dtype=np.float64) if acted else None

    def give_up(self, error: BaseException, at_rest: bool) -> None:
        """Tell the server, if it is there and the session is still ours, that the rig's loop has ended."""
        if not isinstance(error, WriterError):
            cause = (
                error.detail if isinstance(error, Error) else f"the rig's loop raised {type(error).__name__}"
            )
            with contextlib.suppress(Error):
                self.state = self._stop(cause[:_LONGEST_REASON], abandoned=at_rest, timeout=2.0).state

    def stop(self, reason: str = "stopped on request") -> Status:
        """End the run. Keep stepping until ``done``: the replies ramp to rest."""
        return self._stop(reason[:_LONGEST_REASON] or "stopped on request")

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the log as a CSV file that ``excite fit`` reads. A failure leaves an older file as it was."""
        partial = Path(f"{os.fspath(path)}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(self.csv())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session {self.id} {self.config.name!r}: {self.state}, next_seq {self.next_seq}>"

    @abstractmethod
    def status(self, fresh: bool | None = None) -> Status:
        """The verdict is that of ``model()``. With ``fresh=False`` it is the latest review's, at once."""

    @abstractmethod
    def model(self) -> LinearModel:
        """The model of all data so far. Raises ``NotIdentifiableError`` until they determine one."""

    @abstractmethod
    def samples(self) -> Log:
        """The whole log, as arrays."""

    @abstractmethod
    def csv(self) -> Iterator[bytes]:
        """The whole log as CSV, piece by piece."""

    @abstractmethod
    def delete(self) -> None:
        """Remove the session's log for good. Stop it first."""

    @abstractmethod
    def close(self) -> None:
        """Let go of sockets and files. The run is not stopped."""

    @abstractmethod
    def _stop(self, reason: str, abandoned: bool = False, timeout: float | None = None) -> Status: ...

    @abstractmethod
    def _hand_replies(self) -> Iterable[tuple[int, ArrayLike]]:
        """The seq and the reply of each step in ``_by_hand``."""

    # What a rig loop is built from: run, run_blocks and the bridge.

    @abstractmethod
    def prepare(self) -> None:
        """Do all that could make a first step slow."""

    @abstractmethod
    def post_step(self, seq: int, y: ArrayLike, applied: ArrayLike | None) -> None:
        """Send without waiting."""

    @abstractmethod
    def post_block(self, seq: int, y: ArrayLike, u: ArrayLike, next: int) -> None:
        """Send without waiting."""

    @abstractmethod
    def collect(self, seq: int, deadline: float) -> Reply | None:
        """The reply to ``seq``, if it is here by this ``time.perf_counter``. Older ones are discarded."""

    @abstractmethod
    def wait_for(self, seq: int) -> Reply:
        """The reply to ``seq``, however long it takes. Raises ``UnavailableError`` after the timeout."""
