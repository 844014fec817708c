"""What the rig's side must do about late replies and failures. No I/O, so that all rig loops share it."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from excite.errors import MissedRepliesError
from excite.status import FINAL_STATES
from excite_solvers.config import SessionConfig
from excite_solvers.limits import InputLimits
from excite_solvers.schema import Floats


class Reply(NamedTuple):
    """The server's answer. For a block, ``u`` has a row for each tick from ``start`` on."""

    seq: int
    u: Floats
    state: str
    start: int | None = None


def approach(limits: InputLimits, u: Floats, wanted: Floats) -> Floats:
    """``wanted`` itself, or else the furthest point on the straight way to it that ``max_step`` allows."""
    excess = np.max(np.abs(wanted - u) / limits.max_step)
    return wanted if excess <= 1 + 1e-9 else u + (wanted - u) / excess


def ramp_to_rest(limits: InputLimits, u: Floats) -> Floats:
    """The inputs that follow ``u``, one row a tick. The last is ``rest``."""
    rows = [limits.toward_rest(u)]
    while not np.array_equal(rows[-1], limits.rest):
        rows.append(limits.toward_rest(rows[-1]))
    return np.array(rows)


def missed_replies(ticks: int) -> MissedRepliesError:
    return MissedRepliesError(
        f"No reply came in time for {ticks} ticks in a row, so the rig was brought to rest. If the server "
        "is running, allow it more time: raise delay or max_missed, or use blocks."
    )


class RigRules:
    """Turns replies, or the lack of them, into the inputs that a rig may apply.

    A late reply is replaced by the input before it. After ``max_missed`` ticks of that, or after ``abort``,
    the inputs ramp to rest, and replies no longer count.
    """

    def __init__(self, config: SessionConfig, acting: Floats | None = None) -> None:
        self._limits = InputLimits(config)
        self._delay, self._max_missed = config.delay, config.max_missed
        self.u = self._limits.rest if acting is None else acting  # The last input handed out.
        self.state = "running"
        self.error: BaseException | None = None
        self.missed = 0
        self._ending: str | None = None
        self._first_missed: int | None = None
        self._last_seq: int | None = None
        self._off_plan = True  # The server may count its first slew from inputs issued before our time.
        self._handed = deque([(-np.inf, self.u)], maxlen=config.delay + 3)

    @property
    def done(self) -> bool:
        return self.state in FINAL_STATES

    def answer(self, seq: int, reply: Reply | None) -> Floats:
        """The input to hand out in answer to tick ``seq``, given its reply if that came in time."""
        if self._last_seq is not None and seq > self._last_seq + 1:
            self.missed += seq - self._last_seq - 1
            self._off_plan = True
        self._last_seq = seq
        if self._ending is None:
            self._miss(seq) if reply is None else self._follow(reply)
        if self._ending is not None:
            self.u = self._limits.toward_rest(self.u)
            self.state = self._ending if np.array_equal(self.u, self._limits.rest) else "stopping"
        self._handed.append((seq, self.u))
        return self.u

    def _follow(self, reply: Reply) -> None:
        self._first_missed = None
        if reply.state in FINAL_STATES:
            self._ending = reply.state
            return
        self.state = reply.state
        # After a miss, the server may have counted the slew limit from an input that never acted.
        self.u = approach(self._limits, self.u, reply.u) if self._off_plan else reply.u
        self._off_plan = self.u is not reply.u

    def _miss(self, seq: int) -> None:
        self.missed += 1
        self._off_plan = True
        if self._first_missed is None:
            self._first_missed = seq
        if (ticks := seq - self._first_missed + 1) >= self._max_missed:
            self.abort(missed_replies(ticks))

    def abort(self, error: BaseException) -> None:
        """Give up on the server: from now on ``answer`` ramps to rest."""
        self.error = self.error or error
        if not self.done:
            self._ending, self.state = "aborted", "stopping"

    def applied(self, seq: int) -> Floats:
        """What acted from tick ``seq - 1`` to ``seq``, if the rig applied each answer ``delay`` ticks on."""
        acted = (u for answered, u in reversed(self._handed) if answered + self._delay < seq)
        return next(acted, self._handed[0][1])
