"""The two rig loops: a step at a time, and a block at a time. Both end at rest, whatever happens."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from excite.pacing import Clock, insist, logger
from excite.rig import Reply, RigRules, approach, missed_replies, ramp_to_rest
from excite.status import FINAL_STATES
from excite_solvers.limits import InputLimits
from excite_solvers.schema import Floats

if TYPE_CHECKING:
    from excite.session import Session

# A reply is late once this share of a tick has passed since the measurement.
_PATIENCE = 0.9


class StepLoop:
    """Sends each tick's sample at once, and applies its reply ``delay`` ticks later."""

    def __init__(
        self,
        session: Session,
        clock: Clock,
        measure: Callable[[], ArrayLike],
        apply: Callable[[Floats], Any],
        applied: Callable[[], ArrayLike] | None,
        acting: Floats | None,
    ) -> None:
        self._session, self._clock = session, clock
        self._measure, self._apply, self._applied = measure, apply, applied
        self._rules = RigRules(session.config, acting)
        self._limits = InputLimits(session.config)
        self._acting = self._commanded = self._rules.u
        self._from_rest = acting is None
        self._sent: deque[tuple[int, Reply | None]] = deque()
        self.seq = 0

    @property
    def missed(self) -> int:
        return self._rules.missed

    def run(self, first: int) -> None:
        self.seq = first
        self._tick(self._acting if first and self._from_rest else None)
        warned = False
        while not self._rules.done:
            self.seq = self._clock.next_tick(self.seq)
            self._tick(self._acting)
            if not warned and self.missed > 50 + (self.seq - first) // 10:
                warned = True
                logger.warning("The loop misses over a tenth of its ticks. Raise dt or delay, or use blocks.")

    def _tick(self, acted: ArrayLike | None) -> None:
        y = self._measure()
        deadline = self._clock.moment(self._clock.now() + _PATIENCE)
        if self._applied and self.seq:
            acted = self._applied()
        self._session.post_step(self.seq, y, acted)
        # A simulation takes each reply at once, so that a lost connection never costs it a tick.
        self._sent.append((self.seq, None if self._clock.paced else self._session.wait_for(self.seq)))
        due = None
        while self._sent and self._sent[0][0] + self._session.config.delay <= self.seq:
            due = self._sent.popleft()  # More than one only after skipped ticks.
        u = self._acting
        if due:
            seq, reply = due
            u = self._rules.answer(seq, reply or self._session.collect(seq, deadline))
            if self._rules.error:
                raise self._rules.error
        self._set(u)

    def _set(self, u: Floats) -> None:
        self._commanded = u
        self._apply(u.copy())
        self._acting = u

    def come_to_rest(self, cause: BaseException) -> bool:
        if np.isinf(self._limits.max_step).all():  # With no slew limit there is no need to wait for a tick.
            return insist(partial(self._set, self._limits.rest), cause)
        rows = list(ramp_to_rest(self._limits, self._acting))
        if self._commanded is not self._acting:
            # An apply was cut short, so either input may be acting. The older is within a step of both.
            rows.insert(0, self._acting)
        return all(insist(partial(self._set_at_next_tick, u), cause) for u in rows)

    def _set_at_next_tick(self, u: Floats) -> None:
        self.seq = self._clock.next_tick(self.seq)
        self._set(u)


class BlockLoop:
    """Keeps the rig's queue ``ahead`` blocks long, and sends each block as soon as it is measured."""

    def __init__(
        self,
        session: Session,
        clock: Clock,
        measure: Callable[[int], ArrayLike],
        apply: Callable[[Floats, int], Any],
        applied: Callable[[int], ArrayLike] | None,
        acting: Floats | None,
        size: int,
        ahead: int,
        replace: bool,
    ) -> None:
        self._session, self._clock = session, clock
        self._measure, self._apply, self._applied = measure, apply, applied
        self._size, self._ahead, self._replace = size, ahead, replace
        self._limits = InputLimits(session.config)
        self._margin = max(1, size // 4)  # Ticks that the rig is given to take in new rows.
        # The inputs handed out, from tick seq - 1 on.
        self._queue = (self._limits.rest if acting is None else acting)[None]
        self._off_plan = True  # The server may count its first slew from inputs issued before our time.
        self._held = 0  # Ticks held since a reply last came in time to be played.
        self.seq = 0
        self.missed = 0

    @property
    def _end(self) -> int:
        return self.seq + len(self._queue) - 1

    def run(self, first: int) -> None:
        self.seq = first
        self._session.post_block(first, [], [], self._ahead * self._size)
        reply = self._session.wait_for(first)
        self._clock = Clock(self._clock.dt, first, self._clock.paced)  # The rig starts with its first rows.
        while reply.state == "running":
            self._extend(reply)
            reply = self._exchange()
        self._held = 0
        # The server's ramp starts from the last row that it saw, and the rig has played on since.
        self._hand_out(*self._ramp())
        at_rest = self._end
        while reply.state not in FINAL_STATES or self.seq < at_rest:
            self._hold(self.seq + self._ahead * self._size - self._end)
            reply = self._exchange()

    def _exchange(self) -> Reply:
        size, seq = self._size, self.seq
        self._clock.sleep_until(seq + size)
        y = self._measure(size)
        u = self._applied(size) if self._applied else self._queue[1 : size + 1]
        self.seq, self._queue = seq + size, self._queue[size:]
        self._session.post_block(seq, y, u, size)
        if not self._clock.paced:
            return self._session.wait_for(seq)
        while (reply := self._session.collect(seq, self._clock.moment(self._end - self._margin))) is None:
            self._held += size
            if self._held >= self._session.config.max_missed:
                raise missed_replies(self._held)
            self._hold(size)
            self.missed, self._off_plan = self.missed + size, True
        return reply

    def _extend(self, reply: Reply) -> None:
        assert reply.start is not None
        self._hold(reply.start - self._end)
        rows = reply.u[self._end - reply.start :].copy()
        if len(rows):
            self._held = 0
        before = self._queue[-1]
        for row in rows if self._off_plan else ():
            before = approach(self._limits, before, row)
            if before is row:
                self._off_plan = False
                break
            row[:] = before
        self._hand_out(rows, self._end)

    def _hold(self, ticks: int) -> None:
        self._hand_out(np.tile(self._queue[-1], (max(ticks, 0), 1)), self._end)

    def _hand_out(self, rows: Floats, start: int) -> None:
        if len(rows):
            self._apply(rows.copy(), start)
            self._queue = np.vstack([self._queue[: start - self.seq + 1], rows])

    def _ramp(self) -> tuple[Floats, int]:
        """The rows that take the rig to rest, and the earliest tick from which it can play them."""
        soonest = int(self._clock.now()) + self._margin if self._clock.paced else self.seq
        start = min(max(soonest, self.seq), self._end) if self._replace else self._end
        rows = ramp_to_rest(self._limits, self._queue[start - self.seq])
        spare = max(0, self._end - start - len(rows))
        return np.vstack([rows, np.tile(self._limits.rest, (spare, 1))]), start

    def come_to_rest(self, cause: BaseException) -> bool:
        handed_out = insist(lambda: self._hand_out(*self._ramp()), cause)
        # The caller may shut the rig down as soon as we return.
        return handed_out and insist(lambda: self._clock.sleep_until(self._end), cause)
