"""The bridge's loop: frames in, steps to the server, answers out, and the rig at rest in the end."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, deque

import numpy as np

from excite.bridge.frames import CorruptFrameError, Frame, FrameFormat
from excite.bridge.ports import Port, PortError
from excite.bridge.ticks import NEAR, Arrival, TickFilter
from excite.rig import Reply, RigRules
from excite.session import Session
from excite_solvers.errors import Error

log = logging.getLogger("excite.bridge")

# How often to look at the rig while a reply is due. Shorter timers slow every step on a virtual machine.
_GLANCE_S = 0.01
_MOST_FRAMES_AT_ONCE = 256  # So that a flood cannot keep the bridge from answering.


class RigError(Error):
    """The bridge ended the run, for a reason on the rig's side."""

    code = "rig_failed"


class Bridge:
    """Serves one run of one rig.

    Parameters
    ----------
    patience
        Seconds that a reply may take while the rig sends nothing newer, as a simulation would.
    silence
        Seconds without a frame that end the run. Never less than twice ``max_missed`` ticks.
    linger
        Seconds to go on answering after the end, in case the last answer is lost. At least two ticks.
    """

    def __init__(
        self,
        session: Session,
        port: Port,
        frames: FrameFormat,
        *,
        patience: float = 1.0,
        silence: float = 60.0,
        linger: float = 2.0,
    ) -> None:
        self._session, self._port, self._frames = session, port, frames
        self._config = config = session.config
        self._patience = max(patience, (config.delay + 0.9) * config.dt)
        self._silence = max(silence, 2 * config.max_missed * config.dt)
        self._linger = max(linger, 2 * config.dt)
        self._rules = RigRules(config)
        self._ticks = TickFilter(config.dt, config.max_missed)
        self._unanswered: deque[tuple[int, float, Frame]] = deque()  # Tick, time of arrival, frame.
        self._answered = -1
        self._answer = b""
        self._ramp_setbacks = 0
        self._stops = 0
        self.counts: Counter[str] = Counter()  # Frames that were not as they should be, by kind.

    @property
    def state(self) -> str:
        """What the rig was last told."""
        return self._rules.state

    @property
    def error(self) -> BaseException | None:
        """Why the bridge gave up on the run, if it did."""
        return self._rules.error

    def stop(self) -> None:
        """Ramp the rig to rest and end ``run``; a second call ends it at once. Safe in a signal handler."""
        self._stops += 1

    def run(self) -> None:
        """Serve the rig until the run is over."""
        try:
            self._session.prepare()
            self._serve_until_at_rest()
        except BaseException as error:
            self._rules.abort(error)
            self._tell_server()
            if not isinstance(error, PortError):
                raise
            return
        # An unreachable server must not keep the last answers from the rig.
        telling = threading.Thread(target=self._tell_server, daemon=True)
        telling.start()
        end, stops = time.perf_counter() + self._linger, min(self._stops, 1)
        try:
            while self._rules.done and self._stops == stops and time.perf_counter() < end:
                self._serve()
        except PortError:
            pass  # The rig is at rest, and free to hang up.
        telling.join()

    def _tell_server(self) -> None:
        if self.error:
            self._session.give_up(self.error, at_rest=self._rules.done)

    def _serve_until_at_rest(self) -> None:
        while not self._rules.done:
            if self._stops and not self.error:
                self._give_up(RigError("The bridge was stopped."))
            self._serve()
            quiet = time.perf_counter() - self._ticks.heard_at
            if self._ticks.tick >= 0 and quiet > self._silence and not self.error:
                self._give_up(RigError(f"The rig fell silent for {quiet:.0f} s."))
            if self.error and (self._ticks.tick < 0 or quiet > self._linger or self._stops > 1):
                return

    def _give_up(self, error: Error) -> None:
        log.warning("Ending the run. %s", error.detail)
        self._rules.abort(error)

    def _serve(self) -> None:
        if not self._unanswered and (payload := self._port.receive(wait=True)) is not None:
            self._take(payload)
        if not self._unanswered:
            return
        tick, arrived, frame = self._unanswered.popleft()
        reply = None
        if self._rules.error or self._rules.done:
            self._count_slew_from(frame.applied)
        else:
            try:
                self._post(tick, frame)
                self._count_slew_from(frame.applied)  # While the server works.
                reply = self._await_reply(tick, arrived, frame)
            except PortError:
                raise
            except Error as error:
                self._give_up(error)
        u = self._rules.answer(tick, reply)
        self._answered, self._answer = tick, self._frames.pack(frame.seq, self._rules.state, u.tolist())
        self._port.send(self._answer)

    def _count_slew_from(self, applied: list[float] | None) -> None:
        """After a lost answer, the input is not where the bridge left it."""
        if applied is None or self._config.mode == "dither" or self._config.delay or self._rules.done:
            return
        if self._rules.state == "stopping" and not np.allclose(applied, self._rules.u, rtol=1e-6, atol=0):
            self._ramp_setbacks += 1
        if self._ramp_setbacks <= NEAR:  # A stuck actuator must not keep the ramp from ending.
            self._rules.u = np.array(applied)

    def _post(self, tick: int, frame: Frame) -> None:
        applied = frame.applied
        if applied is None and self._config.mode == "direct" and 0 < tick == self._answered + 1:
            applied = self._rules.applied(tick).tolist()  # The server does not know what was held.
        self._session.post_step(tick, frame.y, applied)

    def _await_reply(self, tick: int, arrived: float, frame: Frame) -> Reply | None:
        """The server's reply, unless it is late: the rig, not a timer, shows when that is."""
        dt = self._config.dt
        while True:
            glance = min(dt / 2, _GLANCE_S) if self._unanswered else _GLANCE_S
            reply = self._session.collect(tick, time.perf_counter() + glance)
            if reply and frame.applied:
                return reply  # Late or not, this rig will say what acted.
            for _ in range(_MOST_FRAMES_AT_ONCE):
                if (payload := self._port.receive(wait=False)) is None:
                    break
                self._take(payload, busy=True)
            moved_on = self._ticks.tick > tick + self._config.delay
            if reply and not moved_on:
                return reply
            waited = time.perf_counter() - arrived
            if reply or self._stops or waited > (dt / 2 if moved_on else self._patience):
                self.counts["answered late"] += 1
                return None

    def _take(self, payload: bytes, busy: bool = False) -> None:
        try:
            frame = self._frames.unpack(payload)
        except CorruptFrameError as fault:
            self._count("corrupt", f"Dropped a frame: {fault}.")
            return
        first, now = self._ticks.tick < 0, time.perf_counter()
        arrival = self._ticks.judge(frame.seq, payload, now)
        if arrival is Arrival.NEW:
            if first:
                self._port.adopt_sender()
            if self._ticks.leap > 1:
                self.counts["lost"] += self._ticks.leap - 1
            self._unanswered.append((self._ticks.tick, now, frame))
        elif arrival is Arrival.REPEAT:
            self.counts["repeated"] += 1
            if self._answered == self._ticks.tick:
                self._port.send(self._answer)
        elif arrival is Arrival.DOUBTFUL:
            self._count("doubted", f"Dropped a frame with seq {frame.seq}. If all go, check the byte order.")
        elif arrival is Arrival.RESTART and not busy:
            self._restart(frame)
        else:
            self.counts["out of order"] += 1

    def _count(self, kind: str, first_time: str) -> None:
        if not self.counts[kind]:
            log.warning("%s", first_time)
        self.counts[kind] += 1

    def _restart(self, frame: Frame) -> None:
        """Never resume: the excitation may be the cause. The rig is at rest again, unless it says not."""
        known = frame.applied is not None and self._config.mode == "direct"
        if not self._rules.done:
            self._rules = RigRules(self._config, np.array(frame.applied) if known else None)
            self._give_up(RigError("The rig restarted: its seq went back."))
        self._ticks.follow(frame.seq, time.perf_counter())
        self._unanswered.append((self._ticks.tick, self._ticks.heard_at, frame))
