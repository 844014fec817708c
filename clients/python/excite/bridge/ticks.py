"""Decides what a frame's ``seq`` means, before the server sees it.

A session never takes a ``seq`` back, so one corrupt jump would shut out every true frame after it.
"""

from __future__ import annotations

from enum import Enum, auto

SEQ_RANGE = 2**32
NEAR = 8  # Ticks. A jump beyond this is never believed on its own word.
RESTART_FRAMES = 3
PACE_TICKS = 16  # Ticks that it takes to tell whether the rig keeps real time.
RESEND_S = 0.02  # A copy made by the network comes sooner than this; one sent by a waiting rig, later.


class Arrival(Enum):
    NEW = auto()
    REPEAT = auto()  # The newest frame again.
    STALE = auto()  # Overtaken by a newer one.
    DOUBTFUL = auto()  # A jump that only the next frame can bear out.
    RESTART = auto()  # The rig counts from the start again.


class TickFilter:
    """Follows the rig's wrapping uint32 counter. ``tick`` is the session's ``seq`` for the newest frame."""

    def __init__(self, dt: float, max_missed: int) -> None:
        self._dt = dt
        self._near = min(max_missed, NEAR)
        self.tick = -1
        self.leap = 1  # Ticks from the frame before to that one.
        self.heard_at = 0.0
        self._seq = SEQ_RANGE - 1
        self._payload = b""
        self._first = (0, 0.0)
        self._doubted: tuple[int, float] | None = None
        self._behind = self._last_behind = 0

    def _paced(self) -> bool:
        """Whether the rig ticks at ``dt``, unlike a simulation that waits for each answer."""
        return self.tick - self._first[0] >= PACE_TICKS and 0.8 < self._period() / self._dt < 1.25

    def judge(self, seq: int, payload: bytes, now: float) -> Arrival:
        started = self.tick >= 0
        if started and payload == self._payload:
            return Arrival.REPEAT
        ahead = _distance(self._seq, seq)
        if started and ahead <= 0:
            return self._judge_old(ahead, now)
        if ahead == 1 or self._plausible(ahead, now):
            self._advance(ahead, now)
        elif self._borne_out(seq, now):
            # A rig that was counting long before the bridge came up starts the session at 0.
            self._advance(ahead if started else 1, now)
        else:
            if self._doubted is None or self._doubted[0] != seq:
                self._doubted = (seq, now)
            return Arrival.DOUBTFUL
        self._seq, self._payload = seq, payload
        return Arrival.NEW

    def follow(self, seq: int, now: float) -> None:
        """Take ``seq`` for the next tick, whatever came before."""
        self._advance(1, now)
        self._seq, self._payload = seq, b""

    def _period(self) -> float:
        tick, time = self._first
        return (self.heard_at - time) / max(1, self.tick - tick)

    def _plausible(self, ahead: int, now: float) -> bool:
        """Lost frames take time: a paced rig cannot be ahead of the clock."""
        if self._paced():
            return now - self.heard_at >= (ahead - 0.5) * self._dt
        return 0 < ahead <= self._near

    def _borne_out(self, seq: int, now: float) -> bool:
        if self._doubted is None:
            return False
        doubted, since = self._doubted
        ahead = _distance(doubted, seq)
        return 0 < ahead <= NEAR or (ahead == 0 and now - since > RESEND_S + 2 * self._period())

    def _judge_old(self, ahead: int, now: float) -> Arrival:
        # Frames inside the latest jump prove nothing: the jump itself may have been the false one.
        if self.leap == 1 or -ahead >= self.leap:
            counts_on = 0 <= ahead - self._last_behind <= NEAR  # Unlike noise.
            self._behind, self._last_behind = self._behind + 1 if counts_on else 1, ahead
        silent = now - self.heard_at > RESEND_S + RESTART_FRAMES * self._period()
        return Arrival.RESTART if self._behind >= RESTART_FRAMES and silent else Arrival.STALE

    def _advance(self, ticks: int, now: float) -> None:
        if self.tick < 0:
            self._first = (ticks - 1, now)
        self.tick += ticks
        self.heard_at, self.leap = now, ticks
        self._doubted, self._behind = None, 0


def _distance(start: int, end: int) -> int:
    """From one uint32 to another, the short way round."""
    return (end - start + SEQ_RANGE // 2) % SEQ_RANGE - SEQ_RANGE // 2
